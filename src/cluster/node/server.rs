//! Accepts connections, and answers each request on them in a task of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Node, raft};
use crate::cluster::protocol::{
    Call, LeaderRequest, MAX_BLOB_BYTES, NodeRequest, Reply, Request, Response, send_blob,
};
use crate::cluster::sight::Sight;
use crate::cluster::{ClusterError, blocking, nimbus, supervisor};
use crate::net::{Connection, Endpoint, Fault, NetError, Stream};

/// A misconfigured peer calls several times a second.
const COMPLAINT_PERIOD: Duration = Duration::from_secs(10);

/// Serves until the endpoint closes. Callers learn who this is at once, but are answered only when
/// `node` is set, which is when it has a cluster.
pub(super) async fn accept(endpoint: Endpoint, node: watch::Receiver<Option<Arc<Node>>>) {
    let complaints = Arc::new(Complaints::default());
    while let Some(incoming) = endpoint.accept().await {
        let (mut node, complaints) = (node.clone(), complaints.clone());
        tokio::spawn(async move {
            let connection = match incoming.establish().await {
                Ok(connection) => connection,
                Err(error) => return complaints.report(&error),
            };
            let node = tokio::select! {
                node = node.wait_for(Option::is_some).map(|node| node.ok()?.clone()) => node,
                () = connection.closed() => None,
            };
            if let Some(node) = node {
                tokio::join!(relay_gossip(&node, &connection), serve(&node, &connection, &complaints));
            }
        });
    }
}

async fn relay_gossip(node: &Node, connection: &Connection) {
    while let Some(datagram) = connection.receive_datagram().await {
        if connection.peer().cluster == Some(node.cluster) {
            node.gossip.receive(datagram);
        }
    }
}

async fn serve(node: &Arc<Node>, connection: &Connection, complaints: &Arc<Complaints>) {
    while let Ok(mut stream) = connection.accept().await {
        let (node, complaints) = (node.clone(), complaints.clone());
        tokio::spawn(async move {
            match stream.receive().await {
                Ok(call) => drop(node.answer(call, stream).await),
                Err(error) => complaints.report(&error),
            }
        });
    }
}

impl Node {
    /// Fails only if the caller can no longer be told.
    async fn answer(&self, call: Call, mut stream: Stream) -> Result<(), ClusterError> {
        let reply = match call.request {
            Request::Leader(_) if call.forwarded => self.answer_as_leader(call).await,
            Request::Leader(_) => self.ask_leader(&call).await,
            Request::Node(request) => self.answer_for_itself(request).await,
            Request::List => nimbus::list(self).await,
            Request::Status { topology, seen } => nimbus::status(self, &topology, seen).await,
            Request::Ping => Ok(Response::Done),
            Request::Health => self.catch_up().await.map(|()| Response::Done),
            Request::Feed(request) => return self.relay_feed(request, stream).await,
            Request::State { topology, component } => self.saved_state(&topology, &component).await,
            Request::DeadLetterFile(_) => Ok(Response::Done),
            Request::PutBlob => {
                self.put_blob(stream.receive_bulk(MAX_BLOB_BYTES).await?).await.map(Response::Blob)
            }
            Request::PutCopy => {
                self.put_copy(stream.receive_bulk(MAX_BLOB_BYTES).await?).await.map(Response::Blob)
            }
            Request::GetBlob(id) => return send_blob(stream, id, self.get_blob(id).await).await,
            Request::GetCopy(id) => return send_blob(stream, id, self.get_copy(id).await).await,
            Request::HoldBlobs(ids) => self.hold(ids).await.map(|()| Response::Done),
            Request::Raft => return raft::serve(&self.raft, &mut stream).await,
        };
        Ok(stream.send(&reply).await?)
    }

    pub(super) async fn answer_for_itself(&self, request: NodeRequest) -> Reply {
        Ok(match request {
            NodeRequest::Look(paths) => {
                let look = move || paths.iter().map(|path| (path.clone(), Sight::of(path))).collect();
                Response::Sights(blocking(look).await)
            }
            NodeRequest::Inspect(topology) => Response::Workers(supervisor::inspect(self, &topology).await),
        })
    }

    /// Answers `Unavailable` if this node turns out not to lead, and the caller then tries again.
    /// Boxed, so that an answer may itself ask the leader for something.
    pub(super) fn answer_as_leader(&self, call: Call) -> BoxFuture<'_, Reply> {
        Box::pin(async move {
            let Request::Leader(request) = call.request else {
                return Err(ClusterError::refused("this request is not for the leader"));
            };
            match request {
                LeaderRequest::Join(id, member) => self.admit(call.id, id, member).await,
                LeaderRequest::Propose(change) => self.commit(call.id, change).await.map(Response::LogIndex),
                LeaderRequest::ReadIndex => self.confirm_leadership().await.map(Response::LogIndex),
                LeaderRequest::Nodes => {
                    self.confirm_leadership().await.map(|_| Response::Nodes(self.statuses()))
                }
            }
        })
    }
}

/// Logs why callers were turned away, without letting them fill the log.
#[derive(Default)]
struct Complaints(Mutex<Vec<(std::mem::Discriminant<Fault>, Instant)>>);

impl Complaints {
    fn report(&self, error: &NetError) {
        let kind = std::mem::discriminant(&error.fault);
        let mut recent = self.0.lock();
        recent.retain(|(_, at)| at.elapsed() < COMPLAINT_PERIOD);
        if error.is_transient() || recent.iter().any(|(seen, _)| *seen == kind) {
            return;
        }
        recent.push((kind, Instant::now()));
        tracing::warn!("refused a caller: {error}");
        if matches!(error.fault, Fault::OtherCluster { .. }) {
            tracing::warn!(
                "if this node lost its data and belongs there, empty its data directory and `join`"
            );
        }
    }
}
