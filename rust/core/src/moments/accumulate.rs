//! The pass that fills the sums of every step, for every target at once.

use super::aim::Aim;
use super::pool::Pool;
use super::shape::{CUT, GOES_ON, NEXT, Own, REWARD, Shape};
use crate::data::targets::Lanes;
use crate::data::tile::{Episodes, Rows, Tile};
use crate::features::design::{Design, Made};
use crate::kernels::block::Block;
use crate::kernels::product::{Packed, add_against_dense, add_by_code, add_product, add_square};
use crate::shard::{Code, Codes};
use crate::simd::prefetch;
use crate::with_codes;

/// Episodes in a tile. Sums by cell want many rows in each cell; others want to stay in cache.
const BY_CELL_TILE: usize = 2048;
const TILE: usize = 512;
/// Rows sorted by cell are written out about so many at a time, to stay in the nearest cache.
const SORTED_RUN: usize = 64;

/// Adds to `out`, which holds the `shape` of each step, or of one if the steps are pooled.
pub fn accumulate(
    episodes: &Episodes,
    design: &Design,
    shape: &Shape,
    aims: &[Aim],
    pool: Option<Pool>,
    out: &mut [f64],
) {
    let steps = episodes.shard.layout.steps();
    let owners = aims
        .iter()
        .zip(&shape.own)
        .filter_map(|(aim, own)| Some((aim, own.as_ref()?)));
    let lanes = Vec::from_iter(owners.map(|(aim, own)| Lane::new(aim, own, episodes, shape)));
    let (mut made, mut work) = (Made::new(design), Work::default());
    let size = if shape.layout.by_cell {
        BY_CELL_TILE
    } else {
        TILE
    };
    for tile in episodes.tiles(0..episodes.count(), size) {
        made.fill(&tile);
        let lengths = tile.lengths();
        for step in tile.window().take(steps) {
            let rows = tile.at(step);
            let sums = &mut out[if pool.is_some() { 0 } else { step * shape.size }..][..shape.size];
            let mut weights = rows.weight.map(<[f64]>::to_vec);
            if let Some(pool) = pool {
                if step == 0 {
                    let first = times(pool.futures(&rows, &lengths), rows.weight);
                    work.order = Vec::from_iter(0..rows.count() as u32);
                    work.write_out(&sides(&made, &tile, step), &rows, shape);
                    add_by_code(
                        Codes::U8(&vec![0; rows.count()]),
                        &first,
                        &work.z,
                        &mut sums[shape.first.clone()],
                    );
                }
                let pooled = times(pool.transitions(&rows, &lengths), rows.weight);
                let mass: f64 = pooled.iter().sum();
                if mass == 0.0 {
                    continue;
                }
                sums[shape.first.start + shape.z.width] += mass * step as f64;
                weights = Some(pooled);
            }
            let sides = sides(&made, &tile, step);
            work.add_step(
                &sides,
                &rows,
                made.cells(&rows),
                weights,
                (shape, &lanes),
                sums,
            );
        }
    }
}

fn times(mut values: Vec<f64>, factors: Option<&[f64]>) -> Vec<f64> {
    values
        .iter_mut()
        .zip(factors.unwrap_or_default())
        .for_each(|(value, factor)| *value *= factor);
    values
}

struct Lane<'a> {
    aim: &'a Aim<'a>,
    own: &'a Own,
    ratios: Lanes<'a, 1>,
    /// [steps, cells]: the mass of each cell's mean, with its prior.
    masses: Vec<f64>,
}

impl<'a> Lane<'a> {
    fn new(aim: &'a Aim<'a>, own: &'a Own, episodes: &Episodes, shape: &Shape) -> Self {
        let steps = 0..episodes.shard.layout.steps();
        let ratios = Lanes::groups(&[aim.target], &episodes.shard, steps.clone()).remove(0);
        let masses = steps
            .filter(|_| shape.layout.leave_out)
            .flat_map(|step| aim.pooled(aim.mass_at(step)));
        Self {
            aim,
            own,
            ratios,
            masses: masses.map(|mass| mass + 1.0).collect(),
        }
    }
}

/// The blocks of z and of y.
fn sides<'a>(made: &'a Made, tile: &Tile<'a>, step: usize) -> [Vec<Block<'a>>; 2] {
    let (design, blocks) = (made.design, |side, step| made.blocks(tile, side, step));
    let controls = blocks(&design.controls, step);
    let z = [
        blocks(&design.history, step),
        blocks(&design.future, step),
        controls.clone(),
    ]
    .concat();
    [z, [blocks(&design.future, step + 1), controls].concat()]
}

/// The rows in order of cell, and where each cell's end.
fn sorted(cells: Codes, count: usize) -> (Vec<u32>, Vec<usize>) {
    let (mut order, mut ends) = (vec![0; cells.len()], vec![0; count + 1]);
    with_codes!(cells, cells => {
        cells.iter().for_each(|cell| ends[cell.index() + 1] += 1);
        (1..=count).for_each(|cell| ends[cell] += ends[cell - 1]);
        for (row, cell) in cells.iter().enumerate() {
            order[ends[cell.index()]] = row as u32;
            ends[cell.index()] += 1;
        }
    });
    ends.pop();
    (order, ends)
}

/// Some of a step's rows, written out.
#[derive(Default)]
struct Work {
    order: Vec<u32>,
    cells: Vec<u32>,
    weights: Vec<f64>,
    z: Packed,
    y: Packed,
    weighted_z: Packed,
    weighted_y: Packed,
}

