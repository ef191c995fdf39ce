//! Finds the header of a `csv` or `tsv` file, and with it the delimiter and the place of each field.
//!
//! Where the fields are known, the header is the first row that names them all. Otherwise it is the first row
//! that is not a title.

use super::delimited::{Dialect, Layout, Quoting};
use super::scalar::excerpt;
use super::text::NOT_TEXT;
use crate::component::{closest, list_of};
use crate::tuple::Fields;

/// How many rows are searched.
pub const ROWS: usize = 30;

/// What the settings say about a file's first rows.
#[derive(Debug)]
pub struct Expectation {
    /// The usual one for the format, then any others that a header can prove.
    pub dialects: Vec<Dialect>,
    /// `None` if the file may have one or not.
    pub header: Option<bool>,
    /// Whether a column without a field is an error, because nobody chose to leave it out.
    pub wants_all: bool,
}

struct Row {
    cells: Vec<String>,
    end: usize,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    /// Up to the last cell that holds something.
    fn names(&self) -> Vec<String> {
        let width = self.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1);
        let name = |(at, cell): (usize, &String)| match cell.trim() {
            "" => format!("column_{}", at + 1),
            name => name.to_owned(),
        };
        self.cells[..width].iter().enumerate().map(name).collect()
    }
}

pub fn has_numbers(cells: &[String]) -> bool {
    cells.iter().any(|cell| cell.trim().parse::<f64>().is_ok_and(f64::is_finite))
}

/// The first rows that are not blank.
fn rows(dialect: Dialect, head: &[u8], is_last: bool) -> Vec<Row> {
    let (mut rows, mut end) = (Vec::new(), 0);
    while end < head.len()
        && rows.len() < ROWS
        && let Some(len) = dialect.record_len(&head[end..], is_last)
    {
        let record = String::from_utf8_lossy(&head[end..end + len]);
        let record = record.trim_end_matches(['\r', '\n']);
        end += len;
        if !dialect.is_blank(record) {
            rows.push(Row { cells: dialect.cells(record).unwrap_or_else(|_| vec![record.to_owned()]), end });
        }
    }
    rows
}

/// The columns that could be meant by `name`: an exact match, or else those spelled almost alike.
fn columns_named(names: &[String], name: &str) -> Vec<usize> {
    let folded =
        |it: &str| it.to_lowercase().replace(|it: char| it.is_whitespace() || it == '_' || it == '-', "");
    let exact: Vec<_> = (0..names.len()).filter(|&at| names[at] == name).collect();
    if exact.is_empty() {
        (0..names.len()).filter(|&at| folded(&names[at]) == folded(name)).collect()
    } else {
        exact
    }
}

impl Expectation {
    /// The names in the header, if there is a row at all.
    pub fn names(&self, head: &[u8], is_last: bool) -> Result<Option<Vec<String>>, String> {
        let candidates = self.dialects.iter().enumerate().rev().filter_map(|(rank, &dialect)| {
            let rows = rows(dialect, head, is_last);
            let mut filled: Vec<_> = rows.iter().map(Row::filled).collect();
            filled.sort_unstable();
            let usual = *filled.get(filled.len() / 2)?;
            // A lone cell above rows with unusual delimiters is more likely the header of a single column.
            let is_title = |row: &Row| {
                2 * row.filled() <= usual && !row.cells[0].is_empty() && (rank == 0 || row.cells.len() > 1)
            };
            // Numbers in the row below show that it is data, and the short row above it the header.
            let at = rows
                .iter()
                .position(|row| !is_title(row))
                .map(|at| if has_numbers(&rows[at].cells) { 0 } else { at })?;
            let names = rows[at].names();
            let agreeing = rows[at..].iter().filter(|row| row.cells.len() == rows[at].cells.len()).count();
            let is_quoted = names.iter().any(|name| name.starts_with('"'));
            Some(((names.len() > 1, !is_quoted, agreeing, names.len()), names))
        });
        // Among single columns the usual dialect wins, which is the last.
        match candidates.max_by_key(|(score, _)| if score.0 { *score } else { (false, score.1, 0, 0) }) {
            Some((_, names)) if names.iter().any(|it| it.contains(['\u{fffd}', '\0'])) => {
                Err(format!("its header is {NOT_TEXT}"))
            }

            found => Ok(found.map(|(_, names)| names)),
        }
    }

