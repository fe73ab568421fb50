use proptest::collection::vec;
use proptest::prelude::*;

use super::block::{Block, predict, project};
use super::cross::{cross, table_shape};
use super::fold::fold;
use super::links::Links;
use super::{lanes, lookup};
use crate::shard::{Codes, Layout};

const SIZE: usize = 5;
const WIDTH: usize = 11;

/// Small whole numbers keep every sum exact, so results can be compared for equality.
fn rows() -> impl Strategy<Value = (Vec<u8>, Vec<f64>, Vec<f32>)> {
    (0..70usize).prop_flat_map(|rows| {
        (
            vec(0..SIZE as u8, rows),
            vec((-9..9).prop_map(f64::from), rows),
            vec((-9..9i8).prop_map(f32::from), rows * WIDTH),
        )
    })
}

fn blocks<'a>(codes: &'a [u8], values: &'a [f64], matrix: &'a [f32]) -> [Block<'a>; 3] {
    let (codes, size) = (Codes::U8(codes), SIZE);
    [
        Block::Indicator { codes, size },
        Block::Paired {
            codes,
            size,
            values,
            centre: 2.0,
        },
        Block::Dense {
            values: matrix,
            width: WIDTH,
        },
    ]
}

fn feature(block: &Block, row: usize, column: usize) -> f64 {
    match *block {
        Block::Indicator { codes, .. } => f64::from(codes.get(row) == column),
        Block::Paired {
            codes,
            values,
            centre,
            ..
        } => f64::from(codes.get(row) == column / 2) * [1.0, values[row] - centre][column % 2],
        Block::Dense { values, width } => f64::from(values[row * width + column]),
    }
}

fn check_products<const L: usize>(block: Block, rows: usize) {
    let numbers = |count| -> Vec<[f64; L]> {
        (0..count)
            .map(|k| std::array::from_fn(|lane| ((k + 3 * lane) % 7) as f64))
            .collect()
    };
    let (coefficients, vector) = (numbers(block.width()), numbers(rows));
    let (mut out, mut totals) = (numbers(rows), vec![[0.0; L]; block.width()]);
    predict(&[block], &coefficients, 0, &mut out);
    project(&[block], &vector, 0, &mut totals);
    for lane in 0..L {
        for (row, found) in out.iter().enumerate() {
            let terms = (0..block.width()).map(|k| feature(&block, row, k) * coefficients[k][lane]);
            assert_eq!(found[lane], terms.sum::<f64>());
        }
        for (k, found) in totals.iter().enumerate() {
            let terms = (0..rows).map(|row| feature(&block, row, k) * vector[row][lane]);
            assert_eq!(found[lane], terms.sum::<f64>());
        }
    }
}

proptest! {
    #[test]
    fn products_with_vectors_match_the_written_out_matrix((codes, values, matrix) in rows()) {
        for block in blocks(&codes, &values, &matrix) {
            check_products::<1>(block, codes.len());
            check_products::<4>(block, codes.len());
        }
    }

    #[test]
    fn a_folded_table_is_the_cross_product((codes, values, matrix) in rows(), i in 0..3usize, j in 0..3usize) {
        let all = blocks(&codes, &values, &matrix);
        let (left, right, rows) = (all[i], all[j], codes.len());
        let mut table = vec![0.0; left.width() * right.width()];
        let (mut product, identity) = (table.clone(), |width| Vec::from_iter(0..width as i64));
        cross(&left, &right, 0..rows, Some(&values), &mut table);
        let maps = (identity(left.width()), identity(right.width()));
        fold(&table, table_shape(&left, &right), &maps.0, &maps.1, &mut product, right.width());
        for (entry, found) in product.into_iter().enumerate() {
            let (i, j) = (entry / right.width(), entry % right.width());
            let term = |row| feature(&left, row, i) * feature(&right, row, j) * values[row];
            prop_assert_eq!(found, (0..rows).map(term).sum::<f64>());
        }
    }

    #[test]
    fn lanes_are_reduced_apart((_, values, _) in rows()) {
        let rows = values.as_chunks::<4>().0;
        for lane in 0..4 {
            let own = || rows.iter().map(|row| row[lane]);
            prop_assert_eq!(lanes::sum(rows)[lane], own().sum::<f64>());
            prop_assert_eq!(lanes::least(rows)[lane], own().fold(f64::INFINITY, f64::min));
            prop_assert_eq!(lanes::most(rows)[lane], own().fold(f64::NEG_INFINITY, f64::max));
        }
    }
}

#[test]
fn an_episode_that_ends_leaves_a_link_of_its_own() {
    let links = Links {
        layout: Layout { starts: &[0, 2, 3] },
        cell: Codes::U8(&[0, 1, 1]),
        leaving: &[0, 3],
        arriving: &[1, 2],
    };
    let (mut seen, mut codes) = ([false; 6], [0; 3]);
    links.mark(&mut seen);
    links.recode(&[10, 11, 12, 13, 14, 15], &mut codes);
    assert_eq!(seen, [false, false, true, true, false, false]);
    assert_eq!(codes, [12, 13, 13]);
}

#[test]
#[should_panic(expected = "a code is out of range")]
fn unchecked_lookups_check_their_codes_first() {
    lookup::gather(Codes::U16(&[0, 1, 2, 3, 0]), &[[0.0]; 3], &mut [[0.0]; 5]);
}
