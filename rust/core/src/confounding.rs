//! Forward-backward recursions for a hidden state that the logged action may depend on.
//!
//! A state is a level and one of `TRAITS` values of a trait. Each moves by itself and the action.
//! At each row it emits a class on each channel, with P(class) ∝ table[class] · tilt^class.

use std::ops::{Add, AddAssign, Mul};

use crate::shard::Layout;
use crate::simd::octet::{Octets, WIDTH};
use crate::with_simd;

pub const TRAITS: usize = WIDTH;
pub const MOST_CLASSES: usize = 8;
/// This is added to each row's likelihood, so that no row can rule a state out.
const FLOOR: f32 = 1e-15;
/// Rows after which single-precision counts move to double precision.
const FLUSH_ROWS: usize = 1 << 10;

/// A number for each value of the trait.
#[derive(Clone, Copy)]
struct Lanes<S: Octets>(S, S::Octet);

impl<S: Octets> Lanes<S> {
    #[inline(always)]
    fn values(self) -> [f32; TRAITS] {
        self.0.values(self.1)
    }

    #[inline(always)]
    fn inverse(self) -> Self {
        let mut values = self.values();
        for value in &mut values {
            *value = 1.0 / *value;
        }
        Self(self.0, self.0.read(&values))
    }

    /// Multiplies by a matrix, which is given by its rows.
    #[inline(always)]
    fn times(self, matrix: &[Self; TRAITS]) -> Self {
        let values = self.values();
        let mut halves = [matrix[0] * values[0], matrix[1] * values[1]];
        for at in 2..TRAITS {
            let sum = &mut halves[at % 2].1;
            *sum = self.0.add_scaled(*sum, values[at], matrix[at].1);
        }
        halves[0] + halves[1]
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        let [a, b, c, d, e, f, g, h] = self.values();
        ((a + e) + (c + g)) + ((b + f) + (d + h))
    }
}

impl<S: Octets> Add for Lanes<S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0, self.0.add(self.1, other.1))
    }
}

impl<S: Octets> AddAssign for Lanes<S> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<S: Octets> Mul for Lanes<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(self.0, self.0.multiply(self.1, other.1))
    }
}

impl<S: Octets> Mul<f32> for Lanes<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f32) -> Self {
        self * Self(self.0, self.0.repeat(factor))
    }
}

/// The model's probabilities, or else the expected counts that are their logarithms' slopes.
pub struct Tables<T> {
    /// [levels, traits]
    pub initial: T,
    /// [actions, from, to]
    pub moves: T,
    /// [actions, from, to], for the trait
    pub drifts: T,
    /// [actions, channels, MOST_CLASSES, levels, traits]
    pub emissions: T,
}

/// The rows of whole episodes.
pub struct Rows<'a> {
    pub layout: Layout<'a>,
    /// Each episode's weight.
    pub weight: &'a [f32],
    pub action: &'a [u8],
    /// Each channel's number of classes. A row with a higher class is silent on that channel.
    pub sizes: &'a [u8],
    /// [rows, channels]
    pub classes: &'a [u8],
    /// [rows, channels]
    pub tilts: &'a [f32],
}

/// A path of states for each episode, drawn from its posterior.
pub struct Draws<'a> {
    /// Each row has a number between 0 and 1.
    pub uniforms: &'a [f32],
    /// Each row gets its level times `TRAITS`, plus its trait.
    pub states: &'a mut [u8],
}

/// Returns the weighted log-likelihood. Adds its slopes in the logarithms of the tables to
/// `counts`, and writes those in the logarithms of the tilts to `pulls`.
pub fn smooth(
    model: &Tables<&[f32]>,
    rows: &Rows,
    counts: Tables<&mut [f64]>,
    pulls: &mut [f32],
    draws: Option<Draws>,
) -> f64 {
    macro_rules! by_levels {
        ($($levels:literal)*) => {
            match model.initial.len() / TRAITS {
                $($levels => with_simd!(
                    simd => walk::<_, $levels>(simd, model, rows, counts, pulls, draws)
                ),)*
                other => panic!("no kernel for {other} levels"),
            }
        };
    }
    by_levels!(2 3 4 5)
}

fn states<S: Octets, const K: usize>(simd: S, values: &[f32]) -> Vec<[Lanes<S>; K]> {
    let (states, _) = values.as_chunks::<TRAITS>().0.as_chunks::<K>();
    let read = |state: &[_; K]| state.map(|level| Lanes(simd, simd.read(&level)));
    states.iter().map(read).collect()
}

