//! Borrowed views of a shard: coded, ragged episodes stored step-major, longest first.
//!
//! The rows of step `h` are `starts[h]..starts[h + 1]`, and row `starts[h] + i` belongs to
//! episode `i`. The episodes alive at a step are therefore a prefix of those alive before it.

use std::ops::Range;

mod sealed {
    pub trait Sealed {}
}

/// An unsigned label code of any width.
///
/// It is sealed because unchecked lookups trust `index` to give the same answer each time, and to
/// keep the order of the codes.
pub trait Code: sealed::Sealed + Copy + Send + Sync {
    fn index(self) -> usize;
}

macro_rules! impl_code {
    ($($width:ty),*) => {$(
        impl sealed::Sealed for $width {}
        impl Code for $width {
            #[inline(always)]
            fn index(self) -> usize {
                self as usize
            }
        }
    )*};
}
impl_code!(u8, u16, u32);

/// Label codes in the narrowest width that holds their alphabet.
#[derive(Clone, Copy, Debug)]
pub enum Codes<'a> {
    U8(&'a [u8]),
    U16(&'a [u16]),
    U32(&'a [u32]),
}

/// Runs `$body` with `$slice` bound to the codes at their own width.
#[macro_export]
macro_rules! with_codes {
    ($codes:expr, $slice:ident => $body:expr) => {
        match $codes {
            $crate::shard::Codes::U8($slice) => $body,
            $crate::shard::Codes::U16($slice) => $body,
            $crate::shard::Codes::U32($slice) => $body,
        }
    };
}

impl<'a> Codes<'a> {
    pub fn len(&self) -> usize {
        with_codes!(self, codes => codes.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> usize {
        with_codes!(self, codes => codes[row].index())
    }

    pub fn slice(&self, rows: Range<usize>) -> Codes<'a> {
        match *self {
            Codes::U8(codes) => Codes::U8(&codes[rows]),
            Codes::U16(codes) => Codes::U16(&codes[rows]),
            Codes::U32(codes) => Codes::U32(&codes[rows]),
        }
    }
}

/// Where each step's rows start; one entry more than there are steps.
#[derive(Clone, Copy, Debug)]
pub struct Layout<'a> {
    pub starts: &'a [i64],
}

impl Layout<'_> {
    pub fn steps(&self) -> usize {
        self.starts.len().saturating_sub(1)
    }

    /// The rows of `step`; empty past the longest episode.
    #[inline]
    pub fn rows(&self, step: usize) -> Range<usize> {
        let last = self.steps();
        self.starts[step.min(last)] as usize..self.starts[(step + 1).min(last)] as usize
    }

    #[inline]
    pub fn alive(&self, step: usize) -> usize {
        self.rows(step).len()
    }

    pub fn episodes(&self) -> usize {
        self.alive(0)
    }
}
