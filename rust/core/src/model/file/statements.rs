//! The grammar of the `T:`, `O:` and `R:` statements.

use super::header::{Header, Labels};
use super::probabilities::{Fill, Probabilities};
use super::rewards::Rewards;
use super::tokens::KEYWORDS;
use super::tokens::Tokens;
use super::{ANY, Parsed};
use crate::model::tables::Sparse;

pub struct Statements {
    pub transition: Probabilities,
    pub emission: Probabilities,
    pub rewards: Rewards,
}

pub fn read(tokens: &mut Tokens<'_>, header: &Header<'_>) -> Parsed<Statements> {
    let mut transition = Probabilities::new("T", header.states.count);
    let observations = header.observations.as_ref();
    let mut emission = Probabilities::new("O", observations.map_or(0, |labels| labels.count));
    let mut rewards = Rewards::default();
    while let Some(keyword) = tokens.take() {
        match (keyword, observations) {
            ("T", _) => read_probabilities(tokens, header, &header.states, &mut transition)?,
            ("O", Some(labels)) => read_probabilities(tokens, header, labels, &mut emission)?,
            ("R", _) => read_rewards(tokens, header, &mut rewards)?,
            ("O", None) => return Err(tokens.error("'O:' needs 'observations:' in the header")),
            ("OO", _) => {
                return Err(tokens.error(
                    "'OO:', an observation that depends on the state before the move, \
                     is an extension that is not supported",
                ));
            }
            _ if KEYWORDS.contains(&keyword) => {
                return Err(tokens.error(&format!(
                    "'{keyword}:' must come before the first 'T:', 'O:' or 'R:'"
                )));
            }
            _ => return Err(tokens.unexpected("'T:', 'O:' or 'R:'", Some(keyword))),
        }
    }
    Ok(Statements {
        transition,
        emission,
        rewards,
    })
}

/// The indices that a statement gives, which are the first few of `axes`.
fn read_indices(tokens: &mut Tokens<'_>, name: &str, axes: &[&Labels<'_>]) -> Parsed<Vec<u32>> {
    tokens.expect_colon(name)?;
    let mut indices = vec![axes[0].index(tokens)?];
    // A colon after the last index is allowed, and comes before the value.
    while tokens.accept(":") && indices.len() < axes.len() {
        indices.push(axes[indices.len()].index(tokens)?);
    }
    Ok(indices)
}

fn wanted(name: &str, line: usize, place: usize, count: usize) -> String {
    format!(
        "number {} of {count} for the '{name}:' on line {line}",
        place + 1
    )
}

fn read_probabilities(
    tokens: &mut Tokens<'_>,
    header: &Header<'_>,
    columns: &Labels<'_>,
    table: &mut Probabilities,
) -> Parsed<()> {
    let (name, line, width) = (table.name, tokens.line, columns.count);
    let indices = read_indices(tokens, name, &[&header.actions, &header.states, columns])?;
    let key = [indices[0], indices.get(1).copied().unwrap_or(ANY)];
    if let Some(&column) = indices.get(2) {
        let value = tokens.number(|| wanted(name, line, 0, 1))?;
        match column {
            ANY => table.set_row(key, Fill::Constant(value), line),
            _ => table.set_cell(key, column, value, line),
        }
        return Ok(());
    }
    let fill = if tokens.accept("uniform") {
        Fill::Constant(1.0 / width as f64)
    } else if name == "T" && tokens.accept("reset") {
        Fill::Start
    } else if width == header.states.count && tokens.accept("identity") {
        Fill::Identity
    } else {
        let rows = if indices.len() == 1 {
            header.states.count
        } else {
            1
        };
        let mut numbers = Sparse::default();
        for row in 0..rows {
            for column in 0..width {
                let wanted = || wanted(name, line, row * width + column, rows * width);
                numbers.push(column, tokens.number(wanted)?);
            }
            numbers.end_row();
        }
        Fill::Rows(numbers)
    };
    table.set_row(key, fill, line);
    Ok(())
}

fn read_rewards(tokens: &mut Tokens<'_>, header: &Header<'_>, table: &mut Rewards) -> Parsed<()> {
    let line = tokens.line;
    let mut axes = vec![&header.actions, &header.states, &header.states];
    axes.extend(&header.observations);
    let indices = read_indices(tokens, "R", &axes)?;
    let open: Vec<usize> = axes[indices.len()..].iter().map(|a| a.count).collect();
    if open.len() > 2 {
        return Err(tokens.error("'R:' needs an action and a state before its numbers"));
    }
    if header.observations.is_none() && tokens.accept("*") {
        return Err(tokens.error(
            "'R:' has a fourth index, for an observation, but the header has no 'observations:'",
        ));
    }
    let count = open.iter().product();
    let sign = if header.costs { -1.0 } else { 1.0 };
    let values = (0..count)
        .map(|place| Ok(sign * tokens.number(|| wanted("R", line, place, count))?))
        .collect::<Parsed<Vec<f64>>>()?;
    table.set(&indices, &open, values);
    Ok(())
}
