//! Bindings of `fdvf_core::text`.

use fdvf_core::text::encoding;
use fdvf_core::text::table::{self, Fault, Kind, MAX_RECORD_BYTES};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arrays::run_kernel;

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

#[pyfunction]
fn guess_encoding(py: Python<'_>, lines: &[u8]) -> PyResult<&'static str> {
    run_kernel(py, || encoding::guess(lines))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_RECORD_BYTES", MAX_RECORD_BYTES)?;
    module.add_class::<Checker>()?;
    module.add_function(wrap_pyfunction!(guess_encoding, module)?)
}
