//! Fitted Q-evaluation and marginalised importance sampling: ψ is the cell, and φ the observation.
//!
//! v(o) = Σₐ π(a|o) q(o,a). An empty cell takes its observation's mean, or else the step's.

use std::ops::Range;

use super::{Backup, Backups, Outcome, Question, Solution, row, side_by_side};
use crate::Matrix;
use crate::moments::aim::{CellTable, ratio_or};

/// A weighted mean of fewer rows is nearly their plain mean, whatever the target.
const FEW_ROWS: f64 = 3.0;

/// Arrays are [steps, …, lanes].
#[derive(Default)]
pub struct Tabular {
    pub solution: Solution,
    pub q: Vec<Matrix>,
    /// The target's discounted visits for each logged row; those of them in empty cells; and about
    /// how far the values given to those cells can move the estimate.
    pub visits: Vec<Matrix>,
}

/// What one observation's value is made of.
struct Observation {
    cells: Range<usize>,
    mass: f64,
    mean: f64,
    /// The target's probability of the actions without rows, which get the `mean`.
    rest: f64,
    value: f64,
}

struct Step<'a> {
    table: CellTable<'a>,
    observations: Vec<Observation>,
}

impl<'a> Step<'a> {
    fn new(table: CellTable<'a>) -> Self {
        let (mut step, mut first) = (
            Self {
                table,
                observations: Vec::new(),
            },
            0,
        );
        for run in step.table.aim.observation.chunk_by(|a, b| a == b) {
            let cells = first..first + run.len();
            first = cells.end;
            let counted = if step.table.probability.is_some() {
                cells.clone()
            } else {
                cells.start..cells.start + 1
            };
            let [total, mass] = [&step.table.total, &step.table.mass]
                .map(|sums| sums[counted.clone()].iter().sum());
            let (mean, rest) = (
                ratio_or(total, mass, step.table.mean),
                1.0 - cells.clone().map(|cell| step.seen(cell)).sum::<f64>(),
            );
            let value = cells
                .clone()
                .map(|cell| step.seen(cell) * step.q(cell))
                .sum::<f64>()
                + rest * mean;
            step.observations.push(Observation {
                cells,
                mass,
                mean,
                rest,
                value,
            });
        }
        step
    }

    /// The cell's own share of v(o).
    fn seen(&self, cell: usize) -> f64 {
        self.table
            .probability
            .filter(|_| self.table.mass[cell] > 0.0)
            .map_or(0.0, |table| table[cell])
    }

    fn q(&self, cell: usize) -> f64 {
        ratio_or(
            self.table.total[cell],
            self.table.mass[cell],
            self.table.mean,
        )
    }

    fn by_cell<T>(&self, entry: impl Fn(usize, &Observation, usize) -> T) -> Vec<T> {
        let (entry, observations) = (&entry, self.observations.iter().enumerate());
        observations
            .flat_map(|(index, own)| own.cells.clone().map(move |cell| entry(index, own, cell)))
            .collect()
    }

    /// The weight of each cell, from the target's visits to each observation.
    fn weights(&self, visits: &[f64]) -> Vec<f64> {
        let stranded = self
            .observations
            .iter()
            .zip(visits)
            .filter(|(own, _)| own.mass == 0.0);
        let shared = ratio_or(
            stranded.map(|(_, visits)| visits).sum(),
            self.table.step_mass,
            0.0,
        );
        self.by_cell(|index, own, cell| {
            visits[index]
                * (ratio_or(self.seen(cell), self.table.mass[cell], 0.0)
                    + ratio_or(own.rest, own.mass, 0.0))
                + shared
        })
    }

