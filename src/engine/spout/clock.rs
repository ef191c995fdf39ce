//! A spout task's watermark. It has no I/O, and is told the time.
//!
//! With event time, it is the least of the open partitions' latest times, less `max_delay`. Once a live input has
//! been quiet for `idle_timeout`, it is marked idle and runs on with the clock. Without event time, it is the clock.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::component::Partition;
use crate::engine::flow::Watermark;
use crate::topology::EventTime;

/// How often a watermark that follows the clock is sent.
const STEP: Duration = Duration::from_millis(100);
/// That of a spout that declares none.
const ONLY_PARTITION: Partition = Partition::MAX;

#[derive(Debug)]
pub struct SpoutClock {
    event_time: Option<(i64, Option<Duration>)>,
    partitions: HashMap<Partition, i64>,
    by_time: BTreeSet<(i64, Partition)>,
    current: Partition,
    /// Of any tuple, in this attempt or an earlier one.
    latest: i64,
    quiet_since: Option<Instant>,
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl SpoutClock {
    pub fn new(event_time: Option<&EventTime>, never_idles: bool, latest: i64) -> Self {
        Self {
            event_time: event_time
                .map(|it| (millis(it.max_delay), (!never_idles).then_some(it.idle_timeout))),
            partitions: HashMap::new(),
            by_time: BTreeSet::new(),
            current: ONLY_PARTITION,
            latest,
            quiet_since: None,
        }
    }

    pub fn latest(&self) -> i64 {
        self.latest
    }

    pub fn open(&mut self, partition: Partition) {
        let time = *self.partitions.entry(partition).or_insert(i64::MIN);
        self.by_time.insert((time, partition));
    }

    pub fn enter(&mut self, partition: Partition) {
        self.open(partition);
        self.current = partition;
    }

    pub fn close(&mut self, partition: Partition) {
        if let Some(time) = self.partitions.remove(&partition) {
            self.by_time.remove(&(time, partition));
        }
    }

    /// Notes the latest time in a batch, and returns the partition with its latest so far.
    pub fn observe(&mut self, time: i64) -> (Partition, i64) {
        let time = self.partitions.get(&self.current).map_or(time, |&before| before.max(time));
        self.close(self.current);
        self.partitions.insert(self.current, time);
        self.by_time.insert((time, self.current));
        (self.latest, self.quiet_since) = (self.latest.max(time), None);
        (self.current, time)
    }

    /// The clock's time, which never goes back.
    pub fn stamp(&mut self, wall: i64) -> i64 {
        self.latest = self.latest.max(wall);
        self.latest
    }

    /// Whether the spout was asked and had nothing. One that is paused or under backpressure is not quiet.
    pub fn set_quiet(&mut self, is_quiet: bool, now: Instant) {
        self.quiet_since = is_quiet.then(|| self.quiet_since.unwrap_or(now));
    }

    /// The watermark, and when it will next move by itself.
    pub fn watermark(&mut self, now: Instant, wall: i64) -> (Watermark, Option<Instant>) {
        let Some((delay, idle_timeout)) = self.event_time else {
            return (Watermark { time: self.stamp(wall), is_idle: false }, Some(now + STEP));
        };
        let idle_from = self.quiet_since.zip(idle_timeout).map(|(since, timeout)| (since, since + timeout));
        match idle_from {
            Some((_, from)) if from <= now && self.latest == i64::MIN => {
                (Watermark { time: i64::MIN, is_idle: true }, None)
            }
            Some((since, from)) if from <= now => {
                let time = self.latest.saturating_sub(delay).saturating_add(millis(now - since));
                (Watermark { time, is_idle: true }, Some(now + STEP))
            }
            _ => {
                let time = self.by_time.first().map_or(i64::MIN, |(time, _)| time.saturating_sub(delay));
                (Watermark { time, is_idle: false }, idle_from.map(|(_, from)| from))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unread_partitions_hold_the_watermark_until_the_input_is_idle() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let mut clock =
            SpoutClock::new(Some(&EventTime { max_delay: second, ..EventTime::new("t") }), false, i64::MIN);
        clock.open(2);
        clock.enter(1);
        clock.observe(9000);
        assert_eq!(clock.watermark(start, 0), (Watermark::START, None));
        clock.enter(2);
        clock.observe(5000);
        clock.set_quiet(true, start);
        assert_eq!(
            clock.watermark(start, 0),
            (Watermark { time: 4000, is_idle: false }, Some(start + 30 * second))
        );
        assert_eq!(clock.watermark(start + 30 * second, 0).0, Watermark { time: 38_000, is_idle: true });
    }
}
