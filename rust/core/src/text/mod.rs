//! Text files, before polars reads them.

pub mod encoding;
mod records;
pub mod sheets;
pub mod survey;
pub mod table;
pub mod times;
