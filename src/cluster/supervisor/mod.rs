//! The supervisor: on every node, keeps the worker processes in step with the assignments in the log.
//!
//! Workers end with their node, so a node that starts has none, and whatever is in its scratch folder is litter.

mod keeper;
mod log;
mod post;
mod process;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::post::{Post, PostId, Window};
use super::node::Node;
use super::status::Sighting;
use super::{Change, ClusterState, blocking};

/// How long a worker gets to say how it is. Less than its node gets.
const PULSE_TIMEOUT: Duration = Duration::from_millis(1200);
/// How long a node that stops waits for its topologies to drain. Container runtimes allow ten seconds in all.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(6);

/// The workers of a node.
#[derive(Default)]
pub(super) struct Roster(watch::Sender<BTreeMap<PostId, Window>>);

fn scratch_folder(node: &Node) -> PathBuf {
    node.data_dir().join("workers")
}

fn log_folder(node: &Node) -> PathBuf {
    node.data_dir().join("logs")
}

/// Runs for the node's life. Dropping it kills the workers.
pub(super) async fn run(node: Arc<Node>) {
    let litter = scratch_folder(&node);
    _ = blocking(move || fs::remove_dir_all(litter)).await;
    let (mut states, roster) = (node.watch_state(), &node.roster().0);
    let (mut posts, mut names) = (JoinSet::new(), None);
    loop {
        let state = states.borrow_and_update().clone();
        for id in assigned(&node, &state).filter(|id| !roster.borrow().contains_key(id)) {
            let (window, work) = Post::open(node.clone(), id.clone());
            roster.send_modify(|posts| _ = posts.insert(id.clone(), window));
            posts.spawn(work.map(|()| id));
        }
        if !names.as_ref().is_some_and(|names: &BTreeSet<_>| names.iter().eq(state.topologies.keys())) {
            remove_logs(&node, names.insert(state.topologies.keys().cloned().collect()).clone()).await;
        }
        tokio::select! {
            Ok(()) = states.changed() => {}
            Some(closed) = posts.join_next() => {
                let id = closed.expect("a post does not panic");
                roster.send_modify(|posts| _ = posts.remove(&id));
            }
            else => return,
        }
    }
}

fn assigned<'a>(node: &'a Node, state: &'a ClusterState) -> impl Iterator<Item = PostId> + 'a {
    state.topologies.iter().filter(|(_, record)| record.assignment.is_some()).flat_map(|(name, record)| {
        let slots = record.layout.workers.iter().filter(|slot| slot.node == node.id());
        slots.map(|slot| PostId { topology: name.clone(), submitted: record.submitted, slot: slot.id })
    })
}

/// Removes the logs of all topologies but these.
async fn remove_logs(node: &Node, kept: BTreeSet<String>) {
    let folder = log_folder(node);
    blocking(move || {
        let logs = fs::read_dir(folder).into_iter().flatten().flatten();
        let orphans = logs.filter(|logs| !kept.contains(&*logs.file_name().to_string_lossy()));
        orphans.for_each(|logs| _ = fs::remove_dir_all(logs.path()));
    })
    .await;
}

/// This node's processes for a topology, the newest submission's first.
pub(super) async fn inspect(node: &Node, topology: &str) -> Vec<Sighting> {
    let posts = node.roster().0.borrow().clone();
    let sight = async |(id, window): (&PostId, &Window)| {
        let (asker, answer) = oneshot::channel();
        _ = window.questions.send(asker);
        let pulse = timeout(PULSE_TIMEOUT, answer).await.ok().and_then(Result::ok);
        Some(Sighting { slot: id.slot, pid: (*window.pid.borrow())?, log: id.log(node), pulse })
    };
    let sightings: Vec<_> = posts.iter().rev().filter(|(id, _)| id.topology == topology).map(sight).collect();
    join_all(sightings).await.into_iter().flatten().collect()
}

/// Has this node's topologies drain and commit, so that they go on elsewhere with nothing to redo.
pub(super) async fn hand_over(node: &Node) {
    let mut roster = node.roster().0.subscribe();
    if roster.borrow().is_empty() || node.missing_quorum().is_some() {
        return;
    }
    let handed_over = async {
        node.propose(Change::Leave(node.id())).await.ok()?;
        roster.wait_for(BTreeMap::is_empty).await.ok().map(drop)
    };
    if timeout(HANDOVER_TIMEOUT, handed_over).await.ok().flatten().is_none() {
        tracing::warn!("not all topologies could be drained; they go on from their last checkpoints");
    }
}
