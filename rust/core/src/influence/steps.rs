//! The influence on a fit by step, V(f₁) + Σₕ wₕδₕ with δ = Y − V, and its residuals' tests.

use std::array::from_fn;
use std::ops::Range;

use super::TILE;
use crate::data::targets::{Lanes, Target};
use crate::data::tile::{Episodes, Horizon, Rows, Tile};
use crate::features::design::{Design, Kind, Made, Side};
use crate::kernels::aligned::{Aligned, AlignedVec};
use crate::kernels::block::{Block, predict};
use crate::kernels::lanes::pack;
use crate::kernels::lookup::{Lookup, prefetch_after};
use crate::kernels::respond::{Control, response};
use crate::shard::{Code, Codes};
use crate::simd::{Quad, Simd};
use crate::{with_codes, with_simd};

/// A `Solution` in flat arrays, and the settings of its tests.
#[derive(Clone, Copy)]
pub struct Fit<'a> {
    pub values: &'a [f64],
    pub weights: &'a [f64],
    pub controls: &'a [f64],
    pub imputed: &'a [f64],
    pub removed: &'a [f64],
    pub restored: &'a [f64],
    /// Per lane: the share of a remembering weight that is the last one times its ratio.
    pub memory: &'a [f64],
    /// Per lane: the lane whose residuals its probe reads.
    pub probed: &'a [i64],
    /// [steps, lanes]: what a remembering weight is divided by on its way to the next step.
    pub divisors: &'a [f64],
    /// Whether it was fitted to a sample. Each cell's mean then has a mass of 1, and no row is left
    /// out of it. The probe takes Σₛ(wₛμₛ − wₛ₊₁) for Σₛ(μₛ − 1), which is the same to first order,
    /// and which the sample's errors in V do not move.
    pub sampled: bool,
}

/// The columns of a lane: its influence; Σₕ (Wₕ − wₕ)δₕ for the remembering weight W; and the probe,
/// Σₕ γʰδₕ·Σₛ(μₛ − 1) over the steps s before h, which is minus the fit's bias, to first order:
/// with the δ of the probed lane, and with its own.
pub const COLUMNS: usize = 4;
/// Episodes in a tile whose features are numbers, which should stay in the second-level cache.
const DENSE_TILE: usize = 256;
/// Rows at a time, whose predictions should stay in the first-level cache.
const RUN: usize = 64;

/// Per step: Σδ², and the least and the most V.
pub const READINGS: usize = 3;

/// One number for each lane of a group.
type Four = [f64; 4];
/// An episode's columns; its V, and the future's part of its weight; and the weights that it carries
/// on for the remembering weight and for the probe.
type State = [Four; COLUMNS + 4];

/// Fills `out` [`COLUMNS`, lanes, members], and `readings` [steps, `READINGS`, lanes].
pub fn influence(
    episodes: &Episodes,
    members: Range<usize>,
    design: &Design,
    targets: &[Target],
    fit: Fit,
    out: &mut [f64],
    readings: &mut [f64],
) {
    let (lanes, steps) = (targets.len(), episodes.horizon.steps());
    let ratios = Lanes::groups(targets, &episodes.shard, 0..episodes.shard.layout.steps());
    let dense = design.terms().any(|term| term.kind == Kind::Dense);
    let size = if dense { DENSE_TILE } else { TILE };
    let group = |(index, ratios)| Group::new(design, fit, ratios, index, [steps, size]);
    let mut groups = Vec::from_iter(ratios.into_iter().enumerate().map(group));
    let mut room = Room {
        next: Aligned([[0.0; 8]; RUN]),
        controls: Aligned([[0.0; 8]; RUN]),
        weights: Aligned([[0.0; 4]; RUN]),
        ratios: Aligned([[0.0; 4]; RUN]),
    };
    let (mut made, mut left) = (
        Made::new(design),
        vec![Aligned([[[0.0; 4]; 3]; RUN]); groups.len()],
    );
    for tile in episodes.tiles(members.clone(), size) {
        made.fill(&tile);
        walk(&mut groups, &made, &tile, &mut room, &mut left);
        let first = tile.members.start - members.start;
        for (index, out) in out.chunks_exact_mut(members.len()).enumerate() {
            let (column, lane) = (index / lanes, index % lanes);
            for (out, own) in out[first..][..tile.members.len()]
                .iter_mut()
                .zip(&groups[lane / 4].states)
            {
                *out = own.0[column][lane % 4];
            }
        }
    }
    for (index, reading) in readings.iter_mut().enumerate() {
        let (row, lane) = (index / lanes, index % lanes);
        let sign = [1.0, -1.0, 1.0][row % READINGS];
        *reading = sign * groups[lane / 4].readings.as_flattened()[row][lane % 4];
    }
}

