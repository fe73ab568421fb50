//! These stand outside the crate, so that faer's generic code is not compiled again for them.

use fdvf_linalg::{Cholesky, Matrix};
use proptest::prelude::*;

/// faer changes its algorithm with the size.
fn size() -> impl Strategy<Value = usize> {
    prop_oneof![8 => 0..20usize, 1 => 60..70usize, 1 => 126..132usize]
}

fn noise(seed: u64, rows: usize, columns: usize) -> Matrix {
    Matrix::from_fn(rows, columns, |i, j| {
        let mixed = (seed ^ (i * 1000 + j) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let mixed = (mixed ^ (mixed >> 31)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        (mixed >> 40) as f64 / f64::from(1 << 23) - 1.0
    })
}

fn times(left: &Matrix, right: &Matrix) -> Matrix {
    Matrix::from_fn(left.rows, right.columns, |i, j| {
        (0..left.columns).map(|k| left[i][k] * right[k][j]).sum()
    })
}

fn transposed(matrix: &Matrix) -> Matrix {
    Matrix::from_fn(matrix.columns, matrix.rows, |i, j| matrix[j][i])
}

#[track_caller]
fn assert_close(found: &Matrix, expected: &Matrix) {
    assert_eq!(
        (found.rows, found.columns),
        (expected.rows, expected.columns)
    );
    for (found, expected) in found.values.iter().zip(&expected.values) {
        assert!((found - expected).abs() < 1e-8, "{found} is not {expected}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn products_match_three_loops(seed: u64, [rows, inner, columns] in [size(), size(), size()]) {
        let (left, right) = (noise(seed, rows, inner), noise(!seed, inner, columns));
        let expected = times(&left, &right);
        prop_assert_eq!(left.transposed(), transposed(&left));
        assert_close(&left.times(&right), &expected);
        assert_close(&transposed(&left).transposed_times(&right), &expected);
        assert_close(&left.times_transposed(&transposed(&right)), &expected);
    }

    #[test]
    fn a_solve_undoes_a_product(seed: u64, size in size(), columns in 1..5usize) {
        let (square, right) = (noise(seed, size, size), noise(!seed, size, columns));
        assert_close(&times(&square, &square.solve(&right)), &right);
    }

    #[test]
    fn eigenpairs_come_largest_first_and_rebuild_the_matrix(seed: u64, size in size()) {
        let half = noise(seed, size, size);
        let symmetric = transposed(&half).plus(1.0, &half);
        let (values, vectors) = symmetric.symmetric_eigen();
        prop_assert!(values.is_sorted_by(|a, b| a >= b));
        let scaled = Matrix::from_fn(size, size, |i, j| vectors[i][j] * values[j]);
        assert_close(&times(&transposed(&vectors), &vectors), &Matrix::identity(size));
        assert_close(&times(&scaled, &transposed(&vectors)), &symmetric);
    }

    #[test]
    fn the_spectral_radius_counts_complex_eigenvalues(seed: u64, size in 2..30usize, turn in 0.0..3.0f64) {
        let mut core = Matrix::identity(size).scaled(-0.5);
        let (sine, cosine) = (0.9 * turn.sin(), 0.9 * turn.cos());
        (core[0][0], core[0][1], core[1][0], core[1][1]) = (cosine, -sine, sine, cosine);
        let basis = noise(seed, size, size).plus(size as f64, &Matrix::identity(size));
        let radius = basis.solve(&times(&core, &basis)).spectral_radius();
        prop_assert!((radius - 0.9).abs() < 1e-9, "{radius}");
    }

    #[test]
    fn a_pivoted_factor_stops_at_the_rank(seed: u64, size in size(), rank in size()) {
        let features = noise(seed, rank, size);
        let gram = times(&transposed(&features), &features);
        let factor = Cholesky::pivoted(gram.clone(), 1e-10);
        let (upper, kept) = (&factor.upper, &factor.kept);
        prop_assert_eq!(kept.len(), rank.min(size));
        assert_close(&times(&transposed(upper), upper), &gram.select(kept, kept));
        let right = noise(!seed, kept.len(), 3);
        assert_close(&times(upper, &factor.divide(right.clone())), &right);
        assert_close(&times(&transposed(upper), &factor.divide_transposed(right.clone())), &right);
    }
}

#[test]
fn the_tolerance_is_on_the_diagonal_that_is_left() {
    let diagonal = Matrix::from_fn(3, 3, |i, j| f64::from(i == j) * [1e-4, 1.0, 1e-2][i]);
    assert_eq!(Cholesky::pivoted(diagonal, 1e-3).kept, [1, 2]);
}

#[test]
fn bad_matrices_give_no_answer_and_no_panic() {
    for entry in [f64::NAN, f64::INFINITY] {
        let bad = Matrix::from_fn(3, 3, |_, _| entry);
        assert_eq!(bad.symmetric_eigen(), (vec![], Matrix::zeros(3, 0)));
        assert_eq!(bad.spectral_radius(), f64::INFINITY);
        assert!(Cholesky::pivoted(bad, 1e-10).kept.is_empty());
    }
    assert!(!Matrix::zeros(2, 2).solve(&Matrix::identity(2)).is_finite());
}

#[test]
fn rows_are_stacked_split_and_selected() {
    let (top, bottom) = (noise(0, 2, 3), noise(1 << 20, 4, 3));
    let both = top.clone().above(&bottom);
    assert_eq!(
        both.select_rows(&[3, 0]).values,
        [&bottom[1], &top[0]].concat()
    );
    assert_eq!(both.split(2), (top, bottom));
}
