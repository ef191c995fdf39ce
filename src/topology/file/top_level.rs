//! The keys that concern the topology as a whole.

use std::path::{Component, Path, PathBuf};

use super::components;
use super::document::Entries;
use super::keys::Keys;
use crate::component::{Folders, Problem, Registry, Role, closest};
use crate::topology::{ComponentDef, Options, Topology, tidy_name};
use crate::tuple::Value;

pub(super) fn read(
    entries: Entries,
    file: &Path,
    registry: &Registry,
    problems: &mut Vec<Problem>,
) -> Topology {
    let mut keys = Keys::top_level(entries, problems);
    let name = keys.take("name").unwrap_or_else(|| default_name(file));
    let options = read_options(&mut keys);
    let config = keys.take_table("config");
    let folders = read_folders(&mut keys, file);
    let mut components = Vec::new();
    for role in [Role::Spout, Role::Bolt] {
        components.extend(components::read_all(&mut keys, role, registry));
    }
    for (key, value) in keys.rest() {
        components.extend(report_unknown(&mut keys, &key, value));
    }
    Topology { name, options, config, folders, components, secrets: Default::default() }
}

/// Whether the key belongs above the first table.
pub(super) fn is_option(key: &str) -> bool {
    let mut problems = Vec::new();
    let mut keys = Keys::top_level(vec![(key.to_owned(), Value::Null)], &mut problems);
    read_options(&mut keys);
    key == "resources" || keys.rest().is_empty()
}

fn default_name(file: &Path) -> String {
    tidy_name(&file.file_stem().unwrap_or_default().to_string_lossy())
}

fn read_options(keys: &mut Keys<'_>) -> Options {
    let default = Options::default();
    Options {
        workers: keys.take("workers"),
        guarantee: keys.take("guarantee"),
        checkpoint_interval: keys.take_duration("checkpoint_interval").unwrap_or(default.checkpoint_interval),
        message_timeout: keys.take_duration("message_timeout").unwrap_or(default.message_timeout),
        max_spout_pending: keys.take("max_spout_pending"),
        max_retries: keys.take("max_retries").unwrap_or(default.max_retries),
        max_dead_letters: keys.take("max_dead_letters").unwrap_or(default.max_dead_letters),
        debug: keys.take("debug").unwrap_or(default.debug),
    }
}

fn read_folders(keys: &mut Keys<'_>, file: &Path) -> Folders {
    let mut base = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    base.pop();
    let mut resources = Vec::new();
    for (at, written) in keys.take::<Vec<PathBuf>>("resources").into_iter().flatten().enumerate() {
        let resource: PathBuf = written.components().filter(|part| *part != Component::CurDir).collect();
        let (path, shown) = (["resources", &at.to_string()], written.display());
        if !resource.components().all(|part| matches!(part, Component::Normal(_))) {
            keys.problem(&path, format!("the resource `{shown}` is not within the topology file's folder"))
                .help("move it there, and write its path without `..` or a leading `/`");
        } else if !base.join(&resource).exists() {
            keys.problem(&path, format!("the resource `{shown}` does not exist"))
                .help(format!("resources are relative to {}", base.display()));
        }
        resources.push(resource);
    }
    Folders { base, resources, shipped: None }
}

/// If the key looks meant to hold components, returns them as broken, so that their names stay known.
fn report_unknown(keys: &mut Keys<'_>, key: &str, value: Value) -> Vec<ComponentDef> {
    let problem = keys.unknown(key);
    let role = match closest(key, ["spouts", "sources", "bolts", "sinks"]) {
        Some("spouts") => Role::Spout,
        Some("bolts") => Role::Bolt,
        Some("sources") => {
            problem.help("sources are called spouts: write `[spouts.NAME]`");
            Role::Spout
        }
        Some(_) => {
            problem.help("sinks are bolts: write `[bolts.NAME]`");
            Role::Bolt
        }
        None => return Vec::new(),
    };
    let Value::Map(tables) = value else { return Vec::new() };
    tables.iter().map(|(name, _)| components::broken(name, role)).collect()
}
