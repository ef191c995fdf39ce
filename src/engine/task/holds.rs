//! A bolt's unfinished tuples: those that it holds, and those that wait for a retry.
//!
//! Under exactly-once, an emit that is anchored to held tuples waits here for the first ack among them. Until
//! then a checkpoint saves the tuples and not the emit, and afterwards the emit and not that tuple.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use super::Sender;
use crate::component::{AnchoredEmit, HeldId};
use crate::tuple::{Ancestry, Batch};

/// One row of a batch.
#[derive(Clone, Debug)]
pub struct Unfinished {
    pub batch: Arc<Batch>,
    pub row: usize,
    pub sender: Sender,
    pub failures: u32,
}

impl Unfinished {
    pub fn ancestry(&self) -> Ancestry {
        self.batch.lineage.ancestry(self.row)
    }

    /// A copy, which does not keep the rest of the batch alive.
    pub fn alone(&self) -> Batch {
        self.batch.take(&[self.row as u32])
    }
}

#[derive(Debug)]
struct Holding {
    tuple: Unfinished,
    since: Instant,
    emits: Vec<u64>,
    /// An emit that was anchored to it has been dropped, so it has to run again too.
    is_spoilt: bool,
}

/// What settling a held tuple sets free.
#[derive(Debug)]
pub struct Settled {
    pub tuple: Unfinished,
    pub is_spoilt: bool,
    pub emits: Vec<(AnchoredEmit, Ancestry)>,
}

#[derive(Debug, Default)]
pub struct Holds {
    /// Ids rise, so the first is the oldest.
    held: BTreeMap<HeldId, Holding>,
    waiting: HashMap<u64, (AnchoredEmit, Ancestry)>,
    retries: BTreeMap<(Instant, u64), Unfinished>,
    sequence: u64,
}

impl Holds {
    pub fn len(&self) -> usize {
        self.held.len() + self.retries.len()
    }

    pub fn tuples(&self) -> impl Iterator<Item = &Unfinished> {
        self.held.values().map(|holding| &holding.tuple).chain(self.retries.values())
    }

    /// The watermark may not pass this.
    pub fn earliest_time(&self) -> Option<i64> {
        self.tuples().filter_map(|tuple| Some(tuple.batch.lineage.times.as_ref()?[tuple.row])).min()
    }

    pub fn hold(&mut self, id: HeldId, tuple: Unfinished, now: Instant) {
        self.held.insert(id, Holding { tuple, since: now, emits: Vec::new(), is_spoilt: false });
    }

    pub fn oldest_held(&self) -> Option<(HeldId, Instant)> {
        self.held.first_key_value().map(|(&id, holding)| (id, holding.since))
    }

    /// Returns the emit with its lineage if it can leave now. Anchors that have timed out, or are from before a
    /// rollback, will run again: an exact emit is then dropped, and another leaves unless it has no anchor left.
    pub fn anchor(&mut self, emit: AnchoredEmit, is_exact: bool) -> Option<(AnchoredEmit, Ancestry)> {
        let live: Vec<_> = emit.anchors.iter().filter_map(|id| self.held.get(id)).collect();
        let is_whole = live.len() == emit.anchors.len();
        let ancestry = live.iter().map(|holding| holding.tuple.ancestry()).reduce(|mut all, one| {
            all.merge(&one);
            all
        })?;
        if !is_exact {
            return Some((emit, ancestry));
        }
        self.sequence += 1;
        let sequence = self.sequence;
        self.each_anchor(&emit, |holding| {
            holding.emits.push(sequence);
            holding.is_spoilt |= !is_whole;
        });
        self.waiting.insert(sequence, (emit, ancestry));
        None
    }

    /// Notes that an emit has been dropped.
    pub fn spoil(&mut self, emit: &AnchoredEmit) {
        self.each_anchor(emit, |holding| holding.is_spoilt = true);
    }

    fn each_anchor(&mut self, emit: &AnchoredEmit, mut change: impl FnMut(&mut Holding)) {
        emit.anchors.iter().for_each(|id| self.held.get_mut(id).into_iter().for_each(&mut change));
    }

    /// `None` if the tuple has already had its verdict.
    pub fn settle(&mut self, id: HeldId, is_ack: bool) -> Option<Settled> {
        let Holding { tuple, emits, is_spoilt, .. } = self.held.remove(&id)?;
        let mut emits: Vec<_> = emits.iter().filter_map(|sequence| self.waiting.remove(sequence)).collect();
        if !is_ack || is_spoilt {
            emits.drain(..).for_each(|(emit, _)| self.spoil(&emit));
        }
        Some(Settled { tuple, is_spoilt, emits })
    }

    pub fn retry_at(&mut self, due: Instant, tuple: Unfinished) {
        self.sequence += 1;
        self.retries.insert((due, self.sequence), tuple);
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.retries.first_key_value().map(|((due, _), _)| *due)
    }

    pub fn pop_retry(&mut self, now: Instant) -> Option<Unfinished> {
        self.retries.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    }
}