/// What one group predicts of a run's rows.
struct Room {
    /// The next row's V, and its future's part of its weight.
    next: Aligned<[[f64; 8]; RUN]>,
    /// What is taken out of y, and what is added to Y.
    controls: Aligned<[[f64; 8]; RUN]>,
    /// The history's part of the weight.
    weights: Aligned<[Four; RUN]>,
    ratios: Aligned<[Four; RUN]>,
}

/// What a group leaves of each row of a run: δ, w and μ. The rest is another loop, since a probe
/// reads other groups' δ, and since the processor overlaps the rows of short loops better.
type Left = Aligned<[[Four; 3]; RUN]>;

fn walk(groups: &mut [Group], made: &Made, tile: &Tile, room: &mut Room, left: &mut [Left]) {
    let (design, horizon) = (made.design, tile.episodes.horizon);
    let future = made.blocks(tile, &design.future, 0);
    for rows in tile.runs(0, RUN) {
        groups
            .iter_mut()
            .for_each(|group| group.start(&future, &rows, room));
    }
    let mut worth = 1.0;
    for step in tile.window() {
        let next = made.blocks(tile, &design.future, step + 1);
        let [history, controls] =
            [&design.history, &design.controls].map(|side| made.blocks(tile, side, step));
        for rows in tile.runs(step, RUN) {
            let cells = made.cells(&rows);
            prefetch_after(rows.reward);
            for (group, left) in groups.iter_mut().zip(&mut *left) {
                group.predict([&history, &next, &controls], &rows, room);
                group.respond(horizon, &rows, cells, room, left);
            }
            for (group, own) in groups.iter_mut().zip(&*left) {
                with_simd!(simd => group.pass_on(simd, (horizon.factor(step), worth), &rows, own, left));
            }
        }
        worth *= horizon.factor(step);
    }
}

/// Coefficients of raw features for each step.
struct Linear<const L: usize> {
    coefficients: AlignedVec,
    width: usize,
}

impl<const L: usize> Linear<L> {
    /// Sets the coefficients of a few functions, with four lanes each, side by side.
    fn new(side: &Side, functions: &[AlignedVec]) -> Self {
        let mut coefficients = AlignedVec::zeros(functions[0].values().len() * functions.len());
        for (index, quad) in coefficients.runs_mut::<4>().iter_mut().enumerate() {
            *quad = functions[index % (L / 4)].runs()[index / (L / 4)];
        }
        Self {
            coefficients,
            width: side.raw_width(),
        }
    }

    fn at(&self, step: usize) -> &[[f64; L]] {
        &self.coefficients.runs()[step * self.width..][..self.width]
    }
}

struct Group<'a> {
    ratios: Lanes<'a, 4>,
    on_future: Linear<8>,
    on_controls: Linear<8>,
    on_history: Linear<4>,
    controls: AlignedVec,
    cells: usize,
    imputed: AlignedVec,
    divisors: AlignedVec,
    memory: Four,
    probed: [usize; 4],
    sampled: bool,
    /// For each episode of the tile.
    states: Vec<Aligned<State>>,
    /// The least V is kept as the most −V.
    readings: Vec<[Four; READINGS]>,
}

