//! Each kernel against sums over its written-out matrix. Small whole numbers keep every sum exact,
//! so results are compared for equality.

use std::array::from_fn;

use proptest::prelude::*;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;

use super::block::{Block, predict, project, total_width};
use super::fold::fold;
use super::pairs::cross;
use super::product::{
    Outline, Packed, Packing, add_by_code, add_product, add_square, product, symmetric_entry,
};
use super::respond::respond;
use super::single::Transform;
use super::{lanes, lookup};
use crate::Matrix;
use crate::shard::Codes;

const SIZE: usize = 5;
const INDICATOR: usize = 0;
const PAIRED: usize = 1;
const DENSE: usize = 2;

/// Around the lengths of the kernels' vectors, runs and tiles.
fn rows() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 0..60usize, 1 => 254..259usize, 1 => 510..515usize, 1 => 1022..1027usize]
}

fn random() -> impl Strategy<Value = Random> {
    any::<u64>().prop_map(Random::seed_from_u64)
}

fn kinds() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(INDICATOR..=DENSE, 1..4)
}

fn whole(random: &mut Random, count: usize) -> Vec<f64> {
    Vec::from_iter((0..count).map(|_| f64::from(random.random_range(-9..9))))
}

fn in_lanes<const L: usize>(values: &[f64]) -> Vec<[f64; L]> {
    values.as_chunks().0.to_vec()
}

/// The arrays of a block, in which some episodes may have ended.
struct Arrays {
    kind: usize,
    length: usize,
    codes: (Vec<u8>, Vec<u16>, Vec<u32>),
    code_type: usize,
    values: Vec<f64>,
    matrix: Vec<f32>,
    width: usize,
}

impl Arrays {
    fn new(random: &mut Random, kind: usize, rows: usize) -> Self {
        let length = rows.min(random.random_range(0..=3 * rows));
        let codes = Vec::from_iter((0..length).map(|_| random.random_range(0..SIZE as u8)));
        let width = [1, 3, 4, 8, 11, 16, 37][random.random_range(0..7)];
        Self {
            kind,
            length,
            codes: (
                codes.clone(),
                codes.iter().map(|&code| code.into()).collect(),
                codes.iter().map(|&code| code.into()).collect(),
            ),
            code_type: random.random_range(0..3),
            values: whole(random, length),
            matrix: Vec::from_iter(whole(random, length * width).iter().map(|&x| x as f32)),
            width,
        }
    }

    fn of_kinds(random: &mut Random, kinds: &[usize], rows: usize) -> Vec<Self> {
        Vec::from_iter(kinds.iter().map(|&kind| Self::new(random, kind, rows)))
    }

    fn block(&self) -> Block<'_> {
        let (narrow, middle, wide) = &self.codes;
        let codes = [Codes::U8(narrow), Codes::U16(middle), Codes::U32(wide)][self.code_type];
        match self.kind {
            INDICATOR => Block::Indicator { codes, size: SIZE },
            PAIRED => Block::Paired {
                codes,
                size: SIZE,
                values: &self.values,
                centre: 2.0,
            },
            _ => Block::Dense {
                values: &self.matrix,
                width: self.width,
            },
        }
    }

    fn feature(&self, row: usize, column: usize) -> f64 {
        let is = |code| f64::from(usize::from(self.codes.0[row]) == code);
        match self.kind {
            _ if row >= self.length => 0.0,
            INDICATOR => is(column),
            PAIRED => is(column / 2) * [1.0, self.values[row] - 2.0][column % 2],
            _ => f64::from(self.matrix[row * self.width + column]),
        }
    }
}

fn blocks(arrays: &[Arrays]) -> Vec<Block<'_>> {
    arrays.iter().map(Arrays::block).collect()
}

fn written_out(arrays: &[Arrays], rows: usize) -> Matrix {
    let columns = arrays
        .iter()
        .flat_map(|own| (0..own.block().width()).map(move |column| (own, column)));
    let columns = Vec::from_iter(columns);
    Matrix::from_fn(rows, columns.len(), |row, k| {
        columns[k].0.feature(row, columns[k].1)
    })
}

fn weighted(matrix: &Matrix, weights: &[f64]) -> Matrix {
    Matrix::from_fn(matrix.rows, matrix.columns, |i, j| {
        weights[i] * matrix[i][j]
    })
}

/// The matrix that sends each raw feature to the one that `map` names.
fn merging(map: &[i64], width: usize) -> Matrix {
    Matrix::from_fn(map.len(), width, |raw, k| f64::from(map[raw] == k as i64))
}

fn random_map(random: &mut Random, raw: usize, width: usize) -> Vec<i64> {
    Vec::from_iter((0..raw).map(|_| random.random_range(-1..width as i64)))
}

