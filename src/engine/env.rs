//! What all tasks of one executor share: its ledger, its way of waiting, and its line to the coordinator.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::checkpoint::{Job, Taken};
use super::flow::Signal;
use super::hub::{Hub, Outcome};
use super::notes::{Letter, Mail, Report, Urgency};
use super::trees::Ledger;
use crate::component::{self, Error};
use crate::topology::Options;

/// Chained calls nest, and so do values and expressions.
pub const STACK_BYTES: usize = 16 << 20;

/// Why an executor cannot go on.
#[derive(Clone, Debug)]
pub enum Halt {
    /// The attempt has ended elsewhere.
    Aborted,
    Closed,
    Failed(String),
}

impl From<Halt> for Outcome {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Aborted => Self::Aborted,
            Halt::Closed => Self::Closed,
            Halt::Failed(cause) => Self::Failed(cause),
        }
    }
}

pub type Step<T = ()> = Result<T, Halt>;

/// Runs user code, and turns a panic into a failure.
pub fn guarded<T>(call: impl FnOnce() -> component::Result<T>) -> component::Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::fail(format!("panicked: {}", text.unwrap_or("no message"))))
    })
}

/// The pause after this many failures in a row: 10 ms, doubling up to 5 s.
pub fn back_off(failures: u32) -> Duration {
    Duration::from_millis(5 << failures.min(10))
}

/// The pause before a held tuple that met an outage is tried again.
pub const OUTAGE_PAUSE: Duration = Duration::from_millis(500);

/// The earlier of two deadlines, either of which may be never.
pub fn sooner(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}

pub struct Env {
    pub hub: Arc<Hub>,
    pub executor: usize,
    pub signal: Arc<Signal>,
    pub waker: Waker,
    pub ledger: Ledger,
    /// The time spent waiting for room downstream, which says nothing about this executor's pace.
    pub blocked: Duration,
    /// How often it has parked, in all and by the end of the main loop's last rest.
    pub waits: u64,
    rested: u64,
    last_barrier: u64,
    reported: Option<Urgency>,
}

impl Env {
    pub fn new(hub: Arc<Hub>, executor: usize, last_barrier: u64) -> Self {
        let signal = hub.mailboxes[&executor].signal.clone();
        let waker = signal.clone().into();
        Self {
            hub,
            executor,
            signal,
            waker,
            ledger: Ledger::default(),
            blocked: Duration::ZERO,
            waits: 0,
            rested: 0,
            last_barrier,
            reported: None,
        }
    }

    pub fn options(&self) -> &Options {
        &self.hub.plan.topology.options
    }

    pub fn check(&self) -> Step {
        if self.hub.is_halted.load(Ordering::SeqCst) { Err(Halt::Aborted) } else { Ok(()) }
    }

    pub fn take_mail(&self) -> Vec<Mail> {
        self.hub.mailboxes[&self.executor].take()
    }

    /// Parks a task until something happens.
    pub fn wait(&mut self, deadline: Option<Instant>) -> Step {
        self.send_acks();
        self.check()?;
        self.signal.wait(deadline);
        self.waits += 1;
        self.check()
    }

    /// Parks a loop, unless something within it has waited since `waits` was read: that may have used up a wake-up
    /// meant for the loop.
    pub fn wait_again(&mut self, deadline: Option<Instant>, waits: u64) -> Step {
        if self.waits == waits { self.wait(deadline) } else { self.check() }
    }

    /// Parks the executor's main loop.
    pub fn rest(&mut self, deadline: Option<Instant>) -> Step {
        let result = self.wait_again(deadline, self.rested);
        self.rested = self.waits;
        result
    }

    pub fn sleep(&mut self, pause: Duration) -> Step {
        let end = Instant::now() + pause;
        while Instant::now() < end {
            self.wait(Some(end))?;
        }
        Ok(())
    }

    /// Parks until a receiver may have room. False if the topology is shutting down and nobody will read on.
    pub fn wait_for_room(&mut self) -> Step<bool> {
        if self.hub.is_closing.load(Ordering::SeqCst) {
            return Ok(false);
        }
        let started = Instant::now();
        self.wait(None)?;
        self.blocked += started.elapsed();
        Ok(true)
    }

    /// Runs `work`, and tells how long it took apart from waiting for room.
    pub fn timed(&mut self, work: impl FnOnce(&mut Self) -> Step) -> Step<Duration> {
        let (started, blocked) = (Instant::now(), self.blocked);
        work(self)?;
        Ok(started.elapsed().saturating_sub(self.blocked - blocked))
    }

    pub fn send_acks(&mut self) {
        for (executor, acks) in self.ledger.take() {
            self.hub.post(self.hub.placement[executor], Letter::Acks { executor, acks });
        }
    }

    /// Asks for a checkpoint, unless that has been done since the last one.
    pub fn changed(&mut self, urgency: Urgency) {
        if self.hub.is_checkpointed() && self.reported < Some(urgency) {
            self.reported = Some(urgency);
            self.hub.report(Report::Changed { after: self.last_barrier, urgency });
        }
    }

    /// Hands the snapshots of all of this executor's tasks to the writer.
    pub fn passed_barrier(&mut self, checkpoint: u64, tasks: Vec<Taken>) {
        (self.last_barrier, self.reported) = (checkpoint, None);
        self.hub.submit(Job::Store { checkpoint, tasks });
    }
}
