//! What runs once, on sums. Results are dicts of arrays.

use fdvf_core::Matrix;
use fdvf_core::features::design::Design;
use fdvf_core::moments::shape::Sums;
use fdvf_core::moments::streamed::{Round, TASKS};
use fdvf_core::solve::identify::Selection;
use fdvf_core::solve::instrumental::{self, Controls};
use fdvf_core::solve::pooled::{self, Regression};
use fdvf_core::solve::sources::{Kept, Streamed, Tallied};
use fdvf_core::solve::{Outcome, Question, Solution, tabular, whiten};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::held::{Held, Object, array, field, from_matrix, matrix, stacked};
use super::passes::Floats;
use super::requests::shape;
use crate::arrays::run_kernel;

type Dict<'py> = Bound<'py, PyDict>;

fn raised<T>(outcome: Outcome<T>) -> PyResult<T> {
    outcome.map_err(|error| {
        error.downcast().map_or_else(
            |other| PyRuntimeError::new_err(other.to_string()),
            |own| *own,
        )
    })
}

/// Calls `solve` on moments that come from `rounds(round, size)`, a Python function.
fn streamed<T>(
    design: &Design,
    question: Question,
    rounds: &Py<PyAny>,
    solve: impl FnOnce(&mut Streamed) -> Outcome<T>,
) -> Outcome<T> {
    let mut run = |round: Round| {
        let (size, task) = (
            round.size(design, question.aims.len()),
            TASKS.iter().position(|task| *task == round.task),
        );
        let sums = Python::attach(|py| {
            let shape = [round.input.len()];
            let input = array(py, round.input, &shape)?;
            let sums = rounds.bind(py).call1(((task, round.step, input), size))?;
            PyResult::Ok(Held::default().slice::<f64>(&sums)?.to_vec())
        });
        Ok(sums?)
    };
    solve(&mut Streamed {
        design,
        question,
        run: &mut run,
        walk: Default::default(),
    })
}

fn from_solution(py: Python<'_>, solution: Solution) -> PyResult<Dict<'_>> {
    let Solution {
        value,
        values,
        weights,
        controls,
        imputed,
        removed,
        restored,
        weight_square,
    } = solution;
    let (dict, lanes) = (PyDict::new(py), value.len());
    dict.set_item("value", array(py, value, &[lanes])?)?;
    let parts = [
        ("values", values),
        ("weights", weights),
        ("controls", controls),
        ("imputed", imputed),
        ("removed", removed),
        ("restored", restored),
        ("weight_square", weight_square),
    ];
    for (name, part) in parts {
        dict.set_item(name, stacked(py, part)?)?;
    }
    Ok(dict)
}

/// `source` is a function that runs rounds, or each lane's tally.
#[pyfunction]
pub fn solve_tabular<'py>(
    py: Python<'py>,
    question: Object<'py>,
    design: Object<'py>,
    aims: Vec<Object<'py>>,
    counts: Object<'py>,
    source: Object<'py>,
) -> PyResult<Dict<'py>> {
    let held = Held::default();
    let (aims, design, counts) = (
        held.aims(&aims)?,
        held.design(&design)?,
        held.slice(&counts)?,
    );
    let question = held.question(&question, &aims)?;
    let fit = if source.is_callable() {
        let rounds = source.unbind();
        run_kernel(py, || {
            streamed(&design, question, &rounds, |backups| {
                tabular::solve(backups, question, counts)
            })
        })?
    } else {
        let tally = |tally: &Object<'py>| {
            Ok((
                held.get(tally, "sums")?.as_chunks().0,
                held.get(tally, "moves")?,
            ))
        };
        let tallies = source
            .extract::<Vec<Object>>()?
            .iter()
            .map(tally)
            .collect::<PyResult<_>>()?;
        run_kernel(py, || {
            tabular::solve(&mut Tallied { tallies, question }, question, counts)
        })?
    };
    let fit = raised(fit)?;
    let dict = from_solution(py, fit.solution)?;
    dict.set_item("q", stacked(py, fit.q)?)?;
    dict.set_item("visits", stacked(py, fit.visits)?)?;
    Ok(dict)
}

