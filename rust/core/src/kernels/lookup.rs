//! Reading and adding to small tables by code: the inner loops of every sweep.
//!
//! With one lane a vector holds four rows, and with four lanes it holds one. Reading also takes
//! eight lanes, as two vectors.

use std::ops::Range;

use crate::shard::{Code, Codes};
use crate::simd::{Quad, Simd, native, vectorised};
use crate::{with_codes, with_simd};

/// Rows handled at a time, so that the intermediate vectors stay in the first-level cache.
pub const TILE: usize = 256;
/// A sweep reads dozens of columns in short turns, which defeats the processor's own prefetching.
pub const AHEAD: usize = TILE * size_of::<f64>();

/// Codes with a table that is known to hold them all, so that lookups need no check each.
pub struct Lookup<'a, C, Table> {
    codes: &'a [C],
    table: Table,
}

/// Hints that the tile after the next of this column will be read soon.
#[inline(always)]
pub fn prefetch_after<T>(tile: &[T]) {
    if let Some(simd) = native() {
        for place in tile.iter().step_by(64 / size_of::<T>()) {
            simd.prefetch(place, 2 * size_of_val(tile));
        }
    }
}

#[inline(always)]
pub fn assert_below<C: Code + Ord>(codes: &[C], size: usize) {
    if let Some(&first) = codes.first() {
        prefetch_after(codes);
        let largest = codes.iter().fold(first, |largest, code| largest.max(*code));
        assert!(largest.index() < size, "a code is out of range");
    }
}

impl<'a, C: Code + Ord, T> Lookup<'a, C, &'a [T]> {
    #[inline(always)]
    pub fn reading(codes: &'a [C], table: &'a [T]) -> Self {
        assert_below(codes, table.len());
        Self { codes, table }
    }

    #[inline(always)]
    pub fn one(&self, row: usize) -> &'a T {
        // SAFETY: `reading` checked every code against the table.
        unsafe { self.table.get_unchecked(self.codes[row].index()) }
    }

    /// The entries of rows `4 * group` to `4 * group + 3`.
    #[inline(always)]
    pub fn four(&self, group: usize) -> [&'a T; 4] {
        let [a, b, c, d] = &self.codes.as_chunks::<4>().0[group];
        // SAFETY: as in `one`.
        unsafe {
            [
                self.table.get_unchecked(a.index()),
                self.table.get_unchecked(b.index()),
                self.table.get_unchecked(c.index()),
                self.table.get_unchecked(d.index()),
            ]
        }
    }
}

impl<'a, C: Code + Ord, T> Lookup<'a, C, &'a mut [T]> {
    #[inline(always)]
    pub fn writing(codes: &'a [C], table: &'a mut [T]) -> Self {
        assert_below(codes, table.len());
        Self { codes, table }
    }

    #[inline(always)]
    pub fn entry(&mut self, row: usize) -> &mut T {
        // SAFETY: `writing` checked every code against the table.
        unsafe { self.table.get_unchecked_mut(self.codes[row].index()) }
    }

    #[inline(always)]
    pub fn entry_of(&mut self, group: usize, place: usize) -> &mut T {
        let code = self.codes.as_chunks::<4>().0[group][place];
        // SAFETY: as in `entry`.
        unsafe { self.table.get_unchecked_mut(code.index()) }
    }
}

impl<'a, C: Code + Ord> Lookup<'a, C, &'a mut [[f64; 2]]> {
    /// Adds `[first[k], second[k]]` to the entry of row `4 * group + k`.
    #[inline(always)]
    pub fn add_four<Q: Quad>(&mut self, group: usize, first: Q, second: Q) {
        let [even, odd] = first.interleave(second);
        even.add_low_to(self.entry_of(group, 0));
        odd.add_low_to(self.entry_of(group, 1));
        even.add_high_to(self.entry_of(group, 2));
        odd.add_high_to(self.entry_of(group, 3));
    }
}

/// The same numbers in runs of `K`, without the remainder.
#[inline(always)]
pub fn runs<const K: usize, const L: usize>(values: &[[f64; L]]) -> &[[f64; K]] {
    const { assert!(L == 1 || L == 4 || L == 8) };
    values.as_flattened().as_chunks().0
}

#[inline(always)]
pub fn runs_mut<const K: usize, const L: usize>(values: &mut [[f64; L]]) -> &mut [[f64; K]] {
    const { assert!(L == 1 || L == 4 || L == 8) };
    values.as_flattened_mut().as_chunks_mut().0
}

/// `out = table[code]`, with a row of `out` for each code.
pub fn look_up<const L: usize>(codes: Codes, table: &[[f64; L]], out: &mut [[f64; L]]) {
    with_codes!(codes, codes => vectorised(#[inline(always)] || {
        let table = Lookup::reading(codes, table);
        (0..codes.len()).zip(out).for_each(|(row, out)| *out = *table.one(row));
    }))
}

/// `out += table[code]`, with a row of `out` for each code.
pub fn gather<const L: usize>(codes: Codes, table: &[[f64; L]], out: &mut [[f64; L]]) {
    with_codes!(codes, codes => with_simd!(simd => gather_with(simd, codes, table, out)))
}

