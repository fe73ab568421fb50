//! Where a solve gets its moments: from kept sums, from a tally, or from rounds over the rows.

use std::ops::Range;

use super::whiten::regression;
use super::{Backup, Backups, Moments, Outcome, Question, row, side_by_side};
use crate::Matrix;
use crate::features::design::Design;
use crate::moments::gram::{Gram, Walk};
use crate::moments::shape::{CUT, GOES_ON, NEXT, REWARD, Shape, Sums};
use crate::moments::streamed::{Round, Task};

/// Each slope of a baseline is shrunk as if by this many rows.
const BASELINE_RIDGE: f64 = 10.0;

/// The features of z, as ranges: ψ, φ and the controls.
pub fn sides(design: &Design) -> [Range<usize>; 3] {
    let (future, controls) = (
        1 + design.history.width,
        1 + design.history.width + design.future.width,
    );
    [
        1..future,
        future..controls,
        controls..controls + design.controls.width,
    ]
}

pub fn gram_of(sums: Sums, design: &Design) -> Gram {
    let ([history, future, _], unit) = (sides(design), 1.0 / sums.gram(0..1, 0..1)[0][0]);
    Gram {
        history: sums.gram(history.clone(), history.clone()).scaled(unit),
        cross: sums.gram(history, future.clone()).scaled(unit),
        future: sums.gram(future.clone(), future.clone()).scaled(unit),
        mean: sums.gram(0..1, future).scaled(unit).values,
    }
}

/// The regression of each column of `moments` [z, k] on the first `free` controls, given Σwμ·z·yᵀ.
pub fn baseline(design: &Design, weighted: &Matrix, moments: &Matrix, free: usize) -> Matrix {
    let rows = Vec::from_iter(sides(design)[2].clone().take(free));
    let gram = weighted.select(
        &rows,
        &Vec::from_iter((NEXT + design.future.width..).take(free)),
    );
    let fitted = regression(
        &gram,
        &moments.select_rows(&rows),
        BASELINE_RIDGE / weighted[0][0].max(1.0),
    );
    fitted.above(&Matrix::zeros(
        design.controls.width - free,
        moments.columns,
    ))
}

pub struct Kept<'a> {
    pub design: &'a Design<'a>,
    pub shape: &'a Shape,
    pub values: &'a [f64],
    pub question: Question<'a>,
}

impl Kept<'_> {
    pub fn at(&self, step: usize) -> Sums<'_> {
        Sums {
            shape: self.shape,
            values: &self.values[step * self.shape.size..][..self.shape.size],
        }
    }

    /// A lane's coefficients on y.
    pub fn outcome(&self, step: usize, backup: &Backup, lane: usize) -> Matrix {
        let horizon = self.question.horizon;
        let (imputed, mut outcome) = (horizon.discount * backup.imputed[lane], vec![0.0; NEXT]);
        outcome[REWARD] = 1.0;
        if horizon.inflation[step] != 1.0 {
            (outcome[CUT], outcome[GOES_ON]) = (imputed, imputed * (1.0 - horizon.inflation[step]));
        }
        outcome.extend((0..backup.next.rows).map(|k| horizon.factor(step) * backup.next[k][lane]));
        outcome.extend((0..backup.removed.rows).map(|k| -backup.removed[k][lane]));
        Matrix::column(&outcome)
    }

    fn by_lane(&self, column: impl Fn(usize) -> Matrix) -> Matrix {
        side_by_side((0..self.question.aims.len()).map(|lane| column(lane).values))
    }
}

impl Backups for Kept<'_> {
    fn totals(&mut self, step: usize, backup: &Backup) -> Outcome<Matrix> {
        Ok(self.by_lane(|lane| {
            self.at(step)
                .totals(lane, &self.question.aims[lane], step)
                .times(&self.outcome(step, backup, lane))
        }))
    }

    fn forward(&mut self, step: usize, weight: &Matrix) -> Outcome<Matrix> {
        let carried = self.by_lane(|lane| {
            let weighted = self
                .at(step)
                .weighted(lane, &self.question.aims[lane], step);
            let own = |k: usize, _| {
                if (1..=weight.rows).contains(&k) {
                    weight[k - 1][lane]
                } else {
                    0.0
                }
            };
            weighted.transposed_times(&Matrix::from_fn(weighted.rows, 1, own))
        });
        Ok(carried.select_rows(&Vec::from_iter(NEXT..NEXT + self.design.future.width)))
    }
}

impl Moments for Kept<'_> {
    fn grams(&mut self, steps: Range<usize>) -> Outcome<Vec<Gram>> {
        Ok(steps
            .rev()
            .map(|step| gram_of(self.at(step), self.design))
            .collect())
    }

    fn project(&mut self, step: usize, backup: &Backup, table: &Matrix) -> Outcome<Matrix> {
        let (sums, cells, [history, future, controls]) =
            (self.at(step), self.shape.cells, sides(self.design));
        let offsets = Matrix::from_fn(cells, table.columns, |cell, lane| table[4 * cell + 2][lane]);
        let own = self.by_lane(|lane| {
            let aim = &self.question.aims[lane];
            let means = Matrix::from_fn(cells, 1, |cell, _| {
                table[4 * cell][lane] / table[4 * cell + 1][lane]
            });
            let direct = sums
                .responding(lane, aim, step)
                .times(&self.outcome(step, backup, lane));
            direct.plus(1.0, &sums.shares(lane, aim, step).transposed_times(&means))
        });
        let restored = sums.gram(0..controls.end, controls).times(&backup.restored);
        let all = own
            .plus(1.0, &sums.plain().transposed_times(&offsets))
            .plus(1.0, &restored);
        Ok(all.select_rows(&Vec::from_iter(history.start..future.end)))
    }

    fn baseline(&mut self, step: usize, backup: &Backup, free: usize) -> Matrix {
        if free == 0 {
            return Matrix::zeros(self.design.controls.width, self.question.aims.len());
        }
        self.by_lane(|lane| {
            let weighted = self
                .at(step)
                .weighted(lane, &self.question.aims[lane], step);
            baseline(
                self.design,
                &weighted,
                &weighted.times(&self.outcome(step, backup, lane)),
                free,
            )
        })
    }
}