impl<'py> Held<'py> {
    pub fn selection(&self, selection: &Object<'py>) -> PyResult<Selection<'_>> {
        Ok(Selection {
            history: self.get(selection, "history")?,
            future: self.get(selection, "future")?,
            edge: field(selection, "edge")?,
        })
    }
}

/// `source` is a function that runs rounds, or the layout and the sums. `controls` is how many are
/// free, and the known coefficients.
#[pyfunction]
pub fn solve_steps<'py>(
    question: Object<'py>,
    design: Object<'py>,
    aims: Vec<Object<'py>>,
    source: Object<'py>,
    selection: Object<'py>,
    controls: (usize, Object<'py>, Object<'py>),
) -> PyResult<Dict<'py>> {
    let (held, py) = (Held::default(), question.py());
    let (aims, design, selection) = (
        held.aims(&aims)?,
        held.design(&design)?,
        held.selection(&selection)?,
    );
    let question = held.question(&question, &aims)?;
    let controls = Controls {
        free: controls.0,
        removed: &matrix(&controls.1)?,
        restored: &matrix(&controls.2)?,
    };
    let fit = if source.is_callable() {
        let rounds = source.unbind();
        run_kernel(py, || {
            streamed(&design, question, &rounds, |moments| {
                instrumental::solve(moments, question, selection, controls)
            })
        })?
    } else {
        let (layout, values): (_, Object) = source.extract()?;
        let mut kept = Kept {
            design: &design,
            shape: &shape(&design, layout, &aims),
            values: held.slice(&values)?,
            question,
        };
        run_kernel(py, || {
            instrumental::solve(&mut kept, question, selection, controls)
        })?
    };
    let fit = raised(fit)?;
    let (dict, steps) = (from_solution(py, fit.solution)?, fit.ranks.len());
    dict.set_item("misfit", stacked(py, fit.misfit)?)?;
    dict.set_item(
        "ranks",
        array(
            py,
            fit.ranks
                .as_flattened()
                .iter()
                .map(|&rank| rank as i64)
                .collect(),
            &[steps, 3],
        )?,
    )?;
    Ok(dict)
}

/// A dict for each target, or `None` if no row takes its actions. `question` is the discount, the
/// horizon and the design effect.
#[pyfunction]
pub fn solve_pooled<'py>(
    question: (f64, Option<usize>, f64),
    design: Object<'py>,
    aims: Vec<Object<'py>>,
    source: ((bool, bool), Object<'py>),
    selection: Object<'py>,
    controls: (usize, Object<'py>, Object<'py>),
) -> PyResult<Vec<Option<Dict<'py>>>> {
    let (held, py) = (Held::default(), design.py());
    let (aims, design, selection) = (
        held.aims(&aims)?,
        held.design(&design)?,
        held.selection(&selection)?,
    );
    let controls = Controls {
        free: controls.0,
        removed: &matrix(&controls.1)?,
        restored: &matrix(&controls.2)?,
    };
    let sums = Sums {
        shape: &shape(&design, source.0, &aims),
        values: held.slice(&source.1)?,
    };
    let (identified, features, fits) = run_kernel(py, || {
        let regression = Regression::new(&design, sums, selection, question.2);
        let fits = aims
            .iter()
            .enumerate()
            .map(|(lane, aim)| regression.solve(lane, aim, controls, question.0, question.1));
        (
            regression.identification.rank(),
            regression.identification.future.rank(),
            Vec::from_iter(fits),
        )
    })?;
    let convert = |fit: pooled::Pooled| {
        let (dict, own) = (PyDict::new(py), fit.residuals);
        let matrices = [
            ("first_value", Matrix::column(&fit.first_value)),
            ("cell_mass", Matrix::column(&fit.cell_mass)),
            ("weights", own.weights),
            ("values", own.values),
            ("reward", own.reward),
            ("following", own.following),
            ("baseline", own.baseline),
            ("offset", own.offset),
            ("cell_weight", own.cell_weight),
            ("removed", own.removed),
            ("restored", own.restored),
            ("mean_weight", own.mean_weight),
        ];
        for (name, matrix) in matrices {
            dict.set_item(name, from_matrix(py, matrix)?)?;
        }
        for (name, number) in [
            ("value", fit.value),
            ("radius", fit.radius),
            ("second_moment", fit.second_moment),
            ("steps", fit.steps),
            ("unseen_share", fit.unseen_share),
        ] {
            dict.set_item(name, number)?;
        }
        for (name, count) in [
            ("rank", fit.rank),
            ("identified", identified),
            ("features", features),
        ] {
            dict.set_item(name, count)?;
        }
        dict.set_item("growing", fit.growing)?;
        Ok(dict)
    };
    fits.into_iter()
        .map(|fit| fit.map(convert).transpose())
        .collect()
}

