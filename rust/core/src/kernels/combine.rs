//! Linear functions of rows that are stored by column. Each row picks its own set of slopes.

use crate::simd::{Quad, Simd};
use crate::with_simd;

/// Rows at a time, whose values should stay in the first-level cache.
const RUN: usize = 32;
/// Rows whose sums are formed side by side, so that none waits for its last addition.
const ABREAST: usize = 8;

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
        let (rows, mut values, mut sets) =
            (columns[0].len(), vec![[0.0; RUN]; self.columns], [0; RUN]);
        with_simd!(simd => for first in (0..rows).step_by(RUN) {
            let count = RUN.min(rows - first);
            for (values, column) in values.iter_mut().zip(columns) {
                for (value, own) in values.iter_mut().zip(&column[first..][..count]) {
                    *value = f64::from(*own);
                }
            }
            for (set, own) in sets.iter_mut().zip(set_of_row.map_or(&[][..], |all| &all[first..])) {
                *set = *own as usize;
            }
            let by_quad = self.quads.chunks_exact(self.sets * self.columns);
            for (slopes, out) in by_quad.zip(out.chunks_mut(4 * rows)) {
                let sums = run_sums(simd, &values, slopes, &sets);
                for (lane, out) in out.chunks_exact_mut(rows).enumerate() {
                    for (out, sums) in out[first..][..count].iter_mut().zip(&sums) {
                        *out = sums[lane % 4];
                    }
                }
            }
        })
    }
}

#[inline(always)]
fn run_sums<S: Simd>(
    simd: S,
    values: &[[f64; RUN]],
    slopes: &[[f64; 4]],
    sets: &[usize; RUN],
) -> [[f64; 4]; RUN] {
    let mut found = [[0.0; 4]; RUN];
    for first in (0..RUN).step_by(ABREAST) {
        let (mut sums, mut own) = ([simd.splat(0.0); ABREAST], [slopes; ABREAST]);
        for row in 0..ABREAST {
            own[row] = &slopes[sets[first + row] * values.len()..][..values.len()];
        }
        for (column, values) in values.iter().enumerate() {
            for row in 0..ABREAST {
                sums[row] = simd
                    .splat(values[first + row])
                    .mul_add(simd.load(&own[row][column]), sums[row]);
            }
        }
        for row in 0..ABREAST {
            found[first + row] = sums[row].array();
        }
    }
    found
}
