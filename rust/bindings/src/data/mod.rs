//! Bindings of `fdvf_core::data`. Large outputs are allocated by NumPy, which asks for huge pages.

mod choices;
mod columns;

use fdvf_core::data::intern::{self as interning, Keys, OwnedCodes};
use fdvf_core::data::{arrange, cells, episodes, singles, views, wraps};
use fdvf_core::with_codes;
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use self::columns::{Chunks, CodesOut, Integers, chunked, with_integers, with_same_width};
use crate::arrays::{CodeArray, optional_slice, run_kernel};
use crate::arrow::{NumberColumn, TextColumn};

type Array<'py, T> = Bound<'py, PyArray1<T>>;

#[pyclass(frozen)]
struct Arrangement(arrange::Arrangement);

#[pymethods]
impl Arrangement {
    #[new]
    fn new(py: Python<'_>, bounds: PyReadonlyArray1<'_, i64>) -> PyResult<Self> {
        let bounds = bounds.as_slice()?;
        run_kernel(py, || Self(arrange::Arrangement::new(bounds)))
    }

    fn order<'py>(&self, py: Python<'py>) -> Array<'py, u32> {
        PyArray1::from_slice(py, &self.0.order)
    }

    fn starts<'py>(&self, py: Python<'py>) -> Array<'py, i64> {
        PyArray1::from_slice(py, &self.0.starts)
    }

    fn numbers(
        &self,
        py: Python<'_>,
        column: Chunks<'_, f64>,
        low: f64,
        high: f64,
        mut out: PyReadwriteArray1<'_, f64>,
    ) -> PyResult<bool> {
        let (column, out) = (chunked(&column)?, out.as_slice_mut()?);
        run_kernel(py, || self.0.numbers(&column, low..=high, out))
    }

    fn singles(
        &self,
        py: Python<'_>,
        parts: Vec<numpy::PyReadonlyArray2<'_, f32>>,
        mut out: PyReadwriteArray1<'_, f32>,
    ) -> PyResult<bool> {
        let parts = parts
            .iter()
            .map(|part| part.as_slice())
            .collect::<Result<Vec<_>, _>>()?;
        let out = out.as_slice_mut()?;
        run_kernel(py, || self.0.singles(&parts, out))
    }

    fn codes(&self, py: Python<'_>, codes: CodeArray<'_>, out: CodesOut<'_>) -> PyResult<()> {
        with_same_width!(codes, out => run_kernel(py, || self.0.codes(codes, out)))
    }
}

#[pyfunction]
fn shared_values<'py>(
    py: Python<'py>,
    codes: CodeArray<'py>,
    first_rows: PyReadonlyArray1<'py, u32>,
    column: Chunks<'py, f64>,
) -> PyResult<Option<Array<'py, f64>>> {
    let (codes, first_rows, column) = (codes.codes()?, first_rows.as_slice()?, chunked(&column)?);
    let values = run_kernel(
        py,
        || with_codes!(codes, codes => cells::shared_values(codes, first_rows, &column)),
    )?;
    Ok(values.map(|values| values.into_pyarray(py)))
}

#[pyfunction]
fn mix<'py>(py: Python<'py>, keys: PyReadonlyArray1<'py, u64>) -> PyResult<Array<'py, u64>> {
    let keys = keys.as_slice()?;
    let mixed: Vec<_> = run_kernel(py, || keys.iter().map(|&key| episodes::mix(key)).collect())?;
    Ok(mixed.into_pyarray(py))
}

#[pyfunction]
fn changes<'py>(py: Python<'py>, keys: Integers<'py>) -> PyResult<Array<'py, i64>> {
    let rows = with_integers!(&keys, chunks => {
        let keys = chunked(chunks)?;
        run_kernel(py, || episodes::changes(&keys))?
    });
    Ok(rows.into_pyarray(py))
}

