//! What tasks count, for `status` and the progress bar.

use std::ops::AddAssign;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Tuples, counted since a fresh start: the counts are checkpointed, so a rollback counts nothing twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// On all streams but `errors`.
    pub emitted: u64,
    /// For a spout, emits that were fully processed; for a bolt, inputs that it is done with.
    pub acked: u64,
    /// Attempts that failed.
    pub failed: u64,
    /// Records on its `errors` stream that nobody took.
    pub dead_letters: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.emitted += other.emitted;
        self.acked += other.acked;
        self.failed += other.failed;
        self.dead_letters += other.dead_letters;
    }
}

/// A component's tasks, as far as they are in one worker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComponentStatus {
    /// The component's name.
    pub name: String,
    /// Summed over the tasks.
    pub counts: Counts,
    /// How much of how much a spout has read, if it says.
    pub progress: Option<(u64, u64)>,
    /// The outage that a task is waiting out.
    pub outage: Option<String>,
    /// Whether any of a spout's tasks is activated.
    pub is_active: bool,
    /// When the call that one task is in began.
    #[serde(skip)]
    pub(super) call_started: Option<Instant>,
}

impl ComponentStatus {
    /// Adds the status of further tasks.
    pub fn merge(&mut self, other: &Self) {
        self.counts += other.counts;
        self.is_active |= other.is_active;
        self.progress = self.progress.into_iter().chain(other.progress).reduce(|a, b| (a.0 + b.0, a.1 + b.1));
        self.outage = self.outage.take().or_else(|| other.outage.clone());
    }
}

/// One task's status, which it updates once a batch.
pub type Meter = Mutex<ComponentStatus>;
