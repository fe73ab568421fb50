//! Linear functions of rows that are stored by column. Each row picks its own set of slopes.

use crate::simd::{Quad, Simd};
use crate::with_simd;

/// Rows at a time, whose values should stay in the first-level cache.
const RUN: usize = 32;
/// Sums that are formed side by side, so that none waits for its last addition.
const ABREAST: usize = 8;
/// There are more columns than the processor follows unaided, so each is asked for in advance.
const BYTES_AHEAD: usize = 4 * RUN * size_of::<f32>();

/// The slopes of some functions, in a few sets.
pub struct Slopes {
    /// [quads of outputs, sets, columns]
    quads: Vec<[f64; 4]>,
    sets: usize,
    columns: usize,
}

impl Slopes {
    /// `slopes` is [columns, sets, outputs].
    pub fn new(slopes: &[f64], [columns, sets, outputs]: [usize; 3]) -> Self {
        let mut quads = vec![[0.0; 4]; outputs.div_ceil(4) * sets * columns];
        for (line, slopes) in slopes.chunks_exact(outputs).enumerate() {
            let (column, set) = (line / sets, line % sets);
            for (quad, slopes) in slopes.chunks(4).enumerate() {
                quads[(quad * sets + set) * columns + column][..slopes.len()]
                    .copy_from_slice(slopes);
            }
        }
        Self {
            quads,
            sets,
            columns,
        }
    }

    /// Fills `out` [outputs, rows]. Without `set_of_row`, every row takes the first set.
    pub fn apply(&self, columns: &[&[f32]], set_of_row: Option<&[i64]>, out: &mut [f64]) {
        let (rows, mut values) = (columns[0].len(), vec![[0.0; RUN]; self.columns]);
        with_simd!(simd => for first in (0..rows).step_by(RUN) {
            let count = RUN.min(rows - first);
            for (values, column) in values.iter_mut().zip(columns) {
                simd.prefetch(&column[first], BYTES_AHEAD);
                simd.prefetch(&column[first], BYTES_AHEAD + 64);
                widen(simd, &column[first..][..count], values);
            }
            let by_quad = self.quads.chunks_exact(self.sets * self.columns);
            for (slopes, out) in by_quad.zip(out.chunks_mut(4 * rows)) {
                let sums = set_of_row.map(|sets| by_row(simd, &values, slopes, &sets[first..][..count]));
                for (lane, out) in out.chunks_exact_mut(rows).enumerate() {
                    let (lane, out) = (lane % 4, &mut out[first..][..count]);
                    match &sums {
                        Some(sums) => out.iter_mut().zip(sums).for_each(|(out, sums)| *out = sums[lane]),
                        None => out.copy_from_slice(&alike(simd, &values, slopes, lane).as_flattened()[..count]),
                    }
                }
            }
        })
    }
}

#[inline(always)]
fn widen<S: Simd>(simd: S, singles: &[f32], out: &mut [f64; RUN]) {
    let Some(whole) = singles.first_chunk::<RUN>() else {
        return out
            .iter_mut()
            .zip(singles)
            .for_each(|(out, single)| *out = f64::from(*single));
    };
    for (out, singles) in out.as_chunks_mut().0.iter_mut().zip(whole.as_chunks().0) {
        *out = simd.widen(singles).array();
    }
}

/// Gives one output for rows that share their slopes.
#[inline(always)]
fn alike<S: Simd>(
    simd: S,
    values: &[[f64; RUN]],
    slopes: &[[f64; 4]],
    lane: usize,
) -> [[f64; 4]; RUN / 4] {
    let (mut sums, mut found) = ([simd.splat(0.0); RUN / 4], [[0.0; 4]; RUN / 4]);
    for (values, slopes) in values.iter().zip(slopes) {
        for (sum, values) in sums.iter_mut().zip(values.as_chunks().0) {
            *sum = simd.load(values).mul_add(simd.splat(slopes[lane]), *sum);
        }
    }
    for (found, sum) in found.iter_mut().zip(sums) {
        *found = sum.array();
    }
    found
}

/// Gives four outputs for each row, by the slopes of its own set.
#[inline(always)]
fn by_row<S: Simd>(
    simd: S,
    values: &[[f64; RUN]],
    slopes: &[[f64; 4]],
    sets: &[i64],
) -> [[f64; 4]; RUN] {
    let mut found = [[0.0; 4]; RUN];
    for first in (0..RUN).step_by(ABREAST) {
        let (mut sums, mut own) = ([simd.splat(0.0); ABREAST], [slopes; ABREAST]);
        for (row, own) in own.iter_mut().enumerate() {
            let set = sets.get(first + row).map_or(0, |set| *set as usize);
            *own = &slopes[set * values.len()..][..values.len()];
        }
        for (column, values) in values.iter().enumerate() {
            for row in 0..ABREAST {
                sums[row] = simd
                    .splat(values[first + row])
                    .mul_add(simd.load(&own[row][column]), sums[row]);
            }
        }
        for (found, sum) in found[first..].iter_mut().zip(sums) {
            *found = sum.array();
        }
    }
    found
}