/// For tables: each lane's tally, as `tally::tally` leaves it.
pub struct Tallied<'a> {
    pub tallies: Vec<(&'a [[f64; 4]], &'a [f64])>,
    pub question: Question<'a>,
}

impl Tallied<'_> {
    /// A cell's factor from the tally's ratio to the lane's μ, its sums, and its moves.
    fn cells(&self, step: usize, lane: usize) -> impl Iterator<Item = (f64, &[f64; 4], &[f64])> {
        let (aim, (sums, moves)) = (&self.question.aims[lane], self.tallies[lane]);
        let (first, table) = (step * aim.cells(), aim.target.table(step));
        let cells = sums
            .iter()
            .zip(moves.chunks_exact(moves.len() / sums.len()))
            .skip(first)
            .take(aim.cells());
        cells
            .enumerate()
            .map(move |(cell, (sums, moves))| (table.map_or(1.0, |table| table[cell]), sums, moves))
    }
}

impl Backups for Tallied<'_> {
    fn totals(&mut self, step: usize, backup: &Backup) -> Outcome<Matrix> {
        let (horizon, next) = (self.question.horizon, backup.next.transposed());
        let inflation = horizon.inflation[step];
        Ok(side_by_side((0..next.rows).map(|lane| {
            let imputed = if inflation == 1.0 {
                0.0
            } else {
                backup.imputed[lane]
            };
            let total = |(factor, [_, _, reward, cut], moves): (f64, &[f64; 4], &[f64])| {
                let later = moves
                    .iter()
                    .zip(&next[lane])
                    .map(|(mass, value)| mass * (imputed + inflation * (value - imputed)));
                factor * (reward + horizon.discount * (later.sum::<f64>() + cut * imputed))
            };
            self.cells(step, lane).map(total).collect()
        })))
    }

    fn forward(&mut self, step: usize, weight: &Matrix) -> Outcome<Matrix> {
        Ok(side_by_side((0..weight.columns).map(|lane| {
            let mut carried = vec![0.0; weight.rows - self.question.aims[lane].cells()];
            for (cell, (factor, _, moves)) in self.cells(step, lane).enumerate() {
                carried
                    .iter_mut()
                    .zip(moves)
                    .for_each(|(total, mass)| *total += factor * weight[cell][lane] * mass);
            }
            carried
        })))
    }
}

/// `run` sums a round over all shards, wherever they are.
pub struct Streamed<'a> {
    pub design: &'a Design<'a>,
    pub question: Question<'a>,
    pub run: &'a mut dyn FnMut(Round) -> Outcome<Vec<f64>>,
    pub walk: Walk,
}

impl Streamed<'_> {
    fn sweep(&mut self, task: Task, step: usize, input: Matrix) -> Outcome<Matrix> {
        let sums = (self.run)(Round {
            task,
            step,
            input: input.values,
        })?;
        Ok(Matrix::new(sums.len() / input.columns, input.columns, sums))
    }
}

impl Backups for Streamed<'_> {
    fn totals(&mut self, step: usize, backup: &Backup) -> Outcome<Matrix> {
        self.sweep(
            Task::Totals,
            step,
            row(backup.imputed.clone()).above(&backup.next),
        )
    }

    fn forward(&mut self, step: usize, weight: &Matrix) -> Outcome<Matrix> {
        self.sweep(Task::Forward, step, weight.clone())
    }
}

impl Moments for Streamed<'_> {
    fn grams(&mut self, steps: Range<usize>) -> Outcome<Vec<Gram>> {
        let alive = self.question.alive;
        let ends =
            Vec::from_iter((0..alive.len()).map(|step| alive.get(step + 1) != Some(&alive[step])));
        let input = Vec::from_iter(ends.iter().map(|&flag| f64::from(flag)));
        let gram = |step: usize| {
            let tables = (self.run)(Round {
                task: Task::Gram,
                step,
                input: input.clone(),
            })?;
            Ok(self
                .walk
                .step_back(self.design, step, &ends, &tables, alive[step]))
        };
        steps.rev().map(gram).collect()
    }

    fn project(&mut self, step: usize, backup: &Backup, table: &Matrix) -> Outcome<Matrix> {
        self.sweep(
            Task::Project,
            step,
            row(backup.imputed.clone()).above(&backup.next).above(table),
        )
    }

    fn baseline(&mut self, _: usize, backup: &Backup, _: usize) -> Matrix {
        assert!(
            self.design.controls.terms.is_empty(),
            "rounds take no controls"
        );
        backup.removed.clone()
    }
}
