//! A few directions of an observation of many columns.

use std::array::from_fn;

use super::{Column, Features};
use crate::data::tile::{Rows, Tile};
use crate::kernels::single::Transform;
use crate::simd::octet::{Octets, Vector, WIDTH, scaled_sum};
use crate::simd::prefetch;
use crate::with_simd;

/// The directions that a row is reduced to.
pub const DIRECTIONS: usize = 16;
/// Squares stop growing here, so that no row has much leverage.
const LARGEST_SQUARE: f32 = 9.0;
/// Rows that are written out at a time.
const RUN: usize = 32;

/// The map is linear in each value's clipped z-score, its square, a flag for a gap, and an indicator
/// for each listed level.
pub struct Columns<'a> {
    /// The shard's [rows, values], with NaN for a gap.
    pub values: &'a [f32],
    width: usize,
    parts: usize,
    /// For each vector of values: centres, scales, and the least and the greatest z.
    lines: Vec<[Vector; 4]>,
    /// [1 or 3 × values, folds × `DIRECTIONS`]. An episode takes the directions of its own fold.
    pub map: Transform<'a>,
    /// What each level adds to the outputs, and then what every row does.
    pub additions: &'a [f32],
    levels: Vec<Levels>,
}

/// One value's levels, in a table so sparse that a search seldom has to branch.
struct Levels {
    place: usize,
    shift: u32,
    /// Each has a pattern of bits and its level.
    slots: Vec<Option<(u32, u32)>>,
}

impl Levels {
    fn new(place: usize, keys: &[f32], first: usize) -> Self {
        let size = (16 * keys.len()).next_power_of_two();
        let mut levels = Self {
            place,
            shift: 64 - size.ilog2(),
            slots: vec![None; size],
        };
        for (level, key) in (first as u32..).zip(keys) {
            let slot = levels.slot(bits(*key));
            levels.slots[slot] = Some((bits(*key), level));
        }
        levels
    }

    /// Finds the slot that has these bits, or that would get them.
    #[inline(always)]
    fn slot(&self, bits: u32) -> usize {
        let mut slot = (u64::from(bits).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> self.shift) as usize;
        while self.slots[slot].is_some_and(|(own, _)| own != bits) {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }
}

impl<'a> Columns<'a> {
    /// `lines` is [4, values]. Level i is where the value at `places[i]` equals `keys[i]`. The places must be in order.
    pub fn new(
        values: &'a [f32],
        lines: &'a [f32],
        map: Transform<'a>,
        additions: &'a [f32],
        (places, keys): (&[i64], &[f32]),
    ) -> Self {
        let mut first = 0;
        let of_place = |same: &[i64]| {
            first += same.len();
            Levels::new(
                same[0] as usize,
                &keys[first - same.len()..first],
                first - same.len(),
            )
        };
        let levels = places.chunk_by(i64::eq).map(of_place).collect();
        let width = lines.len() / 4;
        let vectors = |first: usize| {
            from_fn(|line| from_fn(|j| lines[line * width + (first + j).min(width - 1)]))
        };
        Self {
            values,
            width,
            parts: map.inputs() / width,
            lines: (0..width).step_by(WIDTH).map(vectors).collect(),
            map,
            additions,
            levels,
        }
    }

    /// Whole vectors are read and written, and what spills over is overwritten or left behind.
    #[inline(always)]
    fn write_out(&self, simd: impl Octets, rows: &[f32], count: usize, out: &mut [f32]) {
        let (width, inputs) = (self.width, self.map.inputs());
        let [zero, one, largest] = [
            simd.repeat(0.0),
            simd.repeat(1.0),
            simd.repeat(LARGEST_SQUARE),
        ];
        for row in 0..count {
            for part in 0..self.parts {
                let values = rows[row * width..].as_chunks().0;
                let out = out[row * inputs + part * width..].as_chunks_mut().0;
                for ((out, values), [centre, scale, least, greatest]) in
                    out.iter_mut().zip(values).zip(&self.lines)
                {
                    let values = simd.read(values);
                    let z =
                        simd.multiply(simd.subtract(values, simd.read(centre)), simd.read(scale));
                    let z = simd.clamp(z, [simd.read(least), simd.read(greatest)]);
                    *out = simd.values(simd.if_gap(
                        values,
                        match part {
                            0 => [zero, z],
                            1 => [zero, simd.clamp(simd.multiply(z, z), [zero, largest])],
                            _ => [one, zero],
                        },
                    ));
                }
            }
        }
    }
}

/// Adding 0 makes −0 the same as 0.
fn bits(value: f32) -> u32 {
    (value + 0.0).to_bits()
}

impl Features for Columns<'_> {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let (width, folds) = (self.width, self.map.outputs / DIRECTIONS);
        let additions = self.additions.as_chunks::<DIRECTIONS>().0;
        let out = out[0]
            .numbers_for(tile, DIRECTIONS)
            .as_chunks_mut::<DIRECTIONS>()
            .0;
        let [mut values, mut inputs, mut outputs] =
            [width, self.map.inputs(), self.map.outputs].map(|size| vec![0.0; RUN * size + WIDTH]);
        let mut runs = tile
            .window()
            .flat_map(|step| tile.runs(step, RUN))
            .peekable();
        let own = |rows: &Rows| &self.values[rows.place.start * width..rows.place.end * width];
        while let Some(rows) = runs.next() {
            let count = rows.count();
            values[..count * width].copy_from_slice(own(&rows));
            prefetch(runs.peek().map_or(&[], own));
            with_simd!(simd => self.write_out(simd, &values, count, &mut inputs));
            self.map.apply(
                &inputs[..count * self.map.inputs()],
                &mut outputs[..count * self.map.outputs],
            );
            let (out, mapped) = (
                &mut out[tile.room(rows.step)][rows.within.clone()],
                outputs.as_chunks::<DIRECTIONS>().0,
            );
            let mut fold = [0; RUN];
            for (fold, hash) in fold
                .iter_mut()
                .zip(&tile.hashes()[rows.within])
                .filter(|_| folds > 1)
            {
                *fold = (hash % folds as u64) as usize;
            }
            with_simd!(simd => {
                for (row, (out, fold)) in out.iter_mut().zip(&fold).enumerate() {
                    *out = scaled_sum(simd, &mapped[row * folds + fold], 1.0, &additions[additions.len() - folds + fold]);
                }
                for levels in &self.levels {
                    for (row, (out, fold)) in out.iter_mut().zip(&fold).enumerate() {
                        if let Some((_, level)) = levels.slots[levels.slot(bits(values[row * width + levels.place]))] {
                            *out = scaled_sum(simd, out, 1.0, &additions[level as usize * folds + fold]);
                        }
                    }
                }
            });
        }
    }
}
