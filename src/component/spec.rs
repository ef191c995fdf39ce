//! What a component is told about its place in the topology, and what it declares in return.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Problem, list_of};
use crate::tuple::{Field, Fields, Type};

/// The stream that is meant when none is named.
pub const DEFAULT_STREAM: &str = "default";
/// Every component has this stream, with the fields of [`error_fields`].
pub const ERRORS_STREAM: &str = "errors";
/// A windowed bolt's stream of the tuples that came after their window had closed.
pub const LATE_STREAM: &str = "late";

/// The fields of the `errors` stream, and of a dead letter.
pub fn error_fields() -> Fields {
    let fields = [
        ("component", Type::String),
        ("cause", Type::String),
        ("record", Type::Any),
        ("source", Type::String),
        ("position", Type::Int),
    ];
    fields.into_iter().map(|(name, ty)| Field::new(name, ty)).collect()
}

/// How often each tuple takes effect, from weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guarantee {
    /// Nothing is tracked or retried.
    AtMostOnce,
    /// Storm's model: tuple trees, and a verdict for each emit.
    AtLeastOnce,
    /// Checkpoints, and retries at the bolt that failed.
    ExactlyOnce,
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AtMostOnce => "at-most-once",
            Self::AtLeastOnce => "at-least-once",
            Self::ExactlyOnce => "exactly-once",
        })
    }
}

/// A named stream and its fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    /// Unique within the component.
    pub name: String,
    /// Those of every tuple on it.
    pub fields: Fields,
}

/// One of a bolt's inputs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputSpec {
    /// The component that emits it.
    pub component: String,
    /// The stream, and its fields.
    pub stream: Stream,
    /// Whether every spout upstream comes to an end.
    pub is_bounded: bool,
    /// Whether its tuples are running totals, each of which replaces an earlier one.
    pub is_updates: bool,
}

/// How many tasks suit a component, where the topology does not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Parallelism {
    /// One, as for all user code.
    #[default]
    One,
    /// One, and more are refused.
    OnlyOne,
    /// As many as its input has, so that it is chained; for a spout or a keyed bolt, one a core.
    Auto,
}

/// Which part of a bolt is being built. See [`Spec::allow_combiner`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// All of it.
    #[default]
    Whole,
    /// The part that runs beside the tasks upstream, and emits partial results whose first fields are the key.
    Combine,
    /// The part that receives those partial results. [`Spec::inputs`] still describes the original input.
    Merge,
}

/// Where relative paths lead.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folders {
    /// The folder of the topology file.
    pub base: PathBuf,
    /// The files and folders that are shipped with the topology, relative to `base`.
    pub resources: Vec<PathBuf>,
    /// Where a worker has its copy of them.
    pub shipped: Option<PathBuf>,
}

impl Folders {
    fn resolve(&self, path: &Path) -> PathBuf {
        let path = path.strip_prefix(".").unwrap_or(path);
        let is_shipped = self.resources.iter().any(|resource| path.starts_with(resource));
        self.shipped.as_ref().filter(|_| is_shipped).unwrap_or(&self.base).join(path)
    }
}

/// What a component has declared through its [`Spec`], where each field is explained.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "the methods of `Spec` that set them are documented")]
pub struct Declaration {
    pub streams: Vec<Stream>,
    /// For each input, the positions of the key's fields.
    pub keys: Option<Vec<Vec<usize>>>,
    pub parallelism: Parallelism,
    pub is_rewindable: bool,
    pub is_bounded: bool,
    pub may_idle: bool,
    pub uses_time: bool,
    pub timers_only_free_state: bool,
    pub emits_updates: bool,
    pub allows_combiner: bool,
    pub weakness: Option<(Guarantee, String)>,
    pub unrepeatable: Option<String>,
    pub times_own_holds: bool,
    pub state_shape: String,
    pub reads: Vec<PathBuf>,
    pub plans_from_files: bool,
    pub writes: Vec<PathBuf>,
}

