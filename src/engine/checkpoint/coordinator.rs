//! Decides when to checkpoint and when an attempt is over. It has no I/O and no clock.
//!
//! It runs in the attempt's first worker and dies with the attempt, so a new nimbus has nothing to take over.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Manifest, Part};
use crate::engine::notes::{Order, Report, Urgency};

/// The interval stretches so that snapshots take no more than one part in this many of the time.
const COST_SHARE: u32 = 10;
/// The least time from one checkpoint to an early one.
const EARLY_GAP: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Send this to every executor, in order.
    Tell(Order),
    /// Make this durable, then report it as committed.
    Commit(Manifest),
}

/// Who takes part.
#[derive(Clone, Copy, Debug)]
pub struct Roster {
    pub workers: usize,
    pub executors: usize,
    pub spouts: usize,
    /// Whether the store lets a later run go on after a stop.
    pub can_resume: bool,
}

#[derive(Debug)]
struct UnderWay {
    /// Nothing came after its barrier: the input had ended, or the spouts had drained.
    is_closing: bool,
    has_finished: bool,
    has_parcels: bool,
    parts: Vec<Part>,
    manifest: Option<Manifest>,
}

#[derive(Debug)]
pub struct Coordinator {
    roster: Roster,
    interval: Duration,
    /// The last committed checkpoint; `None` if none are taken.
    last: Option<Manifest>,
    under_way: Option<UnderWay>,
    started: Instant,
    cost: Duration,
    wanted: Option<Urgency>,
    is_throttled: bool,
    is_stopping: bool,
    closing_checkpoints: u32,
    has_shut_down: bool,
    /// Executors that have ended, and those of spouts that have drained.
    ended: BTreeSet<usize>,
    drained: BTreeSet<usize>,
}

impl Coordinator {
    pub fn new(now: Instant, roster: Roster, interval: Duration, restored: Option<Manifest>) -> Self {
        Self {
            roster,
            interval,
            last: restored,
            under_way: None,
            started: now,
            cost: Duration::ZERO,
            wanted: None,
            is_throttled: false,
            is_stopping: false,
            closing_checkpoints: 0,
            has_shut_down: false,
            ended: BTreeSet::new(),
            drained: BTreeSet::new(),
        }
    }

    /// When `handle` should be called even if nothing is reported.
    pub fn deadline(&self) -> Option<Instant> {
        let gap = match self.wanted.filter(|_| self.under_way.is_none() && !self.has_shut_down)? {
            Urgency::Routine => self.interval.max(self.cost * COST_SHARE),
            Urgency::Awaited => self.interval.min(EARLY_GAP).max(self.cost * COST_SHARE),
            Urgency::Overdue => Duration::ZERO,
        };
        Some(self.started + gap)
    }

    pub fn handle(&mut self, now: Instant, report: Option<Report>) -> Vec<Command> {
        let mut commands = Vec::new();
        if !self.has_shut_down {
            report.into_iter().for_each(|report| self.note(report, &mut commands));
            self.decide(now, &mut commands);
        }
        commands
    }

    fn latest_barrier(&self) -> u64 {
        self.last.as_ref().map_or(0, |last| last.id + u64::from(self.under_way.is_some()))
    }

    fn note(&mut self, report: Report, commands: &mut Vec<Command>) {
        match report {
            Report::Changed { after, urgency } if after == self.latest_barrier() => {
                self.wanted = self.wanted.max(Some(urgency));
            }
            // A barrier is already on its way to that executor.
            Report::Changed { .. } => {}
            Report::Stored(part) => commands.extend(self.stored(part)),
            Report::Committed(id) => {
                let done = self.under_way.take().expect("only a checkpoint under way is committed");
                self.last = done.manifest;
                assert_eq!(self.latest_barrier(), id, "another checkpoint was committed");
                commands.push(Command::Tell(Order::Commit(id)));
                self.closing_checkpoints += u32::from(done.is_closing);
                // A second one records that the output is published, so users may move their files.
                if done.is_closing && (!done.has_parcels || self.closing_checkpoints > 1) {
                    self.shut_down(done.has_finished, commands);
                }
            }
            Report::Drained { executor } => _ = self.drained.insert(executor),
            Report::Ended { executor } => _ = self.ended.insert(executor),
            Report::Activate(is_active) => commands.push(Command::Tell(Order::Activate(is_active))),
            Report::Stop => {
                self.is_stopping = self.roster.can_resume;
                commands.push(Command::Tell(Order::Stop { can_resume: self.roster.can_resume }));
            }
        }
    }

    fn stored(&mut self, part: Part) -> Option<Command> {
        assert_eq!(part.checkpoint, self.latest_barrier(), "a part of another checkpoint was stored");
        let under_way = self.under_way.as_mut().expect("only a checkpoint under way is stored");
        under_way.has_parcels |= part.has_parcels;
        under_way.parts.push(part);
        if under_way.parts.len() < self.roster.workers {
            return None;
        }
        self.cost = under_way.parts.iter().map(|part| part.cost).max()?;
        let manifest = self.last.as_ref()?.next(std::mem::take(&mut under_way.parts), under_way.has_finished);
        Some(Command::Commit(under_way.manifest.insert(manifest).clone()))
    }

    fn decide(&mut self, now: Instant, commands: &mut Vec<Command>) {
        let has_finished = self.ended.len() == self.roster.executors;
        if self.last.is_none() {
            return if has_finished {
                self.shut_down(true, commands)
            };
        }
        let is_closing = has_finished || self.is_stopping && self.drained.len() == self.roster.spouts;
        let is_due = is_closing || self.deadline().is_some_and(|deadline| deadline <= now);
        if is_due && self.under_way.is_none() && !self.has_shut_down {
            self.under_way = Some(UnderWay {
                is_closing,
                has_finished,
                has_parcels: false,
                parts: Vec::new(),
                manifest: None,
            });
            (self.started, self.wanted) = (now, None);
            commands.push(Command::Tell(Order::Barrier(self.latest_barrier())));
        }
        if self.is_throttled != (self.wanted == Some(Urgency::Overdue)) && !self.has_shut_down {
            self.is_throttled = !self.is_throttled;
            commands.push(Command::Tell(Order::Throttle(self.is_throttled)));
        }
    }

    fn shut_down(&mut self, has_finished: bool, commands: &mut Vec<Command>) {
        self.has_shut_down = true;
        commands.push(Command::Tell(Order::Shutdown { has_finished }));
    }
}
