//! A tuple whose verdict comes after `execute` has returned.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use parking_lot::Mutex;

use super::{Error, Result};

/// Unique in the process, so that a handle from before a rollback names nothing.
pub(crate) type HeldId = u64;

/// The verdicts on a task's held tuples that it has yet to act on.
#[derive(Debug)]
pub(crate) struct Settlements {
    verdicts: Mutex<Vec<(HeldId, Result)>>,
    executor: Waker,
}

impl Settlements {
    pub fn new(executor: Waker) -> Arc<Self> {
        Arc::new(Self { verdicts: Mutex::default(), executor })
    }

    pub fn take(&self) -> Vec<(HeldId, Result)> {
        std::mem::take(&mut self.verdicts.lock())
    }
}

/// The duty to settle a tuple, from [`Output::hold`](super::Output::hold). It can move to another thread.
///
/// Dropping it fails the tuple, and so does keeping it for longer than `message_timeout`.
#[derive(Debug)]
#[must_use = "ack or fail this tuple"]
pub struct Held {
    pub(super) id: HeldId,
    settlements: Option<Arc<Settlements>>,
}

impl Held {
    pub(super) fn new(settlements: &Arc<Settlements>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), settlements: Some(settlements.clone()) }
    }

    /// The tuple is done with.
    pub fn ack(mut self) {
        self.settle(Ok(()));
    }

    /// The tuple failed, as if `execute` had returned this error.
    pub fn fail(mut self, error: Error) {
        self.settle(Err(error));
    }

    fn settle(&mut self, verdict: Result) {
        if let Some(settlements) = self.settlements.take() {
            settlements.verdicts.lock().push((self.id, verdict));
            settlements.executor.wake_by_ref();
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.settlements.is_some() {
            self.settle(Err(Error::fail("the held tuple was dropped without a verdict")));
        }
    }
}
