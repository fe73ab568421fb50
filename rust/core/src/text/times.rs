//! Dates and times as people write them.
//!
//! A format lists a date's fields, with one space for any separator: `%Y %y %m %d %B`, `Q%m` for a
//! quarter and `W%j` for a week. Only the order of dates matters, so a quarter stands for a month,
//! and a week for a day of the year. The empty format is for a time of day alone.

use rustc_hash::{FxHashMap, FxHashSet};

/// The leap year of dates that have none. Excel, pandas and polars use years up to 1900 so.
pub const NO_YEAR: i64 = 1896;
const SECOND: i64 = 1_000_000_000;
const DAY: i64 = 86_400 * SECOND;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

/// What is left to read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    /// Passes over `word`, in any case, if it comes next.
    fn skip(&mut self, word: &str) -> bool {
        let next = self.0.split_at_checked(word.len());
        let next = next.filter(|(start, _)| start.eq_ignore_ascii_case(word));
        next.map(|(_, rest)| self.0 = rest).is_some()
    }

    fn take(&mut self, most: usize, wanted: fn(&u8) -> bool) -> &'a str {
        let length = self.0.bytes().take(most).take_while(wanted).count();
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    fn number(&mut self, least_digits: usize, most_digits: usize) -> Option<i64> {
        let digits = self.take(most_digits, u8::is_ascii_digit);
        (digits.len() >= least_digits).then(|| value_of(digits.bytes()))
    }

    fn skip_spaces(&mut self) {
        self.0 = self.0.trim_start();
    }

    fn skip_separators(&mut self) -> bool {
        let before = self.0.len();
        let is_separator = |sign: char| sign.is_whitespace() || "-/.,".contains(sign);
        self.0 = self.0.trim_start_matches(is_separator);
        self.0.len() < before
    }
}

fn value_of(digits: impl Iterator<Item = u8>) -> i64 {
    digits.fold(0, |value, digit| 10 * value + i64::from(digit - b'0'))
}

/// Nanoseconds since midnight in UTC, if all of the text is a time such as `9:05 pm +01:00`.
fn clock(text: &str) -> Option<i64> {
    let mut text = Cursor(text);
    let (mut hour, mut minute, mut nanoseconds) = (text.number(1, 3)?, 0, 0);
    let has_minutes = text.skip(":");
    if has_minutes {
        minute = text.number(2, 2).filter(|&minute| minute < 60)?;
        if text.skip(":") {
            nanoseconds = SECOND * text.number(2, 2).filter(|&second| second <= 60)?;
            if text.skip(".") || text.skip(",") {
                let digits = text.take(usize::MAX, u8::is_ascii_digit);
                nanoseconds += value_of(digits.bytes().chain([b'0'; 9]).take(9));
            }
        }
    }
    text.skip_spaces();
    if let Some(half) = ["a", "p"].iter().position(|half| text.skip(half)) {
        text.skip(".");
        (text.skip("m") && hour <= 12).then_some(())?;
        text.skip(".");
        hour = hour % 12 + 12 * half as i64;
    } else if !has_minutes {
        return None;
    }
    text.skip_spaces();
    if let Some(side) = ["+", "-"].iter().position(|sign| text.skip(sign)) {
        let west = 2 * side as i64 - 1;
        hour += west * text.number(2, 2)?;
        if text.skip(":") || !text.0.is_empty() {
            minute += west * text.number(2, 2)?;
        }
    } else {
        ["Z", "UTC", "GMT"].iter().any(|zone| text.skip(zone));
    }
    (text.0.is_empty()).then_some(60 * SECOND * (60 * hour + minute) + nanoseconds)
}

/// The date as it is written, and the time of day that follows it, or 0.
fn split(text: &str) -> (&str, i64) {
    let is_gap = |sign: char| sign.is_whitespace() || sign == ',';
    let gaps = text.match_indices(|sign| is_gap(sign) || sign == 'T' || sign == 't');
    let found = std::iter::once((0, "")).chain(gaps).find_map(|(at, gap)| {
        let time = clock(&text[at + gap.len()..])?;
        Some((text[..at].trim_end_matches(is_gap), time))
    });
    found.unwrap_or((text, 0))
}

/// Days since 1970.
fn date(text: &str, format: &str) -> Option<i64> {
    let mut rest = Cursor(text);
    // Before a date, a weekday adds nothing. Without one, it must not pass unseen.
    if !format.is_empty() && WEEKDAYS.iter().any(|weekday| rest.skip(weekday)) {
        rest.take(usize::MAX, u8::is_ascii_alphabetic);
    }
    let (mut year, mut month, mut day, mut week) = (NO_YEAR, 1, 1, 0);
    for (place, field) in format.split_whitespace().enumerate() {
        let (letter, field) = field.split_once('%')?;
        let is_apart = rest.skip_separators() || place == 0 || !letter.is_empty();
        (is_apart && rest.skip(letter)).then_some(())?;
        match field {
            "Y" => year = rest.number(4, 4)?,
            "y" => year = 1970 + (rest.number(2, 2)? + 30) % 100,
            "m" => month = rest.number(1, 2).filter(|month| (1..=12).contains(month))?,
            "d" => day = rest.number(1, 2)?,
            "j" => week = rest.number(1, 2)?,
            _ => {
                let name = rest
                    .take(usize::MAX, u8::is_ascii_alphabetic)
                    .to_lowercase();
                let is_named = |month: &&str| name.len() >= 3 && month.starts_with(&name);
                month = MONTHS.iter().position(is_named)? as i64 + 1;
            }
        }
    }
    rest.skip_separators();
    let (first, next) = (first_day(year, month), first_day(year, month + 1));
    (rest.0.is_empty() && (1..=next - first).contains(&day)).then_some(first + day - 1 + week)
}

/// Days from 1970 to the first of a month, from 1 to 13.
fn first_day(year: i64, month: i64) -> i64 {
    // Counted from March, a year ends with its leap day.
    let (year, month) = (year - i64::from(month < 3), (month + 9) % 12);
    365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 - 719_468
}

/// Nanoseconds since 1970 in UTC, or `None` for a text that is no time in this format.
pub fn parse<'a>(
    texts: impl Iterator<Item = &'a str>,
    format: &str,
) -> impl Iterator<Item = Option<i64>> {
    let mut days = FxHashMap::default();
    texts.map(move |text| {
        let (written, time) = split(text);
        let day = *days.entry(written).or_insert_with(|| date(written, format));
        day?.checked_mul(DAY)?.checked_add(time)
    })
}

/// The distinct dates, as they are written.
pub fn written_dates<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = FxHashSet::default();
    let dates = texts.map(|text| split(text).0);
    dates.filter(|date| seen.insert(*date)).collect()
}
