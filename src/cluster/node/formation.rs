//! How a new node comes by a cluster: it founds one, or is admitted to one.
//!
//! Under `--expect`, the node with the lowest id founds the cluster, but only after every expected
//! node has said twice running that it has none. No timeout stands in for an answer, so neither a
//! partition nor a wiped disk can lead to a second cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::NodeError;
use crate::cluster::protocol::{Call, LeaderRequest, Reply, Response};
use crate::cluster::{ClusterError, Member};
use crate::net::{ClusterId, Connection, Endpoint, NodeId};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Where a node looks for its cluster, if its data directory names none.
#[derive(Clone, Debug)]
pub enum Origin {
    /// It founds one.
    Start,
    /// It joins that of any of these addresses.
    Join(Vec<String>),
    /// As `Join`; but if the nodes at these addresses are all new, they found one together.
    Expect(Vec<String>),
}

impl Origin {
    pub(super) fn seeds(&self) -> &[String] {
        match self {
            Self::Start => &[],
            Self::Join(seeds) | Self::Expect(seeds) => seeds,
        }
    }
}

pub(super) enum Entrance {
    Found,
    Admitted(ClusterId, BTreeMap<NodeId, Member>),
}

/// Waits for as long as it takes.
pub(super) async fn enter(
    endpoint: &Endpoint,
    origin: &Origin,
    id: NodeId,
    member: &Member,
) -> Result<Entrance, NodeError> {
    if matches!(origin, Origin::Start) {
        return Ok(Entrance::Found);
    }
    let seeds = origin.seeds();
    let mut previously_new = BTreeSet::new();
    let mut reported = BTreeSet::new();
    loop {
        let mut answers: FuturesUnordered<_> = seeds.iter().map(|seed| endpoint.connect(seed)).collect();
        let mut new = BTreeSet::new();
        let mut refusals = Vec::new();
        while let Some(answer) = answers.next().await {
            let obstacle = match answer.as_ref().map(|seed| (seed, seed.peer().cluster)) {
                Ok((seed, Some(cluster))) => match ask_to_join(seed, id, member).await {
                    Ok(members) => return Ok(Entrance::Admitted(cluster, members)),
                    Err(ClusterError::Refused(reason)) => return Err(NodeError::Refused(reason)),
                    Err(error) => error.to_string(),
                },
                Ok((seed, None)) => {
                    let is_repeat = seed.peer().node.is_some_and(|node| !new.insert(node));
                    let what =
                        if is_repeat { "is a node that was listed already" } else { "has no cluster yet" };
                    format!("{} {what}", seed.address())
                }
                Err(error) => {
                    refusals.extend((!error.is_transient()).then(|| error.to_string()));
                    error.to_string()
                }
            };
            if reported.insert(obstacle.clone()) {
                tracing::info!("waiting to join: {obstacle}");
            }
        }
        // One of the seeds may be this node, which agrees with itself.
        if !refusals.is_empty() && refusals.len() + usize::from(new.contains(&id)) == seeds.len() {
            return Err(NodeError::Refused(refusals.join("\n")));
        }
        if matches!(origin, Origin::Expect(_)) && founds(id, seeds.len(), &previously_new, &new) {
            return Ok(Entrance::Found);
        }
        previously_new = new;
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// Two equal rounds show that between them, all the expected nodes were new at the same moment.
fn founds(id: NodeId, expected: usize, earlier: &BTreeSet<NodeId>, later: &BTreeSet<NodeId>) -> bool {
    later.len() == expected && earlier == later && later.first() == Some(&id)
}

async fn ask_to_join(
    node: &Connection,
    id: NodeId,
    member: &Member,
) -> Result<BTreeMap<NodeId, Member>, ClusterError> {
    match node.call::<Reply>(&Call::new(LeaderRequest::Join(id, member.clone()).into())).await?? {
        Response::Joined(members) => Ok(members),
        other => Err(other.unexpected()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lowest_of_all_the_expected_nodes_founds() {
        let ids = |ids: &[u64]| ids.iter().map(|&id| NodeId::from(id)).collect();
        let (all, some, other) = (ids(&[1, 2, 3]), ids(&[1, 2]), ids(&[1, 2, 4]));
        assert!(founds(1.into(), 3, &all, &all));
        assert!(!founds(2.into(), 3, &all, &all));
        assert!(!founds(0.into(), 3, &all, &all), "it is not among the expected");
        assert!(!founds(1.into(), 3, &some, &some), "the third may be in a cluster");
        assert!(!founds(1.into(), 3, &other, &all), "a node was wiped meanwhile");
    }
}
