//! The tuples that a bolt's child has been given, or is about to be. It has no I/O, and is told the time.
//!
//! A child reads in order, so a verdict or the answer to a heartbeat shows that it has read all that came before.
//! Only what is unread is limited, to a moment's work: a slow child has little waiting, a fast one never runs dry,
//! and one that keeps tuples for a batch can keep any number.
//!
//! When a child dies, only the tuple that it was surely working on is blamed. The others go to the next child one
//! at a time, so that the culprit is found if it is among them. For a child that keeps tuples, being read alone
//! is not enough: an isolated tuple also waits for the verdicts on those before it, and holds back those after it.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::{Duration, Instant};

/// The unread tuples should take about this long.
const WINDOW_TIME: Duration = Duration::from_millis(50);
const LEAST_WINDOW: i64 = 2;
const MOST_WINDOW: i64 = 1024;
/// Isolation waits this many beats for a verdict. pystorm's batches take two ticks, or two seconds.
const PATIENCE_BEATS: u32 = 3;
/// After each such wait in vain, this many times more tuples go: the child may be waiting for a full batch.
const STRIDE_GROWTH: usize = 4;

struct Entry<T> {
    tuple: T,
    /// It was with a child that died.
    is_suspect: bool,
    is_isolated: bool,
    read_at: Option<Instant>,
}

/// Ids are positive, and rise in the order of sending.
pub struct Flight<T> {
    waiting: VecDeque<Entry<T>>,
    sent: BTreeMap<i64, Entry<T>>,
    last_sent: i64,
    last_read: i64,
    last_suspect: i64,
    /// The last tuple sent, if it is isolated.
    isolated: Option<i64>,
    /// The beats since the last tuple was sent.
    beats: u32,
    /// How many tuples may go after the next wait in vain, and how many still may after the last.
    stride: usize,
    allowance: usize,
    /// For each heartbeat that is unanswered, the last tuple before it.
    heartbeats: VecDeque<i64>,
    last_heartbeat: i64,
    /// The tuple that the last emit was anchored to.
    in_hand: Option<i64>,
    /// The last thing that the child did was to fail a tuple, as clients do before they exit on an exception.
    has_just_failed: bool,
    window: i64,
    /// Since when the window has had its size, and the last tuple read by then.
    epoch: (Instant, i64),
}

