//! The acker of one spout task: eight bytes for each open root, and exactly one verdict for each.
//!
//! The roots of one batch form a cohort, which holds their age and whatever else they share. A root is its cohort's
//! number and its row, so acks walk through memory in order, and news about a finished cohort finds nothing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::{Acks, Ledger, first_root};
use crate::tuple::Root;

const ROW_BITS: u32 = 16;
/// The edge that keeps a root open while the spout is still sending its tuple.
const SENDING: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict<'a> {
    Complete { is_marked: bool },
    Failed(Option<&'a Arc<str>>),
    TimedOut,
}

#[derive(Debug)]
struct Cohort<C> {
    born: Instant,
    /// For each row, the XOR of its open edges. Zero once it has had its verdict.
    edges: Vec<u64>,
    /// As long as the last marked row needs.
    marks: Vec<bool>,
    open: usize,
    shared: C,
}

impl<C> Cohort<C> {
    fn open_rows(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.edges).filter(|(_, edges)| **edges != 0).map(|(row, _)| row)
    }
}

/// Verdicts are given to a function, with the cohort's `C` and the root's row in it.
#[derive(Debug)]
pub struct Tracker<C> {
    prefix: u64,
    /// One that is finished is `None` until all before it are.
    cohorts: VecDeque<Option<Cohort<C>>>,
    /// The number of the front one. It wraps.
    first: u32,
    open: usize,
}

impl<C> Tracker<C> {
    pub fn new(executor: usize) -> Self {
        Self { prefix: first_root(executor), cohorts: VecDeque::new(), first: 0, open: 0 }
    }

    pub fn open_count(&self) -> usize {
        self.open
    }

    /// Opens a root for each row that is tracked, and gives zero for the others. None of them can complete
    /// before [`Tracker::release`].
    pub fn open(&mut self, now: Instant, is_tracked: &[bool], shared: C) -> Vec<Root> {
        assert!(is_tracked.len() <= 1 << ROW_BITS, "the pace keeps batches within what a root can number");
        let base = self.prefix | u64::from(self.first.wrapping_add(self.cohorts.len() as u32)) << ROW_BITS;
        let open = is_tracked.iter().filter(|&&it| it).count();
        if open > 0 {
            let edges = is_tracked.iter().map(|&it| SENDING * u64::from(it)).collect();
            self.cohorts.push_back(Some(Cohort { born: now, edges, marks: Vec::new(), open, shared }));
            self.open += open;
        }
        is_tracked.iter().enumerate().map(|(row, &it)| (base | row as u64) * u64::from(it)).collect()
    }

    /// Lets roots complete, once the edges to their first tuples are in the ledger.
    pub fn release(roots: &[Root], ledger: &mut Ledger) {
        ledger.toggle(roots, || SENDING);
    }

    /// The place of an open root's cohort, the cohort, and the root's row.
    #[inline(always)]
    fn find(&mut self, root: Root) -> Option<(usize, &mut Cohort<C>, usize)> {
        let (at, row) = (((root >> ROW_BITS) as u32).wrapping_sub(self.first) as usize, root as u16 as usize);
        let cohort = self.cohorts.get_mut(at)?.as_mut()?;
        (*cohort.edges.get(row)? != 0).then_some((at, cohort, row))
    }

    pub fn apply(&mut self, acks: &Acks, mut give: impl FnMut(Verdict<'_>, &C, u32)) {
        for &root in &acks.marked {
            if let Some((_, cohort, row)) = self.find(root) {
                cohort.marks.resize(cohort.marks.len().max(row + 1), false);
                cohort.marks[row] = true;
            }
        }
        for (root, cause) in &acks.failed {
            if let Some((at, cohort, row)) = self.find(*root) {
                cohort.edges[row] = 0;
                give(Verdict::Failed(cause.as_ref()), &cohort.shared, row as u32);
                self.count_verdict(at);
            }
        }
        for &[root, ids] in acks.edges() {
            let Some((at, cohort, row)) = self.find(Root::from_le_bytes(root)) else { continue };
            cohort.edges[row] ^= u64::from_le_bytes(ids);
            if cohort.edges[row] == 0 {
                give(
                    Verdict::Complete { is_marked: cohort.marks.get(row) == Some(&true) },
                    &cohort.shared,
                    row as u32,
                );
                self.count_verdict(at);
            }
        }
        self.forget_finished();
    }

    #[inline(always)]
    fn count_verdict(&mut self, at: usize) {
        self.open -= 1;
        self.cohorts[at].take_if(|cohort| {
            cohort.open -= 1;
            cohort.open == 0
        });
    }

    /// Times out the trees that were opened at `deadline` or before.
    pub fn expire(&mut self, deadline: Instant, mut give: impl FnMut(Verdict<'_>, &C, u32)) {
        while let Some(cohort) =
            self.cohorts.front_mut().and_then(|front| front.take_if(|it| it.born <= deadline))
        {
            cohort.open_rows().for_each(|row| give(Verdict::TimedOut, &cohort.shared, row));
            self.open -= cohort.open;
            self.forget_finished();
        }
    }

    fn forget_finished(&mut self) {
        while self.cohorts.pop_front_if(|cohort| cohort.is_none()).is_some() {
            self.first = self.first.wrapping_add(1);
        }
    }

    /// When the oldest open tree was opened.
    pub fn oldest(&self) -> Option<Instant> {
        Some(self.cohorts.front()?.as_ref()?.born)
    }

    /// The cohorts that have open roots.
    pub fn cohorts(&self) -> impl Iterator<Item = &C> {
        self.cohorts.iter().flatten().map(|cohort| &cohort.shared)
    }

    /// The same cohorts, each with its open rows in order.
    pub fn open_rows(&self) -> impl Iterator<Item = (&C, Vec<u32>)> {
        self.cohorts.iter().flatten().map(|cohort| (&cohort.shared, cohort.open_rows().collect()))
    }
}