/// A component's side of planning.
#[derive(Debug)]
pub struct Spec<'a> {
    pub(crate) inputs: &'a [InputSpec],
    pub(crate) folders: &'a Folders,
    pub(crate) stage: Stage,
    pub(crate) declared: Declaration,
    pub(crate) problems: Vec<Problem>,
}

impl<'a> Spec<'a> {
    pub(crate) fn new(inputs: &'a [InputSpec], folders: &'a Folders, stage: Stage) -> Self {
        Self { inputs, folders, stage, declared: Declaration::default(), problems: Vec::new() }
    }

    /// Declares the default stream's fields, each as `name` or `name:type`.
    pub fn fields(&mut self, fields: impl IntoIterator<Item: AsRef<str>>) -> &mut Self {
        self.stream(DEFAULT_STREAM, fields)
    }

    /// Declares a named stream's fields, each as `name` or `name:type`.
    pub fn stream(&mut self, name: &str, fields: impl IntoIterator<Item: AsRef<str>>) -> &mut Self {
        let parsed = fields.into_iter().map(|field| Field::parse(field.as_ref(), Type::Any));
        match parsed.collect() {
            Ok(fields) => _ = self.typed_stream(name, fields),
            Err(message) => _ = self.problem("fields", message),
        }
        self
    }

    /// Declares a stream whose fields are already parsed.
    pub fn typed_stream(&mut self, name: &str, fields: Fields) -> &mut Self {
        if name == ERRORS_STREAM || self.declared.streams.iter().any(|stream| stream.name == name) {
            self.problem("", format!("there is already a stream called `{name}`"))
                .help("choose another name");
        }
        if let Some((_, field)) =
            fields.iter().enumerate().find(|(at, it)| fields.position(&it.name) != Some(*at))
        {
            self.problem("", format!("the stream `{name}` has two fields called `{}`", field.name))
                .help("give one of them another name");
        }
        self.declared.streams.push(Stream { name: name.to_owned(), fields });
        self
    }

