//! The `T:` or `O:` statements of a file, and the table that they leave behind.

use rustc_hash::FxHashMap;

use super::header::Header;
use super::{ANY, Parsed, check_entries, sums_to_one};
use crate::model::tables::Sparse;

/// What a statement writes over a whole row.
pub enum Fill {
    Constant(f64),
    Identity,
    Start,
    /// A row for each state, or one row for all.
    Rows(Sparse),
}

/// Where a statement stands: a later one overwrites an earlier one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    order: usize,
    line: usize,
}

/// The statements that share an action index and a state index.
#[derive(Default)]
struct Group {
    fill: Option<(Place, Fill)>,
    cells: Vec<(Place, u32, f64)>,
}

pub struct Probabilities {
    pub name: &'static str,
    width: usize,
    statements: usize,
    groups: FxHashMap<[u32; 2], Group>,
}

/// The statements that are in force for one row.
struct RowStatements<'a> {
    fill: Option<&'a (Place, Fill)>,
    cells: [&'a [(Place, u32, f64)]; 4],
}

impl Probabilities {
    pub fn new(name: &'static str, width: usize) -> Self {
        Self {
            name,
            width,
            statements: 0,
            groups: FxHashMap::default(),
        }
    }

    fn next_place(&mut self, line: usize) -> Place {
        self.statements += 1;
        Place {
            order: self.statements,
            line,
        }
    }

    pub fn set_row(&mut self, key: [u32; 2], fill: Fill, line: usize) {
        let fill = Some((self.next_place(line), fill));
        let cells = Vec::new();
        self.groups.insert(key, Group { fill, cells });
    }

    pub fn set_cell(&mut self, key: [u32; 2], column: u32, value: f64, line: usize) {
        let cell = (self.next_place(line), column, value);
        self.groups.entry(key).or_default().cells.push(cell);
    }

    fn in_force(&self, action: usize, state: usize) -> RowStatements<'_> {
        let (action, state) = (action as u32, state as u32);
        let keys = [[action, state], [action, ANY], [ANY, state], [ANY, ANY]];
        let groups = keys.map(|key| self.groups.get(&key));
        let fills = groups.iter().flatten().filter_map(|g| g.fill.as_ref());
        let fill = fills.max_by_key(|(place, _)| *place);
        let filled = fill.map_or(Place::default(), |(place, _)| *place);
        let cells = groups.map(|group| {
            let cells = group.map_or(&[][..], |group| &group.cells);
            &cells[cells.partition_point(|(place, ..)| *place < filled)..]
        });
        RowStatements { fill, cells }
    }

    /// The table [A·S, width], with each row checked and rescaled to sum to 1.
    pub fn resolve(&self, header: &Header<'_>) -> Parsed<Sparse> {
        let start = Sparse::from_dense(&header.start, header.states.count);
        let mut table = Sparse::default();
        let mut row: Vec<(usize, Place, f64)> = Vec::new();
        for (action, state) in rows(header) {
            let RowStatements { fill, cells } = self.in_force(action, state);
            row.clear();
            if let Some(&(place, ref fill)) = fill {
                let placed = |(column, value)| (column, place, value);
                match fill {
                    Fill::Constant(0.0) => row.push((0, place, 0.0)),
                    Fill::Constant(value) => {
                        row.extend((0..self.width).map(|c| (c, place, *value)))
                    }
                    Fill::Identity => row.push((state, place, 1.0)),
                    Fill::Start => row.extend(start.row(0).map(placed)),
                    Fill::Rows(rows) => row.extend(rows.row(state % rows.rows()).map(placed)),
                }
            }
            let cells = cells.into_iter().flatten();
            row.extend(cells.map(|&(place, column, value)| (column as usize, place, value)));
            row.sort_by_key(|&(column, place, _)| (column, std::cmp::Reverse(place)));
            row.dedup_by_key(|&mut (column, ..)| column);

            let describe = || {
                let (action, state) = (
                    header.actions.describe(action),
                    header.states.describe(state),
                );
                format!("the '{}:' row of {action} and {state}", self.name)
            };
            if let Some((_, Place { line, .. }, value)) = row.iter().find(|entry| entry.2 < 0.0) {
                let row = describe();
                return Err(format!(
                    "line {line}: {row} holds the negative probability {value:?}"
                ));
            }
            let total = row.iter().fold(0.0, |total, (.., value)| total + value);
            if !sums_to_one(total, row.iter().map(|entry| entry.2)) {
                let places = row.iter().map(|&(_, place, _)| place);
                let last = places.chain(fill.map(|&(place, _)| place)).max();
                return Err(format!(
                    "{}{} sums to {total:.6}, not 1{}",
                    last.map_or(String::new(), |place| format!("line {}: ", place.line)),
                    describe(),
                    last.map_or(", since no line sets it", |_| ""),
                ));
            }
            for &(column, _, value) in &row {
                table.push(column, value / total);
            }
            table.end_row();
        }
        Ok(table)
    }

    /// Counts entries before any is stored, since one short line can stand for billions.
    pub fn check_size(&self, header: &Header<'_>) -> Parsed<()> {
        let starts = header.start.iter().filter(|&&chance| chance > 0.0).count();
        let mut entries = 0;
        for (action, state) in rows(header) {
            let RowStatements { fill, cells } = self.in_force(action, state);
            entries += cells.iter().map(|cells| cells.len()).sum::<usize>();
            entries += match fill.map(|(_, fill)| fill) {
                None | Some(Fill::Constant(0.0)) => 0,
                Some(Fill::Constant(_)) => self.width,
                Some(Fill::Identity) => 1,
                Some(Fill::Start) => starts,
                Some(Fill::Rows(rows)) => rows.span(state % rows.rows()).len(),
            };
            check_entries(entries, &format_args!("'{}:'", self.name))?;
        }
        Ok(())
    }
}

/// Each action and state, in the order of a table's rows.
fn rows(header: &Header<'_>) -> impl Iterator<Item = (usize, usize)> {
    let states = header.states.count;
    (0..header.actions.count).flat_map(move |action| (0..states).map(move |state| (action, state)))
}
