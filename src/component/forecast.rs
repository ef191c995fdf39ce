//! The engine's side of an emit that wants to know its receivers.

use std::fmt;

use super::TaskId;
use crate::tuple::Batch;

/// A row's target from here on is no task but a ticket, which makes the choices that groupings leave open.
pub(crate) const FIRST_TICKET: TaskId = 1 << 31;
/// The target of a row that has neither task nor ticket, among rows that have.
pub(crate) const NO_TARGET: TaskId = 0;

type Receivers = dyn FnMut(usize, &Batch, TaskId) -> Vec<TaskId> + Send;

/// Deals out tickets, and knows where a tuple with a ticket goes.
pub(crate) struct Forecast {
    receivers: Box<Receivers>,
    first_turn: TaskId,
    /// For each stream, so that each one's tickets go round all of its receivers.
    turns: Vec<TaskId>,
}

impl Forecast {
    /// `receivers` is given a stream, a batch of one tuple, and its ticket.
    pub fn new(
        first_turn: usize,
        receivers: impl FnMut(usize, &Batch, TaskId) -> Vec<TaskId> + Send + 'static,
    ) -> Self {
        Self { receivers: Box::new(receivers), first_turn: first_turn as TaskId, turns: Vec::new() }
    }

    /// The ticket that the tuple must travel with, and the tasks that it then reaches.
    pub fn route(&mut self, stream: usize, tuple: &Batch) -> (TaskId, Vec<TaskId>) {
        self.turns.resize(self.turns.len().max(stream + 1), self.first_turn);
        let ticket = FIRST_TICKET | self.turns[stream];
        self.turns[stream] = self.turns[stream].wrapping_add(1);
        (ticket, (self.receivers)(stream, tuple, ticket))
    }
}

impl fmt::Debug for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Forecast").finish_non_exhaustive()
    }
}
