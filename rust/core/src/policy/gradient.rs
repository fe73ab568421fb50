//! The gradient of a table's value, from sums by cell: it reads no rows.

use super::Fit;
use crate::data::tile::Horizon;
use crate::features::design::Design;
use crate::moments::shape::{CUT, GOES_ON, NEXT, REWARD, Shape, Sums};

/// For each cell, Σₕ Σ w·(y − level) / propensity over its rows, and Σₕ Σ w.
pub fn gradient(
    design: &Design,
    shape: &Shape,
    sums: &[f64],
    horizon: Horizon,
    fit: Fit,
) -> Vec<[f64; 2]> {
    let (wide, deep) = (
        design.history.width + design.future.width,
        design.future.width,
    );
    let mut found = vec![[0.0; 2]; shape.cells];
    for step in 0..horizon.steps() {
        let sums = Sums {
            shape,
            values: &sums[step * shape.size..][..shape.size],
        };
        let (mut weight, mut outcome) = (vec![0.0; shape.z.width], vec![0.0; shape.y.width]);
        for (&slot, own) in shape.z.slots[1..]
            .iter()
            .zip(&fit.weights[step * wide..][..wide])
        {
            weight[slot] = *own;
        }
        outcome[REWARD] = 1.0;
        if horizon.inflation[step] != 1.0 {
            outcome[CUT] = horizon.discount * fit.imputed[step];
            outcome[GOES_ON] = outcome[CUT] * (1.0 - horizon.inflation[step]);
        }
        for (&slot, next) in shape.y.slots[NEXT..]
            .iter()
            .zip(&fit.values[(step + 1) * deep..])
        {
            outcome[slot] = horizon.factor(step) * next;
        }
        let plain = sums.values[shape.plain.clone()].chunks_exact(shape.z.width);
        for (cell, (found, plain)) in found.iter_mut().zip(plain).enumerate() {
            outcome[0] = -fit.levels[step * shape.cells + cell];
            let own: f64 = sums
                .set_by_cell(cell)
                .iter()
                .map(|&slot| weight[slot])
                .sum();
            for (row, factor) in sums.of_cell(cell).chunks_exact(shape.z.dense).zip(&outcome) {
                found[0] += factor * (dot(row, &weight) + own * row[0]);
            }
            found[1] += dot(plain, &weight);
        }
    }
    found
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}
