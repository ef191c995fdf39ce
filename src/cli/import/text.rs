//! Writes TOML as people do: a key on each line, with lists and tables inline.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};

/// Keys in the order in which they are written.
pub type Keys = Map<String, Value>;

/// One line for each key. Nulls, which TOML lacks, must have been taken out.
pub fn lines(keys: &Keys) -> String {
    keys.iter().map(|entry| entry_text(entry) + "\n").collect()
}

fn entry_text((name, value): (&String, &Value)) -> String {
    format!("{} = {}", key(name), inline(value))
}

pub fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    if is_bare { name.to_owned() } else { toml::Value::from(name).to_string() }
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => toml::Value::from(with_variables(text)).to_string(),
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Value::Object(keys) => {
            format!("{{ {} }}", keys.iter().map(entry_text).collect::<Vec<_>>().join(", "))
        }
        Value::Number(number) if number.is_u64() && !number.is_i64() => format!("\"{number}\""),
        plain => plain.to_string(),
    }
}

/// Flux's placeholders, as its reader has marked them, become variables. Any other `${` stays text.
fn with_variables(text: &str) -> String {
    static MARKED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$<<(?:ENV-)?([\w.-]+)>>").expect("it is valid"));
    let variable = |found: &Captures<'_>| format!("${{{}}}", found[1].replace(['.', '-'], "_"));
    MARKED.replace_all(&text.replace("${", "$${"), variable).into_owned()
}

pub fn has_null(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_null),
        Value::Object(keys) => keys.values().any(has_null),
        plain => plain.is_null(),
    }
}

/// A scalar as it was written.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
