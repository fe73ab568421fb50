//! Vectors with a lane for each of several policies, which then share every lookup.

use std::array::from_fn;

use super::aligned::AlignedVec;
use crate::simd::vectorised;

/// Running results are kept this many at a time, which hides the latency of each operation.
const WIDTH: usize = 16;

/// Combines `term(left, right)` over the rows, in an order that no instruction set changes.
#[inline(always)]
fn reduce<const L: usize>(
    left: &[[f64; L]],
    right: &[[f64; L]],
    start: f64,
    term: impl Fn(f64, f64) -> f64,
    combine: impl Fn(f64, f64) -> f64,
) -> [f64; L] {
    let (left_runs, left_rest) = left.as_flattened().as_chunks::<WIDTH>();
    let (right_runs, right_rest) = right[..left.len()].as_flattened().as_chunks::<WIDTH>();
    let mut running = [start; WIDTH];
    vectorised(
        #[inline(always)]
        || {
            let mut local = running;
            for (left, right) in left_runs.iter().zip(right_runs) {
                for k in 0..WIDTH {
                    local[k] = combine(local[k], term(left[k], right[k]));
                }
            }
            running = local;
        },
    );
    for (result, (left, right)) in running.iter_mut().zip(left_rest.iter().zip(right_rest)) {
        *result = combine(*result, term(*left, *right));
    }
    let mut width = WIDTH;
    while width > L {
        width /= 2;
        for k in 0..width {
            running[k] = combine(running[k], running[k + width]);
        }
    }
    from_fn(|lane| running[lane])
}

pub fn sum<const L: usize>(values: &[[f64; L]]) -> [f64; L] {
    reduce(values, values, 0.0, |value, _| value, |a, b| a + b)
}

pub fn dot<const L: usize>(left: &[[f64; L]], right: &[[f64; L]]) -> [f64; L] {
    reduce(left, right, 0.0, |a, b| a * b, |a, b| a + b)
}

pub fn least<const L: usize>(values: &[[f64; L]]) -> [f64; L] {
    let smaller = |a, b| if b < a { b } else { a };
    reduce(values, values, f64::INFINITY, |value, _| value, smaller)
}

pub fn most<const L: usize>(values: &[[f64; L]]) -> [f64; L] {
    let larger = |a, b| if b > a { b } else { a };
    reduce(values, values, f64::NEG_INFINITY, |value, _| value, larger)
}

/// `values[k] = rule(values[k], others[k])`, for each entry of each lane.
#[inline(always)]
pub fn update<const L: usize>(
    values: &mut [[f64; L]],
    others: &[[f64; L]],
    rule: impl Fn(f64, f64) -> f64,
) {
    vectorised(
        #[inline(always)]
        || {
            for (value, other) in values
                .as_flattened_mut()
                .iter_mut()
                .zip(others.as_flattened())
            {
                *value = rule(*value, *other);
            }
        },
    )
}

/// As `update`, with one number for all the lanes of a row.
#[inline(always)]
pub fn update_rows<const L: usize>(
    values: &mut [[f64; L]],
    numbers: &[f64],
    rule: impl Fn(f64, f64) -> f64,
) {
    vectorised(
        #[inline(always)]
        || {
            for (value, number) in values.iter_mut().zip(numbers) {
                *value = from_fn(|lane| rule(value[lane], *number));
            }
        },
    )
}

/// Runs `$body` with the constant `$width` set to 1 for a single lane, and otherwise to 4.
#[macro_export]
macro_rules! with_lanes {
    ($count:expr, $width:ident => $body:expr) => {
        if $count == 1 {
            const $width: usize = 1;
            $body
        } else {
            const $width: usize = 4;
            $body
        }
    };
}

/// The lanes of `group` from a row-major table [rows, lanes]. The last lane fills the spare ones.
pub fn pack<const L: usize>(table: &[f64], lanes: usize, group: usize) -> AlignedVec {
    let mut packed = AlignedVec::zeros(table.len() / lanes * L);
    for (out, row) in packed
        .runs_mut::<L>()
        .iter_mut()
        .zip(table.chunks_exact(lanes))
    {
        *out = from_fn(|lane| row[(group * L + lane).min(lanes - 1)]);
    }
    packed
}

/// Adds the lanes of `group` to a row-major table [rows, lanes].
pub fn unpack<const L: usize>(packed: &[[f64; L]], table: &mut [f64], lanes: usize, group: usize) {
    for (row, entry) in table.chunks_exact_mut(lanes).zip(packed) {
        for (total, value) in row[group * L..].iter_mut().zip(entry) {
            *total += value;
        }
    }
}

#[inline(always)]
pub fn add<const L: usize>(total: &mut [f64; L], part: [f64; L]) {
    *total = from_fn(|lane| total[lane] + part[lane]);
}
