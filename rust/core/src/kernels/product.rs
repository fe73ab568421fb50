//! Cross products of any blocks, added straight into a matrix.
//!
//! Rows are first written out in a packed order: dense columns, padded to whole vectors, then a
//! slot for each coded feature, then one slot for the codes that have no feature.

use std::ops::Range;

use super::aligned::AlignedVec;
use super::block::{Block, total_width};
use crate::Matrix;
use crate::shard::{Code, Codes};
use crate::simd::{Quad, Simd, vectorised};
use crate::{with_codes, with_simd};

/// Rows whose dense columns stay in the first-level cache.
const RUN: usize = 48;

/// Where the features of some blocks go. `leading` dense columns come first, for the caller to fill.
#[derive(Clone)]
pub struct Packing {
    pub dense: usize,
    pub width: usize,
    /// The slot of each feature, the leading columns first.
    pub slots: Vec<usize>,
    places: Vec<Place>,
}

#[derive(Clone)]
enum Place {
    Dense(usize),
    /// The slot of each raw feature.
    Coded(Vec<u32>),
}

/// Whether a block is dense, and the feature that each of its raw features adds to, or −1.
pub struct Outline<'a> {
    pub dense: bool,
    pub features: &'a [i64],
    /// Added to its features.
    pub first: usize,
}

impl Packing {
    pub fn new(leading: usize, outlines: &[Outline], features: usize) -> Self {
        let raw = outlines
            .iter()
            .filter(|block| block.dense)
            .map(|block| block.features.len());
        let dense = (leading + raw.sum::<usize>()).next_multiple_of(4);
        let mut slots = Vec::from_iter((0..leading).chain(vec![usize::MAX; features]));
        let (mut next_dense, mut next_coded) = (leading, dense);
        let kept = |block: &Outline, raw: usize| {
            Some(leading + block.first + usize::try_from(block.features[raw]).ok()?)
        };
        for block in outlines {
            for raw in 0..block.features.len() {
                match kept(block, raw) {
                    Some(feature) if block.dense => slots[feature] = next_dense + raw,
                    Some(feature) if slots[feature] == usize::MAX => {
                        (slots[feature], next_coded) = (next_coded, next_coded + 1);
                    }
                    _ => {}
                }
            }
            next_dense += block.features.len() * usize::from(block.dense);
        }
        // A feature that no code has stays empty.
        for slot in slots.iter_mut().filter(|slot| **slot == usize::MAX) {
            (*slot, next_coded) = (next_coded, next_coded + 1);
        }
        next_dense = leading;
        let place = |block: &Outline| {
            let count = block.features.len();
            if block.dense {
                next_dense += count;
                return Place::Dense(next_dense - count);
            }
            let slot = |raw| kept(block, raw).map_or(next_coded, |feature| slots[feature]) as u32;
            Place::Coded((0..count).map(slot).collect())
        };
        let places = outlines.iter().map(place).collect();
        Self {
            dense,
            width: (next_coded + 1).next_multiple_of(4),
            slots,
            places,
        }
    }
}

/// One coded feature of each row.
#[derive(Default)]
struct Entries {
    slots: Vec<u32>,
    values: Vec<f64>,
}

/// Rows written out in packed order.
pub struct Packed {
    pub rows: usize,
    columns: usize,
    width: usize,
    dense: AlignedVec,
    entries: Vec<Entries>,
    used: usize,
}

impl Default for Packed {
    fn default() -> Self {
        Self {
            rows: 0,
            columns: 0,
            width: 0,
            dense: AlignedVec::zeros(0),
            entries: Vec::new(),
            used: 0,
        }
    }
}

impl Packed {
    /// Writes out the rows `order` of the blocks. `lead` fills the leading columns of a row.
    #[inline(always)]
    pub fn fill(
        &mut self,
        packing: &Packing,
        blocks: &[Block],
        order: &[u32],
        lead: impl Fn(usize, &mut [f64]),
    ) {
        if self.columns != packing.dense || self.dense.values().len() < order.len() * packing.dense
        {
            self.dense = AlignedVec::zeros(order.len() * packing.dense);
        }
        (self.rows, self.columns, self.width, self.used) =
            (order.len(), packing.dense, packing.width, 0);
        let lines = self
            .dense
            .values_mut()
            .chunks_exact_mut(packing.dense.max(1));
        for (line, &row) in lines.zip(order) {
            lead(row as usize, line);
        }
        self.add_blocks(packing, blocks, order);
    }

