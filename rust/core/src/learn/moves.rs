//! Applying transition matrices to many episodes at one step.
//!
//! Large matrices do not all fit in the first-level cache, so the episodes that take the same
//! move are handled together, four at a time.

use std::array::from_fn;

use super::chain::{Chain, vectors, vectors_mut};
use crate::simd::octet::{Octets, WIDTH};

const GROUP: usize = 4;
/// Up to this many states, sorting costs more than it saves.
const UNSORTED_STATES: usize = 16;

/// The episodes of one step, in order of their moves. The vector of episode k starts at
/// `k * states` in every slice that is passed.
#[derive(Default)]
pub struct Moves {
    of_episode: Vec<usize>,
    order: Vec<usize>,
    ends: Vec<usize>,
}

impl Moves {
    #[inline(always)]
    pub fn take(&mut self, chain: &Chain, tokens: impl Iterator<Item = u32>, states: usize) {
        self.of_episode.clear();
        self.of_episode
            .extend(tokens.map(|token| chain.move_of_token[token as usize] as usize));
        if states <= UNSORTED_STATES {
            return;
        }
        self.ends.clear();
        self.ends
            .resize(chain.forward.len() / (states * states) + 1, 0);
        for &taken in &self.of_episode {
            self.ends[taken + 1] += 1;
        }
        for taken in 1..self.ends.len() {
            self.ends[taken] += self.ends[taken - 1];
        }
        self.order.resize(self.of_episode.len(), 0);
        for (episode, &taken) in self.of_episode.iter().enumerate() {
            self.order[self.ends[taken]] = episode;
            self.ends[taken] += 1;
        }
    }

    /// The run of up to `GROUP` episodes that share a move, from place `first` in the order: the
    /// move, their number, and where their vectors start. A short run repeats its last episode.
    #[inline(always)]
    fn group(&self, first: usize, states: usize) -> (usize, usize, [usize; GROUP]) {
        let taken = self.of_episode[self.order[first]];
        let size = GROUP.min(self.ends[taken] - first);
        let mut starts = [0; GROUP];
        for (g, start) in starts.iter_mut().enumerate() {
            *start = self.order[first + g.min(size - 1)] * states;
        }
        (taken, size, starts)
    }

    /// `out[k] = inputs[k]ᵀ·matrices[move of k]`.
    #[inline(always)]
    pub fn transform(
        &self,
        simd: impl Octets,
        inputs: &[f32],
        matrices: &[f32],
        out: &mut [f32],
        states: usize,
    ) {
        let (area, stride) = (states * states, states / WIDTH);
        if states <= UNSORTED_STATES {
            for (k, taken) in self.of_episode.iter().enumerate() {
                let matrix = vectors(&matrices[taken * area..], area);
                let input = &inputs[k * states..][..states];
                for (column, out) in vectors_mut(&mut out[k * states..], states)
                    .iter_mut()
                    .enumerate()
                {
                    let mut sums = [simd.repeat(0.0); 2];
                    for row in 0..states {
                        let entry = simd.read(&matrix[row * stride + column]);
                        sums[row % 2] = simd.add_scaled(sums[row % 2], input[row], entry);
                    }
                    *out = simd.values(simd.add(sums[0], sums[1]));
                }
            }
            return;
        }
        let mut first = 0;
        while first < self.order.len() {
            let (taken, size, starts) = self.group(first, states);
            first += size;
            let matrix = vectors(&matrices[taken * area..], area);
            let rows: [&[f32]; GROUP] = from_fn(|g| &inputs[starts[g]..]);
            assert!(rows.iter().all(|row| row.len() >= states));
            for column in (0..stride / 2).map(|pair| 2 * pair) {
                let mut sums = [[simd.repeat(0.0); 2]; GROUP];
                #[expect(clippy::needless_range_loop, reason = "it indexes the inner slices")]
                for row in 0..states {
                    let place = row * stride + column;
                    let (low, high) = (simd.read(&matrix[place]), simd.read(&matrix[place + 1]));
                    for g in 0..GROUP {
                        let weight = rows[g][row];
                        sums[g] = [
                            simd.add_scaled(sums[g][0], weight, low),
                            simd.add_scaled(sums[g][1], weight, high),
                        ];
                    }
                }
                for g in 0..GROUP {
                    let out = vectors_mut(&mut out[starts[g]..], states);
                    (out[column], out[column + 1]) =
                        (simd.values(sums[g][0]), simd.values(sums[g][1]));
                }
            }
        }
    }

    /// `totals[move of k] += left[k] ⊗ right[k]`.
    #[inline(always)]
    pub fn add_outer(
        &self,
        simd: impl Octets,
        left: &[f32],
        right: &[f32],
        totals: &mut [f32],
        states: usize,
    ) {
        let (area, stride) = (states * states, states / WIDTH);
        if states <= UNSORTED_STATES {
            for (k, taken) in self.of_episode.iter().enumerate() {
                let matrix = vectors_mut(&mut totals[taken * area..], area);
                let weights = &left[k * states..][..states];
                for (column, entry) in vectors(&right[k * states..], states).iter().enumerate() {
                    let entry = simd.read(entry);
                    for row in 0..states {
                        let total = &mut matrix[row * stride + column];
                        *total =
                            simd.values(simd.add_scaled(simd.read(total), weights[row], entry));
                    }
                }
            }
            return;
        }
        let mut first = 0;
        while first < self.order.len() {
            let (taken, size, starts) = self.group(first, states);
            first += size;
            let matrix = vectors_mut(&mut totals[taken * area..], area);
            let weights: [&[f32]; GROUP] = from_fn(|g| &left[starts[g]..]);
            assert!(weights.iter().all(|row| row.len() >= states));
            for column in (0..stride / 2).map(|pair| 2 * pair) {
                let mut entries = [[simd.repeat(0.0); 2]; GROUP];
                for g in 0..GROUP {
                    if g < size {
                        let right = vectors(&right[starts[g]..], states);
                        entries[g] = [simd.read(&right[column]), simd.read(&right[column + 1])];
                    }
                }
                #[expect(clippy::needless_range_loop, reason = "it indexes the inner slices")]
                for row in 0..states {
                    let place = row * stride + column;
                    let (mut low, mut high) =
                        (simd.read(&matrix[place]), simd.read(&matrix[place + 1]));
                    for g in 0..GROUP {
                        low = simd.add_scaled(low, weights[g][row], entries[g][0]);
                        high = simd.add_scaled(high, weights[g][row], entries[g][1]);
                    }
                    (matrix[place], matrix[place + 1]) = (simd.values(low), simd.values(high));
                }
            }
        }
    }
}
