//! The keys for writing, and the writer that they describe. Every record ends with a newline.

use std::io::Write;

use serde::Deserialize;

use super::delimited::{Dialect, Quoting};
use super::{Delimiter, Format};
use crate::component::{Spec, Tuple};
use crate::tuple::{Timestamp, ValueRef};

#[derive(Debug, Deserialize)]
pub struct WriteKeys {
    format: Option<Format>,
    fields: Option<Vec<String>>,
    header: Option<bool>,
    delimiter: Option<Delimiter>,
    escape_formulas: Option<bool>,
}

#[derive(Debug)]
enum Syntax {
    /// What goes before each value: `{"a":`, `,"b":` and so on.
    Json(Vec<String>),
    Cells {
        dialect: Dialect,
        escapes_formulas: bool,
    },
}

/// Turns tuples into records.
#[derive(Debug)]
pub struct Writer {
    syntax: Syntax,
    /// For each input, the positions of the fields to write.
    positions: Vec<Vec<usize>>,
    header: Vec<u8>,
    /// The last timestamp and its text: a window's rows all have the same.
    last_time: (Timestamp, String),
}

/// The names of the fields that a sink takes, and their positions in each input.
pub fn picked_fields(
    fields: Option<&[String]>,
    spec: &mut Spec<'_>,
) -> Option<(Vec<String>, Vec<Vec<usize>>)> {
    let names = match fields {
        Some([]) => {
            spec.problem("fields", "the list is empty")
                .help("name a field, or remove the key to take them all");
            return None;
        }
        Some(names) => names.to_vec(),
        None => spec.input_fields()?.names().map(str::to_owned).collect(),
    };
    let positions = spec.inputs().iter().map(|input| spec.positions("fields", &input.stream.fields, &names));
    let positions = positions.collect::<Option<_>>()?;
    Some((names, positions))
}

impl WriteKeys {
    /// `implied` gives the format for a number of fields, if no key does.
    pub fn writer(&self, implied: impl FnOnce(usize) -> Format, spec: &mut Spec<'_>) -> Option<Writer> {
        let (names, positions) = picked_fields(self.fields.as_deref(), spec)?;
        let format = self.format.unwrap_or_else(|| implied(names.len()));
        let keys = [
            ("header", self.header == Some(true)),
            ("delimiter", self.delimiter.is_some()),
            ("escape_formulas", self.escape_formulas == Some(true)),
        ];
        format.check_delimited_keys(&keys, spec);
        let is_csv = format == Format::Csv;
        let cells = |delimiter, quoting| Syntax::Cells {
            dialect: Dialect { delimiter, quoting },
            escapes_formulas: self.escape_formulas.unwrap_or(is_csv),
        };
        let syntax = match (format, self.delimiter.map(|it| it.0)) {
            (Format::Regex, _) => {
                spec.problem("format", "the format `regex` is only for reading")
                    .help("choose from `lines`, `jsonl`, `csv`, `tsv`");
                return None;
            }
            (Format::Jsonl, _) => {
                let key = |(at, name): (usize, &String)| {
                    format!("{}{}:", if at == 0 { "" } else { "," }, serde_json::json!(name))
                };
                Syntax::Json(names.iter().enumerate().map(key).collect())
            }
            (Format::Lines, _) => cells(b'\t', Quoting::None),
            (Format::Tsv, None | Some(b'\t')) => cells(b'\t', Quoting::Backslashes),
            // Backslashes protect no other delimiter than the tab.
            (Format::Csv | Format::Tsv, delimiter) => cells(delimiter.unwrap_or(b','), Quoting::Quotes),
        };
        let last_time = (Timestamp(0), Timestamp(0).to_string());
        let mut writer = Writer { syntax, positions, header: Vec::new(), last_time };
        if self.header.unwrap_or(is_csv) {
            let names = names.iter().map(|name| ValueRef::String(name));
            writer.syntax.write(names, &mut writer.last_time, &mut writer.header);
        }
        Some(writer)
    }
}

impl Writer {
    /// What starts every file; it may be nothing.
    pub fn header(&self) -> &[u8] {
        &self.header
    }

    #[inline]
    pub fn write(&mut self, tuple: Tuple<'_>, out: &mut Vec<u8>) {
        let values = self.positions[tuple.source().index].iter().map(|&at| tuple.row().get(at));
        self.syntax.write(values, &mut self.last_time, out);
    }
}

impl Syntax {
    #[inline]
    fn write<'a>(
        &self,
        values: impl Iterator<Item = ValueRef<'a>>,
        last_time: &mut (Timestamp, String),
        out: &mut Vec<u8>,
    ) {
        match *self {
            Self::Json(ref keys) => {
                out.push(b'{');
                for (key, value) in keys.iter().zip(values) {
                    out.extend_from_slice(key.as_bytes());
                    match value {
                        ValueRef::Timestamp(time) => write!(out, "\"{}\"", time_text(time, last_time)),
                        _ => serde_json::to_writer(&mut *out, &value).map_err(Into::into),
                    }
                    .expect("every value has a JSON form");
                }
                out.push(b'}');
            }
            Self::Cells { dialect, escapes_formulas } => {
                let start = out.len();
                for (at, value) in values.enumerate() {
                    if at > 0 {
                        out.push(dialect.delimiter);
                    }
                    match value {
                        ValueRef::Null => {}
                        ValueRef::String(text) if escapes_formulas && is_formula(text) => {
                            dialect.write(&format!("'{text}"), out)
                        }
                        ValueRef::String(text) => dialect.write(text, out),
                        ValueRef::Int(number) if dialect.delimiter != b'-' => {
                            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
                        }
                        ValueRef::Float(number) => dialect.write(ryu::Buffer::new().format(number), out),
                        ValueRef::Timestamp(time) => dialect.write(time_text(time, last_time), out),
                        other => dialect.write(&other.to_string(), out),
                    }
                }
                // A reader would pass over a blank row.
                if dialect.quoting == Quoting::Quotes
                    && out[start..].iter().all(|&it| it == dialect.delimiter)
                {
                    out.extend_from_slice(b"\"\"");
                }
            }
        }
        out.push(b'\n');
    }
}

fn time_text(time: Timestamp, last: &mut (Timestamp, String)) -> &str {
    if last.0 != time {
        *last = (time, time.to_string());
    }
    &last.1
}

/// Whether a spreadsheet would run the text. It leaves a signed number, or a lone sign, as it is.
#[inline]
fn is_formula(text: &str) -> bool {
    match text.trim_ascii_start().as_bytes() {
        [b'=' | b'@', ..] => true,
        [b'+' | b'-', rest @ ..] => {
            let is_number = rest.iter().all(|it| it.is_ascii_digit() || b".,".contains(it));
            !is_number && !text.parse().is_ok_and(f64::is_finite)
        }
        _ => false,
    }
}
