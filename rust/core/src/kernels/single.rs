//! Linear maps of rows, in single precision.

use crate::simd::octet::{Octets, Vector, WIDTH};
use crate::with_simd;

/// A matrix [inputs, outputs], whose outputs fill whole vectors.
///
/// Maps are padded to fixed sizes, and the padding is often most of them, so zeros are skipped.
pub struct Transform<'a> {
    matrix: &'a [f32],
    pub outputs: usize,
    /// The inputs that some output reads.
    lines: Vec<usize>,
    /// The places of up to two vectors of outputs, and their entries for those inputs.
    panels: Vec<(Vec<usize>, Vec<Vector>)>,
    /// The vectors of outputs that are in no panel.
    gaps: Vec<usize>,
}

/// Rows that share each load of the matrix. Their sums must fit the registers, with room to spare.
const ROWS: usize = 4;

impl<'a> Transform<'a> {
    pub fn new(matrix: &'a [f32], outputs: usize) -> Self {
        assert!(
            outputs.is_multiple_of(WIDTH),
            "outputs must fill whole vectors"
        );
        let (entries, vectors): (&[Vector], _) = (matrix.as_chunks().0, outputs / WIDTH);
        let is_set = |input: usize, place: usize| entries[input * vectors + place] != [0.0; WIDTH];
        let lines = (0..matrix.len() / outputs)
            .filter(|&input| (0..vectors).any(|place| is_set(input, place)));
        let lines = Vec::from_iter(lines);
        let used = Vec::from_iter(
            (0..vectors).filter(|&place| lines.iter().any(|&input| is_set(input, place))),
        );
        let panel = |places: &[usize]| {
            let mut packed = Vec::with_capacity(lines.len() * places.len());
            for input in &lines {
                packed.extend(places.iter().map(|place| entries[input * vectors + place]));
            }
            (places.to_vec(), packed)
        };
        let panels = used.chunks(2).map(panel).collect();
        Self {
            matrix,
            outputs,
            lines,
            panels,
            gaps: (0..vectors).filter(|place| !used.contains(place)).collect(),
        }
    }

    pub fn inputs(&self) -> usize {
        self.matrix.len() / self.outputs
    }

    /// `out = rows·matrix`
    pub fn apply(&self, rows: &[f32], out: &mut [f32]) {
        #[cfg(target_arch = "x86_64")]
        if let Some(wide) = crate::simd::avx512::Avx512::detect()
            && self.outputs.is_multiple_of(2 * WIDTH)
            && 2 * self.lines.len() > self.inputs()
        {
            return wide.transform(rows, self.matrix, self.outputs, out);
        }
        let (inputs, vectors) = (self.inputs(), self.outputs / WIDTH);
        let out = &mut out.as_chunks_mut().0[..rows.len() / inputs * vectors];
        let (lines, panels) = (&self.lines[..], &self.panels);
        with_simd!(simd => for (rows, out) in rows.chunks(ROWS * inputs).zip(out.chunks_mut(ROWS * vectors)) {
            let last = rows.len() - inputs;
            let row = |row: usize| &rows[last.min(row * inputs)..][..inputs];
            let rows = [row(0), row(1), row(2), row(3)];
            for place in &self.gaps {
                out.iter_mut().skip(*place).step_by(vectors).for_each(|out| *out = [0.0; WIDTH]);
            }
            for (places, packed) in panels {
                match places[..] {
                    [a] => panel(simd, rows, (lines, packed), ([a], vectors), out),
                    _ => panel(simd, rows, (lines, packed), ([places[0], places[1]], vectors), out),
                }
            }
        })
    }
}

/// Fills the vectors at `places` of each row's outputs. `packed` has their entries for the inputs
/// that `lines` lists.
#[inline(always)]
fn panel<S: Octets, const N: usize>(
    simd: S,
    rows: [&[f32]; ROWS],
    (lines, packed): (&[usize], &[Vector]),
    (places, vectors): ([usize; N], usize),
    out: &mut [Vector],
) {
    let mut sums = [[simd.repeat(0.0); N]; ROWS];
    for (&input, line) in lines.iter().zip(packed.as_chunks::<N>().0) {
        for (sums, row) in sums.iter_mut().zip(rows) {
            for n in 0..N {
                sums[n] = simd.add_scaled(sums[n], row[input], simd.read(&line[n]));
            }
        }
    }
    for (row, sums) in sums.into_iter().enumerate() {
        if let Some(out) = out.get_mut(row * vectors..(row + 1) * vectors) {
            for n in 0..N {
                out[places[n]] = simd.values(sums[n]);
            }
        }
    }
}
