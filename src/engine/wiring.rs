//! Makes the channels that one worker has an end of.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::bolt_executor::Inlet;
use super::flow::{Channel, Gauge};
use super::hub::Hub;
use super::task::Sender;
use crate::component::{Grouping, TaskId};
use crate::topology::{Edge, Route};

/// What may queue up for one executor, shared among its channels.
const INBOX_BYTES: usize = 2 << 20;
const LEAST_CHANNEL_BYTES: usize = 32 << 10;

/// Names a channel alike in both of its workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChannelId {
    /// The index in [`Plan::edges`](crate::topology::Plan::edges).
    pub edge: usize,
    /// The index of the sending task.
    pub sender: usize,
    /// The index of the receiving task.
    pub receiver: usize,
}

/// This worker's end of a channel whose other end is elsewhere.
#[derive(Clone, Debug)]
pub struct RemoteChannel {
    /// The channel's name.
    pub id: ChannelId,
    /// The worker with the other end.
    pub worker: usize,
    /// The transport takes messages from an outbound one, and puts them into an inbound one.
    pub channel: Arc<Channel>,
}

#[derive(Default)]
pub struct Wiring {
    /// By executor, then by edge.
    pub outlets: HashMap<usize, HashMap<usize, Vec<Arc<Channel>>>>,
    pub inlets: HashMap<usize, Vec<Inlet>>,
    pub outbound: Vec<RemoteChannel>,
    pub inbound: Vec<RemoteChannel>,
}

pub fn wire(hub: &Hub) -> Wiring {
    let (plan, mut wiring, mut gauges) = (&hub.plan, Wiring::default(), HashMap::<usize, Arc<Gauge>>::new());
    for (at, edge) in plan.edges.iter().enumerate().filter(|(_, edge)| edge.route != Route::Chained) {
        let senders: usize =
            plan.edges.iter().filter(|it| it.to == edge.to).map(|it| plan.nodes[it.from].parallelism).sum();
        let most_bytes = (INBOX_BYTES / senders).max(LEAST_CHANNEL_BYTES);
        let (first_sender, first_receiver) = (plan.executor_of(edge.from, 0), plan.executor_of(edge.to, 0));
        let pairs = (0..plan.nodes[edge.from].parallelism)
            .flat_map(|sender| receivers_of(hub, edge, sender).into_iter().map(move |it| (sender, it)));
        for (sender, receiver) in pairs {
            let (from, to) = (first_sender + sender, first_receiver + receiver);
            let channel = match hub.mailboxes.get(&to) {
                Some(mailbox) => Channel::new(
                    most_bytes,
                    gauges.entry(to).or_default().clone(),
                    Some(mailbox.signal.clone().into()),
                ),
                None if hub.mailboxes.contains_key(&from) => Channel::new(most_bytes, Arc::default(), None),
                None => continue,
            };
            let id = ChannelId { edge: at, sender, receiver };
            let remote = |executor: usize| RemoteChannel {
                id,
                worker: hub.placement[executor],
                channel: channel.clone(),
            };
            if hub.mailboxes.contains_key(&from) {
                wiring.outlets.entry(from).or_default().entry(at).or_default().push(channel.clone());
            } else {
                wiring.inbound.push(remote(from));
            }
            if hub.mailboxes.contains_key(&to) {
                let sender =
                    Sender { input: edge.input, task: plan.nodes[edge.from].first_task + sender as TaskId };
                wiring.inlets.entry(to).or_default().push(Inlet { channel, sender });
            } else {
                wiring.outbound.push(remote(to));
            }
        }
    }
    wiring
}

/// The tasks that one sender reaches on an edge, by index.
///
/// Every receiver is reached by one sender at least, since barriers and the end of input must get there.
pub fn receivers_of(hub: &Hub, edge: &Edge, sender: usize) -> Vec<usize> {
    if edge.route == Route::Chained {
        return vec![sender];
    }
    let workers = |node| &hub.placement[hub.plan.executor_of(node, 0)..][..hub.plan.nodes[node].parallelism];
    let (senders, receivers) = (workers(edge.from), workers(edge.to));
    let stays = matches!(edge.route, Route::Nearby | Route::Grouped(Grouping::LocalOrShuffle, _))
        && receivers.contains(&senders[sender])
        && receivers.iter().all(|worker| senders.contains(worker));
    (0..receivers.len()).filter(|&it| !stays || receivers[it] == senders[sender]).collect()
}
