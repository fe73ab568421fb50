//! The expectation step of EM.

use fdvf_core::learn::expect::{self, Counts};
use fdvf_core::shard::Layout;
use numpy::{PyReadonlyArray1, PyReadwriteArray1, PyReadwriteArray2, PyReadwriteArray3};
use pyo3::prelude::*;

use crate::arrays::run_kernel;
use crate::engine::held::{Held, Object};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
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
