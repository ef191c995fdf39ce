//! Bolt and sink tasks. Each owns the tasks that are chained behind it, so a chain is a tree of plain calls.

mod bolt;
mod execute;
mod holds;
mod identity;
mod outbox;
mod outlet;
mod sink;
mod survivors;

use std::time::Instant;

pub use bolt::BoltTask;
pub use identity::{Identity, Seat};
pub use outbox::Outbox;
pub use outlet::Outlet;
pub use sink::SinkTask;
pub use survivors::{Survivor, Survivors, TaskWaker};

use super::checkpoint::Taken;
use super::env::{Env, Step};
use super::flow::Watermark;
use crate::component::{Instance, TaskId};
use crate::tuple::Batch;

/// Which of a task's inputs tuples arrive on, and from which task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    pub input: usize,
    pub task: TaskId,
}

/// Each method does its part and then calls the same method of the tasks behind it.
pub trait Task: Send {
    /// Restores and prepares. Tasks behind it go first, since it may emit.
    fn open(&mut self, env: &mut Env) -> Step;

    fn receive(&mut self, batch: &Batch, sender: Sender, env: &mut Env) -> Step;

    fn advance(&mut self, watermark: Watermark, env: &mut Env) -> Step;

    /// Does whatever is due without input, and tells when something next is.
    fn service(&mut self, env: &mut Env) -> Step<Option<Instant>>;

    fn barrier(&mut self, checkpoint: u64, taken: &mut Vec<Taken>, env: &mut Env) -> Step;

    fn commit(&mut self, checkpoint: u64, env: &mut Env) -> Step;

    /// Returns only when every tuple is settled, so that no barrier can come between the end and its effects.
    fn end(&mut self, is_fresh: bool, env: &mut Env) -> Step;

    /// Closes the component, or leaves it with `survivors` if it can outlive a rollback.
    fn close(self: Box<Self>, survivors: &mut Survivors);
}

/// Builds the task of a node, and those behind it.
pub fn build(node: usize, seat: &mut Seat<'_>) -> Step<Box<dyn Task>> {
    let (identity, instance) = Identity::take_seat(node, seat)?;
    let outlet = Outlet::new(&identity, seat)?;
    Ok(match instance {
        Instance::Bolt(bolt) => Box::new(BoltTask::new(identity, bolt, outlet, seat.env)),
        Instance::Sink(sink) => Box::new(SinkTask::new(identity, sink, outlet, seat.env)),
        Instance::Spout(_) => unreachable!("a spout has no input"),
    })
}
