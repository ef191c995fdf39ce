//! The Raft group: openraft, with its log in redb and its messages on QUIC.
//!
//! Raft knows nodes by id alone. Their addresses come from gossip, so nodes that have all moved can
//! find each other before they can agree on anything.

mod disk;
mod log;
mod machine;
mod network;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use openraft::{Config, EmptyNode, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub(super) use self::network::serve;
use super::peers::Peers;
use crate::cluster::protocol::RequestId;
use crate::cluster::state::Outcome;
use crate::cluster::{Change, ClusterState};
use crate::net::NodeId;

openraft::declare_raft_types!(
    pub(super) Types: D = Proposal, R = Outcome, NodeId = NodeId, Node = EmptyNode
);

pub(super) type Raft = openraft::Raft<Types, machine::Machine>;

/// A change, and the request that asked for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Proposal {
    pub id: RequestId,
    pub change: Change,
}

/// Openraft logs this. A change may hold secrets, so it is left out.
impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.id)
    }
}

/// Starts this node's part of the group, on the log at `path`, which must exist unless `is_new`.
pub(super) async fn start(
    id: NodeId,
    path: &Path,
    is_new: bool,
    peers: Arc<Peers>,
) -> io::Result<(Raft, watch::Receiver<Arc<ClusterState>>)> {
    let (log, machine) = open(path, is_new)?;
    let state = machine.subscribe();
    let config = Arc::new(config().validate().map_err(io::Error::other)?);
    let raft = Raft::new(id, config, network::Network(peers), log, machine).await;
    Ok((raft.map_err(io::Error::other)?, state))
}

fn open(path: &Path, is_new: bool) -> io::Result<(log::Log, machine::Machine)> {
    let (disk, contents) = disk::Disk::open(path, is_new)?;
    let machine = machine::Machine::restore(disk.clone(), contents.snapshot.clone())?;
    Ok((log::Log::restore(disk, contents)?, machine))
}

fn config() -> Config {
    Config {
        heartbeat_interval: 200,
        // A follower first lets the leader's lease, which is the maximum, run out. So it stands for
        // election after 1.4 to 1.8 s of silence.
        election_timeout_min: 500,
        election_timeout_max: 900,
        enable_pre_vote: Some(true),
        // A leader that can send but not hear must fall silent, or nobody could replace it.
        quorum_loss_probe_interval: Some(2000),
        // A restarted leader would raise its term, and unseat the one that was elected meanwhile.
        enable_leader_restore: Some(false),
        // A follower that was restored from a backup must not bring the leader down.
        allow_log_reversion: Some(true),
        backoff: Some("50ms 100ms ...200ms".to_owned()),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(256),
        max_in_snapshot_log_to_keep: 64,
        ..Config::default()
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::log::Log;
    use super::machine::Machine;
    use super::*;

    struct Fresh;

    impl StoreBuilder<Types, Log, Machine, TempDir> for Fresh {
        async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
            let dir = tempfile::tempdir().unwrap();
            let (log, machine) = open(&dir.path().join("raft"), true).unwrap();
            Ok((dir, log, machine))
        }
    }

    #[tokio::test]
    async fn the_store_passes_the_conformance_suite() {
        Suite::test_all(Fresh).await.unwrap();
    }
}
