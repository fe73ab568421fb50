//! Blocks of features at one step, and their products with vectors.
//!
//! Vectors have `L` lanes, so that several policies share each index lookup.

use std::ops::Range;

use super::dense;
use super::lookup::{Centred, gather, gather_lines, scatter, scatter_lines};
use crate::shard::Codes;

/// A group of features, one row per episode. Episodes past its length have ended: all zero.
#[derive(Clone, Copy, Debug)]
pub enum Block<'a> {
    /// One indicator per code.
    Indicator { codes: Codes<'a>, size: usize },
    /// Two features per code: its indicator, and `value - centre` in its slot.
    Paired {
        codes: Codes<'a>,
        size: usize,
        values: &'a [f64],
        centre: f64,
    },
    /// A row-major matrix.
    Dense { values: &'a [f32], width: usize },
}

impl Block<'_> {
    #[inline(always)]
    pub fn width(&self) -> usize {
        match *self {
            Block::Indicator { size, .. } => size,
            Block::Paired { size, .. } => 2 * size,
            Block::Dense { width, .. } => width,
        }
    }

    pub fn prefetch(&self) {
        if let Block::Dense { values, .. } = self {
            crate::simd::prefetch(values);
        }
    }

    /// The part of `rows` that the block has.
    #[inline(always)]
    pub fn clip(&self, rows: Range<usize>) -> Range<usize> {
        let length = match *self {
            Block::Indicator { codes, .. } | Block::Paired { codes, .. } => codes.len(),
            Block::Dense { values, width } => values.len() / width,
        };
        rows.start.min(length)..rows.end.min(length)
    }
}

pub fn total_width(blocks: &[Block]) -> usize {
    blocks.iter().map(Block::width).sum()
}

/// `out = X·coefficients`, for the rows that start at `first`.
pub fn predict<const L: usize>(
    blocks: &[Block],
    coefficients: &[[f64; L]],
    first: usize,
    out: &mut [[f64; L]],
) {
    out.fill([0.0; L]);
    add_prediction(blocks, coefficients, first, out);
}

pub fn add_prediction<const L: usize>(
    blocks: &[Block],
    mut coefficients: &[[f64; L]],
    first: usize,
    out: &mut [[f64; L]],
) {
    for block in blocks {
        let table;
        (table, coefficients) = coefficients.split_at(block.width());
        let rows = block.clip(first..first + out.len());
        match *block {
            Block::Indicator { codes, .. } => gather(codes.slice(rows), table, out),
            Block::Paired {
                codes,
                values,
                centre,
                ..
            } => {
                let values = &values[rows.clone()];
                gather_lines(codes.slice(rows), Centred { values, centre }, table, out)
            }
            Block::Dense { values, width } => {
                dense::multiply(&values[rows.start * width..rows.end * width], table, out)
            }
        }
    }
}

/// `totals += Xᵀ·vector`, for the rows that start at `first`.
pub fn project<const L: usize>(
    blocks: &[Block],
    vector: &[[f64; L]],
    first: usize,
    mut totals: &mut [[f64; L]],
) {
    for block in blocks {
        let table;
        (table, totals) = totals.split_at_mut(block.width());
        let rows = block.clip(first..first + vector.len());
        match *block {
            Block::Indicator { codes, .. } => scatter(codes.slice(rows), vector, table),
            Block::Paired {
                codes,
                values,
                centre,
                ..
            } => {
                let values = &values[rows.clone()];
                scatter_lines(codes.slice(rows), Centred { values, centre }, vector, table)
            }
            Block::Dense { values, width } => {
                let matrix = &values[rows.start * width..rows.end * width];
                dense::multiply_transposed(matrix, vector, table)
            }
        }
    }
}
