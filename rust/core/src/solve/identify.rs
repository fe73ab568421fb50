//! One instrumental-variable regression, in which the history instruments the future.

use super::squares;
use super::whiten::{RANK_CUT, Whitener};
use crate::Matrix;
use crate::moments::gram::Gram;

/// Which features a fit may use, and what it takes for a direction to count as identified.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub history: &'a [bool],
    pub future: &'a [bool],
    /// Canonical correlations must pass this multiple of the largest that noise alone would give.
    pub edge: f64,
}

/// The canonical directions of the future that the history identifies.
///
/// Along them the coefficient of φ̃ⱼ is (σⱼÊ[ψ̃ⱼY] − κÊ[φ̃ⱼY]) / (σⱼ² − κ), where κ removes the
/// bias of many instruments. Along all others it is that of plain regression.
#[derive(Clone)]
pub struct Identification {
    pub future: Whitener,
    pub history_rank: usize,
    /// ψ̃ⱼ on the features, and φ̃ⱼ in the basis; a column for each.
    instruments: Matrix,
    directions: Matrix,
    correlations: Vec<f64>,
    kappa: f64,
}

/// What it takes to see how much the history still predicts of a residual.
pub struct Misfit {
    history: Whitener,
    /// Ê[φψᵀ] between the two bases.
    cross: Matrix,
}

impl Misfit {
    /// ‖Ê[ψ̃(Y − V)]‖² for each lane.
    pub fn of(&self, by_history: &Matrix, coordinates: &Matrix) -> Vec<f64> {
        squares(
            &self
                .history
                .whiten(by_history)
                .plus(-1.0, &self.cross.transposed_times(coordinates)),
        )
    }
}

fn scale_rows(mut matrix: Matrix, factor: impl Fn(usize) -> f64) -> Matrix {
    for row in 0..matrix.rows {
        let factor = factor(row);
        matrix[row].iter_mut().for_each(|entry| *entry *= factor);
    }
    matrix
}

impl Identification {
    /// The moments are means over `count` effective rows.
    pub fn new(gram: &Gram, count: f64, selection: Selection) -> (Self, Misfit) {
        let history = Whitener::new(&gram.history, |k| selection.history[k]);
        let future = Whitener::new(&gram.future, |k| selection.future[k]);
        let cross = future.whiten(&history.whiten(&gram.cross).transposed());
        let (wide, deep) = (history.rank(), future.rank());
        let square = if deep <= wide {
            cross.times_transposed(&cross)
        } else {
            cross.transposed_times(&cross)
        };
        let (values, vectors) = square.symmetric_eigen();
        let noise =
            |j: usize| (((wide - j) as f64).sqrt() + ((deep - j) as f64).sqrt()).powi(2) / count;
        let passing = values
            .iter()
            .enumerate()
            .take_while(|&(j, value)| *value > (selection.edge * noise(j)).max(RANK_CUT));
        let correlations = Vec::from_iter(passing.map(|(_, value)| value.sqrt()));
        let rank = correlations.len();
        let leading = Matrix::from_fn(vectors.rows, rank, |i, j| vectors[i][j]);
        let scaled = Matrix::from_fn(vectors.rows, rank, |i, j| vectors[i][j] / correlations[j]);
        let (partners, directions) = if deep <= wide {
            (cross.transposed_times(&scaled), leading)
        } else {
            (leading, cross.times(&scaled))
        };
        let kappa = wide.saturating_sub(rank + 1) as f64 / count;
        let instruments = history.unwhiten(partners);
        (
            Self {
                future,
                history_rank: wide,
                instruments,
                directions,
                correlations,
                kappa,
            },
            Misfit { history, cross },
        )
    }

    pub fn rank(&self) -> usize {
        self.correlations.len()
    }

    /// Leaves all but the strongest directions to plain regression.
    pub fn keep(&mut self, rank: usize) {
        let leading = |matrix: &Matrix| Matrix::from_fn(matrix.rows, rank, |i, j| matrix[i][j]);
        (self.instruments, self.directions) =
            (leading(&self.instruments), leading(&self.directions));
        self.correlations.truncate(rank);
    }

    fn gain(&self, j: usize) -> f64 {
        self.correlations[j] / (self.correlations[j].powi(2) - self.kappa)
    }

    /// θ in the future's basis, from Ê[ψY] and Ê[φY].
    pub fn coordinates(&self, by_history: &Matrix, by_future: &Matrix) -> Matrix {
        let regression = self.future.whiten(by_future);
        let explained = scale_rows(self.directions.transposed_times(&regression), |j| {
            self.correlations[j]
        });
        let left_over = self
            .instruments
            .transposed_times(by_history)
            .plus(-1.0, &explained);
        regression.plus(
            1.0,
            &self
                .directions
                .times(&scale_rows(left_over, |j| self.gain(j))),
        )
    }

    /// The coefficients on [ψ, φ] of the w with Ê[wφ] = `wanted`, and its Ê[w²]: the solve, transposed.
    pub fn weight(&self, wanted: &Matrix) -> (Matrix, Vec<f64>) {
        let regression = self.future.whiten(wanted);
        let along = scale_rows(self.directions.transposed_times(&regression), |j| {
            self.gain(j)
        });
        let seen = scale_rows(along.clone(), |j| self.correlations[j]);
        let unseen = scale_rows(along.clone(), |j| {
            (1.0 - self.correlations[j].powi(2)).max(0.0).sqrt()
        });
        let square = squares(&regression)
            .iter()
            .zip(squares(&unseen))
            .map(|(a, b)| a + b)
            .collect();
        let on_future = self
            .future
            .unwhiten(regression.plus(-1.0, &self.directions.times(&seen)));
        (self.instruments.times(&along).above(&on_future), square)
    }
}
