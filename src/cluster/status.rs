//! What `list` and `status` say of a topology. It is a pure function of its record, and of what its workers say.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::ClusterState;
use super::topologies::{Assignment, AttemptNumber, Phase, Record};
use crate::component::Guarantee;
use crate::engine::{ComponentStatus, Counts};
use crate::net::NodeId;

/// What a topology is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It has not yet had all its components open.
    Starting,
    /// All its components are open.
    Running,
    /// They are, but its spouts are paused.
    Inactive,
    /// It ran, and is on its way back from a checkpoint.
    Recovering,
    /// It was killed.
    Stopped,
    /// Its input has ended.
    Finished,
    /// It was given up on.
    Failed,
}

impl State {
    /// Whether it stays so until it is submitted again.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Stopped | Self::Finished | Self::Failed)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A topology in brief.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    /// Unique on its cluster.
    pub name: String,
    /// What it is doing.
    pub state: State,
    /// Why it is not simply running.
    pub reason: Option<String>,
    /// The guarantee in effect.
    pub guarantee: Guarantee,
}

/// A topology in full.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopologyStatus {
    /// The brief.
    #[serde(flatten)]
    pub listing: Listing,
    /// The processes that it has.
    pub workers: Vec<WorkerStatus>,
    /// Upstream first.
    pub components: Vec<ComponentReport>,
    /// What its workers and components are waiting out.
    pub outages: Vec<String>,
    /// The components that give less than its guarantee, and why.
    pub weaknesses: Vec<String>,
    /// What last made it roll back.
    pub last_setback: Option<String>,
    /// The last committed checkpoint; 0 if there is none.
    pub checkpoint: u64,
    /// The checkpoint that it was submitted with, unless it started afresh.
    pub resumed_from: Option<u64>,
    /// Tells this submission from others under the same name.
    pub submission: AttemptNumber,
    /// Rises when the cluster records a change to it.
    pub revision: u64,
}

/// A worker's process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerStatus {
    /// Its node's name.
    pub node: String,
    /// On that node's machine.
    pub pid: u32,
    /// Its log there, unless the node does not answer.
    pub log: Option<PathBuf>,
    /// The components that have tasks in it.
    pub components: Vec<String>,
}

/// A component, over all workers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ComponentReport {
    /// Unique in the topology.
    pub name: String,
    /// The number of its tasks.
    pub parallelism: usize,
    /// Since the topology started afresh.
    #[serde(flatten)]
    pub counts: Counts,
    /// Whether it is a spout that is being asked for tuples.
    pub is_active: bool,
}

/// A worker, as its supervisor sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    /// Its [`Slot::id`](super::topologies::Slot::id).
    pub slot: usize,
    /// Its process.
    pub pid: u32,
    /// Its log.
    pub log: PathBuf,
    /// What it says of itself, if it answers.
    pub pulse: Option<Pulse>,
}

/// What a worker says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pulse {
    /// Its latest attempt, and its part of each component in that.
    pub attempt: Option<(AttemptNumber, Vec<ComponentStatus>)>,
    /// Why it is waiting for the cluster to take or give a checkpoint.
    pub outage: Option<String>,
}

impl Listing {
    /// From the record alone.
    pub fn of(cluster: &ClusterState, name: &str, record: &Record) -> Self {
        let assignment = record.assignment.as_ref();
        let state = match record.phase {
            Phase::Stopped => State::Stopped,
            Phase::Finished => State::Finished,
            Phase::Failed => State::Failed,
            _ if !record.has_run => State::Starting,
            _ if !assignment.is_some_and(Assignment::is_open) => State::Recovering,
            _ if record.is_active => State::Running,
            _ => State::Inactive,
        };
        let reason = record.obstacle.clone().or_else(|| match state {
            State::Stopped => Some("it was killed".to_owned()),
            State::Finished => Some("its input has ended".to_owned()),
            State::Starting | State::Recovering => Some(delay(cluster, record)),
            _ if record.phase == Phase::Stopping => Some("it was killed, and is draining".to_owned()),
            _ if assignment?.is_draining => Some("it is draining, to move off a node that stops".to_owned()),
            State::Inactive => Some("its spouts are deactivated".to_owned()),
            _ => None,
        });
        let reason = reason.map(|reason| record.submission.secrets.hide(&reason));
        Self { name: name.to_owned(), state, reason, guarantee: record.submission.outline.guarantee }
    }
}

