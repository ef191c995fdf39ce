//! Feeding a topology from the Rust program that runs it.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::component::{Context, Guarantee, Local, Next, Position, Result, Spec, Spout, SpoutOutput};
use crate::tuple::{BatchBuilder, EmitError, Field, Type, Values};

/// About as many as wait for a running topology.
const QUEUED_TUPLES: usize = 4096;

struct Queue {
    tuples: BatchBuilder,
    /// Those that are open.
    tasks: Vec<Waker>,
    has_ended: bool,
    has_closed: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    has_room: Condvar,
}

/// Why a tuple was not fed.
#[derive(Debug, thiserror::Error)]
pub enum FeedError {
    /// It does not fit the fields.
    #[error(transparent)]
    Unfit(Box<EmitError>),
    /// Nothing takes tuples any more.
    #[error("the topology has ended")]
    Ended,
}

/// Pushes tuples into a topology on a [`LocalCluster`](crate::engine::LocalCluster).
///
/// Clones feed the same spout, whose input ends when the last of them is dropped. To have everything processed,
/// drop them and wait for the topology: a stop leaves behind what is still queued.
///
/// ```
/// use streamd::prelude::*;
///
/// let (spout, feeder) = Feeder::new(["id", "count"]);
/// let mut topology = TopologyBuilder::new("pairs");
/// topology.spout("pairs", spout);
/// topology.builtin_bolt("print", "stdout").input("pairs");
///
/// let running = LocalCluster::new().start(&topology)?;
/// feeder.feed((7, 3))?;
/// drop(feeder);
/// assert_eq!(running.wait()?.counts("pairs").emitted, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Feeder(Arc<Handle>);

struct Handle(Local<Shared>);

/// The spout that a [`Feeder`] feeds.
#[derive(Serialize, Deserialize)]
pub struct FeederSpout {
    fields: Vec<String>,
    shared: Local<Shared>,
}

impl Feeder {
    /// A spout with these fields, each as `name` or `name:type`, and the handle that feeds it.
    pub fn new(fields: impl IntoIterator<Item: Into<String>>) -> (FeederSpout, Self) {
        let fields: Vec<String> = fields.into_iter().map(Into::into).collect();
        // A mistake in a field is reported with the topology's others.
        let parse = |text: &String| Field::parse(text, Type::Any).unwrap_or(Field::new(text, Type::Any));
        let tuples = BatchBuilder::new(&fields.iter().map(parse).collect());
        let queue = Mutex::new(Queue { tuples, tasks: Vec::new(), has_ended: false, has_closed: false });
        let shared = Local::new(Shared { queue, has_room: Condvar::new() });
        (FeederSpout { fields, shared: shared.clone() }, Self(Arc::new(Handle(shared))))
    }

    /// Adds a tuple. Waits while the topology is behind; before it has started, tuples queue up without limit.
    pub fn feed(&self, values: impl Values) -> Result<(), FeedError> {
        let Shared { queue, has_room } = &*self.0.0;
        let mut queue = queue.lock();
        has_room.wait_while(&mut queue, |it| it.tuples.len() >= QUEUED_TUPLES && !it.tasks.is_empty());
        if queue.has_closed {
            return Err(FeedError::Ended);
        }
        queue.tuples.push(values).map_err(FeedError::Unfit)?;
        if queue.tuples.len() == 1 {
            queue.tasks.iter().for_each(Waker::wake_by_ref);
        }
        Ok(())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        queue.has_ended = true;
        queue.tasks.iter().for_each(Waker::wake_by_ref);
    }
}

impl Spout for FeederSpout {
    fn declare(&self, spec: &mut Spec<'_>) {
        // As `stdin`, it claims to rewind so that the engine retries what fails.
        spec.fields(&self.fields).rewindable();
        spec.gives_only(Guarantee::AtMostOnce, "what a program has fed is not fed again after a crash");
    }

    fn open(&mut self, context: &Context) -> Result {
        let mut queue = self.shared.queue.lock();
        queue.tasks.push(context.waker());
        queue.has_closed = false;
        Ok(())
    }

    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let mut queue = self.shared.queue.lock();
        if queue.tuples.is_empty() {
            return Ok(if queue.has_ended { Next::Done } else { Next::Idle });
        }
        out.with().batch(queue.tuples.finish(), None);
        self.shared.has_room.notify_all();
        Ok(Next::More)
    }

    fn position(&mut self) -> Result<Position> {
        Position::of(&())
    }

    fn close(&mut self) {
        let mut queue = self.shared.queue.lock();
        queue.tasks.clear();
        queue.has_closed = true;
        self.shared.has_room.notify_all();
    }
}
