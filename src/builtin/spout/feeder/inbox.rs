//! How lines reach a feeder's task from whatever serves its clients: a short queue, found through the services.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use tokio::sync::{mpsc, watch};

use super::{Attached, SessionId};
use crate::component::Context;

/// Beyond this, clients wait.
const QUEUED_CHUNKS: usize = 8;

/// Whole lines of one session.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// How many of the session's lines come before these.
    pub before: u64,
    /// The last line of a session needs no newline.
    pub text: Bytes,
}

pub(super) enum Delivery {
    Attach { attached: Attached, confirmed: u64, confirmations: watch::Sender<u64> },
    Lines(Attached, Chunk),
    Done(SessionId),
}

/// The task has closed.
#[derive(Debug, thiserror::Error)]
#[error("the feeder has closed")]
pub struct Gone;

#[derive(Clone)]
struct Door {
    queue: mpsc::Sender<Delivery>,
    task: Waker,
}

impl Door {
    async fn deliver(&self, delivery: Delivery) -> Result<(), Gone> {
        self.queue.send(delivery).await.map_err(|_| Gone)?;
        self.task.wake_by_ref();
        Ok(())
    }
}

/// A worker's feeder tasks, by component and index. One of its [`Services`](crate::component::Services).
#[derive(Default)]
pub struct Inboxes(watch::Sender<HashMap<(String, usize), Door>>);

impl Inboxes {
    /// Waits until the session's task, among the `tasks` of `spout`, is open in this worker, and attaches to it.
    ///
    /// The receiver tells how many of the session's lines are committed. It closes when the attachment ends.
    pub async fn attach(
        &self,
        (spout, tasks): (&str, usize),
        session: SessionId,
        confirmed: u64,
    ) -> Result<(Attachment, watch::Receiver<u64>), Gone> {
        let (task, mut doors) = ((spout.to_owned(), session.task(tasks)), self.0.subscribe());
        let is_open = |doors: &HashMap<_, Door>| doors.get(&task).is_some_and(|door| !door.queue.is_closed());
        let door = doors.wait_for(is_open).await.map_err(|_| Gone)?[&task].clone();
        let (attached, (confirmations, committed)) = ((session, rand::random()), watch::channel(confirmed));
        door.deliver(Delivery::Attach { attached, confirmed, confirmations }).await?;
        Ok((Attachment { door, attached }, committed))
    }
}

/// One route from a client to its task.
pub struct Attachment {
    door: Door,
    attached: Attached,
}

impl Attachment {
    /// Waits for room. Chunks must follow on from the confirmed lines, and from each other.
    pub async fn send(&self, chunk: Chunk) -> Result<(), Gone> {
        self.door.deliver(Delivery::Lines(self.attached, chunk)).await
    }

    /// The client has had everything confirmed, and will not be back.
    pub async fn end_session(self) -> Result<(), Gone> {
        self.door.deliver(Delivery::Done(self.attached.0)).await
    }
}

/// The task's end of its queue.
pub(super) struct Inbox(mpsc::Receiver<Delivery>);

impl Inbox {
    pub fn open(context: &Context) -> Self {
        let (queue, deliveries) = mpsc::channel(QUEUED_CHUNKS);
        let (task, door) =
            ((context.component().name.clone(), context.index()), Door { queue, task: context.waker() });
        let inboxes: Arc<Inboxes> = context.services().get();
        inboxes.0.send_modify(|doors| _ = doors.insert(task, door));
        Self(deliveries)
    }

    pub fn take(&mut self) -> Option<Delivery> {
        self.0.try_recv().ok()
    }
}
