//! What `join` and `dedup` remember of one key, searchable by event time.
//!
//! Nearly all tuples come nearly in order, and go into a sorted queue, which is small and quick. One that
//! would have to shift much of the queue goes into a tree, so that no order of arrival is quadratic.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::component::{Interval, Spec};

/// The most items that an insertion may shift.
const MAX_SHIFT: usize = 64;

/// The setting `within`, in milliseconds.
pub fn within_millis(within: Option<Interval>, spec: &mut Spec<'_>) -> Option<i64> {
    let millis = within?.millis();
    spec.uses_time();
    Some(millis)
}

#[derive(Serialize, Deserialize)]
pub struct Timeline<T> {
    queue: VecDeque<(i64, T)>,
    strays: BTreeMap<i64, Vec<T>>,
}

impl<T> Timeline<T> {
    pub fn new() -> Self {
        Self { queue: VecDeque::new(), strays: BTreeMap::new() }
    }

    pub fn insert(&mut self, time: i64, item: T) {
        let at = self.queue.partition_point(|(other, _)| *other <= time);
        if at.min(self.queue.len() - at) > MAX_SHIFT {
            return self.strays.entry(time).or_default().push(item);
        }
        if self.queue.is_empty() {
            // Most keys only ever have one.
            self.queue.reserve_exact(1);
        }
        self.queue.insert(at, (time, item));
    }

    /// The items that are at most `within` from `time`.
    pub fn around(&mut self, time: i64, within: i64) -> impl Iterator<Item = (i64, &mut T)> {
        let span = time.saturating_sub(within)..=time.saturating_add(within);
        let from = self.queue.partition_point(|(other, _)| other < span.start());
        let to = self.queue.partition_point(|(other, _)| other <= span.end());
        let strays = self.strays.range_mut(span);
        let strays = strays.flat_map(|(&time, items)| items.iter_mut().map(move |item| (time, item)));
        self.queue.range_mut(from..to).map(|(time, item)| (*time, item)).chain(strays)
    }

    pub fn earliest(&self) -> Option<i64> {
        let queued = self.queue.front().map(|(time, _)| *time);
        queued.into_iter().chain(self.strays.keys().next().copied()).min()
    }

    /// Removes the earliest item, if `is_due` says so of its time.
    pub fn pop_if(&mut self, is_due: impl FnOnce(i64) -> bool) -> Option<(i64, T)> {
        let time = self.earliest()?;
        if !is_due(time) {
            return None;
        }
        let Some(mut strays) = self.strays.first_entry().filter(|first| *first.key() == time) else {
            return self.queue.pop_front();
        };
        let item = strays.get_mut().pop()?;
        if strays.get().is_empty() {
            strays.remove();
        }
        Some((time, item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_items_are_found_and_leave_in_order() {
        let times: Vec<i64> = (0..2000).map(|n| n * 7919 % 701 - 350).collect();
        let mut timeline = Timeline::new();
        times.iter().for_each(|&time| timeline.insert(time, time));
        assert!(!timeline.strays.is_empty());
        for time in [-360, -1, 200, i64::MAX] {
            let near = times.iter().filter(|other| other.abs_diff(time) <= 20);
            assert_eq!(timeline.around(time, 20).count(), near.count());
        }
        let left: Vec<_> = std::iter::from_fn(|| timeline.pop_if(|time| time < 0)).collect();
        assert!(left.is_sorted() && left.iter().all(|(time, item)| time == item));
        assert_eq!(left.len(), times.iter().filter(|time| **time < 0).count());
        assert_eq!(timeline.earliest(), Some(0));
    }
}
