//! The stationary form: one backup, fitted to the rows of all steps, and repeated.
//!
//! With k steps to go the value is φᵀθₖ, where θₖ = t + Tθₖ₋₁ and θ₀ = 0. Over an endless horizon θ
//! is the fixed point (Uehara et al. 2022). The backup keeps constants exactly, so noise in Ê[μ]
//! does not compound. The last feature of φ is a constant.

use super::identify::{Identification, Selection};
use super::instrumental::Controls;
use super::sources::{baseline, gram_of, sides};
use crate::Matrix;
use crate::features::design::Design;
use crate::moments::aim::{Aim, by_observation};
use crate::moments::shape::{NEXT, REWARD, Sums};

/// How much the backup may magnify a value over the horizon.
const GROWTH_LIMIT: f64 = 3.0;
/// Beyond so many directions, half are given up at a time.
const FEW_DIRECTIONS: usize = 12;
/// Steps' weights are replaced by fewer combinations, down to this share of the largest.
const WEIGHT_PRECISION: f64 = 1e-5;

/// Several δ = μ(reward·r + following·φ′ − baseline) + offset − values·φ, and the weight of each.
/// Every matrix has a column for each.
#[derive(Default)]
pub struct Residuals {
    pub weights: Matrix,
    pub values: Matrix,
    pub reward: Matrix,
    pub following: Matrix,
    /// By cell, as are `offset` and `cell_weight`: further weight on the μ term, since the cells'
    /// means were taken from it.
    pub baseline: Matrix,
    pub offset: Matrix,
    pub cell_weight: Matrix,
    pub removed: Matrix,
    pub restored: Matrix,
    pub mean_weight: Matrix,
}

#[derive(Default)]
pub struct Pooled {
    pub value: f64,
    pub first_value: Vec<f64>,
    pub residuals: Residuals,
    /// The Σμ behind the cells' means; empty if they are not used.
    pub cell_mass: Vec<f64>,
    pub rank: usize,
    pub radius: f64,
    pub growing: bool,
    /// That of the weight summed over the steps, scaled to a mean of 1; and that sum's mean.
    pub second_moment: f64,
    pub steps: f64,
    /// Of the target's decisions, those in cells that have no pooled row.
    pub unseen_share: f64,
}

/// All that no target enters.
pub struct Regression<'a> {
    design: &'a Design<'a>,
    sums: Sums<'a>,
    pub rows: f64,
    pub identification: Identification,
    /// Ê[φ(f₁)]
    first: Matrix,
    lift: Matrix,
}

impl<'a> Regression<'a> {
    /// `design_effect` is the rows for each effective one.
    pub fn new(
        design: &'a Design<'a>,
        sums: Sums<'a>,
        selection: Selection,
        design_effect: f64,
    ) -> Self {
        let (gram, rows, (first, _)) = (
            gram_of(sums, design),
            sums.gram(0..1, 0..1)[0][0],
            sums.first(),
        );
        let (identification, _) = Identification::new(&gram, rows / design_effect, selection);
        // A feature that occurs only in last steps has no coefficient. Carrying the mean on the
        // constant gives such rows an average value, whichever features the pivoting has kept.
        let (whitener, width) = (&identification.future, design.future.width);
        let ones = whitener.unwhiten(whitener.whiten(&Matrix::column(&gram.mean)));
        let lift = Matrix::from_fn(width, width, |i, j| {
            f64::from(i == j) + (f64::from(i + 1 == width) - ones[i][0]) * gram.mean[j]
        });
        let first = Matrix::column(&first[sides(design)[1].clone()]).scaled(1.0 / first[0]);
        Self {
            design,
            sums,
            rows,
            identification,
            first,
            lift,
        }
    }

