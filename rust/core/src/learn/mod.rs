//! Filtering with a hidden-state model, and the expectation step that fits one.

pub mod chain;
pub mod expect;
pub mod filter;
pub mod moves;
pub mod tokens;
