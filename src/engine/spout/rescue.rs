//! Sends on what a spout has emitted while a call to it blocks, so that no tuple waits for a batch to fill.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::feed::Feed;
use crate::engine::env::{Halt, Step, guarded};
use crate::engine::flow::Signal;

/// A call that takes longer than this counts as blocked.
const PATIENCE: Duration = Duration::from_millis(5);
/// How seldom a call that stays blocked, and emits nothing, is looked at.
const SLOWEST: Duration = Duration::from_millis(40);

#[derive(Debug, Default)]
pub struct Rescue {
    /// Odd during a call.
    calls: AtomicU64,
    is_asleep: AtomicBool,
    is_over: AtomicBool,
    signal: Signal,
    halt: Mutex<Option<Halt>>,
}

impl Rescue {
    /// Runs a call to the spout. The feed must not be locked.
    pub fn watching<T>(&self, call: impl FnOnce() -> T) -> T {
        self.calls.fetch_add(1, SeqCst);
        if self.is_asleep.swap(false, SeqCst) {
            self.signal.raise();
        }
        let result = call();
        self.calls.fetch_add(1, SeqCst);
        result
    }

    /// Whether feeding failed on the other thread.
    pub fn check(&self) -> Step {
        self.halt.lock().take().map_or(Ok(()), Err)
    }

    pub fn stop(&self) {
        self.is_over.store(true, SeqCst);
        self.signal.raise();
    }

    pub fn run(&self, feed: &Mutex<Feed>) {
        let (mut seen, mut pause) = (0, PATIENCE);
        while !self.is_over.load(SeqCst) {
            self.signal.wait(Some(Instant::now() + pause));
            let calls = self.calls.load(SeqCst);
            if std::mem::replace(&mut seen, calls) != calls {
                pause = PATIENCE;
            } else if calls.is_multiple_of(2) {
                self.is_asleep.store(true, SeqCst);
                if self.calls.load(SeqCst) == calls && !self.is_over.load(SeqCst) {
                    self.signal.wait(None);
                }
            } else if let Some(mut feed) = feed.try_lock().filter(|_| self.calls.load(SeqCst) == calls) {
                let relieved = guarded(|| Ok(Self::relieve(&mut feed)));
                match relieved.unwrap_or_else(|bug| Err(feed.identity.failure(bug))) {
                    Ok(has_rows) => pause = if has_rows { PATIENCE } else { SLOWEST.min(pause * 2) },
                    Err(halt) => {
                        // The call may never return, so the attempt is ended from here.
                        feed.env.hub.halt(halt.clone().into());
                        feed.abandon();
                        *self.halt.lock() = Some(halt);
                        return;
                    }
                }
            }
        }
    }

    fn relieve(feed: &mut Feed) -> Step<bool> {
        let has_rows = feed.pump()?;
        feed.clock.set_quiet(!has_rows, Instant::now());
        feed.service()?;
        Ok(has_rows)
    }
}
