//! A topology as its author wrote it: plain data, not yet checked.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::file::Secrets;
use crate::component::{DEFAULT_STREAM, Folders, Grouping, Guarantee, Role, Settings};
use crate::tuple::Value;

/// Spouts, bolts and the streams between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// Letters, digits, `-` and `_`.
    pub name: String,
    /// The settings of the topology as a whole.
    pub options: Options,
    /// Free keys for user code.
    pub config: Vec<(String, Value)>,
    /// Where relative paths lead.
    pub folders: Folders,
    /// In the order in which they were written.
    pub components: Vec<ComponentDef>,
    /// The values of its variables, which no dead letter's cause may show.
    pub secrets: Secrets,
}

/// The settings of a topology as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// Worker processes on a cluster. By default one a node, as far as there are tasks.
    pub workers: Option<usize>,
    /// By default the strongest that the components allow.
    pub guarantee: Option<Guarantee>,
    /// The least time between checkpoints.
    pub checkpoint_interval: Duration,
    /// How long a tuple tree, or a held tuple, may stay open.
    pub message_timeout: Duration,
    /// Open trees for each spout task. By default it adapts, so that trees finish well within the timeout.
    pub max_spout_pending: Option<usize>,
    /// How often a tuple is tried again before it becomes a dead letter.
    pub max_retries: u32,
    /// Past this many dead letters, the topology fails.
    pub max_dead_letters: u64,
    /// Logs every emit, ack and fail.
    pub debug: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            workers: None,
            guarantee: None,
            checkpoint_interval: Duration::from_secs(1),
            message_timeout: Duration::from_secs(30),
            max_spout_pending: None,
            max_retries: 5,
            max_dead_letters: 1_000_000,
            debug: false,
        }
    }
}

/// One spout or bolt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ComponentDef {
    /// Unique among spouts and bolts.
    pub name: String,
    /// Spout or bolt.
    pub role: Role,
    /// The name of its type in the registry.
    pub kind: String,
    /// What its type reads.
    pub settings: Settings,
    /// The number of tasks.
    pub parallelism: Option<usize>,
    /// The labels that its nodes must have.
    pub on: BTreeMap<String, String>,
    /// Laid over the topology's `config`.
    pub config: Vec<(String, Value)>,
    /// A bolt's subscriptions.
    pub inputs: Vec<InputDef>,
    /// The period of a bolt's ticks.
    pub tick: Option<Duration>,
    /// Where a spout's tuples get their time. By default, from the clock.
    pub event_time: Option<EventTime>,
    /// Set if mistakes were already reported that make it pointless to build: checking passes over it, and
    /// over whatever depends on its fields.
    pub is_broken: bool,
}

impl ComponentDef {
    /// A component with nothing but its type and settings.
    pub fn new(name: &str, role: Role, kind: &str, settings: Settings) -> Self {
        Self {
            name: name.to_owned(),
            role,
            kind: kind.to_owned(),
            settings,
            parallelism: None,
            on: BTreeMap::new(),
            config: Vec::new(),
            inputs: Vec::new(),
            tick: None,
            event_time: None,
            is_broken: false,
        }
    }
}

/// A bolt's subscription to a stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputDef {
    /// The dotted path at which its mistakes are reported: `input`, `input.1` or `left`.
    pub key: String,
    /// The component that emits the stream.
    pub from: String,
    /// The stream's name.
    pub stream: String,
    /// By default, by the bolt's key if it has one, and else wherever is cheapest.
    pub grouping: Option<Grouping>,
}

impl InputDef {
    /// The default stream of `from`, with no stated grouping.
    pub fn new(from: &str) -> Self {
        Self {
            key: "input".to_owned(),
            from: from.to_owned(),
            stream: DEFAULT_STREAM.to_owned(),
            grouping: None,
        }
    }
}

/// How a spout's tuples get their event time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventTime {
    /// Gives a timestamp or epoch milliseconds.
    pub expression: String,
    /// How far a tuple may lag behind the latest of its partition without being late.
    pub max_delay: Duration,
    /// After a live input has been quiet for this long, it stops holding the watermark back, and its own
    /// watermark follows the clock.
    pub idle_timeout: Duration,
}

impl EventTime {
    /// With no delay allowed, and 30 s until an input is idle.
    pub fn new(expression: &str) -> Self {
        Self {
            expression: expression.to_owned(),
            max_delay: Duration::ZERO,
            idle_timeout: Duration::from_secs(30),
        }
    }
}
