//! The declarations before the first statement.

use std::collections::HashMap;

use super::tokens::{KEYWORDS, Tokens, as_number, quoted};
use super::{ANY, MAX_LABELS, MAX_PAIRS, Parsed, sums_to_one};

/// The states, the actions or the observations of a file.
#[derive(Clone)]
pub struct Labels<'a> {
    kind: &'static str,
    pub count: usize,
    /// Empty where only a count is declared.
    pub names: Vec<&'a str>,
    codes: HashMap<&'a str, u32>,
}

impl<'a> Labels<'a> {
    fn read(tokens: &mut Tokens<'a>, kind: &'static str) -> Parsed<Self> {
        let mut names = Vec::new();
        while names.len() <= MAX_LABELS && !tokens.at_keyword() {
            names.extend(tokens.take());
        }
        let mut count = names.len();
        if let [only] = names[..]
            && as_number(only).is_some()
        {
            if !only.bytes().all(|byte| byte.is_ascii_digit()) {
                return Err(tokens.unexpected(&format!("a whole number of {kind}s"), Some(only)));
            }
            count = only.parse().unwrap_or(usize::MAX);
            if count > MAX_LABELS {
                return Err(tokens.error(&format!(
                    "{only} {kind}s are declared, above the limit of {MAX_LABELS}"
                )));
            }
            names.clear();
        }
        if count == 0 || count > MAX_LABELS {
            return Err(tokens.error(&format!(
                "'{kind}s:' must declare from 1 to the limit of {MAX_LABELS} {kind}s"
            )));
        }
        let mut codes = HashMap::new();
        for (code, &name) in (0u32..).zip(&names) {
            let fault = if name == "*" || name.parse().is_ok_and(|number: u32| number != code) {
                "reads as another index"
            } else if codes.insert(name, code).is_some() {
                "is declared twice"
            } else {
                continue;
            };
            return Err(tokens.error(&format!("the {kind} name {} {fault}", quoted(name))));
        }
        Ok(Self {
            kind,
            count,
            names,
            codes,
        })
    }

    /// Takes a name, a number from 0, or `*`.
    pub fn index(&self, tokens: &mut Tokens<'_>) -> Parsed<u32> {
        let (kind, count) = (self.kind, self.count);
        let length = tokens.word().map(|word| self.index_length(word));
        match length.map(|length| tokens.take_start(length)) {
            Some("*") => Ok(ANY),
            Some(token) if token != ":" => (self.codes.get(token).copied())
                .or_else(|| token.parse().ok().filter(|&code| code < count as u32))
                .ok_or_else(|| {
                    tokens.error(&format!(
                        "unknown {kind} {}: the header declares {count}, numbered from 0",
                        quoted(token)
                    ))
                }),
            found => Err(tokens.unexpected(&format!("an index of the {kind}s"), found)),
        }
    }

    /// How much of a word is the index. A declared name is taken whole, whatever it holds.
    fn index_length(&self, word: &str) -> usize {
        if self.codes.contains_key(word) {
            return word.len();
        }
        if word.starts_with('*') {
            return 1;
        }
        let is_index = |start: &str| {
            self.codes.contains_key(start) || start.bytes().all(|byte| byte.is_ascii_digit())
        };
        let signs = word.match_indices(['*', '+', '-']).map(|(at, _)| at);
        let fills = ["uniform", "identity", "reset"].map(|fill| word.strip_suffix(fill));
        // After a name, `-1` could be the rest of a misspelt one, as in `room-1`.
        let ends = signs.take(1).filter(|&at| {
            !word[at..].starts_with('-') || word.starts_with(|c: char| c.is_ascii_digit())
        });
        let mut ends = ends.chain(fills.into_iter().flatten().map(str::len));
        let end = ends.find(|&at| at > 0 && is_index(&word[..at]));
        end.unwrap_or(word.len())
    }

    pub fn describe(&self, code: usize) -> String {
        let name = self.names.get(code).map(|name| quoted(name));
        format!("{} {}", self.kind, name.unwrap_or(code.to_string()))
    }
}

pub struct Header<'a> {
    pub discount: Option<f64>,
    pub costs: bool,
    pub states: Labels<'a>,
    pub actions: Labels<'a>,
    /// None in the file of an MDP.
    pub observations: Option<Labels<'a>>,
    pub start: Vec<f64>,
}

