//! Text in Arrow's view layout: where it changes, its codes, and its hashes.
//!
//! A view is 16 bytes: the length, and then either the text itself, padded with zeros, or its first
//! four bytes, the number of its buffer and its offset there. Most rows need only their view.

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub type View = [u8; 16];

const INLINE_BYTES: usize = 12;
/// Stands for the view of a null, whose own may hold anything. No text is so long.
const NULL: u128 = u128::MAX;
const MAX_CACHE_BITS: u32 = 12;

pub struct TextChunk<'a> {
    pub views: &'a [View],
    pub buffers: Vec<&'a [u8]>,
    /// If there are nulls: a bit for each row that is not one, and the place of the first row's.
    pub validity: Option<(&'a [u8], usize)>,
}

fn field(view: u128, place: u32) -> usize {
    (view >> (32 * place)) as u32 as usize
}

impl<'a> TextChunk<'a> {
    #[inline(always)]
    fn view(&self, row: usize) -> u128 {
        match self.validity {
            Some((bits, first)) if bits[(first + row) / 8] >> ((first + row) % 8) & 1 == 0 => NULL,
            _ => u128::from_le_bytes(self.views[row]),
        }
    }

    #[inline(always)]
    fn text(&self, row: usize) -> Option<&'a [u8]> {
        let view = self.view(row);
        let length = field(view, 0);
        (view != NULL).then(|| match length {
            ..=INLINE_BYTES => &self.views[row][4..4 + length],
            _ => &self.buffers[field(view, 2)][field(view, 3)..][..length],
        })
    }
}

fn height(column: &[TextChunk<'_>]) -> usize {
    column.iter().map(|chunk| chunk.views.len()).sum()
}

/// Each row's text. A null, or bytes that are no text, give a sign that parses as nothing.
pub fn texts<'a>(column: &[TextChunk<'a>]) -> impl Iterator<Item = &'a str> {
    let rows = (column.iter()).flat_map(|chunk| (0..chunk.views.len()).map(|row| chunk.text(row)));
    rows.map(|text| {
        text.and_then(|text| str::from_utf8(text).ok())
            .unwrap_or("\u{fffd}")
    })
}

/// The rows whose text differs from that of the row before.
pub fn changes(column: &[TextChunk<'_>]) -> Vec<i64> {
    let (mut rows, mut offset, mut last) = (Vec::new(), 0, None);
    for chunk in column.iter().filter(|chunk| !chunk.views.is_empty()) {
        let mut text = chunk.text(0);
        if last.is_some_and(|last| last != text) {
            rows.push(offset as i64);
        }
        for row in 1..chunk.views.len() {
            if chunk.view(row) != chunk.view(row - 1) {
                let before = std::mem::replace(&mut text, chunk.text(row));
                if before != text {
                    rows.push((offset + row) as i64);
                }
            }
        }
        (last, offset) = (Some(text), offset + chunk.views.len());
    }
    rows
}

/// A view that was seen lately. That of a long text means something only within its chunk.
#[derive(Clone, Copy)]
struct Cached {
    view: u128,
    chunk: u32,
    code: i32,
}

/// Each row's code, in order of first appearance. Null has a code like any text.
pub fn codes(column: &[TextChunk<'_>], out: &mut [i32]) {
    assert_eq!(height(column), out.len(), "columns differ in length");
    let bits = (out.len() + 2).ilog2().min(MAX_CACHE_BITS);
    let unused = Cached {
        view: NULL,
        chunk: u32::MAX,
        code: 0,
    };
    let mut cache = vec![unused; 1 << bits];
    let mut known = FxHashMap::default();
    let mut rest = out;
    for (number, chunk) in (0..).zip(column) {
        let out = rest.split_off_mut(..chunk.views.len()).unwrap_or_default();
        for (row, code) in out.iter_mut().enumerate() {
            let view = chunk.view(row);
            let folded = view as u64 ^ ((view >> 64) as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let slot = (folded ^ folded >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits);
            let cached = &mut cache[slot as usize];
            if cached.view != view || cached.chunk != number {
                let next = known.len() as i32;
                *cached = Cached {
                    view,
                    chunk: number,
                    code: *known.entry(chunk.text(row)).or_insert(next),
                };
            }
            *code = cached.code;
        }
    }
}

/// XXH3 of each row's bytes, which its specification fixes for good; 0 for a null.
pub fn hashes(column: &[TextChunk<'_>], seed: u64) -> Vec<u64> {
    let hash = |text: Option<&[u8]>| text.map_or(0, |text| xxh3_64_with_seed(text, seed));
    let mut hashes = Vec::with_capacity(height(column));
    for chunk in column {
        hashes.extend((0..chunk.views.len()).map(|row| hash(chunk.text(row))));
    }
    hashes
}

/// The top 24 bits of each row's hash, which single precision holds exactly; NaN for a null.
pub fn keys(column: &[TextChunk<'_>], out: &mut [f32]) {
    let key = |text: &[u8]| (xxh3_64_with_seed(text, 0) >> 40) as i32 as f32;
    let mut rest = out;
    for chunk in column {
        let out = rest.split_off_mut(..chunk.views.len()).unwrap_or_default();
        for (row, slot) in out.iter_mut().enumerate() {
            *slot = chunk.text(row).map_or(f32::NAN, key);
        }
    }
}
