//! Linear maps of rows, in single precision.

use crate::simd::octet::{Octets, Vector, WIDTH};
use crate::with_simd;

/// A matrix [inputs, outputs], whose outputs fill whole vectors.
#[derive(Clone, Copy)]
pub struct Transform<'a> {
    pub matrix: &'a [f32],
    pub outputs: usize,
}

/// Rows that share each load of the matrix.
const ROWS: usize = 4;

impl Transform<'_> {
    pub fn inputs(&self) -> usize {
        self.matrix.len() / self.outputs
    }

    /// `out = rows·matrix`
    pub fn apply(&self, rows: &[f32], out: &mut [f32]) {
        assert!(
            self.outputs.is_multiple_of(WIDTH),
            "outputs must fill whole vectors"
        );
        #[cfg(target_arch = "x86_64")]
        if let Some(wide) = crate::simd::avx512::Avx512::detect()
            && self.outputs.is_multiple_of(2 * WIDTH)
        {
            return wide.transform(rows, self.matrix, self.outputs, out);
        }
        let (inputs, vectors) = (self.inputs(), self.outputs / WIDTH);
        let (matrix, out) = (self.matrix.as_chunks().0, out.as_chunks_mut().0);
        with_simd!(simd => for (rows, out) in rows.chunks(ROWS * inputs).zip(out.chunks_mut(ROWS * vectors)) {
            let (last, mut first) = (rows.len() / inputs - 1, 0);
            let rows = [0, 1, 2, 3].map(|row: usize| &rows[row.min(last) * inputs..][..inputs]);
            while first < vectors {
                first += match vectors - first {
                    1 => panel::<_, 1>(simd, rows, matrix, [first, vectors], out),
                    2 | 4 => panel::<_, 2>(simd, rows, matrix, [first, vectors], out),
                    _ => panel::<_, 3>(simd, rows, matrix, [first, vectors], out),
                };
            }
        })
    }
}

#[inline(always)]
fn panel<S: Octets, const N: usize>(
    simd: S,
    [a, b, c, d]: [&[f32]; ROWS],
    matrix: &[Vector],
    [first, vectors]: [usize; 2],
    out: &mut [Vector],
) -> usize {
    assert!(first + N <= vectors);
    let mut sums = [[simd.repeat(0.0); N]; ROWS];
    for ((((line, a), b), c), d) in matrix.chunks_exact(vectors).zip(a).zip(b).zip(c).zip(d) {
        for (sums, factor) in sums.iter_mut().zip([a, b, c, d]) {
            for n in 0..N {
                sums[n] = simd.add_scaled(sums[n], *factor, simd.read(&line[first + n]));
            }
        }
    }
    for (sums, out) in sums.into_iter().zip(out.chunks_exact_mut(vectors)) {
        for n in 0..N {
            out[first + n] = simd.values(sums[n]);
        }
    }
    N
}
