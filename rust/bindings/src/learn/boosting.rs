//! Boosted trees on `values` [columns, rows]. A forest is three flat arrays, so that it pickles.

use fdvf_core::learn::boosting::Forest;
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::arrays::run_kernel;

type Flat<'py, T> = Bound<'py, PyArray1<T>>;

#[pyfunction]
pub fn boost<'py>(
    py: Python<'py>,
    values: PyReadonlyArray2<'py, f32>,
    outcome: PyReadonlyArray1<'py, f64>,
    fold: PyReadonlyArray1<'py, i64>,
    folds: usize,
    rounds: usize,
) -> PyResult<(Flat<'py, u32>, Flat<'py, f32>, Flat<'py, f32>)> {
    let (values, outcome, fold) = (values.as_slice()?, outcome.as_slice()?, fold.as_slice()?);
    let columns = Vec::from_iter(values.chunks(fold.len()));
    let forest = run_kernel(py, || {
        Forest::fitted(&columns, outcome, fold, folds, rounds)
    })?;
    Ok((
        forest.columns.into_flattened().into_pyarray(py),
        forest.thresholds.into_flattened().into_pyarray(py),
        forest.leaves.into_flattened().into_pyarray(py),
    ))
}

#[pyfunction]
pub fn foretell<'py>(
    py: Python<'py>,
    forest: (
        PyReadonlyArray1<'py, u32>,
        PyReadonlyArray1<'py, f32>,
        PyReadonlyArray1<'py, f32>,
    ),
    values: PyReadonlyArray2<'py, f32>,
    fold: PyReadonlyArray1<'py, i64>,
    folds: usize,
) -> PyResult<Flat<'py, f32>> {
    let forest = Forest {
        columns: forest.0.as_slice()?.as_chunks().0.to_vec(),
        thresholds: forest.1.as_slice()?.as_chunks().0.to_vec(),
        leaves: forest.2.as_slice()?.as_chunks().0.to_vec(),
    };
    let (values, fold) = (values.as_slice()?, fold.as_slice()?);
    let (columns, mut out) = (
        Vec::from_iter(values.chunks(fold.len())),
        vec![0.0; fold.len()],
    );
    run_kernel(py, || forest.predict(&columns, fold, folds, &mut out))?;
    Ok(out.into_pyarray(py))
}
