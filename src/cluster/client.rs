//! Asks the cluster for things, through whichever of the given nodes answers.
//!
//! The node finds the leader, so one reachable node is enough. The client's own job is to move on when
//! its node dies or is cut off from the quorum, repeating the request under the same id.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;

use super::protocol::{Call, LeaderRequest, MAX_BLOB_BYTES, NodeStatus, Reply, Request, Response};
use super::status::{Listing, TopologyStatus};
use super::topologies::Action;
use super::{Change, ClusterError};
use crate::net::{Connection, Endpoint, Stream};
use crate::store::BlobId;

/// How long after a first failure to go on trying.
const PATIENCE: Duration = Duration::from_millis(1500);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A way into the cluster. Clones share a connection.
#[derive(Clone, Debug)]
pub struct Client {
    endpoint: Endpoint,
    addresses: Arc<[String]>,
    current: Arc<Mutex<Option<Connection>>>,
}

impl Client {
    /// A client of the nodes at `addresses` (`host:port`). It connects when it is first used.
    pub fn new(endpoint: Endpoint, addresses: Vec<String>) -> Self {
        Self { endpoint, addresses: addresses.into(), current: Arc::default() }
    }

    /// A client that may also turn to the nodes at `more`.
    pub(super) fn also_knowing(self, mut more: Vec<String>) -> Self {
        more.retain(|address| !self.addresses.contains(address));
        Self { addresses: self.addresses.iter().cloned().chain(more).collect(), ..self }
    }

    /// Sends a request and waits for its response, for as long as the node lives and works on it.
    pub async fn call(&self, request: impl Into<Request>) -> Reply {
        Ok(self.open(request).await?.0)
    }

    /// As [`call`](Self::call), for a request whose stream goes on after the response.
    pub async fn open(&self, request: impl Into<Request>) -> Result<(Response, Stream), ClusterError> {
        self.exchange(request.into(), |mut stream| async { Ok((stream.receive::<Reply>().await??, stream)) })
            .await
    }

    /// The nodes, by name.
    pub async fn nodes(&self) -> Result<Vec<NodeStatus>, ClusterError> {
        match self.call(LeaderRequest::Nodes).await? {
            Response::Nodes(nodes) => Ok(nodes),
            other => Err(other.unexpected()),
        }
    }

    /// The topologies, by name.
    pub async fn topologies(&self) -> Result<Vec<Listing>, ClusterError> {
        match self.call(Request::List).await? {
            Response::Topologies(topologies) => Ok(topologies),
            other => Err(other.unexpected()),
        }
    }

    /// One topology. If its revision is still `seen`, this waits up to a second for a change.
    pub async fn status(&self, topology: &str, seen: Option<u64>) -> Result<TopologyStatus, ClusterError> {
        match self.call(Request::Status { topology: topology.to_owned(), seen }).await? {
            Response::Status(status) => Ok(*status),
            other => Err(other.unexpected()),
        }
    }

    /// Puts a change to a topology into the log. Workers follow it soon after.
    pub async fn act(&self, topology: &str, action: Action) -> Result<(), ClusterError> {
        self.call(LeaderRequest::Propose(Change::Topology(topology.to_owned(), action))).await.map(drop)
    }

    /// Stores a blob on a majority of the voters. It is collected unless the state soon names it.
    pub async fn put_blob(&self, bytes: Bytes) -> Result<BlobId, ClusterError> {
        if bytes.len() as u64 > MAX_BLOB_BYTES {
            let size = bytes.len();
            return Err(ClusterError::Refused(format!(
                "cannot store {size} bytes: the limit is {MAX_BLOB_BYTES}"
            )));
        }
        self.exchange(Request::PutBlob, |stream| upload(stream, bytes.clone())).await
    }

    /// Whether the cluster has a good copy of a blob, which is then kept as if it had just been put.
    pub async fn has_blob(&self, id: BlobId) -> Result<bool, ClusterError> {
        let ask = |mut stream: Stream| async move { Ok(stream.receive::<Reply>().await?.is_ok()) };
        self.exchange(Request::HoldBlobs([id].into()), ask).await
    }

    /// Fetches a blob from whichever node has a good copy.
    pub async fn get_blob(&self, id: BlobId) -> Result<Bytes, ClusterError> {
        self.exchange(Request::GetBlob(id), download).await
    }

    /// Opens a stream with `request` and has `talk` do the rest, from the start again if that fails.
    async fn exchange<T, F>(&self, request: Request, talk: impl Fn(Stream) -> F) -> Result<T, ClusterError>
    where
        F: Future<Output = Result<T, ClusterError>>,
    {
        let call = Call::new(request);
        let mut candidates = self.addresses.to_vec();
        let mut no_quorum = None;
        let mut first_failure = None;
        loop {
            let error = match self.connect(&candidates).await {
                Ok(connection) => match async { talk(connection.open(&call).await?).await }.await {
                    Ok(value) => return Ok(value),
                    Err(error @ ClusterError::NoQuorum(_)) => {
                        // The others may be on the larger side of a partition.
                        candidates.retain(|address| address != connection.address());
                        *self.current.lock() = None;
                        no_quorum.insert(error).clone()
                    }
                    Err(error) => error,
                },
                Err(error) => no_quorum.take().map_or(Ok(error), Err)?,
            };
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            if matches!(error, ClusterError::Refused(_)) || candidates.is_empty() || waited > PATIENCE {
                return Err(error);
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn connect(&self, candidates: &[String]) -> Result<Connection, ClusterError> {
        if let Some(connection) = self.current.lock().clone().filter(|connection| !connection.is_closed()) {
            return Ok(connection);
        }
        let mut attempts: FuturesUnordered<_> =
            candidates.iter().map(|address| self.endpoint.connect(address)).collect();
        let mut reasons = Vec::new();
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(node) if node.peer().cluster.is_some() => {
                    return Ok(self.current.lock().insert(node).clone());
                }
                Ok(node) => reasons.push(ClusterError::Unavailable(format!(
                    "{} is still waiting to form or join a cluster",
                    node.address()
                ))),
                Err(error) => reasons.push(error.into()),
            }
        }
        let all = reasons.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
        let hopeless = reasons.iter().all(|reason| matches!(reason, ClusterError::Refused(_)));
        Err(if hopeless { ClusterError::Refused(all) } else { ClusterError::Unavailable(all) })
    }
}

/// The caller's side of `PutBlob` and `PutCopy`.
pub(super) async fn upload(mut stream: Stream, bytes: Bytes) -> Result<BlobId, ClusterError> {
    stream.send_bulk(bytes).await?;
    match stream.receive::<Reply>().await?? {
        Response::Blob(id) => Ok(id),
        other => Err(other.unexpected()),
    }
}

/// The caller's side of `GetBlob` and `GetCopy`.
pub(super) async fn download(mut stream: Stream) -> Result<Bytes, ClusterError> {
    stream.receive::<Reply>().await??;
    Ok(stream.receive_bulk(MAX_BLOB_BYTES).await?)
}
