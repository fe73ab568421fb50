//! Fitting a hidden-state model, and boosted trees.

mod boosting;

use fdvf_core::learn::expect::{self, Counts};
use fdvf_core::learn::train::{Tables, Trainer};
use fdvf_core::shard::Layout;
use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1, PyReadwriteArray2, PyReadwriteArray3};
use pyo3::prelude::*;

use crate::arrays::run_kernel;
use crate::engine::held::{Held, Object, field};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(boosting::boost, module)?)?;
    module.add_function(wrap_pyfunction!(boosting::foretell, module)?)?;
    module.add_function(wrap_pyfunction!(train, module)?)?;
    module.add_function(wrap_pyfunction!(em_step, module)?)?;
    module.add_function(wrap_pyfunction!(expectations, module)?)
}

#[derive(FromPyObject)]
struct CountArrays<'py>(
    PyReadwriteArray1<'py, f64>,
    PyReadwriteArray2<'py, f64>,
    PyReadwriteArray3<'py, f64>,
);

#[pyfunction]
#[pyo3(signature = (chain, rows, episodes, log_likelihood, counts=None, rewards=None))]
fn expectations<'py>(
    py: Python<'py>,
    chain: Object<'py>,
    rows: (PyReadonlyArray1<i64>, PyReadonlyArray1<u32>),
    episodes: PyReadonlyArray1<u32>,
    mut log_likelihood: PyReadwriteArray1<f64>,
    mut counts: Option<CountArrays>,
    mut rewards: Option<(PyReadonlyArray1<f64>, PyReadwriteArray2<f64>)>,
) -> PyResult<()> {
    let held = Held::default();
    let (chain, layout) = (
        held.chain(&chain)?,
        Layout {
            starts: rows.0.as_slice()?,
        },
    );
    let rewards = match &mut rewards {
        Some((rewards, sums)) => Some((rewards.as_slice()?, sums.as_slice_mut()?)),
        None => None,
    };
    let counts = match &mut counts {
        Some(CountArrays(initial, tokens, moves)) => Some(Counts {
            initial: initial.as_slice_mut()?,
            tokens: tokens.as_slice_mut()?,
            moves: moves.as_slice_mut()?,
            rewards,
        }),
        None => None,
    };
    let (tokens, episodes, out) = (
        rows.1.as_slice()?,
        episodes.as_slice()?,
        log_likelihood.as_slice_mut()?,
    );
    run_kernel(py, || {
        expect::expect(&chain, layout, tokens, episodes, counts, out)
    })
}

type Flat<'py> = Bound<'py, PyArray1<f64>>;

impl<'py> Held<'py> {
    /// `rows` has the starts of the steps, the tokens, and the episodes to fit.
    fn trainer(
        &self,
        model: &Object<'py>,
        rows: &[Object<'py>; 3],
    ) -> PyResult<(Trainer<'_>, Tables)> {
        let tokenizer = model.getattr("tokenizer")?;
        let alphabet = tokenizer.getattr("alphabet")?;
        let table = |name| self.get(model, name).map(<[f64]>::to_vec);
        let tables = [
            table("initial")?,
            table("emission")?,
            table("outcome")?,
            table("transition")?,
        ];
        let trainer = Trainer {
            layout: Layout {
                starts: self.slice(&rows[0])?,
            },
            tokens: self.slice(&rows[1])?,
            episodes: self.slice(&rows[2])?,
            observation: self.get(&alphabet, "observation")?,
            action: self.get(&alphabet, "action")?,
            move_of_token: self.get(&tokenizer, "move_of_token")?,
            bins: field(&tokenizer, "bins")?,
            states: tables[0].len(),
        };
        Ok((trainer, tables))
    }
}

/// The trained model's tables, flat, and the rows that each of its states holds.
#[pyfunction]
fn train<'py>(
    model: Object<'py>,
    rows: [Object<'py>; 3],
    seed: u64,
) -> PyResult<([Flat<'py>; 4], Flat<'py>)> {
    let (py, held) = (model.py(), Held::default());
    let (trainer, start) = held.trainer(&model, &rows)?;
    let (tables, occupancy) = run_kernel(py, || trainer.train(start, seed))?;
    let flat = |table| PyArray1::from_vec(py, table);
    Ok((tables.map(flat), flat(occupancy)))
}

/// The tables after one exact step of EM, flat, and the log-likelihood before it.
#[pyfunction]
fn em_step<'py>(
    model: Object<'py>,
    rows: [Object<'py>; 3],
    prior: f64,
) -> PyResult<([Flat<'py>; 4], f64)> {
    let (py, held) = (model.py(), Held::default());
    let (trainer, start) = held.trainer(&model, &rows)?;
    let (counts, likelihood) = run_kernel(py, || trainer.expect(&start, trainer.episodes))?;
    let tables = run_kernel(py, || trainer.maximise(&counts, prior))?;
    Ok((
        tables.map(|table| PyArray1::from_vec(py, table)),
        likelihood,
    ))
}
