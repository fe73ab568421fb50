//! What followed each decision, less what was expected before it, measured in four ways.

use super::traces::{ABREAST, DECAYS, Lines, RUNS, SIGNALS, Traces};
use super::{Column, Features};
use crate::data::tile::Tile;
use crate::simd::octet::{Line, Octets, between, scaled_sum};
use crate::with_simd;

/// By a smoothed state, over two windows, and to the episode's end.
pub const ADVANTAGES: usize = 4;
/// In runs of four: the signals' surprises; [the row's own gain e, its value U, the value of its
/// history, 0]; and each advantage's baseline.
type Parts = [[Line; 4]; 3];
pub type Map = [[[f32; 4]; 3]; RUNS * SIGNALS];

pub struct Advantages<'a> {
    pub traces: Traces<'a>,
    /// For each step, the map from traces to `Parts`.
    pub maps: &'a [Map],
    /// [steps, decays]: what the fading sums of surprises to come say of the step's value.
    pub smoother: &'a [[f32; SIGNALS]],
    /// After so many steps a window's rewards give way to U, at this rate.
    pub windows: [(usize, f32); 2],
}

/// What the episodes' later steps pass back.
#[derive(Default)]
struct Later {
    surprises: [[Line; SIGNALS]; DECAYS],
    whole: Line,
    unexpected: Line,
    smoothed: Line,
    omitted: [Line; 2],
}

impl Features for Advantages<'_> {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let walk = self.traces.on(tile, std::mem::take(&mut out[0].room));
        let numbers = out[0]
            .numbers_for(tile, ADVANTAGES)
            .as_chunks_mut::<ADVANTAGES>()
            .0;
        let (steps, horizon) = (tile.window().end, tile.episodes.horizon);
        let (mut parts, mut omitted) = (
            vec![Parts::default(); steps],
            vec![[Line::default(); 2]; steps],
        );
        let worths = Vec::from_iter((0..steps).map(|step| {
            self.windows.map(|(length, _)| {
                (step..steps.min(step + length - 1))
                    .map(|step| horizon.factor(step))
                    .product::<f64>() as f32
            })
        }));
        with_simd!(simd => for first in (0..tile.members.len()).step_by(ABREAST) {
            let (mut lines, mut later) = (Lines::default(), Later::default());
            for (step, rows) in walk.places(first).enumerate() {
                walk.advance(simd, first, step, &mut lines);
                mapped(simd, &self.maps[step], &lines, &mut parts[step]);
                if rows.len() < ABREAST {
                    parts[step].as_flattened_mut().iter_mut().for_each(|line| line[rows.len()..].fill(0.0));
                }
            }
            let reached = walk.places(first).len();
            for (step, rows) in walk.places(first).enumerate().rev() {
                let mut found = self.step_back(simd, step, horizon.factor(step) as f32, &parts[step], &mut later);
                omitted[step] = later.omitted;
                for (window, (length, _)) in self.windows.into_iter().enumerate() {
                    if let Some(omitted) = omitted[..reached].get(step + length - 1) {
                        found[1 + window] = scaled_sum(simd, &found[1 + window], -worths[step][window], &omitted[window]);
                    }
                }
                for (place, out) in (0..ABREAST).zip(&mut numbers[rows]) {
                    *out = [found[0][place], found[1][place], found[2][place], found[3][place]];
                }
            }
        });
        out[0].room = walk.into_room();
    }
}

impl Advantages<'_> {
    /// Gives a step's advantages before the windows are cut short, and passes the step back.
    #[inline(always)]
    fn step_back(
        &self,
        simd: impl Octets,
        step: usize,
        factor: f32,
        parts: &Parts,
        later: &mut Later,
    ) -> [Line; ADVANTAGES] {
        let [surprise, [own, value, known, _], baseline] = parts;
        later.whole = scaled_sum(simd, own, factor, &later.whole);
        let mut found = [later.whole; ADVANTAGES];
        found[0] = scaled_sum(simd, own, factor, &later.smoothed);
        for (sum, baseline) in found.iter_mut().zip(baseline) {
            *sum = scaled_sum(simd, sum, -1.0, baseline);
        }
        for (omitted, (_, rate)) in later.omitted.iter_mut().zip(self.windows) {
            *omitted = scaled_sum(
                simd,
                &Line::default(),
                factor,
                &between(simd, &later.unexpected, rate, omitted),
            );
        }
        later.unexpected = scaled_sum(simd, &later.whole, -1.0, value);
        let (smoother, mut told) = (&self.smoother[step * DECAYS..][..DECAYS], *known);
        for ((sums, decay), weights) in later
            .surprises
            .iter_mut()
            .zip(self.traces.decays)
            .zip(smoother)
        {
            for signal in 0..SIGNALS {
                sums[signal] = scaled_sum(simd, &surprise[signal], decay, &sums[signal]);
                told = scaled_sum(simd, &told, weights[signal], &sums[signal]);
            }
        }
        later.smoothed = told;
        found
    }
}

#[inline(always)]
fn mapped(simd: impl Octets, map: &Map, lines: &Lines, parts: &mut Parts) {
    for (run, out) in parts.iter_mut().enumerate() {
        let mut sums = [[simd.repeat(0.0); 2]; 4];
        for (line, slopes) in lines.as_flattened().iter().zip(map) {
            let halves = line.as_chunks().0;
            let (low, high) = (simd.read(&halves[0]), simd.read(&halves[1]));
            for (sums, slope) in sums.iter_mut().zip(slopes[run]) {
                *sums = [
                    simd.add_scaled(sums[0], slope, low),
                    simd.add_scaled(sums[1], slope, high),
                ];
            }
        }
        for (out, [low, high]) in out.iter_mut().zip(sums) {
            let halves = out.as_chunks_mut().0;
            (halves[0], halves[1]) = (simd.values(low), simd.values(high));
        }
    }
}
