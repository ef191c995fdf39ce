//! The `shell` spout and bolt: Storm's multilang protocol, with one child process for each task.
//!
//! A task never blocks on its child. It reads and writes the pipes itself, as much as they take, and a
//! [`watcher`] wakes it when there is more to do. Whatever a child does wrong costs that child its life at most:
//! the [`keeper`] starts another, and the tuples in [`flight`] are given to that one.

mod bolt;
mod child;
mod failures;
mod flight;
mod frames;
mod handshake;
mod keeper;
mod log;
mod message;
mod process;
mod spout;
mod streams;
mod watcher;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::format::parse_fields;
use crate::component::{DEFAULT_STREAM, Interval, Registry, Size, Spec};
use crate::tuple::{Type, Value};

const DEFAULT_MESSAGE_LIMIT: u64 = 16 << 20;

pub(super) fn register(registry: &mut Registry) {
    registry
        .spout("shell", |config: Config, spec| config.declare(spec).map(spout::ShellSpout::new))
        .bolt("shell", build_bolt);
}

#[derive(Deserialize)]
struct Config {
    command: Vec<Value>,
    fields: Option<Vec<String>>,
    #[serde(default)]
    streams: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    env: BTreeMap<String, Value>,
    #[serde(default)]
    dir: PathBuf,
    timeout: Option<Interval>,
    max_message_size: Option<Size>,
}

#[derive(Deserialize)]
struct BoltConfig {
    #[serde(rename = "..")]
    shell: Config,
    #[serde(default)]
    pure: bool,
    max_pending: Option<NonZero<usize>>,
}

/// How to start a child, and what to put up with from it.
#[derive(Clone)]
struct Launch {
    /// Never empty.
    command: Vec<String>,
    env: BTreeMap<String, String>,
    dir: PathBuf,
    is_shipped: bool,
    timeout: Option<Duration>,
    message_limit: usize,
}

fn build_bolt(config: BoltConfig, spec: &mut Spec<'_>) -> Option<bolt::ShellBolt> {
    spec.times_own_holds();
    if !config.pure {
        spec.unrepeatable("add `pure = true` to it if it keeps no state and has no effects");
    }
    let most_pending = config.max_pending.map_or(usize::MAX, NonZero::get);
    config.shell.declare(spec).map(|launch| bolt::ShellBolt::new(launch, most_pending))
}

impl Config {
    fn declare(self, spec: &mut Spec<'_>) -> Option<Launch> {
        let command: Vec<_> = self.command.iter().map(Value::to_string).collect();
        if command.first().is_none_or(String::is_empty) {
            spec.problem("command", "the command names no program")
                .help(r#"write it as a list, such as ["python3", "split.py"]"#);
        }
        if self.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            spec.problem("timeout", "the timeout cannot be zero").help("remove it to get the default");
        }
        if let Some(fields) = self.fields.filter(|fields| !fields.is_empty()) {
            let fields = parse_fields(&fields, Type::Any, spec)?;
            spec.typed_stream(DEFAULT_STREAM, fields);
        }
        for (name, fields) in &self.streams {
            spec.stream(name, fields);
        }
        let folders = spec.folders();
        let shipped = folders.shipped.as_ref().filter(|_| !folders.resources.is_empty());
        let dir = Path::new(".").join(shipped.unwrap_or(&folders.base)).join(self.dir);
        let limit = self.max_message_size.map_or(DEFAULT_MESSAGE_LIMIT, |size| size.0);
        Some(Launch {
            command,
            env: self.env.into_iter().map(|(name, value)| (name, value.to_string())).collect(),
            dir: dir.components().collect(),
            is_shipped: folders.shipped.is_some(),
            timeout: self.timeout.map(|timeout| timeout.0),
            message_limit: limit.try_into().unwrap_or(usize::MAX),
        })
    }
}
