//! How many trees a spout task may have open.
//!
//! No fixed default suits both fast bolts, which need many to stay busy, and slow ones, behind which many
//! would time out while they wait. So the limit doubles while trees are young, and halves when they grow old.

use std::time::Duration;

const FIRST: usize = 256;
const LEAST: usize = 16;
const MOST: usize = 1 << 16;

#[derive(Debug)]
pub struct PendingWindow {
    limit: usize,
    is_fixed: bool,
    /// Since the limit was last reconsidered.
    verdicts: usize,
    oldest: Duration,
}

impl PendingWindow {
    pub fn new(stated: Option<usize>) -> Self {
        Self {
            limit: stated.unwrap_or(FIRST),
            is_fixed: stated.is_some(),
            verdicts: 0,
            oldest: Duration::ZERO,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Notes verdicts that came when the oldest open tree had this age.
    pub fn record(&mut self, verdicts: usize, age: Duration, timeout: Duration) {
        self.verdicts += verdicts;
        self.oldest = self.oldest.max(age);
        if self.is_fixed || self.verdicts < self.limit {
            return;
        }
        if self.oldest < timeout / 4 {
            self.limit = (self.limit * 2).min(MOST);
        } else if self.oldest > timeout / 2 {
            self.limit = (self.limit / 2).max(LEAST);
        }
        (self.verdicts, self.oldest) = (0, Duration::ZERO);
    }
}
