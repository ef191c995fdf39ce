//! The `regex` format: a pattern's named groups are the fields.

use regex::{CaptureLocations, Regex};

use super::columns::Columns;
use super::matcher::Matcher;
use crate::component::{Spec, list_of};
use crate::tuple::{Field, Fields, Type, ValueRef};

#[derive(Debug)]
pub struct Pattern {
    regex: Regex,
    locations: CaptureLocations,
    matcher: Option<Matcher>,
    /// Each field's group.
    groups: Vec<usize>,
    /// The start and the end of every group.
    bounds: Vec<Option<usize>>,
}

impl Pattern {
    /// Also gives the fields, which by default are all named groups.
    pub fn new(pattern: Option<&str>, fields: Option<Fields>, spec: &mut Spec<'_>) -> Option<(Self, Fields)> {
        const EXAMPLE: &str = r"name each field's group, as in `pattern = '^(?<level>\w+) (?<message>.*)$'`";
        let Some(pattern) = pattern else {
            spec.problem("format", "the format `regex` needs a `pattern`").help(EXAMPLE);
            return None;
        };
        let invalid = |error: regex::Error| {
            let text = error.to_string();
            let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
            spec.problem("pattern", format!("not a valid pattern: {cause}"))
                .help("the syntax is that of Rust's `regex` crate; write it in 'single quotes'");
        };
        let regex = Regex::new(pattern).map_err(invalid).ok()?;
        let names = || regex.capture_names().flatten();
        if names().next().is_none() {
            spec.problem("pattern", "the pattern has no named group").help(EXAMPLE);
            return None;
        }
        let fields = fields.unwrap_or_else(|| names().map(|name| Field::new(name, Type::String)).collect());
        let mut groups = Vec::new();
        for (at, name) in fields.names().enumerate() {
            match regex.capture_names().position(|group| group == Some(name)) {
                Some(group) => groups.push(group),
                None => {
                    let message = format!("the pattern has no group `{name}`, only {}", list_of(names()));
                    spec.problem(&format!("fields.{at}"), message).suggest(name, names());
                }
            }
        }
        let (locations, bounds) = (regex.capture_locations(), vec![None; 2 * regex.captures_len()]);
        Some((Self { regex, locations, matcher: Matcher::new(pattern), groups, bounds }, fields))
    }

    #[inline]
    pub fn decode(&mut self, record: &str, columns: &mut Columns) -> Result<(), String> {
        self.bounds.fill(None);
        if let Some(marks) = self.matcher.as_mut().and_then(|matcher| matcher.attempt(record)) {
            marks.iter().for_each(|&(bound, at)| self.bounds[bound] = Some(at));
        } else {
            self.regex.captures_read(&mut self.locations, record).ok_or("the pattern does not match")?;
            for &group in &self.groups {
                (self.bounds[2 * group], self.bounds[2 * group + 1]) = self.locations.get(group).unzip();
            }
        }
        for (slot, group) in self.groups.iter().enumerate() {
            match self.bounds[2 * group].zip(self.bounds[2 * group + 1]) {
                Some((start, end)) => columns.push_text(slot, &record[start..end])?,
                None => columns.push(slot, ValueRef::Null)?,
            }
        }
        Ok(())
    }
}
