//! Products of row-major `f32` matrices with vectors, summed in `f64`.

use super::aligned::Aligned;
use super::lookup::{TILE, runs, runs_mut};
use crate::simd::{Quad, Simd, transpose};
use crate::with_simd;

/// With four lanes each entry is spread over a register, which is free only from an `f64` in
/// memory. So this many entries at a time are widened first.
const WIDENED: usize = 1024;

/// Calls `kernel(first row, rows)` for runs of rows; false if a run of four is too long.
fn widened(matrix: &[f32], width: usize, mut kernel: impl FnMut(usize, &[f64])) -> bool {
    let rows = WIDENED / width / 4 * 4;
    if rows == 0 {
        return false;
    }
    let mut buffer = Aligned([0.0; WIDENED]);
    for (index, narrow) in matrix.chunks(rows * width).enumerate() {
        let ((fours, rest), wide) = (narrow.as_chunks(), &mut buffer.0[..narrow.len()]);
        let (wide_fours, wide_rest) = wide.as_chunks_mut();
        with_simd!(simd => for (wide, four) in wide_fours.iter_mut().zip(fours) {
            simd.prefetch(four, 4 * WIDENED * size_of::<f32>());
            *wide = simd.widen(four).array();
        });
        wide_rest
            .iter_mut()
            .zip(rest)
            .for_each(|(wide, value)| *wide = f64::from(*value));
        kernel(index * rows, wide);
    }
    true
}

trait Entry: Copy + Into<f64> {
    fn load<S: Simd>(simd: S, four: &[Self; 4]) -> S::Quad;
}

impl Entry for f32 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, four: &[f32; 4]) -> S::Quad {
        simd.prefetch(four, 4 * TILE * size_of::<[f32; 4]>());
        simd.widen(four)
    }
}

impl Entry for f64 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, four: &[f64; 4]) -> S::Quad {
        simd.load(four)
    }
}

/// `out += matrix·coefficients`, with a row of `out` for each row of the matrix.
pub fn multiply<const L: usize>(matrix: &[f32], coefficients: &[[f64; L]], out: &mut [[f64; L]]) {
    // Eight running sums keep both multipliers busy.
    match L {
        1 => multiply_rows(matrix, coefficients, out),
        4 => multiply_lanes::<L, 8>(matrix, coefficients, out),
        _ => multiply_lanes::<L, 4>(matrix, coefficients, out),
    }
}

fn multiply_lanes<const L: usize, const ROWS: usize>(
    matrix: &[f32],
    coefficients: &[[f64; L]],
    out: &mut [[f64; L]],
) {
    let width = coefficients.len();
    let (whole, rest) = out[..matrix.len() / width].as_chunks_mut::<ROWS>();
    with_simd!(simd => {
        for (rows, out) in matrix.chunks_exact(ROWS * width).zip(whole.iter_mut()) {
            multiply_some(simd, rows, coefficients, out);
        }
        for (row, out) in matrix[ROWS * width * whole.len()..].chunks_exact(width).zip(rest) {
            multiply_some(simd, row, coefficients, std::array::from_mut(out));
        }
    })
}

#[inline(always)]
fn multiply_some<S: Simd, const L: usize, const ROWS: usize>(
    simd: S,
    matrix: &[f32],
    coefficients: &[[f64; L]],
    out: &mut [[f64; L]; ROWS],
) {
    let (width, mut sums) = (coefficients.len(), [[simd.splat(0.0); 2]; ROWS]);
    let mut rows = [&matrix[..width]; ROWS];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &matrix[index * width..][..width];
    }
    for (column, quads) in (0..width).zip(coefficients) {
        for index in 0..ROWS {
            let value = simd.widen(&[rows[index][column]; 4]);
            for (sum, quad) in sums[index].iter_mut().zip(quads.as_chunks().0) {
                *sum = simd.load(quad).mul_add(value, *sum);
            }
        }
    }
    for index in 0..ROWS {
        for (sum, out) in sums[index].iter().zip(out[index].as_chunks_mut().0) {
            sum.add_to(out);
        }
    }
}

