//! Applies the log to the [`ClusterState`], once for each request however often it was proposed.
//!
//! The state lives in memory. After a restart it is the last snapshot, until a leader says how much
//! of the log is committed.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::disk::{Disk, Write, decode};
use super::{Proposal, Types};
use crate::cluster::ClusterState;
use crate::cluster::protocol::RequestId;
use crate::cluster::state::Outcome;
use crate::net::encode;

/// Callers repeat a request for some seconds. This covers them at hundreds of changes a second.
const REMEMBERED_REQUESTS: usize = 4096;

/// Everything that the log has led to. A snapshot is this, encoded.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Image {
    meta: SnapshotMetaOf<Types>,
    state: Arc<ClusterState>,
    outcomes: VecDeque<(RequestId, Outcome)>,
}

impl Image {
    fn apply(&mut self, Proposal { id, change }: Proposal) -> Outcome {
        if let Some((_, outcome)) = self.outcomes.iter().find(|(seen, _)| *seen == id) {
            return outcome.clone();
        }
        let outcome = Arc::make_mut(&mut self.state).apply(change);
        self.outcomes.truncate(REMEMBERED_REQUESTS - 1);
        self.outcomes.push_front((id, outcome.clone()));
        outcome
    }
}

/// The latest snapshot, on disk and in memory.
#[derive(Clone)]
struct Shelf {
    disk: Disk,
    latest: Arc<Mutex<Option<SnapshotOf<Types, Bytes>>>>,
}

impl Shelf {
    /// Keeps `snapshot`, unless a later one arrived from the leader while it was being built.
    async fn keep(&self, snapshot: SnapshotOf<Types, Bytes>) -> io::Result<()> {
        let written = {
            let mut latest = self.latest.lock();
            if latest.as_ref().is_some_and(|latest| latest.meta.last_log_id > snapshot.meta.last_log_id) {
                return Ok(());
            }
            self.disk.write(Write::Snapshot(latest.insert(snapshot).snapshot.clone()))
        };
        written.await
    }
}

pub(in super::super) struct Machine {
    image: Image,
    shelf: Shelf,
    published: watch::Sender<Arc<ClusterState>>,
}

impl Machine {
    pub(super) fn restore(disk: Disk, snapshot: Option<Bytes>) -> io::Result<Self> {
        let image: Image = snapshot.as_deref().map(decode).transpose()?.unwrap_or_default();
        let latest = snapshot.map(|snapshot| Snapshot { meta: image.meta.clone(), snapshot });
        let published = watch::Sender::new(image.state.clone());
        Ok(Self { image, shelf: Shelf { disk, latest: Arc::new(Mutex::new(latest)) }, published })
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Arc<ClusterState>> {
        self.published.subscribe()
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.image.meta.last_log_id, self.image.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.image.meta.last_log_id = Some(entry.log_id);
            let mut outcome = Ok(());
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(proposal) => {
                    outcome = self.image.apply(proposal);
                    self.published.send_replace(self.image.state.clone());
                }
                EntryPayload::Membership(membership) => {
                    self.image.meta.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                }
            }
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder { image: self.image.clone(), shelf: self.shelf.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, snapshot: Bytes) -> io::Result<()> {
        self.image = decode(&snapshot)?;
        self.shelf.keep(Snapshot { meta: meta.clone(), snapshot }).await?;
        self.published.send_replace(self.image.state.clone());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Bytes>>> {
        Ok(self.shelf.latest.lock().clone())
    }
}

pub(in super::super) struct Builder {
    image: Image,
    shelf: Shelf,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Bytes>> {
        let snapshot = Snapshot { meta: self.image.meta.clone(), snapshot: encode(&self.image).into() };
        self.shelf.keep(snapshot.clone()).await?;
        Ok(snapshot)
    }
}