#[inline(always)]
fn total<S: Octets, const K: usize>(state: &[Lanes<S>; K]) -> f32 {
    let mut sum = state[0];
    for level in &state[1..] {
        sum += *level;
    }
    sum.sum()
}

/// Draws a state from its filtered probability, given the state that came next.
fn draw<const K: usize>(
    filtered: [[f32; TRAITS]; K],
    moves: &[[f32; K]; K],
    drifts: &[[f32; TRAITS]],
    next: Option<usize>,
    uniform: f32,
) -> usize {
    let chance = |state: usize| {
        let (level, value) = (state / TRAITS, state % TRAITS);
        let onward = |next: usize| moves[level][next / TRAITS] * drifts[value][next % TRAITS];
        filtered[level][value] * next.map_or(1.0, onward)
    };
    let mut left = uniform * (0..K * TRAITS).map(chance).sum::<f32>();
    let mut drawn = 0;
    for state in (0..K * TRAITS).filter(|&state| chance(state) > 0.0) {
        (drawn, left) = (state, left - chance(state));
        if left < 0.0 {
            break;
        }
    }
    drawn
}

#[inline(always)]
fn flush<S: Octets>(from: &mut [Lanes<S>], to: &mut [f64]) {
    for (part, totals) in from.iter_mut().zip(to.chunks_exact_mut(TRAITS)) {
        for (value, total) in part.values().into_iter().zip(totals) {
            *total += f64::from(value);
        }
        *part = *part * 0.0;
    }
}

