//! Which parts of a file a task is to read, and which have been read.
//!
//! A file is cut into ranges of one size, which are dealt to the tasks in turn. A task reads its ranges in order,
//! so one offset says how far it has come. A restart adds up what all old tasks had read, whatever their number,
//! and deals again. That sum has gaps only as far as one task had run ahead of another.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The size of a range. Saved positions depend on it.
const RANGE: u64 = 1 << 20;

/// Offsets, as ascending ranges that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spans(Vec<(u64, u64)>);

impl Spans {
    pub fn union(spans: impl Iterator<Item = (u64, u64)>) -> Self {
        let mut spans: Vec<_> = spans.filter(|(start, end)| start < end).collect();
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(spans)
    }

    /// The first run of offsets from `from` on that are not among these.
    fn gap(&self, from: u64) -> Range<u64> {
        match self.0[self.0.partition_point(|span| span.1 <= from)..] {
            [(start, end), ref later @ ..] if start <= from => {
                end..later.first().map_or(u64::MAX, |next| next.0)
            }
            [(start, _), ..] => from..start,
            [] => from..u64::MAX,
        }
    }
}

/// One task's part in reading one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    /// What was read before this run.
    earlier: Spans,
    /// The task has the ranges `turn`, `turn + tasks` and so on.
    turn: u64,
    tasks: u64,
    /// It has read those up to here.
    reached: u64,
}

impl Progress {
    pub fn new(earlier: Spans, turn: u64, tasks: u64) -> Self {
        Self { earlier, turn, tasks, reached: 0 }
    }

    /// Whether the task has the first range. That one also keeps what was read before.
    pub fn is_first(&self) -> bool {
        self.turn == 0
    }

    /// Gives the whole file to the task that has its first range.
    pub fn take_all(&mut self) {
        self.tasks = 1;
    }

    pub fn reach(&mut self, offset: u64) {
        self.reached = self.reached.max(offset);
    }

    pub fn has_begun(&self) -> bool {
        self.reached > 0 || self.is_first() && !self.earlier.0.is_empty()
    }

    /// What to read next in a file of `len` bytes.
    pub fn next(&self, len: u64) -> Option<Range<u64>> {
        let mut from = self.reached;
        loop {
            let gap = self.earlier.gap(from);
            if gap.start >= len {
                return None;
            }
            let range = gap.start / RANGE;
            match (self.turn + self.tasks - range % self.tasks) % self.tasks {
                0 => return Some(gap.start..gap.end.min(len).min((range + 1) * RANGE)),
                ahead => from = (range + ahead) * RANGE,
            }
        }
    }

    /// How many bytes are left to read.
    pub fn left(&self, len: u64) -> u64 {
        let (mut rest, mut left) = (self.clone(), 0);
        while let Some(range) = rest.next(len) {
            left += range.end - range.start;
            rest.reach(range.end);
        }
        left
    }

    /// The form for a saved position, in which one task speaks for the earlier runs.
    pub fn saved(&self) -> Self {
        Self { earlier: if self.is_first() { self.earlier.clone() } else { Spans::default() }, ..*self }
    }

    /// Everything that is known to have been read.
    pub fn read(&self) -> impl Iterator<Item = (u64, u64)> {
        let starts = (self.turn * RANGE..self.reached).step_by((self.tasks * RANGE) as usize);
        starts.map(|start| (start, self.reached.min(start + RANGE))).chain(self.earlier.0.iter().copied())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::builtin::format::seeded;

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn every_byte_is_read_once_across_restarts_rescaling_and_growth(
            runs in prop::collection::vec((0..6 * RANGE, prop::collection::vec(0..4 * RANGE, 1..5)), 0..6),
        ) {
            let (mut len, mut earlier, mut pieces) = (1, Spans::default(), Vec::new());
            for (growth, budgets) in runs.into_iter().chain([(0, vec![u64::MAX; 3])]) {
                len += growth;
                let mut saved = Vec::new();
                for (turn, mut budget) in budgets.iter().copied().enumerate() {
                    let mut task = Progress::new(earlier.clone(), turn as u64, budgets.len() as u64);
                    while let Some(range) = task.next(len).filter(|_| budget > 0) {
                        let taken = budget.min(range.end - range.start);
                        budget -= taken;
                        pieces.push((range.start, range.start + taken));
                        task.reach(range.start + taken);
                    }
                    saved.extend(task.has_begun().then(|| task.saved()));
                }
                earlier = Spans::union(saved.iter().flat_map(Progress::read));
                prop_assert_eq!(&earlier, &Spans::union(pieces.iter().copied()));
            }
            prop_assert_eq!(earlier, Spans(vec![(0, len)]));
            prop_assert_eq!(pieces.iter().map(|(start, end)| end - start).sum::<u64>(), len);
        }
    }
}
