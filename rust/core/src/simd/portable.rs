//! Vectors as plain arrays, for any processor.

use std::array::from_fn;
use std::ops::{Add, Div, Mul, Sub};

use super::{Quad, Simd};

#[derive(Clone, Copy)]
pub struct Portable;

#[derive(Clone, Copy)]
pub struct Array([f64; 4]);

impl Simd for Portable {
    type Quad = Array;

    fn detect() -> Option<Self> {
        None
    }

    #[inline(always)]
    fn run<T>(self, kernel: impl FnOnce() -> T) -> T {
        kernel()
    }

    #[inline(always)]
    fn load(self, values: &[f64; 4]) -> Array {
        Array(*values)
    }

    #[inline(always)]
    fn splat(self, value: f64) -> Array {
        Array([value; 4])
    }

    #[inline(always)]
    fn join(self, low: &[f64; 2], high: &[f64; 2]) -> Array {
        Array([low[0], low[1], high[0], high[1]])
    }

    #[inline(always)]
    fn widen(self, values: &[f32; 4]) -> Array {
        Array(values.map(f64::from))
    }

    #[inline(always)]
    fn prefetch<T>(self, _place: &T, _bytes: usize) {}
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl $name for Array {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(from_fn(|k| self.0[k].$method(other.0[k])))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Quad for Array {
    #[inline(always)]
    fn array(self) -> [f64; 4] {
        self.0
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, total: Self) -> Self {
        Self(from_fn(|k| self.0[k].mul_add(factor.0[k], total.0[k])))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        let (a, b) = (self.0, other.0);
        Self(from_fn(|k| if a[k] > b[k] { a[k] } else { b[k] }))
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> [Self; 2] {
        let (a, b) = (self.0, other.0);
        [
            Self([a[0], b[0], a[2], b[2]]),
            Self([a[1], b[1], a[3], b[3]]),
        ]
    }

    #[inline(always)]
    fn swap_halves(self, other: Self) -> [Self; 2] {
        let (a, b) = (self.0, other.0);
        [
            Self([a[0], a[1], b[0], b[1]]),
            Self([a[2], a[3], b[2], b[3]]),
        ]
    }

    #[inline(always)]
    fn add_low_to(self, total: &mut [f64; 2]) {
        *total = [total[0] + self.0[0], total[1] + self.0[1]];
    }

    #[inline(always)]
    fn add_high_to(self, total: &mut [f64; 2]) {
        *total = [total[0] + self.0[2], total[1] + self.0[3]];
    }

    #[inline(always)]
    fn add_to(self, total: &mut [f64; 4]) {
        *total = (Self(*total) + self).0;
    }
}
