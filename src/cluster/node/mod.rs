//! A node: one member of the Raft group, a gossiper, a keeper of blobs and a door for clients.
//!
//! [`run`] takes it from its data directory to a running member, and down again. [`Node`] is what
//! the parts that run on it share.

mod addresses;
mod blobs;
mod consensus;
mod data;
mod data_dir;
mod error;
mod formation;
mod gossip;
mod lifecycle;
mod membership;
mod peers;
mod presence;
mod raft;
mod server;
mod upkeep;
mod voters;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use tokio::sync::{RwLock, watch};

pub use self::error::NodeError;
pub use self::formation::Origin;
use self::gossip::Gossip;
pub use self::gossip::Liveness;
pub use self::lifecycle::{Options, run};
use self::peers::Peers;
use self::raft::Raft;
use super::protocol::{NodeRequest, Reply};
use super::supervisor::Roster;
use super::{ClusterState, Member, blocking};
use crate::net::{ClusterId, ClusterKey, Endpoint, NodeId};
use crate::store::BlobStore;

/// A running node.
pub struct Node {
    id: NodeId,
    cluster: ClusterId,
    member: Member,
    data_dir: PathBuf,
    key: ClusterKey,
    endpoint: Endpoint,
    peers: Arc<Peers>,
    gossip: Gossip,
    raft: Raft,
    state: watch::Receiver<Arc<ClusterState>>,
    leader: watch::Receiver<Option<NodeId>>,
    store: BlobStore,
    roster: Roster,
    /// On the leader: shared by proposals, and taken whole to change the voters. So a blob is on a
    /// majority of whoever votes when the log names it.
    seating: RwLock<()>,
}

impl Node {
    /// This node's id.
    pub fn id(&self) -> NodeId {
        self.id
    }

    /// The cluster that it belongs to.
    pub fn cluster(&self) -> ClusterId {
        self.cluster
    }

    /// What it says of itself.
    pub fn member(&self) -> &Member {
        &self.member
    }

    /// Its data directory, as an absolute path.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The key that its workers need.
    pub fn key(&self) -> &ClusterKey {
        &self.key
    }

    /// Where processes on this machine reach it.
    pub fn local_address(&self) -> std::net::SocketAddr {
        addresses::seen_from_this_machine(self.endpoint.local_address())
    }

    /// The address that its socket is bound to.
    pub fn bound_address(&self) -> std::net::SocketAddr {
        self.endpoint.local_address()
    }

    /// The state as applied here. It may be behind the leader's: see [`catch_up`](Self::catch_up).
    pub fn state(&self) -> Arc<ClusterState> {
        self.state.borrow().clone()
    }

    /// Follows [`state`](Self::state).
    pub fn watch_state(&self) -> watch::Receiver<Arc<ClusterState>> {
        self.state.clone()
    }

    /// Follows which nodes are alive.
    pub fn watch_liveness(&self) -> watch::Receiver<Liveness> {
        self.gossip.liveness.clone()
    }

    /// Follows who leads, as far as this node knows. A leader that is cut off may still name itself.
    pub fn watch_leader(&self) -> watch::Receiver<Option<NodeId>> {
        self.leader.clone()
    }

    /// Whether this node believes that it leads.
    pub fn is_leader(&self) -> bool {
        *self.leader.borrow() == Some(self.id)
    }

    /// Asks one node, which may be this one, about itself, once.
    pub async fn call_node(&self, node: NodeId, request: NodeRequest) -> Reply {
        if node == self.id {
            self.answer_for_itself(request).await
        } else {
            self.peers.call(node, request.into()).await
        }
    }

    pub(super) fn roster(&self) -> &Roster {
        &self.roster
    }

    fn is_alive(&self, node: NodeId) -> bool {
        self.gossip.liveness.borrow().live().contains(&node)
    }

    /// The voters: two sets while they are being changed, and a quorum is a majority of each.
    fn voter_sets(&self) -> Vec<BTreeSet<NodeId>> {
        self.raft.server_metrics().borrow_watched().membership_config.get_joint_config().clone()
    }

    fn voters(&self) -> BTreeSet<NodeId> {
        self.raft.voter_ids().collect()
    }
}

fn is_quorum(voter_sets: &[BTreeSet<NodeId>], nodes: &BTreeSet<NodeId>) -> bool {
    !voter_sets.is_empty() && voter_sets.iter().all(|voters| has_majority(voters, nodes))
}

fn has_majority(voters: &BTreeSet<NodeId>, nodes: &BTreeSet<NodeId>) -> bool {
    voters.intersection(nodes).count() > voters.len() / 2
}
