//! Which nodes are alive, by SWIM (foca) over QUIC datagrams.
//!
//! A node counts as dead after about two seconds in which no node could reach it. Two things keep
//! false alarms out. Time in which this process did not run is not held against anyone. And a
//! verdict, which may be the stale news of a node that was cut off, is first put to the accused.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foca::{AccumulatingRuntime, Foca, NoCustomBroadcast, OwnedNotification, PeriodicParams, PostcardCodec};
use rand::rngs::StdRng;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use super::peers::{Contact, Lane, Peers};
use crate::net::NodeId;

const PROBE_PERIOD: Duration = Duration::from_millis(300);
/// How long a suspect has to object. It grows with the hops that the news takes to reach it.
const SUSPICION: Duration = Duration::from_millis(1000);
/// How long the accused has to answer the verdict.
const APPEAL: Duration = Duration::from_millis(400);
/// A timer that is this late shows that the process was held up.
const STALL: Duration = Duration::from_millis(50);
const MAX_DATAGRAM_BYTES: usize = 1100;
const QUEUED_INPUTS: usize = 1024;

/// Who is alive, as far as this node can tell.
#[derive(Clone, Debug)]
pub struct Liveness {
    live: BTreeSet<NodeId>,
    lost: BTreeMap<NodeId, Instant>,
    started: Instant,
}

impl Liveness {
    /// The live nodes, with this one. Some may not be members yet, or any more.
    pub fn live(&self) -> &BTreeSet<NodeId> {
        &self.live
    }

    /// Whether the node was alive and then died, rather than not having been heard from yet.
    pub fn is_lost(&self, node: NodeId) -> bool {
        self.lost.contains_key(&node)
    }

    /// How long ago the node died, or if it was never heard from, this node started. `None` if it lives.
    pub fn dead_for(&self, node: NodeId) -> Option<Duration> {
        (!self.live.contains(&node)).then(|| self.lost.get(&node).unwrap_or(&self.started).elapsed())
    }
}

/// One life of a node. SWIM's verdicts are final, so a node that outlives one starts another life.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Life {
    node: NodeId,
    boot: u64,
    renewals: u64,
    name: String,
    address: String,
}

impl Life {
    fn new(node: NodeId, boot: u64, Contact { name, address }: Contact) -> Self {
        Self { node, boot, renewals: 0, name, address }
    }

    fn contact(&self) -> Contact {
        Contact { name: self.name.clone(), address: self.address.clone() }
    }
}

impl foca::Identity for Life {
    type Addr = NodeId;

    fn renew(&self) -> Option<Self> {
        Some(Self { renewals: self.renewals + 1, ..self.clone() })
    }

    fn addr(&self) -> NodeId {
        self.node
    }

    fn win_addr_conflict(&self, other: &Self) -> bool {
        (self.boot, self.renewals) > (other.boot, other.renewals)
    }
}

enum Input {
    Datagram(Bytes),
    Announce(NodeId, String),
    Leave(oneshot::Sender<()>),
}

/// The way to the task that gossips. Like the network, it drops what it has no room for.
pub(super) struct Gossip {
    inputs: mpsc::Sender<Input>,
    pub liveness: watch::Receiver<Liveness>,
}

impl Gossip {
    /// `boot` must be greater than at this node's previous start.
    pub fn start(node: NodeId, boot: u64, contact: Contact, peers: Arc<Peers>) -> Self {
        let started = Instant::now();
        let (published, liveness) =
            watch::channel(Liveness { live: [node].into(), lost: [].into(), started });
        let (inputs, queue) = mpsc::channel(QUEUED_INPUTS);
        let driver = Driver {
            foca: Foca::new(Life::new(node, boot, contact), config(1), rand::make_rng(), PostcardCodec),
            effects: AccumulatingRuntime::new(),
            timers: BinaryHeap::new(),
            epoch: started,
            peers,
            published,
        };
        tokio::spawn(driver.run(queue));
        Self { inputs, liveness }
    }

    pub fn receive(&self, datagram: Bytes) {
        let _ = self.inputs.try_send(Input::Datagram(datagram));
    }

    /// Introduces this node to another, and asks whom that one knows.
    pub fn announce(&self, node: NodeId, address: &str) {
        let _ = self.inputs.try_send(Input::Announce(node, address.to_owned()));
    }

    /// Says goodbye, so that the others need not find out by waiting.
    pub async fn leave(&self) {
        let (done, left) = oneshot::channel();
        let _ = self.inputs.send(Input::Leave(done)).await;
        let _ = left.await;
    }
}

