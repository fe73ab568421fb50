//! The search for rows in which the propensities do not fit the actions.

use fdvf_core::regions::{self, Trials};
use numpy::PyArrayDyn;
use pyo3::prelude::*;

use super::held::{Held, Object, array};
use crate::arrays::run_kernel;

/// For `values` [columns, rows], gives [columns, actions, (excess, shortfall), (evidence, low, high)].
#[pyfunction]
pub fn strongest_spans<'py>(
    py: Python<'py>,
    trials: Object<'py>,
    values: Object<'py>,
    ordered: Vec<bool>,
) -> PyResult<Bound<'py, PyArrayDyn<f64>>> {
    let held = Held::default();
    let trials = Trials {
        action: held.get(&trials, "action")?,
        inverse: held.get(&trials, "inverse")?,
        mass: held.get(&trials, "mass")?,
        scale: held.get(&trials, "scale")?,
    };
    let columns = held.slice(&values)?.chunks_exact(trials.mass.len());
    let spans = run_kernel(py, || {
        columns
            .zip(&ordered)
            .flat_map(|(column, &ordered)| regions::strongest_spans(&trials, column, ordered))
            .flatten()
            .flat_map(|span| [span.evidence, span.low.into(), span.high.into()])
            .collect()
    })?;
    array(py, spans, &[ordered.len(), trials.scale.len(), 2, 3])
}
