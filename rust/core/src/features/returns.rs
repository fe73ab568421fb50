//! Sums of the rewards to come, each fading at its own rate.

use std::array::from_fn;

use super::{Column, Features};
use crate::data::tile::Tile;

pub const DECAYS: usize = 4;

/// Σₖ decayᵏ (r[h + k] − centre[h + k]) / scale, for each decay.
pub struct Returns<'a> {
    pub centre: &'a [f64],
    pub scale: f64,
    pub decays: [f32; DECAYS],
}

impl Features for Returns<'_> {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let out = out[0].numbers_for(tile, DECAYS).as_chunks_mut::<DECAYS>().0;
        let unit = 1.0 / self.scale;
        for step in tile.window().rev() {
            let (room, rows, centre) = (tile.room(step), tile.at(step), self.centre[step]);
            let (before, later) = out.split_at_mut(room.end);
            let sums = &mut before[room.start..];
            for (sums, reward) in sums.iter_mut().zip(rows.reward) {
                *sums = [((reward - centre) * unit) as f32; DECAYS];
            }
            for (sums, later) in sums.iter_mut().zip(&later[..rows.continuing]) {
                *sums = from_fn(|k| sums[k] + self.decays[k] * later[k]);
            }
        }
    }
}
