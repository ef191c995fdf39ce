//! Takes keys out of a table one at a time, so that a mistake in one leaves the others usable.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::document::Entries;
use crate::component::{Interval, Problem, Settings, closest};
use crate::tuple::{ToValue, Value};

/// A table of the file, and the list to which its mistakes are added.
pub(super) struct Keys<'a> {
    path: Vec<String>,
    entries: Entries,
    /// The keys that were asked for.
    known: Vec<&'static str>,
    problems: &'a mut Vec<Problem>,
}

impl<'a> Keys<'a> {
    pub(super) fn top_level(entries: Entries, problems: &'a mut Vec<Problem>) -> Self {
        Self { path: Vec::new(), entries, known: Vec::new(), problems }
    }

    /// A table within this one.
    pub(super) fn within(&mut self, keys: &[&str], entries: Entries) -> Keys<'_> {
        Keys { path: self.path_to(keys), entries, known: Vec::new(), problems: self.problems }
    }

    fn path_to(&self, keys: &[&str]) -> Vec<String> {
        self.path.iter().cloned().chain(keys.iter().map(|&key| key.to_owned())).collect()
    }

    pub(super) fn problem(&mut self, keys: &[&str], message: impl ToString) -> &mut Problem {
        let problem = Problem { path: self.path_to(keys), message: message.to_string(), help: None };
        self.problems.push_mut(problem)
    }

    /// Reports a value of the wrong shape.
    pub(super) fn expected(&mut self, keys: &[&str], expected: &str, found: &Value) -> &mut Problem {
        let found = match found {
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a table".to_owned(),
            other => other.visit(|it| it.describe()),
        };
        self.problem(keys, format!("expected {expected}, but found {found}"))
    }

    pub(super) fn get(&self, key: &str) -> Option<&Value> {
        self.entries.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub(super) fn take_value(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        let at = self.entries.iter().position(|(name, _)| name == key)?;
        Some(self.entries.remove(at).1)
    }

    /// `None` if the key is absent or, with a mistake, if it is unusable.
    pub(super) fn take<T: DeserializeOwned>(&mut self, key: &'static str) -> Option<T> {
        #[derive(Deserialize)]
        struct One<T> {
            value: T,
        }
        let mut found = Vec::new();
        let one = Settings::Keys(vec![("value".to_owned(), self.take_value(key)?)]).read(&[], &mut found);
        for mut problem in found {
            problem.path.splice(..1, self.path_to(&[key]));
            self.problems.push(problem);
        }
        one.map(|One { value }| value)
    }

    pub(super) fn take_duration(&mut self, key: &'static str) -> Option<Duration> {
        self.take(key).map(|Interval(duration)| duration)
    }

    /// A table whose keys are the user's to choose.
    pub(super) fn take_table(&mut self, key: &'static str) -> Entries {
        match self.take_value(key) {
            None => {}
            Some(Value::Map(entries)) => return entries,
            Some(other) => {
                self.expected(&[key], "a table", &other)
                    .help(format!("write `{key} = {{ name = \"value\" }}`"));
            }
        }
        Vec::new()
    }

    /// Whether a key that must be there is. If not, one mistake says that it is missing, or misspelt.
    pub(super) fn require(&mut self, key: &'static str, help: &str) -> bool {
        if self.get(key).is_some() {
            return true;
        }
        match closest(key, self.entries.iter().map(|(name, _)| name.as_str())).map(str::to_owned) {
            Some(typed) => {
                self.entries.retain(|(name, _)| *name != typed);
                self.problem(&[&typed], format!("unknown key `{typed}`")).suggest(&typed, [key])
            }
            None => self.problem(&[], format!("the key `{key}` is missing")).help(help),
        };
        false
    }

    /// The keys that nobody took.
    pub(super) fn rest(&mut self) -> Entries {
        std::mem::take(&mut self.entries)
    }

    /// Reports a key that nobody took.
    pub(super) fn unknown(&mut self, key: &str) -> &mut Problem {
        let known = self.known.clone();
        self.problem(&[key], format!("unknown key `{key}`")).suggest(key, known)
    }
}
