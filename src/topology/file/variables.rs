//! `${NAME}` and `${NAME:-default}` in string values.
//!
//! Values are put in after the TOML is parsed, and are not searched for variables in turn, so no value can
//! change the shape of the file. `$${` stands for `${`. Any other `$` is left alone, as is `${1}`.

use std::collections::{BTreeMap, BTreeSet};

use super::document::Entries;
use super::secrets::{Secrets, hide};
use crate::component::{Problem, closest};
use crate::tuple::Value;

/// The values of a topology file's variables.
#[derive(Clone, Default)]
pub struct Variables {
    set: BTreeMap<String, String>,
    environment: BTreeMap<String, String>,
}

impl Variables {
    /// The values of `--set`, each of which the file must use. The last one of a name counts.
    pub fn new(set: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { set: set.into_iter().collect(), environment: BTreeMap::new() }
    }

    /// Takes all other variables from this process's environment.
    pub fn or_environment(self) -> Self {
        let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self { environment: std::env::vars_os().filter_map(as_text).collect(), ..self }
    }

    pub(super) fn expand(&self, entries: &mut Entries) -> Expansion {
        let mut expansion = Expansion::default();
        for (key, value) in entries {
            self.expand_value(value, &mut vec![key.clone()], &mut expansion);
        }
        expansion.unused = self.set.keys().filter(|name| !expansion.named.contains(*name)).cloned().collect();
        expansion
    }

    fn expand_value(&self, value: &mut Value, path: &mut Vec<String>, expansion: &mut Expansion) {
        let children: Vec<_> = match value {
            Value::String(text) => return *text = self.expand_text(text, path, expansion),
            Value::List(items) => items.iter_mut().enumerate().map(|(at, it)| (at.to_string(), it)).collect(),
            Value::Map(entries) => entries.iter_mut().map(|(key, it)| (key.clone(), it)).collect(),
            _ => return,
        };
        for (key, child) in children {
            path.push(key);
            self.expand_value(child, path, expansion);
            path.pop();
        }
    }

    fn expand_text(&self, mut text: &str, path: &[String], expansion: &mut Expansion) -> String {
        let mut expanded = String::new();
        // The braces that are open in a default, innermost last.
        let mut open = Vec::new();
        let mut note = |name: &str, outcome| {
            expansion.uses.push(Use { path: path.to_vec(), name: name.to_owned(), outcome })
        };
        while let Some((token, rest)) = next_token(text) {
            text = rest;
            let is_skipped = open.last().is_some_and(|brace: &Brace| brace.is_skipped);
            let piece = match token {
                Token::Text(piece) => piece,
                Token::Open if open.is_empty() => "{",
                Token::Open => {
                    open.push(Brace { closer: "}", is_skipped });
                    "{"
                }
                Token::Close => open.pop().map_or("}", |brace| brace.closer),
                Token::Malformed(name) => {
                    expansion.named.insert(name.to_owned());
                    note(name, Outcome::Malformed);
                    &stand_in(name)
                }
                Token::Variable { name, has_default } => {
                    expansion.named.insert(name.to_owned());
                    let value = self.set.get(name).or_else(|| self.environment.get(name));
                    // As in the shell, a default also replaces an empty value.
                    let value = value.filter(|value| !(has_default && value.is_empty()));
                    if has_default {
                        open.push(Brace { closer: "", is_skipped: is_skipped || value.is_some() });
                    }
                    match value {
                        Some(value) => {
                            note(name, Outcome::Value(value.clone()));
                            value
                        }
                        None if has_default || is_skipped => "",
                        None => {
                            note(name, Outcome::Unset);
                            &stand_in(name)
                        }
                    }
                }
            };
            if !is_skipped {
                expanded.push_str(piece);
            }
        }
        if !open.is_empty() {
            note("NAME", Outcome::Malformed);
        }
        expanded
    }
}

struct Brace {
    /// What its `}` leaves in the text.
    closer: &'static str,
    /// Whether it is within a default that is not needed.
    is_skipped: bool,
}

