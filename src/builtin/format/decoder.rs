//! The keys for reading, and the decoder that they describe.

use std::path::Path;

use serde::Deserialize;

use super::columns::Columns;
use super::delimited::{Dialect, Layout};
use super::header::{self, Expectation};
use super::json::{self, Json};
use super::pattern::Pattern;
use super::{Delimiter, Format, Notation};
use crate::component::Spec;
use crate::tuple::{Batch, Field, Fields, Type};

/// How many JSON records are asked for their keys.
const SAMPLED_RECORDS: usize = 1000;

#[derive(Debug, Deserialize)]
pub struct ReadKeys {
    #[serde(rename = "..")]
    notation: Notation,
    pub format: Option<Format>,
    fields: Option<Vec<String>>,
    pub pattern: Option<String>,
    pub header: Option<bool>,
    delimiter: Option<Delimiter>,
    escapes: Option<bool>,
}

/// The start of an input, from which its fields can be learnt.
pub struct Sample<'a> {
    pub path: &'a Path,
    pub head: Vec<u8>,
    pub is_whole: bool,
}

#[derive(Debug)]
enum Syntax {
    Lines,
    Pattern(Box<Pattern>),
    Json(Json),
    Delimited(Expectation, Layout),
}

/// Turns records into columns.
#[derive(Debug)]
pub struct Decoder {
    syntax: Syntax,
    columns: Columns,
}

impl ReadKeys {
    /// `implied` is the format if no key gives one. `sample` is called if the fields must come from the input,
    /// and otherwise says why they cannot.
    pub fn decoder<'a>(
        &self,
        implied: Option<Format>,
        sample: impl FnOnce() -> Result<Sample<'a>, String>,
        spec: &mut Spec<'_>,
    ) -> Option<Decoder> {
        let format =
            self.format.or(self.pattern.as_ref().map(|_| Format::Regex)).or(implied).unwrap_or(Format::Lines);
        self.check(format, spec);
        let untyped = if format == Format::Jsonl { Type::Any } else { Type::String };
        let listed = match &self.fields {
            Some(fields) => Some(parse_fields(fields, untyped, spec)?),
            None => None,
        };
        let wants_all = listed.is_none();
        let learn = |names: &dyn Fn(&Sample<'_>) -> Result<Vec<String>, String>| {
            let names =
                sample().and_then(|it| names(&it).map_err(|cause| format!("{}: {cause}", it.path.display())));
            let unknown = |cause| {
                spec.problem("", format!("the fields are not known: {cause}"))
                    .help(r#"list them, as in `fields = ["name", "count:int"]`"#);
            };
            Some(names.map_err(unknown).ok()?.into_iter().map(|name| Field::new(name, untyped)).collect())
        };
        let (syntax, fields) = match format {
            Format::Lines => {
                (Syntax::Lines, listed.unwrap_or_else(|| [Field::new("line", untyped)].into_iter().collect()))
            }
            Format::Regex => {
                let (pattern, fields) = Pattern::new(self.pattern.as_deref(), listed, spec)?;
                (Syntax::Pattern(pattern.into()), fields)
            }
            Format::Jsonl => {
                let fields = listed.or_else(move || learn(&json_keys))?;
                (Syntax::Json(Json::new(&fields, wants_all)), fields)
            }
            Format::Csv | Format::Tsv => {
                let is_csv = format == Format::Csv;
                let dialects =
                    header::dialects(is_csv, self.delimiter.map(|it| it.0), self.escapes != Some(false));
                let header = self.header.or((is_csv || wants_all).then_some(true));
                let expectation = Expectation { dialects, header, wants_all };
                let names = |sample: &Sample<'_>| match header {
                    Some(false) => Err("it has no header".to_owned()),
                    _ => match expectation.names(&sample.head, sample.is_whole)? {
                        Some(names) if self.header.is_none() && !is_csv && header::has_numbers(&names) => {
                            Err("its first row looks like data; if it is a header, set `header = true`"
                                .to_owned())
                        }
                        names => names.ok_or("it is empty".to_owned()),
                    },
                };
                let fields: Fields = listed.or_else(move || learn(&names))?;
                let layout = Layout::positional(expectation.dialects[0], fields.len());
                (Syntax::Delimited(expectation, layout), fields)
            }
        };
        Some(Decoder { syntax, columns: Columns::new(fields, self.notation) })
    }

    fn check(&self, format: Format, spec: &mut Spec<'_>) {
        let keys = [
            ("header", self.header == Some(true)),
            ("delimiter", self.delimiter.is_some()),
            ("escapes", self.escapes.is_some()),
        ];
        format.check_delimited_keys(&keys, spec);
        if self.pattern.is_some() && format != Format::Regex {
            spec.problem("pattern", "`pattern` applies only to the format `regex`")
                .help(r#"set `format = "regex"`"#);
        }
        if format == Format::Lines && self.fields.as_ref().is_some_and(|fields| fields.len() > 1) {
            spec.problem("fields", "the format `lines` has one field, the whole line")
                .help("set `format` to `jsonl`, `csv`, `tsv` or `regex`");
        }
    }
}

