//! Bindings of `fdvf_core::text`.

use std::collections::HashMap;
use std::path::PathBuf;

use fdvf_core::data::views;
use fdvf_core::text::table::{self, Fault, Kind, MAX_RECORD_BYTES};
use fdvf_core::text::{encoding, sheets, survey, times};
use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arrays::run_kernel;
use crate::arrow::TextColumn;

#[derive(FromPyObject)]
struct Layout {
    separator: char,
    quote: Option<char>,
    trusts_quotes: bool,
    comment: Option<String>,
    has_header: bool,
    title_lines: usize,
    skipped_rows: usize,
    most_rows: Option<usize>,
    evens_rows: bool,
}

#[pyclass]
struct Checker(table::Checker);

#[pymethods]
impl Checker {
    #[new]
    fn new(given: Layout, copies: bool) -> Self {
        let layout = table::Layout {
            separator: given.separator as u8,
            quote: given.quote.map(|quote| quote as u8),
            trusts_quotes: given.trusts_quotes,
            comment: given.comment.map(String::into_bytes),
            has_header: given.has_header,
            skipped_rows: given.skipped_rows,
            most_rows: given.most_rows.unwrap_or(usize::MAX),
            evens_rows: given.evens_rows,
        };
        Self(table::Checker::new(layout, given.title_lines + 1, copies))
    }

    /// The next piece of the copy. A fault is a `ValueError` of its name, line, cells and width.
    fn feed<'py>(
        &mut self,
        py: Python<'py>,
        piece: &[u8],
        last: bool,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let checker = &mut self.0;
        run_kernel(py, || checker.feed(piece, last))?.map_err(|fault| {
            PyValueError::new_err(match fault {
                Fault::Ragged { line, cells, width } => ("ragged", line, cells, width),
                Fault::Unclosed(line) => ("unclosed", line, 0, 0),
                Fault::EnclosedRows(line) => ("enclosed", line, 0, 0),
                Fault::TooLong(line) => ("long", line, 0, 0),
            })
        })?;
        let copy = checker.copy.as_mut().map(std::mem::take);
        Ok(PyBytes::new(py, &copy.unwrap_or_default()))
    }

    #[getter]
    fn regular(&self) -> bool {
        self.0.regular
    }

    #[getter]
    fn kinds(&self) -> Vec<&'static str> {
        let name = |kind: &Kind| match kind {
            Kind::Integer => "integer",
            Kind::Plain => "plain",
            Kind::Text => "text",
        };
        self.0.kinds.iter().map(name).collect()
    }
}

#[pyclass]
struct Survey(survey::Survey);

#[pymethods]
impl Survey {
    #[new]
    fn new(missing: Vec<String>, placeholders: Vec<String>, keeps_spellings: bool) -> Self {
        Self(survey::Survey::new(missing, placeholders, keeps_spellings))
    }

    /// Takes in cells, of which none is null.
    fn add(&mut self, py: Python<'_>, column: TextColumn) -> PyResult<()> {
        let (survey, chunks) = (&mut self.0, column.chunks());
        run_kernel(py, || survey.add(views::texts(&chunks)))
    }

    /// Whether it has no values or, beside a placeholder, so few that all are labels.
    #[getter]
    fn few_values(&self) -> bool {
        self.0.values.len() <= survey::FEW_VALUES * usize::from(self.0.has_placeholders)
    }

    fn spellings(&self) -> Vec<&String> {
        self.0.spellings.iter().collect()
    }

    #[getter]
    fn padded(&self) -> bool {
        self.0.padded
    }

    #[getter]
    fn has_gaps(&self) -> bool {
        self.0.has_gaps
    }

    #[getter]
    fn has_accents(&self) -> bool {
        self.0.has_accents
    }

    #[getter]
    fn has_zero_fractions(&self) -> bool {
        self.0.has_zero_fractions
    }

    #[getter]
    fn booleans(&self) -> bool {
        self.0.booleans
    }

    #[getter]
    fn integers(&self) -> bool {
        self.0.integers
    }

    #[getter]
    fn numbers(&self) -> bool {
        self.0.numbers
    }
}

#[pyfunction]
fn guess_encoding(py: Python<'_>, lines: &[u8]) -> PyResult<&'static str> {
    run_kernel(py, || encoding::guess(lines))
}

#[pyclass(frozen)]
struct Sheet(sheets::Sheet);

#[pymethods]
impl Sheet {
    #[getter]
    fn rows(&self) -> u32 {
        self.0.rows
    }

    #[getter]
    fn columns(&self) -> u32 {
        self.0.columns
    }

    #[getter]
    fn uncalculated(&self) -> Vec<u32> {
        self.0.uncalculated.clone()
    }

    fn sources<'py>(
        &self,
        py: Python<'py>,
        column: u32,
        first_row: u32,
        rows: u32,
    ) -> PyResult<Bound<'py, PyArray1<i64>>> {
        Ok(run_kernel(py, || self.0.sources(column, first_row, rows))?.into_pyarray(py))
    }
}

#[pyfunction]
fn survey_workbook(py: Python<'_>, path: PathBuf) -> PyResult<HashMap<String, Sheet>> {
    let found = run_kernel(py, || sheets::survey(&path))?;
    let found = found.map_err(|error| PyOSError::new_err(error.to_string()))?;
    Ok((found.into_iter().map(|(name, sheet)| (name, Sheet(sheet)))).collect())
}

/// A text that is no time gives the least integer, which is NumPy's NaT.
#[pyfunction]
fn parse_times<'py>(
    py: Python<'py>,
    column: TextColumn,
    format: &str,
) -> PyResult<Bound<'py, PyArray1<i64>>> {
    let chunks = column.chunks();
    let parsed: Vec<_> = run_kernel(py, || {
        let parsed = times::parse(views::texts(&chunks), format);
        parsed.map(|time| time.unwrap_or(i64::MIN)).collect()
    })?;
    Ok(parsed.into_pyarray(py))
}

#[pyfunction]
fn written_dates(py: Python<'_>, column: TextColumn) -> PyResult<Vec<String>> {
    let chunks = column.chunks();
    let dates = run_kernel(py, || times::written_dates(views::texts(&chunks)))?;
    Ok(dates.into_iter().map(String::from).collect())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_RECORD_BYTES", MAX_RECORD_BYTES)?;
    module.add("NO_YEAR", times::NO_YEAR)?;
    module.add_class::<Checker>()?;
    module.add_class::<Sheet>()?;
    module.add_class::<Survey>()?;
    module.add_function(wrap_pyfunction!(parse_times, module)?)?;
    module.add_function(wrap_pyfunction!(written_dates, module)?)?;
    module.add_function(wrap_pyfunction!(survey_workbook, module)?)?;
    module.add_function(wrap_pyfunction!(guess_encoding, module)?)
}
