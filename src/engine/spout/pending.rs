//! A spout's emits from the moment that they leave until their verdict. It has no I/O, and is told the time.
//!
//! An emit with a message id gets its verdict passed to the spout. One without, from a spout that can rewind, is
//! kept and replayed here. An ack that must wait for a checkpoint waits for the first barrier after its tree was
//! complete, since only that one is sure to come after all of its effects.
//!
//! The trees of a spout that can rewind never time out. Within an attempt no tuple is lost, and one that is held for
//! too long is failed by its bolt, so a timeout would only repeat tuples that wait behind a slow bolt or an outage.

use std::collections::BTreeMap;
use std::mem;

use std::time::{Duration, Instant};

use crate::component::{MessageId, TaskId};
use crate::engine::counters::Counts;
use crate::engine::env::{OUTAGE_PAUSE, back_off, sooner};
use crate::engine::trees::{Acks, PendingWindow, Tracker, Verdict};
use crate::topology::Options;
use crate::tuple::{Batch, Root};

/// Tuples of one stream that leave together.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub stream: usize,
    pub batch: Batch,
    /// Empty if no row has one.
    pub ids: Vec<Option<MessageId>>,
    /// Empty if no row has a task or a ticket.
    pub targets: Vec<TaskId>,
    pub failures: u32,
}

impl Rows {
    fn id(&self, row: u32) -> Option<MessageId> {
        self.ids.get(row as usize).copied().flatten()
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        fn pick<T: Copy>(items: &[T], rows: &[u32]) -> Vec<T> {
            rows.iter().filter_map(|&row| items.get(row as usize).copied()).collect()
        }
        Self {
            batch: self.batch.take(rows),
            ids: pick(&self.ids, rows),
            targets: pick(&self.targets, rows),
            ..*self
        }
    }

    pub fn slice(&self, start: usize, len: usize) -> Self {
        fn cut<T: Copy>(items: &[T], start: usize, len: usize) -> Vec<T> {
            items.get(start..start + len).unwrap_or_default().to_vec()
        }
        Self {
            batch: self.batch.slice(start, len),
            ids: cut(&self.ids, start, len),
            targets: cut(&self.targets, start, len),
            ..*self
        }
    }

    fn earliest_time(&self) -> i64 {
        self.batch.lineage.times.iter().flatten().copied().min().unwrap_or(i64::MAX)
    }
}

#[derive(Debug)]
struct Cohort {
    rows: Rows,
    earliest_time: i64,
}

/// Which acks wait for a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deferral {
    None,
    DeadLetters,
    All,
}

impl Deferral {
    fn covers(self, has_dead_letter: bool) -> bool {
        self == Self::All || self == Self::DeadLetters && has_dead_letter
    }
}

/// Verdicts that the spout's executor has yet to act on.
#[derive(Debug, Default)]
pub struct Verdicts {
    pub acked: Vec<MessageId>,
    pub failed: Vec<MessageId>,
    /// Single rows that have used up their retries, and why.
    pub dead: Vec<(Rows, String)>,
    pub counts: Counts,
}

#[derive(Debug)]
pub struct Pending {
    pub verdicts: Verdicts,
    tracker: Tracker<Cohort>,
    window: PendingWindow,
    timeout: Duration,
    max_retries: u32,
    is_replayed: bool,
    deferral: Deferral,
    replays: BTreeMap<(Instant, u64), Rows>,
    sequence: u64,
    before_barrier: Vec<MessageId>,
    before_commit: Vec<MessageId>,
}

impl Pending {
    pub fn new(executor: usize, options: &Options, is_replayed: bool, deferral: Deferral) -> Self {
        Self {
            verdicts: Verdicts::default(),
            tracker: Tracker::new(executor),
            window: PendingWindow::new(options.max_spout_pending),
            timeout: options.message_timeout,
            max_retries: options.max_retries,
            is_replayed,
            deferral,
            replays: BTreeMap::new(),
            sequence: 0,
            before_barrier: Vec::new(),
            before_commit: Vec::new(),
        }
    }

    /// How many more trees may be opened.
    pub fn room(&self) -> usize {
        self.window.limit().saturating_sub(self.tracker.open_count() + self.replays.len())
    }

    pub fn is_drained(&self) -> bool {
        self.tracker.open_count() == 0 && self.replays.is_empty()
    }

    pub fn awaits_barrier(&self) -> bool {
        !self.before_barrier.is_empty()
    }

