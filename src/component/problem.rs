//! A mistake in a topology: where it is, what is wrong, and what to do about it.

use std::fmt;

/// One mistake. Checking goes on after it, so that all are reported at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The keys that lead to it in a topology file, such as `bolts`, `counts`, `by`, `0`.
    pub path: Vec<String>,
    /// The cause.
    pub message: String,
    /// A suggestion.
    pub help: Option<String>,
}

impl Problem {
    /// A mistake at a dotted path, such as `window.every` or `compute.1`. The empty path is the whole table.
    pub fn new(path: &str, message: impl fmt::Display) -> Self {
        Self {
            path: path.split_terminator('.').map(str::to_owned).collect(),
            message: message.to_string(),
            help: None,
        }
    }

    /// Puts `keys` in front of the path.
    pub fn under(mut self, keys: &[&str]) -> Self {
        self.path.splice(..0, keys.iter().map(|&key| key.to_owned()));
        self
    }

    /// Adds a suggestion.
    pub fn help(&mut self, help: impl fmt::Display) -> &mut Self {
        self.help = Some(help.to_string());
        self
    }

    /// Suggests the choice that `typed` is closest to, or else lists them all.
    pub fn suggest<'a>(&mut self, typed: &str, choices: impl IntoIterator<Item = &'a str>) -> &mut Self {
        let choices: Vec<_> = choices.into_iter().collect();
        match closest(typed, choices.iter().copied()) {
            Some(choice) => self.help(format!("did you mean `{choice}`?")),
            None if choices.is_empty() => self.help("there is none to choose from here; remove it"),
            None => self.help(format!("choose from {}", list_of(choices))),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path.join("."))?;
        }
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, " ({help})"))
    }
}

/// The choice that `typed` is most likely a misspelling of.
pub fn closest<'a>(typed: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = choices.into_iter().map(|it| (strsim::damerau_levenshtein(&typed, &it.to_lowercase()), it));
    scored.filter(|(distance, _)| *distance <= typed.len().div_ceil(3)).min().map(|(_, choice)| choice)
}

/// Names in backquotes, between commas.
pub fn list_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
