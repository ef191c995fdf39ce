//! Topologies in the replicated state: what was submitted, where it runs, and its last checkpoint.
//!
//! A topology runs as a series of attempts. Each has a number that is never used again, and whatever a worker
//! reports or commits under any other than the current one is refused. So from the entry that assigns an attempt
//! until all of its workers have started, the checkpoint that they restore cannot change.

mod lifecycle;
mod submission;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) use self::lifecycle::apply;
pub use self::lifecycle::{Action, Event, MAX_CRASHES};
pub use self::submission::{ChainOutline, Definition, Outline, Submission};
use crate::engine::{Counts, Manifest};
use crate::net::NodeId;
use crate::store::BlobId;

/// Rises throughout the cluster, with every submission and every attempt.
pub type AttemptNumber = u64;

/// All that the cluster knows of one topology.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// What was last submitted under its name.
    pub submission: Arc<Submission>,
    /// The number that this submission drew.
    pub submitted: AttemptNumber,
    /// That of the latest attempt, or else of the submission.
    pub attempt: AttemptNumber,
    /// Rises with every change but a checkpoint.
    pub revision: u64,
    /// Whether it should run.
    pub phase: Phase,
    /// Whether its spouts should emit.
    pub is_active: bool,
    /// Whether all its components have been open at once, since it was submitted.
    pub has_run: bool,
    /// Where the latest attempt was placed.
    pub layout: Layout,
    /// The attempt, while there is one.
    pub assignment: Option<Assignment>,
    /// The last committed checkpoint.
    pub manifest: Arc<Manifest>,
    /// The checkpoint that this submission started from, unless it started afresh.
    pub resumed_from: Option<u64>,
    /// By component, after a drain or the end of input. Otherwise the checkpoint has the counts.
    pub final_counts: Option<BTreeMap<String, Counts>>,
    /// Where each of its local files is.
    pub homes: BTreeMap<PathBuf, Home>,
    /// What last cut an attempt short.
    pub setback: Option<Setback>,
    /// Attempts that were cut short since it last made progress.
    pub setbacks: u32,
    /// Those of them that its own code or process ended.
    pub crashes: u32,
    /// Why it cannot be placed, has failed, or was stopped without a drain.
    pub obstacle: Option<String>,
}

/// Whether a topology should run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// It should, until it is killed.
    Live,
    /// It was killed, and drains.
    Stopping,
    /// It was killed.
    Stopped,
    /// Its input has ended.
    Finished,
    /// It was given up on.
    Failed,
}

impl Phase {
    /// Whether it needs no workers.
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Live | Self::Stopping)
    }
}

/// Which executors share a worker, and where the workers are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The first hosts the checkpoint coordinator.
    pub workers: Vec<Slot>,
    /// For each of the plan's executors, an index into `workers`.
    pub placement: Vec<usize>,
}

/// A worker's place. Its process lives on from one attempt to the next for as long as this stays the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    /// Unique in the layout.
    pub id: usize,
    /// The node that runs it.
    pub node: NodeId,
}

/// How far the current attempt has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// In the order of [`Layout::workers`].
    pub workers: Vec<Standing>,
    /// Whether it is to commit and end, be it for good or so that its workers can move.
    pub is_draining: bool,
}

impl Assignment {
    /// Where each worker listens, once all do. That is when they start.
    pub fn addresses(&self) -> Option<Vec<String>> {
        self.workers.iter().map(|worker| Some(worker.process.as_ref()?.address.clone())).collect()
    }

    /// Whether every component is open.
    pub fn is_open(&self) -> bool {
        self.workers.iter().all(|worker| worker.is_open)
    }
}

/// How far one worker has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// Set once it has let go of any earlier attempt, and listens.
    pub process: Option<Process>,
    /// Whether its components are open.
    pub is_open: bool,
    /// Its counts by component, once it has drained or reached the end of input.
    pub final_counts: Option<BTreeMap<String, Counts>>,
}

/// A worker's process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// On its node's machine.
    pub pid: u32,
    /// Where other workers reach it, as `host:port`.
    pub address: String,
}

/// Why an attempt was cut short.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setback {
    /// The attempt.
    pub attempt: AttemptNumber,
    /// Whose fault it was.
    pub culprit: Culprit,
    /// In words.
    pub cause: String,
}

/// Whose fault a [`Setback`] was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Culprit {
    /// A component gave up, or could not be built.
    Task,
    /// A worker died or hung.
    Process,
    /// A node or the network failed. The topology is tried again for ever.
    Cluster,
}

/// Where a local file is. See [`Sight`](super::sight::Sight).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    /// The node that last used it. `None` for the machine that submitted the topology.
    pub node: Option<NodeId>,
    /// Whoever sees this folder on the way to the file sees the same file.
    pub folder: Option<u64>,
}

impl Record {
    /// The blobs that it needs to run, or to resume.
    pub fn blobs(&self) -> impl Iterator<Item = BlobId> {
        let Submission { definition, bundle, executable, .. } = &*self.submission;
        self.manifest.blobs().chain([*definition]).chain(*bundle).chain(executable.as_ref().map(|it| it.blob))
    }

    /// Whether the current attempt has a worker on `node`.
    pub fn runs_on(&self, node: NodeId) -> bool {
        self.assignment.is_some() && self.layout.workers.iter().any(|slot| slot.node == node)
    }
}
