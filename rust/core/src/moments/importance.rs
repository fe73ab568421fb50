//! Cumulative importance weights W, and the sums that the importance-sampling family takes of them.

use std::array::from_fn;
use std::ops::Range;

use crate::data::targets::{Lanes, Target, back_up, weighted};
use crate::data::tile::{Episodes, Rows, Tile};
use crate::kernels::aligned::{Aligned, AlignedVec};
use crate::kernels::lanes::{add, dot, pack, sum, unpack, update, update_rows};
use crate::kernels::lookup::{TILE as RUN, gather};
use crate::kernels::respond::respond;
use crate::simd::vectorised;
use crate::with_lanes;

/// Weights share one scale per step, renewed when their sum passes this or its inverse.
const SCALE_LIMIT: f64 = 1e40;

/// What the weights weigh.
#[derive(Clone, Copy)]
pub enum Terms<'a> {
    Rewards,
    /// An episode's whole return, at its end.
    Returns,
    Residuals(Model<'a>),
}

/// The tables of fitted Q-evaluation. All have a last axis of lanes.
#[derive(Clone, Copy)]
pub struct Model<'a> {
    /// v(o) and q(o,a), each [steps, cells].
    pub values: &'a [f64],
    pub q: &'a [f64],
    /// [steps, cells, 4], for a response of μ(y − q) alone.
    pub controls: &'a [f64],
    pub imputed: &'a [f64],
}

/// The log of the step's scale. Then, in units of that scale: ΣW, ΣW² and ΣW·term over its rows,
/// and ΣW and ΣW² over the episodes that end there.
pub const SUMS: usize = 6;

/// Adds each episode's Σₕ factorₕ·Wₕ·(termₕ − centreₕ) to `out` [lanes, episodes]. An episode that
/// has ended keeps its weight, with terms of 0. A residual leaves its own row out of q.
pub struct Influence<'a> {
    /// [steps, lanes], as is the centre.
    pub log_factor: &'a [f64],
    pub centre: &'a [f64],
    pub out: &'a mut [f64],
}

pub enum Output<'a> {
    /// [steps, `SUMS`, lanes], with the episodes' own weights.
    Sums(&'a mut [f64]),
    Influence(Influence<'a>),
}

pub fn weigh(
    episodes: &Episodes,
    members: Range<usize>,
    targets: &[Target],
    terms: Terms,
    mut output: Output,
) {
    let tile = episodes.tile(members, 0..0);
    with_lanes!(targets.len(), L => {
        let groups = Lanes::<L>::groups(targets, &episodes.shard, 0..episodes.shard.layout.steps());
        for (group, ratios) in groups.iter().enumerate() {
            Walk { tile: &tile, ratios, terms, lanes: targets.len(), group }.run(&mut output);
        }
    })
}

struct Walk<'a, const L: usize> {
    tile: &'a Tile<'a>,
    ratios: &'a Lanes<'a, L>,
    terms: Terms<'a>,
    lanes: usize,
    group: usize,
}

