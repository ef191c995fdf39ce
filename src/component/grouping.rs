//! How a stream's tuples are shared among a bolt's tasks.

use serde::{Deserialize, Serialize};

use super::{Settings, Tuple};

/// Storm's eight groupings, and custom ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grouping {
    /// To any task, by load.
    Shuffle,
    /// Tuples that agree in these fields go to the same task.
    Fields(Vec<String>),
    /// To every task.
    All,
    /// To the first task.
    Global,
    /// To the task that the emitter names.
    Direct,
    /// Wherever is cheapest: into the emitter's own thread if possible.
    None,
    /// As `Shuffle`, but within the emitter's worker if it has a task.
    LocalOrShuffle,
    /// Tuples that agree in these fields go to one of two tasks, whichever has had fewer.
    PartialKey(Vec<String>),
    /// A [`CustomGrouping`]: its registered name, and its settings.
    Custom(String, Settings),
}

impl Grouping {
    /// The name in a topology file.
    pub fn name(&self) -> &str {
        match self {
            Self::Shuffle => "shuffle",
            Self::Fields(_) => "fields",
            Self::All => "all",
            Self::Global => "global",
            Self::Direct => "direct",
            Self::None => "none",
            Self::LocalOrShuffle => "local-or-shuffle",
            Self::PartialKey(_) => "partial-key",
            Self::Custom(name, _) => name,
        }
    }
}

/// A grouping in Rust. Each emitting task has its own instance.
pub trait CustomGrouping: Send + 'static {
    /// Adds the receivers of `tuple` to `chosen`, as indexes below `tasks`. It may add none, or several.
    fn choose(&mut self, tuple: Tuple<'_>, tasks: usize, chosen: &mut Vec<usize>);
}