fn config(nodes: usize) -> foca::Config {
    let every =
        |frequency, nodes| NonZero::new(nodes).map(|num_members| PeriodicParams { frequency, num_members });
    foca::Config {
        probe_period: PROBE_PERIOD,
        probe_rtt: PROBE_PERIOD / 3,
        suspect_to_down_after: SUSPICION.mul_f64((nodes as f64).log(5.0).max(1.0)),
        max_packet_size: const { NonZero::new(MAX_DATAGRAM_BYTES).unwrap() },
        notify_down_members: true,
        periodic_gossip: every(PROBE_PERIOD / 2, 3),
        ..foca::Config::simple()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Foca(foca::Timer<Life>),
    AppealOver(NodeId),
}

struct Driver {
    foca: Foca<Life, PostcardCodec, StdRng, NoCustomBroadcast>,
    effects: AccumulatingRuntime<Life>,
    /// By time since `epoch`.
    timers: BinaryHeap<Reverse<(Duration, Timer)>>,
    /// Moves forward by the length of each stall, which postpones every timer.
    epoch: Instant,
    peers: Arc<Peers>,
    published: watch::Sender<Liveness>,
}

impl Driver {
    async fn run(mut self, mut inputs: mpsc::Receiver<Input>) {
        loop {
            let due = self.timers.peek().map(|Reverse((at, _))| self.epoch + *at);
            let outcome = tokio::select! {
                biased;
                input = inputs.recv() => {
                    self.discount_stall(due);
                    match input {
                        Some(Input::Datagram(bytes)) => self.foca.handle_data(&bytes, &mut self.effects),
                        Some(Input::Announce(node, address)) => {
                            let stranger = Life::new(node, 0, Contact { name: String::new(), address });
                            self.foca.announce(stranger, &mut self.effects)
                        }
                        Some(Input::Leave(_done)) => return self.leave().await,
                        None => return,
                    }
                }
                () = tokio::time::sleep_until(due.unwrap_or(self.epoch).into()), if due.is_some() => {
                    if self.discount_stall(due) { Ok(()) } else { self.fire_timer() }
                }
            };
            if let Err(error) = outcome {
                tracing::debug!("gossip: {error}");
            }
            self.carry_out_effects();
        }
    }

    /// After a stall, also leaves a moment to read the answers that arrived during it.
    fn discount_stall(&mut self, due: Option<Instant>) -> bool {
        let stall = due.map(|due| due.elapsed()).filter(|late| *late > STALL);
        self.epoch += stall.map_or(Duration::ZERO, |stall| stall + STALL / 5);
        stall.is_some()
    }

    fn fire_timer(&mut self) -> Result<(), foca::Error> {
        match self.timers.pop() {
            Some(Reverse((_, Timer::Foca(timer)))) => {
                return self.foca.handle_timer(timer, &mut self.effects);
            }
            Some(Reverse((_, Timer::AppealOver(node)))) if !self.is_active(node) => self.mark_dead(node),
            _ => {}
        }
        Ok(())
    }

    fn carry_out_effects(&mut self) {
        while let Some(notification) = self.effects.to_notify() {
            match notification {
                OwnedNotification::MemberUp(life) | OwnedNotification::Rename(_, life) => {
                    self.mark_alive(&life)
                }
                OwnedNotification::MemberDown(life) => {
                    self.schedule(APPEAL, Timer::AppealOver(life.node));
                    // If it answers, foca tells it of the verdict, and it starts a new life.
                    let _ = self.foca.announce(life, &mut self.effects);
                }
                _ => {}
            }
        }
        while let Some((after, timer)) = self.effects.to_schedule() {
            self.schedule(after, Timer::Foca(timer));
        }
        while let Some((to, datagram)) = self.effects.to_send() {
            tokio::spawn(send(self.peers.clone(), to, datagram));
        }
    }

    fn schedule(&mut self, after: Duration, timer: Timer) {
        self.timers.push(Reverse((self.epoch.elapsed() + after, timer)));
    }

    fn is_active(&self, node: NodeId) -> bool {
        self.foca.iter_members().any(|member| member.id().node == node)
    }

    fn mark_alive(&mut self, life: &Life) {
        if !self.is_active(life.node) {
            return;
        }
        self.peers.update(life.node, life.contact());
        let is_news = self.published.send_if_modified(|liveness| {
            liveness.lost.remove(&life.node);
            liveness.live.insert(life.node)
        });
        if is_news {
            tracing::info!("node {} is up, at {}", life.name, life.address);
            let _ = self.foca.set_config(config(self.foca.num_members() + 1));
        }
    }

    fn mark_dead(&self, node: NodeId) {
        let is_news = self.published.send_if_modified(|liveness| {
            liveness.lost.entry(node).or_insert_with(Instant::now);
            liveness.live.remove(&node)
        });
        if is_news {
            tracing::warn!("node {} is down", self.peers.name(node));
        }
    }

    async fn leave(mut self) {
        let _ = self.foca.leave_cluster(&mut self.effects);
        let farewells = std::iter::from_fn(|| self.effects.to_send());
        let farewells = farewells.map(|(to, datagram)| send(self.peers.clone(), to, datagram));
        let _ = tokio::time::timeout(STALL, futures_util::future::join_all(farewells)).await;
        // Datagrams that are still queued when their connection closes are dropped.
        tokio::time::sleep(STALL).await;
    }
}

async fn send(peers: Arc<Peers>, to: Life, datagram: Bytes) {
    if let Ok(connection) = peers.pool(Lane::Urgent).get_node(to.node, &to.address).await {
        connection.send_datagram(datagram);
    }
}