impl<'a> Group<'a> {
    fn new(
        design: &Design,
        fit: Fit,
        ratios: Lanes<'a, 4>,
        index: usize,
        [steps, size]: [usize; 2],
    ) -> Self {
        let (history, future, controls) = (&design.history, &design.future, &design.controls);
        let (lanes, both) = (fit.memory.len(), history.width + future.width);
        let lane = |own| usize::min(4 * index + own, lanes - 1);
        let spread = |side: &Side, table, stride, first| {
            side.spread::<4>(table, [stride, lanes], first, index)
        };
        let on_future = [
            spread(future, fit.values, future.width, 0),
            spread(future, fit.weights, both, history.width),
        ];
        let on_controls =
            [fit.removed, fit.restored].map(|table| spread(controls, table, controls.width, 0));
        Self {
            ratios,
            on_future: Linear::new(future, &on_future),
            on_controls: Linear::new(controls, &on_controls),
            on_history: Linear::new(history, &[spread(history, fit.weights, both, 0)]),
            controls: pack::<4>(fit.controls, lanes, index),
            cells: design.cells,
            imputed: pack::<4>(fit.imputed, lanes, index),
            divisors: pack::<4>(fit.divisors, lanes, index),
            memory: from_fn(|own| fit.memory[lane(own)]),
            probed: from_fn(|own| fit.probed[lane(own)] as usize),
            sampled: fit.sampled,
            states: vec![Aligned(State::default()); size],
            readings: vec![[[0.0; 4], [f64::NEG_INFINITY; 4], [f64::NEG_INFINITY; 4]]; steps],
        }
    }

    fn start(&mut self, future: &[Block], rows: &Rows, room: &mut Room) {
        let first = &mut room.next.0[..rows.count()];
        predict(future, self.on_future.at(0), rows.within.start, first);
        for (state, first) in self.states[rows.within.clone()].iter_mut().zip(first) {
            let ([value, weight], zero, one) = (halves(first), [0.0; 4], [1.0; 4]);
            state.0 = [*value, zero, zero, zero, *value, *weight, one, one];
        }
    }

    fn predict(&self, [history, next, controls]: [&[Block]; 3], rows: &Rows, room: &mut Room) {
        let (step, first, count) = (rows.step, rows.within.start, rows.count());
        self.ratios.ratios(rows, &mut room.ratios.0[..count]);
        predict(
            history,
            self.on_history.at(step),
            first,
            &mut room.weights.0[..count],
        );
        match rows.continuing {
            0 => room.next.0[..count].fill([0.0; 8]),
            _ => predict(
                next,
                self.on_future.at(step + 1),
                first,
                &mut room.next.0[..count],
            ),
        }
        if !controls.is_empty() {
            predict(
                controls,
                self.on_controls.at(step),
                first,
                &mut room.controls.0[..count],
            );
        }
    }

    fn respond(
        &mut self,
        horizon: Horizon,
        rows: &Rows,
        cells: Codes,
        room: &Room,
        left: &mut Left,
    ) {
        let is_uncut = horizon.inflation[rows.step] == 1.0;
        with_codes!(cells, cells => with_simd!(simd => match self.sampled && is_uncut {
            true => self.respond_with::<_, _, true>(simd, horizon, rows, cells, room, left),
            false => self.respond_with::<_, _, false>(simd, horizon, rows, cells, room, left),
        }))
    }

