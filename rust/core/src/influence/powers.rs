//! The sums over episodes from which the mean of a column, its error and its kurtosis follow.

use std::array::from_fn;

use crate::simd::vectorised;

/// Running sums are kept this many at a time, in an order that no instruction set changes.
const WIDTH: usize = 8;

/// Fills `gaps` with d = w·(column − centre), and returns Σd, Σw·d, Σd² and Σd⁴.
pub fn centred(column: &[f64], centre: f64, weights: &[f64], gaps: &mut [f64]) -> [f64; 4] {
    vectorised(
        #[inline(always)]
        || {
            for ((gap, value), weight) in gaps.iter_mut().zip(column).zip(weights) {
                *gap = weight * (value - centre);
            }
            sums(gaps, weights, |gap, weight| {
                let square = gap * gap;
                [gap, weight * gap, square, square * square]
            })
        },
    )
}

/// Σd² and Σd⁴ of the differences d between two columns.
pub fn apart(left: &[f64], right: &[f64]) -> [f64; 2] {
    vectorised(
        #[inline(always)]
        || {
            sums(left, right, |left, right| {
                let square = (left - right) * (left - right);
                [square, square * square]
            })
        },
    )
}

#[inline(always)]
fn sums<const N: usize>(
    left: &[f64],
    right: &[f64],
    terms: impl Fn(f64, f64) -> [f64; N],
) -> [f64; N] {
    let (left_runs, left_rest) = left.as_chunks::<WIDTH>();
    let (right_runs, right_rest) = right[..left.len()].as_chunks::<WIDTH>();
    let mut running = [[0.0; WIDTH]; N];
    for (left, right) in left_runs.iter().zip(right_runs) {
        for k in 0..WIDTH {
            for (sums, term) in running.iter_mut().zip(terms(left[k], right[k])) {
                sums[k] += term;
            }
        }
    }
    let mut totals = running.map(|sums| sums.iter().sum::<f64>());
    for (left, right) in left_rest.iter().zip(right_rest) {
        let terms = terms(*left, *right);
        totals = from_fn(|n| totals[n] + terms[n]);
    }
    totals
}