/// One step's sums in the order of the features: Σw·z·zᵀ, each target's Σwμ·z·yᵀ, and if they are
/// pooled, Σw·z over first rows and Σw·step.
#[pyfunction]
pub fn read_sums<'py>(
    py: Python<'py>,
    design: Object<'py>,
    aims: Vec<Object<'py>>,
    source: ((bool, bool), Object<'py>),
    step: usize,
) -> PyResult<(Floats<'py>, Floats<'py>, Vec<f64>, f64)> {
    let held = Held::default();
    let (aims, design) = (held.aims(&aims)?, held.design(&design)?);
    let shape = shape(&design, source.0, &aims);
    let (sums, all) = (
        Sums {
            shape: &shape,
            values: &held.slice(&source.1)?[step * shape.size..],
        },
        0..shape.z.slots.len(),
    );
    let weighted = aims
        .iter()
        .enumerate()
        .map(|(lane, aim)| sums.weighted(lane, aim, step));
    let (gram, weighted) = run_kernel(py, || (sums.gram(all.clone(), all), weighted.collect()))?;
    let (first, steps) = sums.first();
    Ok((from_matrix(py, gram)?, stacked(py, weighted)?, first, steps))
}

#[pyfunction]
pub fn sum_backward<'py>(
    py: Python<'py>,
    terms: Object<'py>,
    factors: Vec<f64>,
    map: Object<'py>,
) -> PyResult<Floats<'py>> {
    let (terms, map) = (matrix(&terms)?, matrix(&map)?);
    from_matrix(
        py,
        run_kernel(py, || fdvf_core::solve::sum_backward(terms, &factors, &map))?,
    )
}

#[pyfunction]
pub fn fewest_combinations<'py>(py: Python<'py>, weights: Object<'py>) -> PyResult<Floats<'py>> {
    let weights = matrix(&weights)?;
    from_matrix(
        py,
        run_kernel(py, || pooled::fewest_combinations(&weights))?,
    )
}

#[pyclass(frozen)]
pub struct Whitener(whiten::Whitener);

#[pymethods]
impl Whitener {
    #[new]
    fn new(gram: Object) -> PyResult<Self> {
        let own = matrix(&gram)?;
        run_kernel(gram.py(), || Self(whiten::Whitener::new(&own, |_| true)))
    }

    fn whiten<'py>(&self, py: Python<'py>, moments: Object<'py>) -> PyResult<Floats<'py>> {
        let moments = matrix(&moments)?;
        from_matrix(py, run_kernel(py, || self.0.whiten(&moments))?)
    }

    fn unwhiten<'py>(&self, py: Python<'py>, coordinates: Object<'py>) -> PyResult<Floats<'py>> {
        let coordinates = matrix(&coordinates)?;
        from_matrix(py, run_kernel(py, || self.0.unwhiten(coordinates))?)
    }
}
