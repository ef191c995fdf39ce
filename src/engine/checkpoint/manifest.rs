//! The list of a checkpoint's blobs, and the store that keeps both.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Layers;
use crate::engine::Counts;
use crate::store::BlobId;

/// Of the manifest and of everything that it names.
pub const FORMAT_VERSION: u32 = 1;

/// Where checkpoints go: a state directory, or the cluster. An error says what failed, and ends the attempt.
pub trait CheckpointStore: Send + Sync {
    /// Returns once the blob is durable.
    fn put(&self, bytes: Bytes) -> Result<BlobId, String>;

    /// Returns a blob whose checksum has been verified.
    fn get(&self, id: BlobId) -> Result<Bytes, String>;

    /// Makes this the checkpoint to restore, and returns once that is durable. An error may leave it unknown
    /// whether it was, so nothing is published or deleted on the strength of one.
    fn commit(&self, manifest: &Manifest) -> Result<(), String>;

    /// Whether a later run can go on from these checkpoints. If not, a stop is the end of input.
    fn can_resume(&self) -> bool {
        true
    }
}

/// One checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The stored format's version.
    pub version: u32,
    /// The topology's name.
    pub topology: String,
    /// Chosen at a fresh start, and kept through every resume.
    pub run: u64,
    /// Rises by one; zero is the fresh start.
    pub id: u64,
    /// Whether the input had ended.
    pub has_finished: bool,
    /// What each component had counted.
    pub counts: BTreeMap<String, Counts>,
    /// One blob of task snapshots from each worker.
    pub(super) tasks: Vec<BlobId>,
    /// Keyed state, by component.
    pub(super) state: BTreeMap<String, Layers>,
}

impl Manifest {
    /// The start of a new run.
    pub fn fresh(topology: &str) -> Self {
        Self {
            version: FORMAT_VERSION,
            topology: topology.to_owned(),
            run: rand::random(),
            id: 0,
            has_finished: false,
            counts: BTreeMap::new(),
            tasks: Vec::new(),
            state: BTreeMap::new(),
        }
    }

    /// Every blob that a restore needs.
    pub fn blobs(&self) -> impl Iterator<Item = BlobId> {
        self.tasks.iter().copied().chain(self.state.values().flat_map(Layers::blobs))
    }

    /// The blobs of one component's keyed state.
    pub fn state_blobs(&self, component: &str) -> impl Iterator<Item = BlobId> {
        self.state.get(component).into_iter().flat_map(Layers::blobs)
    }

    /// The components that have keyed state in it.
    pub fn stateful(&self) -> impl Iterator<Item = &str> {
        self.state.keys().map(String::as_str).filter(|name| self.state_blobs(name).next().is_some())
    }

    pub(in crate::engine) fn next(&self, parts: Vec<Part>, has_finished: bool) -> Self {
        let mut next = Self { run: self.run, id: self.id + 1, has_finished, ..Self::fresh(&self.topology) };
        for part in parts {
            next.tasks.push(part.tasks);
            for (component, counts) in part.counts {
                *next.counts.entry(component).or_default() += counts;
            }
            for (component, layers) in part.state {
                next.state.entry(component).or_default().extend(layers);
            }
        }
        next
    }
}

/// One worker's share of a checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub(super) checkpoint: u64,
    pub(super) tasks: BlobId,
    pub(super) state: Vec<(String, Layers)>,
    pub(super) counts: Vec<(String, Counts)>,
    pub(super) has_parcels: bool,
    /// The time that serializing and storing took, apart from sinks' work on their output.
    pub(super) cost: Duration,
}
