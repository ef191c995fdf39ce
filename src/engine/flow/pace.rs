//! How many tuples to hand over at once: as many as take a few milliseconds.
//!
//! Fast code gets whole batches. Slow code gets single tuples, so that their emits and acks leave at once
//! and idle tasks get a share.

use std::time::Duration;

const TARGET: Duration = Duration::from_millis(4);
const MOST_ROWS: usize = 1 << 16;
const GROWTH: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Pace(usize);

impl Default for Pace {
    fn default() -> Self {
        Self(1)
    }
}

impl Pace {
    pub fn rows(self) -> usize {
        self.0
    }

    pub fn record(&mut self, rows: usize, took: Duration) {
        let fitting =
            (rows as u128 * TARGET.as_nanos() / took.as_nanos().max(1)).min(MOST_ROWS as u128) as usize;
        // A few tuples that were quick say little, as fixed costs dominate.
        self.0 = if took > TARGET { fitting.max(1) } else { fitting.min(rows * GROWTH).max(self.0) };
    }
}
