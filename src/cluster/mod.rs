//! The cluster: its nodes, what they agree on, and the client that talks to them.
//!
//! Gossip suspects and Raft decides. Everything that must survive is either in [`ClusterState`],
//! which changes only through the replicated log, or in a blob that the state names.

mod client;
pub mod local;
#[cfg(feature = "node")]
pub mod node;
pub mod protocol;
pub mod sight;
pub mod state;
pub mod topologies;
pub mod transport;

pub use client::Client;
pub use state::{Change, ClusterState, Member};

use crate::net::NetError;

/// The UDP port of a node that is given no other.
pub const DEFAULT_PORT: u16 = 7700;

/// Why a request to the cluster failed.
#[derive(Clone, Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum ClusterError {
    /// Asking again would get the same answer.
    #[error("{0}")]
    Refused(String),
    /// Asking again may work. If a change was asked for, it may still take effect.
    #[error("{0}")]
    Unavailable(String),
    /// Too few voters can be reached. If a change was asked for, it may still take effect.
    #[error("the cluster has no quorum: {0}")]
    NoQuorum(String),
}

impl ClusterError {
    /// A [`Refused`](Self::Refused) for this reason.
    pub fn refused(reason: impl ToString) -> Self {
        Self::Refused(reason.to_string())
    }

    /// An [`Unavailable`](Self::Unavailable) for this reason.
    pub fn unavailable(reason: impl ToString) -> Self {
        Self::Unavailable(reason.to_string())
    }
}

impl From<NetError> for ClusterError {
    fn from(error: NetError) -> Self {
        if error.is_transient() { Self::unavailable(error) } else { Self::refused(error) }
    }
}