    /// `None` if no pooled row takes an action of the target. Without a horizon it is endless.
    pub fn solve(
        &self,
        lane: usize,
        aim: &Aim,
        controls: Controls,
        discount: f64,
        horizon: Option<usize>,
    ) -> Option<Pooled> {
        let backup = Backup::new(self, lane, aim, controls, discount)?;
        let limit = horizon.map_or(1.0 + 1e-9, |steps| GROWTH_LIMIT.powf(1.0 / steps as f64));
        let (mut identification, future) = (self.identification.clone(), self.design.future.width);
        let (by_history, by_future) = backup.projections.clone().split(self.design.history.width);
        // No true backup grows. The usual cause is a direction that passed the noise edge by chance.
        let (start, transition, radius) = loop {
            let coordinates = identification.coordinates(&by_history, &by_future);
            let (start, transition) = self
                .lift
                .times(&identification.future.unwhiten(coordinates))
                .transposed()
                .split(1);
            let (radius, rank) = (transition.spectral_radius(), identification.rank());
            if radius <= limit || rank <= 1 {
                break (start, transition, radius);
            }
            identification.keep(if rank > FEW_DIRECTIONS {
                rank.div_ceil(2)
            } else {
                rank - 1
            });
        };
        let (values, following, wanted) = run(&start, &transition, &self.first, horizon);
        let mixing = fewest_combinations(&identification.future.whiten(&wanted));
        let all_steps = wanted.times(&Matrix::from_fn(wanted.columns, 1, |_, _| 1.0));
        let (visits, square) = identification.weight(&self.lift.transposed_times(&all_steps));
        let (weights, _) =
            identification.weight(&self.lift.transposed_times(&wanted.times(&mixing)));
        let mean = self
            .sums
            .gram(0..1, 1..1 + weights.rows)
            .scaled(1.0 / self.rows);
        let first_value = Vec::from_iter((0..future).map(|k| values[k][0]));
        let steps = mean.times(&visits)[0][0];
        Some(Pooled {
            value: self.first.transposed_times(&Matrix::column(&first_value))[0][0],
            first_value,
            residuals: backup.residuals(
                values.times(&mixing),
                &following.times(&mixing),
                mean.times(&weights),
                weights,
            ),
            cell_mass: if aim.by_action {
                backup.mass.clone()
            } else {
                Vec::new()
            },
            rank: identification.rank(),
            radius,
            growing: radius > limit,
            second_moment: square[0] / (steps * steps),
            steps,
            unseen_share: backup.unseen_share,
        })
    }
}

/// One target's backup. Its matrices act on [1, θ], for y = r + γφ′ᵀθ.
struct Backup<'a> {
    aim: &'a Aim<'a>,
    discount: f64,
    /// Ê[Y·z] for z = [ψ, φ].
    projections: Matrix,
    mean: Matrix,
    /// By cell: q less the mean, and the mass behind it.
    advantage: Matrix,
    mass: Vec<f64>,
    /// [cells, z]: the derivative of ΣY·z in q.
    slope: Matrix,
    removed: Matrix,
    restored: Matrix,
    unseen_share: f64,
}

impl<'a> Backup<'a> {
    fn new(
        regression: &Regression,
        lane: usize,
        aim: &'a Aim<'a>,
        controls: Controls,
        discount: f64,
    ) -> Option<Self> {
        let Regression {
            design, sums, rows, ..
        } = *regression;
        let (weighted, plain, future) = (
            sums.weighted(lane, aim, 0),
            sums.plain(),
            design.future.width,
        );
        if weighted[0][0] <= 0.0 {
            return None;
        }
        let known = |fixed: &Matrix| {
            Matrix::from_fn(fixed.rows, 1 + future, |k, j| {
                if j == 0 { fixed[k][lane] } else { 0.0 }
            })
        };
        let gross = Matrix::from_fn(NEXT + future, 1 + future, |i, j| match j {
            0 => f64::from(i == REWARD),
            _ => discount * f64::from(i + 1 == NEXT + j),
        });
        let net = |removed: &Matrix| gross.clone().above(&removed.clone().scaled(-1.0));
        let fitted = baseline(
            design,
            &weighted,
            &weighted.times(&net(&known(controls.removed))),
            controls.free,
        );
        let (removed, restored) = (
            known(controls.removed).plus(1.0, &fitted),
            known(controls.restored).plus(1.0, &fitted),
        );
        let (backed_up, totals) = (weighted.times(&net(&removed)), sums.totals(lane, aim, 0));
        let mean = backed_up.select_rows(&[0]).scaled(1.0 / weighted[0][0]);
        let level = Matrix::from_fn(weighted.rows, 1, |k, _| {
            sums.gram(0..1, k..k + 1)[0][0] - weighted[k][0]
        });
        // q leans toward the mean by one row's weight, so that it exists in every cell.
        let mass = Vec::from_iter((0..totals.rows).map(|cell| totals[cell][0] + 1.0));
        let (mut advantage, mut slope, mut unseen_share) = (
            Matrix::zeros(mass.len(), 1 + future),
            Matrix::zeros(mass.len(), weighted.rows),
            0.0,
        );
        if let Some(probability) = aim.probability(0) {
            let totals = totals.times(&net(&removed));
            advantage = Matrix::from_fn(mass.len(), 1 + future, |cell, j| {
                (totals[cell][j] + mean[0][j]) / mass[cell] - mean[0][j]
            });
            let (observed, shares) = (by_observations(aim, &plain), sums.shares(lane, aim, 0));
            slope = Matrix::from_fn(mass.len(), plain.columns, |cell, k| {
                shares[cell][k] + probability[cell] * (observed[cell][k] - plain[cell][k])
            });
            let seen = (0..mass.len())
                .filter(|&cell| plain[cell][0] > 0.0)
                .map(|cell| probability[cell] * observed[cell][0]);
            unseen_share = 1.0 - seen.sum::<f64>() / rows;
        }
        let [history, future, controls] = sides(design);
        let projections = backed_up
            .plus(1.0, &level.times(&mean))
            .plus(1.0, &slope.transposed_times(&advantage))
            .plus(1.0, &sums.gram(0..controls.end, controls).times(&restored));
        let regressors = Vec::from_iter(history.start..future.end);
        let (projections, slope) = (
            projections.select_rows(&regressors).scaled(1.0 / rows),
            slope.select(&Vec::from_iter(0..mass.len()), &regressors),
        );
        Some(Self {
            aim,
            discount,
            projections,
            mean,
            advantage,
            mass,
            slope,
            removed,
            restored,
            unseen_share,
        })
    }

