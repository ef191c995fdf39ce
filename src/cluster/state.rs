//! What every node agrees on, and the changes that the log can make to it.
//!
//! [`ClusterState::apply`] runs on every node, for every entry, and again after each restart. It must
//! depend on nothing but its arguments: no clock, no randomness, no hash order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::platform::Platform;
use super::topologies::{self, Action, AttemptNumber, Record};
use crate::component::closest;
use crate::net::NodeId;
use crate::store::BlobId;

/// A node, as it last described itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Unique in the cluster.
    pub name: String,
    /// Where other nodes reach it, as `host:port`.
    pub address: String,
    /// The release that it runs.
    pub version: String,
    /// What users' programs must be built for.
    pub platform: Platform,
    /// How many cores it may use.
    pub cores: usize,
    /// What a component's `on` is matched against.
    pub labels: BTreeMap<String, String>,
    /// Where its workers may listen; on any free port if `None`.
    pub worker_ports: Option<RangeInclusive<u16>>,
}

/// The replicated state. It is copied for each change, so large parts belong behind an `Arc`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterState {
    /// The nodes, dead or alive.
    pub members: BTreeMap<NodeId, Member>,
    /// The members that have been told to stop, and take no work until they register again.
    pub leaving: BTreeSet<NodeId>,
    /// By name, running or not.
    pub topologies: BTreeMap<String, Arc<Record>>,
    /// The last number that was drawn.
    pub attempts: AttemptNumber,
}

/// One entry of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// Adds a node or updates it. Any other node of that name is forgotten.
    Register(NodeId, Member),
    /// Drains the topologies that have workers on a node, so that they go on elsewhere.
    Leave(NodeId),
    /// Changes the topology of this name.
    Topology(String, Action),
}

/// Whether a change was made, or why not.
pub type Outcome = Result<(), String>;

impl ClusterState {
    /// Makes a change. One that is refused must leave the state as it was.
    pub fn apply(&mut self, change: Change) -> Outcome {
        match change {
            Change::Register(id, member) => {
                self.members.retain(|_, other| other.name != member.name);
                self.members.insert(id, member);
                self.leaving.retain(|other| *other != id && self.members.contains_key(other));
                Ok(())
            }
            Change::Leave(id) => {
                self.leaving.insert(id);
                let affected = self.topologies.values_mut().filter(|record| record.runs_on(id));
                for assignment in affected.filter_map(|record| Arc::make_mut(record).assignment.as_mut()) {
                    assignment.is_draining = true;
                }
                Ok(())
            }
            Change::Topology(name, action) => topologies::apply(self, &name, action),
        }
    }

    /// The blobs that the cluster must keep. These are repaired, and all others collected.
    pub fn referenced_blobs(&self) -> BTreeSet<BlobId> {
        self.topologies.values().flat_map(|record| record.blobs()).collect()
    }

    /// What to tell a user who names a topology that the cluster does not have.
    pub fn no_such_topology(&self, name: &str) -> String {
        match closest(name, self.topologies.keys().map(String::as_str)) {
            Some(near) => format!("there is no topology `{name}`; did you mean `{near}`?"),
            None => format!("there is no topology `{name}`; `streamd list` shows those that there are"),
        }
    }

    /// A node's name, for messages.
    pub fn node_name(&self, node: NodeId) -> &str {
        self.members.get(&node).map_or("(since replaced)", |member| &member.name)
    }

    /// The node called `name`.
    pub fn member_named(&self, name: &str) -> Option<(NodeId, &Member)> {
        self.members.iter().find(|(_, member)| member.name == name).map(|(id, member)| (*id, member))
    }
}
