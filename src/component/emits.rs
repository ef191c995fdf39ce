//! What a task has emitted and the engine has not yet taken.
//!
//! An emit costs its values and one row number, its anchor; lineage is worked out later, a batch at a
//! time. Everything since [`Emits::begin`] can be taken back.

use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{DEFAULT_STREAM, Error, FIRST_TICKET, Forecast, HeldId, NO_TARGET, Stream, TaskId, list_of};
use crate::tuple::{Batch, BatchBuilder, Column, EmitError, NO_ROW, Origin, ToValue, Type, Value, Values};

/// A stream as the plan wired it.
#[derive(Clone, Debug)]
pub(crate) struct OutStream {
    pub stream: Stream,
    /// Whether a bolt of the user's takes it; the dead letters do not count.
    pub is_subscribed: bool,
    pub is_direct: bool,
}

/// The input row that each emitted row is anchored to.
#[derive(Debug)]
pub(crate) enum Anchors {
    /// The row of the same number.
    Same,
    Rows(Vec<u32>),
}

/// Consecutive emits on one stream.
#[derive(Debug)]
pub(crate) struct Piece {
    pub batch: Batch,
    pub anchors: Anchors,
    /// One for each row, if any has a task or a ticket.
    pub targets: Vec<TaskId>,
    /// One for each row that was emitted without an input at hand. With one, the least times of the first rows.
    pub times: Vec<i64>,
}

/// An emit that is anchored to held tuples.
#[derive(Debug)]
pub(crate) struct AnchoredEmit {
    pub stream: usize,
    pub values: Vec<Value>,
    pub target: Option<TaskId>,
    pub anchors: SmallVec<[HeldId; 1]>,
}

#[derive(Debug)]
struct Buffer {
    wiring: OutStream,
    builder: BatchBuilder,
    anchors: Vec<u32>,
    targets: Vec<TaskId>,
    times: Vec<i64>,
    pieces: Vec<Piece>,
    /// The last call that emitted here, and the pieces and rows that there were before it.
    mark: (u64, usize, usize),
}

impl Buffer {
    fn seal(&mut self) {
        if !self.builder.is_empty() {
            if !self.targets.is_empty() {
                self.targets.resize(self.anchors.len(), NO_TARGET);
            }
            let room = Vec::with_capacity(self.anchors.len());
            self.pieces.push(Piece {
                batch: self.builder.finish(),
                anchors: Anchors::Rows(mem::replace(&mut self.anchors, room)),
                targets: mem::take(&mut self.targets),
                times: mem::take(&mut self.times),
            });
        }
    }

    #[inline(always)]
    fn enter(&mut self, call: u64) {
        if self.mark.0 != call {
            self.mark = (call, self.pieces.len(), self.builder.len());
        }
    }

    fn take_back(&mut self) {
        let (_, pieces, mut rows) = self.mark;
        if self.pieces.len() > pieces {
            // The rows from before the call were sealed during it.
            self.pieces.truncate(pieces + usize::from(rows > 0));
            if let Some(Piece { batch, anchors: Anchors::Rows(anchors), targets, times }) =
                self.pieces.get_mut(pieces)
            {
                *batch = batch.slice(0, rows);
                anchors.truncate(rows);
                targets.truncate(rows);
                times.truncate(rows);
            }
            rows = 0;
        }
        self.builder.truncate(rows);
        self.anchors.truncate(rows);
        self.targets.truncate(rows);
        self.times.truncate(rows);
    }
}

#[derive(Debug)]
pub(crate) struct Emits {
    component: Arc<str>,
    /// The last is `errors`.
    buffers: Vec<Buffer>,
    pub(super) default_stream: usize,
    call: u64,
    /// The first misuse since `begin`, which fails the call.
    pub fault: Option<Error>,
    /// Without it, nobody receives anything.
    pub forecast: Option<Forecast>,
}

impl Emits {
    const NO_STREAM: usize = usize::MAX;

    pub fn new(component: &str, streams: &[OutStream]) -> Self {
        let buffer = |wiring: &OutStream| Buffer {
            wiring: wiring.clone(),
            builder: BatchBuilder::new(&wiring.stream.fields),
            anchors: Vec::new(),
            targets: Vec::new(),
            times: Vec::new(),
            pieces: Vec::new(),
            mark: (0, 0, 0),
        };
        let default_stream = streams.iter().position(|it| it.stream.name == DEFAULT_STREAM);
        Self {
            component: component.into(),
            buffers: streams.iter().map(buffer).collect(),
            default_stream: default_stream.unwrap_or(Self::NO_STREAM),
            call: 1,
            fault: None,
            forecast: None,
        }
    }

    /// Starts a call: what was emitted before it can no longer be taken back.
    #[inline(always)]
    pub fn begin(&mut self) {
        self.call += 1;
    }

    pub fn take_back(&mut self) {
        self.buffers.iter_mut().filter(|buffer| buffer.mark.0 == self.call).for_each(Buffer::take_back);
        self.begin();
    }

    pub fn errors_stream(&self) -> usize {
        self.buffers.len() - 1
    }

    pub fn stream_count(&self) -> usize {
        self.buffers.len()
    }

    pub fn wiring(&self, stream: usize) -> &OutStream {
        &self.buffers[stream].wiring
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.buffers.iter().position(|buffer| buffer.wiring.stream.name == name)
    }

    /// As `find`, but an undeclared stream is a fault.
    #[inline]
    pub(super) fn resolve(&mut self, name: &str) -> usize {
        self.find(name).unwrap_or_else(|| {
            self.undeclared(name);
            Self::NO_STREAM
        })
    }

