//! A path with placeholders: `{task}`, `{part}` and `{time:FORMAT}`. `{{` and `}}` are plain braces.

use chrono::DateTime;
use chrono::format::{Item, StrftimeItems};

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Task,
    Part,
    Time(Vec<Item<'static>>),
}

#[derive(Debug)]
pub struct Template(Vec<Piece>);

/// A path that lacks only its part number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stem {
    pub before: String,
    /// `None` if there is no `{part}`.
    pub after: Option<String>,
}

impl Stem {
    pub fn path(&self, part: u64) -> String {
        self.after
            .as_ref()
            .map_or_else(|| self.before.clone(), |after| format!("{}{part:05}{after}", self.before))
    }
}

impl Template {
    pub fn parse(mut path: &str) -> Result<Self, String> {
        let (mut pieces, mut text) = (Vec::new(), String::new());
        while let Some(at) = path.find(['{', '}']) {
            text.push_str(&path[..at]);
            path = &path[at..];
            if path.starts_with("{{") || path.starts_with("}}") {
                text.push_str(&path[..1]);
                path = &path[2..];
                continue;
            }
            let (name, rest) =
                path.strip_prefix('{').and_then(|it| it.split_once('}')).ok_or("a brace has no partner")?;
            pieces.push(Piece::Text(std::mem::take(&mut text)));
            pieces.push(match name.split_once(':') {
                None if name == "task" => Piece::Task,
                None if name == "part" && !rest.contains('/') && !pieces.contains(&Piece::Part) => {
                    Piece::Part
                }
                None if name == "part" => {
                    return Err("`{part}` can stand once, in the file's own name".to_owned());
                }
                Some(("time", format)) if !format.is_empty() => {
                    let items = StrftimeItems::new(format).parse_to_owned().ok();
                    Piece::Time(
                        items
                            .filter(|items| can_be_written(items))
                            .ok_or(format!("`{format}` is not a time format"))?,
                    )
                }
                _ => return Err(format!("unknown placeholder `{{{name}}}`")),
            });
            path = rest;
        }
        pieces.push(Piece::Text(text + path));
        Ok(Self(pieces))
    }

    pub fn has_task(&self) -> bool {
        self.0.contains(&Piece::Task)
    }

    pub fn has_part(&self) -> bool {
        self.0.contains(&Piece::Part)
    }

    pub fn has_time(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Time(_)))
    }

    /// Puts `-{part}` before the extension.
    pub fn add_part(&mut self) {
        let Some(Piece::Text(end)) = self.0.last_mut() else { unreachable!("a template ends with text") };
        let extension =
            end.split_off(end.rfind('.').filter(|&dot| !end[dot..].contains('/')).unwrap_or(end.len()));
        end.push('-');
        self.0.extend([Piece::Part, Piece::Text(extension)]);
    }

    /// The path for a task's tuples of one second of event time.
    pub fn fill(&self, task: usize, second: i64) -> Stem {
        let mut stem = Stem { before: String::new(), after: None };
        let limit =
            if second < 0 { DateTime::<chrono::Utc>::MIN_UTC } else { DateTime::<chrono::Utc>::MAX_UTC };
        let time = DateTime::from_timestamp(second, 0).unwrap_or(limit);
        for piece in &self.0 {
            let out = stem.after.as_mut().unwrap_or(&mut stem.before);
            match piece {
                Piece::Text(text) => out.push_str(text),
                Piece::Task => out.push_str(&task.to_string()),
                Piece::Time(items) => _ = time.format_with_items(items.iter()).write_to(out),
                Piece::Part => stem.after = Some(String::new()),
            }
        }
        stem
    }
}

/// Some items are only for parsing.
fn can_be_written(items: &[Item<'_>]) -> bool {
    DateTime::UNIX_EPOCH.format_with_items(items.iter()).write_to(&mut String::new()).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_filled_and_doubled_braces_stay() {
        let template = Template::parse("{{a}}/{time:%Y/%m-%d}/{task}-{part}.csv").unwrap();
        assert_eq!(template.fill(3, 86_400).path(12), "{a}/1970/01-02/3-00012.csv");
        let mut template = Template::parse("a.b/out.csv").unwrap();
        template.add_part();
        assert_eq!(template.fill(0, 0).path(1), "a.b/out-00001.csv");
    }

    #[test]
    fn mistakes_are_refused() {
        for path in ["{tsk}", "a{", "a}", "{time}", "{time:%Q}", "{part}/a", "{part}{part}"] {
            assert!(Template::parse(path).is_err(), "{path}");
        }
    }
}
