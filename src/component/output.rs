//! A bolt's collector.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{AnchoredEmit, Anchors, Emits, Held, HeldId, LATE_STREAM, Settlements, TaskId, Tuple};
use crate::tuple::{Batch, Column, NO_ROW, ToValue, Values};

/// After this many tuples, a call that cannot be undone sends them on.
const SPILL_ROWS: usize = 4096;

/// Where a bolt emits.
///
/// Within `execute`, emits are anchored to the tuple at hand. If the call fails, they are taken back.
/// Emitting the wrong number of values, or on an undeclared stream, stops the topology.
pub struct Output<'a> {
    pub(crate) emits: &'a mut Emits,
    pub(crate) settlements: &'a Arc<Settlements>,
    /// The row that `execute` has been given, or `NO_ROW`.
    pub(crate) row: u32,
    /// The time of emits, in a call that has no input.
    pub(crate) time: Option<i64>,
    pub(crate) watermark: i64,
    pub(crate) holds: Vec<(u32, HeldId)>,
    /// Each with the row that was being executed.
    pub(crate) anchored: Vec<(u32, AnchoredEmit)>,
    pub(crate) spill: Option<&'a mut dyn FnMut(&mut Emits)>,
}

impl<'a> Output<'a> {
    pub(crate) fn new(
        emits: &'a mut Emits,
        settlements: &'a Arc<Settlements>,
        watermark: i64,
        time: Option<i64>,
    ) -> Self {
        emits.begin();
        Self {
            emits,
            settlements,
            row: NO_ROW,
            time,
            watermark,
            holds: Vec::new(),
            anchored: Vec::new(),
            spill: None,
        }
    }

    /// Emits on the default stream: `out.emit((word, 1))`, `out.emit([word])` or `out.emit(tuple)`.
    #[inline(always)]
    pub fn emit(&mut self, values: impl Values) {
        let rows = self.emits.push(self.emits.default_stream, values, self.row, None, self.time);
        self.spill_at(rows);
    }

    #[inline(always)]
    fn spill_at(&mut self, rows: usize) {
        if let Some(spill) = &mut self.spill
            && rows >= SPILL_ROWS
        {
            spill(self.emits);
        }
    }

    /// Starts an emit on a named stream.
    #[inline]
    pub fn to(&mut self, stream: &str) -> Emit<'_, 'a> {
        Emit {
            stream: self.emits.resolve(stream),
            row: self.row,
            target: None,
            time: self.time,
            held: SmallVec::new(),
            out: self,
        }
    }

    /// Starts an emit on the default stream, to give it other anchors or a task.
    #[inline]
    pub fn with(&mut self) -> Emit<'_, 'a> {
        Emit {
            stream: self.emits.default_stream,
            row: self.row,
            target: None,
            time: self.time,
            held: SmallVec::new(),
            out: self,
        }
    }

    /// Takes over the duty to settle `tuple`, which returning `Ok` then no longer acks.
    ///
    /// Under exactly-once, a held tuple is saved in checkpoints and executed again on restore, and the
    /// emits anchored to it wait for its ack. So write managed state when you ack it, not when you hold it.
    pub fn hold(&mut self, tuple: Tuple<'_>) -> Held {
        let held = Held::new(self.settlements);
        self.holds.push((tuple.index() as u32, held.id));
        held
    }

    /// Puts a tuple that can never work on the `errors` stream, without failing the call.
    pub fn reject(&mut self, tuple: Tuple<'_>, cause: impl fmt::Display) {
        let origin = tuple.batch().lineage.ancestry(tuple.index()).origin;
        self.emits.push_error(
            tuple.to_map(),
            &cause.to_string(),
            origin.as_ref(),
            tuple.index() as u32,
            None,
        );
    }

    /// Puts something other than an input tuple on the `errors` stream, such as a total that overflowed.
    pub fn reject_record(&mut self, record: impl ToValue, cause: impl fmt::Display) {
        self.emits.push_error(record, &cause.to_string(), None, self.row, self.time);
    }

    /// Passes on a tuple whose window has closed: to the `late` stream if that is taken, else to `errors`.
    pub fn late(&mut self, tuple: Tuple<'_>) {
        if self.is_subscribed(LATE_STREAM) {
            self.to(LATE_STREAM).anchored_to(tuple).emit(tuple);
        } else {
            self.reject(tuple, "late: its window had already closed; a larger `max_delay` waits longer");
        }
    }

    /// Whether any bolt takes the stream. Emits on one that none takes are dropped.
    pub fn is_subscribed(&self, stream: &str) -> bool {
        self.emits.find(stream).is_some_and(|stream| self.emits.wiring(stream).is_subscribed)
    }