    #[cold]
    fn undeclared(&mut self, name: &str) {
        let declared = list_of(self.buffers.iter().map(|buffer| buffer.wiring.stream.name.as_str()));
        self.fault.get_or_insert(Error::fatal(format!(
            "an emit on the stream `{name}`, but only {declared} are declared"
        )));
    }

    #[cold]
    fn refuse(&mut self, error: &EmitError) {
        self.fault.get_or_insert(match error {
            EmitError::Count { .. } => Error::fatal(error),
            EmitError::Type { .. } => Error::reject(error),
        });
    }

    #[cold]
    fn wrong_directness(&mut self, stream: usize) {
        let OutStream { stream, is_direct, .. } = self.wiring(stream);
        let message = match is_direct {
            true => {
                format!("the stream `{}` has a direct grouping, so each emit must name a task", stream.name)
            }
            false => format!("a direct emit on the stream `{}`, whose grouping is not direct", stream.name),
        };
        self.fault.get_or_insert(Error::fatal(message));
    }

    /// Appends a tuple, and returns how many the stream's open piece has.
    #[inline(always)]
    pub fn push(
        &mut self,
        stream: usize,
        values: impl Values,
        anchor: u32,
        target: Option<TaskId>,
        time: Option<i64>,
    ) -> usize {
        let Some(buffer) = self.buffers.get_mut(stream) else {
            self.undeclared(DEFAULT_STREAM);
            return 0;
        };
        if buffer.wiring.is_direct != target.is_some_and(|it| it < FIRST_TICKET)
            && buffer.wiring.is_subscribed
        {
            self.wrong_directness(stream);
            return 0;
        }
        buffer.enter(self.call);
        if let Err(error) = buffer.builder.push(values) {
            self.refuse(&error);
            return 0;
        }
        buffer.anchors.push(anchor);
        if let Some(target) = target {
            buffer.targets.resize(buffer.anchors.len() - 1, NO_TARGET);
            buffer.targets.push(target);
        }
        if let Some(time) = time {
            buffer.times.resize(buffer.anchors.len() - 1, i64::MIN);
            buffer.times.push(time);
        }
        buffer.anchors.len()
    }

    /// Settles the route of a tuple that is about to be pushed: gives it a ticket unless it has a task, and
    /// returns its receivers.
    pub(super) fn route(
        &mut self,
        stream: usize,
        values: impl Values,
        target: &mut Option<TaskId>,
    ) -> Vec<TaskId> {
        let wiring = self.buffers.get(stream).map(|buffer| &buffer.wiring);
        let (Some(wiring), Some(forecast), None) =
            (wiring.filter(|it| it.is_subscribed), &mut self.forecast, *target)
        else {
            return target.iter().copied().collect();
        };
        let mut tuple = BatchBuilder::new(&wiring.stream.fields);
        if tuple.push(values).is_err() {
            return Vec::new();
        }
        let (ticket, receivers) = forecast.route(stream, &tuple.finish());
        *target = Some(ticket);
        receivers
    }

    /// Appends whole columns, after giving each its field's type.
    pub fn push_batch(&mut self, stream: usize, batch: Batch, anchors: Anchors, time: Option<i64>) {
        let Some(buffer) = self.buffers.get_mut(stream) else { return self.undeclared(DEFAULT_STREAM) };
        if buffer.wiring.is_direct {
            return self.wrong_directness(stream);
        }
        let fields = &buffer.wiring.stream.fields;
        if batch.columns().len() != fields.len() {
            let error = EmitError::Count { found: batch.columns().len(), fields: fields.clone() };
            return self.refuse(&error);
        }
        let typed = batch.columns().iter().zip(fields.iter()).map(|(column, field)| match field.ty {
            Type::Any => Ok(column.clone()),
            ty => {
                column.to_type(ty).map_err(|mismatch| EmitError::Type { field: field.name.clone(), mismatch })
            }
        });
        let mut typed = match typed.collect::<Result<Vec<Column>, _>>() {
            Ok(_) if batch.is_empty() => return,
            Ok(columns) => Batch::new(columns, batch.len()),
            Err(error) => return self.refuse(&error),
        };
        typed.lineage = batch.lineage;
        buffer.enter(self.call);
        buffer.seal();
        let times = time.map(|time| vec![time; typed.len()]).unwrap_or_default();
        buffer.pieces.push(Piece { batch: typed, anchors, targets: Vec::new(), times });
    }

    /// Appends a tuple to the `errors` stream.
    pub fn push_error(
        &mut self,
        record: impl ToValue,
        cause: &str,
        origin: Option<&Origin>,
        anchor: u32,
        time: Option<i64>,
    ) {
        let component = self.component.clone();
        let values = (&*component, cause, record, origin.map(|it| &*it.source), origin.map(|it| it.position));
        self.push(self.errors_stream(), values, anchor, None, time);
    }

    /// Appends a tuple without anchor or time: the caller sets the lineage of the piece.
    pub fn push_bare(&mut self, stream: usize, values: impl Values, target: Option<TaskId>) -> usize {
        self.push(stream, values, NO_ROW, target, None)
    }

    /// The bytes in open pieces.
    pub fn size(&self) -> usize {
        self.buffers.iter().map(|buffer| buffer.builder.size()).sum()
    }

    /// Gives up everything on a stream.
    pub fn take(&mut self, stream: usize) -> Vec<Piece> {
        self.begin();
        self.buffers[stream].seal();
        mem::take(&mut self.buffers[stream].pieces)
    }
}