    /// The bolt's inputs, in the order of [`Source::index`](super::Source::index).
    pub fn inputs(&self) -> &'a [InputSpec] {
        self.inputs
    }

    /// The fields that all inputs have; a problem if they differ.
    pub fn input_fields(&mut self) -> Option<&'a Fields> {
        let first = self.inputs.first()?;
        let Some(other) = self.inputs.iter().find(|input| input.stream.fields != first.stream.fields) else {
            return Some(&first.stream.fields);
        };
        let message = format!(
            "the inputs differ: `{}` emits {}, and `{}` emits {}",
            first.component, first.stream.fields, other.component, other.stream.fields
        );
        self.problem("input", message).help("put a `select` before this bolt, to give them the same fields");
        None
    }

    /// The position of the field `name`; a problem at the setting `key` if there is none.
    pub fn position(&mut self, key: &str, fields: &Fields, name: &str) -> Option<usize> {
        let position = fields.position(name);
        if position.is_none() {
            self.problem(key, format!("unknown field `{name}`: the input has {}", list_of(fields.names())))
                .suggest(name, fields.names());
        }
        position
    }

    /// The positions of the fields in the list setting `key`.
    pub fn positions(&mut self, key: &str, fields: &Fields, names: &[String]) -> Option<Vec<usize>> {
        let found =
            names.iter().enumerate().map(|(at, name)| self.position(&format!("{key}.{at}"), fields, name));
        // Collected twice, so that every unknown field is reported.
        found.collect::<Vec<_>>().into_iter().collect()
    }

    /// Reports a mistake at a dotted path within the component's settings, such as `compute.1`.
    pub fn problem(&mut self, key: &str, message: impl fmt::Display) -> &mut Problem {
        self.problems.push_mut(Problem::new(key, message))
    }

    /// Groups every input by the fields at `positions`, which become [`Tuple::key`](super::Tuple::key).
    /// Without this, the key is whatever the topology groups by.
    pub fn key(&mut self, positions: Vec<usize>) -> &mut Self {
        self.keys(vec![positions; self.inputs.len()])
    }

    /// As [`Spec::key`], with other positions for each input.
    pub fn keys(&mut self, positions: Vec<Vec<usize>>) -> &mut Self {
        self.declared.keys = Some(positions);
        self
    }

    /// States how many tasks suit the component.
    pub fn parallelism(&mut self, parallelism: Parallelism) -> &mut Self {
        self.declared.parallelism = parallelism;
        self
    }

    /// Promises that the spout can go back to a [`Position`](super::Position), which allows exactly-once.
    /// Under at-least-once, the engine keeps and replays whatever it emits without a message id.
    pub fn rewindable(&mut self) -> &mut Self {
        self.declared.is_rewindable = true;
        self
    }

    /// Promises that the spout comes to an end. It then never counts as idle.
    pub fn bounded(&mut self) -> &mut Self {
        self.declared.is_bounded = true;
        self
    }

    /// Lets a bounded spout count as idle all the same, because it may wait long for its input.
    pub fn may_idle(&mut self) -> &mut Self {
        self.declared.may_idle = true;
        self
    }

    /// Asks for event times and watermarks, which timers and windows need.
    pub fn uses_time(&mut self) -> &mut Self {
        self.declared.uses_time = true;
        self
    }

    /// Keeps timers from firing at the end of input, so that the state is still there if the input grows.
    pub fn timers_only_free_state(&mut self) -> &mut Self {
        self.declared.timers_only_free_state = true;
        self
    }

    /// Marks the output as running totals. See [`InputSpec::is_updates`].
    pub fn emits_updates(&mut self) -> &mut Self {
        self.declared.emits_updates = true;
        self
    }

    /// Offers to run a keyed bolt in two [`Stage`]s, so that less crosses the exchange.
    pub fn allow_combiner(&mut self) -> &mut Self {
        self.declared.allows_combiner = true;
        self
    }

    /// Which part of the bolt is wanted.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Admits that the component gives no more than `guarantee`, and why. `streamd check` shows it.
    pub fn gives_only(&mut self, guarantee: Guarantee, reason: &str) -> &mut Self {
        self.declared.weakness = Some((guarantee, reason.to_owned()));
        self
    }

    /// Rules out exactly-once for the whole topology, because the bolt keeps state or has effects that a
    /// rollback cannot undo. `remedy` tells someone who asks for exactly-once how to get it.
    pub fn unrepeatable(&mut self, remedy: &str) -> &mut Self {
        self.declared.unrepeatable = Some(remedy.to_owned());
        self
    }

    /// Promises to settle every [`Held`](super::Held) tuple in time, so `message_timeout` fails none of them.
    pub fn times_own_holds(&mut self) -> &mut Self {
        self.declared.times_own_holds = true;
        self
    }

    /// Describes what the stored state means. State that was saved under another description is refused.
    pub fn state_shape(&mut self, shape: impl fmt::Display) -> &mut Self {
        self.declared.state_shape = shape.to_string();
        self
    }

    /// Resolves a path or glob that the component reads.
    pub fn reads(&mut self, path: impl AsRef<Path>) -> PathBuf {
        self.declared.reads.push_mut(self.folders.resolve(path.as_ref())).clone()
    }

    /// Admits that what the component declares depends on the files that it [reads](Spec::reads), such as on a
    /// header row. Every worker builds the plan, so on a cluster all of them then need those files.
    pub fn plans_from_files(&mut self) -> &mut Self {
        self.declared.plans_from_files = true;
        self
    }

    /// Resolves a path that the component writes. Two components may not write the same one.
    pub fn writes(&mut self, path: impl AsRef<Path>) -> PathBuf {
        self.declared.writes.push_mut(self.folders.base.join(path).components().collect()).clone()
    }

    /// Where relative paths lead.
    pub fn folders(&self) -> &'a Folders {
        self.folders
    }
}
