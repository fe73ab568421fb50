//! Run-time choice of vector instructions.
//!
//! All fuse and order their operations alike, so the portable and the AVX code give the same bits.

use std::ops::{Add, Div, Mul, Sub};
use std::sync::LazyLock;

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
pub mod octet;
mod portable;

#[cfg(target_arch = "x86_64")]
pub use avx2::Avx2 as Native;
pub use portable::Portable;
#[cfg(not(target_arch = "x86_64"))]
pub use portable::Portable as Native;

/// Setting this variable forces the portable code, so that it can be tested on any machine.
const PORTABLE: &str = "FDVF_FAST_PORTABLE";

/// The best instructions that this processor has, if they are better than the portable ones.
#[inline(always)]
pub fn native() -> Option<Native> {
    static CHOICE: LazyLock<Option<Native>> =
        LazyLock::new(|| Native::detect().filter(|_| std::env::var_os(PORTABLE).is_none()));
    *CHOICE
}

/// Proof that a set of instructions is available, and the way to make vectors with it.
pub trait Simd: Copy {
    type Quad: Quad;

    fn detect() -> Option<Self>;
    /// Runs `kernel` compiled for these instructions. It and all that it calls must be inlined.
    fn run<T>(self, kernel: impl FnOnce() -> T) -> T;
    fn load(self, values: &[f64; 4]) -> Self::Quad;
    fn splat(self, value: f64) -> Self::Quad;
    fn join(self, low: &[f64; 2], high: &[f64; 2]) -> Self::Quad;
    fn widen(self, values: &[f32; 4]) -> Self::Quad;
    /// Hints that the memory `bytes` past `place` will be read soon.
    fn prefetch<T>(self, place: &T, bytes: usize);
}

/// Four numbers in one register.
pub trait Quad:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    fn array(self) -> [f64; 4];
    /// `self·factor + total`, rounded once.
    fn mul_add(self, factor: Self, total: Self) -> Self;
    /// The larger of each pair, or `other` where either is NaN.
    fn max(self, other: Self) -> Self;
    /// `[a0, b0, a2, b2]` and `[a1, b1, a3, b3]`.
    fn interleave(self, other: Self) -> [Self; 2];
    /// `[a0, a1, b0, b1]` and `[a2, a3, b2, b3]`.
    fn swap_halves(self, other: Self) -> [Self; 2];
    fn add_low_to(self, total: &mut [f64; 2]);
    fn add_high_to(self, total: &mut [f64; 2]);
    fn add_to(self, total: &mut [f64; 4]);
}

#[inline(always)]
pub fn transpose<Q: Quad>([a, b, c, d]: [Q; 4]) -> [Q; 4] {
    let ([even, odd], [later_even, later_odd]) = (a.interleave(b), c.interleave(d));
    let ([first, third], [second, fourth]) =
        (even.swap_halves(later_even), odd.swap_halves(later_odd));
    [first, second, third, fourth]
}

/// Evaluates `$body` with `$simd` bound to the best instructions. All that the body calls must be
/// `#[inline(always)]`.
#[macro_export]
macro_rules! with_simd {
    ($simd:ident => $body:expr) => {
        match $crate::simd::native() {
            Some($simd) => $crate::simd::Simd::run(
                $simd,
                #[inline(always)]
                || $body,
            ),
            None => {
                let $simd = $crate::simd::Portable;
                $body
            }
        }
    };
}

/// Runs `kernel` compiled for AVX2 where the processor has it, for loops that the compiler can
/// vectorise unaided. The closure and all that it calls must be `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<T>(kernel: impl FnOnce() -> T) -> T {
    match native() {
        Some(simd) => simd.run(kernel),
        None => kernel(),
    }
}

/// Hints that all of `values` will be read soon, in an order that the processor cannot foresee.
pub fn prefetch<T>(values: &[T]) {
    with_simd!(simd => values.iter().step_by(64 / size_of::<T>()).for_each(|value| simd.prefetch(value, 0)))
}
