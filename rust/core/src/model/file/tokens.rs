//! The file as a stream of words and colons, each with its line.

use super::Parsed;

/// These words open the lines of a header.
pub const KEYWORDS: [&str; 6] = [
    "discount",
    "values",
    "states",
    "actions",
    "observations",
    "start",
];

#[derive(Clone)]
pub struct Tokens<'a> {
    rest: &'a str,
    /// Kept, so that a row of numbers that all touch is measured once.
    word_length: usize,
    /// The line on which `rest` starts.
    next_line: usize,
    /// The line of the last token taken.
    pub line: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut tokens = Self {
            rest: text,
            word_length: 0,
            next_line: 1,
            line: 1,
        };
        tokens.skip_blanks();
        tokens
    }

    fn skip_blanks(&mut self) {
        loop {
            let trimmed = self.rest.trim_start();
            let blanks = &self.rest[..self.rest.len() - trimmed.len()];
            self.next_line += blanks.bytes().filter(|&byte| byte == b'\n').count();
            self.rest = trimmed;
            if !trimmed.starts_with('#') {
                let ends_word = |c: char| c == ':' || c == '#' || c.is_whitespace();
                let length = trimmed.find(ends_word);
                self.word_length = length.map_or(trimmed.len(), |length| length.max(1));
                return;
            }
            self.rest = &trimmed[trimmed.find('\n').unwrap_or(trimmed.len())..];
        }
    }

    /// The text up to the next space, colon or comment.
    pub fn word(&self) -> Option<&'a str> {
        (self.word_length > 0).then(|| &self.rest[..self.word_length])
    }

    /// The word, less a keyword that touches its end, as in `0.5R:`.
    pub fn peek(&self) -> Option<&'a str> {
        let word = self.word()?;
        let before_colon = self.rest[word.len()..].trim_start().starts_with(':');
        let keywords = KEYWORDS.iter().chain(&["T", "O", "R"]);
        let mut stems = keywords.filter_map(|keyword| word.strip_suffix(keyword));
        let ends_statement = |stem: &&str| {
            let last = stem.rsplit(['*', '+', '-']).next().unwrap_or(stem);
            as_number(last).is_some()
        };
        let stem = before_colon.then(|| stems.find(ends_statement)).flatten();
        Some(stem.unwrap_or(word))
    }

    pub fn take(&mut self) -> Option<&'a str> {
        self.peek().map(|token| self.take_start(token.len()))
    }

    /// Takes some bytes of the next word, for tokens that touch, as in `*-1`.
    pub fn take_start(&mut self, length: usize) -> &'a str {
        let (token, rest) = self.rest.split_at(length);
        (self.line, self.rest) = (self.next_line, rest);
        self.word_length -= length;
        if self.word_length == 0 {
            self.skip_blanks();
        }
        token
    }

    /// Takes the next token if it is `word`.
    pub fn accept(&mut self, word: &str) -> bool {
        self.peek() == Some(word) && self.take().is_some()
    }

    pub fn expect_colon(&mut self, after: &str) -> Parsed<()> {
        match self.take() {
            Some(":") => Ok(()),
            found => Err(self.unexpected(&format!("':' after '{after}'"), found)),
        }
    }

    /// Whether a list ends here, at the next keyword or the end of the file.
    pub fn at_keyword(&self) -> bool {
        let mut ahead = self.clone();
        matches!(
            (ahead.take(), ahead.take(), ahead.take()),
            (None, ..)
                | (Some(":"), ..)
                | (_, Some(":"), _)
                | (Some("start"), Some("include" | "exclude"), Some(":"))
        )
    }

    /// A finite number. Its sign may stand apart.
    pub fn number(&mut self, wanted: impl FnOnce() -> String) -> Parsed<f64> {
        let negated = self.accept("-");
        if !negated {
            self.accept("+");
        }
        let token = self.peek().map(|word| self.take_start(number_length(word)));
        match token.and_then(as_number) {
            Some(number) => Ok(if negated { -number } else { number }),
            None => Err(self.unexpected(&wanted(), token)),
        }
    }

    pub fn error(&self, cause: &str) -> String {
        format!("line {}: {cause}", self.line)
    }

    pub fn unexpected(&self, wanted: &str, found: Option<&str>) -> String {
        let found = found.map_or("the end of the file".into(), quoted);
        self.error(&format!("expected {wanted}, found {found}"))
    }
}

/// Up to a sign that starts the next number, as in `1-2`.
fn number_length(word: &str) -> usize {
    let starts_next = |pair: &[u8]| {
        (pair[0].is_ascii_digit() || pair[0] == b'.') && (pair[1] == b'-' || pair[1] == b'+')
    };
    let before = word.as_bytes().windows(2).position(starts_next);
    before.map_or(word.len(), |before| before + 1)
}

pub fn as_number(token: &str) -> Option<f64> {
    token.parse().ok().filter(|number: &f64| number.is_finite())
}

/// A token as it goes into a message: short, and with control characters escaped.
pub fn quoted(token: &str) -> String {
    let shown: String = token.chars().take(60).collect();
    let cut = if shown.len() < token.len() { "…" } else { "" };
    format!("'{}{cut}'", shown.escape_debug())
}
