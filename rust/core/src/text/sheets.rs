//! What a workbook's XML tells and its reader does not: extent, merged cells and bare formulas.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Rows and columns count from 0.
#[derive(Default)]
pub struct Sheet {
    /// From A1 to the last value. The size that a sheet declares counts cells with only a format.
    pub rows: u32,
    pub columns: u32,
    /// The top, left, bottom and right of each range of merged cells.
    merged: Vec<[u32; 4]>,
    /// The columns with formulas whose values the file lacks.
    pub uncalculated: Vec<u32>,
}

impl Sheet {
    /// For each of some rows of a column, the one among them that holds its value: itself, or the
    /// top of its merged cells. It is -1 where those start in another column. Merged cells that
    /// start above these rows belong to the header.
    pub fn sources(&self, column: u32, first_row: u32, rows: u32) -> Vec<i64> {
        let mut sources: Vec<i64> = (0..rows.into()).collect();
        for &[top, left, bottom, right] in &self.merged {
            if top >= first_row && (left..=right).contains(&column) {
                let source = if left < column {
                    -1
                } else {
                    i64::from(top - first_row)
                };
                for row in top..(bottom + 1).min(first_row + rows) {
                    sources[(row - first_row) as usize] = source;
                }
            }
        }
        sources
    }
}

/// The values of a column's formulas.
#[derive(Default)]
struct Formulas {
    absent: bool,
    other_than_zero: bool,
}

/// Each sheet, by its name.
pub fn survey(path: &Path) -> Outcome<HashMap<String, Sheet>> {
    let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
    let (mut targets, mut names, mut stale) = (HashMap::new(), Vec::new(), false);
    for part in ["workbook.xml.rels", "workbook.xml"] {
        walk(&mut archive, part, |event| {
            if let Event::Start(tag) = event {
                match tag.local_name().as_ref() {
                    "Relationship" => drop(targets.insert(text(tag, "Id")?, text(tag, "Target")?)),
                    "sheet" => names.push((text(tag, "name")?, text(tag, "id")?)),
                    "calcPr" => stale = ["1", "true"].contains(&&*text(tag, "fullCalcOnLoad")?),
                    _ => {}
                }
            }
            Ok(())
        })?;
    }
    let surveyed = names.into_iter().map(|(name, id)| {
        let target = targets.get(&id).ok_or("a sheet has no part")?;
        Ok((name, sheet(&mut archive, target, stale)?))
    });
    surveyed.collect()
}

/// A workbook is `stale` if its writer asks for a recalculation. Some such write 0 for every value.
fn sheet(archive: &mut ZipArchive<BufReader<File>>, part: &str, stale: bool) -> Outcome<Sheet> {
    let mut sheet = Sheet::default();
    let mut formulas: BTreeMap<u32, Formulas> = BTreeMap::new();
    // These count from 1. A row or a cell that does not say where it is follows the last.
    let (mut row, mut column) = (0u32, 0u32);
    let (mut is_formula, mut is_text, mut in_value, mut value) =
        (false, false, false, String::new());
    walk(archive, part, |event| {
        match event {
            Event::Start(tag) => match tag.local_name().as_ref() {
                "row" => (row, column) = (text(tag, "r")?.parse().unwrap_or(row + 1), 0),
                "c" => {
                    (row, column) = place(&text(tag, "r")?).unwrap_or((row, column + 1));
                    (is_formula, is_text) = (false, text(tag, "t")? == "str");
                    value.clear();
                }
                name @ ("f" | "v" | "is") => {
                    (sheet.rows, sheet.columns) = (sheet.rows.max(row), sheet.columns.max(column));
                    is_formula |= name == "f";
                    in_value = name == "v";
                }
                "mergeCell" => {
                    let corners: Vec<_> = text(tag, "ref")?.split(':').filter_map(place).collect();
                    if let [(top, left), (bottom, right)] = corners[..] {
                        (sheet.merged).push([top - 1, left - 1, bottom - 1, right - 1]);
                    }
                }
                _ => {}
            },
            Event::Text(text) if in_value && is_formula => value.push_str(text),
            Event::End(tag) => {
                in_value = false;
                if is_formula && tag.local_name().as_ref() == "c" {
                    let seen = formulas.entry(column - 1).or_default();
                    seen.absent |= value.is_empty() && !is_text;
                    seen.other_than_zero |= value != "0";
                }
            }
            _ => {}
        }
        Ok(())
    })?;
    formulas.retain(|_, seen| seen.absent || (stale && !seen.other_than_zero));
    sheet.uncalculated = formulas.into_keys().collect();
    Ok(sheet)
}

/// Visits the XML of the member that has the file name of `part`, in whatever folder.
fn walk(
    archive: &mut ZipArchive<BufReader<File>>,
    part: &str,
    mut visit: impl FnMut(&Event<'_>) -> Outcome<()>,
) -> Outcome<()> {
    let file_name = |path: &str| path.rsplit(['/', '\\']).next().map(str::to_lowercase);
    let name = (archive.file_names().flatten()).find(|name| file_name(name) == file_name(part));
    let name = name
        .ok_or_else(|| format!("it has no {part}"))?
        .into_owned();
    let member = archive.by_name(&name)?;
    // The limit on expansion was checked against the size that is declared.
    let size = member.size();
    let mut reader = Reader::from_reader(BufReader::new(member.take(size)));
    reader.config_mut().expand_empty_elements = true;
    let mut buffer = Vec::new();
    loop {
        match reader.read_event_into(&mut buffer)? {
            Event::Eof => return Ok(()),
            event => visit(&event)?,
        }
        buffer.clear();
    }
}

/// An attribute in any namespace; empty if it is absent.
fn text(tag: &BytesStart<'_>, name: &str) -> Outcome<String> {
    for attribute in tag.attributes().with_checks(false) {
        let attribute = attribute?;
        if attribute.key.local_name().as_ref() == name {
            return Ok(quick_xml::escape::unescape(&attribute.value)?.into());
        }
    }
    Ok(String::new())
}

/// The row and column of a cell such as `AB12`, counting from 1.
fn place(cell: &str) -> Option<(u32, u32)> {
    let (letters, digits) = cell.split_at(cell.find(|sign: char| !sign.is_ascii_uppercase())?);
    let column = letters.bytes().try_fold(0u32, |column, letter| {
        (column.checked_mul(26)?).checked_add(u32::from(letter - b'A') + 1)
    });
    Some((digits.parse().ok()?, column?)).filter(|&(row, column)| row > 0 && column > 0)
}
