//! Transposing columns from episode order to a shard's order: step-major, longest episode first.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

use multiversion::multiversion;

use super::chunked::Chunked;
use crate::simd::vectorised;

/// Episodes moved together. Their rows stay in the first-level cache while each step is written
/// in one run; writing row by row would make the steps evict each other.
const TILE: usize = 64;

pub struct Arrangement {
    /// The input episode at each place of the shard.
    pub order: Vec<u32>,
    /// As in [`crate::shard::Layout`].
    pub starts: Vec<i64>,
    /// The input rows of the episode at each place, or none if each episode is one row.
    rows: Vec<Range<usize>>,
}

impl Arrangement {
    /// Episode `i` has the rows `bounds[i]..bounds[i + 1]`, and at least one.
    pub fn new(bounds: &[i64]) -> Self {
        let rows_of =
            |episode: u32| bounds[episode as usize] as usize..bounds[episode as usize + 1] as usize;
        let mut order: Vec<u32> = (0..bounds.len().saturating_sub(1) as u32).collect();
        if bounds.last() == Some(&(order.len() as i64)) {
            let (starts, rows) = (vec![0, order.len() as i64], Vec::new());
            return Self {
                order,
                starts,
                rows,
            };
        }
        order.sort_by_key(|&episode| Reverse(rows_of(episode).len()));
        let rows: Vec<_> = order.iter().map(|&episode| rows_of(episode)).collect();
        let mut starts = vec![0];
        for alive in (1..=rows.len()).rev() {
            while starts.len() <= rows[alive - 1].len() {
                starts.push(starts[starts.len() - 1] + alive as i64);
            }
        }
        Self {
            order,
            starts,
            rows,
        }
    }

    /// Moves numbers, and tells whether they all lie in `valid`, as NaN does not.
    pub fn numbers(
        &self,
        column: &Chunked<'_, f64>,
        valid: RangeInclusive<f64>,
        out: &mut [f64],
    ) -> bool {
        let (low, high) = valid.into_inner();
        transpose(self, column, out, |x| (low <= x) & (x <= high))
    }

    /// Moves matrices [rows, any width] side by side into one, and tells whether none has an infinity.
    pub fn singles(&self, parts: &[&[f32]], out: &mut [f32]) -> bool {
        let total = self.starts[self.starts.len() - 1] as usize;
        let width = out.len() / total;
        let mut sources = Vec::with_capacity(TILE);
        let parts = Vec::from_iter(parts.iter().map(|part| (*part, part.len() / total)));
        for first in (0..self.order.len()).step_by(TILE) {
            let episode = |place| self.rows.get(place).cloned().unwrap_or(place..place + 1);
            sources.clear();
            sources.extend((first..self.order.len().min(first + TILE)).map(episode));
            for (step, &start) in self.starts[..sources[0].len()].iter().enumerate() {
                let alive = (self.starts[step + 1] - start) as usize - first;
                let out = &mut out[(start as usize + first) * width..][..alive.min(TILE) * width];
                let mut column = 0;
                for &(part, columns) in &parts {
                    let pairs = out.chunks_exact_mut(width).zip(&sources);
                    match columns {
                        1 => pairs.for_each(|(out, rows)| out[column] = part[rows.start + step]),
                        _ => pairs.for_each(|(out, rows)| {
                            out[column..][..columns]
                                .copy_from_slice(&part[(rows.start + step) * columns..][..columns])
                        }),
                    }
                    column += columns;
                }
            }
        }
        vectorised(
            #[inline(always)]
            || out.iter().fold(true, |all, x| all & !x.is_infinite()),
        )
    }

    pub fn codes<C: Copy>(&self, codes: &[C], out: &mut [C]) {
        transpose(self, &Chunked::new(vec![codes]), out, |_| true);
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn transpose<T: Copy, Check: Fn(T) -> bool>(
    arrangement: &Arrangement,
    column: &Chunked<'_, T>,
    out: &mut [T],
    check: Check,
) -> bool {
    let starts = &arrangement.starts;
    let total = starts[starts.len() - 1] as usize;
    assert!(
        column.len() == total && out.len() == total,
        "columns differ in length"
    );
    let mut valid = true;
    if arrangement.rows.is_empty() {
        // With one step an episode, the two orders are the same.
        for (offset, chunk) in column.chunks() {
            for (slot, &value) in out[offset..].iter_mut().zip(chunk) {
                valid &= check(value);
                *slot = value;
            }
        }
        return valid;
    }
    let mut hint = 0;
    let mut episodes: Vec<Cow<'_, [T]>> = Vec::with_capacity(TILE);
    for (tile, rows) in arrangement.rows.chunks(TILE).enumerate() {
        let (length, place) = (rows[0].len(), tile * TILE);
        let span = rows[0].start..rows[rows.len() - 1].end;
        // Ties keep their order, so equal episodes that fill their span lie back to back.
        if rows[rows.len() - 1].len() == length && span.len() == length * rows.len() {
            let values = column.rows(span, &mut hint);
            for &value in values.iter() {
                valid &= check(value);
            }
            for (step, &start) in starts[..length].iter().enumerate() {
                let slots = &mut out[start as usize + place..][..rows.len()];
                take_every(&values[step..], length, slots);
            }
            continue;
        }
        episodes.clear();
        episodes.extend(rows.iter().map(|rows| column.rows(rows.clone(), &mut hint)));
        // Checking first also fetches the scattered episodes into the cache, many lines at a time.
        for episode in &episodes {
            valid &= episode
                .iter()
                .fold(true, |valid, &value| valid & check(value));
        }
        for step in 0..length {
            let slots = &mut out[starts[step] as usize + place..starts[step + 1] as usize];
            for (slot, episode) in slots.iter_mut().zip(&episodes) {
                *slot = episode[step];
            }
        }
    }
    valid
}

/// `out[i] = values[i * stride]`
#[inline(always)]
fn take_every<T: Copy>(values: &[T], stride: usize, out: &mut [T]) {
    assert!((out.len() - 1) * stride < values.len());
    // SAFETY: it is called only with indices of `out`, the largest of which was just checked.
    let value = |index: usize| unsafe { *values.get_unchecked(index * stride) };
    let (eights, rest) = out.as_chunks_mut::<8>();
    let first_left = 8 * eights.len();
    for (group, eight) in eights.iter_mut().enumerate() {
        *eight = std::array::from_fn(|k| value(8 * group + k));
    }
    for (k, slot) in rest.iter_mut().enumerate() {
        *slot = value(first_left + k);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_row_lands_at_its_step(
            runs in prop::collection::vec((1i64..6, 1usize..150), 1..4),
            chunk in 1usize..500,
        ) {
            let mut bounds = vec![0];
            for &(length, episodes) in &runs {
                (0..episodes).for_each(|_| bounds.push(bounds[bounds.len() - 1] + length));
            }
            let values: Vec<f64> = (0..bounds[bounds.len() - 1]).map(|row| row as f64).collect();
            let column = Chunked::new(values.chunks(chunk).collect());
            let arrangement = Arrangement::new(&bounds);
            let mut out = vec![-1.0; values.len()];
            prop_assert!(!arrangement.numbers(&column, 1.0..=f64::MAX, &mut out));
            prop_assert!(arrangement.numbers(&column, 0.0..=f64::MAX, &mut out));
            for (place, &episode) in arrangement.order.iter().enumerate() {
                let rows = bounds[episode as usize]..bounds[episode as usize + 1];
                for (step, row) in rows.enumerate() {
                    prop_assert_eq!(out[arrangement.starts[step] as usize + place], row as f64);
                }
            }
        }
    }
}
