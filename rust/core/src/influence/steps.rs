//! The influence on a fit by step, V(f₁) + Σₕ wₕδₕ with δ = Y − V, and its residuals' tests.

use std::array::from_fn;
use std::ops::Range;

use super::{TILE, lane_in_group};
use crate::data::targets::{Lanes, Target, back_up, weighted};
use crate::data::tile::{Episodes, Tile};
use crate::features::design::{Design, Kind, Made, Side};
use crate::kernels::aligned::{Aligned, AlignedVec};
use crate::kernels::block::{Block, add_prediction, predict};
use crate::kernels::lanes::{add, dot, least, most, pack, update};
use crate::kernels::lookup::TILE as RUN;
use crate::kernels::respond::respond;
use crate::simd::vectorised;
use crate::with_lanes;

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
    /// Whether it was fitted to a sample. The probe then takes Σₛ(wₛμₛ − wₛ₊₁) for Σₛ(μₛ − 1), which
    /// is the same to first order, and which the sample's errors in V do not move.
    pub sampled: bool,
}

/// The columns of a lane: its influence; Σₕ (Wₕ − wₕ)δₕ for the remembering weight W; and the probe,
/// Σₕ γʰδₕ·Σₛ(μₛ − 1) over the steps s before h, which is minus the fit's bias, to first order:
/// with the δ of the probed lane, and with its own.
pub const COLUMNS: usize = 4;
/// An episode's state is its columns, V, the weights that it carries on for the remembering weight
/// and for the probe, the probe's factor on δ, and δ.
const PROBE: usize = 2;
const TILT: usize = 7;
const RESIDUAL: usize = 8;
/// Episodes in a tile whose features are numbers, which should stay in the second-level cache.
const DENSE_TILE: usize = 256;

/// Per step: Σδ², and the least and the most V.
pub const READINGS: usize = 3;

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
    with_lanes!(targets.len(), L => {
        let (lanes, steps) = (targets.len(), episodes.horizon.steps());
        let ratios = Lanes::<L>::groups(targets, &episodes.shard, 0..episodes.shard.layout.steps());
        let mut groups = Vec::from_iter(ratios.into_iter().enumerate().map(|(index, ratios)| Group::new(design, fit, ratios, index, steps)));
        let (mut made, mut room) = (Made::new(design), Aligned([[[0.0; L]; RUN]; 4]));
        let dense = design.terms().any(|term| term.kind == Kind::Dense);
        for tile in episodes.tiles(members.clone(), if dense { DENSE_TILE } else { TILE }) {
            made.fill(&tile);
            walk(&mut groups, &made, &tile, &mut room.0);
            let first = tile.members.start - members.start;
            for (index, out) in out.chunks_exact_mut(members.len()).enumerate() {
                let (column, lane) = (index / lanes, index % lanes);
                let own = groups[lane / L].state[column].runs::<L>();
                out[first..][..tile.members.len()].iter_mut().zip(own).for_each(|(out, own)| *out = own[lane_in_group::<L>(lane)]);
            }
        }
        for (index, reading) in readings.iter_mut().enumerate() {
            let lane = index % lanes;
            *reading = groups[lane / L].readings.as_flattened()[index / lanes][lane_in_group::<L>(lane)];
        }
    })
}

fn walk<const L: usize>(
    groups: &mut [Group<L>],
    made: &Made,
    tile: &Tile,
    room: &mut [[[f64; L]; RUN]; 4],
) {
    let design = made.design;
    let mut future = made.blocks(tile, &design.future, 0);
    groups
        .iter_mut()
        .for_each(|group| group.start(&future, tile.alive(0)));
    let mut worth = 1.0;
    for step in tile.window() {
        let next = made.blocks(tile, &design.future, step + 1);
        let [history, controls] =
            [&design.history, &design.controls].map(|side| made.blocks(tile, side, step));
        for group in groups.iter_mut() {
            group.advance(
                made,
                tile,
                (step, worth),
                [&history, &future, &next, &controls],
                room,
            );
        }
        // No action comes before the first step, so it adds nothing to a probe.
        for index in (0..groups.len()).filter(|_| step > 0) {
            let mut probe =
                std::mem::replace(&mut groups[index].state[PROBE], AlignedVec::zeros(0));
            let count = tile.alive(step);
            let sources = groups[index].probed.map(|lane| {
                (
                    &groups[lane / L].state[RESIDUAL].runs::<L>()[..count],
                    lane % L,
                )
            });
            let (sums, tilts) = (
                &mut probe.runs_mut::<L>()[..count],
                &groups[index].state[TILT].runs::<L>()[..count],
            );
            vectorised(
                #[inline(always)]
                || {
                    for row in 0..count {
                        sums[row] = from_fn(|l| {
                            sums[row][l] + tilts[row][l] * sources[l].0[row][sources[l].1 % L]
                        });
                    }
                },
            );
            groups[index].state[PROBE] = probe;
        }
        future = next;
        worth *= tile.episodes.horizon.factor(step);
    }
}

