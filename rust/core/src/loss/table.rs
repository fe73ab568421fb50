//! Σ ψ·δ for many value functions at once, where δ = μ(r + γV′) − V.
//!
//! Weights are linear in ψ, so these sums give the loss of every value function against every
//! weight. No residual outlives its tile, and the cost does not grow with the number of weights.

use std::array::from_fn;

use crate::kernels::block::{Block, predict, project, total_width};
use crate::simd::vectorised;

/// Value functions handled side by side: one vector's worth, so that their tables stay in cache.
pub const PANEL: usize = 4;
/// Rows handled at a time.
const TILE: usize = 256;

pub type Panel = [f64; PANEL];

/// The value functions of one step. They are zero past the rows that they have.
#[derive(Clone, Copy)]
pub enum Values<'a> {
    /// Coefficients as [panel][feature].
    Linear {
        blocks: &'a [Block<'a>],
        coefficients: &'a [Panel],
    },
    /// Values as [row][panel].
    Given(&'a [Panel]),
}

impl Values<'_> {
    #[inline(always)]
    fn fill(&self, panel: usize, panels: usize, first: usize, out: &mut [Panel]) {
        match *self {
            Values::Linear {
                blocks,
                coefficients,
            } => {
                let width = total_width(blocks);
                predict(blocks, &coefficients[panel * width..][..width], first, out)
            }
            Values::Given(values) => {
                for (row, value) in (first..).zip(out) {
                    *value = *values.get(row * panels + panel).unwrap_or(&[0.0; PANEL]);
                }
            }
        }
    }
}

/// One step of the episodes alive at it. `weight` is each episode's, and defaults to 1.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub ratio: &'a [f64],
    pub reward: &'a [f64],
    pub weight: Option<&'a [f64]>,
    pub discount: f64,
}

/// Adds Σψδ to `totals` [panel][feature], and [Σμ(r + γV′), ΣV] to `sums` [panel].
pub fn accumulate(
    rows: Rows,
    now: Values,
    next: Values,
    history: &[Block],
    totals: &mut [Panel],
    sums: &mut [[Panel; 2]],
) {
    let (panels, width, count) = (sums.len(), total_width(history), rows.ratio.len());
    let [mut residuals, mut following] = [[[0.0; PANEL]; TILE]; 2];
    for (panel, sums) in sums.iter_mut().enumerate() {
        let totals = &mut totals[panel * width..][..width];
        for first in (0..count).step_by(TILE) {
            let length = TILE.min(count - first);
            let (residuals, following) = (&mut residuals[..length], &mut following[..length]);
            now.fill(panel, panels, first, residuals);
            next.fill(panel, panels, first, following);
            subtract_from_backups(rows, first, following, residuals, sums);
            project(history, residuals, first, totals);
        }
    }
}

/// Turns V into the weighted δ.
fn subtract_from_backups(
    rows: Rows,
    first: usize,
    following: &[Panel],
    values: &mut [Panel],
    sums: &mut [Panel; 2],
) {
    vectorised(
        #[inline(always)]
        || {
            let [mut backups, mut levels] = *sums;
            let weights = rows.weight.map_or(&[1.0; TILE][..], |all| &all[first..]);
            let inputs = rows.ratio[first..].iter().zip(&rows.reward[first..]);
            for (((value, next), (ratio, reward)), weight) in
                values.iter_mut().zip(following).zip(inputs).zip(weights)
            {
                let (level, ratio): (Panel, _) = (value.map(|v| weight * v), weight * ratio);
                let backup: Panel = next.map(|v| ratio * (reward + rows.discount * v));
                backups = from_fn(|lane| backups[lane] + backup[lane]);
                levels = from_fn(|lane| levels[lane] + level[lane]);
                *value = from_fn(|lane| backup[lane] - level[lane]);
            }
            *sums = [backups, levels];
        },
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::shard::Codes;

    proptest! {
        #[test]
        fn equals_a_sum_over_rows(
            rows in prop::collection::vec((0u8..3, 0.0..3.0, -1.0..1.0, 0.0..2.0), 1..300),
            table in prop::collection::vec(-1.0..1.0f64, 2 * 3 * PANEL),
            going_on in 0.0..1.0f64,
        ) {
            let codes: Vec<_> = rows.iter().map(|row| row.0).collect();
            let ratio: Vec<f64> = rows.iter().map(|row| row.1).collect();
            let reward: Vec<f64> = rows.iter().map(|row| row.2).collect();
            let weight: Vec<f64> = rows.iter().map(|row| row.3).collect();
            let continuing = (going_on * rows.len() as f64) as usize;
            let next: Vec<Panel> = (0..2 * continuing)
                .map(|index| from_fn(|lane| (index * lane % 7) as f64))
                .collect();
            let blocks = [Block::Indicator { codes: Codes::U8(&codes), size: 3 }];
            let coefficients = table.as_chunks().0;
            let (mut totals, mut sums) = ([[0.0; PANEL]; 6], [[[0.0; PANEL]; 2]; 2]);
            let step = Rows { ratio: &ratio, reward: &reward, weight: Some(&weight), discount: 0.9 };
            let now = Values::Linear { blocks: &blocks, coefficients };
            accumulate(step, now, Values::Given(&next), &blocks, &mut totals, &mut sums);

            for (panel, lane) in (0..2).flat_map(|panel| (0..PANEL).map(move |lane| (panel, lane))) {
                let (mut by_code, mut level) = ([0.0; 3], 0.0);
                for (row, &code) in codes.iter().enumerate() {
                    let after = if row < continuing { next[2 * row + panel][lane] } else { 0.0 };
                    let value = coefficients[3 * panel + usize::from(code)][lane];
                    let residual = ratio[row] * (reward[row] + 0.9 * after) - value;
                    by_code[usize::from(code)] += weight[row] * residual;
                    level += weight[row] * value;
                }
                for (code, expected) in by_code.iter().enumerate() {
                    prop_assert!((totals[3 * panel + code][lane] - expected).abs() < 1e-9);
                }
                let backup = by_code.iter().sum::<f64>() + level;
                prop_assert!((sums[panel][0][lane] - backup).abs() < 1e-9);
                prop_assert!((sums[panel][1][lane] - level).abs() < 1e-9);
            }
        }
    }
}
