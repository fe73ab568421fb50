//! The gain over the logging policy, Σₕ ρₕ(μₕ − 1)Aₕ, with ρ expanded in the earlier μ − 1.

use std::array::from_fn;
use std::ops::Range;

use super::lane_in_group;
use crate::data::targets::{Lanes, Target};
use crate::data::tile::Episodes;
use crate::features::advantages::ADVANTAGES;
use crate::features::{Column, Features};
use crate::simd::vectorised;
use crate::with_lanes;

const TILE: usize = 256;
/// A run term weighs a decision by the product of so many earlier μ.
const RUNS: [usize; 3] = [2, 4, 8];
const LONGEST_RUN: usize = RUNS[RUNS.len() - 1];
/// For each lane: the first-order term of each advantage; what each run's weight adds to that of the
/// longer window; the whole return's second-order term; and Σ|μ − 1|.
pub const COLUMNS: usize = ADVANTAGES + RUNS.len() + 2;

pub struct Request<'a> {
    pub advantages: &'a dyn Features,
    /// Per step: what an advantage is worth.
    pub worth: &'a [f64],
    /// Per step: a centre for the reward, and its weight in one further column.
    pub trend: &'a [[f64; 2]],
}

#[derive(Clone, Copy)]
struct Sums<const L: usize> {
    columns: [[f64; L]; COLUMNS],
    /// Entry k is the product of the last k + 1 ratios.
    products: [[f64; L]; LONGEST_RUN],
    all: [f64; L],
}

/// Fills `out` [`COLUMNS` × lanes + 1, members].
pub fn influence(
    episodes: &Episodes,
    members: Range<usize>,
    targets: &[Target],
    request: &Request,
    out: &mut [f64],
) {
    let (out, trend) = out.split_at_mut(COLUMNS * targets.len() * members.len());
    with_lanes!(targets.len(), L => {
        let groups = Lanes::<L>::groups(targets, &episodes.shard, 0..episodes.shard.layout.steps());
        let (mut column, mut ratios) = ([Column::default()], [[0.0; L]; TILE]);
        for tile in episodes.tiles(members.clone(), TILE) {
            request.advantages.fill(&tile, &mut column);
            let (advantages, first) = (column[0].numbers.as_chunks().0, tile.members.start - members.start);
            for (index, group) in groups.iter().enumerate() {
                let mut sums = vec![Sums { columns: [[0.0; L]; COLUMNS], products: [[1.0; L]; LONGEST_RUN], all: [0.0; L] }; tile.members.len()];
                for step in tile.window() {
                    let (rows, own) = (tile.at(step), &advantages[tile.room(step)]);
                    group.ratios(&rows, &mut ratios[..rows.count()]);
                    vectorised(#[inline(always)] || add_step(&mut sums, &ratios, own, request.worth[step]));
                }
                for (place, out) in out.chunks_exact_mut(members.len()).enumerate() {
                    let (column, lane) = (place / targets.len(), place % targets.len());
                    if lane / L == index {
                        out[first..].iter_mut().zip(&sums).for_each(|(out, sums)| *out = sums.columns[column][lane_in_group::<L>(lane)]);
                    }
                }
            }
            for (step, [centre, weight]) in tile.window().zip(request.trend) {
                trend[first..].iter_mut().zip(tile.at(step).reward).for_each(|(sum, reward)| *sum += weight * (reward - centre));
            }
        }
    })
}

#[inline(always)]
fn add_step<const L: usize>(
    sums: &mut [Sums<L>],
    ratios: &[[f64; L]],
    advantages: &[[f32; ADVANTAGES]],
    worth: f64,
) {
    for ((sums, ratio), advantages) in sums.iter_mut().zip(ratios).zip(advantages) {
        let tilt: [f64; L] = from_fn(|l| ratio[l] - 1.0);
        let terms: [[f64; L]; ADVANTAGES] =
            from_fn(|k| from_fn(|l| tilt[l] * (worth * f64::from(advantages[k]))));
        let (first, rest) = sums.columns.split_at_mut(ADVANTAGES);
        let (runs, rest) = rest.split_at_mut(RUNS.len());
        for l in 0..L {
            for k in 0..ADVANTAGES {
                first[k][l] += terms[k][l];
            }
            for (run, length) in runs.iter_mut().zip(RUNS) {
                run[l] += (sums.products[length - 1][l] - 1.0) * terms[ADVANTAGES - 2][l];
            }
            rest[0][l] += sums.all[l] * terms[ADVANTAGES - 1][l];
            rest[1][l] += tilt[l].abs();
            sums.all[l] += tilt[l];
        }
        let before = sums.products;
        sums.products =
            from_fn(|k| from_fn(|l| ratio[l] * if k == 0 { 1.0 } else { before[k - 1][l] }));
    }
}