impl Work {
    fn write_out(&mut self, [z, y]: &[Vec<Block>; 2], rows: &Rows, shape: &Shape) {
        self.z
            .fill(&shape.z, z, &self.order, |_, line| line[0] = 1.0);
        self.y.fill(&shape.y, y, &self.order, |row, line| {
            let line = &mut line[..NEXT];
            (line[0], line[REWARD]) = (1.0, rows.reward[row]);
            (line[CUT], line[GOES_ON]) = (
                f64::from(rows.is_cut(row)),
                f64::from(row < rows.continuing),
            );
        });
    }

    fn ordered(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        self.order.iter().map(|&row| value(row as usize)).collect()
    }

    fn add_step(
        &mut self,
        sides: &[Vec<Block>; 2],
        rows: &Rows,
        cells: Codes,
        given: Option<Vec<f64>>,
        (shape, lanes): (&Shape, &[Lane]),
        sums: &mut [f64],
    ) {
        let (order, ends) = if shape.layout.by_cell {
            sides.iter().flatten().for_each(Block::prefetch);
            sorted(cells, shape.cells)
        } else {
            (Vec::from_iter(0..rows.count() as u32), vec![rows.count()])
        };
        let ratios = Vec::from_iter(lanes.iter().map(|lane| {
            let mut own = vec![[0.0]; rows.count()];
            lane.ratios.ratios(rows, &mut own);
            own
        }));
        let (mut first, mut cell) = (0, 0);
        while first < order.len() {
            let last = cell
                + ends[cell..].partition_point(|&end| end < order.len().min(first + SORTED_RUN));
            self.order.clear();
            self.order.extend(&order[first..ends[last]]);
            self.cells.clear();
            with_codes!(cells, cells => self.cells.extend(self.order.iter().map(|&row| cells[row as usize].index() as u32)));
            self.weights = self.ordered(|row| given.as_ref().map_or(1.0, |weights| weights[row]));
            self.write_out(sides, rows, shape);
            if given.is_some() {
                self.weighted_z.weigh(&self.z, &self.weights);
            }
            let left = if given.is_some() {
                &self.weighted_z
            } else {
                &self.z
            };
            add_square(left, &self.z, &mut sums[shape.gram.clone()]);
            add_by_code(
                Codes::U32(&self.cells),
                &self.weights,
                &self.z,
                &mut sums[shape.plain.clone()],
            );
            if shape.layout.by_cell {
                let tables =
                    &mut sums[shape.by_cell.clone()][cell * shape.y.width * shape.z.dense..];
                self.add_by_cell(
                    rows,
                    shape,
                    ends[cell..=last].iter().map(|end| end - first),
                    tables,
                );
            }
            for (lane, ratios) in lanes.iter().zip(&ratios) {
                self.add_lane(
                    lane,
                    self.ordered(|row| ratios[row][0]),
                    rows.step,
                    shape,
                    sums,
                );
            }
            (first, cell) = (ends[last], last + 1);
        }
    }

    fn add_by_cell(
        &mut self,
        rows: &Rows,
        shape: &Shape,
        ends: impl Iterator<Item = usize>,
        mut tables: &mut [f64],
    ) {
        let inverse = times(
            self.ordered(|row| 1.0 / rows.propensity_of(row)),
            Some(&self.weights),
        );
        self.weighted_y.weigh(&self.y, &inverse);
        let (area, mut first) = (shape.y.width * shape.z.dense, 0);
        for end in ends {
            let (run, table) = (
                std::mem::replace(&mut first, end)..end,
                tables.split_off_mut(..area).expect("a table for each cell"),
            );
            prefetch(&tables[..area.min(tables.len())]);
            add_against_dense(&self.weighted_y, &self.z, run, table, shape.z.dense, false);
        }
    }

    /// The response is α·y + β·(its cell's mean) + offset, once the row is left out of that mean.
    fn add_lane(
        &mut self,
        lane: &Lane,
        ratios: Vec<f64>,
        step: usize,
        shape: &Shape,
        sums: &mut [f64],
    ) {
        let weights = &self.weights;
        let own = times(ratios.clone(), Some(weights));
        self.weighted_y.weigh(&self.y, &own);
        add_product(
            &self.z,
            &self.weighted_y,
            &mut sums[lane.own.weighted.clone()],
        );
        add_by_code(
            Codes::U32(&self.cells),
            &own,
            &self.y,
            &mut sums[lane.own.totals.clone()],
        );
        let probability = lane.aim.probability(step);
        let gaps = ratios
            .iter()
            .zip(&self.cells)
            .map(|(ratio, &cell)| probability.map_or(1.0, |table| table[cell as usize]) - ratio);
        let mut shares = times(gaps.collect(), Some(weights));
        if shape.layout.leave_out {
            let (masses, mut responding) = (&lane.masses[step * shape.cells..], own.clone());
            for (((share, responding), own), &cell) in shares
                .iter_mut()
                .zip(&mut responding)
                .zip(&own)
                .zip(&self.cells)
            {
                let mass = masses[cell as usize];
                let of_others = *share / (mass - own).max(1.0);
                (*share, *responding) = (of_others * mass, own - of_others * own);
            }
            self.weighted_y.weigh(&self.y, &responding);
            add_product(
                &self.z,
                &self.weighted_y,
                &mut sums[lane.own.responding.clone()],
            );
        }
        add_by_code(
            Codes::U32(&self.cells),
            &shares,
            &self.z,
            &mut sums[lane.own.shares.clone()],
        );
    }
}
