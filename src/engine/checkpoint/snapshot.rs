//! What a task saves as a barrier passes.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Layers;
use crate::component::{ParcelId, Position, TaskId};
use crate::engine::counters::Counts;
use crate::tuple::{Batch, Fields, WireBuffer};

/// Everything but keyed state. Stored with its field names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskSnapshot {
    pub component: String,
    pub is_combiner: bool,
    pub index: usize,
    pub counts: Counts,
    /// For a keyed bolt, what its state means.
    pub shape: Option<String>,
    pub position: Option<Position>,
    /// It has reached the end of input, and has had no tuple since.
    pub has_ended: bool,
    /// Its `finish` has emitted, at any time.
    pub has_emitted_totals: bool,
    pub watermark: Option<i64>,
    /// Tuples that are held, waiting for a retry or in an open tree, and are run again on restore.
    pub rows: Vec<SavedRows>,
    pub parcel: Option<(ParcelId, ByteBuf)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedRows {
    /// The component that emitted them, and its stream.
    pub from: (String, String),
    pub fields: Fields,
    /// For a bolt, the input that they came in on.
    pub input: usize,
    pub task: TaskId,
    pub targets: Vec<TaskId>,
    pub failures: u32,
    pub archive: ByteBuf,
}

impl SavedRows {
    /// Tuple trees do not outlive the attempt, so they are left out.
    pub fn archive(mut batch: Batch) -> ByteBuf {
        batch.lineage.roots = None;
        ByteBuf::from(batch.to_wire().to_vec())
    }

    pub fn batch(&self) -> Result<Batch, String> {
        let mut buffer = WireBuffer::with_capacity(self.archive.len());
        buffer.extend_from_slice(&self.archive);
        Batch::from_wire(buffer).map_err(|error| error.to_string())
    }
}

/// The key groups that have changed, and the task's record of where they all are, which the writer updates.
#[derive(Debug)]
pub struct StateDelta {
    pub bytes: Vec<u8>,
    pub changed: Vec<(usize, Range<usize>)>,
    pub layers: Arc<Mutex<Layers>>,
    pub cost: Duration,
}

#[derive(Debug)]
pub struct Taken {
    pub snapshot: TaskSnapshot,
    pub state: Option<StateDelta>,
}
