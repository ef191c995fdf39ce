//! What the two ends of a connection tell each other first, and when that rules the connection out.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Fault;

/// Raised whenever a release can no longer work with the one before it.
pub const PROTOCOL: u32 = 1;
/// This release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(u64);

        impl $name {
            /// An id that was never used before.
            pub fn random() -> Self {
                Self(rand::random())
            }
        }

        impl From<u64> for $name {
            fn from(id: u64) -> Self {
                Self(id)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }
    };
}

random_id! {
    /// Tells apart clusters, even those that share a token.
    ClusterId
}

random_id! {
    /// Belongs to one data directory. Names and addresses can pass to another node; this cannot.
    NodeId
}

/// Who is at one end of a connection. Later releases may add fields, but must keep these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// The protocol that it speaks.
    pub protocol: u32,
    /// Its release.
    pub version: String,
    /// Its cluster. Clients, and nodes that have yet to join, have none.
    pub cluster: Option<ClusterId>,
    /// Set if it is a node.
    pub node: Option<NodeId>,
}

impl Default for Identity {
    fn default() -> Self {
        Self { protocol: PROTOCOL, version: VERSION.to_owned(), cluster: None, node: None }
    }
}

impl Identity {
    /// Both ends come to the same verdict, so each can explain a refusal by itself.
    pub(super) fn admit(&self, peer: &Self) -> Result<(), Fault> {
        if self.protocol != peer.protocol {
            return Err(Fault::Incompatible { version: peer.version.clone(), protocol: peer.protocol });
        }
        match (self.cluster, peer.cluster) {
            (Some(ours), Some(theirs)) if ours != theirs => Err(Fault::OtherCluster { ours, theirs }),
            _ => Ok(()),
        }
    }
}