fn check_vectors<const L: usize>(random: &mut Random, arrays: &[Arrays], rows: usize) {
    let (blocks, first) = (blocks(arrays), random.random_range(0..=rows / 2));
    let (width, matrix) = (
        total_width(&blocks),
        written_out(arrays, rows).split(first).1,
    );
    let [coefficients, vector, before] =
        [width, rows - first, width].map(|count| Matrix::new(count, L, whole(random, count * L)));
    let (mut out, mut totals) = (vec![[f64::NAN; L]; rows - first], in_lanes(&before.values));
    predict::<L>(&blocks, &in_lanes(&coefficients.values), first, &mut out);
    project::<L>(&blocks, &in_lanes(&vector.values), first, &mut totals);
    assert_eq!(out.as_flattened(), matrix.times(&coefficients).values);
    let after = before.plus(1.0, &matrix.transposed_times(&vector));
    assert_eq!(totals.as_flattened(), after.values);
}

fn check_responses<const L: usize>(random: &mut Random, rows: usize) {
    let cells = Vec::from_iter((0..rows).map(|_| random.random_range(0..SIZE as u16)));
    let controls = in_lanes::<L>(&whole(random, SIZE * 4 * L));
    let controls = controls.as_chunks::<4>().0;
    let [ratios, own, y] = from_fn(|_| in_lanes::<L>(&whole(random, rows * L)));
    let mut found = y.clone();
    respond(Codes::U16(&cells), controls, [&ratios, &own], &mut found);
    for (row, &cell) in cells.iter().enumerate() {
        let expected: [f64; L] = from_fn(|l| {
            let [total, mass, offset, share] = controls[usize::from(cell)].map(|part| part[l]);
            let q = (total - own[row][l] * y[row][l]) / (mass - own[row][l]).max(1.0);
            ratios[row][l] * (y[row][l] - q) + offset + share * q
        });
        assert_eq!(found[row], expected);
    }
}

/// Blocks whose coded features are merged or left out at random, behind a column of row numbers.
struct Merged {
    packing: Packing,
    packed: Packed,
    plain: Matrix,
}

impl Merged {
    fn new(random: &mut Random, kinds: &[usize], order: &[u32]) -> Self {
        let (arrays, mut width) = (Arrays::of_kinds(random, kinds, order.len()), 0);
        let maps = Vec::from_iter(arrays.iter().map(|own| {
            let (raw, first) = (own.block().width(), width);
            width += raw;
            match own.kind {
                DENSE => (first, Vec::from_iter(0..raw as i64)),
                _ => (first, random_map(random, raw, raw)),
            }
        }));
        let outlines = arrays.iter().zip(&maps).map(|(own, (first, map))| Outline {
            dense: own.kind == DENSE,
            features: map,
            first: *first,
        });
        let packing = Packing::new(1, &Vec::from_iter(outlines), width);
        let mut packed = Packed::default();
        packed.fill(&packing, &blocks(&arrays), order, |row, line| {
            line[0] = row as f64
        });
        let shifted = maps.iter().flat_map(|(first, map)| {
            let shift = |&to: &i64| if to < 0 { to } else { to + 1 + *first as i64 };
            map.iter().map(shift)
        });
        let mut plain =
            written_out(&arrays, order.len()).times(&merging(&Vec::from_iter(shifted), 1 + width));
        (0..plain.rows).for_each(|row| plain[row][0] = row as f64);
        let order = Vec::from_iter(order.iter().map(|&row| row as usize));
        Self {
            packing,
            packed,
            plain: plain.select_rows(&order),
        }
    }
}

