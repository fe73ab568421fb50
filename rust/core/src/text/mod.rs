//! Text files, before polars reads them.

pub mod encoding;
mod records;
pub mod table;
