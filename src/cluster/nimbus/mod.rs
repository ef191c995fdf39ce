//! Nimbus: on whichever node leads, gives each topology that should run an attempt, and ends those that have lost
//! a node.
//!
//! All that it decides goes through the log, fenced by the attempt that it follows. So a deposed leader, or one
//! that acts on an old state, changes nothing.

mod decide;
mod inquiry;
mod placement;
mod scheduler;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep_until, timeout};

use self::decide::{Command, Nimbus, View};
pub(super) use self::inquiry::{list, status};
use self::placement::{Sights, place};
use super::node::Node;
use super::protocol::{NodeRequest, RequestId, Response};
use super::topologies::{Action, Event, Record};
use super::{Change, ClusterError};
use crate::net::NodeId;

/// How long a node gets to say what it sees or runs.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(1500);
/// After a decision that did not reach the log.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Runs for the node's life, and acts while it leads.
pub(super) async fn run(node: Arc<Node>) {
    let (mut states, mut liveness, mut leaders) =
        (node.watch_state(), node.watch_liveness(), node.watch_leader());
    let mut nimbus = Nimbus::default();
    loop {
        let (state, live) = (states.borrow_and_update().clone(), liveness.borrow_and_update().live().clone());
        let is_leader = *leaders.borrow_and_update() == Some(node.id());
        let view =
            View { state: &state, live: &live, has_quorum: node.missing_quorum().is_none(), is_leader };
        let now = Instant::now();
        let commands = nimbus.decide(now, &view);
        let mut deadline = nimbus.deadline(now);
        // One by one, so that each placement knows of the load that the last has added.
        for command in commands {
            let (Command::Place(name) | Command::Record(name, _)) = &command;
            let record = &state.topologies[name];
            let event = match &command {
                Command::Place(_) => {
                    let sights = look(&node, record, &live).await;
                    place(&node.state(), record, node.watch_liveness().borrow().live(), &sights)
                }
                Command::Record(_, event) => event.clone(),
            };
            if let Err(error) = enter(&node, name, record, event).await {
                tracing::debug!("cannot schedule {name} yet: {error}");
                deadline = Some(Instant::now() + RETRY_PAUSE);
            }
        }
        tokio::select! {
            Ok(()) = states.changed() => {}
            Ok(()) = liveness.changed() => {}
            Ok(()) = leaders.changed() => {}
            () = sleep_until(deadline.unwrap_or(now).into()), if deadline.is_some() => {}
            else => return,
        }
    }
}

/// Asks the live nodes what they see of a topology's local files.
async fn look(node: &Node, record: &Record, live: &BTreeSet<NodeId>) -> Sights {
    let files = record.submission.outline.files();
    let asked = live.iter().copied().filter(|_| !files.is_empty());
    let answers = ask_all(node, asked, NodeRequest::Look(files.clone())).await;
    let seen = |(other, answer)| if let Response::Sights(seen) = answer { Some((other, seen)) } else { None };
    answers.into_iter().filter_map(seen).collect()
}

/// The answers of those nodes that give one in time.
async fn ask_all(
    node: &Node,
    others: impl Iterator<Item = NodeId>,
    request: NodeRequest,
) -> Vec<(NodeId, Response)> {
    let request = &request;
    let ask = |other| async move {
        Some((other, timeout(ANSWER_TIMEOUT, node.call_node(other, request.clone())).await.ok()?.ok()?))
    };
    join_all(others.map(ask)).await.into_iter().flatten().collect()
}

/// Commits an event, unless it says nothing new, and logs it.
async fn enter(node: &Node, name: &str, record: &Record, event: Event) -> Result<(), ClusterError> {
    let state = node.state();
    let news = match &event {
        Event::Stalled(reason) if record.obstacle.as_ref() == Some(reason) => return Ok(()),
        Event::Assigned(layout, _) => {
            let nodes: Vec<_> = layout.workers.iter().map(|slot| state.node_name(slot.node)).collect();
            format!("starts from checkpoint {}, with workers on {}", record.manifest.id, nodes.join(", "))
        }
        Event::Stalled(reason) => format!("cannot be placed: {reason}"),
        Event::Broken { cause, .. } => format!("rolls back: {cause}"),
        _ => "stops without having drained".to_owned(),
    };
    let change = Change::Topology(name.to_owned(), Action::During(record.attempt, event));
    // Not passed on if this node has been deposed: the new leader has its own view of who is alive.
    node.commit(RequestId::random(), change).await?;
    tracing::info!("topology {name} {}", record.submission.secrets.hide(&news));
    Ok(())
}
