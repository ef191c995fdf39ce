//! What the threads of one attempt share within a worker: mailboxes, and how the attempt ended.

use std::collections::HashMap;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::checkpoint::{Job, Restored};
use super::counters::Meter;
use super::flow::Signal;
use super::notes::{Letter, Mail, Note, Order, Report};
use crate::component::Services;
use crate::topology::Plan;

/// The worker that hosts the coordinator.
pub const LEAD_WORKER: usize = 0;

/// Carries notes to the other workers of an attempt. It must not block.
pub type SendNote = Box<dyn Fn(usize, Note) + Send + Sync>;

/// How an attempt ended in one worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The input has ended, and all output is published.
    Finished,
    /// It was drained and committed, and can be resumed.
    Stopped,
    /// Nobody reads its output any more.
    Closed,
    /// It was told to give up at once.
    Aborted,
    /// A task, a checkpoint or the transport failed, for this reason.
    Failed(String),
}

#[derive(Debug, Default)]
pub struct Mailbox {
    mail: Mutex<Vec<Mail>>,
    pub signal: Arc<Signal>,
}

impl Mailbox {
    fn put(&self, mail: Mail) {
        self.mail.lock().push(mail);
        self.signal.raise();
    }

    pub fn take(&self) -> Vec<Mail> {
        mem::take(&mut self.mail.lock())
    }
}

#[derive(Debug, Default)]
pub struct Progress {
    pub unopened: usize,
    pub running: usize,
    /// The first failure, or else the coordinator's verdict.
    pub outcome: Option<Outcome>,
    /// Whether that failure came from outside.
    pub was_aborted: bool,
}

pub struct Hub {
    pub plan: Arc<Plan>,
    pub placement: Vec<usize>,
    pub worker: usize,
    pub workers: usize,
    pub services: Services,
    pub run: u64,
    pub restored: Mutex<Option<Arc<Restored>>>,
    /// By executor, for those of this worker.
    pub mailboxes: HashMap<usize, Mailbox>,
    /// By node and task index.
    pub meters: HashMap<(usize, usize), Arc<Meter>>,
    pub send_note: SendNote,
    /// `None` ends the coordinator's thread.
    pub reports: mpsc::Sender<Option<Report>>,
    /// Absent without checkpoints.
    pub jobs: Option<mpsc::Sender<Job>>,
    pub progress: Mutex<Progress>,
    pub progressed: Condvar,
    pub is_halted: AtomicBool,
    pub is_closing: AtomicBool,
}

impl Hub {
    pub fn is_checkpointed(&self) -> bool {
        self.jobs.is_some()
    }

    pub fn post(&self, worker: usize, letter: Letter) {
        if worker == self.worker { self.deliver(letter) } else { (self.send_note)(worker, Note(letter)) }
    }

    pub fn report(&self, report: Report) {
        self.post(LEAD_WORKER, Letter::Report(report));
    }

    pub fn deliver(&self, letter: Letter) {
        match letter {
            Letter::Acks { executor, acks } => {
                if let Some(mailbox) = self.mailboxes.get(&executor) {
                    mailbox.put(Mail::Acks(acks));
                }
            }
            Letter::Report(report) => _ = self.reports.send(Some(report)),
            Letter::Order(order) => {
                if let Order::Shutdown { has_finished } = order {
                    self.is_closing.store(true, Ordering::SeqCst);
                    self.submit(Job::Exit);
                    let outcome = if has_finished { Outcome::Finished } else { Outcome::Stopped };
                    self.update(|progress| _ = progress.outcome.get_or_insert(outcome));
                }
                self.mailboxes.values().for_each(|mailbox| mailbox.put(Mail::Order(order)));
            }
        }
    }

    pub fn submit(&self, job: Job) {
        // The writer is gone only once the attempt has halted.
        _ = self.jobs.as_ref().map(|jobs| jobs.send(job));
    }

    pub fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock());
        self.progressed.notify_all();
    }

    /// Ends the attempt in this worker. The first reason stands.
    pub fn halt(&self, outcome: Outcome) {
        self.update(|progress| {
            let is_over = progress.running == 0 && progress.outcome.is_some();
            if !self.is_halted.swap(true, Ordering::SeqCst) && !is_over {
                progress.outcome = Some(outcome);
            }
        });
        self.mailboxes.values().for_each(|mailbox| mailbox.signal.raise());
        _ = self.reports.send(None);
        self.submit(Job::Exit);
    }
}
