//! Where the other nodes are, and connections to them.
//!
//! The newest word on a node's address is its own, through gossip. The log and the data directory
//! only fill in for nodes that have not been heard from.

use std::collections::BTreeMap;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::cluster::protocol::{Call, Reply, Request};
use crate::cluster::{ClusterError, Member};
use crate::net::{Connection, Endpoint, NodeId, Pool, Stream};

/// Which of the two connections to a node to use.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    /// Raft and gossip, whose delay would look like a failure.
    Urgent,
    General,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Contact {
    pub name: String,
    pub address: String,
}

impl From<&Member> for Contact {
    fn from(member: &Member) -> Self {
        Self { name: member.name.clone(), address: member.address.clone() }
    }
}

pub(super) struct Peers {
    contacts: RwLock<BTreeMap<NodeId, Contact>>,
    urgent: Pool,
    general: Pool,
}

impl Peers {
    pub fn new(endpoint: &Endpoint, contacts: BTreeMap<NodeId, Contact>) -> Self {
        let pool = || Pool::new(endpoint.clone());
        Self { contacts: RwLock::new(contacts), urgent: pool(), general: pool() }
    }

    pub fn contact(&self, node: NodeId) -> Option<Contact> {
        self.contacts.read().get(&node).cloned()
    }

    /// The node's name, for messages.
    pub fn name(&self, node: NodeId) -> String {
        self.contact(node).map_or_else(|| node.to_string(), |contact| contact.name)
    }

    /// Records what a node says of itself.
    pub fn update(&self, node: NodeId, contact: Contact) {
        self.contacts.write().insert(node, contact);
    }

    /// Records what the log says of a node, unless something is known already.
    pub fn fill_in(&self, node: NodeId, member: &Member) {
        self.contacts.write().entry(node).or_insert_with(|| member.into());
    }

    pub fn pool(&self, lane: Lane) -> &Pool {
        match lane {
            Lane::Urgent => &self.urgent,
            Lane::General => &self.general,
        }
    }

    pub async fn connect(&self, node: NodeId, lane: Lane) -> Result<Connection, ClusterError> {
        let unknown = || ClusterError::Unavailable(format!("the address of node {node} is not known yet"));
        let Contact { address, .. } = self.contact(node).ok_or_else(unknown)?;
        // Even a wrong token only means that something else has the address for now.
        self.pool(lane).get_node(node, &address).await.map_err(ClusterError::unavailable)
    }

    pub async fn open(&self, node: NodeId, lane: Lane, call: &Call) -> Result<Stream, ClusterError> {
        Ok(self.connect(node, lane).await?.open(call).await?)
    }

    pub async fn call(&self, node: NodeId, request: Request) -> Reply {
        self.open(node, Lane::General, &Call::new(request)).await?.receive().await?
    }
}