fn multiply_rows<const L: usize>(matrix: &[f32], coefficients: &[[f64; L]], out: &mut [[f64; L]]) {
    let width = coefficients.len();
    let (fours, rest) = out[..matrix.len() / width].as_chunks_mut::<4>();
    with_simd!(simd => {
        // Four rows at once hide the latency of addition.
        for (rows, out) in matrix.chunks_exact(4 * width).zip(fours.iter_mut()) {
            let (early, late) = rows.split_at(2 * width);
            let ((a, b), (c, d)) = (early.split_at(width), late.split_at(width));
            multiply_four(simd, [a, b, c, d], coefficients, out);
        }
        for (row, out) in matrix[4 * width * fours.len()..].chunks_exact(width).zip(rest) {
            let mut copies = [*out; 4];
            multiply_four(simd, [row; 4], coefficients, &mut copies);
            *out = copies[0];
        }
    })
}

#[inline(always)]
fn multiply_four<S: Simd, const L: usize>(
    simd: S,
    rows: [&[f32]; 4],
    coefficients: &[[f64; L]],
    out: &mut [[f64; L]; 4],
) {
    let width = coefficients.len();
    let rows = [
        &rows[0][..width],
        &rows[1][..width],
        &rows[2][..width],
        &rows[3][..width],
    ];
    let mut sums = [simd.splat(0.0); 4];
    for (group, four) in (0..width / 4).zip(runs(coefficients)) {
        for (sum, row) in sums.iter_mut().zip(rows) {
            *sum = simd
                .load(four)
                .mul_add(f32::load(simd, &row.as_chunks().0[group]), *sum);
        }
    }
    let [a, b, c, d] = transpose(sums);
    let mut total = (a + b) + (c + d);
    for column in width / 4 * 4..width {
        let [a, b, c, d] = [
            rows[0][column],
            rows[1][column],
            rows[2][column],
            rows[3][column],
        ];
        let values = simd.load(&[a.into(), b.into(), c.into(), d.into()]);
        total = total + simd.splat(coefficients[column][0]) * values;
    }
    total.add_to(&mut runs_mut(out)[0]);
}

/// `totals += matrixᵀ·vector`, with a row of `vector` for each row of the matrix.
pub fn multiply_transposed<const L: usize>(
    matrix: &[f32],
    vector: &[[f64; L]],
    totals: &mut [[f64; L]],
) {
    let width = totals.len();
    if L == 1
        || !widened(matrix, width, |first, rows| {
            add_rows(rows, &vector[first..], totals)
        })
    {
        add_rows(matrix, vector, totals);
    }
}

fn add_rows<E: Entry, const L: usize>(matrix: &[E], vector: &[[f64; L]], totals: &mut [[f64; L]]) {
    let (width, vector) = (totals.len(), &vector[..matrix.len() / totals.len()]);
    with_simd!(simd => {
        let mut done = 0;
        while done + 32 / L <= width {
            done += add_columns::<_, E, L, 8>(simd, matrix, vector, done, totals);
        }
        if done + 16 / L <= width {
            done += add_columns::<_, E, L, 4>(simd, matrix, vector, done, totals);
        }
        if done + 8 / L <= width {
            done += add_columns::<_, E, L, 2>(simd, matrix, vector, done, totals);
        }
        if done + 4 / L <= width {
            done += add_columns::<_, E, L, 1>(simd, matrix, vector, done, totals);
        }
        for (column, total) in totals.iter_mut().enumerate().skip(done) {
            let rows = matrix.chunks_exact(width).zip(vector);
            total[0] += rows.map(|(row, entry)| entry[0] * row[column].into()).sum::<f64>();
        }
    })
}

/// Sums as many columns from `first` on as `N` registers hold, and returns their number.
#[inline(always)]
fn add_columns<S: Simd, E: Entry, const L: usize, const N: usize>(
    simd: S,
    matrix: &[E],
    vector: &[[f64; L]],
    first: usize,
    totals: &mut [[f64; L]],
) -> usize {
    let (columns, mut sums) = (4 * N / L, [simd.splat(0.0); N]);
    for (row, entry) in matrix.chunks_exact(totals.len()).zip(vector) {
        let row = &row[first..first + columns];
        for (k, sum) in sums.iter_mut().enumerate() {
            *sum = *sum
                + if L == 4 {
                    simd.load(&entry.as_chunks().0[0]) * simd.splat(row[k].into())
                } else {
                    simd.splat(entry[0]) * E::load(simd, &row.as_chunks().0[k])
                };
        }
    }
    for (sum, total) in sums.into_iter().zip(runs_mut(&mut totals[first..])) {
        sum.add_to(total);
    }
    columns
}