pub fn read<'a>(tokens: &mut Tokens<'a>) -> Parsed<Header<'a>> {
    let (mut discount, mut costs, mut start) = (None, false, None);
    let (mut states, mut actions, mut observations) = (None, None, None);
    let mut seen = Vec::new();
    while let Some(keyword) = tokens.peek().filter(|token| KEYWORDS.contains(token)) {
        tokens.take();
        if seen.contains(&keyword) {
            return Err(tokens.error(&format!("'{keyword}' is declared twice")));
        }
        seen.push(keyword);
        if keyword == "start" {
            // The states may be declared later, so the start is read last.
            start = Some(tokens.clone());
            let _ = tokens.accept("include") || tokens.accept("exclude");
            tokens.expect_colon(keyword)?;
            while !tokens.at_keyword() {
                tokens.take();
            }
            continue;
        }
        tokens.expect_colon(keyword)?;
        match keyword {
            "discount" => discount = Some(read_discount(tokens)?),
            "values" => costs = read_costs(tokens)?,
            "states" => states = Some(Labels::read(tokens, "state")?),
            "actions" => actions = Some(Labels::read(tokens, "action")?),
            _ => observations = Some(Labels::read(tokens, "observation")?),
        }
    }
    let mut missing = |keyword: &str| {
        let found = tokens.take();
        tokens.unexpected(&format!("'{keyword}:' in the header"), found)
    };
    let states = states.ok_or_else(|| missing("states"))?;
    let actions = actions.ok_or_else(|| missing("actions"))?;
    for labels in std::iter::once(&states).chain(&observations) {
        if labels.count.saturating_mul(actions.count) > MAX_PAIRS {
            return Err(tokens.error(&format!(
                "{} {}s times {} actions is above the limit of {MAX_PAIRS} pairs",
                labels.count, labels.kind, actions.count
            )));
        }
    }
    let weights = match start {
        Some(mut tokens) => read_start(&mut tokens, &states)?,
        None => vec![1.0; states.count],
    };
    let total: f64 = weights.iter().sum();
    Ok(Header {
        discount,
        costs,
        states,
        actions,
        observations,
        start: weights.iter().map(|weight| weight / total).collect(),
    })
}

fn read_discount(tokens: &mut Tokens<'_>) -> Parsed<f64> {
    let discount = tokens.number(|| "a discount".into())?;
    if !(0.0..=1.0).contains(&discount) {
        return Err(tokens.error(&format!("the discount {discount:?} is outside [0, 1]")));
    }
    Ok(discount)
}

fn read_costs(tokens: &mut Tokens<'_>) -> Parsed<bool> {
    match tokens.take() {
        Some("reward" | "rewards") => Ok(false),
        Some("cost" | "costs") => Ok(true),
        found => Err(tokens.unexpected("'reward' or 'cost'", found)),
    }
}

/// The weight of each state at the start.
fn read_start(tokens: &mut Tokens<'_>, states: &Labels<'_>) -> Parsed<Vec<f64>> {
    let excluded = tokens.accept("exclude");
    let listed = excluded || tokens.accept("include");
    tokens.expect_colon("start")?;
    let mut ahead = tokens.clone();
    let first = ahead.take().unwrap_or_default();
    let alone = ahead.at_keyword();
    if !listed && alone && first == "uniform" {
        return Ok(vec![1.0; states.count]);
    }
    let one_state = alone && (first.parse()).is_ok_and(|state: usize| state < states.count);
    if !listed && !one_state && as_number(first).is_some() {
        return read_start_probabilities(tokens, states.count);
    }
    let (chosen, others) = if excluded { (0.0, 1.0) } else { (1.0, 0.0) };
    let mut weights = vec![others; states.count];
    let mut all = false;
    while !tokens.at_keyword() {
        match states.index(tokens)? {
            ANY => all = true,
            state => weights[state as usize] = chosen,
        }
    }
    if all {
        weights.fill(chosen);
    }
    if !weights.contains(&1.0) {
        return Err(tokens.error("'start' leaves no state to start in"));
    }
    Ok(weights)
}

fn read_start_probabilities(tokens: &mut Tokens<'_>, states: usize) -> Parsed<Vec<f64>> {
    let weights = (1..=states)
        .map(|place| tokens.number(|| format!("start probability {place} of {states}")))
        .collect::<Parsed<Vec<f64>>>()?;
    if !tokens.at_keyword() {
        let found = tokens.take();
        return Err(tokens.unexpected(&format!("only {states} start probabilities"), found));
    }
    if let Some(weight) = weights.iter().find(|&&weight| weight < 0.0) {
        return Err(tokens.error(&format!("the start probability {weight:?} is negative")));
    }
    let total: f64 = weights.iter().sum();
    if !sums_to_one(total, weights.iter().copied()) {
        return Err(tokens.error(&format!("the start probabilities sum to {total:.6}, not 1")));
    }
    Ok(weights)
}
