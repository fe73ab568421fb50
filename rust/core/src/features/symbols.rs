//! Codes made from the log's cells.

use super::{Column, Features};
use crate::data::tile::Tile;
use crate::shard::{Code, Codes};
use crate::with_codes;

/// A number for each cell. With several folds, each fold of episodes has a table of its own.
#[derive(Clone, Copy)]
pub struct Recoding<'a> {
    /// [folds, cells]
    pub table: &'a [u32],
    pub folds: usize,
}

impl Recoding<'_> {
    /// Calls `apply(place, number)` for each row of the step.
    #[inline(always)]
    pub fn each<T>(&self, tile: &Tile, step: usize, out: &mut [T], apply: impl Fn(&mut T, u32)) {
        let cells = self.table.len() / self.folds;
        let cell = tile.at(step).cell;
        if let (Codes::U8(codes), 1) = (cell, self.folds) {
            // A table of every byte needs no check of its index.
            let mut table = [0; 256];
            table[..cells].copy_from_slice(self.table);
            return out
                .iter_mut()
                .zip(codes)
                .for_each(|(out, code)| apply(out, table[code.index()]));
        }
        with_codes!(cell, codes => if self.folds == 1 {
            for (out, code) in out.iter_mut().zip(codes) {
                apply(out, self.table[code.index()]);
            }
        } else {
            for ((out, code), hash) in out.iter_mut().zip(codes).zip(tile.hashes()) {
                apply(out, self.table[(hash % self.folds as u64) as usize * cells + code.index()]);
            }
        })
    }
}

impl Features for Recoding<'_> {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let codes = out[0].codes_for(tile);
        for step in tile.window() {
            self.each(tile, step, &mut codes[tile.room(step)], |code, number| {
                *code = number
            });
        }
    }
}

/// Four numbers for each symbol.
pub struct Scores<'a> {
    pub symbols: Recoding<'a>,
    pub table: &'a [[f32; 4]],
}

impl Features for Scores<'_> {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let out = out[0].numbers_for(tile, 4).as_chunks_mut().0;
        for step in tile.window() {
            self.symbols
                .each(tile, step, &mut out[tile.room(step)], |row, symbol| {
                    *row = self.table[symbol as usize]
                });
        }
    }
}

/// A row's action together with the next observation: `leaving` of the row, plus `arriving` of the
/// next row if there is one.
pub struct Links<'a> {
    pub leaving: Recoding<'a>,
    pub arriving: Recoding<'a>,
}

impl Features for Links<'_> {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let codes = out[0].codes_for(tile);
        for step in tile.window() {
            let own = &mut codes[tile.room(step)];
            self.leaving
                .each(tile, step, own, |code, number| *code = number);
            self.arriving
                .each(tile, step + 1, own, |code, number| *code += number);
        }
    }
}

/// The step, with all from `last` on merged.
pub struct Position {
    pub last: usize,
}

impl Features for Position {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let codes = out[0].codes_for(tile);
        for step in tile.window() {
            codes[tile.room(step)].fill(step.min(self.last) as u32);
        }
    }
}
