//! The values of a wide observation, as 32-bit floats with NaN for a gap.

use multiversion::multiversion;

/// A far outlier must not pass for an infinity, nor overflow when it is standardised.
const LARGEST: f64 = (1u128 << 64) as f64;

pub struct NumberChunk<'a> {
    pub values: &'a [f64],
    /// If there are nulls: a bit for each row that is not one, and the place of the first row's.
    pub validity: Option<(&'a [u8], usize)>,
}

/// `(value - offset) / unit` for each row. It is infinite only where the value is.
#[multiversion(targets("x86_64+avx2"))]
pub fn narrow(column: &[NumberChunk<'_>], offset: f64, unit: f64, out: &mut [f32]) {
    let mut start = 0;
    for chunk in column {
        let out = &mut out[start..][..chunk.values.len()];
        start += out.len();
        for (slot, &value) in out.iter_mut().zip(chunk.values) {
            let bounded = ((value - offset) / unit).clamp(-LARGEST, LARGEST);
            *slot = if value.is_finite() { bounded } else { value } as f32;
        }
        if let Some((bits, first)) = chunk.validity {
            for (row, slot) in (first..).zip(out) {
                let gap = u32::from(bits[row / 8] >> (row % 8) & 1 == 0).wrapping_neg();
                *slot = f32::from_bits(slot.to_bits() & !gap | f32::NAN.to_bits() & gap);
            }
        }
    }
}