/// What a topology that is not open yet is waiting for.
fn delay(cluster: &ClusterState, record: &Record) -> String {
    let workers = || record.assignment.iter().flat_map(|it| it.workers.iter().zip(&record.layout.workers));
    let laggard = (workers().find(|(worker, _)| worker.process.is_none()).map(|(_, slot)| (slot, "start")))
        .or_else(|| {
            workers().find(|(worker, _)| !worker.is_open).map(|(_, slot)| (slot, "open its components"))
        });
    let wait = match laggard {
        Some((slot, deed)) => {
            format!("it waits for its worker on node {} to {deed}", cluster.node_name(slot.node))
        }
        None => "it is about to be placed".to_owned(),
    };
    record.setback.as_ref().map_or(wait.clone(), |setback| format!("{}; {wait}", setback.cause))
}

impl TopologyStatus {
    /// `sightings` has the workers of each node that has answered.
    pub fn of(
        cluster: &ClusterState,
        name: &str,
        record: &Record,
        sightings: &BTreeMap<NodeId, Vec<Sighting>>,
    ) -> Self {
        let (outline, hide) =
            (&record.submission.outline, |text: &String| record.submission.secrets.hide(text));
        let mut listing = Listing::of(cluster, name, record);
        let (mut workers, mut outages, mut silent) = (Vec::new(), Vec::new(), None);
        let mut live = BTreeMap::<&str, ComponentStatus>::new();
        for (worker, slot) in record.layout.workers.iter().enumerate() {
            let (node, seen) = (cluster.node_name(slot.node), sightings.get(&slot.node));
            let sighting = seen.and_then(|seen| seen.iter().find(|sighting| sighting.slot == slot.id));
            let recorded = || Some(record.assignment.as_ref()?.workers[worker].process.as_ref()?.pid);
            let pid = if seen.is_some() { sighting.map(|sighting| sighting.pid) } else { recorded() };
            workers.extend(pid.map(|pid| WorkerStatus {
                node: node.to_owned(),
                pid,
                log: sighting.map(|sighting| sighting.log.clone()),
                components: components_of(record, worker),
            }));
            let pulse = sighting.and_then(|sighting| sighting.pulse.as_ref());
            outages.extend(pulse.and_then(|it| it.outage.as_ref()).map(|it| format!("on node {node}: {it}")));
            let Some((_, parts)) =
                pulse.and_then(|it| it.attempt.as_ref()).filter(|it| it.0 == record.attempt)
            else {
                silent = Some(node);
                continue;
            };
            for part in parts {
                live.entry(&part.name).or_default().merge(part);
                outages
                    .extend(part.outage.as_ref().map(|it| format!("`{}` on node {node}: {it}", part.name)));
            }
        }
        if let Some(node) = silent.filter(|_| matches!(listing.state, State::Running | State::Inactive)) {
            listing.state = State::Recovering;
            listing.reason = Some(format!("its worker on node {node} does not answer"));
        }
        // The counts of only some workers would add up to nothing that was ever true.
        let has_live_counts = record.assignment.is_some() && silent.is_none();
        let saved = record.final_counts.as_ref().unwrap_or(&record.manifest.counts);
        let report = |(name, parallelism): &(String, usize)| {
            let live = live.get(name.as_str()).filter(|_| has_live_counts);
            ComponentReport {
                name: name.clone(),
                parallelism: *parallelism,
                counts: live.map(|live| live.counts).or(saved.get(name).copied()).unwrap_or_default(),
                is_active: live.is_some_and(|live| live.is_active),
            }
        };
        Self {
            listing,
            workers,
            components: outline.components.iter().map(report).collect(),
            outages: outages.iter().filter(|_| record.assignment.is_some()).map(hide).collect(),
            weaknesses: outline.describe_weaknesses(),
            last_setback: record.setback.as_ref().map(|setback| hide(&setback.cause)),
            checkpoint: record.manifest.id,
            resumed_from: record.resumed_from,
            submission: record.submitted,
            revision: record.revision,
        }
    }
}

fn components_of(record: &Record, worker: usize) -> Vec<String> {
    let outline = &record.submission.outline;
    let seated = outline.executors().zip(&record.layout.placement).filter(|(_, seat)| **seat == worker);
    let mut chains: Vec<_> = seated.map(|((chain, _), _)| chain).collect();
    chains.dedup();
    chains.into_iter().flat_map(|chain| outline.chains[chain].components.clone()).collect()
}
