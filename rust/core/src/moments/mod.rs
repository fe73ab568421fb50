//! Sums over the rows of a shard: all that the solves need of the data. They merge by addition.

pub mod accumulate;
pub mod aim;
pub mod gram;
pub mod importance;
pub mod pool;
pub mod shape;
pub mod streamed;
pub mod tally;