#[pyfunction]
fn text_changes(py: Python<'_>, column: TextColumn) -> PyResult<Array<'_, i64>> {
    let chunks = column.chunks();
    Ok(run_kernel(py, || views::changes(&chunks))?.into_pyarray(py))
}

#[pyfunction]
fn text_codes(
    py: Python<'_>,
    column: TextColumn,
    mut out: PyReadwriteArray1<'_, i32>,
) -> PyResult<()> {
    let (chunks, out) = (column.chunks(), out.as_slice_mut()?);
    run_kernel(py, || views::codes(&chunks, out))
}

#[pyfunction]
fn text_hashes(py: Python<'_>, column: TextColumn, seed: u64) -> PyResult<Array<'_, u64>> {
    let chunks = column.chunks();
    Ok(run_kernel(py, || views::hashes(&chunks, seed))?.into_pyarray(py))
}

#[pyfunction]
fn text_keys(
    py: Python<'_>,
    column: TextColumn,
    mut out: PyReadwriteArray1<'_, f32>,
) -> PyResult<()> {
    let (chunks, out) = (column.chunks(), out.as_slice_mut()?);
    run_kernel(py, || views::keys(&chunks, out))
}

#[pyfunction]
fn narrow(
    py: Python<'_>,
    column: NumberColumn,
    offset: f64,
    unit: f64,
    mut out: PyReadwriteArray1<'_, f32>,
) -> PyResult<()> {
    let (chunks, out) = (column.chunks(), out.as_slice_mut()?);
    run_kernel(py, || singles::narrow(&chunks, offset, unit, out))
}

#[pyfunction]
fn first_steps<'py>(
    py: Python<'py>,
    steps: Integers<'py>,
    bounds: PyReadonlyArray1<'py, i64>,
    consecutive: bool,
) -> PyResult<(Array<'py, i64>, Option<usize>)> {
    let bounds = bounds.as_slice()?;
    let checked = with_integers!(&steps, chunks => {
        let steps = chunked(chunks)?;
        run_kernel(py, || episodes::first_steps(&steps, bounds, consecutive))?
    });
    let broken = checked.as_ref().err().copied();
    Ok((checked.unwrap_or_default().into_pyarray(py), broken))
}

#[pyfunction]
#[pyo3(signature = (episodes, count, steps, period, counted = true))]
fn find_wrap(
    py: Python<'_>,
    episodes: PyReadonlyArray1<'_, u32>,
    count: usize,
    steps: PyReadonlyArray1<'_, f64>,
    period: Option<f64>,
    counted: bool,
) -> PyResult<Option<(usize, usize)>> {
    let (episodes, steps) = (episodes.as_slice()?, steps.as_slice()?);
    run_kernel(py, || wraps::find(episodes, count, steps, period, counted))
}

#[pyfunction]
fn group_rows<'py>(
    py: Python<'py>,
    groups: PyReadonlyArray1<'py, u32>,
    count: usize,
    steps: Option<PyReadonlyArray1<'py, i64>>,
) -> PyResult<(Array<'py, u32>, Array<'py, i64>)> {
    let groups = groups.as_slice()?;
    let steps = optional_slice(&steps)?;
    let (order, bounds) = run_kernel(py, || episodes::group_rows(groups, count, steps))?;
    Ok((order.into_pyarray(py), bounds.into_pyarray(py)))
}

#[pyfunction]
fn intern<'py>(
    py: Python<'py>,
    columns: Vec<Integers<'py>>,
    rows: u32,
) -> PyResult<(Bound<'py, PyAny>, Array<'py, u32>)> {
    let mut owned: Vec<Box<dyn Keys>> = Vec::new();
    for column in &columns {
        owned.push(with_integers!(column, chunks => Box::new(chunked(chunks)?)));
    }
    let keys: Vec<&dyn Keys> = owned.iter().map(AsRef::as_ref).collect();
    let (codes, first_rows) = run_kernel(py, || interning::intern(&keys, rows as usize))?;
    let codes = match codes {
        OwnedCodes::U8(codes) => codes.into_pyarray(py).into_any(),
        OwnedCodes::U16(codes) => codes.into_pyarray(py).into_any(),
        OwnedCodes::U32(codes) => codes.into_pyarray(py).into_any(),
    };
    Ok((codes, first_rows.into_pyarray(py)))
}

#[pyfunction]
fn recode(
    py: Python<'_>,
    codes: CodeArray<'_>,
    table: CodeArray<'_>,
    out: CodesOut<'_>,
) -> PyResult<()> {
    let codes = codes.codes()?;
    with_same_width!(table, out => {
        run_kernel(py, || with_codes!(codes, codes => cells::recode(codes, table, out)))
    })
}

#[pyfunction]
fn ranges<'py>(
    py: Python<'py>,
    codes: CodeArray<'py>,
    values: PyReadonlyArray1<'py, f64>,
    count: usize,
) -> PyResult<Array<'py, f64>> {
    let (codes, values) = (codes.codes()?, values.as_slice()?);
    let ranges = run_kernel(
        py,
        || with_codes!(codes, codes => cells::ranges(codes, values, count)),
    )?;
    Ok(ranges.into_flattened().into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    choices::register(module)?;
    module.add_class::<Arrangement>()?;
    module.add_function(wrap_pyfunction!(shared_values, module)?)?;
    module.add_function(wrap_pyfunction!(changes, module)?)?;
    module.add_function(wrap_pyfunction!(find_wrap, module)?)?;
    module.add_function(wrap_pyfunction!(first_steps, module)?)?;
    module.add_function(wrap_pyfunction!(group_rows, module)?)?;
    module.add_function(wrap_pyfunction!(intern, module)?)?;
    module.add_function(wrap_pyfunction!(mix, module)?)?;
    module.add_function(wrap_pyfunction!(text_changes, module)?)?;
    module.add_function(wrap_pyfunction!(text_codes, module)?)?;
    module.add_function(wrap_pyfunction!(text_hashes, module)?)?;
    module.add_function(wrap_pyfunction!(text_keys, module)?)?;
    module.add_function(wrap_pyfunction!(narrow, module)?)?;
    module.add_function(wrap_pyfunction!(ranges, module)?)?;
    module.add_function(wrap_pyfunction!(recode, module)?)
}