impl<T> Flight<T> {
    pub fn new(now: Instant) -> Self {
        Self {
            waiting: VecDeque::new(),
            sent: BTreeMap::new(),
            last_sent: 0,
            last_read: 0,
            last_suspect: 0,
            isolated: None,
            beats: 0,
            stride: 1,
            allowance: 0,
            heartbeats: VecDeque::new(),
            last_heartbeat: 0,
            in_hand: None,
            has_just_failed: false,
            window: LEAST_WINDOW,
            epoch: (now, 0),
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len() + self.sent.len()
    }

    pub fn unread(&self) -> usize {
        (self.last_sent - self.last_read) as usize
    }

    /// Whether the child has something to answer.
    pub fn awaits_child(&self) -> bool {
        self.unread() > 0 || !self.heartbeats.is_empty()
    }

    pub fn awaits_heartbeat(&self) -> bool {
        !self.heartbeats.is_empty()
    }

    /// How many more tuples could be sent at once.
    pub fn room(&self) -> usize {
        (self.window as usize).saturating_sub(self.unread() + self.waiting.len())
    }

    pub fn push(&mut self, tuple: T, is_isolated: bool) {
        self.waiting.push_back(Entry { tuple, is_suspect: is_isolated, is_isolated, read_at: None });
    }

    /// The child has been sent a tick or, if it gets none, a second has passed.
    pub fn note_beat(&mut self) {
        self.beats = self.beats.saturating_add(1);
    }

    /// Whether isolation lets the next tuple go.
    fn admits(&mut self, is_isolated: bool) -> bool {
        if self.sent.is_empty() {
            (self.stride, self.allowance) = (1, 0);
        } else if is_isolated || self.isolated.is_some_and(|id| self.sent.contains_key(&id)) {
            if self.allowance == 0 {
                if self.beats < PATIENCE_BEATS || self.awaits_child() {
                    return false;
                }
                (self.allowance, self.stride) = (self.stride, self.stride.saturating_mul(STRIDE_GROWTH));
            }
            self.allowance -= 1;
        }
        true
    }

    /// The next tuple to send and its id, if it may go now.
    pub fn send(&mut self) -> Option<(i64, &T)> {
        let &Entry { is_suspect, is_isolated, .. } = self.waiting.front()?;
        let goes_alone = is_suspect || self.last_suspect > self.last_read;
        if self.unread() >= if goes_alone { 1 } else { self.window as usize } || !self.admits(is_isolated) {
            return None;
        }
        let entry = self.waiting.pop_front()?;
        self.last_sent += 1;
        (self.isolated, self.beats) = (is_isolated.then_some(self.last_sent), 0);
        if is_suspect {
            self.last_suspect = self.last_sent;
        }
        Some((self.last_sent, &self.sent.entry(self.last_sent).or_insert(entry).tuple))
    }

    /// Whether a heartbeat should follow now, to learn when the child has got this far.
    pub fn needs_heartbeat(&self) -> bool {
        let unmarked = self.last_sent - self.last_heartbeat.max(self.last_read);
        unmarked >= self.window / 2 || unmarked > 0 && self.last_suspect == self.last_sent
    }

    pub fn note_heartbeat(&mut self) {
        self.heartbeats.push_back(self.last_sent);
        self.last_heartbeat = self.last_sent;
    }

    pub fn note_sync(&mut self, now: Instant) {
        if let Some(id) = self.heartbeats.pop_front() {
            self.note_read(id, now);
        }
    }

    /// The child has emitted with this anchor. Returns the tuple unless it is settled.
    pub fn anchor(&mut self, id: i64, now: Instant) -> Option<&mut T> {
        self.sent.contains_key(&id).then(|| self.note_read(id - 1, now))?;
        (self.in_hand, self.has_just_failed) = (Some(id), false);
        self.sent.get_mut(&id).map(|entry| &mut entry.tuple)
    }

    pub fn get(&self, id: i64) -> Option<&T> {
        self.sent.get(&id).map(|entry| &entry.tuple)
    }

    /// Takes the tuple that a verdict is about, unless it has had one.
    pub fn settle(&mut self, id: i64, is_ack: bool, now: Instant) -> Option<T> {
        let entry = self.sent.remove(&id)?;
        self.note_read(id, now);
        // Heartbeats from before it have been answered, or never will be.
        while self.heartbeats.pop_front_if(|before| *before < id).is_some() {}
        self.has_just_failed = !is_ack;
        Some(entry.tuple)
    }

    fn note_read(&mut self, id: i64, now: Instant) {
        if id <= self.last_read {
            return;
        }
        for (_, entry) in self.sent.range_mut(self.last_read + 1..=id) {
            entry.read_at.get_or_insert(now);
        }
        self.last_read = id;
        let (since, read) = (self.epoch.0, id - self.epoch.1);
        if read >= self.window {
            let fitting = read as f64 * WINDOW_TIME.div_duration_f64(now - since);
            self.window = (fitting as i64).clamp(LEAST_WINDOW, MOST_WINDOW.min(self.window * 2));
            self.epoch = (now, id);
        }
    }

    /// The tuple that the child has kept longest without a verdict, and since when.
    pub fn oldest_kept(&self) -> Option<(i64, Instant)> {
        let (&id, entry) = self.sent.first_key_value().filter(|(id, _)| **id <= self.last_read)?;
        Some((id, entry.read_at?))
    }

    /// Takes a tuple away from the child.
    pub fn withdraw(&mut self, id: i64) -> Option<T> {
        self.sent.remove(&id).map(|entry| entry.tuple)
    }

    /// Whether the child has read a tuple and not settled it.
    pub fn has_kept(&self) -> bool {
        self.oldest_kept().is_some()
    }

    /// Whether a tuple could be the cause if the child died now.
    pub fn suspects_tuple(&self) -> bool {
        self.has_just_failed || !self.sent.is_empty()
    }

    /// The child has died. Returns the tuples to blame, if it can have been working on any, and the others
    /// that cannot be sent again.
    pub fn lose_child(&mut self, was_working: bool, can_resend: impl Fn(&T) -> bool) -> (Vec<T>, Vec<T>) {
        let in_hand = self.in_hand.take().filter(|id| self.sent.contains_key(id));
        let culprits = match (in_hand, self.unread()) {
            _ if mem::take(&mut self.has_just_failed) || !was_working => 0..0,
            (Some(id), _) => id..id + 1,
            (None, 1) => self.last_sent..self.last_sent + 1,
            // It had read everything, so it died over something that it kept.
            (None, 0) => 0..self.last_sent + 1,
            (None, _) => 0..0,
        };
        let (mut blamed, mut returned) = (Vec::new(), Vec::new());
        for (id, entry) in mem::take(&mut self.sent).into_iter().rev() {
            if culprits.contains(&id) {
                blamed.push(entry.tuple);
            } else if can_resend(&entry.tuple) {
                let is_isolated = entry.is_isolated || entry.read_at.is_some();
                self.waiting.push_front(Entry { is_suspect: true, is_isolated, read_at: None, ..entry });
            } else {
                returned.push(entry.tuple);
            }
        }
        self.heartbeats.clear();
        (self.last_read, self.epoch.1, self.window) = (self.last_sent, self.last_sent, LEAST_WINDOW);
        (blamed, returned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send_all(flight: &mut Flight<char>) -> Vec<(i64, char)> {
        let sent: Vec<_> = std::iter::from_fn(|| flight.send().map(|(id, tuple)| (id, *tuple))).collect();
        if flight.needs_heartbeat() {
            flight.note_heartbeat();
        }
        sent
    }

    fn flight_of(tuples: &str, now: Instant) -> Flight<char> {
        let mut flight = Flight::new(now);
        tuples.chars().for_each(|tuple| flight.push(tuple, false));
        flight
    }

    #[test]
    fn the_window_follows_the_childs_speed() {
        let window_at = |pace: Duration| {
            let mut now = Instant::now();
            let mut flight = flight_of(&"x".repeat(5000), now);
            while flight.len() > 0 {
                for (id, _) in send_all(&mut flight) {
                    now += pace;
                    flight.settle(id, true, now);
                }
            }
            flight.room()
        };
        assert_eq!(
            [10, 1000, 1_000_000].map(|micros| window_at(Duration::from_micros(micros))),
            [1024, 50, 2]
        );
    }

    #[test]
    fn a_child_that_keeps_tuples_is_given_more_once_it_has_read_them() {
        let now = Instant::now();
        let mut flight = flight_of("abcd", now);
        assert_eq!(send_all(&mut flight), [(1, 'a'), (2, 'b')]);
        assert_eq!((send_all(&mut flight), flight.oldest_kept()), (vec![], None));
        flight.note_sync(now);
        assert_eq!((send_all(&mut flight), flight.oldest_kept()), (vec![(3, 'c'), (4, 'd')], Some((1, now))));
    }

    #[test]
    fn only_a_tuple_that_was_alone_with_the_child_is_blamed() {
        let now = Instant::now();
        let mut flight = flight_of("abc", now);
        send_all(&mut flight);
        assert_eq!(flight.lose_child(true, |_| true), (vec![], vec![]));
        assert_eq!(send_all(&mut flight), [(3, 'a')]);
        flight.settle(3, true, now);
        assert_eq!(send_all(&mut flight), [(4, 'b')]);
        assert_eq!(flight.lose_child(true, |_| true), (vec!['b'], vec![]));
        assert_eq!(send_all(&mut flight), [(5, 'c')]);
    }

    #[test]
    fn the_neighbour_of_a_tuple_that_the_child_failed_is_not_blamed() {
        let now = Instant::now();
        let mut flight = flight_of("ab", now);
        send_all(&mut flight);
        assert_eq!((flight.settle(1, false, now), flight.settle(1, true, now)), (Some('a'), None));
        assert_eq!(flight.lose_child(true, |_| true), (vec![], vec![]));
    }
}
