//! How the log changes a topology's record. Any action may be repeated, or come late, and then does no harm.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Assignment, AttemptNumber, Culprit, Home, Layout, Phase, Process, Record, Setback, Standing, Submission,
};
use crate::cluster::ClusterState;
use crate::cluster::state::Outcome;
use crate::engine::{Counts, Manifest};
use crate::topology::DEAD_LETTERS;

/// A topology that crashes this often without a checkpoint in between has failed.
pub const MAX_CRASHES: u32 = 7;

/// A change to one topology.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// From a client: runs this, from the name's last checkpoint if that can be resumed.
    Submit {
        /// What to run.
        submission: Arc<Submission>,
        /// What to start from otherwise.
        start: Arc<Manifest>,
        /// Whether to drop any saved state.
        is_fresh: bool,
        /// Its files as the client sees them.
        homes: BTreeMap<PathBuf, Home>,
    },
    /// From a client: stops it, and keeps its state.
    Kill {
        /// Whether to finish and commit what is under way first.
        drains: bool,
    },
    /// From a client: forgets a topology that is not running.
    Remove,
    /// From a client: resumes or pauses the spouts.
    Activate(bool),
    /// From nimbus or a worker. Refused unless the number is that of [`Record::attempt`].
    During(AttemptNumber, Event),
}

/// What can happen to an attempt, or after one. Workers are named by their index in the layout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The next attempt is placed, and its files are at these homes.
    Assigned(Layout, BTreeMap<PathBuf, Home>),
    /// The next attempt cannot be placed, for this reason.
    Stalled(String),
    /// The drain has taken too long.
    DrainExpired,
    /// A worker is ready to start.
    Ready(usize, Process),
    /// A worker's components are open.
    Opened(usize),
    /// A checkpoint is complete.
    Checkpointed(Arc<Manifest>),
    /// A worker has drained, or reached the end of input, with these counts.
    Ended(usize, BTreeMap<String, Counts>),
    /// The attempt was cut short.
    Broken {
        /// Whose fault it was.
        culprit: Culprit,
        /// In words.
        cause: String,
        /// Whether it had run well, so that earlier setbacks no longer count.
        was_steady: bool,
    },
}

impl Event {
    /// What the log answers to an event that has come too late.
    pub fn refusal(attempt: AttemptNumber) -> String {
        format!("attempt {attempt} is over")
    }
}

pub(in crate::cluster) fn apply(state: &mut ClusterState, name: &str, action: Action) -> Outcome {
    let (known, number) = (state.topologies.get(name), state.attempts + 1);
    let is_running = known.is_some_and(|record| !record.phase.is_over());
    let copy = || known.map(|record| (**record).clone()).ok_or_else(|| state.no_such_topology(name));
    let is_news = !matches!(action, Action::During(_, Event::Checkpointed(_)));
    let mut record = match action {
        Action::Submit { .. } | Action::Remove if is_running => {
            return Err(format!(
                "the topology `{name}` is running; stop it first, with `streamd kill {name}`"
            ));
        }
        Action::Submit { submission, start, is_fresh, homes } => {
            let saved = known.filter(|old| !is_fresh && old.phase != Phase::Finished && old.manifest.id > 0);
            let is_kept = |it: &&str| {
                *it == DEAD_LETTERS || submission.outline.components.iter().any(|(name, _)| name == it)
            };
            if let Some(orphan) = saved.and_then(|saved| saved.manifest.stateful().find(|it| !is_kept(it))) {
                return Err(format!(
                    "`{name}` has saved state of a bolt `{orphan}`, which this topology does not have; put that bolt back, or start afresh with `--fresh`"
                ));
            }
            let mut record = Record::new(submission, number, start, homes);
            saved.inspect(|saved| record.resume(saved));
            record.revision = known.map_or(0, |old| old.revision);
            record
        }
        Action::Remove => return copy().map(drop).map(|()| drop(state.topologies.remove(name))),
        Action::Kill { drains } => copy()?.killed(drains),
        Action::Activate(is_active) => match copy()? {
            record if record.phase == Phase::Live => Record { is_active, ..record },
            _ => return Err(format!("the topology `{name}` is not running; `streamd submit` starts it")),
        },
        Action::During(attempt, event) => {
            let mut record = copy()?;
            if let Event::Assigned(layout, _) = &event
                && layout.workers.iter().any(|slot| state.leaving.contains(&slot.node))
            {
                return Err("one of the nodes is leaving".to_owned());
            }
            record.follow(attempt, event, number).ok_or_else(|| Event::refusal(attempt))?;
            record
        }
    };
    record.revision += u64::from(is_news);
    state.attempts = state.attempts.max(record.attempt);
    state.topologies.insert(name.to_owned(), Arc::new(record));
    Ok(())
}