    fn visits(&self, step: usize, wanted: &[f64]) -> Vec<f64> {
        let table = &self.table;
        let typical = ratio_or(
            table.aim.squares_at(step).iter().sum(),
            table.step_mass,
            1.0,
        )
        .max(1.0);
        let (mut unmatched, mut borrowed) = (0.0, 0.0);
        for (own, wanted) in self.observations.iter().zip(wanted) {
            match table.probability {
                _ if own.mass == 0.0 => unmatched += wanted,
                Some(_) => borrowed += wanted * own.rest,
                None => {
                    borrowed +=
                        wanted * f64::from(own.mass < FEW_ROWS * typical) * (1.0 - 1.0 / typical)
                }
            }
        }
        // How far an empty cell may lie from the mean that it is given: as far as full ones do.
        let spread = |parts: Vec<[f64; 2]>| {
            let mass: f64 = parts.iter().map(|[_, mass]| mass).sum();
            (mass > 0.0).then(|| {
                (parts
                    .iter()
                    .map(|[gap, mass]| mass * gap * gap)
                    .sum::<f64>()
                    / mass)
                    .sqrt()
            })
        };
        let from_step =
            spread(self.by_cell(|_, _, cell| [self.q(cell) - table.mean, table.mass[cell]]))
                .unwrap_or(0.0);
        let shared = |own: &Observation, cell: usize| {
            table.mass[cell] * f64::from(table.mass[cell] < own.mass)
        };
        let from_observation =
            spread(self.by_cell(|_, own, cell| [self.q(cell) - own.mean, shared(own, cell)]));
        let borrowed = f64::max(borrowed, 0.0);
        vec![
            wanted.iter().sum(),
            unmatched + borrowed,
            unmatched * from_step + borrowed * from_observation.unwrap_or(from_step),
        ]
    }
}

/// `counts` is [steps, cells]: the weight of each cell's rows.
pub fn solve(backups: &mut dyn Backups, question: Question, counts: &[f64]) -> Outcome<Tabular> {
    let (steps, lanes, observation) = (
        question.horizon.steps(),
        question.aims.len(),
        question.aims[0].observation,
    );
    let (cells, observations) = (
        observation.len(),
        observation[observation.len() - 1] as usize + 1,
    );
    let shares = |step: usize| {
        let mut shares = vec![0.0; observations];
        for (own, count) in observation.iter().zip(&counts[step * cells..]) {
            shares[*own as usize] += count / question.alive[step];
        }
        shares
    };
    let (mut fit, mut fitted, mut backup) = (
        Tabular::default(),
        Vec::new(),
        Backup::last(observations, 0, lanes),
    );
    for step in (0..steps).rev() {
        let tables = question.tables(step, &backups.totals(step, &backup)?, &backup.imputed);
        let own = Vec::from_iter(tables.into_iter().map(Step::new));
        let next = side_by_side(
            own.iter()
                .map(|own| own.observations.iter().map(|own| own.value).collect()),
        );
        let controls = own.iter().map(|own| {
            own.by_cell(|_, observation, cell| own.table.control(cell, observation.value, 0.0))
        });
        let earlier = Backup {
            imputed: row(shares(step)).times(&next).values,
            next: next.clone(),
            ..Backup::last(0, 0, lanes)
        };
        fit.solution.push(
            std::mem::replace(&mut backup, earlier),
            side_by_side(controls.map(Vec::into_flattened)),
            next,
        );
        fit.q.push(side_by_side(
            own.iter().map(|own| own.by_cell(|_, _, cell| own.q(cell))),
        ));
        fitted.push(own);
    }
    fit.solution.value = backup.imputed;
    fit.solution.turn();
    fit.q.reverse();
    let mut wanted = Matrix::new(lanes, observations, shares(0).repeat(lanes));
    for (step, own) in fitted.iter().rev().enumerate() {
        let (alive, own) = (question.alive[step], || own.iter().enumerate());
        fit.visits.push(side_by_side(
            own().map(|(lane, own)| own.visits(step, &wanted[lane])),
        ));
        let weight =
            side_by_side(own().map(|(lane, own)| own.weights(&wanted[lane]))).scaled(alive);
        let square = |lane: usize| {
            (0..cells)
                .map(|cell| counts[step * cells + cell] * weight[cell][lane].powi(2))
                .sum::<f64>()
                / alive
        };
        fit.solution
            .weight_square
            .push(row((0..lanes).map(square).collect()));
        let weight = weight.above(&Matrix::zeros(observations, lanes));
        if step + 1 < steps {
            wanted = backups
                .forward(step, &weight)?
                .scaled(question.horizon.factor(step) / question.alive[step + 1])
                .transposed();
        }
        fit.solution.weights.push(weight);
    }
    Ok(fit)
}
