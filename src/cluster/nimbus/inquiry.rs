//! Answers `list` and `status`, on any node: from a state that is known to be current, and from the workers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;

use super::ask_all;
use crate::cluster::node::Node;
use crate::cluster::protocol::{NodeRequest, Reply, Response};
use crate::cluster::status::{Listing, Sighting, TopologyStatus};
use crate::cluster::{ClusterError, ClusterState};

/// A caller that waits for a change is answered this often all the same, so that it learns of a lost quorum.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(in crate::cluster) async fn list(node: &Node) -> Reply {
    node.catch_up().await?;
    let state = node.state();
    Ok(Response::Topologies(
        state.topologies.iter().map(|(name, it)| Listing::of(&state, name, it)).collect(),
    ))
}

pub(in crate::cluster) async fn status(node: &Node, name: &str, seen: Option<u64>) -> Reply {
    node.catch_up().await?;
    let has_news =
        |state: &ClusterState| state.topologies.get(name).is_none_or(|it| Some(it.revision) != seen);
    _ = timeout(LONGEST_WAIT, node.watch_state().wait_for(|state| has_news(state)).map(drop)).await;
    let state = node.state();
    let record =
        state.topologies.get(name).ok_or_else(|| ClusterError::Refused(state.no_such_topology(name)))?;
    let mut hosts: BTreeSet<_> = record.layout.workers.iter().map(|slot| slot.node).collect();
    hosts.retain(|host| node.watch_liveness().borrow().live().contains(host));
    let mut sightings = BTreeMap::<_, Vec<Sighting>>::new();
    for (host, answer) in ask_all(node, hosts.into_iter(), NodeRequest::Inspect(name.to_owned())).await {
        if let Response::Workers(workers) = answer {
            sightings.insert(host, workers);
        }
    }
    Ok(Response::Status(Box::new(TopologyStatus::of(&state, name, record, &sightings))))
}
