//! Keeps a node in its cluster: registered in the log, and in touch with the other members.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use rand::seq::IteratorRandom;
use tokio::time::sleep;

use super::data_dir::DataDir;
use super::peers::Lane;
use super::{Node, NodeError, blocking};
use crate::cluster::ClusterError;
use crate::cluster::protocol::{Call, LeaderRequest};
use crate::net::{Fault, NetError, NodeId};

const REGISTER_PAUSE: Duration = Duration::from_millis(100);
const CHECK_PERIOD: Duration = Duration::from_secs(2);
const SEARCH_PERIOD: Duration = Duration::from_millis(500);
/// Besides the voters. Whoever answers names the rest, and calling all would be a storm of handshakes.
const SOUGHT_AT_ONCE: usize = 2;
/// How long a node looks for its own cluster before it concludes that it was sent to the wrong one.
const SEARCH_PATIENCE: Duration = Duration::from_secs(3);

/// Waits until the log describes this node as it is now, and the node has caught up with the log.
pub(super) async fn register(node: &Node) -> Result<(), NodeError> {
    let mut reported = None;
    loop {
        let attempt = async {
            ask_to_register(node).await?;
            node.catch_up().await
        };
        match attempt.await {
            Ok(()) => return Ok(()),
            Err(ClusterError::Refused(reason)) => return Err(NodeError::Refused(reason)),
            Err(error) => {
                let obstacle = error.to_string();
                if reported.replace(obstacle.clone()).as_ref() != Some(&obstacle) {
                    tracing::info!("waiting: {obstacle}");
                }
            }
        }
        sleep(REGISTER_PAUSE).await;
    }
}

/// A node that was replaced hears from no leader, so it asks through any other node that it can reach.
async fn ask_to_register(node: &Node) -> Result<(), ClusterError> {
    let call = Call::new(LeaderRequest::Join(node.id, node.member.clone()).into());
    let mut liveness = node.watch_liveness();
    let is_other = |other: &NodeId| *other != node.id;
    let someone = liveness
        .wait_for(|now| now.live().iter().any(is_other))
        .map(|now| now.ok()?.live().iter().copied().filter(is_other).choose(&mut rand::rng()));
    let other = tokio::select! {
        biased;
        Some(other) = someone, if !node.heard_from_leader_within(CHECK_PERIOD) => other,
        reply = node.ask_leader(&call) => return reply.map(drop),
    };
    node.peers.call(other, call.request).await.map(drop)
}

/// Registers again whenever the node may have been replaced while it was cut off or paused.
pub(super) async fn stay_registered(node: &Node) -> Result<(), NodeError> {
    loop {
        sleep(CHECK_PERIOD).await;
        if node.state().members.get(&node.id) != Some(&node.member)
            || !node.heard_from_leader_within(CHECK_PERIOD)
        {
            register(node).await?;
        }
    }
}

/// Looks for the members that gossip has lost, at their last addresses and at the `seeds`, and notes
/// where the members are for the next start. Ends only if the seeds are of another cluster.
pub(super) async fn keep_in_touch(node: &Node, dir: DataDir, seeds: &[String]) -> NodeError {
    let started = Instant::now();
    let remembered: Vec<_> = dir.record.contacts.keys().copied().collect();
    let search = async {
        let mut is_first = true;
        loop {
            let state = node.state();
            let is_replaying = !state.members.contains_key(&node.id) || started.elapsed() < SEARCH_PATIENCE;
            let wanted = state.members.keys().chain(remembered.iter().filter(|_| is_replaying)).copied();
            let is_missing = |id: &NodeId| !node.is_alive(*id);
            let mut missing = wanted.filter(is_missing).sample(&mut rand::rng(), SOUGHT_AT_ONCE);
            missing.extend(node.voters().into_iter().filter(is_missing));
            for &id in &missing {
                if let Some(contact) = node.peers.contact(id) {
                    node.gossip.announce(id, &contact.address);
                }
            }
            let is_alone = || node.gossip.liveness.borrow().live().len() == 1;
            if std::mem::take(&mut is_first) || is_alone() || !missing.is_empty() {
                let stranger =
                    join_all(seeds.iter().map(|seed| greet(node, seed))).await.into_iter().flatten().next();
                let has_no_hope = missing.is_empty() || started.elapsed() > SEARCH_PATIENCE;
                let just_started = started.elapsed() < 2 * SEARCH_PATIENCE;
                if let Some(stranger) = stranger.filter(|_| is_alone() && has_no_hope && just_started) {
                    return NodeError::Refused(format!(
                        "{stranger}; to move this node there, empty its data directory"
                    ));
                }
            }
            sleep(SEARCH_PERIOD).await;
        }
    };
    tokio::select! {
        error = search => error,
        error = remember_members(node, dir) => error,
    }
}

/// Announces this node to whoever is at `seed`. Returns the error if that is another cluster's node.
async fn greet(node: &Node, seed: &str) -> Option<NetError> {
    match node.peers.pool(Lane::Urgent).get(seed).await {
        Ok(connection) => {
            let other = connection.peer().node.filter(|&other| other != node.id && !node.is_alive(other))?;
            node.gossip.announce(other, seed);
            None
        }
        Err(error) => matches!(error.fault, Fault::OtherCluster { .. }).then_some(error),
    }
}

async fn remember_members(node: &Node, mut dir: DataDir) -> NodeError {
    let (mut states, mut liveness) = (node.watch_state(), node.watch_liveness());
    loop {
        let state = states.borrow_and_update().clone();
        state.members.iter().for_each(|(id, member)| node.peers.fill_in(*id, member));
        // The state may be old, after a restart. The group in the log never is.
        let group = node.raft.voter_ids().chain(node.raft.learner_ids()).chain(state.members.keys().copied());
        let contacts: BTreeMap<_, _> = group.filter_map(|id| Some((id, node.peers.contact(id)?))).collect();
        if contacts.contains_key(&node.id) && contacts != dir.record.contacts {
            dir.record.contacts = contacts;
            let saved;
            (saved, dir) = blocking(move || (dir.save(), dir)).await;
            if let Err(error) = saved {
                return error.into();
            }
        }
        let changed = tokio::select! {
            changed = states.changed() => changed,
            changed = liveness.changed() => changed,
        };
        if changed.is_err() {
            // Raft has stopped, and says why.
            return std::future::pending().await;
        }
    }
}
