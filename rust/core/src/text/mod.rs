//! Text files, before polars reads them.

pub mod encoding;
mod records;
pub mod sheets;
pub mod table;
pub mod times;
