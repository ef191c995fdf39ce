//! A spout's collector.
//!
//! Emits go into a buffer behind an uncontended lock, so that another thread can send them on if the
//! spout then blocks.

use std::collections::HashMap;
use std::sync::Arc;
use std::{fmt, mem};

use parking_lot::Mutex;

use super::{Anchors, Emits, MessageId, OutStream, TaskId};
use crate::tuple::{Batch, NO_ROW, Origin, Origins, ToValue, Values};

/// A file, a topic's partition or another part of the input with an order, and a watermark, of its own.
pub type Partition = u64;

/// A call to `fill` ends at about this many bytes, so that a batch stays in the processor's cache.
const FULL_BYTES: usize = 256 << 10;

/// A single call that has emitted this many bytes, or this many batches, waits until they have been taken.
const MOST_BYTES: usize = 16 << 20;
const MOST_BATCHES: usize = 64;

/// What a spout did, in order.
#[derive(Debug)]
pub(crate) enum SpoutEvent {
    /// `ids` is empty if no row has one.
    Rows {
        stream: usize,
        batch: Batch,
        ids: Vec<Option<MessageId>>,
        targets: Vec<TaskId>,
    },
    /// The following rows are from this partition.
    Enter(Partition),
    Open(Partition),
    Close(Partition),
}

#[derive(Debug)]
pub(crate) struct SpoutBuffer {
    pub emits: Emits,
    ids: Vec<Vec<Option<MessageId>>>,
    events: Vec<SpoutEvent>,
    pub is_abandoned: bool,
}

impl SpoutBuffer {
    fn seal(&mut self) {
        for stream in 0..self.emits.stream_count() {
            for piece in self.emits.take(stream) {
                let mut ids = mem::take(&mut self.ids[stream]);
                if !ids.is_empty() {
                    ids.resize(piece.batch.len(), None);
                }
                self.events.push(SpoutEvent::Rows {
                    stream,
                    batch: piece.batch,
                    ids,
                    targets: piece.targets,
                });
            }
        }
    }

    pub fn take(&mut self) -> Vec<SpoutEvent> {
        self.seal();
        mem::take(&mut self.events)
    }
}

/// Where a spout emits.
#[derive(Debug)]
pub struct SpoutOutput {
    pub(crate) buffer: Arc<Mutex<SpoutBuffer>>,
    default_stream: usize,
    /// Tuples and other steps since the engine last reset it.
    pub(crate) emitted: usize,
    pub(crate) room: usize,
    pub(crate) awaits_checkpoint: bool,
    pub(crate) progress: Option<(u64, u64)>,
    pub(crate) watermarks: Arc<Mutex<HashMap<Partition, i64>>>,
}

impl SpoutOutput {
    pub(crate) fn new(component: &str, streams: &[OutStream]) -> Self {
        let emits = Emits::new(component, streams);
        let default_stream = emits.default_stream;
        let buffer = SpoutBuffer {
            emits,
            ids: vec![Vec::new(); streams.len()],
            events: Vec::new(),
            is_abandoned: false,
        };
        let buffer = Arc::new(Mutex::new(buffer));
        Self {
            buffer,
            default_stream,
            emitted: 0,
            room: 1,
            awaits_checkpoint: false,
            progress: None,
            watermarks: Arc::default(),
        }
    }

    /// Emits on the default stream, and asks for no verdict.
    #[inline(always)]
    pub fn emit(&mut self, values: impl Values) {
        self.with().emit(values);
    }

    /// Emits on the default stream. The spout hears exactly one `ack` or `fail` for it.
    #[inline(always)]
    pub fn emit_with_id(&mut self, id: MessageId, values: impl Values) {
        self.with().id(id).emit(values);
    }