impl<const L: usize> Walk<'_, L> {
    fn at(&self, table: &[f64], row: usize) -> [f64; L] {
        from_fn(|lane| table[row * self.lanes + (self.group * L + lane).min(self.lanes - 1)])
    }

    fn of_step(&self, table: &[f64], step: usize) -> AlignedVec {
        let size = table.len() / self.tile.episodes.horizon.steps();
        pack::<L>(
            table
                .get(step * size..(step + 1) * size)
                .unwrap_or_default(),
            self.lanes,
            self.group,
        )
    }

    fn run(&self, output: &mut Output) {
        let (tile, count, horizon) = (self.tile, self.tile.alive(0), self.tile.episodes.horizon);
        let summing = matches!(output, Output::Sums(_));
        let (mut weights, mut influence) = (
            AlignedVec::zeros(count * L),
            AlignedVec::zeros(if summing { 0 } else { count * L }),
        );
        let (weights, influence) = (weights.runs_mut::<L>(), influence.runs_mut::<L>());
        weights.fill([1.0; L]);
        if let (true, Some(own)) = (summing, tile.at(0).weight) {
            update_rows(weights, own, |_, own| own);
        }
        let mut returns = vec![
            0.0;
            if matches!(self.terms, Terms::Returns) {
                count
            } else {
                0
            }
        ];
        let closing = match output {
            Output::Influence(influence)
                if !returns.is_empty() || influence.centre.iter().any(|c| *c != 0.0) =>
            {
                self.closing(influence)
            }
            _ => Vec::new(),
        };
        let (mut room, mut log_scale) = (Aligned([[[0.0; L]; RUN]; 3]), [0.0_f64; L]);
        for step in (0..horizon.steps()).take_while(|&step| tile.alive(step) > 0) {
            let (all, mut sums) = (tile.at(step), [[0.0; L]; SUMS]);
            let tables = match self.terms {
                Terms::Residuals(model) => [
                    self.of_step(model.values, step + 1),
                    self.of_step(if summing { model.q } else { model.controls }, step),
                ],
                _ => [0, 0].map(AlignedVec::zeros),
            };
            let worth = horizon.discount.powi(step as i32);
            returns
                .iter_mut()
                .zip(all.reward)
                .for_each(|(total, reward)| *total += worth * reward);
            for rows in tile.runs(step, RUN) {
                let [ratios, terms, spare] =
                    room.0.each_mut().map(|room| &mut room[..rows.count()]);
                let own = &mut weights[rows.within.clone()];
                self.ratios.ratios(&rows, ratios);
                update(own, ratios, |weight, ratio| weight * ratio);
                self.fill_terms(&rows, &tables, summing, [ratios, terms, spare]);
                add(&mut sums[1], sum(own));
                match output {
                    Output::Sums(_) => {
                        add(&mut sums[2], dot(own, own));
                        add(&mut sums[3], dot(own, terms));
                    }
                    Output::Influence(request) if returns.is_empty() => {
                        let factor = self.scaled(self.at(request.log_factor, step), log_scale);
                        add_terms(
                            factor,
                            self.at(request.centre, step),
                            own,
                            terms,
                            &mut influence[rows.within],
                        );
                    }
                    Output::Influence(_) => {}
                }
            }
            let (going_on, ending) = weights[..all.count()].split_at_mut(all.continuing);
            for (row, weight) in (all.continuing..).zip(ending.iter_mut()) {
                if all.is_cut(row) {
                    *weight = [0.0; L];
                }
            }
            let mut terms = vec![
                [0.0; L];
                if returns.is_empty() && closing.is_empty() {
                    0
                } else {
                    ending.len()
                }
            ];
            update_rows(
                &mut terms,
                returns.get(all.continuing..).unwrap_or_default(),
                |_, total| total,
            );
            match output {
                Output::Sums(out) => {
                    (sums[0], sums[4], sums[5]) = (log_scale, sum(ending), dot(ending, ending));
                    if !returns.is_empty() {
                        sums[3] = dot(ending, &terms);
                    }
                    unpack(
                        &sums,
                        &mut out[step * SUMS * self.lanes..],
                        self.lanes,
                        self.group,
                    );
                }
                Output::Influence(_) => {
                    if let Some(&(log_factor, centre)) = closing.get(step) {
                        add_terms(
                            self.scaled(log_factor, log_scale),
                            centre,
                            ending,
                            &terms,
                            &mut influence[all.continuing..],
                        );
                    }
                }
            }
            let rest = if ending.is_empty() {
                sums[1]
            } else {
                sum(going_on)
            };
            for lane in 0..L {
                log_scale[lane] += horizon.inflation[step].ln();
                if rest[lane] > 0.0 && !(1.0 / SCALE_LIMIT..SCALE_LIMIT).contains(&rest[lane]) {
                    going_on
                        .iter_mut()
                        .for_each(|weight| weight[lane] /= rest[lane]);
                    log_scale[lane] += rest[lane].ln();
                }
            }
        }
        if let Output::Influence(request) = output {
            for (lane, out) in request
                .out
                .chunks_exact_mut(count)
                .skip(self.group * L)
                .take(L)
                .enumerate()
            {
                out.iter_mut()
                    .zip(&*influence)
                    .for_each(|(out, own)| *out += own[lane]);
            }
        }
    }

    /// Where no weight is left the factor may be infinite, and must still give 0.
    fn scaled(&self, log_factor: [f64; L], log_scale: [f64; L]) -> [f64; L] {
        from_fn(|lane| (log_factor[lane] + log_scale[lane]).exp().min(f64::MAX))
    }

    /// For an episode that ends at each step: the log factor and the centre of all its later terms.
    fn closing(&self, request: &Influence) -> Vec<([f64; L], [f64; L])> {
        let steps = self.tile.episodes.horizon.steps();
        let own = |step| {
            (
                self.at(request.log_factor, step),
                self.at(request.centre, step),
            )
        };
        if matches!(self.terms, Terms::Returns) {
            return vec![own(steps - 1); steps];
        }
        let mut closing = vec![([f64::NEG_INFINITY; L], [0.0; L]); steps];
        for step in (1..steps).rev() {
            let ((later, later_centre), (factor, centre)) = (closing[step], own(step));
            let top: [f64; L] = from_fn(|l| later[l].max(factor[l]));
            let mixed = from_fn(|l| {
                (later[l] - top[l]).exp() * later_centre[l] + (factor[l] - top[l]).exp() * centre[l]
            });
            closing[step - 1] = (top, mixed);
        }
        closing.truncate(steps - 1);
        closing
    }

    fn fill_terms(
        &self,
        rows: &Rows,
        [next, table]: &[AlignedVec; 2],
        summing: bool,
        [ratios, terms, spare]: [&mut [[f64; L]]; 3],
    ) {
        let Terms::Residuals(model) = self.terms else {
            return update_rows(terms, rows.reward, |_, reward| reward);
        };
        terms.fill([0.0; L]);
        if rows.continuing > 0 {
            let first = rows.within.start;
            gather(
                self.tile
                    .at(rows.step + 1)
                    .cell
                    .slice(first..first + rows.continuing),
                next.runs(),
                terms,
            );
        }
        back_up(
            self.tile.episodes.horizon,
            rows,
            self.at(model.imputed, rows.step),
            terms,
        );
        if summing {
            spare.fill([0.0; L]);
            gather(rows.cell, table.runs(), spare);
            return update(terms, spare, |y, q| y - q);
        }
        let (own, ones) = (weighted(rows.weight, ratios, spare), [[1.0; L]; RUN]);
        respond(
            rows.cell,
            table.runs::<L>().as_chunks().0,
            [&ones[..rows.count()], own],
            terms,
        );
    }
}

fn add_terms<const L: usize>(
    factor: [f64; L],
    centre: [f64; L],
    weights: &[[f64; L]],
    terms: &[[f64; L]],
    out: &mut [[f64; L]],
) {
    vectorised(
        #[inline(always)]
        || {
            for ((sum, weight), term) in out.iter_mut().zip(weights).zip(terms) {
                *sum = from_fn(|l| sum[l] + factor[l] * weight[l] * (term[l] - centre[l]));
            }
        },
    )
}
