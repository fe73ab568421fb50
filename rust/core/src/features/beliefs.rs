//! What the history and the future of each row say about the state of a hidden-state model.

use super::symbols::Recoding;
use super::{Column, Features};
use crate::data::tile::Tile;
use crate::kernels::single::Transform;
use crate::learn::chain::Chain;
use crate::learn::filter;
use crate::learn::tokens::Tokenizer;

/// Fills b(τ), then p(f).
pub struct Beliefs<'a> {
    pub alphabet: Recoding<'a>,
    pub tokenizer: Tokenizer<'a>,
    pub chain: Chain<'a>,
    /// The few directions of each that a large model is cut down to.
    pub directions: Option<[Transform<'a>; 2]>,
}

impl Features for Beliefs<'_> {
    fn columns(&self) -> usize {
        2
    }

    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let mut tokens = std::mem::take(&mut out[0].codes);
        tokens.resize(tile.size(), 0);
        self.tokenizer.apply(tile, self.alphabet, &mut tokens);
        let (states, mut whole) = (self.chain.initial.len(), Column::default());
        for (side, filter) in [filter::beliefs, filter::futures].into_iter().enumerate() {
            let Some(directions) = &self.directions else {
                filter(
                    &self.chain,
                    tile.layout(),
                    &tokens,
                    out[side].numbers_for(tile, states),
                );
                continue;
            };
            filter(
                &self.chain,
                tile.layout(),
                &tokens,
                whole.numbers_for(tile, states),
            );
            let transform = &directions[side];
            transform.apply(
                &whole.numbers,
                out[side].numbers_for(tile, transform.outputs),
            );
        }
        out[0].codes = tokens;
    }
}
