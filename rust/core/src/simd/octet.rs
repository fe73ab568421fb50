//! Eight single-precision numbers in one register.

use std::array::from_fn;

use crate::simd::Portable;

pub const WIDTH: usize = 8;
pub type Vector = [f32; WIDTH];

/// Operations that are available wherever the implementing token is.
pub trait Octets: Copy {
    type Octet: Copy;

    fn read(self, values: &Vector) -> Self::Octet;
    fn repeat(self, value: f32) -> Self::Octet;
    fn values(self, octet: Self::Octet) -> Vector;
    fn add(self, left: Self::Octet, right: Self::Octet) -> Self::Octet;
    fn subtract(self, left: Self::Octet, right: Self::Octet) -> Self::Octet;
    fn multiply(self, left: Self::Octet, right: Self::Octet) -> Self::Octet;
    /// Brings values within two bounds. NaN becomes the lower one.
    fn clamp(self, values: Self::Octet, bounds: [Self::Octet; 2]) -> Self::Octet;
    /// Takes from the first choice where `values` has NaN, and elsewhere from the second.
    fn if_gap(self, values: Self::Octet, choices: [Self::Octet; 2]) -> Self::Octet;
    /// `total + factor·values`, rounded once.
    fn add_scaled(self, total: Self::Octet, factor: f32, values: Self::Octet) -> Self::Octet;
}

/// Two vectors side by side. The compiler is left no choice of how to vectorise their loops.
pub type Line = [f32; 2 * WIDTH];

/// Gives `first + factor·second`.
#[inline(always)]
pub fn scaled_sum(simd: impl Octets, first: &Line, factor: f32, second: &Line) -> Line {
    let ([first, second], mut out) = ([first.as_chunks().0, second.as_chunks().0], Line::default());
    let halves = out.as_chunks_mut().0;
    halves[0] = simd.values(simd.add_scaled(simd.read(&first[0]), factor, simd.read(&second[0])));
    halves[1] = simd.values(simd.add_scaled(simd.read(&first[1]), factor, simd.read(&second[1])));
    out
}

/// Gives `first + share·(second − first)`.
#[inline(always)]
pub fn between(simd: impl Octets, first: &Line, share: f32, second: &Line) -> Line {
    scaled_sum(simd, first, share, &scaled_sum(simd, second, -1.0, first))
}

impl Octets for Portable {
    type Octet = Vector;

    #[inline(always)]
    fn read(self, values: &Vector) -> Vector {
        *values
    }

    #[inline(always)]
    fn repeat(self, value: f32) -> Vector {
        [value; WIDTH]
    }

    #[inline(always)]
    fn values(self, octet: Vector) -> Vector {
        octet
    }

    #[inline(always)]
    fn add(self, left: Vector, right: Vector) -> Vector {
        from_fn(|j| left[j] + right[j])
    }

    #[inline(always)]
    fn subtract(self, left: Vector, right: Vector) -> Vector {
        from_fn(|j| left[j] - right[j])
    }

    #[inline(always)]
    fn clamp(self, values: Vector, [low, high]: [Vector; 2]) -> Vector {
        from_fn(|j| values[j].max(low[j]).min(high[j]))
    }

    #[inline(always)]
    fn if_gap(self, values: Vector, [gap, known]: [Vector; 2]) -> Vector {
        from_fn(|j| if values[j].is_nan() { gap[j] } else { known[j] })
    }

    #[inline(always)]
    fn multiply(self, left: Vector, right: Vector) -> Vector {
        from_fn(|j| left[j] * right[j])
    }

    #[inline(always)]
    fn add_scaled(self, total: Vector, factor: f32, values: Vector) -> Vector {
        from_fn(|j| factor.mul_add(values[j], total[j]))
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    //! SAFETY, for every block here: the token proves that the instructions exist, and a register
    //! has the size of a `Vector`, for which every bit pattern is valid.

    use std::arch::x86_64::*;

    use super::{Octets, Vector};
    use crate::simd::Native;

    impl Octets for Native {
        type Octet = __m256;

        #[inline(always)]
        fn read(self, values: &Vector) -> __m256 {
            unsafe { _mm256_loadu_ps(values.as_ptr()) }
        }

        #[inline(always)]
        fn repeat(self, value: f32) -> __m256 {
            unsafe { _mm256_set1_ps(value) }
        }

        #[inline(always)]
        fn values(self, octet: __m256) -> Vector {
            unsafe { std::mem::transmute(octet) }
        }

        #[inline(always)]
        fn add(self, left: __m256, right: __m256) -> __m256 {
            unsafe { _mm256_add_ps(left, right) }
        }

        #[inline(always)]
        fn subtract(self, left: __m256, right: __m256) -> __m256 {
            unsafe { _mm256_sub_ps(left, right) }
        }

        #[inline(always)]
        fn clamp(self, values: __m256, [low, high]: [__m256; 2]) -> __m256 {
            unsafe { _mm256_min_ps(_mm256_max_ps(values, low), high) }
        }

        #[inline(always)]
        fn if_gap(self, values: __m256, [gap, known]: [__m256; 2]) -> __m256 {
            unsafe { _mm256_blendv_ps(known, gap, _mm256_cmp_ps::<_CMP_UNORD_Q>(values, values)) }
        }

        #[inline(always)]
        fn multiply(self, left: __m256, right: __m256) -> __m256 {
            unsafe { _mm256_mul_ps(left, right) }
        }

        #[inline(always)]
        fn add_scaled(self, total: __m256, factor: f32, values: __m256) -> __m256 {
            unsafe { _mm256_fmadd_ps(_mm256_set1_ps(factor), values, total) }
        }
    }
}
