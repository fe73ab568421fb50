//! Arrays that start on a cache line. An allocator promises only 16 bytes, and a vector that
//! straddles two lines costs twice as much to read or write.

use std::ops::Range;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Aligned<T>(pub T);

pub struct AlignedVec {
    buffer: Vec<f64>,
    entries: Range<usize>,
}

impl AlignedVec {
    pub fn zeros(length: usize) -> Self {
        let buffer = vec![0.0; length + 7];
        let start = buffer.as_ptr().align_offset(64).min(7);
        Self {
            buffer,
            entries: start..start + length,
        }
    }

    pub fn runs<const K: usize>(&self) -> &[[f64; K]] {
        self.buffer[self.entries.clone()].as_chunks().0
    }

    pub fn runs_mut<const K: usize>(&mut self) -> &mut [[f64; K]] {
        self.buffer[self.entries.clone()].as_chunks_mut().0
    }

    pub fn values(&self) -> &[f64] {
        &self.buffer[self.entries.clone()]
    }

    pub fn values_mut(&mut self) -> &mut [f64] {
        &mut self.buffer[self.entries.clone()]
    }

    /// The whole buffer, and the part of it that holds the entries.
    pub fn into_parts(self) -> (Vec<f64>, Range<usize>) {
        (self.buffer, self.entries)
    }
}