    fn add_blocks(&mut self, packing: &Packing, blocks: &[Block], order: &[u32]) {
        for (block, place) in blocks.iter().zip(&packing.places) {
            match (*block, place) {
                (Block::Dense { values, width }, &Place::Dense(first)) => {
                    self.widen(values, width, first, order)
                }
                (_, Place::Coded(slots)) => self.add_entries(block, slots, order),
                _ => panic!("a block is not of its packing's kind"),
            }
        }
    }

    fn widen(&mut self, values: &[f32], width: usize, first: usize, order: &[u32]) {
        // Loops of a known length unroll, and these are the widths of beliefs and returns.
        match width {
            4 => self.widen_rows(values, || 4, first, order),
            8 => self.widen_rows(values, || 8, first, order),
            16 => self.widen_rows(values, || 16, first, order),
            _ => self.widen_rows(values, || width, first, order),
        }
    }

    fn widen_rows(
        &mut self,
        values: &[f32],
        width: impl Fn() -> usize,
        first: usize,
        order: &[u32],
    ) {
        let lines = self.dense.values_mut().chunks_exact_mut(self.columns);
        with_simd!(simd => for (line, &row) in lines.zip(order) {
            let (out, start) = (&mut line[first..][..width()], row as usize * width());
            if start >= values.len() {
                out.fill(0.0);
                continue;
            }
            let (fours, rest) = values[start..][..width()].as_chunks();
            let (wide, wide_rest) = out.as_chunks_mut();
            for (wide, four) in wide.iter_mut().zip(fours) {
                *wide = simd.widen(four).array();
            }
            for (wide, value) in wide_rest.iter_mut().zip(rest) {
                *wide = f64::from(*value);
            }
        })
    }

    fn add_entries(&mut self, block: &Block, slots: &[u32], order: &[u32]) {
        let (codes, numbers) = match *block {
            Block::Indicator { codes, .. } => (codes, None),
            Block::Paired {
                codes,
                values,
                centre,
                ..
            } => (codes, Some((values, centre))),
            Block::Dense { .. } => panic!("a block is not of its packing's kind"),
        };
        let (depth, spare) = (1 + usize::from(numbers.is_some()), self.width as u32 - 1);
        for part in (0..depth).filter(|_| !codes.is_empty()) {
            if self.used == self.entries.len() {
                self.entries.push(Entries::default());
            }
            let entries = &mut self.entries[self.used];
            self.used += 1;
            entries.slots.clear();
            entries.values.clear();
            with_codes!(codes, codes => entries.slots.extend(order.iter().map(|&row| {
                codes.get(row as usize).map_or(spare, |code| slots[code.index() * depth + part])
            })));
            match numbers.filter(|_| part == 1) {
                None => entries.values.resize(order.len(), 1.0),
                Some((values, centre)) => entries.values.extend(
                    order
                        .iter()
                        .map(|&row| values.get(row as usize).map_or(0.0, |value| value - centre)),
                ),
            }
        }
    }

    /// Makes this `other` with each row times its weight.
    pub fn weigh(&mut self, other: &Self, weights: &[f64]) {
        if self.dense.values().len() < other.rows * other.columns {
            self.dense = AlignedVec::zeros(other.rows * other.columns);
        }
        (self.rows, self.columns, self.width, self.used) =
            (other.rows, other.columns, other.width, other.used);
        self.entries
            .resize_with(self.entries.len().max(other.used), Entries::default);
        let (weights, quads) = (&weights[..other.rows], (other.columns / 4).max(1));
        with_simd!(simd => {
            let lines = self.dense.runs_mut::<4>().chunks_exact_mut(quads);
            for ((out, line), weight) in lines.zip(other.dense.runs::<4>().chunks_exact(quads)).zip(weights) {
                for (out, four) in out.iter_mut().zip(line) {
                    *out = (simd.load(four) * simd.splat(*weight)).array();
                }
            }
        });
        for (out, entries) in self.entries.iter_mut().zip(other.coded()) {
            out.slots.clone_from(&entries.slots);
            out.values.clear();
            out.values.extend(
                entries
                    .values
                    .iter()
                    .zip(weights)
                    .map(|(value, weight)| value * weight),
            );
        }
    }

