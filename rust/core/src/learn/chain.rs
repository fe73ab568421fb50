//! A hidden Markov chain steered by what was logged.

use std::array::from_fn;

use crate::simd::octet::{Octets, Vector};

/// Each row of a log is a token, which has a likelihood in each state and picks a transition.
/// States are padded, with probability zero, to 8 or to a multiple of 16.
#[derive(Clone, Copy)]
pub struct Chain<'a> {
    pub initial: &'a [f32],
    /// [tokens, states]
    pub evidence: &'a [f32],
    pub move_of_token: &'a [u32],
    /// [moves, from, to]
    pub forward: &'a [f32],
    /// [moves, to, from]
    pub backward: &'a [f32],
}

/// Runs `$body` with `$simd` the best instructions, and `$states` a constant for the common
/// sizes, so that its loops unroll.
#[macro_export]
macro_rules! with_states {
    ($count:expr, $simd:ident, $states:ident => $body:expr) => {
        $crate::with_states!($count, $simd, $states => $body; 8 16 32 64)
    };
    ($count:expr, $simd:ident, $states:ident => $body:expr; $($size:literal)*) => {
        match ($crate::simd::native(), $count) {
            $((Some($simd), $size) => $crate::simd::Simd::run($simd, #[inline(always)] || {
                let $states = $size;
                $body
            }),)*
            (_, $states) => $crate::with_simd!($simd => $body),
        }
    };
}

impl Chain<'_> {
    #[inline(always)]
    pub fn evidence(&self, token: u32, states: usize) -> &[f32] {
        &self.evidence[token as usize * states..][..states]
    }
}

#[inline(always)]
pub fn vectors(values: &[f32], length: usize) -> &[Vector] {
    values[..length].as_chunks().0
}

#[inline(always)]
pub fn vectors_mut(values: &mut [f32], length: usize) -> &mut [Vector] {
    values[..length].as_chunks_mut().0
}

/// `values ← values ∘ factors`, scaled to sum to 1. Returns the sum before scaling.
#[inline(always)]
pub fn condition(simd: impl Octets, values: &mut [f32], factors: &[f32], states: usize) -> f32 {
    let mut sums = simd.repeat(0.0);
    for (value, factor) in vectors_mut(values, states)
        .iter_mut()
        .zip(vectors(factors, states))
    {
        let product = simd.multiply(simd.read(value), simd.read(factor));
        *value = simd.values(product);
        sums = simd.add(sums, product);
    }
    let sums = simd.values(sums);
    let halves: [f32; 4] = from_fn(|j| sums[j] + sums[j + 4]);
    let total = (halves[0] + halves[2]) + (halves[1] + halves[3]);
    let scale = simd.repeat(1.0 / total);
    for value in vectors_mut(values, states) {
        *value = simd.values(simd.multiply(simd.read(value), scale));
    }
    total
}
