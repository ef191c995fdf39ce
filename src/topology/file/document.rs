//! TOML text to values, and the place in the text of each of them.

use std::collections::HashMap;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Mistake;
use crate::tuple::Value;

/// A table's keys and values, in the order in which they were written.
pub(super) type Entries = Vec<(String, Value)>;

/// Where each key and each item of a list was written.
#[derive(Debug, Default)]
pub(super) struct Spans(HashMap<Vec<String>, Range<usize>>);

impl Spans {
    /// The place of `path`, or else of the nearest key that encloses it.
    pub(super) fn of(&self, path: &[String]) -> Option<Range<usize>> {
        (1..=path.len()).rev().find_map(|length| self.0.get(&path[..length])).cloned()
    }
}

pub(super) fn parse(text: &str) -> Result<(Entries, Spans), Vec<Mistake>> {
    let (table, errors) = DeTable::parse_recoverable(text);
    if !errors.is_empty() {
        return Err(syntax_mistakes(text, &errors));
    }
    let mut walk = Walk { text, path: Vec::new(), spans: Spans::default(), mistakes: Vec::new() };
    let entries = walk.table(table.get_ref());
    if walk.mistakes.is_empty() { Ok((entries, walk.spans)) } else { Err(walk.mistakes) }
}

struct Walk<'a> {
    text: &'a str,
    path: Vec<String>,
    spans: Spans,
    mistakes: Vec<Mistake>,
}

impl Walk<'_> {
    fn table(&mut self, table: &DeTable<'_>) -> Entries {
        let entries = table.iter().map(|(key, value)| {
            // A table's header begins before its key.
            let is_pair = value.span().start >= key.span().end;
            let span = if is_pair { key.span().start..value.span().end } else { key.span() };
            (key.get_ref().to_string(), self.child(key.get_ref().to_string(), span, value))
        });
        entries.collect()
    }

    fn child(&mut self, key: String, span: Range<usize>, value: &Spanned<DeValue<'_>>) -> Value {
        let first_line = self.text[span.clone()].lines().next().map_or(0, str::len);
        self.path.push(key);
        self.spans.0.insert(self.path.clone(), span.start..span.start + first_line);
        let value = self.value(value.get_ref()).unwrap_or_else(|| {
            self.mistakes.push(Mistake {
                span: Some(value.span()),
                message: "this number does not fit in 64 bits".to_owned(),
                help: Some("put it in quotes to keep it as text".to_owned()),
            });
            Value::Null
        });
        self.path.pop();
        value
    }

    fn value(&mut self, value: &DeValue<'_>) -> Option<Value> {
        Some(match value {
            DeValue::String(text) => Value::String(text.to_string()),
            DeValue::Integer(number) => {
                Value::Int(i64::from_str_radix(number.as_str(), number.radix()).ok()?)
            }
            DeValue::Float(number) => Value::Float(number.as_str().parse().ok()?),
            DeValue::Boolean(flag) => Value::Bool(*flag),
            DeValue::Datetime(time) => Value::String(time.to_string()),
            DeValue::Array(items) => Value::List(
                items.iter().enumerate().map(|(at, it)| self.child(at.to_string(), it.span(), it)).collect(),
            ),
            DeValue::Table(table) => Value::Map(self.table(table)),
        })
    }
}

/// One mistake a line, up to the first after which the parser has lost its way.
fn syntax_mistakes(text: &str, errors: &[toml::de::Error]) -> Vec<Mistake> {
    let mut errors: Vec<_> = errors.iter().map(|error| (error.span().unwrap_or(0..0), error)).collect();
    errors.sort_by_key(|(span, _)| span.start);
    let (mut mistakes, mut reported_to) = (Vec::new(), 0);
    for (span, error) in errors {
        if span.start < reported_to {
            continue;
        }
        let at = text.floor_char_boundary(span.start);
        let start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[start..].lines().next().unwrap_or("");
        reported_to = start + line.len() + 1;
        mistakes.push(Mistake {
            span: Some(at..text.floor_char_boundary(span.end.min(start + line.len())).max(at)),
            message: format!("invalid TOML: {}", error.message()),
            help: Some(syntax_help(line, error.message()).to_owned()),
        });
        // Only `key = value`, whole on its line, leaves the meaning of the next lines as it was.
        let count = |characters: [char; 2]| line.matches(characters).count();
        if !line.contains('=') || count(['[', '{']) != count([']', '}']) || error.message().contains("array")
        {
            break;
        }
    }
    mistakes
}

fn syntax_help(line: &str, message: &str) -> &'static str {
    let is_odd_space =
        |it: char| !it.is_ascii() && it.is_whitespace() || ['\u{200b}', '\u{feff}'].contains(&it);
    if line.contains(['“', '”', '„', '‘', '’', '«', '»']) {
        "this line has typographic quotes; TOML takes only the straight ones, \" and '"
    } else if line.contains(is_odd_space) {
        "this line has a no-break space or another invisible character; type it again with ordinary spaces"
    } else if line.contains('\r') {
        "the lines end in a carriage return alone; save the file with LF or CRLF line ends"
    } else if message.contains("escape") || message.contains("unicode") {
        "a backslash is an escape between double quotes; write patterns and paths between single quotes"
    } else if message.contains("duplicate") {
        "a key or a table can be written only once; rename or remove one of the two"
    } else if line.contains("= ${") || line.contains("=${") {
        "a variable goes between quotes, also where it stands for a number: parallelism = \"${P}\""
    } else {
        "a line is `[table.name]` or `key = value`, with text in quotes and lists as [\"a\", \"b\"]"
    }
}