impl Record {
    fn new(
        submission: Arc<Submission>,
        number: AttemptNumber,
        manifest: Arc<Manifest>,
        homes: BTreeMap<PathBuf, Home>,
    ) -> Self {
        Self {
            submission,
            submitted: number,
            attempt: number,
            revision: 0,
            phase: Phase::Live,
            is_active: true,
            has_run: false,
            layout: Layout::default(),
            assignment: None,
            manifest,
            resumed_from: None,
            final_counts: None,
            homes,
            setback: None,
            setbacks: 0,
            crashes: 0,
            obstacle: None,
        }
    }

    fn resume(&mut self, saved: &Self) {
        (self.manifest, self.resumed_from) = (saved.manifest.clone(), Some(saved.manifest.id));
        self.homes.extend(saved.homes.clone());
    }

    fn killed(mut self, drains: bool) -> Self {
        if self.phase.is_over() {
            return self;
        }
        if drains && self.has_run && self.obstacle.is_none() {
            self.phase = Phase::Stopping;
            self.assignment.iter_mut().for_each(|assignment| assignment.is_draining = true);
        } else {
            self.end(Phase::Stopped, None);
        }
        self
    }

    fn end(&mut self, phase: Phase, obstacle: Option<String>) {
        (self.phase, self.assignment, self.obstacle) = (phase, None, obstacle);
    }

    /// `None` if the event does not apply any more.
    fn follow(&mut self, attempt: AttemptNumber, event: Event, next: AttemptNumber) -> Option<()> {
        if self.phase.is_over() {
            return None;
        }
        match (event, &mut self.assignment) {
            (Event::Broken { culprit, cause, was_steady }, _) => {
                return self.suffer(Setback { attempt, culprit, cause }, was_steady);
            }
            _ if attempt != self.attempt => return None,
            (Event::Assigned(layout, homes), None) => {
                let workers = vec![Standing::default(); layout.workers.len()];
                self.assignment = Some(Assignment { workers, is_draining: self.phase == Phase::Stopping });
                (self.attempt, self.layout, self.homes, self.obstacle) = (next, layout, homes, None);
            }
            (Event::Stalled(reason), None) => match self.phase {
                Phase::Stopping => self.end(Phase::Stopped, Some(format!("it was not drained: {reason}"))),
                _ if !self.has_run => self.end(Phase::Failed, Some(reason)),
                _ => self.obstacle = Some(reason),
            },
            (Event::DrainExpired, _) if self.phase == Phase::Stopping => {
                self.end(Phase::Stopped, Some("it did not drain within its `message_timeout`".to_owned()));
            }
            (Event::Ready(worker, process), Some(assignment)) => {
                let known = assignment.workers.get_mut(worker)?.process.get_or_insert(process.clone());
                (*known == process).then_some(())?;
            }
            (Event::Opened(worker), Some(assignment)) => {
                assignment.workers.get_mut(worker)?.is_open = true;
                self.has_run |= assignment.is_open();
            }
            (Event::Checkpointed(manifest), Some(_)) => {
                (manifest == self.manifest || manifest.id == self.manifest.id + 1).then_some(())?;
                (self.manifest, self.setbacks, self.crashes) = (manifest, 0, 0);
            }
            (Event::Ended(worker, counts), Some(assignment)) => {
                assignment.workers.get_mut(worker)?.final_counts = Some(counts);
                if let Some(total) = total_counts(assignment) {
                    self.conclude(total);
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// Every worker has ended in good order.
    fn conclude(&mut self, counts: BTreeMap<String, Counts>) {
        let phase = match self.phase {
            _ if self.manifest.has_finished => Phase::Finished,
            Phase::Stopping => Phase::Stopped,
            _ => Phase::Live,
        };
        self.end(phase, None);
        (self.setback, self.final_counts) = (None, phase.is_over().then_some(counts));
    }

    fn suffer(&mut self, setback: Setback, was_steady: bool) -> Option<()> {
        let is_crash = setback.culprit != Culprit::Cluster;
        // When one worker fails, the others lose their streams to it, and may be the first to say so.
        let is_root_cause = |known: &Setback| {
            known.attempt == setback.attempt && known.culprit == Culprit::Cluster && is_crash
        };
        if setback.attempt == self.attempt && self.assignment.take().is_some() {
            if was_steady {
                (self.setbacks, self.crashes) = (0, 0);
            }
            self.setbacks += 1;
        } else if !self.setback.as_ref().is_some_and(is_root_cause) {
            return None;
        }
        self.crashes += u32::from(is_crash);
        if setback.culprit == Culprit::Task && !self.has_run {
            self.end(Phase::Failed, Some(setback.cause.clone()));
        } else if self.crashes >= MAX_CRASHES {
            let cause =
                format!("it crashed {MAX_CRASHES} times from one checkpoint; last, {}", setback.cause);
            self.end(Phase::Failed, Some(cause));
        }
        self.setback = Some(setback);
        Some(())
    }
}

/// `None` until every worker has ended.
fn total_counts(assignment: &Assignment) -> Option<BTreeMap<String, Counts>> {
    let mut total = BTreeMap::<_, Counts>::new();
    for worker in &assignment.workers {
        for (component, counts) in worker.final_counts.as_ref()? {
            *total.entry(component.clone()).or_default() += *counts;
        }
    }
    Some(total)
}