#[inline(always)]
fn walk<S: Octets, const K: usize>(
    simd: S,
    model: &Tables<&[f32]>,
    rows: &Rows,
    counts: Tables<&mut [f64]>,
    pulls: &mut [f32],
    mut draws: Option<Draws>,
) -> f64 {
    let (none, one) = (Lanes(simd, simd.repeat(0.0)), Lanes(simd, simd.repeat(1.0)));
    let (layout, channels, zero, floor) = (rows.layout, rows.sizes.len(), [none; K], one * FLOOR);
    let initial = states::<S, K>(simd, model.initial)[0];
    let emissions = states::<S, K>(simd, model.emissions);
    let moves = model.moves.as_chunks::<K>().0.as_chunks::<K>().0;
    let (mut started, mut emitted) = (zero, vec![zero; emissions.len()]);
    let drifts = states::<S, TRAITS>(simd, model.drifts);
    let transposed = |at: usize| {
        let (row, column) = (at / TRAITS % TRAITS, at % TRAITS);
        model.drifts[at - at % (TRAITS * TRAITS) + column * TRAITS + row]
    };
    let reversed: Vec<f32> = (0..model.drifts.len()).map(transposed).collect();
    let reversed = states::<S, TRAITS>(simd, &reversed);
    let mut drifted = vec![[none; TRAITS]; drifts.len()];
    // For each step of one episode, this is the state after only its level has moved.
    let mut halfway = vec![zero; layout.steps()];
    let mut moved = vec![zero; moves.len() * K];
    // For each step of one episode: the filtered state, and the row's likelihood over its mean.
    let (mut filtered, mut evidence) = (vec![zero; layout.steps()], vec![zero; layout.steps()]);
    let mut inverses = vec![zero; layout.steps() * channels];
    let (mut log_likelihood, mut unflushed, mut length) = (0.0, 0, layout.steps());
    for episode in 0..layout.episodes() {
        while layout.alive(length - 1) <= episode {
            length -= 1;
        }
        let (weight, mut prior, mut product) = (rows.weight[episode], initial, 1.0_f64);
        for step in 0..length {
            let row = layout.starts[step] as usize + episode;
            let (action, mut likely) = (rows.action[row] as usize, [one; K]);
            for (channel, &size) in rows.sizes.iter().enumerate() {
                let (at, size) = (row * channels + channel, size as usize);
                let (class, tilt) = (rows.classes[at] as usize, rows.tilts[at]);
                if class >= size {
                    continue;
                }
                let table = &emissions[(action * channels + channel) * MOST_CLASSES..][..size];
                let (mut sum, mut powers, mut power) = (table[0], [1.0; MOST_CLASSES], 1.0);
                for (entry, kept) in table.iter().zip(&mut powers).skip(1) {
                    power *= tilt;
                    *kept = power;
                    for k in 0..K {
                        sum[k] += entry[k] * power;
                    }
                }
                let inverse = &mut inverses[step * channels + channel];
                for k in 0..K {
                    inverse[k] = sum[k].inverse();
                    likely[k] = likely[k] * (table[class][k] * powers[class] * inverse[k]);
                }
            }
            for k in 0..K {
                likely[k] += floor;
                prior[k] = prior[k] * likely[k];
            }
            let probability = total(&prior);
            product *= f64::from(probability);
            if product < 1e-200 || step + 1 == length {
                log_likelihood += f64::from(weight) * std::mem::replace(&mut product, 1.0).ln();
            }
            let (scale, now, transition) = (1.0 / probability, &mut filtered[step], &moves[action]);
            for k in 0..K {
                // The least probability keeps clear of subnormal numbers, which are slow.
                now[k] = prior[k] * scale + floor;
                evidence[step][k] = likely[k] * scale;
            }
            prior = zero;
            for from in 0..K {
                for to in 0..K {
                    prior[to] += now[from] * transition[from][to];
                }
            }
            halfway[step] = prior;
            for level in &mut prior {
                *level = level.times(&drifts[action]);
            }
        }
        let (mut later, mut ahead, mut drawn) = (zero, [one; K], None);
        for step in (0..length).rev() {
            let row = layout.starts[step] as usize + episode;
            let (action, now) = (rows.action[row] as usize, &filtered[step]);
            if step + 1 < length {
                for k in 0..K {
                    let masses = (halfway[step][k] * weight).values();
                    for (pair, mass) in drifted[action].iter_mut().zip(masses) {
                        pair.1 = simd.add_scaled(pair.1, mass, later[k].1);
                    }
                    later[k] = later[k].times(&reversed[action]);
                }
                ahead = zero;
                for from in 0..K {
                    let (pairs, mass) = (&mut moved[action * K + from], now[from] * weight);
                    for to in 0..K {
                        let onward = later[to] * moves[action][from][to];
                        ahead[from] += onward;
                        pairs[to] += mass * onward;
                    }
                }
            }
            let mut mass = zero;
            for k in 0..K {
                mass[k] = now[k] * ahead[k] * weight + floor;
                later[k] = ahead[k] * evidence[step][k] + floor;
                if step == 0 {
                    started[k] += mass[k];
                }
            }
            if let Some(draws) = &mut draws {
                let (uniform, now) = (draws.uniforms[row], now.map(Lanes::values));
                let drifts = drifts[action].map(Lanes::values);
                let state = draw(now, &moves[action], &drifts, drawn, uniform);
                (drawn, draws.states[row]) = (Some(state), state as u8);
            }
            for (channel, &size) in rows.sizes.iter().enumerate() {
                let (at, size) = (row * channels + channel, size as usize);
                let (class, tilt) = (rows.classes[at] as usize, rows.tilts[at]);
                pulls[at] = 0.0;
                if class >= size {
                    continue;
                }
                let first = (action * channels + channel) * MOST_CLASSES;
                let (table, sums) = (&emissions[first..][..size], &mut emitted[first..][..size]);
                let (inverse, mut share) = (&inverses[step * channels + channel], zero);
                for k in 0..K {
                    sums[class][k] += mass[k];
                    share[k] = mass[k] * inverse[k];
                }
                let (mut mean, mut power, mut rank) = (none, -1.0, 0.0);
                for (entry, sum) in table.iter().zip(sums) {
                    let mut expected = none;
                    for k in 0..K {
                        let part = entry[k] * power * share[k];
                        sum[k] += part;
                        expected += part;
                    }
                    mean += expected * rank;
                    (power, rank) = (power * tilt, rank + 1.0);
                }
                pulls[at] = weight * class as f32 + mean.sum();
            }
        }
        unflushed += length;
        if unflushed > FLUSH_ROWS || episode + 1 == layout.episodes() {
            let chances = drifts.as_flattened();
            for (pair, chance) in drifted.as_flattened_mut().iter_mut().zip(chances) {
                *pair = *pair * *chance;
            }
            flush(drifted.as_flattened_mut(), counts.drifts);
            flush(&mut started, counts.initial);
            flush(emitted.as_flattened_mut(), counts.emissions);
            for (pair, total) in moved.as_flattened_mut().iter_mut().zip(&mut *counts.moves) {
                *total += f64::from(std::mem::replace(pair, none).sum());
            }
            unflushed = 0;
        }
    }
    log_likelihood
}
