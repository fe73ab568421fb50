//! Checking that delimited text is a table, and writing it again where polars would misread it.

use super::records::{Cell, OTHER, Record, Splitter, Stop};

/// The longest record. It also bounds how far an unclosed quote is followed.
pub const MAX_RECORD_BYTES: usize = 64 << 20;
/// The most digits that always fit a 64-bit integer.
const MAX_DIGITS: usize = 18;
/// What MS-DOS programs put at the end of a file.
const END_MARK: u8 = 0x1a;

pub struct Layout {
    pub separator: u8,
    pub quote: Option<u8>,
    /// Whether quotes are known to quote, even where they enclose lines that look like rows.
    pub trusts_quotes: bool,
    pub comment: Option<Vec<u8>>,
    pub has_header: bool,
    /// The records after the header that are left out, and how many are then read.
    pub skipped_rows: usize,
    pub most_rows: usize,
    /// Whether long rows are cut, and short ones filled.
    pub evens_rows: bool,
}

/// A fault, with the line on which it starts.
#[derive(Debug, PartialEq)]
pub enum Fault {
    Ragged {
        line: usize,
        cells: usize,
        width: usize,
    },
    Unclosed(usize),
    EnclosedRows(usize),
    TooLong(usize),
}

/// What all the cells of a column are, if they are not empty.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Kind {
    /// Digits, spelled as their integer would be.
    Integer,
    /// Digits, points, signs and exponents.
    Plain,
    Text,
}

pub struct Checker {
    layout: Layout,
    splitter: Splitter,
    pending: Vec<u8>,
    line: usize,
    /// The columns up to the last that has a name.
    named: usize,
    /// The cells of each row. A spare separator may end the header, or every row.
    row_width: Option<usize>,
    rows: usize,
    /// One for each column; empty until the first record.
    pub kinds: Vec<Kind>,
    /// Whether polars reads the text so far as the same table.
    pub regular: bool,
    /// If set, it receives the table with commas, LF, and quotes as in RFC 4180.
    pub copy: Option<Vec<u8>>,
}

impl Checker {
    pub fn new(layout: Layout, first_line: usize, copies: bool) -> Self {
        Self {
            splitter: Splitter::new(layout.separator, layout.quote),
            layout,
            pending: Vec::new(),
            line: first_line,
            named: 0,
            row_width: None,
            rows: 0,
            kinds: Vec::new(),
            regular: true,
            copy: copies.then(Vec::new),
        }
    }

    /// Takes the next piece of the text, which may end anywhere.
    pub fn feed(&mut self, piece: &[u8], last: bool) -> Result<(), Fault> {
        let mut text = std::mem::take(&mut self.pending);
        text.extend_from_slice(piece);
        let (mut at, mut record) = (0, Record::default());
        while at < text.len() {
            if self.rows.saturating_sub(self.layout.skipped_rows) >= self.layout.most_rows
                && !self.kinds.is_empty()
            {
                self.regular = false;
                return Ok(());
            }
            if (self.layout.comment.as_ref()).is_some_and(|mark| text[at..].starts_with(mark)) {
                match text[at..].iter().position(|byte| b"\r\n".contains(byte)) {
                    Some(length) if last || at + length + 1 < text.len() => {
                        at += length + 1 + usize::from(text[at + length..].starts_with(b"\r\n"));
                    }
                    None if last => at = text.len(),
                    _ => break,
                }
                (self.regular, self.line) = (false, self.line + 1);
                continue;
            }
            match self.splitter.split(&text, at, last, &mut record) {
                Ok(()) => self.add(&text, at, &record)?,
                Err(Stop::Unfinished) => break,
                Err(Stop::Unclosed(open)) => {
                    let before = self.splitter.line_ends_in(&text[at..open]);
                    return Err(Fault::Unclosed(self.line + before));
                }
            }
            self.line += 1 + record.inner_line_ends;
            at = record.end;
        }
        if text.len() - at > MAX_RECORD_BYTES {
            return Err(Fault::TooLong(self.line));
        }
        text.drain(..at);
        self.pending = text;
        Ok(())
    }

