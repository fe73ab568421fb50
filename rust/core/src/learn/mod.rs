//! Filtering with a hidden-state model, and fitting one; and boosted trees.

pub mod boosting;
pub mod chain;
pub mod expect;
pub mod filter;
pub mod moves;
pub mod tokens;
pub mod train;