    /// Starts an emit on a named stream.
    pub fn to(&mut self, stream: &str) -> SpoutEmit<'_> {
        let stream = self.buffer.lock().emits.resolve(stream);
        SpoutEmit { out: self, stream, id: None, target: None }
    }

    /// Starts an emit on the default stream.
    #[inline(always)]
    pub fn with(&mut self) -> SpoutEmit<'_> {
        SpoutEmit { stream: self.default_stream, id: None, target: None, out: self }
    }

    /// Puts a record that cannot be read on the `errors` stream.
    pub fn reject(&mut self, record: impl ToValue, origin: Option<&Origin>, cause: impl fmt::Display) {
        self.emitted += 1;
        self.buffer.lock().emits.push_error(record, &cause.to_string(), origin, NO_ROW, None);
    }

    /// About how many tuples this call should emit at most: few while the bolts are slow.
    pub fn room(&self) -> usize {
        self.room.saturating_sub(self.emitted).max(1)
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        // The size is looked at after 1, 2, 4... tuples and then every 64, in case they are large.
        let is_time_to_look = self.emitted.is_power_of_two() || self.emitted.is_multiple_of(64);
        self.emitted >= self.room || is_time_to_look && self.buffer.lock().emits.size() >= FULL_BYTES
    }

    /// Reports how much of this task's input has been read, in any unit, for the progress bar. It also tells
    /// the engine that the call did some work, even if it emitted nothing.
    pub fn progress(&mut self, done: u64, total: u64) {
        self.emitted += usize::from(self.progress != Some((done, total)));
        self.progress = Some((done, total));
    }

    /// States that someone waits for [`Spout::committed`](super::Spout::committed), so that the next checkpoint
    /// comes early once this task has nothing else to do.
    #[inline]
    pub fn await_checkpoint(&mut self) {
        self.awaits_checkpoint = true;
    }

    /// Declares a partition, which holds the watermark back until it has been read from or closed. Declare all
    /// that are known before emitting from any. A spout that declares none is one partition.
    pub fn open_partition(&mut self, partition: Partition) {
        self.note(SpoutEvent::Open(partition));
    }

    /// States that the following emits are from this partition.
    pub fn enter_partition(&mut self, partition: Partition) {
        self.note(SpoutEvent::Enter(partition));
    }

    /// States that this task will emit nothing more from the partition.
    pub fn close_partition(&mut self, partition: Partition) {
        self.note(SpoutEvent::Close(partition));
    }

    /// The latest event time among the partition's tuples that have been sent. Reading next from the
    /// partition that lags most keeps few windows open.
    pub fn latest_time(&self, partition: Partition) -> Option<i64> {
        self.watermarks.lock().get(&partition).copied().filter(|&time| time != i64::MIN)
    }

    /// Backpressure for a spout that emits its whole input in one call.
    #[cold]
    fn wait_for_room(&self) {
        let is_over = |buffer: &SpoutBuffer| {
            let batches =
                buffer.events.iter().filter(|event| matches!(event, SpoutEvent::Rows { .. })).count();
            !buffer.is_abandoned && (buffer.emits.size() > MOST_BYTES || batches > MOST_BATCHES)
        };
        while is_over(&self.buffer.lock()) {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }

    fn note(&mut self, event: SpoutEvent) {
        let mut buffer = self.buffer.lock();
        buffer.seal();
        buffer.events.push(event);
    }
}

/// A spout's emit that is being put together. See [`SpoutOutput::to`] and [`SpoutOutput::with`].
#[must_use = "nothing is emitted until `emit` is called"]
#[derive(Debug)]
pub struct SpoutEmit<'a> {
    out: &'a mut SpoutOutput,
    stream: usize,
    id: Option<MessageId>,
    target: Option<TaskId>,
}

impl SpoutEmit<'_> {
    /// Asks for a verdict.
    #[inline(always)]
    pub fn id(mut self, id: MessageId) -> Self {
        self.id = Some(id);
        self
    }

    /// Sends it to one task, of a bolt that takes the stream with the direct grouping.
    pub fn direct(mut self, task: TaskId) -> Self {
        self.target = Some(task);
        self
    }

    /// Emits one tuple.
    #[inline(always)]
    pub fn emit(self, values: impl Values) {
        self.out.emitted += 1;
        if self.out.emitted.is_multiple_of(1024) {
            self.out.wait_for_room();
        }
        let buffer = &mut *self.out.buffer.lock();
        let rows = buffer.emits.push_bare(self.stream, values, self.target);
        if let Some(id) = self.id
            && rows > 0
        {
            let ids = &mut buffer.ids[self.stream];
            if ids.len() + 1 < rows {
                ids.resize(rows - 1, None);
            }
            ids.push(Some(id));
        }
    }

    /// Emits one tuple, and returns the tasks that get it. See [`Emit::emit_routed`](super::Emit::emit_routed).
    pub fn emit_routed(mut self, values: impl Values) -> Vec<TaskId> {
        let receivers = self.out.buffer.lock().emits.route(self.stream, &values, &mut self.target);
        self.emit(values);
        receivers
    }

    /// Emits whole columns, without message ids, and ends the engine's round of `next_tuple` calls.
    pub fn batch(self, mut batch: Batch, origins: Option<Origins>) {
        assert!(
            origins.as_ref().is_none_or(|it| it.positions.len() == batch.len()),
            "one origin for each tuple"
        );
        self.out.wait_for_room();
        self.out.emitted = (self.out.emitted + batch.len()).max(self.out.room);
        batch.lineage = crate::tuple::Lineage { origins, ..Default::default() };
        let buffer = &mut *self.out.buffer.lock();
        buffer.seal();
        buffer.emits.push_batch(self.stream, batch, Anchors::Same, None);
        buffer.seal();
    }
}
