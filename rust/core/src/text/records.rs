//! Splitting delimited text into records and cells.
//!
//! A quote opens a cell only at its start, so an inch mark is text. Polars instead pairs every
//! quote with the next, wherever they stand; a record on which the two could differ is irregular.

use std::ops::Range;

/// What a cell holds besides digits, as bits.
pub const NUMERIC_SIGN: u8 = 1;
pub const OTHER: u8 = 2;
const SPECIAL: u8 = 4;

pub struct Cell {
    /// Without the quotes around it.
    pub text: Range<usize>,
    /// In a quoted cell, the byte that stands before each quote in its text.
    pub escape: Option<u8>,
    pub holds: u8,
}

#[derive(Default)]
pub struct Record {
    pub cells: Vec<Cell>,
    /// Where the next one starts.
    pub end: usize,
    pub inner_line_ends: usize,
    pub irregular: bool,
}

pub enum Stop {
    /// The text so far ends within the record.
    Unfinished,
    /// The quote at this offset opens a cell that nothing closes.
    Unclosed(usize),
}

pub struct Splitter {
    pub separator: u8,
    pub quote: Option<u8>,
    /// CR or LF, as the first record ends. The other one is text, except in CRLF.
    line_end: Option<u8>,
    classes: [u8; 256],
}

impl Splitter {
    pub fn new(separator: u8, quote: Option<u8>) -> Self {
        let mut classes = [OTHER; 256];
        classes[b'0' as usize..=b'9' as usize].fill(0);
        for &sign in b".+-eE" {
            classes[sign as usize] = NUMERIC_SIGN;
        }
        for special in [separator, b'\r', b'\n'].into_iter().chain(quote) {
            classes[special as usize] = SPECIAL;
        }
        Self {
            separator,
            quote,
            line_end: None,
            classes,
        }
    }

    pub fn line_ends_in(&self, text: &[u8]) -> usize {
        let line_end = self.line_end.unwrap_or(b'\n');
        text.iter().filter(|&&byte| byte == line_end).count()
    }

    /// Reads the record that starts at `at`. `last` says that no more text will come.
    pub fn split(
        &mut self,
        text: &[u8],
        mut at: usize,
        last: bool,
        record: &mut Record,
    ) -> Result<(), Stop> {
        record.cells.clear();
        (record.inner_line_ends, record.irregular) = (0, false);
        let (mut start, mut holds, mut quoted) = (at, 0, None);
        loop {
            while let Some(&byte) = text.get(at)
                && self.classes[byte as usize] != SPECIAL
            {
                holds |= self.classes[byte as usize];
                at += 1;
            }
            let next = text.get(at).copied();
            let more = next == Some(self.separator);
            let end = if more {
                Some(at + 1)
            } else if next.is_some() && next == self.quote {
                let opens = text[start..at].iter().rev().all(|&byte| byte == b' ');
                if opens && let Some((cell, end)) = self.quoted(text, at, last)? {
                    record.irregular |= at > start || end > cell.text.end + 1;
                    record.irregular |= cell.escape != self.quote;
                    record.inner_line_ends += self.line_ends_in(&text[cell.text.clone()]);
                    (quoted, at) = (Some(cell), end);
                    continue;
                }
                None
            } else {
                self.end_of_line(text, at, last, record)?
            };
            let Some(end) = end else {
                if quoted.is_some() {
                    return Err(Stop::Unclosed(start));
                }
                (record.irregular, holds, at) = (true, OTHER, at + 1);
                continue;
            };
            record.cells.push(quoted.take().unwrap_or(Cell {
                text: start..at,
                escape: None,
                holds,
            }));
            if !more {
                record.end = end;
                return Ok(());
            }
            (start, at, holds) = (end, end, 0);
        }
    }

    /// Where the next line starts; None if the CR or LF at `at` is text.
    fn end_of_line(
        &mut self,
        text: &[u8],
        at: usize,
        last: bool,
        record: &mut Record,
    ) -> Result<Option<usize>, Stop> {
        // Text mode on Windows turns CRLF into CRCRLF.
        let returns = text[at..].iter().take(2).take_while(|&&byte| byte == b'\r');
        let feed = at + returns.count();
        let line_end = match text.get(feed) {
            None if !last => return Err(Stop::Unfinished),
            None => {
                record.irregular |= feed > at;
                return Ok(Some(feed));
            }
            Some(b'\n') => b'\n',
            Some(_) => b'\r',
        };
        let usual = *self.line_end.get_or_insert(line_end);
        record.irregular |= usual == b'\r' || feed > at + 1;
        Ok(match line_end {
            b'\n' if usual == b'\n' || feed > at => Some(feed + 1),
            b'\r' if usual == b'\r' => Some(at + 1),
            _ => None,
        })
    }

    /// The cell that the quote at `open` starts, and its end; None if it only quotes some words.
    fn quoted(&self, text: &[u8], open: usize, last: bool) -> Result<Option<(Cell, usize)>, Stop> {
        let quote = text[open];
        let mut quotes_words = false;
        // Spark writes a backslash before a quote, where others double it.
        for escape in [quote, b'\\'] {
            let Some(close) = closing(text, open, escape) else {
                if last {
                    continue;
                }
                return Err(Stop::Unfinished);
            };
            let inner = &text[open + 1..close];
            let padding = text[close + 1..].iter();
            let padding = padding.take_while(|&&byte| byte == b' ' && byte != self.separator);
            let end = close + 1 + padding.count();
            match text.get(end) {
                None if !last => return Err(Stop::Unfinished),
                Some(&byte) if byte != self.separator && byte != b'\r' && byte != b'\n' => {
                    quotes_words |= !inner.contains(&b'\n') && !inner.contains(&b'\r');
                }
                _ => {
                    let holds = (inner.iter()).fold(NUMERIC_SIGN, |holds, &byte| {
                        holds | self.classes[byte as usize].min(OTHER)
                    });
                    let (text, escape) = (open + 1..close, Some(escape));
                    return Ok(Some((
                        Cell {
                            text,
                            escape,
                            holds,
                        },
                        end,
                    )));
                }
            }
        }
        if quotes_words {
            Ok(None)
        } else {
            Err(Stop::Unclosed(open))
        }
    }
}

/// The first quote after `open` that `escape` does not stand before.
fn closing(text: &[u8], open: usize, escape: u8) -> Option<usize> {
    let (quote, mut at) = (text[open], open + 1);
    loop {
        at += (text.get(at..)?.iter()).position(|&byte| byte == quote || byte == escape)?;
        if text[at] == quote && (escape != quote || text.get(at + 1) != Some(&quote)) {
            return Some(at);
        }
        at += 2;
    }
}
