//! Linear functions of rows whose columns lie in several arrays.

use fdvf_core::kernels::combine::Slopes;
use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::held::array;
use super::passes::Floats;
use crate::arrays::{optional_slice, run_kernel};

/// Gives [outputs, rows] for `slopes` [columns, sets, outputs], where `blocks` are [rows, columns],
/// side by side, and each of their columns is contiguous. `sets` tells which set each row takes.
#[pyfunction]
#[pyo3(signature = (blocks, slopes, sets=None))]
pub fn combined<'py>(
    py: Python<'py>,
    blocks: Vec<PyReadonlyArray2<'py, f32>>,
    slopes: PyReadonlyArray3<'py, f64>,
    sets: Option<PyReadonlyArray1<'py, i64>>,
) -> PyResult<Floats<'py>> {
    let (rows, shape) = (blocks[0].shape()[0], slopes.as_array().dim());
    let blocks = Vec::from_iter(blocks.iter().map(|block| block.as_array()));
    let columns: Option<Vec<&[f32]>> = blocks
        .iter()
        .flat_map(|block| block.columns())
        .map(|column| column.to_slice())
        .collect();
    let columns = columns
        .filter(|columns| columns.len() == shape.0)
        .ok_or_else(|| PyValueError::new_err("each slope needs a contiguous column"))?;
    let slopes = Slopes::new(
        &Vec::from_iter(slopes.as_array().iter().copied()),
        shape.into(),
    );
    let (sets, mut out) = (optional_slice(&sets)?, vec![0.0; shape.2 * rows]);
    run_kernel(py, || slopes.apply(&columns, sets, &mut out))?;
    array(py, out, &[shape.2, rows])
}
