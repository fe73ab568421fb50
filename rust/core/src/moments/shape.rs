//! The sums of one step, or of all steps pooled, and where each lies in their flat array.
//!
//! They pair z = [1, ψ, φ, controls] with y = [1, r, cut off, goes on, next φ, controls].

use std::ops::Range;

use super::aim::{Aim, ratio_or};
use crate::Matrix;
use crate::features::design::{Design, Kind, Side};
use crate::kernels::product::{Packing, add_scaled, symmetric_entry};

pub const REWARD: usize = 1;
pub const CUT: usize = 2;
pub const GOES_ON: usize = 3;
/// Where the next φ starts in y.
pub const NEXT: usize = 4;

/// Which sums are kept.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Whether the targets that are tables share sums by cell, in which no policy enters. That needs
    /// features that are dense or set by the row's cell, and no controls.
    pub by_cell: bool,
    /// Whether a row is left out of its own cell's mean.
    pub leave_out: bool,
}

/// The parts of a target that has sums of its own.
pub struct Own {
    /// Σwμ·z·yᵀ
    pub weighted: Range<usize>,
    /// The same with each row's multiple of y in its response.
    pub responding: Range<usize>,
    /// By cell: Σwμ·y, and Σw·z times each row's multiple of its cell's mean.
    pub totals: Range<usize>,
    pub shares: Range<usize>,
}

pub struct Shape {
    pub z: Packing,
    pub y: Packing,
    pub cells: usize,
    pub layout: Layout,
    pub gram: Range<usize>,
    /// By cell: Σw·z.
    pub plain: Range<usize>,
    /// If pooled: Σw·z over first rows, then Σw·step over transitions.
    pub first: Range<usize>,
    /// By cell: Σ(w / propensity)·y·zᵀ, for the dense part of z.
    pub by_cell: Range<usize>,
    /// `None` for a target that uses `by_cell`.
    pub own: Vec<Option<Own>>,
    pub size: usize,
    /// For each cell, the slots of z that it sets.
    set_by_cell: Vec<Vec<usize>>,
}

impl Shape {
    /// `tables` tells which targets are tables.
    pub fn new(design: &Design, layout: Layout, tables: impl Iterator<Item = bool>) -> Self {
        let z = Side::packing(1, &[&design.history, &design.future, &design.controls]);
        let y = Side::packing(NEXT, &[&design.future, &design.controls]);
        let (cells, mut size) = (design.cells, 0);
        let mut take = |count: usize| {
            size += count;
            size - count..size
        };
        let (gram, plain, first) = (
            take(z.width * z.width),
            take(cells * z.width),
            take(z.width + 4),
        );
        let by_cell = take(usize::from(layout.by_cell) * cells * y.width * z.dense);
        let own = tables.map(|table| {
            (!(table && layout.by_cell)).then(|| {
                let weighted = take(z.width * y.width);
                let responding = if layout.leave_out {
                    take(z.width * y.width)
                } else {
                    weighted.clone()
                };
                Own {
                    weighted,
                    responding,
                    totals: take(cells * y.width),
                    shares: take(cells * z.width),
                }
            })
        });
        let own = own.collect();
        let set_by_cell = if layout.by_cell {
            set_by_cell(design, &z)
        } else {
            Vec::new()
        };
        Self {
            z,
            y,
            cells,
            layout,
            gram,
            plain,
            first,
            by_cell,
            own,
            size,
            set_by_cell,
        }
    }
}

fn set_by_cell(design: &Design, z: &Packing) -> Vec<Vec<usize>> {
    assert!(
        design.controls.terms.is_empty(),
        "sums by cell take no controls"
    );
    let mut slots = vec![Vec::new(); design.cells];
    for (side, first) in [
        (&design.history, 1),
        (&design.future, 1 + design.history.width),
    ] {
        for term in side.terms.iter().filter(|term| term.kind != Kind::Dense) {
            let of_cell = term.column.is_none() && term.offset == 0 && term.kind == Kind::Indicator;
            assert!(
                of_cell && !term.opening,
                "sums by cell take no other codes than the cell's"
            );
            for (own, feature) in slots.iter_mut().zip(term.features) {
                own.extend(usize::try_from(*feature).map(|feature| z.slots[first + feature]));
            }
        }
    }
    slots
}

/// The sums of one step. Matrices come out in the order of the features.
#[derive(Clone, Copy)]
pub struct Sums<'a> {
    pub shape: &'a Shape,
    pub values: &'a [f64],
}