enum Token<'a> {
    Text(&'a str),
    Open,
    Close,
    /// `${NAME}` or `${NAME:-`
    Variable {
        name: &'a str,
        has_default: bool,
    },
    Malformed(&'a str),
}

fn next_token(text: &str) -> Option<(Token<'_>, &str)> {
    if let Some(rest) = text.strip_prefix("$$").filter(|rest| rest.starts_with('{')) {
        return Some((Token::Text("${"), &rest[1..]));
    }
    if let Some(rest) =
        text.strip_prefix("${").filter(|rest| !rest.starts_with(|it: char| it.is_ascii_digit()))
    {
        let after = rest.trim_start_matches(|it: char| it.is_alphanumeric() || it == '_');
        let name = &rest[..rest.len() - after.len()];
        return Some(match (after.strip_prefix('}'), after.strip_prefix(":-")) {
            _ if name.is_empty() => (Token::Malformed("NAME"), after),
            (Some(rest), _) => (Token::Variable { name, has_default: false }, rest),
            (_, Some(rest)) => (Token::Variable { name, has_default: true }, rest),
            _ => (Token::Malformed(name), after),
        });
    }
    let (first, rest) = text.split_at(text.chars().next()?.len_utf8());
    let token = match first {
        "{" => Token::Open,
        "}" => Token::Close,
        _ => Token::Text(first),
    };
    Some((token, rest))
}

/// Takes the place of a missing value, so that the rest of its component can still be checked.
fn stand_in(name: &str) -> String {
    format!("${name}")
}

/// What became of a file's variables.
#[derive(Default)]
pub(super) struct Expansion {
    uses: Vec<Use>,
    named: BTreeSet<String>,
    unused: Vec<String>,
}

struct Use {
    path: Vec<String>,
    name: String,
    outcome: Outcome,
}

#[derive(PartialEq)]
enum Outcome {
    Value(String),
    Unset,
    Malformed,
}

impl Expansion {
    /// Forgets the variables of a key that is no longer needed.
    pub(super) fn forget(&mut self, key: &[String]) {
        self.uses.retain(|it| !it.path.starts_with(key));
    }

    fn failures(&self) -> impl Iterator<Item = &Use> {
        self.uses.iter().filter(|it| !matches!(it.outcome, Outcome::Value(_)))
    }

    /// Variables that are malformed, unset or unused, each of them once.
    pub(super) fn problems(&self) -> Vec<Problem> {
        let (mut problems, mut reported) = (Vec::new(), BTreeSet::new());
        let mut unused: Vec<_> = self.unused.iter().map(String::as_str).collect();
        for Use { path, name, outcome } in self.failures() {
            let (message, help) = if *outcome == Outcome::Malformed {
                let help = format!(
                    "write `${{{name}}}` or `${{{name}:-default}}`; for the text `${{`, write `$${{`"
                );
                ("this `${` does not make a variable".to_owned(), help)
            } else if reported.insert(name) {
                let misspelt = closest(name, unused.iter().copied());
                unused.retain(|it| Some(*it) != misspelt);
                let help = match misspelt {
                    Some(typed) => format!("`--set` gives `{typed}`; did you mean `{name}`?"),
                    None => format!(
                        "pass `--set {name}=VALUE`, export it, or give it a default: `${{{name}:-VALUE}}`"
                    ),
                };
                (format!("the variable `{name}` is not set"), help)
            } else {
                continue;
            };
            problems.push(Problem { path: path.clone(), message, help: Some(help) });
        }
        for name in unused {
            let message = format!("`--set` gives the variable `{name}`, which the file does not use");
            problems.push_mut(Problem::new("", message)).suggest(name, self.named.iter().map(String::as_str));
        }
        problems
    }

    /// Whether `problem` is only there because a variable has no value.
    pub(super) fn explains(&self, problem: &Problem) -> bool {
        let wants_format = problem.help.as_ref().is_some_and(|help| help.contains("`format`"));
        self.failures().any(|Use { path, name, .. }| {
            // The extension of a `path` may give the format.
            let is_beside_path =
                matches!(&path[..], [table @ .., key] if key == "path" && problem.path.starts_with(table));
            problem.path.starts_with(path)
                || problem.message.contains(&stand_in(name))
                || is_beside_path && wants_format
        })
    }

    /// Puts the names of variables where `text`, which is about the key at `path`, quotes their values.
    pub(super) fn hide_values(&self, path: &[String], text: String) -> String {
        self.secret_uses()
            .fold(text, |text, (it, value)| hide(text, &it.name, value, it.path.starts_with(path)))
    }

    pub(super) fn secrets(&self) -> Secrets {
        Secrets::new(self.secret_uses().map(|(it, value)| (&it.name, value)))
    }

    fn secret_uses(&self) -> impl Iterator<Item = (&Use, &String)> {
        self.uses.iter().filter_map(|it| match &it.outcome {
            // A file's name is no secret, and a message about a missing file is useless without it.
            Outcome::Value(value) if !it.path.iter().any(|key| key == "path") => Some((it, value)),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> (String, Vec<String>) {
        let environment = [("A", "a"), ("EMPTY", ""), ("SLY", "${A}\"\n}")];
        let environment = environment.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let mut entries = vec![("key".to_owned(), Value::String(text.to_owned()))];
        let expansion = Variables { environment, ..Variables::default() }.expand(&mut entries);
        (entries[0].1.to_string(), expansion.problems().into_iter().map(|it| it.message).collect())
    }

    #[test]
    fn values_and_defaults_are_put_in_as_text() {
        for (text, expected) in [
            ("x${A}y${A}", "xaya"),
            ("${A:-b}/${B:-b}/${EMPTY:-b}/${EMPTY}/${B:-}", "a/b/b//"),
            ("${B:-out-{task}.txt} ${A:-out-{task}.txt}", "out-{task}.txt a"),
            ("${B:-${C:-${A}}} ${A:-${UNSET}}", "a a"),
            ("${SLY}", "${A}\"\n}"),
            ("$${A} $A $$ ${1} ^é{3}$", "${A} $A $$ ${1} ^é{3}$"),
        ] {
            assert_eq!(expand(text), (expected.to_owned(), Vec::new()), "{text}");
        }
    }

    #[test]
    fn an_unset_variable_is_reported_once() {
        assert_eq!(expand("${B} ${B}").1, ["the variable `B` is not set"]);
    }

    #[test]
    fn a_malformed_variable_is_refused() {
        for text in ["${A", "${}", "${ A }", "${A:b}", "${A-b}", "${B:-b"] {
            assert_eq!(expand(text).1, ["this `${` does not make a variable"], "{text}");
        }
    }
}
