//! Merges the barriers, watermarks and ends of a task's input channels into one of each.
//!
//! A channel that has delivered a barrier is not read until all have, so the task's snapshot holds exactly
//! the tuples from before it. Ended channels still deliver barriers, so none is ever waited for in vain.

use super::Watermark;

#[derive(Clone, Copy, Debug)]
struct Lane {
    watermark: Watermark,
    has_ended: bool,
    is_blocked: bool,
}

#[derive(Debug)]
pub struct Aligner {
    lanes: Vec<Lane>,
    blocked: usize,
    is_fresh: bool,
}

impl Aligner {
    pub fn new(channels: usize) -> Self {
        let lane = Lane { watermark: Watermark::START, has_ended: false, is_blocked: false };
        Self { lanes: vec![lane; channels], blocked: 0, is_fresh: false }
    }

    pub fn is_blocked(&self, channel: usize) -> bool {
        self.lanes[channel].is_blocked
    }

    /// True if this was the last channel to deliver the barrier; all are then read again.
    pub fn barrier(&mut self, channel: usize) -> bool {
        assert!(!self.lanes[channel].is_blocked, "a blocked channel was read");
        self.lanes[channel].is_blocked = true;
        self.blocked = (self.blocked + 1) % self.lanes.len();
        if self.blocked == 0 {
            self.lanes.iter_mut().for_each(|lane| lane.is_blocked = false);
        }
        self.blocked == 0
    }

    pub fn advance(&mut self, channel: usize, watermark: Watermark) {
        self.lanes[channel].watermark = watermark;
    }

    /// Once all channels have ended: whether any end was fresh.
    pub fn end(&mut self, channel: usize, is_fresh: bool) -> Option<bool> {
        self.lanes[channel].has_ended = true;
        self.is_fresh |= is_fresh;
        self.lanes.iter().all(|lane| lane.has_ended).then_some(self.is_fresh)
    }

    /// The earliest among the active channels or, if there is none, the latest of all.
    pub fn watermark(&self) -> Watermark {
        let active = self.lanes.iter().filter(|lane| !lane.has_ended && !lane.watermark.is_idle);
        match active.map(|lane| lane.watermark.time).min() {
            Some(time) => Watermark { time, is_idle: false },
            None => Watermark {
                time: self.lanes.iter().fold(i64::MIN, |time, lane| time.max(lane.watermark.time)),
                is_idle: true,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_and_ended_channels_do_not_hold_the_watermark_back() {
        let mut aligner = Aligner::new(3);
        aligner.advance(0, Watermark { time: 11, is_idle: false });
        assert_eq!(aligner.watermark(), Watermark::START);
        aligner.advance(1, Watermark { time: i64::MIN, is_idle: true });
        assert_eq!(aligner.end(2, true), None);
        assert_eq!(aligner.watermark(), Watermark { time: 11, is_idle: false });
        assert_eq!(aligner.end(0, false), None);
        assert_eq!(aligner.watermark(), Watermark { time: 11, is_idle: true });
        assert_eq!(aligner.end(1, false), Some(true));
    }
}
