//! Blocks of features that Python has at hand, and their products.

use fdvf_core::kernels::block::{Block, predict, project, total_width};
use fdvf_core::kernels::lanes::{pack, unpack};
use fdvf_core::kernels::product::product;
use fdvf_core::with_lanes;
use numpy::{PyArrayDyn, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::arrays::{CodeArray, optional_slice, run_kernel};
use crate::engine::held::{Held, Object, array, from_matrix};

type Floats<'py> = Bound<'py, PyArrayDyn<f64>>;

/// Codes with their number, or a matrix.
#[derive(FromPyObject)]
pub enum BlockArrays<'py> {
    Coded(CodeArray<'py>, usize),
    Dense(PyReadonlyArray2<'py, f32>),
}

pub fn borrow<'a>(arrays: &'a [BlockArrays]) -> PyResult<Vec<Block<'a>>> {
    let block = |arrays: &'a BlockArrays| match arrays {
        BlockArrays::Coded(codes, size) => Ok(Block::Indicator {
            codes: codes.codes()?,
            size: *size,
        }),
        BlockArrays::Dense(matrix) => Ok(Block::Dense {
            values: matrix.as_slice()?,
            width: matrix.shape()[1],
        }),
    };
    arrays.iter().map(block).collect()
}

/// X·coefficients, on so many rows.
#[pyfunction]
pub fn times<'py>(
    py: Python<'py>,
    blocks: Vec<BlockArrays>,
    rows: usize,
    coefficients: Object<'py>,
) -> PyResult<Floats<'py>> {
    let (held, blocks) = (Held::default(), borrow(&blocks)?);
    let coefficients = held.slice::<f64>(&coefficients)?;
    let lanes = coefficients.len() / total_width(&blocks);
    let mut out = vec![0.0; rows * lanes];
    run_kernel(py, || {
        with_lanes!(lanes, L => for group in 0..lanes.div_ceil(L) {
            let mut part = vec![[0.0; L]; rows];
            predict(&blocks, pack::<L>(coefficients, lanes, group).runs(), 0, &mut part);
            unpack(&part, &mut out, lanes, group);
        })
    })?;
    array(py, out, &[rows, lanes])
}

/// Xᵀ·vector
#[pyfunction]
pub fn totals<'py>(
    py: Python<'py>,
    blocks: Vec<BlockArrays>,
    vector: PyReadonlyArray1<f64>,
) -> PyResult<Floats<'py>> {
    let (blocks, vector) = (borrow(&blocks)?, vector.as_slice()?);
    let mut out = vec![[0.0]; total_width(&blocks)];
    run_kernel(py, || project(&blocks, vector.as_chunks().0, 0, &mut out))?;
    array(py, out.into_flattened(), &[total_width(&blocks), 1])
}

/// leftᵀ·diag(weights)·right, on so many rows.
#[pyfunction]
pub fn cross<'py>(
    py: Python<'py>,
    left: Vec<BlockArrays>,
    right: Vec<BlockArrays>,
    rows: usize,
    weights: Option<PyReadonlyArray1<f64>>,
) -> PyResult<Floats<'py>> {
    let (left, right, weights) = (borrow(&left)?, borrow(&right)?, optional_slice(&weights)?);
    from_matrix(
        py,
        run_kernel(py, || product(&left, &right, rows, weights))?,
    )
}
