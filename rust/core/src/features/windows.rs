//! One code for each distinct run of steps: the papers' tabular class.

use super::{Column, Features};
use crate::data::tile::Tile;

const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
/// What a window holds where the episode has no step.
const NOTHING: u64 = 0;
const CUT_OFF: u64 = 1;

/// A bijection that scatters nearby values, so that windows collide only by chance.
fn mixed(value: u64) -> u64 {
    let mut value = value.wrapping_add(ODD);
    for shift in [32, 29] {
        value = (value ^ (value >> shift)).wrapping_mul(ODD);
    }
    value ^ (value >> 32)
}

fn extended(window: u64, symbol: u64) -> u64 {
    mixed(window.wrapping_mul(ODD).wrapping_add(symbol))
}

/// The `length` steps before a row, or those from it on.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub ahead: bool,
    pub length: usize,
    pub rewards: bool,
    /// For each cell. Unless `whole`, a future ends with an observation: its action tells nothing.
    pub observation: &'a [u32],
    pub whole: bool,
}

impl Window<'_> {
    /// A hash of the window of each row of the step.
    pub fn hashes(&self, tile: &Tile, step: usize) -> Vec<u64> {
        let mut hashes = vec![NOTHING; tile.alive(step)];
        let end = tile
            .episodes
            .horizon
            .steps()
            .min(step.saturating_add(self.length));
        for own in if self.ahead {
            step..end
        } else {
            step.saturating_sub(self.length)..step
        } {
            let rows = tile.at(own);
            let last = self.ahead && own - step + 1 == self.length;
            for (row, hash) in hashes.iter_mut().enumerate().take(rows.count()) {
                let cell = rows.cell.get(row);
                let mut symbol = mixed(cell as u64);
                if self.rewards {
                    // Adding 0 makes −0 the same reward as 0.
                    symbol = extended(symbol, mixed((rows.reward[row] + 0.0).to_bits()));
                } else if last && !self.whole {
                    symbol = mixed(!u64::from(self.observation[cell]));
                }
                *hash = extended(*hash, symbol);
                if self.ahead && (self.whole || !last) && rows.is_cut(row) {
                    *hash = extended(*hash, CUT_OFF);
                }
            }
        }
        hashes
    }
}

/// A window's code is its place among the sorted hashes `seen[bounds[h]..bounds[h + 1]]`. With two
/// bounds, all steps share them.
pub struct Numbered<'a> {
    pub window: Window<'a>,
    pub seen: &'a [u64],
    pub bounds: &'a [i64],
}

impl Features for Numbered<'_> {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let codes = out[0].codes_for(tile);
        for step in tile.window() {
            let own = step.min(self.bounds.len() - 2);
            let seen = &self.seen[self.bounds[own] as usize..self.bounds[own + 1] as usize];
            for (code, hash) in codes[tile.room(step)]
                .iter_mut()
                .zip(self.window.hashes(tile, step))
            {
                *code = seen
                    .binary_search(&hash)
                    .expect("every window was numbered") as u32;
            }
        }
    }
}
