//! Keeps one worker in step with its topology's record. It has no I/O and no clock.
//!
//! It starts at most one process for an attempt. When that dies, the attempt is over, and the pause before the
//! next is for nimbus to choose.

use std::time::{Duration, Instant};

use crate::cluster::topologies::{AttemptNumber, Culprit, Event, Process, Record};
use crate::cluster::worker::control::{Duty, Notice, Pace};

/// An attempt that lasts this long shows that the topology can run, even if it has had nothing to commit.
const STEADY: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub enum Command {
    Spawn,
    /// End the process, which is of no more use.
    Dismiss,
    Assign(Duty),
    Report(AttemptNumber, Event),
}

pub struct Keeper {
    /// This node's name, and the host at which others reach it.
    node: String,
    host: String,
    pid: Option<u32>,
    /// Where the process listens, while it is idle.
    idle_at: Option<u16>,
    /// The last attempt that it has been announced for, and as what; as nothing if that attempt is written off.
    announced: (AttemptNumber, Option<Process>),
    /// The attempt that its death would break.
    answers_for: Option<AttemptNumber>,
    /// What it was last told, and when that attempt started.
    duty: Option<(Duty, Instant)>,
}

impl Keeper {
    pub fn new(node: &str, address: &str) -> Self {
        Self {
            node: node.to_owned(),
            host: address.rsplit_once(':').map_or(address, |(host, _)| host).to_owned(),
            pid: None,
            idle_at: None,
            announced: (0, None),
            answers_for: None,
            duty: None,
        }
    }

    /// The next thing to do, for the worker of this index. Ask until there is none.
    pub fn next_step(&mut self, now: Instant, record: &Record, worker: usize) -> Option<Command> {
        let current = record.assignment.as_ref().map(|_| record.attempt);
        self.answers_for.take_if(|attempt| Some(*attempt) != current);
        if let Some((duty, _)) = &mut self.duty
            && Some(duty.attempt) != current
            && duty.pace != Pace::Aborted
        {
            duty.pace = Pace::Aborted;
            return Some(Command::Assign(duty.clone()));
        }
        let (assignment, attempt) = (record.assignment.as_ref()?, record.attempt);
        let recorded = assignment.workers[worker].process.as_ref();
        let ours = match &self.announced {
            (announced, None) if *announced == attempt => return None,
            (announced, process) => process.as_ref().filter(|_| *announced == attempt),
        };
        if recorded.is_some() && recorded != ours {
            self.answers_for = Some(attempt);
            return self.write_off(now, Culprit::Cluster, format!("node {} was restarted", self.node));
        }
        if ours.is_none() {
            let Some(pid) = self.pid else {
                self.answers_for = Some(attempt);
                return Some(Command::Spawn);
            };
            let process = Process { pid, address: format!("{}:{}", self.host, self.idle_at?) };
            (self.announced, self.answers_for) = ((attempt, Some(process.clone())), Some(attempt));
            return Some(Command::Report(attempt, Event::Ready(worker, process)));
        }
        let pace = match record.is_active {
            _ if assignment.is_draining => Pace::Draining,
            true => Pace::Active,
            false => Pace::Inactive,
        };
        if let Some((duty, _)) = self.duty.as_mut().filter(|(duty, _)| duty.attempt == attempt) {
            return (std::mem::replace(&mut duty.pace, pace) != pace).then(|| Command::Assign(duty.clone()));
        }
        let duty = Duty {
            attempt,
            worker,
            addresses: assignment.addresses()?,
            placement: record.layout.placement.clone(),
            manifest: record.manifest.clone(),
            is_takeover: record.has_run || record.resumed_from.is_some(),
            pace,
        };
        self.idle_at.take()?;
        self.duty = Some((duty.clone(), now));
        Some(Command::Assign(duty))
    }

    pub fn spawned(&mut self, pid: u32) {
        self.pid = Some(pid);
    }

    pub fn heard(&mut self, now: Instant, notice: Notice) -> Vec<Command> {
        let duty = self.duty.as_ref().map(|(duty, _)| (duty.attempt, duty.worker));
        match (notice, duty) {
            (Notice::Idle(port), _) => {
                self.idle_at = Some(port);
                Vec::new()
            }
            (Notice::Opened, Some((attempt, worker))) => {
                vec![Command::Report(attempt, Event::Opened(worker))]
            }
            (Notice::Ended(counts), Some((attempt, worker))) => {
                (self.announced, self.answers_for) = ((attempt, None), None);
                vec![Command::Report(attempt, Event::Ended(worker, counts))]
            }
            (Notice::Broken(culprit, cause), _) => {
                // Even if the attempt is known to be over: this may be why.
                let root_cause = duty.filter(|_| culprit != Culprit::Cluster).map(|(attempt, _)| attempt);
                self.answers_for = self.answers_for.or(root_cause);
                let report = self.write_off(now, culprit, format!("on node {}, {cause}", self.node));
                let is_unfit = duty.is_none();
                if is_unfit {
                    self.forget_process();
                }
                report.into_iter().chain(is_unfit.then_some(Command::Dismiss)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The process has died or hung, or could not be started: `fate` says which.
    pub fn lost(&mut self, now: Instant, fate: &str) -> Option<Command> {
        let report =
            self.write_off(now, Culprit::Process, format!("its worker on node {} {fate}", self.node));
        self.forget_process();
        report
    }

    fn forget_process(&mut self) {
        (self.pid, self.idle_at, self.duty) = (None, None, None);
    }

    fn write_off(&mut self, now: Instant, culprit: Culprit, cause: String) -> Option<Command> {
        let attempt = self.answers_for.take()?;
        self.announced = (attempt, None);
        let was_steady =
            self.duty.as_ref().is_some_and(|(duty, since)| duty.attempt == attempt && now - *since > STEADY);
        Some(Command::Report(attempt, Event::Broken { culprit, cause, was_steady }))
    }
}
