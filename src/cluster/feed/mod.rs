//! `streamd feed`: numbered lines from a client, through a node, to a feeder's task; confirmations back.
//!
//! The node only finds the worker and passes bytes on, so it holds nothing that its death could lose. Whenever
//! the route breaks, the client asks for a new one and sends all that is unconfirmed again.

mod client;
mod server;

use serde::{Deserialize, Serialize};

pub use self::client::{FeedFailure, feed};
pub use self::server::Route;
pub(super) use self::server::serve;
use super::ClusterError;
use crate::builtin::feeder::{self, SessionId};
use crate::component::{Role, list_of};
use crate::topology::Topology;

/// The longest line.
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// Asks for a route to a feeder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeedRequest {
    /// The topology's name.
    pub topology: String,
    /// The feeder's name.
    pub spout: String,
    /// The same on every route of one client.
    pub session: SessionId,
    /// The number of lines that the client knows to be committed.
    pub confirmed: u64,
}

/// The answer to a [`FeedRequest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FeedReply {
    /// The route is open. The client now sends lines, and is sent how many are committed.
    Open {
        /// The topology's [run](crate::engine::Manifest::run).
        run: u64,
        /// Whether its spouts are taking tuples.
        is_active: bool,
        /// The nodes to try if this one is lost.
        nodes: Vec<String>,
    },
    /// The topology is on its way up, and waits for this.
    NotYet(String),
}

/// From the client.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Frame {
    /// Whole lines follow as bulk, and this many came before them.
    Lines(u64),
    /// Everything is confirmed, and there is no more.
    Done,
}

impl FeedRequest {
    pub(super) fn not_running(&self, reason: &str) -> ClusterError {
        ClusterError::Refused(format!("the topology `{}` is not running: {reason}", self.topology))
    }

    /// Says what is wrong, unless the spout is one of the topology's feeders.
    pub(super) fn check(&self, topology: &Topology) -> Result<(), String> {
        let feeders =
            topology.components.iter().filter(|it| it.role == Role::Spout && it.kind == feeder::TYPE);
        let names: Vec<_> = feeders.map(|feeder| feeder.name.as_str()).collect();
        let choices = match names[..] {
            _ if names.contains(&self.spout.as_str()) => return Ok(()),
            [] => "it has no spout of that type".to_owned(),
            _ => format!("choose from {}", list_of(names)),
        };
        Err(format!("the topology `{}` has no feeder called `{}`; {choices}", self.topology, self.spout))
    }
}
