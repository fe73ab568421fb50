//! One code for all that a row shows: its symbol, its reward's bin, and whether the episode ends.

use crate::data::tile::Tile;
use crate::features::symbols::Recoding;

/// A row's token is `outcomes·symbol + outcome`, where the outcome is the number of its action's
/// `edges` below the reward, plus `ending` if the episode ends there.
pub struct Tokenizer<'a> {
    pub outcomes: u32,
    /// For each symbol.
    pub action: &'a [u32],
    /// [actions, edges_per_action]
    pub edges: &'a [f64],
    pub edges_per_action: usize,
    pub ending: u32,
    /// Episodes that reach this many steps were stopped by the horizon, and did not end.
    pub horizon: usize,
    /// For each row of the shard, if the model was fitted to another metric than the tile's.
    pub rewards: Option<&'a [f64]>,
}

impl Tokenizer<'_> {
    pub fn apply(&self, tile: &Tile, alphabet: Recoding, out: &mut [u32]) {
        let count = self.edges_per_action;
        for step in tile.window() {
            let (rows, tokens) = (tile.at(step), &mut out[tile.room(step)]);
            alphabet.each(tile, step, tokens, |token, symbol| *token = symbol);
            let rewards = self
                .rewards
                .map_or(rows.reward, |all| &all[rows.place.clone()]);
            for (token, reward) in tokens.iter_mut().zip(rewards) {
                let edges = &self.edges[self.action[*token as usize] as usize * count..][..count];
                let bin: u32 = edges.iter().map(|edge| u32::from(edge < reward)).sum();
                *token = *token * self.outcomes + bin;
            }
            for (row, token) in tokens.iter_mut().enumerate().skip(rows.continuing) {
                if step + 1 < self.horizon && !rows.is_cut(row) {
                    *token += self.ending;
                }
            }
        }
    }
}
