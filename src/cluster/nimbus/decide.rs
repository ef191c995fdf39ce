//! When to place a topology, and when to give up on an attempt. It has no I/O and no clock.
//!
//! It keeps nothing but timers, so a new leader starts with nothing to take over, and moves nothing that is well.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::cluster::ClusterState;
use crate::cluster::topologies::{AttemptNumber, Culprit, Event, Phase, Record};
use crate::net::NodeId;

/// After a start, or a time without a quorum, the other nodes get this long to be heard from.
pub const ROLL_CALL: Duration = Duration::from_secs(3);
/// The pause after a second setback. It doubles with each further one, and there is none after the first.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// How soon to try again with a topology that could not be placed.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// What a drain gets beyond the time that its tuples may take.
const DRAIN_MARGIN: Duration = Duration::from_secs(10);

/// The cluster, as this node sees it.
pub struct View<'a> {
    pub state: &'a ClusterState,
    pub live: &'a BTreeSet<NodeId>,
    pub has_quorum: bool,
    pub is_leader: bool,
}

#[derive(Debug, PartialEq)]
pub enum Command {
    /// Find a place for this topology's next attempt.
    Place(String),
    /// Put this event of its latest attempt into the log.
    Record(String, Event),
}

#[derive(Debug, Default)]
pub struct Nimbus {
    /// `None` while there is no quorum.
    roll_call_ends: Option<Instant>,
    /// When to place what follows each of these attempts.
    placements: BTreeMap<AttemptNumber, Instant>,
    /// When to stop waiting for each of these submissions to drain.
    drains: BTreeMap<AttemptNumber, Instant>,
}

impl Nimbus {
    pub fn decide(&mut self, now: Instant, view: &View<'_>) -> Vec<Command> {
        self.roll_call_ends = view.has_quorum.then(|| self.roll_call_ends.unwrap_or(now + ROLL_CALL));
        let mut before = std::mem::take(self);
        self.roll_call_ends = before.roll_call_ends;
        let Some(roll_call_ends) = self.roll_call_ends.filter(|_| view.is_leader) else { return Vec::new() };
        let is_unaccounted = |node: &NodeId| now < roll_call_ends && !view.live.contains(node);
        let mut commands = Vec::new();
        for (name, record) in view.state.topologies.iter().filter(|(_, record)| !record.phase.is_over()) {
            if record.phase == Phase::Stopping {
                let limit = now + record.submission.outline.message_timeout + DRAIN_MARGIN;
                let limit = before.drains.remove(&record.submitted).unwrap_or(limit);
                self.drains.insert(record.submitted, limit);
                if limit <= now {
                    commands.push(Command::Record(name.clone(), Event::DrainExpired));
                    continue;
                }
            }
            if record.assignment.is_some() {
                let is_lost = |node: &NodeId| {
                    !view.state.members.contains_key(node)
                        || !view.live.contains(node) && !is_unaccounted(node)
                };
                let lost = record.layout.workers.iter().map(|slot| slot.node).find(is_lost);
                commands.extend(lost.map(|node| Command::Record(name.clone(), loss(view.state, node))));
                continue;
            }
            let mut due = before.placements.remove(&record.attempt).unwrap_or_else(|| now + pause(record));
            if due <= now && !view.state.members.keys().any(is_unaccounted) {
                commands.push(Command::Place(name.clone()));
                due = now + RETRY_PAUSE;
            }
            self.placements.insert(record.attempt, due);
        }
        commands
    }

    /// When to decide again, even if nothing changes.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let timers = self.placements.values().chain(self.drains.values()).chain(&self.roll_call_ends);
        timers.copied().filter(|&due| due > now).min()
    }
}

fn pause(record: &Record) -> Duration {
    let doublings = record.setbacks.checked_sub(2);
    doublings.map_or(Duration::ZERO, |doublings| (FIRST_PAUSE * (1 << doublings.min(16))).min(LONGEST_PAUSE))
}

fn loss(state: &ClusterState, node: NodeId) -> Event {
    let cause = format!("node {} was lost", state.node_name(node));
    // The next attempt does without that node, so there is no reason to pause before it.
    Event::Broken { culprit: Culprit::Cluster, cause, was_steady: true }
}
