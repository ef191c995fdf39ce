//! The acker of one spout task: a slab of open roots, and exactly one verdict for each.
//!
//! Roots that are opened together form a cohort, which holds their age and whatever else they share. A slot's
//! generation is part of its root, so news about a tree that has had its verdict finds nothing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::{Acks, EXECUTOR_SHIFT, Ledger, first_root};
use crate::tuple::Root;

const SLOT_BITS: u32 = 24;
const SLOT_MASK: u64 = (1 << SLOT_BITS) - 1;
/// The edge that keeps a root open while the spout is still sending its tuple.
const SENDING: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict<'a> {
    Complete { is_marked: bool },
    Failed(Option<&'a Arc<str>>),
    TimedOut,
}

#[derive(Debug)]
struct Slot {
    root: Root,
    edges: u64,
    /// Counts from the first cohort ever, and wraps.
    cohort: u32,
    row: u32,
    is_open: bool,
    is_marked: bool,
}

#[derive(Debug)]
struct Cohort<C> {
    born: Instant,
    open: usize,
    /// Dropped with the last root.
    shared: Option<C>,
}

/// Verdicts are given to a function, with the cohort's `C` and the root's row in it.
#[derive(Debug)]
pub struct Tracker<C> {
    prefix: u64,
    slots: Vec<Slot>,
    free: Vec<u32>,
    cohorts: VecDeque<Cohort<C>>,
    first_cohort: u32,
}

impl<C> Tracker<C> {
    pub fn new(executor: usize) -> Self {
        let prefix = first_root(executor);
        Self { prefix, slots: Vec::new(), free: Vec::new(), cohorts: VecDeque::new(), first_cohort: 0 }
    }

    pub fn open_count(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// Opens a root for each row that is tracked, and gives zero for the others. None of them can complete
    /// before [`Tracker::release`].
    pub fn open(&mut self, now: Instant, is_tracked: impl Iterator<Item = bool>, shared: C) -> Vec<Root> {
        let (cohort, before) = (self.first_cohort.wrapping_add(self.cohorts.len() as u32), self.open_count());
        let roots = is_tracked
            .zip(0..)
            .map(|(is_tracked, row)| if is_tracked { self.claim(cohort, row) } else { 0 })
            .collect();
        if self.open_count() > before {
            self.cohorts.push_back(Cohort {
                born: now,
                open: self.open_count() - before,
                shared: Some(shared),
            });
        }
        roots
    }

    #[inline]
    fn claim(&mut self, cohort: u32, row: u32) -> Root {
        let slot = |root| Slot { root, edges: SENDING, cohort, row, is_open: true, is_marked: false };
        let Some(at) = self.free.pop() else {
            assert!(
                (self.slots.len() as u64) < SLOT_MASK,
                "over 16 million tuple trees are open in one spout task"
            );
            return self.slots.push_mut(slot(self.prefix | self.slots.len() as u64)).root;
        };
        let reused = &mut self.slots[at as usize];
        *reused = slot(self.prefix | (reused.root + (1 << SLOT_BITS)) & ((1 << EXECUTOR_SHIFT) - 1));
        reused.root
    }

    /// Lets roots complete, once the edges to their first tuples are in the ledger.
    pub fn release(roots: &[Root], ledger: &mut Ledger) {
        roots.iter().for_each(|&root| ledger.toggle(root, SENDING));
    }

    #[inline]
    fn find(&mut self, root: Root) -> Option<&mut Slot> {
        self.slots.get_mut((root & SLOT_MASK) as usize).filter(|slot| slot.root == root && slot.is_open)
    }

    pub fn apply(&mut self, acks: &Acks, mut give: impl FnMut(Verdict<'_>, &C, u32)) {
        for &root in &acks.marked {
            self.find(root).into_iter().for_each(|slot| slot.is_marked = true);
        }
        for (root, cause) in &acks.failed {
            if self.find(*root).is_some() {
                self.close(*root, Verdict::Failed(cause.as_ref()), &mut give);
            }
        }
        for (root, ids) in acks.edges() {
            let Some(slot) = self.find(root) else { continue };
            slot.edges ^= ids;
            if slot.edges == 0 {
                let verdict = Verdict::Complete { is_marked: slot.is_marked };
                self.close(root, verdict, &mut give);
            }
        }
        self.forget_finished();
    }

    /// Times out the trees that were opened at `deadline` or before.
    pub fn expire(&mut self, deadline: Instant, mut give: impl FnMut(Verdict<'_>, &C, u32)) {
        let expired = self.cohorts.partition_point(|cohort| cohort.born <= deadline) as u32;
        for at in 0..if expired > 0 { self.slots.len() } else { 0 } {
            let Slot { root, cohort, is_open, .. } = self.slots[at];
            if is_open && cohort.wrapping_sub(self.first_cohort) < expired {
                self.close(root, Verdict::TimedOut, &mut give);
            }
        }
        self.forget_finished();
    }

    #[inline]
    fn close(&mut self, root: Root, verdict: Verdict<'_>, give: &mut impl FnMut(Verdict<'_>, &C, u32)) {
        let slot = &mut self.slots[(root & SLOT_MASK) as usize];
        slot.is_open = false;
        self.free.push((root & SLOT_MASK) as u32);
        let cohort = &mut self.cohorts[slot.cohort.wrapping_sub(self.first_cohort) as usize];
        give(verdict, cohort.shared.as_ref().expect("a cohort lives while a root is open"), slot.row);
        cohort.open -= 1;
        if cohort.open == 0 {
            cohort.shared = None;
        }
    }

    fn forget_finished(&mut self) {
        while self.cohorts.pop_front_if(|cohort| cohort.open == 0).is_some() {
            self.first_cohort = self.first_cohort.wrapping_add(1);
        }
    }

    /// When the oldest open tree was opened.
    pub fn oldest(&self) -> Option<Instant> {
        self.cohorts.front().map(|cohort| cohort.born)
    }

    /// The cohorts that have open roots.
    pub fn cohorts(&self) -> impl Iterator<Item = &C> {
        self.cohorts.iter().filter_map(|cohort| cohort.shared.as_ref())
    }

    /// The same cohorts, each with its open rows in order.
    pub fn open_rows(&self) -> impl Iterator<Item = (&C, Vec<u32>)> {
        let mut rows = vec![Vec::new(); self.cohorts.len()];
        for slot in self.slots.iter().filter(|slot| slot.is_open) {
            rows[slot.cohort.wrapping_sub(self.first_cohort) as usize].push(slot.row);
        }
        rows.iter_mut().for_each(|rows| rows.sort_unstable());
        self.cohorts.iter().zip(rows).filter_map(|(cohort, rows)| Some((cohort.shared.as_ref()?, rows)))
    }
}