#[inline(always)]
fn gather_with<S: Simd, C: Code + Ord, const L: usize>(
    simd: S,
    codes: &[C],
    table: &[[f64; L]],
    out: &mut [[f64; L]],
) {
    let out = &mut out[..codes.len()];
    if L > 1 {
        let table = Lookup::reading(codes, table);
        for (row, sums) in (0..codes.len()).zip(out) {
            for (sum, entry) in sums
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(table.one(row).as_chunks().0)
            {
                simd.load(entry).add_to(sum);
            }
        }
        return;
    }
    let (table, groups) = (Lookup::reading(codes, table), codes.len() / 4);
    for (group, sums) in (0..groups).zip(runs_mut(out)) {
        let [a, b, c, d] = table.four(group);
        simd.load(&[a[0], b[0], c[0], d[0]]).add_to(sums);
    }
    for (row, sum) in out.iter_mut().enumerate().skip(4 * groups) {
        sum[0] += table.one(row)[0];
    }
}

/// Numbers that go with codes, to be read less their `centre`.
#[derive(Clone, Copy)]
pub struct Centred<'a> {
    pub values: &'a [f64],
    pub centre: f64,
}

impl Centred<'_> {
    pub fn slice(self, rows: Range<usize>) -> Self {
        Self {
            values: &self.values[rows],
            ..self
        }
    }
}

/// `out += level + slope·value`, where the table holds a level and then a slope for each code.
pub fn gather_lines<const L: usize>(
    codes: Codes,
    numbers: Centred,
    table: &[[f64; L]],
    out: &mut [[f64; L]],
) {
    with_codes!(codes, codes => {
        with_simd!(simd => gather_lines_with(simd, codes, numbers, table, out))
    })
}

#[inline(always)]
fn gather_lines_with<S: Simd, C: Code + Ord, const L: usize>(
    simd: S,
    codes: &[C],
    Centred { values, centre }: Centred,
    table: &[[f64; L]],
    out: &mut [[f64; L]],
) {
    let (values, out) = (&values[..codes.len()], &mut out[..codes.len()]);
    if L > 1 {
        let table = Lookup::reading(codes, table.as_chunks::<2>().0);
        for ((row, value), sums) in (0..codes.len()).zip(values).zip(out) {
            let [levels, slopes] = table.one(row);
            let lines = levels.as_chunks().0.iter().zip(slopes.as_chunks().0);
            for (sum, (level, slope)) in sums.as_chunks_mut().0.iter_mut().zip(lines) {
                (simd.load(level) + simd.load(slope) * simd.splat(value - centre)).add_to(sum);
            }
        }
        return;
    }
    let (table, groups) = (Lookup::reading(codes, runs::<2, L>(table)), codes.len() / 4);
    for ((group, four), sums) in (0..groups).zip(values.as_chunks().0).zip(runs_mut(out)) {
        let [a, b, c, d] = table.four(group);
        let [levels, slopes] = simd.join(a, c).interleave(simd.join(b, d));
        simd.prefetch(four, AHEAD);
        (levels + slopes * (simd.load(four) - simd.splat(centre))).add_to(sums);
    }
    for row in 4 * groups..codes.len() {
        let [level, slope] = table.one(row);
        out[row][0] += level + slope * (values[row] - centre);
    }
}

/// `table[code] += vector`, with a row of `vector` for each code.
pub fn scatter<const L: usize>(codes: Codes, vector: &[[f64; L]], table: &mut [[f64; L]]) {
    with_codes!(codes, codes => with_simd!(simd => {
        let vector = &vector[..codes.len()];
        if L == 4 {
            let mut table = Lookup::writing(codes, runs_mut::<4, L>(table));
            for (row, entry) in (0..codes.len()).zip(runs(vector)) {
                simd.load(entry).add_to(table.entry(row));
            }
        } else {
            let mut table = Lookup::writing(codes, table);
            for (row, entry) in vector.iter().enumerate() {
                table.entry(row)[0] += entry[0];
            }
        }
    }))
}

/// `table[code] += [vector, vector·value]`: the transpose of `gather_lines`.
pub fn scatter_lines<const L: usize>(
    codes: Codes,
    numbers: Centred,
    vector: &[[f64; L]],
    table: &mut [[f64; L]],
) {
    with_codes!(codes, codes => {
        with_simd!(simd => scatter_lines_with(simd, codes, numbers, vector, table))
    })
}

#[inline(always)]
fn scatter_lines_with<S: Simd, C: Code + Ord, const L: usize>(
    simd: S,
    codes: &[C],
    Centred { values, centre }: Centred,
    vector: &[[f64; L]],
    table: &mut [[f64; L]],
) {
    let (values, vector) = (&values[..codes.len()], &vector[..codes.len()]);
    if L == 4 {
        let mut table = Lookup::writing(codes, runs_mut::<4, L>(table).as_chunks_mut::<2>().0);
        for ((row, value), entry) in (0..codes.len()).zip(values).zip(runs(vector)) {
            let ([level, slope], entry) = (table.entry(row), simd.load(entry));
            simd.prefetch(value, AHEAD);
            entry.add_to(level);
            (entry * simd.splat(value - centre)).add_to(slope);
        }
        return;
    }
    let (mut table, groups) = (
        Lookup::writing(codes, runs_mut::<2, L>(table)),
        codes.len() / 4,
    );
    for ((group, four), entries) in (0..groups).zip(values.as_chunks().0).zip(runs(vector)) {
        let entries = simd.load(entries);
        simd.prefetch(four, AHEAD);
        table.add_four(
            group,
            entries,
            entries * (simd.load(four) - simd.splat(centre)),
        );
    }
    for row in 4 * groups..codes.len() {
        let [level, slope] = table.entry(row);
        *level += vector[row][0];
        *slope += vector[row][0] * (values[row] - centre);
    }
}
