//! Features that were computed as the log was read.

use super::{Column, Features};
use crate::data::tile::Tile;

/// Columns of the shard as (value − centre) / scale, for which single precision is enough.
pub struct Stored<'a> {
    pub columns: Vec<&'a [f64]>,
    pub centre: &'a [f64],
    pub scale: &'a [f64],
}

impl Features for Stored<'_> {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let width = self.columns.len();
        let numbers = out[0].numbers_for(tile, width);
        for step in tile.window() {
            let (first, place) = (tile.room(step).start * width, tile.at(step).place);
            for (index, column) in self.columns.iter().enumerate() {
                let slots = numbers[first + index..].iter_mut().step_by(width);
                for (slot, value) in slots.zip(&column[place.clone()]) {
                    *slot = ((value - self.centre[index]) / self.scale[index]) as f32;
                }
            }
        }
    }
}