    fn add(&mut self, text: &[u8], start: usize, record: &Record) -> Result<(), Fault> {
        let filled = |cell: &Cell| !is_blank(&text[cell.text.clone()]);
        let used = record.cells.iter().rposition(filled).map_or(0, |at| at + 1);
        let is_header = self.kinds.is_empty() && self.layout.has_header;
        if self.kinds.is_empty() && used > 0 {
            self.kinds = vec![Kind::Integer; record.cells.len()];
            self.named = used;
        }
        self.rows += usize::from(!is_header);
        if used == 0 || (!is_header && self.rows <= self.layout.skipped_rows) {
            self.regular = false;
            return Ok(());
        }
        let (line, cells, width) = (self.line, record.cells.len(), self.kinds.len());
        let separator = self.splitter.separator;
        let holds_separator = |cell: &&Cell| text[cell.text.clone()].contains(&separator);
        if record.inner_line_ends > 0
            && !self.layout.trusts_quotes
            && record.cells.iter().filter(holds_separator).count() == 1
            && self.looks_like_rows(&text[start..record.end], cells, is_header)
        {
            return Err(Fault::EnclosedRows(line));
        }
        if !is_header {
            let usual = *self.row_width.get_or_insert(cells);
            let fits = cells >= self.named && used <= width;
            if !(self.layout.evens_rows || (fits && cells == usual)) {
                let width = if fits { usual } else { width };
                return Err(Fault::Ragged { line, cells, width });
            }
            for (kind, cell) in self.kinds.iter_mut().zip(&record.cells) {
                let found = kind_of(text, cell);
                if found > *kind {
                    *kind = found;
                }
            }
        }
        self.regular &= !record.irregular && cells == width;
        if let Some(copy) = &mut self.copy {
            for place in 0..width {
                if let Some(cell) = record.cells.get(place) {
                    write_cell(copy, text, cell, self.splitter.quote);
                }
                copy.push(if place + 1 < width { b',' } else { b'\n' });
            }
        }
        Ok(())
    }

    /// Whether a record of several lines is also that many rows, between two stray quotes: each
    /// line has all the cells, with numbers in mostly the same places.
    fn looks_like_rows(&self, record: &[u8], width: usize, is_header: bool) -> bool {
        let lines = record.split(|byte| b"\r\n".contains(byte));
        let mut rows = lines.filter(|line| !is_blank(line)).map(|line| {
            let cells = line.split(|&byte| byte == self.splitter.separator);
            cells.map(is_number).collect::<Vec<bool>>()
        });
        if is_header && rows.next().is_none_or(|header| header.len() != width) {
            return false;
        }
        let first = rows.next().unwrap_or_default();
        let numbers = first.iter().filter(|&&number| number).count();
        let alike = |row: &[bool]| {
            let shared = first.iter().zip(row).filter(|&(&one, &other)| one && other);
            row.len() == width && 2 * shared.count() > numbers
        };
        alike(&first) && rows.all(|row| alike(&row))
    }
}

fn is_blank(text: &[u8]) -> bool {
    (text.iter()).all(|&byte| byte.is_ascii_whitespace() || byte == END_MARK)
}

fn is_number(cell: &[u8]) -> bool {
    let numeric = |byte: &u8| byte.is_ascii_digit() || b" .,+-eE".contains(byte);
    cell.iter().all(numeric) && cell.iter().any(u8::is_ascii_digit)
}

fn kind_of(text: &[u8], cell: &Cell) -> Kind {
    let length = cell.text.len();
    if cell.holds & OTHER != 0 || (cell.holds != 0 && text[cell.text.clone()].ends_with(b"-")) {
        Kind::Text
    } else if cell.holds != 0
        || length > MAX_DIGITS
        || (length > 1 && text[cell.text.start] == b'0')
    {
        Kind::Plain
    } else {
        Kind::Integer
    }
}

fn write_cell(copy: &mut Vec<u8>, text: &[u8], cell: &Cell, quote: Option<u8>) {
    let text = &text[cell.text.clone()];
    if cell.holds & OTHER == 0 {
        return copy.extend_from_slice(text);
    }
    copy.push(b'"');
    let mut bytes = text.iter().copied().peekable();
    while let Some(mut byte) = bytes.next() {
        if Some(byte) == cell.escape {
            let escaped = |&next: &u8| Some(next) == quote || next == byte;
            byte = bytes.next_if(escaped).unwrap_or(byte);
        }
        if byte == b'"' {
            copy.push(byte);
        }
        copy.push(byte);
    }
    copy.push(b'"');
}
