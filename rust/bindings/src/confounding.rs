//! The likelihood of a hidden state that the logged action may depend on.

use fdvf_core::confounding::{self, Draws, MOST_CLASSES, Rows, TRAITS, Tables};
use fdvf_core::shard::Layout;
use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArrayDyn, PyReadwriteArrayDyn};
use pyo3::prelude::*;

use crate::arrays::run_kernel;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("TRAITS", TRAITS)?;
    module.add("MOST_CLASSES", MOST_CLASSES)?;
    module.add_function(wrap_pyfunction!(smooth, module)?)
}

#[derive(FromPyObject)]
struct RowArrays<'py> {
    starts: PyReadonlyArray1<'py, i64>,
    weight: PyReadonlyArray1<'py, f32>,
    action: PyReadonlyArray1<'py, u8>,
    sizes: PyReadonlyArray1<'py, u8>,
    classes: PyReadonlyArray2<'py, u8>,
}

#[pyfunction]
#[pyo3(signature = (model, rows, tilts, counts, pulls, draws=None))]
fn smooth<'py>(
    py: Python<'py>,
    model: [PyReadonlyArrayDyn<'py, f32>; 4],
    rows: RowArrays<'py>,
    tilts: PyReadonlyArray2<'py, f32>,
    mut counts: [PyReadwriteArrayDyn<'py, f64>; 4],
    mut pulls: PyReadwriteArrayDyn<'py, f32>,
    mut draws: Option<(PyReadonlyArray1<'py, f32>, PyReadwriteArrayDyn<'py, u8>)>,
) -> PyResult<f64> {
    let model = Tables {
        initial: model[0].as_slice()?,
        moves: model[1].as_slice()?,
        drifts: model[2].as_slice()?,
        emissions: model[3].as_slice()?,
    };
    let [initial, moves, drifts, emissions] = &mut counts;
    let counts = Tables {
        initial: initial.as_slice_mut()?,
        moves: moves.as_slice_mut()?,
        drifts: drifts.as_slice_mut()?,
        emissions: emissions.as_slice_mut()?,
    };
    let draws = match &mut draws {
        Some((uniforms, states)) => Some(Draws {
            uniforms: uniforms.as_slice()?,
            states: states.as_slice_mut()?,
        }),
        None => None,
    };
    let rows = Rows {
        layout: Layout {
            starts: rows.starts.as_slice()?,
        },
        weight: rows.weight.as_slice()?,
        action: rows.action.as_slice()?,
        sizes: rows.sizes.as_slice()?,
        classes: rows.classes.as_slice()?,
        tilts: tilts.as_slice()?,
    };
    let pulls = pulls.as_slice_mut()?;
    run_kernel(py, || {
        confounding::smooth(&model, &rows, counts, pulls, draws)
    })
}
