//! The checks that concern a topology as a whole.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Edge, Node, NodeKind, Route, Topology};
use crate::component::{Grouping, Guarantee, Problem, Role};

const MAX_COMPONENTS: usize = 1000;
/// A root has 16 bits for its spout's task.
const MAX_TASKS: usize = 16_384;
const MAX_NAME: usize = 100;

fn problem_in(node: &Node, key: &str, message: String, help: &str) -> Problem {
    let problem = Problem { help: Some(help.to_owned()), ..Problem::new(key, message) };
    problem.under(&[node.def.role.table(), node.name()])
}

/// The nearest thing to `text` that can be the name of a topology or a component.
pub fn tidy_name(text: &str) -> String {
    let name = text.replace(|it: char| !it.is_alphanumeric() && it != '_', "-");
    let name = if name.starts_with('-') || name.starts_with("__") {
        name.trim_start_matches(['-', '_'])
    } else {
        &name
    };
    if name.is_empty() { "unnamed" } else { &name[..name.floor_char_boundary(MAX_NAME)] }.to_owned()
}

/// Checks names and options; false if the topology is too large to look at any further.
pub fn check_definition(topology: &Topology, problems: &mut Vec<Problem>) -> bool {
    let mut report = |path: &[&str], message: String, help: &str| {
        problems.push(Problem { help: Some(help.to_owned()), ..Problem::new("", message) }.under(path));
    };
    let Topology { name, options, components, .. } = topology;
    if components.len() > MAX_COMPONENTS {
        report(
            &[],
            format!("{} components, and the limit is {MAX_COMPONENTS}", components.len()),
            "split the topology",
        );
        return false;
    }
    // Names end up in file names.
    let is_valid = |name: &str| tidy_name(name) == name;
    let naming = "use letters, digits, `-` and `_`, up to 100 bytes, and do not start with `-` or `__`";
    if !is_valid(name) {
        report(&["name"], format!("`{name}` cannot be a topology's name"), naming);
    }
    for (at, def) in components.iter().enumerate() {
        let path = [def.role.table(), &def.name];
        if !is_valid(&def.name) {
            report(&path, format!("`{}` cannot be a component's name", def.name), naming);
        }
        if components[..at].iter().any(|earlier| earlier.name == def.name) {
            report(&path, format!("two components are called `{}`", def.name), "rename one of them");
        }
        if def.tick == Some(Duration::ZERO) {
            report(&[path[0], path[1], "tick"], "a tick's period cannot be zero".to_owned(), "try \"1s\"");
        }
    }
    if components.iter().all(|def| def.role != Role::Spout) {
        report(&[], "the topology has no spout".to_owned(), "add a `[spouts.NAME]` table");
    }
    for (key, is_zero) in [
        ("workers", options.workers == Some(0)),
        ("max_spout_pending", options.max_spout_pending == Some(0)),
        ("checkpoint_interval", options.checkpoint_interval.is_zero()),
        ("message_timeout", options.message_timeout.is_zero()),
    ] {
        if is_zero {
            report(&[key], format!("`{key}` cannot be zero"), "remove it to get the default");
        }
    }
    true
}

/// The stated guarantee, or else the strongest possible.
pub fn guarantee(topology: &Topology, nodes: &[Node], problems: &mut Vec<Problem>) -> Guarantee {
    let obstacle = nodes.iter().find_map(|node| match &node.declared.unrepeatable {
        Some(remedy) => Some((
            format!("exactly-once needs bolts that a rollback can undo, and `{}` is not one", node.name()),
            format!("{remedy}; otherwise use \"at-least-once\""),
        )),
        None => (node.kind == NodeKind::Spout && !node.declared.is_rewindable).then(|| {
            let message = format!("exactly-once needs spouts that can rewind, and `{}` cannot", node.name());
            (message, "use \"at-least-once\"".to_owned())
        }),
    });
    if let (Some(Guarantee::ExactlyOnce), Some((message, help))) = (topology.options.guarantee, &obstacle) {
        problems.push_mut(Problem::new("guarantee", message)).help(help);
    }
    topology.options.guarantee.unwrap_or(obstacle.map_or(Guarantee::ExactlyOnce, |_| Guarantee::AtLeastOnce))
}

fn matches(pattern: &Path, path: &Path) -> bool {
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let pattern: PathBuf = pattern.components().collect();
    glob::Pattern::new(&pattern.to_string_lossy())
        .is_ok_and(|pattern| pattern.matches_path_with(path, options))
}

/// Event times and the clock's are far apart, so a window or join over both would match nothing.
fn check_clocks(nodes: &[Node], edges: &[Edge], problems: &mut Vec<Problem>) {
    // For each node, a spout upstream without event time, and one with it.
    let mut spouts = vec![[None; 2]; nodes.len()];
    for (at, node) in nodes.iter().enumerate() {
        if node.kind == NodeKind::Spout {
            spouts[at][usize::from(node.def.event_time.is_some())] = Some(node.name());
        }
        for edge in edges.iter().filter(|edge| edge.to == at) {
            spouts[at] = [0, 1].map(|kind| spouts[at][kind].or(spouts[edge.from][kind]));
        }
        if let ([Some(without), Some(with)], true) = (spouts[at], node.declared.uses_time) {
            let message = format!("`{with}` has an `event_time`, but `{without}` goes by the clock");
            problems.push(problem_in(
                node,
                "",
                message,
                "give all of this bolt's spouts an `event_time`, or none",
            ));
        }
    }
}

pub fn check_graph(nodes: &[Node], edges: &[Edge], problems: &mut Vec<Problem>) {
    check_clocks(nodes, edges, problems);
    let tasks: usize = nodes.iter().map(|node| node.parallelism).sum();
    if tasks > MAX_TASKS {
        problems
            .push_mut(Problem::new("", format!("{tasks} tasks, and the limit is {MAX_TASKS}")))
            .help("lower `parallelism`");
    }
    for edge in edges.iter().filter(|edge| !matches!(edge.route, Route::Grouped(Grouping::Direct, _))) {
        let (from, to) = (&nodes[edge.from], &nodes[edge.to]);
        if from.outputs[edge.stream].is_direct {
            let message =
                format!("another bolt takes this stream of `{}` with the `direct` grouping", from.name());
            problems.push(problem_in(
                to,
                "input",
                message,
                "a stream is direct for all of its bolts or for none",
            ));
        }
    }
    for (at, node) in nodes.iter().enumerate() {
        for path in &node.declared.writes {
            if let Some(other) = nodes[..at].iter().find(|other| other.declared.writes.contains(path)) {
                let message = format!("`{}` writes this file too", other.name());
                problems.push(problem_in(
                    node,
                    "path",
                    message,
                    "give one sink both inputs, or each its own file",
                ));
            }
            // Wildcards never match the dead letters' file.
            let is_read = |read: &PathBuf| {
                read.components().eq(path.components()) || !node.is_implicit() && matches(read, path)
            };
            if let Some(reader) = nodes.iter().find(|other| other.declared.reads.iter().any(is_read)) {
                let message = format!("`{}` would read this file", reader.name());
                problems.push(problem_in(node, "path", message, "write to another file"));
            }
        }
    }
}
