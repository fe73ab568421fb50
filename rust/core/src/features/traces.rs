//! A few signals of each row, with fading means of those before it.

use std::array::from_fn;
use std::ops::Range;

use super::{Column, Features};
use crate::data::tile::{Rows, Tile};
use crate::simd::Simd;
use crate::simd::octet::{Line, Octets, WIDTH, between};
use crate::with_simd;

/// Three numbers that describe the observation, then the reward.
pub const SIGNALS: usize = 4;
pub const DECAYS: usize = 3;
/// In runs of `SIGNALS`: [1, has a next step, 0, 0], the signals, their fading means, and their
/// mean over all earlier steps.
pub const RUNS: usize = 3 + DECAYS;
/// The mean over all earlier steps starts as if from so many zeros.
const PRIOR_STEPS: f32 = 4.0;

pub struct Traces<'a> {
    /// Its first column starts with the observation's signals.
    pub seen: Box<dyn Features + 'a>,
    pub centre: &'a [f64],
    pub scale: f64,
    pub decays: [f32; DECAYS],
}

/// Episodes that are walked side by side, so that each operation fills two vectors.
pub const ABREAST: usize = 2 * WIDTH;
pub type Lines = [[Line; SIGNALS]; RUNS];

/// The traces of a tile's episodes.
pub struct Walk<'a> {
    traces: &'a Traces<'a>,
    seen: Vec<f32>,
    width: usize,
    /// Each step's rows, and where they start among the features.
    steps: Vec<(Rows<'a>, usize)>,
}

impl Traces<'_> {
    pub fn on<'a>(&'a self, tile: &Tile<'a>, room: Vec<f32>) -> Walk<'a> {
        let mut columns = Vec::from_iter((0..self.seen.columns()).map(|_| Column::default()));
        columns[0].numbers = room;
        self.seen.fill(tile, &mut columns);
        let seen = columns.swap_remove(0).numbers;
        let steps = tile
            .window()
            .map(|step| (tile.at(step), tile.room(step).start))
            .collect();
        Walk {
            traces: self,
            width: seen.len() / tile.size(),
            seen,
            steps,
        }
    }
}

impl Walk<'_> {
    /// Where the episodes from `first` on are among the features, at each step that one reaches.
    pub fn places(
        &self,
        first: usize,
    ) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator {
        let reached = &self.steps[..self.steps.partition_point(|(rows, _)| rows.count() > first)];
        reached
            .iter()
            .map(move |(rows, start)| start + first..start + rows.count().min(first + ABREAST))
    }

    /// Moves those episodes' lines on to `step`. An episode that has ended is left with any numbers.
    #[inline(always)]
    pub fn advance(&self, simd: impl Octets + Simd, first: usize, step: usize, lines: &mut Lines) {
        let ((rows, start), traces) = (&self.steps[step], self.traces);
        let [head, last, fading @ .., mean] = lines;
        let share = 1.0 / (step as f32 + PRIOR_STEPS);
        for signal in 0..SIGNALS {
            for (sums, decay) in fading.iter_mut().zip(traces.decays) {
                sums[signal] = between(simd, &last[signal], decay, &sums[signal]);
            }
            mean[signal] = between(simd, &mean[signal], share, &last[signal]);
        }
        let (rewards, unit) = (&rows.reward[first..], 1.0 / traces.scale);
        let centre = traces.centre[step];
        // Each step's rewards lie apart, which is more streams than the processor follows.
        simd.prefetch(&rewards[0], 2 * size_of::<[f64; ABREAST]>());
        simd.prefetch(&rewards[0], 2 * size_of::<[f64; ABREAST]>() + 64);
        for (signal, reward) in last[3].iter_mut().zip(rewards) {
            *signal = ((reward - centre) * unit) as f32;
        }
        let seen = &self.seen[(start + first) * self.width..];
        for (place, seen) in (0..rewards.len().min(ABREAST)).zip(seen.chunks_exact(self.width)) {
            (last[2][place], last[1][place], last[0][place]) = (seen[2], seen[1], seen[0]);
        }
        (head[0], head[1]) = ([1.0; ABREAST], [1.0; ABREAST]);
        for row in rows.continuing.max(first)..rows.count().min(first + ABREAST) {
            head[1][row - first] = f32::from(rows.is_cut(row));
        }
    }

    pub fn into_room(self) -> Vec<f32> {
        self.seen
    }
}

impl Features for Traces<'_> {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let out = out[0]
            .numbers_for(tile, RUNS * SIGNALS)
            .as_chunks_mut::<{ RUNS * SIGNALS }>()
            .0;
        let walk = self.on(tile, Vec::new());
        for first in (0..tile.members.len()).step_by(ABREAST) {
            let mut lines = Lines::default();
            for (step, rows) in walk.places(first).enumerate() {
                with_simd!(simd => walk.advance(simd, first, step, &mut lines));
                for (place, out) in out[rows].iter_mut().enumerate() {
                    *out = from_fn(|k| lines.as_flattened()[k][place]);
                }
            }
        }
    }
}
