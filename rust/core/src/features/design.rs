//! One description of the features for all steps, and its blocks on a tile.

use std::ops::Range;

use super::{Column, Features};
use crate::data::tile::{Rows, Tile};
use crate::kernels::aligned::AlignedVec;
use crate::kernels::block::Block;
use crate::kernels::product::{Outline, Packing};
use crate::shard::Codes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// A feature for each code.
    Indicator,
    /// Two for each code: its indicator, and the centred reward in its slot.
    Paired,
    Dense,
}

/// Raw features read from one column, `offset` steps from the row's own. They are zero outside the
/// episode.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    /// `None` is the log's own cell.
    pub column: Option<usize>,
    pub kind: Kind,
    pub offset: isize,
    /// Whether it counts at the first step only.
    pub opening: bool,
    /// The feature that each raw feature adds to, or −1.
    pub features: &'a [i64],
}

impl Term<'_> {
    pub fn depth(&self) -> usize {
        1 + usize::from(self.kind == Kind::Paired)
    }

    /// The step that it reads for a row at `step`.
    pub fn read_at(&self, step: usize, steps: usize) -> Option<usize> {
        step.checked_add_signed(self.offset)
            .filter(|&own| own < steps && !(self.opening && step > 0))
    }
}

#[derive(Clone, Default)]
pub struct Side<'a> {
    pub terms: Vec<Term<'a>>,
    pub width: usize,
}

impl<'a> Side<'a> {
    pub fn raw_width(&self) -> usize {
        self.terms.iter().map(|term| term.features.len()).sum()
    }

    fn raw_features(&self) -> impl Iterator<Item = Option<usize>> {
        self.terms
            .iter()
            .flat_map(|term| term.features)
            .map(|&feature| usize::try_from(feature).ok())
    }

    /// The lanes of `group`, from coefficients [steps, `stride`, lanes] of which this side's start
    /// at `first`, as coefficients of raw features [steps, raw].
    pub fn spread<const L: usize>(
        &self,
        table: &[f64],
        [stride, lanes]: [usize; 2],
        first: usize,
        group: usize,
    ) -> AlignedVec {
        let steps = table.chunks_exact((stride * lanes).max(1));
        let mut raw = AlignedVec::zeros(steps.len() * self.raw_width() * L);
        for (out, own) in raw
            .runs_mut::<L>()
            .chunks_exact_mut(self.raw_width().max(1))
            .zip(steps)
        {
            for (entry, feature) in out.iter_mut().zip(self.raw_features()) {
                if let Some(feature) = feature {
                    let row = &own[(first + feature) * lanes..][..lanes];
                    *entry = std::array::from_fn(|lane| row[(group * L + lane).min(lanes - 1)]);
                }
            }
        }
        raw
    }

    /// Adds sums over raw features to those over features [width, lanes].
    pub fn collect<const L: usize>(
        &self,
        raw: &[[f64; L]],
        totals: &mut [f64],
        lanes: usize,
        group: usize,
    ) {
        for (entry, feature) in raw.iter().zip(self.raw_features()) {
            if let Some(feature) = feature {
                let row = &mut totals[feature * lanes..][group * L..lanes];
                row.iter_mut()
                    .zip(entry)
                    .for_each(|(total, value)| *total += value);
            }
        }
    }

    /// One side after another.
    pub fn packing(leading: usize, sides: &[&Self]) -> Packing {
        let (mut outlines, mut first) = (Vec::new(), 0);
        for side in sides {
            let outline = |term: &Term<'a>| Outline {
                dense: term.kind == Kind::Dense,
                features: term.features,
                first,
            };
            outlines.extend(side.terms.iter().map(outline));
            first += side.width;
        }
        Packing::new(leading, &outlines, first)
    }
}

pub struct Design<'a> {
    pub families: Vec<Box<dyn Features + 'a>>,
    pub history: Side<'a>,
    pub future: Side<'a>,
    /// Features known before the action, whose regression is taken out of the response.
    pub controls: Side<'a>,
    /// Per step: the reward's mean, or NaN where the reward does not vary.
    pub centre: &'a [f64],
    /// How many cells the response's table has: the log's, or 1 for all rows alike.
    pub cells: usize,
}

impl Design<'_> {
    pub fn terms(&self) -> impl Iterator<Item = &Term<'_>> {
        self.history
            .terms
            .iter()
            .chain(&self.future.terms)
            .chain(&self.controls.terms)
    }

    /// The steps at which the rows of `step` read made columns; and their next futures, if `onward`.
    pub fn window(&self, step: usize, onward: bool) -> Range<usize> {
        let offsets = || {
            self.terms()
                .filter(|term| term.column.is_some())
                .map(|term| term.offset)
        };
        let (back, ahead) = (offsets().min().unwrap_or(0), offsets().max().unwrap_or(0));
        step.saturating_add_signed(back)
            ..step.saturating_add_signed(ahead + 1) + usize::from(onward)
    }
}

/// A design's columns on the latest tile.
pub struct Made<'a> {
    pub design: &'a Design<'a>,
    columns: Vec<Column>,
    zeros: Vec<f64>,
    same: Vec<u8>,
}

impl<'a> Made<'a> {
    pub fn new(design: &'a Design<'a>) -> Self {
        let count = design.families.iter().map(|family| family.columns()).sum();
        let columns = (0..count).map(|_| Column::default()).collect();
        Self {
            design,
            columns,
            zeros: Vec::new(),
            same: Vec::new(),
        }
    }

    pub fn fill(&mut self, tile: &Tile) {
        self.zeros.resize(tile.members.len(), 0.0);
        self.same.resize(tile.members.len(), 0);
        let mut rest = &mut self.columns[..];
        for family in &self.design.families {
            let own;
            (own, rest) = rest.split_at_mut(family.columns());
            family.fill(tile, own);
        }
    }

    pub fn column(&self, index: usize) -> &Column {
        &self.columns[index]
    }

    /// A term's block for the rows of `step`.
    pub fn block<'b>(&'b self, tile: &Tile<'b>, term: &Term, step: usize) -> Block<'b> {
        let read = term.read_at(step, tile.episodes.horizon.steps());
        let count = read.map_or(0, |own| tile.alive(own).min(tile.alive(step)));
        let rows = tile.at(read.unwrap_or(0));
        let first = if count == 0 || term.column.is_none() {
            0
        } else {
            tile.room(rows.step).start
        };
        let size = term.features.len() / term.depth();
        let codes = match term.column.map(|index| &self.columns[index]) {
            Some(column) if term.kind == Kind::Dense => {
                return Block::Dense {
                    values: &column.numbers[first * size..][..count * size],
                    width: size,
                };
            }
            Some(column) => Codes::U32(&column.codes[first..][..count]),
            None => rows.cell.slice(0..count),
        };
        if term.kind == Kind::Indicator {
            return Block::Indicator { codes, size };
        }
        let (values, centre) = match self.design.centre[rows.step] {
            centre if centre.is_nan() => (&self.zeros[..count], 0.0),
            centre => (&rows.reward[..count], centre),
        };
        Block::Paired {
            codes,
            size,
            values,
            centre,
        }
    }

    pub fn blocks<'b>(&'b self, tile: &Tile<'b>, side: &Side, step: usize) -> Vec<Block<'b>> {
        side.terms
            .iter()
            .map(|term| self.block(tile, term, step))
            .collect()
    }

    /// Each row's cell in the response's table.
    pub fn cells<'b>(&'b self, rows: &Rows<'b>) -> Codes<'b> {
        if self.design.cells == 1 {
            Codes::U8(&self.same[..rows.count()])
        } else {
            rows.cell
        }
    }
}
