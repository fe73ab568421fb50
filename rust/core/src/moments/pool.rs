//! The rows of all steps as one sample of transitions.
//!
//! A row counts only if the window of its next future fits before the cut-off of its episode. An
//! episode that ended inside the window does not show its cut-off, so its row is weighted by the
//! chance that the window would have fitted. Keeping it in full would select on the future.

use crate::data::targets::{Lanes, Target};
use crate::data::tile::{Episodes, Rows};

#[derive(Clone, Copy)]
pub struct Pool<'a> {
    /// The steps that a future spans.
    pub reach: usize,
    /// [steps + 1]: the chance that an episode which goes on is still logged at each step.
    pub survival: &'a [f64],
}

impl Pool<'_> {
    /// The weight of each row as a transition. `lengths` are those of the tile's episodes.
    pub fn transitions(&self, rows: &Rows, lengths: &[usize]) -> Vec<f64> {
        self.weights(rows, lengths, self.reach)
    }

    /// That of each row's own future.
    pub fn futures(&self, rows: &Rows, lengths: &[usize]) -> Vec<f64> {
        self.weights(rows, lengths, self.reach - 1)
    }

    fn weights(&self, rows: &Rows, lengths: &[usize], ahead: usize) -> Vec<f64> {
        let needed = (rows.step + ahead).min(self.survival.len() - 1);
        let weight = |(row, length): (usize, &usize)| {
            if needed < *length && self.survival[needed] > 0.0 {
                1.0
            } else if rows.censored.is_some_and(|flags| flags[row]) {
                0.0
            } else {
                self.survival[needed] / self.survival[length - 1].max(1e-300)
            }
        };
        lengths[rows.within.clone()]
            .iter()
            .enumerate()
            .map(weight)
            .collect()
    }
}

/// For sums that are taken elsewhere: each row's reward, μ and weight, and that of each first future.
pub fn write_out(episodes: &Episodes, target: Target, pool: Option<Pool>) -> [Vec<f64>; 4] {
    let tile = episodes.whole();
    let (lanes, lengths) = (
        Lanes::<1>::groups(&[target], &episodes.shard, tile.window()),
        tile.lengths(),
    );
    let weighted = |rows: &Rows, pooled: Option<Vec<f64>>| {
        Vec::from_iter(
            (0..rows.count())
                .map(|row| rows.weight_of(row) * pooled.as_ref().map_or(1.0, |own| own[row])),
        )
    };
    let (mut rewards, mut ratios, mut weights) = (Vec::new(), vec![0.0; tile.size()], Vec::new());
    for rows in tile.window().map(|step| tile.at(step)) {
        rewards.extend_from_slice(rows.reward);
        lanes[0].ratios(&rows, ratios[tile.room(rows.step)].as_chunks_mut().0);
        weights.extend(weighted(
            &rows,
            pool.map(|pool| pool.transitions(&rows, &lengths)),
        ));
    }
    let first = tile.at(0);
    [
        rewards,
        ratios,
        weights,
        weighted(&first, pool.map(|pool| pool.futures(&first, &lengths))),
    ]
}