/// Coefficients of raw features for each step.
struct Linear<const L: usize> {
    coefficients: AlignedVec,
    width: usize,
}

impl<const L: usize> Linear<L> {
    fn new(side: &Side, table: &[f64], shape: [usize; 2], first: usize, group: usize) -> Self {
        Self {
            coefficients: side.spread::<L>(table, shape, first, group),
            width: side.raw_width(),
        }
    }

    fn at(&self, step: usize) -> &[[f64; L]] {
        &self.coefficients.runs()[step * self.width..][..self.width]
    }
}

struct Group<'a, const L: usize> {
    ratios: Lanes<'a, L>,
    values: Linear<L>,
    on_history: Linear<L>,
    /// `None` if the weights do not read the future.
    on_future: Option<Linear<L>>,
    removed: Linear<L>,
    restored: Linear<L>,
    controls: AlignedVec,
    imputed: AlignedVec,
    divisors: AlignedVec,
    memory: [f64; L],
    probed: [usize; L],
    sampled: bool,
    /// For each episode of the tile.
    state: [AlignedVec; 9],
    readings: Vec<[[f64; L]; READINGS]>,
}

impl<'a, const L: usize> Group<'a, L> {
    fn new(design: &Design, fit: Fit, ratios: Lanes<'a, L>, index: usize, steps: usize) -> Self {
        let (
            Design {
                history,
                future,
                controls,
                ..
            },
            lanes,
        ) = (design, fit.memory.len());
        let (both, lane) = ([history.width + future.width, lanes], |lane| {
            usize::min(index * L + lane, lanes - 1)
        });
        let on_future = Linear::new(future, fit.weights, both, history.width, index);
        Self {
            ratios,
            values: Linear::new(future, fit.values, [future.width, lanes], 0, index),
            on_history: Linear::new(history, fit.weights, both, 0, index),
            on_future: on_future
                .coefficients
                .values()
                .iter()
                .any(|value| *value != 0.0)
                .then_some(on_future),
            removed: Linear::new(controls, fit.removed, [controls.width, lanes], 0, index),
            restored: Linear::new(controls, fit.restored, [controls.width, lanes], 0, index),
            controls: pack::<L>(fit.controls, lanes, index),
            imputed: pack::<L>(fit.imputed, lanes, index),
            divisors: pack::<L>(fit.divisors, lanes, index),
            memory: from_fn(|own| fit.memory[lane(own)]),
            probed: from_fn(|own| fit.probed[lane(own)] as usize),
            sampled: fit.sampled,
            state: from_fn(|_| AlignedVec::zeros(TILE * L)),
            readings: vec![[[0.0; L], [f64::INFINITY; L], [f64::NEG_INFINITY; L]]; steps],
        }
    }

    fn start(&mut self, future: &[Block], count: usize) {
        let [
            influence,
            remembered,
            probe,
            own_probe,
            values,
            carry,
            probe_carry,
            ..,
        ] = self
            .state
            .each_mut()
            .map(|part| &mut part.runs_mut::<L>()[..count]);
        predict(future, self.values.at(0), 0, values);
        influence.copy_from_slice(values);
        carry.fill([1.0; L]);
        probe_carry.fill([1.0; L]);
        for part in [remembered, probe, own_probe] {
            part.fill([0.0; L]);
        }
    }

