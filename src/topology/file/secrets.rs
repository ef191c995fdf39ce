//! The values of a file's variables, kept only so that messages can be cleared of them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A shorter value may well be a word of the message itself, so it is hidden only where it is set off.
const DISTINCTIVE_LENGTH: usize = 8;
/// Quotes, and what surrounds the password in a URL.
const DELIMITERS: [(char, char); 4] = [('`', '`'), ('"', '"'), ('\'', '\''), (':', '@')];

/// Variables and their values. Those that name files are not among them.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub(super) fn new<'a>(values: impl Iterator<Item = (&'a String, &'a String)>) -> Self {
        // Logs are cleared line by line, and a message may hold only the first line of a value.
        let lines =
            values.flat_map(|(name, value)| value.lines().map(move |line| (name.clone(), line.into())));
        let mut all: Vec<(String, String)> = lines.collect();
        // A value that holds another goes first.
        all.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        Self(all)
    }

    /// Puts the names of variables where `text` has their values.
    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (name, value)| hide(text, name, value, true))
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secrets(..)")
    }
}

/// Hides one value. A short one is hidden only if the text `may_quote` it.
pub(super) fn hide(mut text: String, name: &str, value: &str, may_quote: bool) -> String {
    let name = format!("${{{name}}}");
    if value.len() >= DISTINCTIVE_LENGTH {
        text = text.replace(value, &name).replace(&value.escape_debug().to_string(), &name);
        text = hide_shortened(text, value, &name);
    } else if may_quote && !value.is_empty() {
        for (open, close) in DELIMITERS {
            text = text.replace(&format!("{open}{value}{close}"), &format!("{open}{name}{close}"));
        }
    }
    text
}

/// Messages cut long values short, with an ellipsis.
fn hide_shortened(mut text: String, value: &str, name: &str) -> String {
    if let Some(end) = text.find('…')
        && let Some((start, _)) =
            text[..end].char_indices().find(|&(at, _)| value.starts_with(&text[at..end]))
        && end - start >= DISTINCTIVE_LENGTH
    {
        text.replace_range(start..end, name);
    }
    text
}
