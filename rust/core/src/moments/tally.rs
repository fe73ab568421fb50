//! Sums by step and cell, which need no features.

use crate::data::targets::Target;
use crate::data::tile::{Episodes, Propensity, Rows};
use crate::kernels::lanes::{dot, least, most, sum, update, update_rows};
use crate::kernels::lookup::{TILE, look_up, prefetch_after};
use crate::shard::Code;
use crate::simd::{Quad, Simd};
use crate::{with_codes, with_simd};

/// Per step: Σw, the mean reward, the sum of its squared deviations, and its least and most.
pub fn reward_moments(episodes: &Episodes, out: &mut [[f64; 5]]) {
    let (tile, mut room) = (
        episodes.tile(0..episodes.count(), 0..0),
        [[[0.0; 1]; TILE]; 2],
    );
    for (step, moments) in out
        .iter_mut()
        .enumerate()
        .take(episodes.shard.layout.steps())
    {
        // Measuring from one of the values keeps large offsets from cancelling.
        let (origin, [mut mass, mut total, mut squares]) = (tile.at(step).reward[0], [0.0; 3]);
        let (mut low, mut high) = (origin, origin);
        for rows in tile.runs(step, TILE) {
            low = low.min(least::<1>(rows.reward.as_chunks().0)[0]);
            high = high.max(most::<1>(rows.reward.as_chunks().0)[0]);
            let [gaps, weighted] = room.each_mut().map(|room| &mut room[..rows.count()]);
            update(gaps, rows.reward.as_chunks().0, |_, reward| reward - origin);
            let weighted = match rows.weight.map(|weights| weights.as_chunks().0) {
                None => {
                    mass += rows.count() as f64;
                    &*gaps
                }
                Some(weights) => {
                    mass += sum(weights)[0];
                    weighted.copy_from_slice(gaps);
                    update(weighted, weights, |gap, weight| gap * weight);
                    weighted
                }
            };
            total += sum(weighted)[0];
            squares += dot(weighted, gaps)[0];
        }
        let shift = if mass > 0.0 { total / mass } else { 0.0 };
        let deviations = (squares - total * shift).max(0.0);
        *moments = [mass, origin + shift, deviations, low, high];
    }
}

/// The ratio ρ of a tally: μ of a target that is no table; or one over the propensity, which any
/// table turns into its μ.
fn ratio(rows: &Rows, target: Option<Target>, out: &mut [f64]) {
    match (target, rows.propensity) {
        (Some(Target::Logging), _) => out.fill(1.0),
        (Some(Target::Table { .. }), _) => panic!("tables share one tally"),
        (Some(Target::Column(all)), _) => {
            for (row, (out, probability)) in
                out.iter_mut().zip(&all[rows.place.clone()]).enumerate()
            {
                *out = probability / rows.propensity_of(row);
            }
        }
        (None, Propensity::ByRow(own)) => {
            update(out.as_chunks_mut::<1>().0, own.as_chunks().0, |_, p| {
                1.0 / p
            })
        }
        (None, Propensity::ByCell(table)) => {
            let out = out.as_chunks_mut::<1>().0;
            look_up(rows.cell, table.as_chunks().0, out);
            update_rows(out, rows.reward, |propensity, _| 1.0 / propensity);
        }
    }
}

/// Adds Σwρ·[1, ρ, r, cut off] to `sums` [steps, cells], and unless it is empty, Σwρ to `moves`
/// [steps, cells, next observation].
pub fn tally(
    episodes: &Episodes,
    target: Option<Target>,
    observation: &[u32],
    sums: &mut [[f64; 4]],
    moves: &mut [f64],
) {
    let (tile, cells) = (episodes.tile(0..episodes.count(), 0..0), observation.len());
    let observations = moves.len() / sums.len();
    let [mut ratios, mut masses] = [[0.0; TILE]; 2];
    for (step, sums) in sums.chunks_exact_mut(cells).enumerate() {
        let moves = &mut moves[step * cells * observations..][..cells * observations];
        let next = tile.at(step + 1).cell;
        for rows in tile.runs(step, TILE) {
            let (ratios, masses) = (&mut ratios[..rows.count()], &mut masses[..rows.count()]);
            prefetch_after(rows.reward);
            ratio(&rows, target, ratios);
            masses.copy_from_slice(ratios);
            if let Some(weights) = rows.weight {
                update(
                    masses.as_chunks_mut::<1>().0,
                    weights.as_chunks().0,
                    |ratio, weight| ratio * weight,
                );
            }
            with_codes!(rows.cell, codes => {
                with_simd!(simd => for (((code, mass), ratio), reward) in codes.iter().zip(&*masses).zip(&*ratios).zip(rows.reward) {
                    (simd.splat(*mass) * simd.load(&[1.0, *ratio, *reward, 0.0])).add_to(&mut sums[code.index()]);
                });
                for row in (rows.continuing..rows.count()).filter(|&row| rows.is_cut(row)) {
                    sums[codes[row].index()][3] += masses[row];
                }
                if observations > 0 && rows.continuing > 0 {
                    with_codes!(next.slice(rows.within.start..rows.within.start + rows.continuing), next => {
                        for ((code, next), mass) in codes.iter().zip(next).zip(&*masses) {
                            moves[code.index() * observations + observation[next.index()] as usize] += mass;
                        }
                    });
                }
            });
        }
    }
}