/// Reads the setting `fields`, and reports every mistake in it.
pub fn parse_fields(fields: &[String], untyped: Type, spec: &mut Spec<'_>) -> Option<Fields> {
    if fields.is_empty() {
        spec.problem("fields", "the list is empty").help("name a field, or remove the key");
        return None;
    }
    let parse = |(at, field): (usize, &String)| {
        let report =
            |cause| _ = spec.problem(&format!("fields.{at}"), cause).help(r#"write "name" or "name:type""#);
        Field::parse(field, untyped).map_err(report).ok()
    };
    fields.iter().enumerate().map(parse).collect::<Vec<_>>().into_iter().collect()
}

fn json_keys(sample: &Sample<'_>) -> Result<Vec<String>, String> {
    let head = String::from_utf8_lossy(&sample.head);
    let mut records = head.lines().filter(|line| !line.trim().is_empty()).take(SAMPLED_RECORDS);
    let mut seen = std::collections::HashSet::new();
    let keys: Vec<_> = records.clone().flat_map(json::keys).filter(|key| seen.insert(key.clone())).collect();
    match records.next() {
        _ if !keys.is_empty() => Ok(keys),
        Some(first) if !first.contains("{}") => {
            Err(format!("its first line is {}", json::describe_fault(first)))
        }
        _ => Err("it is empty".to_owned()),
    }
}

impl Decoder {
    pub fn fields(&self) -> &Fields {
        &self.columns.fields
    }

    /// Adapts to the input that starts with `head`, and tells where its data starts; `None` if that is not in sight.
    pub(super) fn begin(&mut self, head: &[u8], is_whole: bool) -> Result<Option<usize>, String> {
        let Syntax::Delimited(expectation, layout) = &mut self.syntax else { return Ok(Some(0)) };
        let Some((found, start)) = expectation.layout(&self.columns.fields, head, is_whole)? else {
            return Ok(None);
        };
        self.columns.notation.doubts_points = found.dialect.delimiter == b';';
        *layout = found;
        Ok(Some(start))
    }

    pub(super) fn may_have_header(&self) -> bool {
        matches!(self.syntax, Syntax::Delimited(..))
    }

    /// How the present input is cut into records.
    #[inline]
    pub(super) fn dialect(&self) -> Dialect {
        match &self.syntax {
            Syntax::Delimited(_, layout) => layout.dialect,
            _ => Dialect::LINES,
        }
    }

    /// Adds a record as a row. Gives `false` for a blank one, which only `lines` keeps, and the cause for a bad one.
    #[inline(always)]
    pub fn push(&mut self, record: &str) -> Result<bool, String> {
        let is_blank = !matches!(self.syntax, Syntax::Lines) && self.dialect().is_blank(record);
        let decoded = match &mut self.syntax {
            _ if is_blank => return Ok(false),
            Syntax::Lines => self.columns.push_text(0, record),
            Syntax::Pattern(pattern) => pattern.decode(record, &mut self.columns),
            Syntax::Json(json) => json.decode(record, &mut self.columns),
            Syntax::Delimited(_, layout) => layout.decode(record, &mut self.columns),
        };
        match decoded {
            Ok(()) => self.columns.end_row(),
            Err(_) => self.columns.take_back_row(),
        }
        decoded.map(|()| true)
    }

    /// Gives up the rows so far.
    pub fn finish(&mut self) -> Batch {
        self.columns.finish()
    }
}
