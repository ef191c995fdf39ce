//! The cluster: its nodes, what they agree on, and the client that talks to them.
//!
//! Gossip suspects and Raft decides. Everything that must survive is either in [`ClusterState`],
//! which changes only through the replicated log, or in a blob that the state names.

pub mod bundle;
mod client;
pub mod executable;
pub mod feed;
pub mod listener;
pub mod local;
#[cfg(feature = "node")]
mod nimbus;
#[cfg(feature = "node")]
pub mod node;
pub mod platform;
pub mod protocol;
pub mod query;
pub mod sight;
pub mod state;
pub mod status;
#[cfg(feature = "node")]
mod supervisor;
pub mod topologies;
pub mod transport;
pub mod worker;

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

/// Runs work that blocks off the threads that keep the process responsive.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
