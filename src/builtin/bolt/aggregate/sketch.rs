//! A histogram for percentiles, in bounded memory.
//!
//! A number's bucket is its bit pattern without the last few bits. As few bits are dropped as leave
//! [`MAX_BUCKETS`] buckets, so the sketch depends only on which numbers it was given, not on their order or on
//! how they were split up. While no bit is dropped, it is exact.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const MAX_BUCKETS: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sketch {
    dropped: u32,
    buckets: BTreeMap<u64, Bucket>,
}

/// The least number, the greatest, and how many there are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Bucket(f64, f64, u64);

impl Sketch {
    /// Ignores what is not a number.
    pub fn add(&mut self, number: f64) {
        if !number.is_nan() {
            // Adding zero turns -0.0 into 0.0.
            self.insert(Bucket(number + 0.0, number + 0.0, 1));
            self.fit(self.dropped);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.fit(other.dropped);
        other.buckets.values().for_each(|bucket| self.insert(*bucket));
        self.fit(self.dropped);
    }

    fn insert(&mut self, new: Bucket) {
        let bits = new.0.to_bits();
        let ascending = if new.0 < 0.0 { !bits } else { bits | 1 << 63 };
        let joined = |old: &mut Bucket| *old = Bucket(old.0.min(new.0), old.1.max(new.1), old.2 + new.2);
        self.buckets.entry(ascending >> self.dropped).and_modify(joined).or_insert(new);
    }

    /// Drops at least this many bits, and as many more as the limit takes.
    fn fit(&mut self, mut dropped: u32) {
        if dropped <= self.dropped && self.buckets.len() <= MAX_BUCKETS {
            return;
        }
        dropped = dropped.max(self.dropped);
        let count_without = |bits: u32| {
            let keys = self.buckets.keys().map(|key| key >> bits);
            keys.clone().zip(keys.skip(1)).filter(|(key, next)| key != next).count() + 1
        };
        while count_without(dropped - self.dropped) > MAX_BUCKETS {
            dropped += 1;
        }
        self.dropped = dropped;
        std::mem::take(&mut self.buckets).into_values().for_each(|bucket| self.insert(bucket));
    }

    /// SQL's `percentile_cont` or, without interpolation, `percentile_disc`. `None` if it is empty.
    pub fn percentile(&self, fraction: f64, interpolates: bool) -> Option<f64> {
        let count: u64 = self.buckets.values().map(|bucket| bucket.2).sum();
        if !interpolates {
            // 0.07 × 100 is a little over 7 in floating point.
            let reached = (fraction * count as f64 * (1.0 - 4.0 * f64::EPSILON)).ceil() as u64;
            return self.nth(reached.saturating_sub(1));
        }
        let place = fraction * count.checked_sub(1)? as f64;
        Some(between(self.nth(place.floor() as u64)?, self.nth(place.ceil() as u64)?, place.fract()))
    }

    /// Takes the numbers of a bucket to be evenly spread.
    fn nth(&self, mut rank: u64) -> Option<f64> {
        for &Bucket(least, greatest, count) in self.buckets.values() {
            if rank < count {
                return Some(between(least, greatest, rank as f64 / (count - 1).max(1) as f64));
            }
            rank -= count;
        }
        None
    }
}

fn between(low: f64, high: f64, fraction: f64) -> f64 {
    match high - low {
        _ if low == high || fraction == 0.0 => low,
        gap if gap.is_finite() && fraction < 1.0 => low + gap * fraction,
        _ => low * (1.0 - fraction) + high * fraction,
    }
}
