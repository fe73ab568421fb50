//! Tally, moments, solves and influences.

mod combine;
mod families;
pub mod held;
mod passes;
mod policy;
mod regions;
mod requests;
mod solves;

use pyo3::prelude::*;

macro_rules! add_functions {
    ($module:expr, $($function:path),* $(,)?) => {
        $($module.add_function(wrap_pyfunction!($function, $module)?)?;)*
    };
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(
        module,
        combine::combined,
        passes::reward_moments,
        passes::tally,
        passes::sums_size,
        passes::add_sums,
        passes::add_round,
        passes::importance_sums,
        passes::importance_influence,
        passes::step_influence,
        passes::pooled_influence,
        passes::gain_influence,
        passes::column_powers,
        passes::faded,
        passes::rows,
        passes::features,
        passes::window_hashes,
        passes::tokens,
        policy::table_gradient,
        policy::row_scores,
        policy::grow_tree,
        regions::strongest_spans,
        solves::solve_tabular,
        solves::solve_steps,
        solves::solve_pooled,
        solves::read_sums,
        solves::sum_backward,
        solves::fewest_combinations,
    );
    module.add_class::<solves::Whitener>()
}