    fn coded(&self) -> &[Entries] {
        &self.entries[..self.used]
    }

    fn lines(&self, rows: Range<usize>) -> &[f64] {
        &self.dense.values()[rows.start * self.columns..rows.end * self.columns]
    }
}

/// leftᵀ·diag(weights)·right, for blocks whose raw features are their features.
pub fn product(left: &[Block], right: &[Block], rows: usize, weights: Option<&[f64]>) -> Matrix {
    let [of_left, of_right] = [left, right].map(|blocks| {
        let (all, mut first) = (Vec::from_iter(0..total_width(blocks) as i64), 0);
        let outline = |block: &Block| {
            first += block.width();
            Outline {
                dense: matches!(block, Block::Dense { .. }),
                features: &all[first - block.width()..first],
                first: 0,
            }
        };
        Packing::new(0, &Vec::from_iter(blocks.iter().map(outline)), all.len())
    });
    let (mut out, [mut a, mut b, mut weighted]) = (
        Matrix::zeros(of_left.width, of_right.width),
        <[Packed; 3]>::default(),
    );
    for first in (0..rows).step_by(1024) {
        let order = Vec::from_iter(first as u32..rows.min(first + 1024) as u32);
        a.fill(&of_left, left, &order, |_, _| ());
        b.fill(&of_right, right, &order, |_, _| ());
        if let Some(weights) = weights {
            weighted.weigh(&b, &weights[first..]);
        }
        add_product(
            &a,
            if weights.is_some() { &weighted } else { &b },
            &mut out.values,
        );
    }
    out.select(&of_left.slots, &of_right.slots)
}

/// `out += leftᵀ·right`, as [left.width, right.width].
pub fn add_product(left: &Packed, right: &Packed, out: &mut [f64]) {
    add_against_dense(left, right, 0..left.rows, out, right.width, false);
    for entries in right.coded() {
        let lines = left.lines(0..left.rows).chunks_exact(left.columns.max(1));
        for ((line, &slot), value) in lines.zip(&entries.slots).zip(&entries.values) {
            for (row, number) in out.chunks_exact_mut(right.width).zip(line) {
                row[slot as usize] += number * value;
            }
        }
        for own in left.coded() {
            add_coded(own, entries, 1.0, out, right.width);
        }
    }
}

/// Adds half of a symmetric product, where `left` is `right` with weights: see `symmetric_entry`.
pub fn add_square(left: &Packed, right: &Packed, out: &mut [f64]) {
    add_against_dense(left, right, 0..left.rows, out, right.width, true);
    for (index, own) in left.coded().iter().enumerate() {
        for (other, entries) in right.coded()[..=index].iter().enumerate() {
            add_coded(
                own,
                entries,
                if other == index { 0.5 } else { 1.0 },
                out,
                right.width,
            );
        }
    }
}

/// The entry (i, j) of a product that `add_square` has summed.
#[inline]
pub fn symmetric_entry(packing: &Packing, square: &[f64], i: usize, j: usize) -> f64 {
    let (low, high) = (i.min(j), i.max(j));
    let below = square[high * packing.width + low];
    if low < packing.dense {
        below
    } else {
        below + square[low * packing.width + high]
    }
}

fn add_coded(left: &Entries, right: &Entries, factor: f64, out: &mut [f64], stride: usize) {
    let (slots, values) = (
        left.slots.iter().zip(&right.slots),
        left.values.iter().zip(&right.values),
    );
    for ((&i, &j), (a, b)) in slots.zip(values) {
        out[i as usize * stride + j as usize] += factor * a * b;
    }
}

