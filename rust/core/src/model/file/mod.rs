//! The reader of Cassandra's `.pomdp` format.
//!
//! Statements are kept as written, wildcards included, and resolved once the whole file is read.
//! Memory therefore follows the size of the file and of its non-zero entries.

mod assemble;
mod header;
mod probabilities;
mod rewards;
mod statements;
mod tokens;

pub use assemble::FileModel;

/// The most states, actions or observations that a header may declare.
pub const MAX_LABELS: usize = 1_000_000;
/// The most pairs of a state and an action, or of an observation and an action.
pub const MAX_PAIRS: usize = 10_000_000;
/// The most entries that one table may hold once wildcards are spelled out.
pub const MAX_ENTRIES: usize = 30_000_000;
/// Published files round their probabilities, so that rows miss 1 by up to 1e-5.
const SUM_TOLERANCE: f64 = 2e-5;
/// How far rounding to six decimals moves each probability.
const ROUNDING: f64 = 5e-7;
/// The index `*`.
const ANY: u32 = u32::MAX;

/// The cause of a refusal, with its place.
type Parsed<T> = Result<T, String>;

pub fn read(text: &str) -> Parsed<FileModel> {
    let mut tokens = tokens::Tokens::new(text);
    let header = header::read(&mut tokens)?;
    let statements = statements::read(&mut tokens, &header)?;
    assemble::assemble(&header, &statements)
}

fn sums_to_one(total: f64, probabilities: impl Iterator<Item = f64>) -> bool {
    let rounded = probabilities.filter(|&probability| probability > 0.0);
    (total - 1.0).abs() <= SUM_TOLERANCE + ROUNDING * rounded.count() as f64
}

fn check_entries(entries: usize, table: &dyn std::fmt::Display) -> Parsed<()> {
    if entries > MAX_ENTRIES {
        return Err(format!(
            "the table of {table} has at least {entries} entries, above the limit of {MAX_ENTRIES}"
        ));
    }
    Ok(())
}
