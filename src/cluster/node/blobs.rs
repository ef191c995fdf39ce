//! Blobs across the cluster. Voters keep a copy of each; other nodes keep what passes through them.
//!
//! A put is durable on a majority of the voters when it returns, and the leader checks that again
//! before the log names the blob. So a blob survives whatever the log survives.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt, TryStreamExt};

use super::peers::{Lane, Peers};
use super::{Node, blocking, is_quorum};
use crate::cluster::ClusterError;
use crate::cluster::client::{download, upload};
use crate::cluster::protocol::{Call, Request};
use crate::net::NodeId;
use crate::store::{BlobId, BlobStore, StoreError};

const PARALLEL_COPIES: usize = 4;

impl Node {
    /// Stores a blob here and on a majority of the voters. It is collected unless the state names it
    /// within five minutes.
    pub async fn put_blob(&self, bytes: Bytes) -> Result<BlobId, ClusterError> {
        let here = self.put_copy(bytes.clone()).boxed().shared();
        let copy = |voter| {
            if voter == self.id {
                return here.clone().map(|stored| stored.map(drop)).left_future();
            }
            // Spawned, so that the slower voters still get their copies after this returns.
            let sent = tokio::spawn(send_copy(self.peers.clone(), voter, bytes.clone()));
            sent.map(|sent| sent.map_err(ClusterError::unavailable)?).right_future()
        };
        Ok(tokio::try_join!(here.clone(), self.on_majority(copy))?.0)
    }

    /// Reads a blob from here, or else from any node with a good copy, and then keeps it here too.
    pub async fn get_blob(&self, id: BlobId) -> Result<Bytes, ClusterError> {
        if let Ok(bytes) = self.get_copy(id).await {
            return Ok(bytes);
        }
        let bytes = self.fetch(id).await?;
        if let Err(error) = self.put_copy(bytes.clone()).await {
            tracing::warn!("{error}");
        }
        Ok(bytes)
    }

    /// A good copy of a blob on this node, as a file that can be run.
    pub async fn executable(&self, id: BlobId) -> Result<PathBuf, ClusterError> {
        self.hold([id].into()).await?;
        self.on_disk(move |store| store.make_executable(id)).await
    }

    pub(super) async fn put_copy(&self, bytes: Bytes) -> Result<BlobId, ClusterError> {
        self.on_disk(move |store| store.put(&bytes)).await
    }

    pub(super) async fn get_copy(&self, id: BlobId) -> Result<Bytes, ClusterError> {
        self.on_disk(move |store| store.get(id)).await
    }

    /// Makes sure of a good copy here of each blob, fetching those that are missing or damaged.
    pub(super) async fn hold(&self, ids: BTreeSet<BlobId>) -> Result<(), ClusterError> {
        let hold = |id| async move {
            if self.on_disk(move |store| store.renew(id)).await.is_err() {
                self.put_copy(self.fetch(id).await?).await?;
            }
            Ok(())
        };
        stream::iter(ids).map(hold).buffer_unordered(PARALLEL_COPIES).try_collect().await
    }

    /// Has `node`, which may be this one, [`hold`](Self::hold) these blobs.
    pub(super) async fn have_held(&self, node: NodeId, ids: BTreeSet<BlobId>) -> Result<(), ClusterError> {
        if node == self.id || ids.is_empty() {
            self.hold(ids).await
        } else {
            self.peers.call(node, Request::HoldBlobs(ids)).await.map(drop)
        }
    }

    /// Has a majority of the voters hold these blobs.
    pub(super) async fn secure_blobs(&self, ids: BTreeSet<BlobId>) -> Result<(), ClusterError> {
        self.on_majority(|voter| self.have_held(voter, ids.clone())).await
    }

    /// Starts `task` for every voter, and waits until a majority has succeeded or no longer can.
    async fn on_majority<F>(&self, task: impl Fn(NodeId) -> F) -> Result<(), ClusterError>
    where
        F: Future<Output = Result<(), ClusterError>>,
    {
        let sets = self.voter_sets();
        let mut possible: BTreeSet<_> = sets.iter().flatten().copied().collect();
        let mut tasks: FuturesUnordered<_> =
            possible.iter().map(|&voter| task(voter).map(move |outcome| (voter, outcome))).collect();
        let (mut done, mut reasons) = (BTreeSet::new(), Vec::new());
        while let Some((voter, outcome)) = tasks.next().await {
            match outcome {
                Ok(()) => done.insert(voter),
                Err(error) => {
                    reasons.push(error.to_string());
                    possible.remove(&voter)
                }
            };
            if is_quorum(&sets, &done) {
                return Ok(());
            } else if !is_quorum(&sets, &possible) {
                break;
            }
        }
        let failed = format!("cannot store a blob on a majority of the voters: {}", reasons.join("; "));
        Err(self.missing_quorum().unwrap_or(ClusterError::Unavailable(failed)))
    }

    async fn fetch(&self, id: BlobId) -> Result<Bytes, ClusterError> {
        let voters = self.voters();
        let mut sources = Vec::from_iter(&voters | &self.state().members.keys().copied().collect());
        sources.retain(|&node| node != self.id && !self.gossip.liveness.borrow().is_lost(node));
        sources.sort_by_cached_key(|node| {
            (!self.is_alive(*node), !voters.contains(node), rand::random::<u32>())
        });
        let call = Call::new(Request::GetCopy(id));
        for source in sources {
            if let Ok(bytes) =
                async { download(self.peers.open(source, Lane::General, &call).await?).await }.await
                && let Some(bytes) = blocking(move || (BlobId::of(&bytes) == id).then_some(bytes)).await
            {
                return Ok(bytes);
            }
        }
        Err(ClusterError::Unavailable(format!(
            "no node that {} can reach has a good copy of blob {id}",
            self.member.name
        )))
    }

    pub(super) async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&BlobStore) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, ClusterError> {
        let store = self.store.clone();
        blocking(move || work(&store)).await.map_err(|error| {
            if matches!(error, StoreError::Damaged { .. }) {
                tracing::warn!("{error}");
            }
            ClusterError::Unavailable(format!("on node {}, {error}", self.member.name))
        })
    }
}

async fn send_copy(peers: Arc<Peers>, to: NodeId, bytes: Bytes) -> Result<(), ClusterError> {
    upload(peers.open(to, Lane::General, &Call::new(Request::PutCopy)).await?, bytes).await.map(drop)
}
