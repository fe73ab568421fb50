use proptest::prelude::*;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;

use super::identify::{Identification, Selection};
use super::pooled::fewest_combinations;
use super::whiten::{Whitener, regression};
use crate::Matrix;
use crate::moments::gram::Gram;

const ROWS: usize = 200;

fn random() -> impl Strategy<Value = Random> {
    any::<u64>().prop_map(Random::seed_from_u64)
}

fn noise(random: &mut Random, rows: usize, columns: usize) -> Matrix {
    let values = (0..rows * columns).map(|_| random.random_range(-1.0..1.0));
    Matrix::new(rows, columns, values.collect())
}

#[track_caller]
fn assert_close(found: &Matrix, expected: &Matrix) {
    let gaps = found.clone().plus(-1.0, expected).values;
    assert!(
        gaps.iter().all(|gap| gap.abs() < 1e-6),
        "{found:?} is not {expected:?}"
    );
}

fn identified(gram: &Gram, count: f64) -> Identification {
    let (history, future) = (vec![true; gram.cross.rows], vec![true; gram.cross.columns]);
    let selection = Selection {
        history: &history,
        future: &future,
        edge: 1.5,
    };
    Identification::new(gram, count, selection).0
}

fn gram_of(history: &Matrix, future: &Matrix) -> Gram {
    Gram {
        history: history.transposed_times(history),
        cross: history.transposed_times(future),
        future: future.transposed_times(future),
        mean: Vec::new(),
    }
}

fn coefficients(solve: &Identification, sides: [&Matrix; 2], response: &Matrix) -> Matrix {
    let [by_history, by_future] = sides.map(|side| side.transposed_times(response));
    let coordinates = solve.coordinates(&by_history, &by_future);
    solve.future.unwhiten(coordinates)
}

proptest! {
    #[test]
    fn a_whitener_finds_an_orthonormal_basis(mut random in random(), width in 1..40usize, rank in 0..40usize) {
        let mixed = noise(&mut random, ROWS, rank).times(&noise(&mut random, rank, width));
        let scales = Vec::from_iter((0..width).map(|_| 10f64.powi(random.random_range(-6..6))));
        let features = Matrix::from_fn(ROWS, width, |i, j| mixed[i][j] * scales[j]);
        let whitener = Whitener::new(&features.transposed_times(&features), |_| true);
        prop_assert_eq!(whitener.rank(), rank.min(width));
        let identity = Matrix::identity(whitener.rank());
        let basis = features.times(&whitener.unwhiten(identity.clone()));
        assert_close(&basis.transposed_times(&basis), &identity);
        assert_close(&whitener.whiten(&features.transposed()), &basis.transposed());
    }

    #[test]
    fn features_that_are_not_usable_get_no_coefficient(mut random in random(), width in 1..20usize) {
        let features = noise(&mut random, ROWS, width);
        let whitener = Whitener::new(&features.transposed_times(&features), |k| k % 3 != 0);
        let found = whitener.unwhiten(noise(&mut random, whitener.rank(), 1));
        prop_assert!((0..width).all(|k| (found[k][0] == 0.0) == (k % 3 == 0)));
    }

    #[test]
    fn with_exact_moments_the_solve_is_two_stage_least_squares(mut random in random(), deep in 1..12usize, spare in 0..12usize) {
        let history = noise(&mut random, ROWS, deep + spare);
        let signal = Matrix::from_fn(ROWS, deep, |i, j| history[i][j]);
        let (future, response) = (noise(&mut random, ROWS, deep).plus(1.0, &signal), noise(&mut random, ROWS, 2));
        let gram = gram_of(&history, &future);
        let fitted = history.times(&gram.history.solve(&gram.cross));
        let expected = fitted.transposed_times(&future).solve(&fitted.transposed_times(&response));
        let solve = identified(&gram, f64::INFINITY);
        assert_close(&coefficients(&solve, [&history, &future], &response), &expected);
    }

    #[test]
    fn the_weights_are_the_solve_transposed(mut random in random(), wide in 1..12usize, deep in 1..12usize) {
        let (history, shared) = (noise(&mut random, ROWS, wide), wide.min(deep).div_ceil(2));
        let signal = Matrix::from_fn(ROWS, deep, |i, j| if j < shared { history[i][j] } else { 0.0 });
        let (future, response) = (noise(&mut random, ROWS, deep).plus(2.0, &signal), noise(&mut random, ROWS, 1));
        let (solve, wanted) = (identified(&gram_of(&history, &future), ROWS as f64), noise(&mut random, deep, 1));
        prop_assert!(solve.rank() >= shared);
        let (weight, square) = solve.weight(&wanted);
        let (on_history, on_future) = weight.split(wide);
        let weights = history.times(&on_history).plus(1.0, &future.times(&on_future));
        let value = wanted.transposed_times(&coefficients(&solve, [&history, &future], &response));
        assert_close(&weights.transposed_times(&response), &value);
        assert_close(&future.transposed_times(&weights), &wanted);
        assert_close(&weights.transposed_times(&weights), &Matrix::column(&square));
    }

    #[test]
    fn a_few_combinations_keep_the_weights(mut random in random(), features in 3..20usize, steps in 3..20usize, rank in 1..3usize) {
        let weights = noise(&mut random, features, rank).times(&noise(&mut random, rank, steps));
        let mixing = fewest_combinations(&weights);
        assert_close(&mixing.transposed_times(&mixing), &Matrix::identity(rank));
        assert_close(&weights.times(&mixing).times_transposed(&mixing), &weights);
    }
}

#[test]
fn every_strong_direction_is_identified() {
    let square = noise(&mut Random::seed_from_u64(0), 60, 60);
    let turn = square.transposed_times(&square).symmetric_eigen().1;
    for strong in [0, 5, 12, 13, 55, 60] {
        let correlation = |j| if j < strong { 0.9 } else { 0.0 };
        let gram = Gram {
            history: Matrix::identity(60),
            cross: Matrix::from_fn(60, 60, |i, j| turn[i][j] * correlation(j)),
            future: Matrix::identity(60),
            mean: Vec::new(),
        };
        assert_eq!(identified(&gram, 1e5).rank(), strong);
    }
}

#[test]
fn a_ridge_shrinks_the_slope_and_keeps_the_mean() {
    // x is 1 or 3, and y is 2x.
    let (gram, moments) = (
        Matrix::new(2, 2, vec![2.0, 4.0, 4.0, 10.0]),
        Matrix::column(&[8.0, 20.0]),
    );
    for (ridge, expected) in [(0.0, [0.0, 2.0]), (1.0, [2.0, 1.0])] {
        assert_close(
            &regression(&gram, &moments, ridge),
            &Matrix::column(&expected),
        );
    }
}
