//! The loss table of finite classes.

mod blocks;

use fdvf_core::kernels::block::{Block, total_width};
use fdvf_core::loss::table::{self as kernel, PANEL, Rows, Values};
use numpy::{PyArray3, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray3};
use pyo3::prelude::*;

use crate::arrays::{optional_slice, run_kernel};
use blocks::{BlockArrays, borrow};

type Column<'py> = PyReadonlyArray1<'py, f64>;
type Table<'py> = Bound<'py, PyArray3<f64>>;

/// Blocks with their coefficients, or no blocks and the values themselves.
#[derive(FromPyObject)]
struct ValueArrays<'py>(Option<Vec<BlockArrays<'py>>>, PyReadonlyArray3<'py, f64>);

impl ValueArrays<'_> {
    fn blocks(&self) -> PyResult<Option<Vec<Block<'_>>>> {
        self.0.as_deref().map(borrow).transpose()
    }

    fn values<'a>(&'a self, blocks: Option<&'a [Block<'a>]>) -> PyResult<Values<'a>> {
        let numbers = self.1.as_slice()?.as_chunks().0;
        Ok(match blocks {
            Some(blocks) => Values::Linear {
                blocks,
                coefficients: numbers,
            },
            None => Values::Given(numbers),
        })
    }
}

/// The kernel's `totals` and `sums`, from the rows' (ratio, reward, weight, discount).
#[pyfunction]
fn residual_sums<'py>(
    py: Python<'py>,
    rows: (Column, Column, Option<Column>, f64),
    now: ValueArrays,
    next: ValueArrays,
    history: Vec<BlockArrays>,
    panels: usize,
) -> PyResult<(Table<'py>, Table<'py>)> {
    let (now_blocks, next_blocks, history) = (now.blocks()?, next.blocks()?, borrow(&history)?);
    let now = now.values(now_blocks.as_deref())?;
    let next = next.values(next_blocks.as_deref())?;
    let rows = Rows {
        ratio: rows.0.as_slice()?,
        reward: rows.1.as_slice()?,
        weight: optional_slice(&rows.2)?,
        discount: rows.3,
    };
    let totals = PyArray3::zeros(py, [panels, total_width(&history), PANEL], false);
    let sums = PyArray3::zeros(py, [panels, 2, PANEL], false);
    {
        let (mut totals, mut sums) = (totals.readwrite(), sums.readwrite());
        let totals = totals.as_slice_mut()?.as_chunks_mut().0;
        let sums = sums.as_slice_mut()?.as_chunks_mut::<PANEL>().0;
        let sums = sums.as_chunks_mut().0;
        run_kernel(py, || {
            kernel::accumulate(rows, now, next, &history, totals, sums)
        })?;
    }
    Ok((totals, sums))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("PANEL", PANEL)?;
    module.add_function(wrap_pyfunction!(blocks::times, module)?)?;
    module.add_function(wrap_pyfunction!(blocks::totals, module)?)?;
    module.add_function(wrap_pyfunction!(blocks::cross, module)?)?;
    module.add_function(wrap_pyfunction!(residual_sums, module)?)
}
