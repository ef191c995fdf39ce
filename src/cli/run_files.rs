//! The files that `streamd run` adds to a topology: stand-ins for its spouts and sinks, and the dead letters.

use std::path::{Path, PathBuf};

use clap::Args;

use super::Failure;
use super::diagnostics::assignment;
use crate::component::{Problem, Role, Settings};
use crate::engine::LocalCluster;
use crate::topology::{Draft, Environment};
use crate::tuple::Value;

type Keys = Vec<(String, Value)>;

/// What a connector's keys say about its records, as opposed to where they are.
const FORMAT_KEYS: [&str; 5] = ["format", "fields", "pattern", "header", "delimiter"];
/// What a file's keys say about where its records are.
const PLACE_KEYS: [&str; 5] = ["path", "follow", "per_node", "roll", "create"];

#[derive(Args)]
pub(super) struct StandIns {
    /// Read FILE in place of what this spout reads, with the same format and fields; may be repeated
    #[arg(long, value_name = "SPOUT=FILE", value_parser = assignment)]
    input: Vec<(String, String)>,
    /// Append to FILE in place of what this sink writes to; may be repeated
    #[arg(long, value_name = "SINK=FILE", value_parser = assignment)]
    output: Vec<(String, String)>,
}

impl StandIns {
    pub(super) fn apply(&self, draft: &mut Draft) -> Result<(), Failure> {
        for (flag, role, files) in
            [("--input", Role::Spout, &self.input), ("--output", Role::Bolt, &self.output)]
        {
            let usage = |message| Failure::Usage(format!("{flag}: {message}"));
            for (at, (name, file)) in files.iter().enumerate() {
                if files[..at].iter().any(|(earlier, _)| earlier == name) {
                    return Err(usage(format!("`{name}` is given twice")));
                }
                let index = find(draft, role, name).map_err(|problem| usage(problem.to_string()))?;
                // As a shell's user expects, and unlike a path in the topology file.
                let file = std::path::absolute(file).map_err(|error| usage(error.to_string()))?;
                let kind = draft.topology().components[index].kind.clone();
                draft.replace_type(index, "file", |keys| put_file(keys, &kind, role, &file));
            }
        }
        Ok(())
    }
}

fn find(draft: &Draft, role: Role, name: &str) -> Result<usize, Problem> {
    let components = &draft.topology().components;
    components.iter().position(|it| it.role == role && it.name == name).ok_or_else(|| {
        let mut problem = Problem::new("", format!("there is no `[{}.{name}]` in the file", role.table()));
        problem.suggest(name, components.iter().filter(|it| it.role == role).map(|it| it.name.as_str()));
        problem
    })
}

/// Turns the keys of a component of type `kind` into those of a `file`.
fn put_file(keys: &mut Keys, kind: &str, role: Role, file: &Path) {
    let is_like_file = ["file", "stdin", "stdout"].contains(&kind);
    keys.retain(
        |(key, _)| if is_like_file { !PLACE_KEYS.contains(&&**key) } else { FORMAT_KEYS.contains(&&**key) },
    );
    if role == Role::Bolt {
        return keys.push(text_key("path", &literal_template(file)));
    }
    keys.push(text_key("path", &file.to_string_lossy()));
    let has = |name| keys.iter().any(|(key, _)| key == name);
    let is_table =
        file.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv") || it.eq_ignore_ascii_case("tsv"));
    // What the spout does by default, a file must be told.
    keys.extend(match kind {
        "generator" if !has("fields") => Some(text_key("fields", "n:int")),
        _ if has("format") || has("pattern") => None,
        "stdin" => Some(text_key("format", "lines")),
        _ => (!is_like_file && !is_table).then(|| text_key("format", "jsonl")),
    });
}

/// The dead letters' file, in the current directory.
pub(super) fn dead_letters_name(topology: &str) -> PathBuf {
    format!("{topology}.dead-letters.jsonl").into()
}

/// This machine, as a place to run the topology of this name.
pub(super) fn environment(topology: &str) -> Result<Environment, Failure> {
    let keys = vec![
        text_key("path", &literal_template(&std::path::absolute(dead_letters_name(topology))?)),
        text_key("format", "jsonl"),
        ("create".to_owned(), Value::Bool(false)),
    ];
    Ok(Environment { cores: LocalCluster::cores(), dead_letters: ("file".to_owned(), Settings::Keys(keys)) })
}

fn text_key(key: &str, text: &str) -> (String, Value) {
    (key.to_owned(), Value::String(text.to_owned()))
}

/// A `file` sink's `path` that has no placeholders.
fn literal_template(path: &Path) -> String {
    path.to_string_lossy().replace('{', "{{").replace('}', "}}")
}
