//! A few directions of an observation of many columns.

use rustc_hash::FxHashMap;

use super::{Column, Features};
use crate::data::tile::Tile;
use crate::kernels::single::Transform;
use crate::simd::vectorised;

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
    /// [4, values]: centres, scales, and the least and the greatest z.
    pub lines: &'a [f32],
    /// [1 or 3 × values, folds × `DIRECTIONS`]. An episode takes the directions of its own fold.
    pub map: Transform<'a>,
    /// What each level adds to the outputs, and then what every row does.
    pub additions: &'a [f32],
    /// For each value that has levels: its place, and the level of each pattern of bits.
    levels: Vec<(usize, FxHashMap<u32, usize>)>,
}

impl<'a> Columns<'a> {
    /// Level i is where the value at `places[i]` equals `keys[i]`. The places must be in order.
    pub fn new(
        values: &'a [f32],
        lines: &'a [f32],
        map: Transform<'a>,
        additions: &'a [f32],
        (places, keys): (&[i64], &[f32]),
    ) -> Self {
        let mut levels: Vec<(usize, FxHashMap<u32, usize>)> = Vec::new();
        for (level, (&place, key)) in places.iter().zip(keys).enumerate() {
            if levels
                .last()
                .is_none_or(|(last, _)| *last != place as usize)
            {
                levels.push((place as usize, FxHashMap::default()));
            }
            levels
                .last_mut()
                .expect("one was just added")
                .1
                .insert(bits(*key), level);
        }
        Self {
            values,
            lines,
            map,
            additions,
            levels,
        }
    }

    #[inline(always)]
    fn write_out(&self, rows: &[f32], out: &mut [f32]) {
        let width = self.lines.len() / 4;
        let [centre, scale, least, greatest] =
            [0, 1, 2, 3].map(|line| &self.lines[line * width..][..width]);
        for (row, out) in rows
            .chunks_exact(width)
            .zip(out.chunks_exact_mut(self.map.inputs()))
        {
            let (scores, rest) = out.split_at_mut(width);
            for j in 0..width {
                let z = (row[j] - centre[j]) * scale[j];
                let z = if z < least[j] { least[j] } else { z };
                let z = if z > greatest[j] { greatest[j] } else { z };
                scores[j] = if row[j].is_nan() { 0.0 } else { z };
            }
            if !rest.is_empty() {
                let (squares, gaps) = rest.split_at_mut(width);
                let gaps = &mut gaps[..width];
                for j in 0..width {
                    let square = scores[j] * scores[j];
                    squares[j] = if square < LARGEST_SQUARE {
                        square
                    } else {
                        LARGEST_SQUARE
                    };
                    gaps[j] = f32::from(row[j].is_nan());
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
        let (width, folds) = (self.lines.len() / 4, self.map.outputs / DIRECTIONS);
        let additions = self.additions.as_chunks::<DIRECTIONS>().0;
        let out = out[0]
            .numbers_for(tile, DIRECTIONS)
            .as_chunks_mut::<DIRECTIONS>()
            .0;
        let (mut inputs, mut outputs) = (
            vec![0.0; RUN * self.map.inputs()],
            vec![0.0; RUN * self.map.outputs],
        );
        for step in tile.window() {
            for rows in tile.runs(step, RUN) {
                let (values, count) = (
                    &self.values[rows.place.start * width..rows.place.end * width],
                    rows.count(),
                );
                vectorised(
                    #[inline(always)]
                    || self.write_out(values, &mut inputs),
                );
                self.map.apply(
                    &inputs[..count * self.map.inputs()],
                    &mut outputs[..count * self.map.outputs],
                );
                let own = out[tile.room(step)][rows.within.clone()]
                    .iter_mut()
                    .zip(&tile.hashes()[rows.within]);
                for (row, (out, hash)) in own.enumerate() {
                    let fold = if folds == 1 {
                        0
                    } else {
                        (hash % folds as u64) as usize
                    };
                    let mut sums = outputs.as_chunks::<DIRECTIONS>().0[row * folds + fold];
                    let found = self.levels.iter().filter_map(|(place, levels)| {
                        levels.get(&bits(values[row * width + place]))
                    });
                    for level in found.copied().chain([additions.len() / folds - 1]) {
                        sums.iter_mut()
                            .zip(&additions[level * folds + fold])
                            .for_each(|(sum, more)| *sum += more);
                    }
                    *out = sums;
                }
            }
        }
    }
}
