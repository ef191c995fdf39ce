//! What clients and nodes ask of a node.
//!
//! A stream opens with a [`Call`] and is answered with a [`Reply`]; a few requests carry more before
//! or after the reply. Any request may arrive twice, because a caller that hears nothing asks again.
//! It then has the same [`RequestId`], and the log applies a change only once for each id.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::feed::{FeedReply, FeedRequest};
use super::query::SavedState;
use super::sight::Sight;
use super::status::{Listing, Sighting, TopologyStatus};
use super::{Change, ClusterError, Member};
use crate::net::{NodeId, Stream};
use crate::store::BlobId;

/// The most that one blob holds.
pub const MAX_BLOB_BYTES: u64 = 2 << 30;

/// The same for all attempts at one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId(u64);

impl RequestId {
    /// For a new request.
    pub fn random() -> Self {
        Self(rand::random())
    }
}

/// The first frame of a stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// Recognises a repeat.
    pub id: RequestId,
    /// Set by a node that passes the call to the leader, so that it goes no further.
    pub forwarded: bool,
    /// What is asked.
    pub request: Request,
}

impl Call {
    /// A first attempt at `request`.
    pub fn new(request: Request) -> Self {
        Self { id: RequestId::random(), forwarded: false, request }
    }
}

/// The answer to a [`Call`].
pub type Reply = Result<Response, ClusterError>;

/// What can be asked of any node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// For the leader; the node passes it on.
    Leader(LeaderRequest),
    /// About this node's own machine.
    Node(NodeRequest),
    /// Answered with `Topologies`.
    List,
    /// Answered with `Status`.
    Status {
        /// The topology's name.
        topology: String,
        /// If its revision is still this, the answer waits up to a second for a change.
        seen: Option<u64>,
    },
    /// Answered at once, with `Done`.
    Ping,
    /// Answered with `Done` once this node is a member and up to date with a leader.
    Health,
    /// Answered with `Feed`; the stream then carries lines and confirmations.
    Feed(FeedRequest),
    /// Answered with `State`, as of every commit so far.
    State {
        /// The topology's name.
        topology: String,
        /// One of its bolts with state.
        component: String,
    },
    /// Answered with `File` if this topology's dead letters are in one, and with `Done` if they are state.
    DeadLetterFile(String),
    /// Stores the bulk that follows on this node and a majority of the voters. Answered with `Blob`.
    PutBlob,
    /// Finds a blob anywhere in the cluster. Answered with `Blob`, then the bulk.
    GetBlob(BlobId),
    /// Between nodes: as `PutBlob`, on this node alone.
    PutCopy,
    /// Between nodes: as `GetBlob`, from this node alone.
    GetCopy(BlobId),
    /// Answered with `Done` once this node has a good copy of each of these.
    HoldBlobs(BTreeSet<BlobId>),
    /// Between nodes: one exchange of Raft's follows, in place of a reply.
    Raft,
}

/// What only the leader can answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LeaderRequest {
    /// Makes a node a member, or updates its entry. Answered with `Joined`.
    Join(NodeId, Member),
    /// Appends to the log. Answered with `LogIndex` once it is committed.
    Propose(Change),
    /// Answered with a `LogIndex` that covers everything committed so far.
    ReadIndex,
    /// Answered with `Nodes`.
    Nodes,
}

impl From<LeaderRequest> for Request {
    fn from(request: LeaderRequest) -> Self {
        Self::Leader(request)
    }
}

/// What each node answers for itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NodeRequest {
    /// Answered with its `Sights` of these paths.
    Look(BTreeSet<PathBuf>),
    /// Answered with its `Workers` for the topology of this name.
    Inspect(String),
}

impl From<NodeRequest> for Request {
    fn from(request: NodeRequest) -> Self {
        Self::Node(request)
    }
}

/// What a request yields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Response {
    /// Nothing more to say.
    Done,
    /// The members, with the new one.
    Joined(BTreeMap<NodeId, Member>),
    /// A position in the log.
    LogIndex(u64),
    /// The nodes, by name.
    Nodes(Vec<NodeStatus>),
    /// The topologies, by name.
    Topologies(Vec<Listing>),
    /// The topology in question.
    Status(Box<TopologyStatus>),
    /// What a node sees at each path.
    Sights(BTreeMap<PathBuf, Sight>),
    /// A node's workers.
    Workers(Vec<Sighting>),
    /// Whether a feeder can be reached.
    Feed(FeedReply),
    /// Where a bolt's committed state is.
    State(Box<SavedState>),
    /// A file's contents follow, as bulk.
    File,
    /// The blob in question.
    Blob(BlobId),
}

impl Response {
    /// The error for a response that does not go with its request.
    pub fn unexpected(self) -> ClusterError {
        ClusterError::Refused(format!("a node gave an answer that does not fit the request: {self:?}"))
    }
}

/// The answer to `GetBlob` and `GetCopy`.
pub(super) async fn send_blob(
    mut stream: Stream,
    id: BlobId,
    found: Result<bytes::Bytes, ClusterError>,
) -> Result<(), ClusterError> {
    stream.send(&found.as_ref().map(|_| Response::Blob(id))).await?;
    Ok(stream.send_bulk(found?).await?)
}

/// A node, as the leader sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    /// What it says of itself.
    #[serde(flatten)]
    pub member: Member,
    /// Whether gossip hears from it.
    pub alive: bool,
    /// Its part in Raft.
    pub role: Role,
}

/// A node's part in Raft. Every node runs workers, whatever its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The voter that is nimbus for now.
    Leader,
    /// Counts towards the quorum, and keeps a copy of every blob.
    Voter,
    /// Follows the log, ready to replace a voter.
    Learner,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How many more nodes, whichever they are, can fail at once without costing the quorum.
pub fn tolerated_failures(nodes: &[NodeStatus]) -> usize {
    let voters = || nodes.iter().filter(|node| node.role != Role::Learner);
    voters().filter(|voter| voter.alive).count().saturating_sub(voters().count() / 2 + 1)
}