    /// The layout of the file that starts with `head`, and where its data starts. `None` if it has no rows.
    pub fn layout(
        &self,
        fields: &Fields,
        head: &[u8],
        is_last: bool,
    ) -> Result<Option<(Layout, usize)>, String> {
        let positional = Ok(Some((Layout::positional(self.dialects[0], fields.len()), 0)));
        if self.header == Some(false) {
            return positional;
        }
        let mut nearest: Option<(usize, Vec<String>)> = None;
        for &dialect in &self.dialects {
            for row in rows(dialect, head, is_last) {
                let names = row.names();
                let found = fields.names().filter(|name| !columns_named(&names, name).is_empty()).count();
                if found == fields.len() {
                    return self.arrange(dialect, &row, fields).map(|layout| Some((layout, row.end)));
                }
                if nearest.as_ref().is_none_or(|(most, _)| found > *most) {
                    nearest = Some((found, names));
                }
                // Without a promise of a header, a later row that looks like one must not swallow data.
                if self.header.is_none() && row.cells.len() == fields.len() && row.filled() * 2 > fields.len()
                {
                    break;
                }
            }
        }
        match nearest {
            None => Ok(None),
            Some((0, _)) if self.header.is_none() => positional,
            Some((_, names)) => Err(describe_missing(fields, &names)),
        }
    }

    fn arrange(&self, dialect: Dialect, header: &Row, fields: &Fields) -> Result<Layout, String> {
        let names = header.names();
        let mut slots = vec![None; if self.wants_all { names.len() } else { header.cells.len() }];
        for (slot, name) in fields.names().enumerate() {
            match columns_named(&names, name)[..] {
                [column] if slots[column].is_none() => slots[column] = Some(slot),
                _ => {
                    return Err(format!(
                        "it is unclear which column is `{name}`; give each a name of its own"
                    ));
                }
            }
        }
        if let Some(column) = slots.iter().position(Option::is_none).filter(|_| self.wants_all) {
            return Err(format!(
                "it has a column `{}` that the first file has not; list the columns to read in `fields`",
                names[column]
            ));
        }
        let is_spaced = names.len() > 1 && header.cells[1..names.len()].iter().all(|it| it.starts_with(' '));
        Ok(Layout { dialect, slots, width: names.len(), is_spaced })
    }
}

fn describe_missing(fields: &Fields, names: &[String]) -> String {
    if names.iter().any(|it| it.contains(['\u{fffd}', '\0'])) {
        return format!("its header is {NOT_TEXT}");
    }
    let missing: Vec<_> = fields.names().filter(|name| columns_named(names, name).is_empty()).collect();
    let shown: Vec<_> = names.iter().take(40).map(|name| excerpt(name)).collect();
    let help = match closest(missing[0], names.iter().map(String::as_str)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => {
            "correct `fields` or `delimiter`, or set `header = false` if the file has no header".to_owned()
        }
    };
    format!(
        "its header has no column {}, only {}; {help}",
        list_of(missing),
        list_of(shown.iter().map(String::as_str))
    )
}

/// The dialects to try, the usual one first.
pub fn dialects(is_csv: bool, delimiter: Option<u8>, has_escapes: bool) -> Vec<Dialect> {
    let quoting = if has_escapes { Quoting::Backslashes } else { Quoting::None };
    let unquoted = (!is_csv).then_some(Dialect { delimiter: delimiter.unwrap_or(b'\t'), quoting });
    let delimiters = delimiter.as_ref().map_or(&b",;\t|"[..], std::slice::from_ref);
    let quoted = delimiters.iter().map(|&delimiter| Dialect { delimiter, quoting: Quoting::Quotes });
    unquoted.into_iter().chain(quoted).collect()
}
