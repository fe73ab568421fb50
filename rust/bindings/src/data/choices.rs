//! Bindings of `fdvf_core::data::choices`.

use fdvf_core::data::choices::{self, Choices};
use fdvf_core::shard::Code;
use fdvf_core::with_codes;
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use super::Array;
use crate::arrays::{CodeArray, run_kernel};

/// The three arrays of a matrix in SciPy's CSR form, and each row's line.
type Sparse<'py> = (
    PyReadonlyArray1<'py, i64>,
    PyReadonlyArray1<'py, i32>,
    PyReadonlyArray1<'py, f64>,
    PyReadonlyArray1<'py, i64>,
);

fn borrowed<'a>((starts, actions, chances, line): &'a Sparse) -> PyResult<Choices<'a>> {
    Ok(Choices {
        starts: starts.as_slice()?,
        actions: actions.as_slice()?,
        chances: chances.as_slice()?,
        line: line.as_slice()?,
    })
}

#[pyfunction]
fn probability_of<'py>(
    py: Python<'py>,
    choices: Sparse<'py>,
    codes: PyReadonlyArray1<'py, u32>,
    taken: CodeArray<'py>,
) -> PyResult<Array<'py, f64>> {
    let (choices, codes, taken) = (borrowed(&choices)?, codes.as_slice()?, taken.codes()?);
    let found = run_kernel(
        py,
        || with_codes!(taken, taken => choices.probability(codes, taken.iter().map(|code| code.index()))),
    )?;
    Ok(found.into_pyarray(py))
}

#[pyfunction]
fn listed_choices<'py>(
    py: Python<'py>,
    choices: Sparse<'py>,
    breadth: usize,
) -> PyResult<(Array<'py, u32>, Array<'py, f32>)> {
    let choices = borrowed(&choices)?;
    let (actions, chances) = run_kernel(py, || choices.listed(breadth))?;
    Ok((actions.into_pyarray(py), chances.into_pyarray(py)))
}

#[pyfunction]
fn scale_rows<'py>(
    py: Python<'py>,
    mut chances: PyReadwriteArray1<'py, f64>,
    width: usize,
    tolerance: f64,
) -> PyResult<Array<'py, i64>> {
    let chances = chances.as_slice_mut()?;
    Ok(run_kernel(py, || choices::scale_rows(chances, width, tolerance))?.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(probability_of, module)?)?;
    module.add_function(wrap_pyfunction!(listed_choices, module)?)?;
    module.add_function(wrap_pyfunction!(scale_rows, module)?)
}