    /// `PLAIN` rows are no part of their cell's mean, and none is cut off.
    #[inline(always)]
    fn respond_with<S: Simd, C: Code + Ord, const PLAIN: bool>(
        &mut self,
        simd: S,
        horizon: Horizon,
        rows: &Rows,
        cells: &[C],
        room: &Room,
        left: &mut Left,
    ) {
        let (step, count, zero) = (rows.step, rows.count().min(RUN), simd.splat(0.0));
        let table: &[Control<4>] =
            &self.controls.runs().as_chunks().0[step * self.cells..][..self.cells];
        let (table, rewards) = (
            Lookup::reading(&cells[..count], table),
            &rows.reward[..count],
        );
        let (discount, inflation) = (simd.splat(horizon.discount), horizon.inflation[step]);
        let (imputed, [_, low, high]) = (
            simd.load(&self.imputed.runs()[step]),
            &mut self.readings[step],
        );
        let (mut lowest, mut highest) = (simd.load(low), simd.load(high));
        let states = &mut self.states[rows.within.start..][..count];
        for row in 0..count {
            let [_, _, _, _, value, future_weight, ..] = &mut states[row].0;
            let ([next_value, next_weight], [removed, restored]) =
                (halves(&room.next.0[row]), halves(&room.controls.0[row]));
            let (ratio, present, mut following) = (
                simd.load(&room.ratios.0[row]),
                simd.load(value),
                simd.load(next_value),
            );
            if !PLAIN && inflation != 1.0 {
                if row < rows.continuing {
                    following = imputed + simd.splat(inflation) * (following - imputed);
                } else if rows.is_cut(row) {
                    following = imputed;
                }
            }
            let y = discount.mul_add(following, simd.splat(rewards[row]) - simd.load(removed));
            let ([a, b, c, d], rest) = (table.one(row), simd.load(restored) - present);
            let residual = if PLAIN {
                ratio.mul_add(
                    y - simd.load(a),
                    simd.load(d).mul_add(simd.load(a), simd.load(c) + rest),
                )
            } else {
                let own = if self.sampled {
                    zero
                } else {
                    ratio * simd.splat(rows.weight_of(row))
                };
                response(
                    simd,
                    [simd.load(a), simd.load(b), simd.load(c), simd.load(d)],
                    ratio,
                    own,
                    y,
                ) + rest
            };
            let weight = simd.load(&room.weights.0[row]) + simd.load(future_weight);
            left.0[row] = [residual.array(), weight.array(), ratio.array()];
            (*value, *future_weight) = (*next_value, *next_weight);
            (lowest, highest) = ((zero - present).max(lowest), present.max(highest));
        }
        (*low, *high) = (lowest.array(), highest.array());
    }

    #[inline(always)]
    fn pass_on<S: Simd>(
        &mut self,
        simd: S,
        (factor, worth): (f64, f64),
        rows: &Rows,
        own: &Left,
        all: &[Left],
    ) {
        let [a, b, c, d] = self.probed.map(|lane| (&all[lane / 4].0, lane % 4));
        let (factor, memory, sampled) = (simd.splat(factor), simd.load(&self.memory), self.sampled);
        let (onward, mut squares) = (
            factor / simd.load(&self.divisors.runs()[rows.step]),
            simd.splat(0.0),
        );
        // No action comes before the first step, so it adds nothing to a probe.
        let is_probed = rows.step > 0;
        for (row, state) in (0..RUN).zip(&mut self.states[rows.within.clone()]) {
            let [
                influence,
                remembered,
                probe,
                own_probe,
                _,
                _,
                carry,
                probe_carry,
            ] = &mut state.0;
            let [residual, weight, ratio] = &own.0[row];
            let (residual, weight, ratio) =
                (simd.load(residual), simd.load(weight), simd.load(ratio));
            let extra = memory * (simd.load(carry) - weight);
            *influence = weight.mul_add(residual, simd.load(influence)).array();
            *remembered = extra.mul_add(residual, simd.load(remembered)).array();
            *carry = ((weight + extra) * (ratio * onward)).array();
            let weight = if sampled { weight } else { simd.splat(worth) };
            let tilt = simd.load(probe_carry) - weight;
            *own_probe = tilt.mul_add(residual, simd.load(own_probe)).array();
            *probe_carry = (factor * weight.mul_add(ratio, tilt)).array();
            if is_probed {
                let probed = [
                    a.0[row][0][a.1 % 4],
                    b.0[row][0][b.1 % 4],
                    c.0[row][0][c.1 % 4],
                    d.0[row][0][d.1 % 4],
                ];
                *probe = tilt.mul_add(simd.load(&probed), simd.load(probe)).array();
            }
            squares = residual.mul_add(residual, squares);
        }
        squares.add_to(&mut self.readings[rows.step][0]);
    }
}

#[inline(always)]
fn halves(values: &[f64; 8]) -> [&Four; 2] {
    let quads = values.as_chunks().0;
    [&quads[0], &quads[1]]
}
