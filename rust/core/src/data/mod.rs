//! From columns in episode order to the arrays of a shard.
//!
//! Columns arrive as the chunks in which they were decoded, so that nothing is copied to join them.

pub mod arrange;
pub mod cells;
pub mod choices;
pub mod chunked;
pub mod episodes;
pub mod intern;
mod pairs;
pub mod singles;
pub mod targets;
pub mod tile;
pub mod views;
pub mod wraps;
