//! The two matrix products that take most of the time, in AVX-512 registers.
//!
//! Each entry is summed in the same order as with narrower vectors, so the bits are the same.
//!
//! SAFETY, for every block here: an `Avx512` comes only from `detect`, which proves that the
//! instructions exist. Every load and store is masked to a slice that has been checked.

use std::arch::x86_64::*;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    #[inline(always)]
    pub fn detect() -> Option<Self> {
        static FOUND: LazyLock<bool> =
            LazyLock::new(|| super::native().is_some() && is_x86_feature_detected!("avx512f"));
        FOUND.then_some(Self(()))
    }

    /// `out += aᵀ·b`, for rows whose widths are multiples of 4. With `lower`, entries more than three
    /// places above the diagonal are left out.
    pub fn add_product(self, rows: [&[f64]; 2], widths: [usize; 3], out: &mut [f64], lower: bool) {
        unsafe { add_product(rows, widths, out, lower) }
    }

    /// `out = rows·matrix`, where the matrix has `outputs` columns, a multiple of 16.
    pub fn transform(self, rows: &[f32], matrix: &[f32], outputs: usize, out: &mut [f32]) {
        unsafe { transform(rows, matrix, outputs, out) }
    }
}

#[target_feature(enable = "avx512f")]
fn add_product(rows: [&[f64]; 2], widths: [usize; 3], out: &mut [f64], lower: bool) {
    let [a_width, b_width, stride] = widths;
    for i in (0..a_width).step_by(4) {
        let (end, out) = (if lower { i + 4 } else { b_width }, &mut out[i * stride..]);
        let mut j = 0;
        while j < end {
            let place = [i, j, end];
            j += 8 * match (end - j).div_ceil(8) {
                1 => add_panel::<1>(rows, widths, place, out),
                2 => add_panel::<2>(rows, widths, place, out),
                3 | 6 => add_panel::<3>(rows, widths, place, out),
                5 => add_panel::<5>(rows, widths, place, out),
                _ => add_panel::<4>(rows, widths, place, out),
            };
        }
    }
}

/// Four columns of `a` from `i` against `N` vectors of `b` from `j`, short of `end`. Returns `N`.
#[inline]
#[target_feature(enable = "avx512f")]
fn add_panel<const N: usize>(
    [a, b]: [&[f64]; 2],
    [a_width, b_width, stride]: [usize; 3],
    [i, j, end]: [usize; 3],
    out: &mut [f64],
) -> usize {
    assert!(i + 4 <= a_width && j + 8 * N - 4 <= end && end <= b_width);
    let last = if j + 8 * N <= end { 0xff } else { 0x0f };
    let mask = |n: usize| if n + 1 < N { 0xff } else { last };
    let mut sums = [[_mm512_setzero_pd(); N]; 4];
    for (a, b) in a.chunks_exact(a_width).zip(b.chunks_exact(b_width)) {
        let mut loaded = [_mm512_setzero_pd(); N];
        for (n, loaded) in loaded.iter_mut().enumerate() {
            *loaded = unsafe { _mm512_maskz_loadu_pd(mask(n), b.as_ptr().add(j + 8 * n)) };
        }
        for (sums, factor) in sums.iter_mut().zip(&a[i..i + 4]) {
            let factor = _mm512_set1_pd(*factor);
            for n in 0..N {
                sums[n] = _mm512_fmadd_pd(loaded[n], factor, sums[n]);
            }
        }
    }
    for (k, sums) in sums.into_iter().enumerate() {
        let line = out[k * stride + j..k * stride + end].as_mut_ptr();
        for (n, sum) in sums.into_iter().enumerate() {
            unsafe {
                let total = _mm512_maskz_loadu_pd(mask(n), line.add(8 * n));
                _mm512_mask_storeu_pd(line.add(8 * n), mask(n), _mm512_add_pd(total, sum));
            }
        }
    }
    N
}

#[target_feature(enable = "avx512f")]
fn transform(rows: &[f32], matrix: &[f32], outputs: usize, out: &mut [f32]) {
    let (inputs, vectors) = (matrix.len() / outputs, outputs / 16);
    let (matrix, out) = (matrix.as_chunks().0, out.as_chunks_mut().0);
    // Enough sums are kept going at once to hide the latency of addition.
    if vectors.is_multiple_of(4) {
        for first in (0..vectors).step_by(4) {
            transform_columns::<4, 4>(rows, inputs, matrix, [first, vectors], out);
        }
    } else {
        for first in 0..vectors {
            transform_columns::<8, 1>(rows, inputs, matrix, [first, vectors], out);
        }
    }
}

/// `N` vectors of each output row from `first` on, for `M` rows at a time.
#[inline]
#[target_feature(enable = "avx512f")]
fn transform_columns<const M: usize, const N: usize>(
    rows: &[f32],
    inputs: usize,
    matrix: &[[f32; 16]],
    [first, vectors]: [usize; 2],
    out: &mut [[f32; 16]],
) {
    assert!(first + N <= vectors);
    for (rows, out) in rows.chunks(M * inputs).zip(out.chunks_mut(M * vectors)) {
        let (last, mut own) = (rows.len() / inputs - 1, [rows; M]);
        for (row, own) in own.iter_mut().enumerate() {
            *own = &rows[row.min(last) * inputs..][..inputs];
        }
        let mut sums = [[_mm512_setzero_ps(); N]; M];
        for (input, line) in (0..inputs).zip(matrix.chunks_exact(vectors)) {
            for (sums, row) in sums.iter_mut().zip(own) {
                let factor = _mm512_set1_ps(row[input]);
                for n in 0..N {
                    let loaded = unsafe { _mm512_loadu_ps(line[first + n].as_ptr()) };
                    sums[n] = _mm512_fmadd_ps(factor, loaded, sums[n]);
                }
            }
        }
        for (sums, out) in sums.into_iter().zip(out.chunks_exact_mut(vectors)) {
            for n in 0..N {
                unsafe { _mm512_storeu_ps(out[first + n].as_mut_ptr(), sums[n]) }
            }
        }
    }
}
