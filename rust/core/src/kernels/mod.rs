//! The inner loops: lookups, scatters and small products. They know nothing of episodes.

pub mod aligned;
pub mod block;
pub mod combine;
mod dense;
pub mod fold;
pub mod lanes;
pub mod lookup;
pub mod pairs;
pub mod product;
pub mod respond;
pub mod single;
#[cfg(test)]
mod tests;