/// Adds all of `left` against the dense columns of `right`, over `rows`. With `lower`, dense
/// products above the diagonal may be left out.
pub fn add_against_dense(
    left: &Packed,
    right: &Packed,
    rows: Range<usize>,
    out: &mut [f64],
    stride: usize,
    lower: bool,
) {
    let (quads, stride) = (right.columns / 4, stride / 4);
    if quads == 0 {
        return;
    }
    for first in rows.clone().step_by(RUN) {
        let run = first..rows.end.min(first + RUN);
        let lines = [left.lines(run.clone()), right.lines(run.clone())];
        add_dense(lines, [left.columns / 4, quads, stride], out, lower);
        let (b, out) = (lines[1].as_chunks::<4>().0, out.as_chunks_mut::<4>().0);
        with_simd!(simd => for entries in left.coded() {
            let own = entries.slots[run.clone()].iter().zip(&entries.values[run.clone()]);
            for ((&slot, &value), line) in own.zip(b.chunks_exact(quads)) {
                for (total, four) in out[slot as usize * stride..][..quads].iter_mut().zip(line) {
                    *total = simd.load(four).mul_add(simd.splat(value), simd.load(total)).array();
                }
            }
        })
    }
}

/// `out += aᵀ·b`. `shape` has the widths of the three, in vectors.
fn add_dense(lines: [&[f64]; 2], shape: [usize; 3], out: &mut [f64], lower: bool) {
    #[cfg(target_arch = "x86_64")]
    if let Some(wide) = crate::simd::avx512::Avx512::detect() {
        return wide.add_product(lines, shape.map(|quads| 4 * quads), out, lower);
    }
    let (lines, out) = (lines.map(|own| own.as_chunks().0), out.as_chunks_mut().0);
    with_simd!(simd => for i in 0..shape[0] {
        let (needed, mut j) = (if lower { i + 1 } else { shape[1] }, 0);
        let out = &mut out[4 * i * shape[2]..];
        while j < needed {
            j += match needed - j {
                1 => add_panel::<_, 1>(simd, lines, shape, [i, j], out),
                // A third vector would push a running sum out of the registers.
                _ => add_panel::<_, 2>(simd, lines, shape, [i, j], out),
            };
        }
    })
}

/// Four columns of `a` against `N` vectors of `b`, summed in registers. Returns `N`.
#[inline(always)]
fn add_panel<S: Simd, const N: usize>(
    simd: S,
    [a, b]: [&[[f64; 4]]; 2],
    [a_quads, b_quads, stride]: [usize; 3],
    [i, j]: [usize; 2],
    out: &mut [[f64; 4]],
) -> usize {
    assert!(i < a_quads && j + N <= b_quads);
    let mut sums = [[simd.splat(0.0); N]; 4];
    for (a, b) in a.chunks_exact(a_quads).zip(b.chunks_exact(b_quads)) {
        let mut loaded = [simd.splat(0.0); N];
        for n in 0..N {
            loaded[n] = simd.load(&b[j + n]);
        }
        for (sums, factor) in sums.iter_mut().zip(&a[i]) {
            let factor = simd.splat(*factor);
            for n in 0..N {
                sums[n] = loaded[n].mul_add(factor, sums[n]);
            }
        }
    }
    for (k, sums) in sums.into_iter().enumerate() {
        for (sum, total) in sums.into_iter().zip(&mut out[k * stride + j..][..N]) {
            sum.add_to(total);
        }
    }
    N
}

/// `totals += factor·values`
#[inline]
pub fn add_scaled(totals: &mut [f64], factor: f64, values: &[f64]) {
    vectorised(
        #[inline(always)]
        || {
            totals
                .iter_mut()
                .zip(values)
                .for_each(|(total, value)| *total += factor * value)
        },
    )
}

/// `out[code] += weight·row`, as [codes, packed.width].
pub fn add_by_code(codes: Codes, weights: &[f64], packed: &Packed, out: &mut [f64]) {
    let (quads, stride) = (packed.columns / 4, packed.width);
    with_codes!(codes, codes => {
        let lines = packed.lines(0..packed.rows).as_chunks::<4>().0.chunks_exact(quads);
        with_simd!(simd => for ((code, weight), line) in codes.iter().zip(weights).zip(lines) {
            let totals = out[code.index() * stride..][..packed.columns].as_chunks_mut::<4>().0;
            for (total, four) in totals.iter_mut().zip(line) {
                *total = simd.load(four).mul_add(simd.splat(*weight), simd.load(total)).array();
            }
        });
        for entries in packed.coded() {
            let own = entries.slots.iter().zip(&entries.values);
            for ((code, weight), (&slot, value)) in codes.iter().zip(weights).zip(own) {
                out[code.index() * stride + slot as usize] += weight * value;
            }
        }
    })
}
