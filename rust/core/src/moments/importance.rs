//! Cumulative importance weights W, and the sums that the importance-sampling family takes of them.

use std::array::from_fn;
use std::ops::Range;

use crate::data::targets::{Lanes, Target, make_up_for_cuts};
use crate::data::tile::{Episodes, Rows, Tile};
use crate::kernels::aligned::{Aligned, AlignedVec};
use crate::kernels::lanes::{dot, pack, sum, update, update_rows};
use crate::kernels::lookup::{Lookup, TILE as RUN, gather, look_up, prefetch_after};
use crate::kernels::respond::others;
use crate::simd::{Quad, Simd};
use crate::{with_codes, with_simd};

/// Episodes in a tile, whose weights stay in the first-level cache.
const TILE: usize = 2 * RUN;
/// One number for each lane of a group.
type Four = [f64; 4];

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
    /// [steps, cells, 2]: Σμy and Σμ, which give q without a row.
    pub controls: &'a [f64],
    pub imputed: &'a [f64],
}

/// The log of the step's scale. Then, in units of that scale: ΣW, ΣW² and ΣW·term over its rows,
/// and ΣW and ΣW² over the episodes that end there.
pub const SUMS: usize = 6;

/// Adds each episode's Σₕ factorₕ·Wₕ·(termₕ − centreₕ), and any model's first value, to `out`
/// [lanes, episodes]. An episode that has ended keeps its weight, with terms of 0. A residual
/// leaves its own row out of q.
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
    let (lanes, steps) = (targets.len(), episodes.horizon.steps());
    let groups = Lanes::groups(targets, &episodes.shard, 0..episodes.shard.layout.steps());
    let size = members.len().min(TILE);
    let is_uncut = episodes.shard.censored.is_none()
        && episodes
            .horizon
            .inflation
            .iter()
            .all(|factor| *factor == 1.0);
    let mut carried = Carried {
        weights: AlignedVec::zeros(4 * size),
        totals: AlignedVec::zeros(4 * size),
        returns: vec![0.0; size],
    };
    for (group, ratios) in groups.into_iter().enumerate() {
        let packed = |table| pack::<4>(table, lanes, group);
        let (request, table): (_, fn(Model) -> &[f64]) = match &output {
            Output::Sums(_) => (None, |model| model.q),
            Output::Influence(request) => (
                Some([request.log_factor, request.centre].map(packed)),
                |model| model.controls,
            ),
        };
        let model = match terms {
            Terms::Residuals(model) => {
                Some([model.values, table(model), model.imputed].map(packed))
            }
            _ => None,
        };
        let mut walk = Walk {
            ratios,
            model,
            is_whole: matches!(terms, Terms::Returns),
            request,
            closing: Vec::new(),
        };
        walk.closing = walk.closing();
        if let (Output::Influence(request), Terms::Rewards, [Target::Logging], true) =
            (&mut output, terms, targets, is_uncut)
        {
            return walk.add_unweighted(&episodes.tile(members, 0..steps), request.out);
        }
        let (mut sums, own) = (
            vec![[[0.0; 4]; SUMS]; steps],
            4 * group..lanes.min(4 * group + 4),
        );
        for tile in episodes.tiles(members.clone(), TILE) {
            walk.run(&tile, &mut carried, &mut sums);
            let Output::Influence(request) = &mut output else {
                continue;
            };
            for lane in own.clone() {
                let out =
                    &mut request.out[lane * members.len() + tile.members.start - members.start..];
                for (out, total) in out[..tile.members.len()]
                    .iter_mut()
                    .zip(carried.totals.runs::<4>())
                {
                    *out += total[lane % 4];
                }
            }
        }
        if let Output::Sums(out) = &mut output {
            for (out, found) in out.chunks_exact_mut(lanes).zip(sums.as_flattened()) {
                out[own.clone()].copy_from_slice(&found[..own.len()]);
            }
        }
    }
}

/// What each episode of a tile carries from step to step.
struct Carried {
    weights: AlignedVec,
    totals: AlignedVec,
    returns: Vec<f64>,
}

struct Walk<'a> {
    ratios: Lanes<'a, 4>,
    /// The values, q or else the controls, and the imputed values.
    model: Option<[AlignedVec; 3]>,
    /// Whether the terms are whole returns.
    is_whole: bool,
    /// For an influence: the log factors and the centres.
    request: Option<[AlignedVec; 2]>,
    closing: Vec<(Four, Four)>,
}

