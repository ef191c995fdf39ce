//! Checkpoints on a cluster: blobs and commits go through the worker's own node.
//!
//! While there is no leader or no quorum, a call waits. It fails only once its attempt is over.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::cluster::topologies::{Action, AttemptNumber, Event};
use crate::cluster::{Client, ClusterError};
use crate::engine::{CheckpointStore, Manifest};
use crate::store::BlobId;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The worker's node, asked until it can answer.
#[derive(Clone)]
pub struct Uplink {
    pub client: Client,
    /// What the request under way is waiting out.
    pub outage: Arc<Mutex<Option<String>>>,
}

impl Uplink {
    pub async fn get(&self, id: BlobId) -> Result<Bytes, String> {
        self.insist(|| self.client.get_blob(id)).await
    }

    async fn insist<T, F>(&self, ask: impl Fn() -> F) -> Result<T, String>
    where
        F: Future<Output = Result<T, ClusterError>>,
    {
        loop {
            match ask().await {
                Err(error @ (ClusterError::Unavailable(_) | ClusterError::NoQuorum(_))) => {
                    if self.outage.lock().replace(error.to_string()).is_none() {
                        tracing::warn!("waiting for the cluster: {error}");
                    }
                }
                answer => {
                    self.outage.lock().take();
                    return answer.map_err(|error| error.to_string());
                }
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

/// The store of one attempt, for threads outside the runtime.
pub struct ClusterStore {
    uplink: Uplink,
    attempt: AttemptNumber,
    runtime: Handle,
    is_over: watch::Sender<bool>,
}

impl ClusterStore {
    pub fn new(uplink: Uplink, attempt: AttemptNumber) -> Self {
        Self { uplink, attempt, runtime: Handle::current(), is_over: watch::Sender::new(false) }
    }

    /// Fails the calls that are waiting, and all later ones.
    pub fn close(&self) {
        self.is_over.send_replace(true);
        self.uplink.outage.lock().take();
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        let mut is_over = self.is_over.subscribe();
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = is_over.wait_for(|is_over| *is_over).map(drop) => Err("the attempt is over".to_owned()),
                result = work => result,
            }
        })
    }
}

impl CheckpointStore for ClusterStore {
    fn put(&self, bytes: Bytes) -> Result<BlobId, String> {
        self.wait(self.uplink.insist(|| self.uplink.client.put_blob(bytes.clone())))
    }

    fn get(&self, id: BlobId) -> Result<Bytes, String> {
        self.wait(self.uplink.get(id))
    }

    fn commit(&self, manifest: &Manifest) -> Result<(), String> {
        let action = Action::During(self.attempt, Event::Checkpointed(Arc::new(manifest.clone())));
        self.wait(async {
            match self.uplink.insist(|| self.uplink.client.act(&manifest.topology, action.clone())).await {
                // That is no failure of this worker's, and its supervisor is about to say so too.
                Err(refusal) if refusal == Event::refusal(self.attempt) => std::future::pending().await,
                outcome => outcome,
            }
        })
    }
}
