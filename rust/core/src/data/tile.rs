//! A shard as the engine sees it, and the tiles of whole episodes that it is walked in.

use std::ops::Range;

use crate::shard::{Codes, Layout};

#[derive(Clone, Copy)]
pub enum Propensity<'a> {
    ByRow(&'a [f64]),
    ByCell(&'a [f64]),
}

/// The steps that count, and what the next step is worth at each.
#[derive(Clone, Copy)]
pub struct Horizon<'a> {
    pub discount: f64,
    /// Per step: the episodes that had a next step, for each one whose next step was logged.
    /// Going on is treated as an action that every target takes, with this importance weight.
    pub inflation: &'a [f64],
}

impl Horizon<'_> {
    pub fn steps(&self) -> usize {
        self.inflation.len()
    }

    pub fn factor(&self, step: usize) -> f64 {
        self.discount * self.inflation[step]
    }
}

/// The arrays of a shard, with one metric's rewards.
#[derive(Clone, Copy)]
pub struct Shard<'a> {
    pub layout: Layout<'a>,
    pub cell: Codes<'a>,
    pub reward: &'a [f64],
    pub propensity: Propensity<'a>,
    /// Per episode, as are the rest.
    pub censored: Option<&'a [bool]>,
    pub weight: Option<&'a [f64]>,
    pub hash: &'a [u64],
}

/// A shard up to a horizon. Rewards past it are added to those of its last step.
pub struct Episodes<'a> {
    pub shard: Shard<'a>,
    pub horizon: Horizon<'a>,
    folded: Option<Vec<f64>>,
}

impl<'a> Episodes<'a> {
    pub fn new(mut shard: Shard<'a>, horizon: Horizon<'a>) -> Self {
        let (whole, steps) = (shard.layout, horizon.steps());
        let folded = (whole.steps() > steps).then(|| {
            let (mut rewards, mut factor) = (shard.reward[whole.rows(steps - 1)].to_vec(), 1.0);
            for step in steps..whole.steps() {
                factor *= horizon.discount;
                for (total, reward) in rewards.iter_mut().zip(&shard.reward[whole.rows(step)]) {
                    *total += factor * reward;
                }
            }
            rewards
        });
        shard.layout.starts = &whole.starts[..=steps.min(whole.steps())];
        Self {
            shard,
            horizon,
            folded,
        }
    }

    pub fn count(&self) -> usize {
        self.shard.layout.episodes()
    }

    /// These episodes, with room for features at the steps of `window`.
    pub fn tile(&self, members: Range<usize>, window: Range<usize>) -> Tile<'_> {
        let mut tile = Tile {
            episodes: self,
            members,
            first_step: window.start,
            starts: vec![0],
        };
        for step in window {
            match tile.alive(step) {
                0 => break,
                alive => tile
                    .starts
                    .push(tile.starts[tile.starts.len() - 1] + alive as i64),
            }
        }
        tile
    }

    pub fn whole(&self) -> Tile<'_> {
        self.tile(0..self.count(), 0..self.horizon.steps())
    }

    /// Tiles of at most `size` of these episodes, and of a bounded number of rows.
    pub fn tiles(&self, members: Range<usize>, size: usize) -> impl Iterator<Item = Tile<'_>> {
        let (layout, mut first) = (self.shard.layout, members.start);
        std::iter::from_fn(move || {
            let length = (0..layout.steps())
                .take_while(|&step| layout.alive(step) > first)
                .count();
            let end = members
                .end
                .min(first + (TILE_ROWS / length.max(1)).clamp(1, size));
            let start = std::mem::replace(&mut first, end);
            (start < end).then(|| self.tile(start..end, 0..length))
        })
    }
}

const TILE_ROWS: usize = 1 << 17;

pub struct Tile<'a> {
    pub episodes: &'a Episodes<'a>,
    pub members: Range<usize>,
    first_step: usize,
    starts: Vec<i64>,
}

