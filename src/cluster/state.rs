//! What every node agrees on, and the changes that the log can make to it.
//!
//! [`ClusterState::apply`] runs on every node, for every entry, and again after each restart. It must
//! depend on nothing but its arguments: no clock, no randomness, no hash order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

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
}

/// One entry of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// Adds a node or updates it. Any other node of that name is forgotten.
    Register(NodeId, Member),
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
                Ok(())
            }
        }
    }

    /// The blobs that the cluster must keep. These are repaired, and all others collected.
    pub fn referenced_blobs(&self) -> BTreeSet<BlobId> {
        BTreeSet::new()
    }

    /// The node called `name`.
    pub fn member_named(&self, name: &str) -> Option<(NodeId, &Member)> {
        self.members.iter().find(|(_, member)| member.name == name).map(|(id, member)| (*id, member))
    }
}
