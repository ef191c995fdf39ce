//! Totals a sliding run of panes in a few merges a window, however many panes it spans.
//!
//! This is the two-stacks queue. Panes before `split` are summed from the right, so that dropping the oldest
//! is a pop; those from `split` to `reach` are summed from the left. When the window's start passes `split`,
//! everything is summed from the right anew. Only every √n-th of those sums is kept, and the others are
//! filled in as their turn comes: an accumulator that grows, such as a set, would otherwise be held n times.
//!
//! It is only a cache: the panes hold the truth.

use std::collections::VecDeque;

use super::panes::Pane;
use super::{Merge, Windowed};

pub(super) struct Stacks<A> {
    /// Each is the total of the panes from its slot up to `split`. The earliest slot is last.
    front: Vec<Pane<A>>,
    back: Option<Windowed<A>>,
    split: i64,
    reach: i64,
}

impl<A> Default for Stacks<A> {
    fn default() -> Self {
        Self { front: Vec::new(), back: None, split: i64::MIN, reach: i64::MIN }
    }
}

fn append<A: Merge + Clone>(total: &mut Option<Windowed<A>>, next: &Windowed<A>) {
    match total {
        Some(total) => total.merge(next),
        None => *total = Some(next.clone()),
    }
}

impl<A: Merge + Clone> Stacks<A> {
    /// Whether the pane at `slot` is already part of some total.
    pub fn covers(&self, slot: i64) -> bool {
        slot < self.reach
    }

    /// Adds to the totals what was just added to a pane that they cover.
    pub fn amend(&mut self, slot: i64, added: &Windowed<A>) {
        if slot >= self.split {
            return append(&mut self.back, added);
        }
        self.front.iter_mut().filter(|sum| sum.slot <= slot).for_each(|sum| sum.content.merge(added));
    }

    /// The total of the panes before `end`, of which there must be some. Neither `end` nor the first pane's
    /// window may move back between calls.
    pub fn total(&mut self, panes: &VecDeque<Pane<A>>, end: i64) -> Windowed<A> {
        let index_of = |slot: i64| panes.partition_point(|pane| pane.slot < slot);
        let first = panes[0].slot;
        if first >= self.split {
            *self = Self { split: end, reach: end, ..Self::default() };
            let count = index_of(end);
            self.extend_front(panes, count, count.isqrt());
        }
        while self.front.pop_if(|sum| sum.slot < first).is_some() {}
        self.extend_front(panes, index_of(self.front.last().map_or(self.split, |sum| sum.slot)), 1);
        for pane in panes.range(index_of(self.reach)..index_of(end)) {
            append(&mut self.back, &pane.content);
        }
        self.reach = end;
        let mut total = self.front.last().expect("the first pane is before the split").content.clone();
        self.back.iter().for_each(|back| total.merge(back));
        total
    }

    /// Sums the first `count` panes onto the front stack, `stride` at a time.
    fn extend_front(&mut self, panes: &VecDeque<Pane<A>>, count: usize, stride: usize) {
        for from in (0..count).step_by(stride).rev() {
            let mut sum = panes[from].clone();
            let rest = panes.range(from + 1..count.min(from + stride)).chain(self.front.last());
            rest.for_each(|pane| sum.content.merge(&pane.content));
            self.front.push(sum);
        }
    }
}
