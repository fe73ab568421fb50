//! What all the cells of a text column have in common, which decides its type.

use rustc_hash::FxHashSet;

/// Distinct values are counted only until there are more than so many.
pub const FEW_VALUES: usize = 12;
const MOST_SPELLINGS: usize = 1 << 17;

#[derive(Default)]
pub struct Survey {
    missing: FxHashSet<String>,
    placeholders: FxHashSet<String>,
    keeps_spellings: bool,
    /// Whether some cell is blank, or has spaces around it.
    pub padded: bool,
    /// Whether some cell is blank, or is a mark or a placeholder for a missing value.
    pub has_gaps: bool,
    pub has_placeholders: bool,
    pub has_accents: bool,
    /// Whether some number ends in a point and zeros.
    pub has_zero_fractions: bool,
    pub booleans: bool,
    pub integers: bool,
    pub numbers: bool,
    pub values: FxHashSet<String>,
    /// The ways in which numbers are written, without any zero fraction.
    pub spellings: FxHashSet<String>,
}

impl Survey {
    pub fn new(missing: Vec<String>, placeholders: Vec<String>, keeps_spellings: bool) -> Self {
        Self {
            missing: missing.into_iter().collect(),
            placeholders: placeholders.into_iter().collect(),
            keeps_spellings,
            booleans: true,
            integers: true,
            numbers: true,
            ..Self::default()
        }
    }

    pub fn add<'a>(&mut self, cells: impl Iterator<Item = &'a str>) {
        let mut before = None;
        for cell in cells {
            if before.replace(cell) != Some(cell) {
                self.add_cell(cell);
            }
        }
    }

    fn add_cell(&mut self, cell: &str) {
        let value = cell.trim();
        self.padded |= value.len() < cell.len() || value.is_empty();
        self.has_accents |= !value.is_ascii();
        let is_placeholder = self.placeholders.contains(value);
        if is_placeholder || value.is_empty() || self.missing.contains(value) {
            self.has_placeholders |= is_placeholder;
            self.has_gaps = true;
            return;
        }
        insert_up_to(&mut self.values, value, FEW_VALUES + 1);
        self.booleans &= value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false");
        if !self.numbers {
            return;
        }
        let whole = (value.trim_end_matches('0').strip_suffix('.')).unwrap_or(value);
        let is_integer = is_natural(unsigned(whole));
        // Identifiers too long for an integer would merge as floats.
        self.numbers = is_decimal(value) && !(is_integer && whole.parse::<i64>().is_err());
        self.integers &= is_integer && self.numbers;
        self.has_zero_fractions |= whole.len() < value.len();
        if self.keeps_spellings {
            // Integers leave room for the fractions, which are what may merge.
            let most = MOST_SPELLINGS >> usize::from(is_integer);
            insert_up_to(&mut self.spellings, whole, most);
        }
    }
}

fn insert_up_to(set: &mut FxHashSet<String>, value: &str, most: usize) {
    if set.len() < most && !set.contains(value) {
        set.insert(value.to_owned());
    }
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn only_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether it is digits without a leading zero, which would make it a label such as 007.
fn is_natural(text: &str) -> bool {
    text == "0" || (!text.is_empty() && !text.starts_with('0') && only_digits(text))
}

fn is_decimal(text: &str) -> bool {
    let text = unsigned(text);
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let has_digits = is_natural(whole) || (whole.is_empty() && !fraction.is_empty());
    let has_exponent = !unsigned(exponent).is_empty() && only_digits(unsigned(exponent));
    matches!(text, "inf" | "Inf") || (has_digits && only_digits(fraction) && has_exponent)
}