impl Walk<'_> {
    fn run(&self, tile: &Tile, carried: &mut Carried, all_sums: &mut [[Four; SUMS]]) {
        let (count, horizon) = (tile.members.len(), tile.episodes.horizon);
        let (weights, totals) = (
            &mut carried.weights.runs_mut()[..count],
            &mut carried.totals.runs_mut()[..count],
        );
        let returns = &mut carried.returns[..count * usize::from(self.is_whole)];
        returns.fill(0.0);
        weights.fill([1.0; 4]);
        match (&self.request, &self.model, tile.at(0).weight) {
            (Some(_), Some([values, ..]), _) => look_up(tile.at(0).cell, values.runs(), totals),
            (Some(_), None, _) => totals.fill([0.0; 4]),
            (None, _, Some(own)) => update_rows(weights, own, |_, own| own),
            (None, _, None) => {}
        }
        let (mut room, mut log_scale, mut worth) =
            (Aligned([[[0.0; 4]; RUN]; 2]), [0.0_f64; 4], 1.0);
        for step in tile.window() {
            let (all, mut sums) = (tile.at(step), [[0.0; 4]; SUMS]);
            for (total, reward) in returns.iter_mut().zip(all.reward) {
                *total += worth * reward;
            }
            let scaled =
                self.request
                    .as_ref()
                    .filter(|_| !self.is_whole)
                    .map(|[log_factor, centre]| {
                        (
                            self.scaled(log_factor.runs()[step], log_scale),
                            centre.runs()[step],
                        )
                    });
            for rows in tile.runs(step, RUN) {
                let [ratios, terms] = room.0.each_mut().map(|room| &mut room[..rows.count()]);
                prefetch_after(rows.reward);
                self.ratios.ratios(&rows, ratios);
                self.fill_terms(tile, &rows, ratios, terms);
                let own = weights[rows.within.clone()]
                    .iter_mut()
                    .zip(&*ratios)
                    .zip(&*terms);
                with_simd!(simd => {
                    let [mut mass, mut squares, mut weighted] = [simd.splat(0.0); 3];
                    for (((weight, ratio), term), total) in own.zip(&mut totals[rows.within]) {
                        let (new, term) = (simd.load(weight) * simd.load(ratio), simd.load(term));
                        (*weight, mass) = (new.array(), mass + new);
                        match &scaled {
                            Some((factor, centre)) => (simd.load(factor) * new * (term - simd.load(centre))).add_to(total),
                            None => (squares, weighted) = (new.mul_add(new, squares), new.mul_add(term, weighted)),
                        }
                    }
                    mass.add_to(&mut sums[1]);
                    squares.add_to(&mut sums[2]);
                    weighted.add_to(&mut sums[3]);
                });
            }
            let (going_on, ending) = weights[..all.count()].split_at_mut(all.continuing);
            for (row, weight) in (all.continuing..)
                .zip(ending.iter_mut())
                .filter(|_| all.censored.is_some())
            {
                if all.is_cut(row) {
                    *weight = [0.0; 4];
                }
            }
            let returned = |row: usize| returns.get(all.continuing + row).copied().unwrap_or(0.0);
            if let Some(&(log_factor, centre)) = self.closing.get(step) {
                let factor = self.scaled(log_factor, log_scale);
                for (row, (total, weight)) in totals[all.continuing..]
                    .iter_mut()
                    .zip(&*ending)
                    .enumerate()
                {
                    *total =
                        from_fn(|l| total[l] + factor[l] * weight[l] * (returned(row) - centre[l]));
                }
            } else if self.request.is_none() {
                (sums[0], sums[4], sums[5]) = (log_scale, sum(ending), dot(ending, ending));
                if self.is_whole {
                    sums[3] = dot(
                        ending,
                        &Vec::from_iter((0..ending.len()).map(|row| [returned(row); 4])),
                    );
                }
                merge(&mut all_sums[step], sums);
            }
            let (rest, inflation) = (
                if ending.is_empty() {
                    sums[1]
                } else {
                    sum(going_on)
                },
                horizon.inflation[step].ln(),
            );
            for lane in 0..4 {
                log_scale[lane] += inflation;
                if rest[lane] > 0.0 && !(1.0 / SCALE_LIMIT..SCALE_LIMIT).contains(&rest[lane]) {
                    going_on
                        .iter_mut()
                        .for_each(|weight| weight[lane] /= rest[lane]);
                    log_scale[lane] += rest[lane].ln();
                }
            }
            worth *= horizon.discount;
        }
    }

    /// Adds the influence on the logged mean, whose weights are all 1.
    fn add_unweighted(&self, tile: &Tile, out: &mut [f64]) {
        let Some([log_factors, centres]) = &self.request else {
            return;
        };
        for step in tile.window() {
            let (rows, factor, centre) = (
                tile.at(step),
                log_factors.values()[4 * step].exp(),
                centres.values()[4 * step],
            );
            update(
                out.as_chunks_mut::<1>().0,
                rows.reward.as_chunks().0,
                |total, reward| total + factor * (reward - centre),
            );
            if let Some(([log_factor, ..], [centre, ..])) = self.closing.get(step) {
                let later = log_factor.exp() * centre;
                out[rows.continuing..rows.count()]
                    .iter_mut()
                    .for_each(|total| *total -= later);
            }
        }
    }

    /// Where no weight is left the factor may be infinite, and must still give 0.
    fn scaled(&self, log_factor: Four, log_scale: Four) -> Four {
        from_fn(|lane| (log_factor[lane] + log_scale[lane]).exp().min(f64::MAX))
    }

    /// For an episode that ends at each step: the log factor and the centre of all its later terms.
    fn closing(&self) -> Vec<(Four, Four)> {
        let Some([log_factors, centres]) = &self.request else {
            return Vec::new();
        };
        let (own, steps) = (
            |step| (log_factors.runs()[step], centres.runs()[step]),
            centres.runs::<4>().len(),
        );
        if self.is_whole {
            return vec![own(steps - 1); steps];
        }
        if centres.values().iter().all(|centre| *centre == 0.0) {
            return Vec::new();
        }
        let mut closing = vec![([f64::NEG_INFINITY; 4], [0.0; 4]); steps];
        for step in (1..steps).rev() {
            let ((later, later_centre), (factor, centre)) = (closing[step], own(step));
            let top: Four = from_fn(|l| later[l].max(factor[l]));
            let mixed = from_fn(|l| {
                (later[l] - top[l]).exp() * later_centre[l] + (factor[l] - top[l]).exp() * centre[l]
            });
            closing[step - 1] = (top, mixed);
        }
        closing.truncate(steps - 1);
        closing
    }

    fn fill_terms(&self, tile: &Tile, rows: &Rows, ratios: &[Four], terms: &mut [Four]) {
        let Some([values, table, imputed]) = &self.model else {
            return update_rows(terms, rows.reward, |_, reward| reward);
        };
        let (horizon, step, first) = (tile.episodes.horizon, rows.step, rows.within.start);
        let cells = values.runs::<4>().len() / horizon.steps();
        terms.fill([0.0; 4]);
        if rows.continuing > 0 {
            let next = tile.at(step + 1).cell.slice(first..first + rows.continuing);
            gather(next, &values.runs()[(step + 1) * cells..][..cells], terms);
        }
        make_up_for_cuts(horizon, rows, imputed.runs()[step], terms);
        with_codes!(rows.cell, codes => with_simd!(simd => {
            let discount = simd.splat(horizon.discount);
            let own = (0..codes.len()).zip(terms.iter_mut().zip(rows.reward));
            if self.request.is_none() {
                let q = Lookup::reading(codes, &table.runs()[step * cells..][..cells]);
                for (row, (term, reward)) in own {
                    *term = (discount.mul_add(simd.load(term), simd.splat(*reward)) - simd.load(q.one(row))).array();
                }
                return;
            }
            let controls = Lookup::reading(codes, &table.runs().as_chunks::<2>().0[step * cells..][..cells]);
            for ((row, (term, reward)), ratio) in own.zip(ratios) {
                let (y, [total, mass]) = (discount.mul_add(simd.load(term), simd.splat(*reward)), controls.one(row));
                let own = simd.load(ratio) * simd.splat(rows.weight_of(row));
                *term = (y - others(simd, [simd.load(total), simd.load(mass)], own, y)).array();
            }
        }))
    }
}

/// Adds one tile's sums at a step to those of others, in the larger of their scales.
fn merge(total: &mut [Four; SUMS], part: [Four; SUMS]) {
    for lane in (0..4).filter(|&lane| part[1][lane] != 0.0) {
        let scale = if total[1][lane] == 0.0 {
            part[0][lane]
        } else {
            total[0][lane]
        };
        let top = scale.max(part[0][lane]);
        let [old, new] =
            [scale, part[0][lane]].map(|own| if own == top { 1.0 } else { (own - top).exp() });
        total[0][lane] = top;
        for (row, power) in [(1, 1), (2, 2), (3, 1), (4, 1), (5, 2)] {
            total[row][lane] =
                old.powi(power) * total[row][lane] + new.powi(power) * part[row][lane];
        }
    }
}
