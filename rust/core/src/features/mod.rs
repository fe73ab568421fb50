//! Features of the history and the future. They are made a tile at a time, and never stored.

pub mod advantages;
pub mod beliefs;
pub mod columns;
pub mod design;
pub mod predictive;
pub mod returns;
pub mod stored;
pub mod symbols;
pub mod traces;
pub mod windows;

use crate::data::tile::Tile;

/// What a family makes of each row of a tile: a code, or a row of numbers.
#[derive(Default)]
pub struct Column {
    pub codes: Vec<u32>,
    pub numbers: Vec<f32>,
    /// For the family's own use, kept from tile to tile.
    pub room: Vec<f32>,
}

impl Column {
    pub fn codes_for(&mut self, tile: &Tile) -> &mut [u32] {
        self.codes.resize(tile.size(), 0);
        &mut self.codes
    }

    pub fn numbers_for(&mut self, tile: &Tile, width: usize) -> &mut [f32] {
        self.numbers.resize(tile.size() * width, 0.0);
        &mut self.numbers
    }
}

pub trait Features: Sync {
    /// How many columns it fills.
    fn columns(&self) -> usize {
        1
    }

    /// Fills them for the tile's window. Those that make numbers need that to hold every step.
    fn fill(&self, tile: &Tile, out: &mut [Column]);
}
