//! A few signals of each row, with fading means of those before it.

use std::array::from_fn;

use super::{Column, Features};
use crate::data::tile::Tile;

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

impl Traces<'_> {
    /// Calls `visit(step, rows)` for each step in turn.
    pub fn walk(&self, tile: &Tile, mut visit: impl FnMut(usize, &[f32])) {
        let mut columns = Vec::from_iter((0..self.seen.columns()).map(|_| Column::default()));
        self.seen.fill(tile, &mut columns);
        let (seen, unit) = (&columns[0].numbers, 1.0 / self.scale);
        let (width, mut lines) = (
            seen.len() / tile.size(),
            vec![[[0.0; SIGNALS]; RUNS]; tile.members.len()],
        );
        for step in tile.window() {
            let (rows, share) = (tile.at(step), 1.0 / (step as f32 + PRIOR_STEPS));
            let own = seen[tile.room(step).start * width..]
                .chunks_exact(width)
                .zip(rows.reward);
            for (row, (line, (seen, reward))) in lines.iter_mut().zip(own).enumerate() {
                let [head, last, fading @ .., mean] = line;
                for (sum, decay) in fading.iter_mut().zip(self.decays) {
                    *sum = from_fn(|k| last[k] + decay * (sum[k] - last[k]));
                }
                *mean = from_fn(|k| mean[k] + share * (last[k] - mean[k]));
                *head = [
                    1.0,
                    f32::from(row < rows.continuing || rows.is_cut(row)),
                    0.0,
                    0.0,
                ];
                *last = [
                    seen[0],
                    seen[1],
                    seen[2],
                    ((reward - self.centre[step]) * unit) as f32,
                ];
            }
            visit(step, lines[..rows.count()].as_flattened().as_flattened());
        }
    }
}

impl Features for Traces<'_> {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let out = out[0].numbers_for(tile, RUNS * SIGNALS);
        self.walk(tile, |step, rows| {
            out[tile.room(step).start * RUNS * SIGNALS..][..rows.len()].copy_from_slice(rows)
        });
    }
}