    fn advance(
        &mut self,
        made: &Made,
        tile: &Tile,
        (step, worth): (usize, f64),
        [history, future, next, controls]: [&[Block]; 4],
        room: &mut [[[f64; L]; RUN]; 4],
    ) {
        let (horizon, cells) = (tile.episodes.horizon, made.design.cells);
        let table = &self.controls.runs::<L>().as_chunks().0[step * cells..][..cells];
        let onward = self.divisors.runs::<L>()[step].map(|divisor| horizon.factor(step) / divisor);
        for rows in tile.runs(step, RUN) {
            let [weights, following, spare, ratios] =
                room.each_mut().map(|room| &mut room[..rows.count()]);
            let [
                influence,
                remembered,
                _,
                own_probe,
                values,
                carry,
                probe_carry,
                tilts,
                residuals,
            ] = self
                .state
                .each_mut()
                .map(|part| &mut part.runs_mut::<L>()[rows.within.clone()]);
            let first = rows.within.start;
            self.ratios.ratios(&rows, ratios);
            following.fill([0.0; L]);
            if rows.continuing > 0 {
                add_prediction(next, self.values.at(step + 1), first, following);
            }
            residuals.copy_from_slice(following);
            back_up(horizon, &rows, self.imputed.runs()[step], residuals);
            if !controls.is_empty() {
                predict(controls, self.removed.at(step), first, spare);
                update(residuals, spare, |y, removed| y - removed);
            }
            respond(
                made.cells(&rows),
                table,
                [ratios, weighted(rows.weight, ratios, spare)],
                residuals,
            );
            add_prediction(controls, self.restored.at(step), first, residuals);
            update(residuals, values, |response, value| response - value);
            predict(history, self.on_history.at(step), first, weights);
            if let Some(on_future) = &self.on_future {
                add_prediction(future, on_future.at(step), first, weights);
            }
            vectorised(
                #[inline(always)]
                || {
                    pass_on(
                        [self.memory, onward],
                        [ratios, weights, residuals],
                        influence,
                        remembered,
                        carry,
                    );
                    if !self.sampled {
                        weights.fill([worth; L]);
                    }
                    tilt(
                        horizon.factor(step),
                        [ratios, weights, residuals],
                        own_probe,
                        probe_carry,
                        tilts,
                    );
                },
            );
            let [squares, low, high] = &mut self.readings[step];
            let (lowest, highest) = (least(values), most(values));
            add(squares, dot(residuals, residuals));
            (*low, *high) = (
                from_fn(|l| low[l].min(lowest[l])),
                from_fn(|l| high[l].max(highest[l])),
            );
            values.copy_from_slice(following);
        }
    }
}

#[inline(always)]
fn pass_on<const L: usize>(
    [memory, onward]: [[f64; L]; 2],
    [ratios, weights, residuals]: [&[[f64; L]]; 3],
    influence: &mut [[f64; L]],
    remembered: &mut [[f64; L]],
    carry: &mut [[f64; L]],
) {
    let inputs = ratios.iter().zip(weights).zip(residuals);
    for (((ratio, weight), residual), ((influence, remembered), carry)) in
        inputs.zip(influence.iter_mut().zip(remembered).zip(carry))
    {
        for l in 0..L {
            let extra = memory[l] * (carry[l] - weight[l]);
            influence[l] += weight[l] * residual[l];
            remembered[l] += extra * residual[l];
            carry[l] = (weight[l] + extra) * ratio[l] * onward[l];
        }
    }
}

#[inline(always)]
fn tilt<const L: usize>(
    factor: f64,
    inputs: [&[[f64; L]]; 3],
    own_probe: &mut [[f64; L]],
    carry: &mut [[f64; L]],
    tilts: &mut [[f64; L]],
) {
    let [ratios, weights, residuals] = inputs.map(<[_]>::as_flattened);
    let outputs = own_probe
        .as_flattened_mut()
        .iter_mut()
        .zip(carry.as_flattened_mut())
        .zip(tilts.as_flattened_mut());
    for (((ratio, weight), residual), ((sum, carry), tilt)) in
        ratios.iter().zip(weights).zip(residuals).zip(outputs)
    {
        *tilt = *carry - weight;
        *sum += *tilt * residual;
        *carry = factor * (*tilt + weight * ratio);
    }
}