impl Sums<'_> {
    /// Σw·z·zᵀ, between these features of z.
    pub fn gram(&self, rows: Range<usize>, columns: Range<usize>) -> Matrix {
        let (z, square) = (&self.shape.z, &self.values[self.shape.gram.clone()]);
        let (rows, columns) = (&z.slots[rows], &z.slots[columns]);
        Matrix::from_fn(rows.len(), columns.len(), |i, j| {
            symmetric_entry(z, square, rows[i], columns[j])
        })
    }

    /// [cells, z]
    pub fn plain(&self) -> Matrix {
        self.by_cell(&self.values[self.shape.plain.clone()], &self.shape.z)
    }

    /// Σw·z over first rows, and Σw·step over transitions.
    pub fn first(&self) -> (Vec<f64>, f64) {
        let (z, first) = (&self.shape.z, &self.values[self.shape.first.clone()]);
        (
            z.slots.iter().map(|&slot| first[slot]).collect(),
            first[z.width],
        )
    }

    /// Σwμ·z·yᵀ
    pub fn weighted(&self, lane: usize, aim: &Aim, step: usize) -> Matrix {
        match &self.shape.own[lane] {
            Some(own) => self.product(&own.weighted),
            None => self.contracted(table(aim, step)),
        }
    }

    /// Σw·α·z·yᵀ, where α is the row's multiple of y in its response.
    pub fn responding(&self, lane: usize, aim: &Aim, step: usize) -> Matrix {
        if let Some(own) = &self.shape.own[lane] {
            return self.product(&own.responding);
        }
        let share = |(probability, [own, others]): (&f64, [f64; 2])| {
            probability * (1.0 + (own - probability) / others)
        };
        self.contracted(&Vec::from_iter(
            table(aim, step)
                .iter()
                .zip(self.left_out(aim, step))
                .map(share),
        ))
    }

    /// [cells, y]: Σwμ·y.
    pub fn totals(&self, lane: usize, aim: &Aim, step: usize) -> Matrix {
        let Shape { y, z, .. } = self.shape;
        match &self.shape.own[lane] {
            Some(own) => self.by_cell(&self.values[own.totals.clone()], y),
            None => {
                let probability = table(aim, step);
                let entry = |cell: usize, j: usize| {
                    probability[cell] * self.of_cell(cell)[y.slots[j] * z.dense]
                };
                Matrix::from_fn(self.shape.cells, y.slots.len(), entry)
            }
        }
    }

    /// [cells, z]: Σw·β·z, where β is the row's multiple of its cell's mean in its response.
    pub fn shares(&self, lane: usize, aim: &Aim, step: usize) -> Matrix {
        let z = &self.shape.z;
        if let Some(own) = &self.shape.own[lane] {
            return self.by_cell(&self.values[own.shares.clone()], z);
        }
        let mut shares = self.values[self.shape.plain.clone()].to_vec();
        let cells = shares
            .chunks_exact_mut(z.width)
            .zip(self.left_out(aim, step))
            .enumerate();
        for ((cell, (row, [_, others])), probability) in cells.zip(table(aim, step)) {
            let weighted = &self.of_cell(cell)[..z.dense];
            add_scaled(row, -1.0, weighted);
            self.shape.set_by_cell[cell]
                .iter()
                .for_each(|&slot| row[slot] -= weighted[0]);
            let whole = if self.shape.layout.leave_out {
                aim.mass_at(step)[cell] + 1.0
            } else {
                others
            };
            row.iter_mut()
                .for_each(|entry| *entry *= probability * whole / others);
        }
        self.by_cell(&shares, z)
    }

    /// For each cell: a row's part of its mass, and the mass without it. That is exact if the rows
    /// of a cell have one weight and one propensity.
    fn left_out(&self, aim: &Aim, step: usize) -> Vec<[f64; 2]> {
        if !self.shape.layout.leave_out {
            return table(aim, step)
                .iter()
                .map(|&probability| [probability, 1.0])
                .collect();
        }
        let parts = |(mass, squares): (&f64, &f64)| {
            let own = ratio_or(*squares, *mass, 0.0);
            [own, (mass + 1.0 - own).max(1.0)]
        };
        aim.mass_at(step)
            .iter()
            .zip(aim.squares_at(step))
            .map(parts)
            .collect()
    }

    /// [y, dense z], in packed order.
    pub fn of_cell(&self, cell: usize) -> &[f64] {
        let area = self.shape.y.width * self.shape.z.dense;
        &self.values[self.shape.by_cell.start + cell * area..][..area]
    }

    pub fn set_by_cell(&self, cell: usize) -> &[usize] {
        &self.shape.set_by_cell[cell]
    }

    fn contracted(&self, factors: &[f64]) -> Matrix {
        let Shape { y, z, .. } = self.shape;
        let (mut dense, mut coded) = (
            Matrix::zeros(y.width, z.dense),
            Matrix::zeros(z.width, y.width),
        );
        for (cell, &factor) in factors
            .iter()
            .enumerate()
            .filter(|(_, factor)| **factor != 0.0)
        {
            let sums = self.of_cell(cell);
            add_scaled(&mut dense.values, factor, sums);
            for &slot in &self.shape.set_by_cell[cell] {
                for (total, row) in coded[slot].iter_mut().zip(sums.chunks_exact(z.dense)) {
                    *total += factor * row[0];
                }
            }
        }
        Matrix::from_fn(z.slots.len(), y.slots.len(), |i, j| {
            match (z.slots[i], y.slots[j]) {
                (i, j) if i < z.dense => dense[j][i],
                (i, j) => coded[i][j],
            }
        })
    }

    fn product(&self, range: &Range<usize>) -> Matrix {
        let (Shape { y, z, .. }, values) = (self.shape, &self.values[range.clone()]);
        Matrix::from_fn(z.slots.len(), y.slots.len(), |i, j| {
            values[z.slots[i] * y.width + y.slots[j]]
        })
    }

    fn by_cell(&self, values: &[f64], side: &Packing) -> Matrix {
        Matrix::from_fn(self.shape.cells, side.slots.len(), |cell, j| {
            values[cell * side.width + side.slots[j]]
        })
    }
}

fn table<'a>(aim: &Aim<'a>, step: usize) -> &'a [f64] {
    aim.probability(step)
        .expect("only tables share sums by cell")
}