    /// No tuple with an earlier event time is still expected. It is `i64::MIN` at first, and `i64::MAX` while
    /// the last timers fire at the end of input.
    #[inline]
    pub fn watermark(&self) -> i64 {
        self.watermark
    }

    /// Sets the event time of the following emits, in a call that has no input to inherit it from.
    /// In `on_timer` it starts as the millisecond before the timer, and elsewhere as the watermark.
    pub fn set_time(&mut self, time: i64) {
        self.time = self.time.map(|_| time);
    }
}

/// An emit that is being put together. See [`Output::to`] and [`Output::with`].
#[must_use = "nothing is emitted until `emit` is called"]
pub struct Emit<'o, 'a> {
    out: &'o mut Output<'a>,
    stream: usize,
    row: u32,
    target: Option<TaskId>,
    time: Option<i64>,
    held: SmallVec<[HeldId; 1]>,
}

impl Emit<'_, '_> {
    /// Sends it to one task, of a bolt that takes the stream with the direct grouping.
    #[inline]
    pub fn direct(mut self, task: TaskId) -> Self {
        self.target = Some(task);
        self
    }

    /// Leaves it out of every tuple tree.
    #[inline]
    pub fn unanchored(mut self) -> Self {
        self.row = NO_ROW;
        self
    }

    /// Anchors it to a tuple of the batch at hand, within `execute_batch`.
    #[inline]
    pub fn anchored_to(mut self, tuple: Tuple<'_>) -> Self {
        self.row = tuple.index() as u32;
        self
    }

    /// Moves its event time forward to `time`, if it would be earlier. It applies to a single tuple, in a
    /// call that holds none.
    #[inline]
    pub fn not_before(mut self, time: i64) -> Self {
        self.time = self.time.max(Some(time));
        self
    }

    /// Anchors it to held tuples, in place of the tuple at hand. If it fails, all of their trees fail.
    ///
    /// Under exactly-once it leaves with the first ack among them; if a fail comes first, it is dropped
    /// and they are all retried.
    pub fn anchored<'h>(mut self, held: impl IntoIterator<Item = &'h Held>) -> Self {
        self.held.extend(held.into_iter().map(|held| held.id));
        self
    }

    /// Emits one tuple.
    #[inline]
    pub fn emit(self, values: impl Values) {
        let Self { out, stream, row, target, time, held } = self;
        if held.is_empty() {
            let rows = out.emits.push(stream, values, row, target, time);
            out.spill_at(rows);
        } else {
            out.anchored
                .push((out.row, AnchoredEmit { stream, values: values.to_values(), target, anchors: held }));
        }
    }

    /// Emits one tuple, and returns the tasks that get it, as Storm's `emit` does. This is far slower than
    /// [`emit`](Self::emit), and shuffles such tuples in turn and not by load. A custom grouping is asked through
    /// a second instance, so its answer holds only if it depends on nothing but the tuple.
    pub fn emit_routed(mut self, values: impl Values) -> Vec<TaskId> {
        let receivers = self.out.emits.route(self.stream, &values, &mut self.target);
        self.emit(values);
        receivers
    }

    /// Emits one tuple for each of the input's, anchored to it. Only within `execute_batch`.
    pub fn map(self, input: &Batch, columns: Vec<Column>) {
        self.out.emits.push_batch(self.stream, Batch::new(columns, input.len()), Anchors::Same, None);
    }

    /// Emits the input's tuples at `rows`, which ascend, unchanged. Only within `execute_batch`.
    pub fn pass(self, input: &Batch, rows: Vec<u32>) {
        let values = Batch::new(input.columns().to_vec(), input.len());
        if rows.len() == input.len() {
            self.out.emits.push_batch(self.stream, values, Anchors::Same, None);
        } else {
            self.out.emits.push_batch(self.stream, values.take(&rows), Anchors::Rows(rows), None);
        }
    }

    /// Emits columns, each row anchored to the input row that `anchors` names. Only within `execute_batch`.
    pub fn flat_map(self, columns: Vec<Column>, anchors: Vec<u32>) {
        self.out.emits.push_batch(
            self.stream,
            Batch::new(columns, anchors.len()),
            Anchors::Rows(anchors),
            None,
        );
    }

    /// Emits a batch whose tuples all have this emit's anchor: the tuple at hand, if there is one.
    pub fn batch(self, batch: Batch) {
        let anchors = Anchors::Rows(vec![self.row; batch.len()]);
        self.out.emits.push_batch(self.stream, batch, anchors, self.out.time);
        self.out.spill_at(SPILL_ROWS);
    }
}
