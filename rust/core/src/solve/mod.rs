//! From sums to value functions, and to the weights that give each episode's influence on them.
//!
//! The estimate is linear in each step's response Yₕ, so an episode's influence on it is
//! V(f₁) + Σₕ wₕ(Yₕ − V(fₕ)), where the weights come from the same solves, transposed.

pub mod identify;
pub mod instrumental;
pub mod pooled;
pub mod sources;
pub mod tabular;
#[cfg(test)]
mod tests;
pub mod whiten;

use std::error::Error;
use std::ops::Range;

use crate::Matrix;
use crate::data::tile::Horizon;
use crate::moments::aim::{Aim, CellTable};
use crate::moments::gram::Gram;

/// A round over the shards can fail, or be interrupted.
pub type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// What a solve needs of its study. Arrays have an entry for each step.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub horizon: Horizon<'a>,
    /// The weight of the episodes that reach the step.
    pub alive: &'a [f64],
    /// How many unweighted episodes would be as informative.
    pub effective: &'a [f64],
    pub mean_reward: &'a [f64],
    pub aims: &'a [Aim<'a>],
}

impl<'a> Question<'a> {
    /// Each target's table of y, from the totals [cells, lanes].
    fn tables(&self, step: usize, totals: &Matrix, imputed: &[f64]) -> Vec<CellTable<'a>> {
        let going_on = self
            .alive
            .get(step + 1)
            .map_or(0.0, |later| later / self.alive[step]);
        let by_lane = totals.transposed();
        let table = |(lane, aim): (usize, &Aim<'a>)| {
            let plain =
                self.mean_reward[step] + self.horizon.factor(step) * going_on * imputed[lane];
            CellTable::new(*aim, step, &by_lane[lane], plain)
        };
        self.aims.iter().enumerate().map(table).collect()
    }
}

/// y = r + γV′ − (`removed` on the controls), for each lane. `restored` is added to the response.
pub struct Backup {
    /// [φ, lanes]
    pub next: Matrix,
    /// The mean of V′.
    pub imputed: Vec<f64>,
    pub removed: Matrix,
    pub restored: Matrix,
}

impl Backup {
    fn last(future: usize, controls: usize, lanes: usize) -> Self {
        let none = Matrix::zeros(controls, lanes);
        Self {
            next: Matrix::zeros(future, lanes),
            imputed: vec![0.0; lanes],
            removed: none.clone(),
            restored: none,
        }
    }
}

/// All that a table's recursion asks of the rows. Results are sums, with a column for each lane.
pub trait Backups {
    /// Σwμy by cell.
    fn totals(&mut self, step: usize, backup: &Backup) -> Outcome<Matrix>;
    /// Σwμ·weight·φ′, from the weight's coefficients on [ψ, φ].
    fn forward(&mut self, step: usize, weight: &Matrix) -> Outcome<Matrix>;
}

/// What an instrumental recursion asks besides.
pub trait Moments: Backups {
    /// Those of `steps`, from the last to the first. They must be asked for in that order too.
    fn grams(&mut self, steps: Range<usize>) -> Outcome<Vec<Gram>>;
    /// ΣwY·[ψ, φ], given the table of controls [cells × 4, lanes].
    fn project(&mut self, step: usize, backup: &Backup, table: &Matrix) -> Outcome<Matrix>;
    /// The coefficients [controls, lanes] of y's regression on the first `free` controls.
    fn baseline(&mut self, step: usize, backup: &Backup, free: usize) -> Matrix;
}

/// A value function and a weight for each step. Each array is [steps, …, lanes].
#[derive(Default)]
pub struct Solution {
    /// [lanes]: the mean of V(f₁).
    pub value: Vec<f64>,
    pub values: Vec<Matrix>,
    pub weights: Vec<Matrix>,
    /// [cells × 4, lanes]
    pub controls: Vec<Matrix>,
    pub imputed: Vec<Matrix>,
    pub removed: Vec<Matrix>,
    pub restored: Vec<Matrix>,
    /// Ê[w²]
    pub weight_square: Vec<Matrix>,
}

impl Solution {
    fn push(&mut self, backup: Backup, controls: Matrix, values: Matrix) {
        self.imputed.push(row(backup.imputed));
        self.removed.push(backup.removed);
        self.restored.push(backup.restored);
        self.controls.push(controls);
        self.values.push(values);
    }

    /// Puts what the backward sweep pushed in the order of the steps.
    fn turn(&mut self) {
        for part in [
            &mut self.values,
            &mut self.controls,
            &mut self.imputed,
            &mut self.removed,
            &mut self.restored,
        ] {
            part.reverse();
        }
    }
}

fn row(values: Vec<f64>) -> Matrix {
    Matrix::new(1, values.len(), values)
}

/// Vectors of one length as the columns of a matrix.
fn side_by_side(columns: impl Iterator<Item = Vec<f64>>) -> Matrix {
    let columns = Vec::from_iter(columns);
    Matrix::from_fn(columns[0].len(), columns.len(), |i, j| columns[j][i])
}

/// The sum of squares of each column.
fn squares(matrix: &Matrix) -> Vec<f64> {
    (0..matrix.columns)
        .map(|j| (0..matrix.rows).map(|i| matrix[i][j].powi(2)).sum())
        .collect()
}

/// Row h becomes termsₕ + factorₕ·(row h + 1)·map.
pub fn sum_backward(mut terms: Matrix, factors: &[f64], map: &Matrix) -> Matrix {
    for step in (1..terms.rows).rev() {
        for row in 0..terms.columns {
            let later = terms[step][row];
            crate::kernels::product::add_scaled(
                &mut terms[step - 1],
                factors[step - 1] * later,
                &map[row],
            );
        }
    }
    terms
}
