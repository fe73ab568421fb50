//! Vectors in AVX2 registers.
//!
//! SAFETY, for every block here: an `Avx2` comes only from `detect`, and a `Register` only from an
//! `Avx2`, so holding either proves that the instructions exist. Every load and store is unaligned,
//! and goes through a reference to an array of its exact size.

use std::arch::x86_64::*;
use std::ops::{Add, Div, Mul, Sub};

use super::{Quad, Simd};

#[derive(Clone, Copy)]
pub struct Avx2(());

#[derive(Clone, Copy)]
pub struct Register(__m256d);

impl Simd for Avx2 {
    type Quad = Register;

    fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Self(()))
    }

    #[inline(always)]
    fn run<T>(self, kernel: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        unsafe { with_avx2(kernel) }
    }

    #[inline(always)]
    fn load(self, values: &[f64; 4]) -> Register {
        Register(unsafe { _mm256_loadu_pd(values.as_ptr()) })
    }

    #[inline(always)]
    fn splat(self, value: f64) -> Register {
        Register(unsafe { _mm256_set1_pd(value) })
    }

    #[inline(always)]
    fn join(self, low: &[f64; 2], high: &[f64; 2]) -> Register {
        Register(unsafe { _mm256_loadu2_m128d(high.as_ptr(), low.as_ptr()) })
    }

    #[inline(always)]
    fn widen(self, values: &[f32; 4]) -> Register {
        Register(unsafe { _mm256_cvtps_pd(_mm_loadu_ps(values.as_ptr())) })
    }

    #[inline(always)]
    fn prefetch<T>(self, place: &T, bytes: usize) {
        // A prefetch never faults, whatever its address.
        let address = std::ptr::from_ref(place).cast::<i8>().wrapping_add(bytes);
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $instruction:ident),*) => {$(
        impl $name for Register {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(unsafe { $instruction(self.0, other.0) })
            }
        }
    )*};
}
operators!(Add add _mm256_add_pd, Sub sub _mm256_sub_pd, Mul mul _mm256_mul_pd, Div div _mm256_div_pd);

#[inline(always)]
fn add_half(half: __m128d, total: &mut [f64; 2]) {
    unsafe {
        _mm_storeu_pd(
            total.as_mut_ptr(),
            _mm_add_pd(_mm_loadu_pd(total.as_ptr()), half),
        )
    }
}

impl Quad for Register {
    #[inline(always)]
    fn array(self) -> [f64; 4] {
        let mut values = [0.0; 4];
        unsafe { _mm256_storeu_pd(values.as_mut_ptr(), self.0) };
        values
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, total: Self) -> Self {
        Self(unsafe { _mm256_fmadd_pd(self.0, factor.0, total.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(unsafe { _mm256_max_pd(self.0, other.0) })
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> [Self; 2] {
        let (a, b) = (self.0, other.0);
        unsafe {
            [
                Self(_mm256_unpacklo_pd(a, b)),
                Self(_mm256_unpackhi_pd(a, b)),
            ]
        }
    }

    #[inline(always)]
    fn swap_halves(self, other: Self) -> [Self; 2] {
        let (a, b) = (self.0, other.0);
        unsafe {
            [
                Self(_mm256_permute2f128_pd::<0x20>(a, b)),
                Self(_mm256_permute2f128_pd::<0x31>(a, b)),
            ]
        }
    }

    #[inline(always)]
    fn add_low_to(self, total: &mut [f64; 2]) {
        add_half(unsafe { _mm256_castpd256_pd128(self.0) }, total)
    }

    #[inline(always)]
    fn add_high_to(self, total: &mut [f64; 2]) {
        add_half(unsafe { _mm256_extractf128_pd::<1>(self.0) }, total)
    }

    #[inline(always)]
    fn add_to(self, total: &mut [f64; 4]) {
        let place = total.as_mut_ptr();
        unsafe { _mm256_storeu_pd(place, _mm256_add_pd(_mm256_loadu_pd(place), self.0)) }
    }
}
