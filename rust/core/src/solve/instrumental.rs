//! The future-dependent value function, fitted backward by instrumental-variable regression.

use rayon::prelude::*;

use super::identify::{Identification, Selection};
use super::{Backup, Moments, Outcome, Question, Solution, row, side_by_side};
use crate::Matrix;

/// The memory for the moments of steps that are identified side by side.
const BATCH_BYTES: usize = 1 << 27;

/// How the controls enter each lane's response.
#[derive(Clone, Copy)]
pub struct Controls<'a> {
    /// y is regressed on so many of them, of which the first is a constant.
    pub free: usize,
    /// [controls, lanes]: known coefficients, which are taken out of y and put into the response.
    pub removed: &'a Matrix,
    pub restored: &'a Matrix,
}

#[derive(Default)]
pub struct Instrumental {
    pub solution: Solution,
    /// Per step: [1, lanes], what the history still predicts of the residual.
    pub misfit: Vec<Matrix>,
    /// Per step: the identified directions, and the ranks of the history and the future.
    pub ranks: Vec<[usize; 3]>,
}

pub fn solve(
    moments: &mut dyn Moments,
    question: Question,
    selection: Selection,
    controls: Controls,
) -> Outcome<Instrumental> {
    let (wide, deep) = (selection.history.len(), selection.future.len());
    let (steps, lanes) = (question.horizon.steps(), question.aims.len());
    let (mut fit, mut identified, mut mean) = (Instrumental::default(), Vec::new(), Vec::new());
    let mut backup = Backup::last(deep, controls.removed.rows, lanes);
    let batch =
        (BATCH_BYTES / (24 * (wide + deep).pow(2))).clamp(rayon::current_num_threads().min(2), 256);
    for end in (1..=steps).rev().step_by(batch) {
        let some = end.saturating_sub(batch)..end;
        let grams = moments
            .grams(some.clone())?
            .into_par_iter()
            .zip(some.clone().into_par_iter().rev());
        let solves: Vec<_> = grams
            .map(|(gram, step)| {
                (
                    Identification::new(&gram, question.effective[step], selection),
                    gram.mean,
                )
            })
            .collect();
        for (step, ((identification, misfit), own_mean)) in some.rev().zip(solves) {
            backup.removed = controls.removed.clone();
            let baseline = moments.baseline(step, &backup, controls.free);
            backup.restored = controls.restored.clone().plus(1.0, &baseline);
            backup.removed = baseline.plus(1.0, controls.removed);
            let tables = question.tables(step, &moments.totals(step, &backup)?, &backup.imputed);
            let table = side_by_side(
                tables
                    .iter()
                    .map(|table| table.control_variate().into_flattened()),
            );
            let (by_history, by_future) = moments
                .project(step, &backup, &table)?
                .scaled(1.0 / question.alive[step])
                .split(wide);
            let coordinates = identification.coordinates(&by_history, &by_future);
            fit.misfit.push(row(misfit.of(&by_history, &coordinates)));
            fit.ranks.push([
                identification.rank(),
                identification.history_rank,
                identification.future.rank(),
            ]);
            let next = identification.future.unwhiten(coordinates);
            let imputed = row(own_mean.clone()).times(&next).values;
            let earlier = Backup {
                next: next.clone(),
                imputed,
                ..Backup::last(0, controls.removed.rows, lanes)
            };
            fit.solution
                .push(std::mem::replace(&mut backup, earlier), table, next);
            identified.push(identification);
            mean = own_mean;
        }
    }
    fit.solution.value = backup.imputed;
    fit.solution.turn();
    fit.misfit.reverse();
    fit.ranks.reverse();
    let mut wanted = Matrix::from_fn(deep, lanes, |feature, _| mean[feature]);
    for (step, identification) in identified.iter().rev().enumerate() {
        let (weight, square) = identification.weight(&wanted);
        if step + 1 < steps {
            wanted = moments
                .forward(step, &weight)?
                .scaled(question.horizon.factor(step) / question.alive[step + 1]);
        }
        fit.solution.weights.push(weight);
        fit.solution.weight_square.push(row(square));
    }
    Ok(fit)
}