    /// Opens a tree for each row that needs one.
    pub fn track(&mut self, mut rows: Rows, now: Instant) -> Vec<Root> {
        let is_tracked: Vec<_> =
            (0..rows.batch.len() as u32).map(|row| self.is_replayed || rows.id(row).is_some()).collect();
        let earliest_time = rows.earliest_time();
        if !self.is_replayed {
            rows.batch = Batch::default();
        }
        self.tracker.open(now, &is_tracked, Cohort { rows, earliest_time })
    }

    /// Acks rows that have been sent without trees.
    pub fn skip(&mut self, rows: &Rows, is_dead_letter: bool) {
        self.verdicts.counts.acked += rows.batch.len() as u64;
        let acks = if self.deferral.covers(is_dead_letter) {
            &mut self.before_barrier
        } else {
            &mut self.verdicts.acked
        };
        acks.extend(rows.ids.iter().flatten());
    }

    /// Applies news from the bolts or, given none, times out the trees that are too old.
    pub fn apply(&mut self, acks: Option<&Acks>, now: Instant) {
        let (age, open) =
            (self.tracker.oldest().map_or(Duration::ZERO, |born| now - born), self.tracker.open_count());
        let Self { verdicts, before_barrier, deferral, timeout, .. } = self;
        let mut failed = Vec::new();
        let give = |verdict: Verdict<'_>, cohort: &Cohort, row| match (verdict, cohort.rows.id(row)) {
            (Verdict::Complete { is_marked }, id) => {
                verdicts.counts.acked += 1;
                if deferral.covers(is_marked) { &mut *before_barrier } else { &mut verdicts.acked }
                    .extend(id);
            }
            (_, Some(id)) => {
                verdicts.counts.failed += 1;
                verdicts.failed.push(id);
            }
            (Verdict::Failed(cause), None) => failed.push((cohort.rows.take(&[row]), cause.cloned())),
            (Verdict::TimedOut, None) => unreachable!("rows that are replayed here do not time out"),
        };
        match (acks, now.checked_sub(*timeout).filter(|_| !self.is_replayed)) {
            (Some(acks), _) => self.tracker.apply(acks, give),
            (None, Some(deadline)) => self.tracker.expire(deadline, give),
            (None, None) => {}
        }
        self.window.record(open - self.tracker.open_count(), age, self.timeout);
        for (mut rows, cause) in failed {
            self.verdicts.counts.failed += 1;
            rows.failures += u32::from(cause.is_some());
            match cause {
                None => self.replay_at(now + OUTAGE_PAUSE, rows),
                Some(_) if rows.failures <= self.max_retries => {
                    self.replay_at(now + back_off(rows.failures), rows)
                }
                Some(cause) => {
                    let cause = format!("failed {} times: {cause}", rows.failures);
                    self.verdicts.dead.push((rows, cause));
                }
            }
        }
    }

    pub fn replay_at(&mut self, due: Instant, rows: Rows) {
        self.sequence += 1;
        self.replays.insert((due, self.sequence), rows);
    }

    pub fn pop_replay(&mut self, now: Instant) -> Option<Rows> {
        self.replays.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    }

    pub fn deadline(&self) -> Option<Instant> {
        sooner(
            self.tracker.oldest().filter(|_| !self.is_replayed).map(|born| born + self.timeout),
            self.replays.keys().next().map(|(due, _)| *due),
        )
    }

    /// The watermark may not pass this.
    pub fn earliest_time(&self) -> Option<i64> {
        self.tracker
            .cohorts()
            .map(|cohort| cohort.earliest_time)
            .chain(self.replays.values().map(Rows::earliest_time))
            .min()
    }

    /// Returns the rows that the checkpoint must hold, as the spout's position is already past them.
    pub fn barrier(&mut self) -> Vec<Rows> {
        self.before_commit.append(&mut self.before_barrier);
        let open = self
            .tracker
            .open_rows()
            .filter(|_| self.is_replayed)
            .map(|(cohort, rows)| cohort.rows.take(&rows));
        open.chain(self.replays.values().cloned()).collect()
    }

    pub fn commit(&mut self) {
        self.verdicts.acked.append(&mut self.before_commit);
    }

    /// Every message id that has had no verdict. Acks that were only waiting to be passed on are among them,
    /// since failing one too many is safe.
    pub fn unsettled(mut self) -> Vec<MessageId> {
        let open = self
            .tracker
            .open_rows()
            .flat_map(|(cohort, rows)| rows.into_iter().filter_map(|row| cohort.rows.id(row)));
        let Verdicts { acked, failed, .. } = mem::take(&mut self.verdicts);
        [acked, failed, open.collect(), self.before_commit, self.before_barrier].concat()
    }
}
