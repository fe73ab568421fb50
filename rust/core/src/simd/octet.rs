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
    fn multiply(self, left: Self::Octet, right: Self::Octet) -> Self::Octet;
    /// `total + factor·values`, rounded once.
    fn add_scaled(self, total: Self::Octet, factor: f32, values: Self::Octet) -> Self::Octet;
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
        fn multiply(self, left: __m256, right: __m256) -> __m256 {
            unsafe { _mm256_mul_ps(left, right) }
        }

        #[inline(always)]
        fn add_scaled(self, total: __m256, factor: f32, values: __m256) -> __m256 {
            unsafe { _mm256_fmadd_ps(_mm256_set1_ps(factor), values, total) }
        }
    }
}