impl<'a> Tile<'a> {
    #[inline]
    pub fn alive(&self, step: usize) -> usize {
        let alive = self.episodes.shard.layout.alive(step);
        alive
            .min(self.members.end)
            .saturating_sub(self.members.start)
    }

    /// The steps that have room for features.
    pub fn window(&self) -> Range<usize> {
        self.first_step..self.first_step + self.starts.len() - 1
    }

    /// That of the features, with steps counted from the window's first.
    pub fn layout(&self) -> Layout<'_> {
        Layout {
            starts: &self.starts,
        }
    }

    /// Where a step's rows are among the features.
    pub fn room(&self, step: usize) -> Range<usize> {
        self.layout().rows(step - self.first_step)
    }

    pub fn size(&self) -> usize {
        self.starts[self.starts.len() - 1] as usize
    }

    pub fn hashes(&self) -> &'a [u64] {
        &self.episodes.shard.hash[self.members.clone()]
    }

    pub fn lengths(&self) -> Vec<usize> {
        let mut lengths = vec![0; self.members.len()];
        for step in self.window() {
            lengths[self.alive(step + 1)..self.alive(step)].fill(step + 1);
        }
        lengths
    }

    #[inline]
    pub fn at(&self, step: usize) -> Rows<'a> {
        self.part(step, 0..self.alive(step))
    }

    /// A step's rows in runs of at most `size`.
    pub fn runs(&self, step: usize, size: usize) -> impl Iterator<Item = Rows<'a>> {
        let alive = self.alive(step);
        (0..alive)
            .step_by(size)
            .map(move |first| self.part(step, first..alive.min(first + size)))
    }

    #[inline]
    fn part(&self, step: usize, within: Range<usize>) -> Rows<'a> {
        let Episodes {
            shard,
            horizon,
            folded,
        } = self.episodes;
        let first = if within.is_empty() {
            0
        } else {
            self.members.start + within.start
        };
        let members = first..first + within.len();
        let start = shard.layout.rows(step).start;
        let place = start + members.start..start + members.end;
        Rows {
            step,
            cell: shard.cell.slice(place.clone()),
            reward: match folded {
                Some(rewards) if step + 1 == horizon.steps() => &rewards[members.clone()],
                _ => &shard.reward[place.clone()],
            },
            propensity: match shard.propensity {
                Propensity::ByRow(all) => Propensity::ByRow(&all[place.clone()]),
                by_cell => by_cell,
            },
            censored: shard.censored.map(|flags| &flags[members.clone()]),
            weight: shard.weight.map(|weights| &weights[members]),
            continuing: self.alive(step + 1).clamp(within.start, within.end) - within.start,
            within,
            place,
        }
    }
}

/// Some episodes of a tile at one step. The first `continuing` have a next step.
#[derive(Clone)]
pub struct Rows<'a> {
    pub step: usize,
    pub cell: Codes<'a>,
    pub reward: &'a [f64],
    pub propensity: Propensity<'a>,
    pub censored: Option<&'a [bool]>,
    pub weight: Option<&'a [f64]>,
    pub continuing: usize,
    /// Which of the tile's episodes they are.
    pub within: Range<usize>,
    /// Which of the shard's rows.
    pub place: Range<usize>,
}

impl Rows<'_> {
    #[inline]
    pub fn count(&self) -> usize {
        self.reward.len()
    }

    /// Whether the episode was cut off right after this step.
    #[inline]
    pub fn is_cut(&self, row: usize) -> bool {
        row >= self.continuing && self.censored.is_some_and(|flags| flags[row])
    }

    #[inline]
    pub fn weight_of(&self, row: usize) -> f64 {
        self.weight.map_or(1.0, |weights| weights[row])
    }

    #[inline]
    pub fn propensity_of(&self, row: usize) -> f64 {
        match self.propensity {
            Propensity::ByRow(own) => own[row],
            Propensity::ByCell(table) => table[self.cell.get(row)],
        }
    }
}
