//! A bounded, ordered queue from one task to another. Between workers there is one at each end.
//!
//! Only data counts towards the bound. Watermarks and barriers are always accepted, so a sender never waits
//! in the middle of passing on a barrier.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::tuple::Batch;

/// A queue holds at most this many turns of its receiver's pace, so that little waits behind slow code.
const TURNS: usize = 16;

/// No tuple with an earlier event time will follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermark {
    /// Epoch milliseconds.
    pub time: i64,
    /// The sender has gone quiet, and does not hold others back.
    pub is_idle: bool,
}

impl Watermark {
    /// Before the first.
    pub const START: Self = Self { time: i64::MIN, is_idle: false };
}

/// What a channel carries.
#[derive(Clone, Debug)]
pub enum Message {
    /// Tuples.
    Data {
        /// Never empty.
        batch: Batch,
        /// What the ids of its tuple-tree edges derive from.
        seed: u64,
    },
    /// Progress in event time.
    Watermark(Watermark),
    /// Everything before it belongs to this checkpoint.
    Barrier(u64),
    /// The end of input. Only barriers follow.
    End {
        /// False if an earlier run had already ended here, and nothing has come since.
        is_fresh: bool,
    },
}

/// How busy a receiver is, for its senders to see.
#[derive(Debug, Default)]
pub struct Gauge {
    load: AtomicUsize,
    pace: AtomicUsize,
}

impl Gauge {
    /// The tuples that were sent and are not yet finished.
    pub fn load(&self) -> usize {
        self.load.load(Relaxed)
    }

    /// The tuples that the receiver handles in a few milliseconds.
    pub fn pace(&self) -> usize {
        self.pace.load(Relaxed).max(1)
    }

    /// The most tuples that should wait for the receiver on one channel.
    pub fn window(&self) -> usize {
        self.pace() * TURNS
    }
}

#[derive(Debug, Default)]
struct Queue {
    messages: VecDeque<Message>,
    bytes: usize,
    /// Queued, or taken and not yet finished: between workers, that covers all that is on its way.
    rows: usize,
    /// Finished since the transport last asked.
    finished: usize,
    sender: Option<Waker>,
    receiver: Option<Waker>,
    watcher: Option<Waker>,
}

/// One sender and one receiver: an executor, or the transport.
#[derive(Debug)]
pub struct Channel {
    queue: Mutex<Queue>,
    most_bytes: usize,
    gauge: Arc<Gauge>,
}

impl Channel {
    pub(crate) fn new(most_bytes: usize, gauge: Arc<Gauge>, receiver: Option<Waker>) -> Arc<Self> {
        Arc::new(Self { queue: Mutex::new(Queue { receiver, ..Queue::default() }), most_bytes, gauge })
    }

    /// The receiver's gauge.
    pub fn gauge(&self) -> &Gauge {
        &self.gauge
    }

    /// If there is no room for more data, `sender` is woken when there is.
    pub(crate) fn has_room(&self, sender: &Waker) -> bool {
        let mut queue = self.queue.lock();
        let has_room = queue.bytes < self.most_bytes && queue.rows < self.gauge.window();
        if !has_room {
            queue.sender = Some(sender.clone());
        }
        has_room
    }

    pub(crate) fn push(&self, message: Message) {
        let mut queue = self.queue.lock();
        match &message {
            Message::Data { batch, .. } => {
                queue.bytes += batch.size();
                queue.rows += batch.len();
                self.gauge.load.fetch_add(batch.len(), Relaxed);
            }
            Message::Watermark(_) => {
                _ = queue.messages.pop_back_if(|last| matches!(last, Message::Watermark(_)))
            }
            _ => {}
        }
        queue.messages.push_back(message);
        let receiver = queue.receiver.clone();
        drop(queue);
        receiver.into_iter().for_each(Waker::wake);
    }

    /// Takes the first message if `wanted`.
    pub(crate) fn pop_if(&self, wanted: impl FnOnce(&Message) -> bool) -> Option<Message> {
        let mut queue = self.queue.lock();
        let message = queue.messages.pop_front_if(|first| wanted(first))?;
        if let Message::Data { batch, .. } = &message {
            queue.bytes -= batch.size();
        }
        self.offer_room(queue);
        Some(message)
    }

    /// The receiver has finished `rows` tuples, and now has this pace. Whoever takes tuples must report them.
    pub fn finished(&self, rows: usize, pace: usize) {
        self.gauge.load.fetch_sub(rows, Relaxed);
        self.gauge.pace.store(pace, Relaxed);
        let mut queue = self.queue.lock();
        queue.rows -= rows;
        queue.finished += rows;
        let watcher = queue.watcher.take();
        self.offer_room(queue);
        watcher.into_iter().for_each(Waker::wake);
    }

    fn offer_room(&self, mut queue: MutexGuard<'_, Queue>) {
        // Waiting for half the room saves switches between the two threads.
        let is_roomy = queue.bytes <= self.most_bytes / 2 && queue.rows <= self.gauge.window() / 2;
        let sender = queue.sender.take_if(|_| is_roomy);
        drop(queue);
        sender.into_iter().for_each(Waker::wake);
    }

    /// For the transport: waits until more tuples are finished, and tells how many. Cancelling it loses nothing.
    pub async fn newly_finished(&self) -> usize {
        poll_fn(|task| {
            let mut queue = self.queue.lock();
            if queue.finished > 0 {
                return Poll::Ready(mem::take(&mut queue.finished));
            }
            queue.watcher = Some(task.waker().clone());
            Poll::Pending
        })
        .await
    }

    /// The bytes that it takes before its sender must wait.
    pub fn most_bytes(&self) -> usize {
        self.most_bytes
    }

    /// For the transport: waits for room, and adds a message.
    pub async fn send(&self, message: Message) {
        if matches!(message, Message::Data { .. }) {
            poll_fn(|task| if self.has_room(task.waker()) { Poll::Ready(()) } else { Poll::Pending }).await;
        }
        self.push(message);
    }

    /// For the transport: waits for the next message. Cancelling it loses nothing.
    pub async fn receive(&self) -> Message {
        poll_fn(|task| {
            self.queue.lock().receiver = Some(task.waker().clone());
            self.pop_if(|_| true).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
