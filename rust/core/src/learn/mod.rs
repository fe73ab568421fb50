//! Filtering with a hidden-state model, and fitting one.

pub mod chain;
pub mod expect;
pub mod filter;
pub mod moves;
pub mod tokens;
pub mod train;
