//! Second moments of coded features, from tables of two steps that neighbouring steps share.
//!
//! A table over the episodes alive at a step is that of the step after, plus the episodes that end
//! between them, so no row is counted twice for the same pair of blocks.

use std::collections::BTreeMap;

use crate::Matrix;
use crate::data::tile::Episodes;
use crate::features::design::{Design, Kind, Made, Side, Term};
use crate::kernels::block::Block;
use crate::kernels::fold::fold;
use crate::kernels::pairs::cross;
use crate::kernels::product::add_scaled;
use crate::shard::Codes;

const TILE: usize = 1 << 14;

/// Means over the episodes alive at a step: Ê[ψψᵀ], Ê[ψφᵀ], Ê[φφᵀ] and Ê[φ].
pub struct Gram {
    pub history: Matrix,
    pub cross: Matrix,
    pub future: Matrix,
    pub mean: Vec<f64>,
}

/// The step that a block reads, its column and its kind.
type Key = (usize, Option<usize>, Kind);

fn key(term: &Term, step: usize, steps: usize) -> Option<Key> {
    Some((term.read_at(step, steps)?, term.column, term.kind))
}

/// A table that a step adds to.
pub struct Pair<'a> {
    keys: [Key; 2],
    terms: [&'a Term<'a>; 2],
    /// Whether it already holds the episodes that go on.
    started: bool,
}

impl Pair<'_> {
    /// Of a block's table with itself, only the diagonal is kept.
    fn shape(&self) -> [usize; 4] {
        let [left, right] = self.terms.map(|term| term.features.len() / term.depth());
        [
            left,
            if self.keys[0] == self.keys[1] {
                1
            } else {
                right
            },
            self.terms[0].depth(),
            self.terms[1].depth(),
        ]
    }

    pub fn size(&self) -> usize {
        self.shape().iter().product()
    }
}

fn needed<'a>(
    design: &'a Design,
    step: usize,
    steps: usize,
) -> BTreeMap<[Key; 2], [&'a Term<'a>; 2]> {
    let blocks = Vec::from_iter(
        design
            .terms()
            .filter(|_| step < steps)
            .filter_map(|term| Some((key(term, step, steps)?, term))),
    );
    let pairs = blocks
        .iter()
        .flat_map(|left| blocks.iter().map(move |right| (left, right)));
    pairs
        .filter(|(left, right)| left.0 <= right.0)
        .map(|(left, right)| ([left.0, right.0], [left.1, right.1]))
        .collect()
}

/// `ends` tells, for each step, whether any episode of the log stops there.
pub fn pairs<'a>(design: &'a Design, step: usize, ends: &[bool]) -> Vec<Pair<'a>> {
    let later = needed(design, step + 1, ends.len());
    let all = needed(design, step, ends.len()).into_iter();
    all.map(|(keys, terms)| Pair {
        keys,
        terms,
        started: later.contains_key(&keys),
    })
    .filter(|pair| !pair.started || (ends[step] && pair.keys[1].0 <= step))
    .collect()
}

/// Adds the step's tables of `pairs`, end to end.
pub fn add_tables(
    episodes: &Episodes,
    design: &Design,
    step: usize,
    ends: &[bool],
    out: &mut [f64],
) {
    let (mut made, same) = (Made::new(design), vec![0; TILE]);
    let (pairs, alive) = (pairs(design, step, ends), episodes.shard.layout.alive(step));
    for first in (0..alive).step_by(TILE) {
        let tile = episodes.tile(first..alive.min(first + TILE), design.window(step, false));
        made.fill(&tile);
        let (rows, mut rest) = (tile.at(step), &mut *out);
        for pair in &pairs {
            let [left, mut right] = pair.terms.map(|term| made.block(&tile, term, step));
            if let (true, Block::Indicator { codes, size } | Block::Paired { codes, size, .. }) =
                (pair.keys[0] == pair.keys[1], &mut right)
            {
                (*codes, *size) = (Codes::U8(&same[..codes.len()]), 1);
            }
            let table;
            (table, rest) = rest.split_at_mut(pair.size());
            let from = if pair.started { rows.continuing } else { 0 };
            cross(&left, &right, from..rows.count(), rows.weight, table);
        }
    }
}

/// The running tables, which give each step's moments from the last step to the first.
#[derive(Default)]
pub struct Walk {
    tables: BTreeMap<[Key; 2], ([usize; 4], Vec<f64>)>,
}

impl Walk {
    /// `summed` holds the step's tables, and `alive` is the weight of its episodes.
    pub fn step_back(
        &mut self,
        design: &Design,
        step: usize,
        ends: &[bool],
        mut summed: &[f64],
        alive: f64,
    ) -> Gram {
        let needed = needed(design, step, ends.len());
        self.tables.retain(|keys, _| needed.contains_key(keys));
        for pair in pairs(design, step, ends) {
            let part = summed
                .split_off(..pair.size())
                .expect("the tables are whole");
            let (_, table) = self
                .tables
                .entry(pair.keys)
                .or_insert_with(|| (pair.shape(), vec![0.0; part.len()]));
            add_scaled(table, 1.0, part);
        }
        let at = |term: &Term| key(term, step, ends.len());
        let product = |left, right| self.product(left, right, at).scaled(1.0 / alive);
        let (history, future) = (&design.history, &design.future);
        let mut mean = vec![0.0; future.width];
        for (term, key) in future
            .terms
            .iter()
            .filter_map(|term| Some((term, at(term)?)))
        {
            let sums = self.tables[&[key, key]].1.iter().step_by(term.depth());
            for (feature, sum) in term
                .features
                .iter()
                .zip(sums)
                .filter(|(feature, _)| **feature >= 0)
            {
                mean[*feature as usize] += sum / alive;
            }
        }
        Gram {
            history: product(history, history),
            cross: product(history, future),
            future: product(future, future),
            mean,
        }
    }

    fn product(&self, left: &Side, right: &Side, at: impl Fn(&Term) -> Option<Key>) -> Matrix {
        let (mut product, mut mirrored) = (
            Matrix::zeros(left.width, right.width),
            Matrix::zeros(right.width, left.width),
        );
        for (first, second) in left
            .terms
            .iter()
            .flat_map(|first| right.terms.iter().map(move |second| (first, second)))
        {
            let (Some(a), Some(b)) = (at(first), at(second)) else {
                continue;
            };
            let (shape, table) = &self.tables[&[a.min(b), a.max(b)]];
            if a < b {
                fold(
                    table,
                    *shape,
                    first.features,
                    second.features,
                    &mut product.values,
                    right.width,
                );
            } else if a > b {
                fold(
                    table,
                    *shape,
                    second.features,
                    first.features,
                    &mut mirrored.values,
                    left.width,
                );
            } else {
                let depth = first.depth();
                let codes = first
                    .features
                    .chunks(depth)
                    .zip(second.features.chunks(depth));
                for ((rows, columns), table) in codes.zip(table.chunks(depth * depth)) {
                    fold(
                        table,
                        [1, 1, depth, depth],
                        rows,
                        columns,
                        &mut product.values,
                        right.width,
                    );
                }
            }
        }
        product.plus(1.0, &mirrored.transposed())
    }
}
