//! Raft's messages, on a connection that carries nothing bulky. Snapshots take the other one.
//!
//! Calls have no deadline of their own: they end with their connection, when the peer falls silent.

use std::sync::Arc;

use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2, Snapshot};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Raft, Types};
use crate::cluster::ClusterError;
use crate::cluster::node::peers::{Lane, Peers};
use crate::cluster::protocol::{Call, MAX_BLOB_BYTES, Request};
use crate::net::{NodeId, Stream};

#[derive(Serialize, Deserialize)]
enum Message {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// The snapshot itself follows, as bulk.
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>),
}

/// Answers the message on `stream`.
pub(in super::super) async fn serve(raft: &Raft, stream: &mut Stream) -> Result<(), ClusterError> {
    match stream.receive().await? {
        Message::Append(request) => {
            let result = raft.append_entries(request).await;
            answer::<StreamAppendResult<Types>>(stream, result.map(|result| result.map_err(Into::into))).await
        }
        Message::Vote(request) => answer(stream, raft.vote(request).await).await,
        Message::PreVote(request) => answer(stream, raft.pre_vote(request).await).await,
        Message::TransferLeader(request) => answer(stream, raft.handle_transfer_leader(request).await).await,
        Message::Snapshot(vote, meta) => {
            let snapshot = stream.receive_bulk(MAX_BLOB_BYTES).await?;
            answer(stream, raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await).await
        }
    }
}

async fn answer<T: Serialize>(
    stream: &mut Stream,
    result: Result<T, impl ToString>,
) -> Result<(), ClusterError> {
    let response = result.map_err(ClusterError::unavailable)?;
    Ok(stream.send(&response).await?)
}

pub(super) struct Network(pub Arc<Peers>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, target: NodeId, _: &EmptyNode) -> Link {
        Link { peers: self.0.clone(), target }
    }
}

pub(super) struct Link {
    peers: Arc<Peers>,
    target: NodeId,
}

impl Link {
    async fn call<R: DeserializeOwned>(
        &self,
        message: Message,
        bulk: Option<Bytes>,
    ) -> Result<R, Unreachable<Types>> {
        let lane = if bulk.is_some() { Lane::General } else { Lane::Urgent };
        let call = async {
            let mut stream = self.peers.open(self.target, lane, &Call::new(Request::Raft)).await?;
            stream.send(&message).await?;
            if let Some(bulk) = bulk {
                stream.send_bulk(bulk).await?;
            }
            Ok::<_, ClusterError>(stream.receive().await?)
        };
        call.await.map_err(Unreachable::from_string)
    }
}

type Sent<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Sent<AppendResult<Types>> {
        let result: StreamAppendResult<Types> = self.call(Message::Append(request), None).await?;
        Ok(result.map_err(Into::into))
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Sent<VoteResponse<Types>> {
        Ok(self.call(Message::Vote(request), None).await?)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Sent<VoteResponse<Types>> {
        Ok(self.call(Message::PreVote(request), None).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Sent<TransferLeaderResponse<Types>> {
        Ok(self.call(Message::TransferLeader(request), None).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: SnapshotOf<Types, Bytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            response = self.call(Message::Snapshot(vote, meta), Some(snapshot)) => Ok(response?),
            closed = cancel => Err(closed.into()),
        }
    }
}