proptest! {
    #[test]
    fn products_with_vectors(mut random in random(), rows in rows(), kinds in kinds()) {
        let arrays = Arrays::of_kinds(&mut random, &kinds, rows);
        check_vectors::<1>(&mut random, &arrays, rows);
        check_vectors::<4>(&mut random, &arrays, rows);
    }

    #[test]
    fn a_folded_table_is_the_cross_product(
        mut random in random(),
        rows in rows(),
        kinds in [INDICATOR..=PAIRED, INDICATOR..=PAIRED],
        has_weights: bool,
    ) {
        let sides = kinds.map(|kind| [Arrays::new(&mut random, kind, rows)]);
        let [left, right] = sides.each_ref().map(|side| side[0].block());
        let weights = if has_weights { whole(&mut random, rows) } else { vec![1.0; rows] };
        let (first, mut table) = (random.random_range(0..=rows / 2), vec![0.0; left.width() * right.width()]);
        cross(&left, &right, first..rows, has_weights.then_some(&weights), &mut table);
        let maps = [left, right].map(|block| random_map(&mut random, block.width(), 6));
        let mut found = vec![0.0; 36];
        fold(&table, [SIZE, SIZE, 1 + kinds[0], 1 + kinds[1]], &maps[0], &maps[1], &mut found, 6);
        let [left, right] = [0, 1].map(|k| written_out(&sides[k], rows).times(&merging(&maps[k], 6)));
        let expected = weighted(&left, &weights).split(first).1.transposed_times(&right.split(first).1);
        prop_assert_eq!(found, expected.values);
    }

    #[test]
    fn products_of_blocks(mut random in random(), rows in rows(), kinds in [kinds(), kinds()], has_weights: bool) {
        let [left, right] = kinds.map(|own| Arrays::of_kinds(&mut random, &own, rows));
        let weights = if has_weights { whole(&mut random, rows) } else { vec![1.0; rows] };
        let found = product(&blocks(&left), &blocks(&right), rows, has_weights.then_some(&weights));
        let expected = weighted(&written_out(&left, rows), &weights).transposed_times(&written_out(&right, rows));
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn sums_of_packed_rows(mut random in random(), rows in 0..150usize, kinds in [kinds(), kinds()]) {
        let order = Vec::from_iter((0..rows).map(|_| random.random_range(0..rows as u32)));
        let [left, right] = kinds.map(|own| Merged::new(&mut random, &own, &order));
        let (weights, mut scaled) = (whole(&mut random, rows), Packed::default());
        scaled.weigh(&left.packed, &weights);
        let (plain, slots, width) = (weighted(&left.plain, &weights), &left.packing.slots, left.packing.width);

        let mut out = Matrix::zeros(width, right.packing.width);
        add_product(&scaled, &right.packed, &mut out.values);
        prop_assert_eq!(out.select(slots, &right.packing.slots), plain.transposed_times(&right.plain));

        let mut half = vec![0.0; width * width];
        add_square(&scaled, &left.packed, &mut half);
        let entry = |i: usize, j: usize| symmetric_entry(&left.packing, &half, slots[i], slots[j]);
        prop_assert_eq!(Matrix::from_fn(slots.len(), slots.len(), entry), plain.transposed_times(&left.plain));

        let (codes, mut out) = (random_map(&mut random, rows, 2), Matrix::zeros(3, width));
        let codes = Vec::from_iter(codes.iter().map(|code| code + 1));
        let narrow = Vec::from_iter(codes.iter().map(|&code| code as u8));
        add_by_code(Codes::U8(&narrow), &weights, &left.packed, &mut out.values);
        prop_assert_eq!(out.select(&[0, 1, 2], slots), merging(&codes, 3).transposed_times(&plain));
    }

    #[test]
    fn responses_leave_their_own_row_out(mut random in random(), rows in rows()) {
        check_responses::<1>(&mut random, rows);
        check_responses::<4>(&mut random, rows);
    }

    /// These numbers are not whole, so the order and the fusing of the operations show too.
    #[test]
    fn single_precision_maps(mut random in random(), rows in 0..14usize, inputs in 1..40usize, vectors in 1..9usize) {
        let outputs = 8 * vectors;
        let [given, matrix] = [rows * inputs, inputs * outputs].map(|count| Vec::from_iter((0..count).map(|_| random.random::<f32>())));
        let mut found = vec![f32::NAN; rows * outputs];
        Transform::new(&matrix, outputs).apply(&given, &mut found);
        let entry = |place: usize| {
            let add = |sum, k| f32::mul_add(given[place / outputs * inputs + k], matrix[k * outputs + place % outputs], sum);
            (0..inputs).fold(0.0, add)
        };
        prop_assert_eq!(found, Vec::from_iter((0..rows * outputs).map(entry)));
    }

    #[test]
    fn lanes_are_reduced_apart(mut random in random(), rows in 0..40usize) {
        let [left, right] = from_fn(|_| in_lanes::<4>(&whole(&mut random, 4 * rows)));
        for lane in 0..4 {
            let own = || left.iter().map(|row| row[lane]);
            let products = own().zip(&right).map(|(value, row)| value * row[lane]);
            prop_assert_eq!(lanes::sum(&left)[lane], own().sum::<f64>());
            prop_assert_eq!(lanes::dot(&left, &right)[lane], products.sum::<f64>());
            prop_assert_eq!(lanes::least(&left)[lane], own().fold(f64::INFINITY, f64::min));
            prop_assert_eq!(lanes::most(&left)[lane], own().fold(f64::NEG_INFINITY, f64::max));
        }
    }
}

#[test]
fn rows_too_wide_to_widen_are_multiplied_as_they_are() {
    let mut random = Random::seed_from_u64(0);
    let mut arrays = Arrays::new(&mut random, DENSE, 0);
    (arrays.length, arrays.width) = (9, 260);
    arrays.matrix = Vec::from_iter(whole(&mut random, 9 * 260).iter().map(|&x| x as f32));
    check_vectors::<4>(&mut random, &[arrays], 9);
}

#[test]
#[should_panic(expected = "a code is out of range")]
fn unchecked_lookups_check_their_codes_first() {
    lookup::gather(Codes::U16(&[0, 1, 2, 3, 0]), &[[0.0]; 3], &mut [[0.0]; 5]);
}

#[test]
#[should_panic(expected = "a code is out of range")]
fn tables_of_pairs_check_their_codes_first() {
    let codes = Codes::U8(&[0, 2]);
    let block = Block::Indicator { codes, size: 2 };
    cross(&block, &block, 0..2, None, &mut [0.0; 16]);
}
