//! What executors, the coordinator and workers tell each other. None of it queues behind data.

use serde::{Deserialize, Serialize};

use super::checkpoint::Part;
use super::trees::Acks;

/// From the coordinator to every executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Spouts start this checkpoint.
    Barrier(u64),
    /// This checkpoint counts.
    Commit(u64),
    /// Spouts wait, or go on, for the sake of a sink with too much unpublished output.
    Throttle(bool),
    /// Spouts are activated or deactivated.
    Activate(bool),
    /// Spouts stop for good and wait for their open trees. Unless it can be resumed, that ends the input.
    Stop { can_resume: bool },
    /// Executors close their components and exit.
    Shutdown { has_finished: bool },
}

/// How soon a change should be checkpointed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Urgency {
    /// At the next interval.
    Routine,
    /// As soon as is cheap: a spout has nothing to do but wait for it.
    Awaited,
    /// At once, and spouts wait if it cannot: a sink is over its budget.
    Overdue,
}

/// To the coordinator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// An executor has changes that came after this barrier.
    Changed { after: u64, urgency: Urgency },
    /// A worker's snapshots are durable.
    Stored(Part),
    /// The manifest is durable.
    Committed(u64),
    /// A spout's executor has stopped, and has no open trees.
    Drained { executor: usize },
    /// An executor has passed on the end of input.
    Ended { executor: usize },
    /// Someone wants the spouts activated or deactivated.
    Activate(bool),
    /// Someone wants the topology drained and stopped.
    Stop,
}

/// A message from one worker to another. Those between two workers must arrive in order, or the attempt fail.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note(pub(super) Letter);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Letter {
    Acks { executor: usize, acks: Acks },
    Order(Order),
    Report(Report),
}

/// An executor's mail.
#[derive(Debug)]
pub enum Mail {
    Acks(Acks),
    Order(Order),
}
