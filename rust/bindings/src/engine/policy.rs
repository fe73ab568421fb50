//! Gradients, scores and trees.

use fdvf_core::moments::shape::{Layout, Shape};
use fdvf_core::policy::tree::{Nodes, Rows};
use fdvf_core::policy::{Fit, gradient, scores};
use pyo3::prelude::*;

use super::held::{Held, Object, array};
use super::passes::Floats;
use crate::arrays::run_kernel;

impl<'py> Held<'py> {
    fn slope_fit(&self, fit: &Object<'py>) -> PyResult<Fit<'_>> {
        let [values, weights, imputed, removed, levels] =
            ["values", "weights", "imputed", "removed", "levels"].map(|name| self.get(fit, name));
        Ok(Fit {
            values: values?,
            weights: weights?,
            imputed: imputed?,
            removed: removed?,
            levels: levels?,
        })
    }
}

/// `sums` go by cell, and leave no row out.
#[pyfunction]
pub fn table_gradient<'py>(
    scope: Object<'py>,
    design: Object<'py>,
    sums: Object<'py>,
    fit: Object<'py>,
) -> PyResult<Floats<'py>> {
    let held = Held::default();
    let (horizon, design, sums, fit) = (
        held.horizon(&scope)?,
        held.design(&design)?,
        held.slice(&sums)?,
        held.slope_fit(&fit)?,
    );
    let shape = Shape::new(
        &design,
        Layout {
            by_cell: true,
            leave_out: false,
        },
        std::iter::empty(),
    );
    let found = run_kernel(scope.py(), || {
        gradient::gradient(&design, &shape, sums, horizon, fit)
    })?;
    array(scope.py(), found.into_flattened(), &[design.cells, 2])
}

#[pyfunction]
pub fn row_scores<'py>(
    view: Object<'py>,
    design: Object<'py>,
    fit: Object<'py>,
) -> PyResult<Floats<'py>> {
    let held = Held::default();
    let (episodes, design, fit) = (
        held.episodes(&view)?,
        held.design(&design)?,
        held.slope_fit(&fit)?,
    );
    let rows = episodes.whole().size();
    let mut out = vec![[0.0; 2]; rows];
    run_kernel(view.py(), || {
        scores::scores(&episodes, &design, fit, &mut out)
    })?;
    array(view.py(), out.into_flattened(), &[rows, 2])
}

/// `rows` are their bins, actions and scores.
#[pyfunction]
pub fn grow_tree<'py>(
    py: Python<'py>,
    rows: [Object<'py>; 3],
    ordered: Vec<bool>,
    actions: usize,
    depth: usize,
    penalty: f64,
) -> PyResult<Nodes> {
    let held = Held::default();
    let (bins, action, score) = (
        held.slice(&rows[0])?,
        held.slice(&rows[1])?,
        held.slice(&rows[2])?,
    );
    run_kernel(py, || {
        Rows {
            bins,
            ordered: &ordered,
            action,
            score,
            actions,
            penalty,
        }
        .grow(depth)
    })
}
