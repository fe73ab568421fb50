//! Tables of one coded block against another, which neighbouring steps can share.

use std::ops::Range;

use super::block::Block;
use super::lookup::{AHEAD, Centred, Lookup, TILE, assert_below};
use crate::shard::{Code, Codes};
use crate::simd::{Quad, Simd, transpose, vectorised};
use crate::{with_codes, with_simd};

/// Some rows of a coded block.
#[derive(Clone, Copy)]
struct Coded<'a> {
    codes: Codes<'a>,
    size: usize,
    numbers: Option<Centred<'a>>,
}

fn coded<'a>(block: &Block<'a>, rows: Range<usize>) -> Coded<'a> {
    let (codes, size, numbers) = match *block {
        Block::Dense { .. } => panic!("a table takes coded blocks"),
        Block::Indicator { codes, size } => (codes, size, None),
        Block::Paired {
            codes,
            size,
            values,
            centre,
        } => (
            codes,
            size,
            Some(Centred { values, centre }.slice(rows.clone())),
        ),
    };
    Coded {
        codes: codes.slice(rows),
        size,
        numbers,
    }
}

/// `table += Σ weight · left ⊗ right` over `rows`; the weights default to 1. The table is
/// [left code, right code, left feature, right feature], so that a row touches one run of it.
pub fn cross(
    left: &Block,
    right: &Block,
    rows: Range<usize>,
    weights: Option<&[f64]>,
    table: &mut [f64],
) {
    let rows = left.clip(right.clip(rows));
    if !rows.is_empty() {
        let weights = weights.map(|weights| &weights[rows.clone()]);
        cross_coded(
            coded(left, rows.clone()),
            coded(right, rows),
            weights,
            table,
        );
    }
}

/// Writes each row's slot in the table of two blocks.
fn joint_slots(left: Coded, right: Coded, rows: Range<usize>, out: &mut [u32]) {
    let size = right.size as u32;
    with_codes!(left.codes, first => with_codes!(right.codes, second => vectorised(
        #[inline(always)]
        || {
            let (first, second) = (&first[rows.clone()], &second[rows.clone()]);
            assert_below(first, left.size);
            assert_below(second, right.size);
            for ((slot, i), j) in out.iter_mut().zip(first).zip(second) {
                *slot = i.index() as u32 * size + j.index() as u32;
            }
        }
    )))
}

fn cross_coded(left: Coded, right: Coded, weights: Option<&[f64]>, table: &mut [f64]) {
    assert!(
        u32::try_from(left.size * right.size).is_ok(),
        "a table is too large"
    );
    let (mut slots, ones) = ([0; 2 * TILE], [1.0; 2 * TILE]);
    for first in (0..left.codes.len()).step_by(2 * TILE) {
        let rows = first..left.codes.len().min(first + 2 * TILE);
        joint_slots(left, right, rows.clone(), &mut slots);
        let slots = &slots[..rows.len()];
        let weighted = weights.is_some();
        let weights = weights.map_or(&ones[..rows.len()], |weights| &weights[rows.clone()]);
        let [y, z] = [left, right].map(|coded| Some(coded.numbers?.slice(rows.clone())));
        match (y, z) {
            (None, None) => {
                for (slot, weight) in slots.iter().zip(weights) {
                    table[slot.index()] += weight;
                }
            }
            (Some(z), None) | (None, Some(z)) => {
                with_simd!(simd => add_pairs(simd, slots, weights, z, table))
            }
            (Some(y), Some(z)) if weighted => {
                with_simd!(simd => add_fours::<_, true>(simd, slots, weights, y, z, table))
            }
            (Some(y), Some(z)) => {
                with_simd!(simd => add_fours::<_, false>(simd, slots, weights, y, z, table))
            }
        }
    }
}

/// Adds w·[1, z] to each row's slot.
#[inline(always)]
fn add_pairs<S: Simd>(simd: S, slots: &[u32], weights: &[f64], z: Centred, table: &mut [f64]) {
    let mut table = Lookup::writing(slots, table.as_chunks_mut::<2>().0);
    let (groups, inputs) = (
        slots.len() / 4,
        weights.as_chunks().0.iter().zip(z.values.as_chunks().0),
    );
    for (group, (weights, values)) in (0..groups).zip(inputs) {
        let weights = simd.load(weights);
        simd.prefetch(values, AHEAD);
        table.add_four(
            group,
            weights,
            weights * (simd.load(values) - simd.splat(z.centre)),
        );
    }
    for (row, weight) in weights.iter().enumerate().skip(4 * groups) {
        let [mass, total] = table.entry(row);
        *mass += weight;
        *total += weight * (z.values[row] - z.centre);
    }
}

/// Adds w·[1, z, y, yz] to each row's slot.
#[inline(always)]
fn add_fours<S: Simd, const WEIGHTED: bool>(
    simd: S,
    slots: &[u32],
    weights: &[f64],
    y: Centred,
    z: Centred,
    table: &mut [f64],
) {
    let mut table = Lookup::writing(slots, table.as_chunks_mut::<4>().0);
    let groups = slots.len() / 4;
    let numbers = y.values.as_chunks().0.iter().zip(z.values.as_chunks().0);
    for ((group, weights), (first, second)) in (0..groups).zip(weights.as_chunks().0).zip(numbers) {
        simd.prefetch(first, AHEAD);
        simd.prefetch(second, AHEAD);
        let first = simd.load(first) - simd.splat(y.centre);
        let second = simd.load(second) - simd.splat(z.centre);
        let weights = if WEIGHTED {
            simd.load(weights)
        } else {
            simd.splat(1.0)
        };
        let first = weights * first;
        let terms = transpose([weights, weights * second, first, first * second]);
        for (place, term) in terms.into_iter().enumerate() {
            term.add_to(table.entry_of(group, place));
        }
    }
    for (row, &weight) in weights.iter().enumerate().skip(4 * groups) {
        let (first, second) = (
            weight * (y.values[row] - y.centre),
            z.values[row] - z.centre,
        );
        simd.load(&[weight, weight * second, first, first * second])
            .add_to(table.entry(row));
    }
}