    fn residuals(
        &self,
        values: Matrix,
        following: &Matrix,
        mean_weight: Matrix,
        weights: Matrix,
    ) -> Residuals {
        let (mean, advantage) = (self.mean.times(following), self.advantage.times(following));
        let by_cell = |entry: &dyn Fn(usize, usize) -> f64| {
            Matrix::from_fn(advantage.rows, advantage.columns, entry)
        };
        let probability = |cell: usize| self.aim.probability(0).map_or(0.0, |table| table[cell]);
        let expected = by_observations(
            self.aim,
            &by_cell(&|cell, j| probability(cell) * advantage[cell][j]),
        );
        let (pull, (reward, next)) = (self.slope.times(&weights), following.clone().split(1));
        Residuals {
            baseline: by_cell(&|cell, j| mean[0][j] + advantage[cell][j]),
            offset: by_cell(&|cell, j| mean[0][j] + expected[cell][j]),
            cell_weight: by_cell(&|cell, j| pull[cell][j] / self.mass[cell]),
            removed: self.removed.times(following),
            restored: self.restored.times(following),
            following: next.scaled(self.discount),
            weights,
            values,
            reward,
            mean_weight,
        }
    }
}

fn by_observations(aim: &Aim, by_cell: &Matrix) -> Matrix {
    let columns = by_cell.transposed();
    super::side_by_side((0..columns.rows).map(|k| by_observation(aim.observation, &columns[k])))
}

/// A column per step: θ, the next step's [1, θ], and the target's mean of φ, discounted.
/// `transition` is Tᵀ, and `start` is tᵀ.
fn run(
    start: &Matrix,
    transition: &Matrix,
    first: &Matrix,
    horizon: Option<usize>,
) -> (Matrix, Matrix, Matrix) {
    let width = transition.rows;
    let Some(steps) = horizon else {
        let system = Matrix::identity(width).plus(-1.0, transition);
        let values = system.transposed().solve(&start.transposed());
        return (
            values.clone(),
            Matrix::column(&[1.0]).above(&values),
            system.solve(first),
        );
    };
    let (mut values, mut wanted, mut reached) = (
        Matrix::zeros(steps + 1, width),
        Matrix::zeros(steps, width),
        first.clone(),
    );
    for step in 0..steps {
        let value = values
            .select_rows(&[steps - step])
            .times(transition)
            .plus(1.0, start);
        values[steps - step - 1].copy_from_slice(&value.values);
        wanted[step].copy_from_slice(&reached.values);
        reached = transition.times(&reached);
    }
    let following = Matrix::from_fn(1 + width, steps, |k, step| {
        if k == 0 { 1.0 } else { values[step + 1][k - 1] }
    });
    (
        values.split(steps).0.transposed(),
        following,
        wanted.transposed(),
    )
}

/// An orthonormal M [steps, few] with weights·M·Mᵀ ≈ weights [features, steps].
///
/// Weights settle geometrically over the steps, so a sum of weight × residual over hundreds of
/// steps is a sum over a few combinations of them.
pub fn fewest_combinations(weights: &Matrix) -> Matrix {
    let tall = weights.rows > weights.columns;
    let square = if tall {
        weights.transposed_times(weights)
    } else {
        weights.times_transposed(weights)
    };
    let (squares, vectors) = square.symmetric_eigen();
    let count = squares
        .iter()
        .take_while(|&&square| square > WEIGHT_PRECISION.powi(2) * squares[0])
        .count();
    if count == 0 {
        let unknown = if squares.is_empty() { f64::NAN } else { 0.0 };
        return Matrix::from_fn(weights.columns, 1, |_, _| unknown);
    }
    if tall {
        return Matrix::from_fn(vectors.rows, count, |i, j| vectors[i][j]);
    }
    weights.transposed_times(&Matrix::from_fn(vectors.rows, count, |i, j| {
        vectors[i][j] / squares[j].sqrt()
    }))
}
