//! Learning a policy: the gradient of a fitted value, and the tree that follows it best.

pub mod gradient;
pub mod scores;
pub mod tree;

/// One target's fit by step, in flat arrays.
#[derive(Clone, Copy)]
pub struct Fit<'a> {
    pub values: &'a [f64],
    pub weights: &'a [f64],
    pub imputed: &'a [f64],
    pub removed: &'a [f64],
    /// [steps, cells]: the mean of y, less its controls, with the cell's observation.
    pub levels: &'a [f64],
}
