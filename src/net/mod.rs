//! Authenticated connections between nodes, workers and clients, over QUIC.
//!
//! Every process of a cluster derives the same key pair from the token, and every connection is
//! mutual TLS 1.3 with it. The two ends then say who they are, so a [`Connection`] always leads to a
//! process that knows the token, speaks this protocol and belongs to no other cluster.
//!
//! A request is one [`Stream`] of length-limited frames. The token is the only credential: whoever
//! has it may do anything.

mod endpoint;
mod identity;
mod pool;
mod stream;
mod token;

use std::sync::Arc;

pub use endpoint::{Connection, Endpoint, Incoming, MAX_STREAMS};
pub use identity::{ClusterId, Identity, NodeId, PROTOCOL, VERSION};
pub use pool::Pool;
pub use stream::{MAX_FRAME_BYTES, Reader, Stream, Writer, decode, encode};
pub use token::{ClusterKey, Token, TokenError};

/// Why a peer could not be talked to. Each message reads on from the peer's address.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// The address leads nowhere.
    #[error("cannot be resolved: {0}")]
    Unresolved(String),
    /// Nothing came back in time.
    #[error("does not answer; check that a node runs there and that its UDP port is open")]
    Silent,
    /// The two ends derived different keys.
    #[error(
        "has a different token; give every node and client the same one, in STREAMD_TOKEN or --token-file"
    )]
    WrongToken,
    /// The token is the same, but the cluster is not.
    #[error("belongs to another cluster ({theirs}, not {ours}), and clusters never merge")]
    OtherCluster {
        /// This end's cluster.
        ours: ClusterId,
        /// The peer's.
        theirs: ClusterId,
    },
    /// The peer runs a release that this one cannot work with.
    #[error(
        "runs an incompatible version: streamd {version} (protocol {protocol}), while this is \
         {VERSION} (protocol {PROTOCOL}); run the same version on both"
    )]
    Incompatible {
        /// The peer's release.
        version: String,
        /// The peer's protocol.
        protocol: u32,
    },
    /// Some other node has taken the address.
    #[error("is now the address of a different node")]
    OtherNode,
    /// A frame or bulk transfer, in either direction, was past its limit.
    #[error("cannot send or take a message of {bytes} bytes: the limit is {limit}")]
    Oversized {
        /// The size that was announced.
        bytes: u64,
        /// The most that is accepted.
        limit: u64,
    },
    /// A frame was not what the protocol calls for.
    #[error("sent a malformed frame: {0}")]
    Malformed(String),
    /// The connection or stream ended early.
    #[error("broke off: {0}")]
    Lost(String),
}

/// A [`Fault`], and the peer that it concerns.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{peer} {fault}")]
pub struct NetError {
    /// The peer's address.
    pub peer: Arc<str>,
    /// What went wrong.
    pub fault: Fault,
}

impl NetError {
    /// Whether trying again might work with nobody's help.
    pub fn is_transient(&self) -> bool {
        matches!(self.fault, Fault::Unresolved(_) | Fault::Silent | Fault::OtherNode | Fault::Lost(_))
    }
}

impl Fault {
    fn at(self, peer: &Arc<str>) -> NetError {
        NetError { peer: peer.clone(), fault: self }
    }
}

impl From<quinn::ConnectionError> for Fault {
    fn from(error: quinn::ConnectionError) -> Self {
        use quinn::ConnectionError::*;
        // QUIC sets these codes aside for TLS alerts. With one fixed TLS setup, only the key can differ.
        let is_tls_alert = |code| (0x100..0x200).contains(&u64::from(code));
        match error {
            TransportError(error) if is_tls_alert(error.code) => Self::WrongToken,
            ConnectionClosed(close) if is_tls_alert(close.error_code) => Self::WrongToken,
            TimedOut => Self::Silent,
            other => Self::Lost(other.to_string()),
        }
    }
}
