//! A node's life: open the data directory, find the cluster, catch up, serve, and hand over.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{EmptyNode, LogIndexOptionExt};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::data_dir::DataDir;
use super::formation::{self, Entrance, Origin};
use super::gossip::Gossip;
use super::peers::{Contact, Peers};
use super::raft::{self, Raft};
use super::{Node, NodeError, addresses, membership, presence, server, upkeep};
use crate::cluster::platform::Platform;
use crate::cluster::{Member, local, nimbus, supervisor};
use crate::net::{ClusterId, ClusterKey, Endpoint, Identity, NodeId, Token, VERSION};
use crate::store::{BlobStore, write_durably};

const HANDOVER_TIMEOUT: Duration = Duration::from_secs(2);

/// How to run a node.
#[derive(Clone, Debug)]
pub struct Options {
    /// Where it looks for its cluster.
    pub origin: Origin,
    /// Its data directory.
    pub data_dir: PathBuf,
    /// The token, if the user gave one.
    pub token: Option<Token>,
    /// `host:port` to bind.
    pub listen: String,
    /// The host that others reach it at, and the port if that is not the one it listens on.
    pub advertise: Option<(String, Option<u16>)>,
    /// By default, the name that it had before, or else the machine's.
    pub name: Option<String>,
    /// What a component's `on` is matched against.
    pub labels: BTreeMap<String, String>,
    /// Where its workers may listen.
    pub worker_ports: Option<RangeInclusive<u16>>,
}

/// Runs a node until `stop` resolves. `on_ready` is called once it is a member and up to date.
pub async fn run(
    options: Options,
    on_ready: impl FnOnce(&Node),
    stop: impl Future<Output = ()>,
) -> Result<(), NodeError> {
    let mut stop = pin!(stop);
    let mut tasks = JoinSet::new();
    let (node, dir) = tokio::select! {
        started = start(&options) => started?,
        () = &mut stop => return Ok(()),
    };
    let life = async {
        presence::register(&node).await?;
        tracing::info!("node {} is ready, at {}", node.member.name, node.member.address);
        // Only now is the state current. Until here it was replaying its history.
        tasks.spawn(membership::manage(node.clone()));
        tasks.spawn(upkeep::repair(node.clone()));
        tasks.spawn(upkeep::collect(node.clone()));
        tasks.spawn(nimbus::run(node.clone()));
        tasks.spawn(supervisor::run(node.clone()));
        on_ready(&node);
        presence::stay_registered(&node).await
    };
    let outcome = tokio::select! {
        error = life => error,
        error = presence::keep_in_touch(&node, dir, options.origin.seeds()) => Err(error),
        error = raft_failure(&node.raft) => Err(error),
        () = stop => Ok(()),
    };
    if outcome.is_ok() {
        tracing::info!("stopping");
        // Work goes first, while the node can still lead and propose.
        supervisor::hand_over(&node).await;
        let _ = tokio::time::timeout(HANDOVER_TIMEOUT, hand_over_leadership(&node)).await;
    }
    tasks.shutdown().await;
    node.gossip.leave().await;
    node.endpoint.close().await;
    let _ = node.raft.shutdown().await;
    outcome
}

async fn start(options: &Options) -> Result<(Arc<Node>, DataDir), NodeError> {
    let mut dir = DataDir::open(&options.data_dir)?;
    let key =
        ClusterKey::derive(&dir.settle_token(options.token.clone(), || default_token(&options.origin))?);
    let (id, known_cluster) = (dir.record.node, dir.record.cluster);
    let identity = Identity { node: Some(id), cluster: known_cluster, ..Identity::default() };
    let listening = async { Endpoint::listen(addresses::resolve(&options.listen).await?, &key, identity) };
    let endpoint = listening.await.map_err(|cause| NodeError::Listen(options.listen.clone(), cause))?;
    let nearby = addresses::seen_from_this_machine(endpoint.local_address());
    write_durably(&local::address_file(dir.path()), format!("{nearby}\n").as_bytes())?;
    let member = describe(options, &endpoint, dir.record.contacts.get(&id)).await;
    let (open_doors, doors) = watch::channel(None);
    tokio::spawn(server::accept(endpoint.clone(), doors));

    let (cluster, is_founder) = match known_cluster {
        Some(cluster) => (cluster, false),
        None => match formation::enter(&endpoint, &options.origin, id, &member).await? {
            Entrance::Found => (ClusterId::random(), true),
            Entrance::Admitted(cluster, members) => {
                dir.record.contacts = members.iter().map(|(id, member)| (*id, member.into())).collect();
                (cluster, false)
            }
        },
    };
    dir.record.contacts.insert(id, Contact::from(&member));
    let peers = Arc::new(Peers::new(&endpoint, dir.record.contacts.clone()));
    let log = dir.raft_log();
    let started = raft::start(id, &log, known_cluster.is_none(), peers.clone()).await;
    let (raft, state) = started.map_err(|cause| NodeError::damaged(&log, cause))?;
    if is_founder {
        let founded = raft.initialize(BTreeMap::from([(id, EmptyNode {})])).await;
        founded.map_err(|cause| NodeError::Raft(cause.to_string()))?;
        tracing::info!("started a new cluster, {cluster}");
    } else if raft.voter_ids().eq([id]) {
        // A lone voter has nobody to wait for.
        let _ = raft.trigger().elect(false).await;
    }
    dir.record.cluster = Some(cluster);
    dir.save()?;
    endpoint.enter_cluster(cluster);

    let node = Arc::new(Node {
        id,
        cluster,
        data_dir: dir.path().to_owned(),
        gossip: Gossip::start(id, dir.record.boot, Contact::from(&member), peers.clone()),
        leader: follow_leader(&raft, peers.clone()),
        store: BlobStore::open(dir.blobs())?,
        roster: Default::default(),
        seating: Default::default(),
        member,
        key,
        endpoint,
        peers,
        raft,
        state,
    });
    open_doors.send_replace(Some(node.clone()));
    Ok((node, dir))
}

/// A new cluster makes up its token. A node that joins may share a machine with one that has it.
fn default_token(origin: &Origin) -> Result<Token, NodeError> {
    match origin {
        Origin::Start => Ok(Token::generate()),
        _ => Token::read(&local::token_file(&local::default_data_dir())).map_err(|_| NodeError::NoToken),
    }
}

async fn describe(options: &Options, endpoint: &Endpoint, before: Option<&Contact>) -> Member {
    let bound = endpoint.local_address();
    let address = match &options.advertise {
        Some((host, port)) => format!("{host}:{}", port.unwrap_or(bound.port())),
        None => addresses::advertised(bound, options.origin.seeds()).await.to_string(),
    };
    let name = options.name.clone().or_else(|| Some(before?.name.clone()));
    Member {
        name: name.unwrap_or_else(|| addresses::default_name(bound.port())),
        address,
        version: VERSION.to_owned(),
        platform: Platform::here(),
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        labels: options.labels.clone(),
        worker_ports: options.worker_ports.clone(),
    }
}

fn follow_leader(raft: &Raft, peers: Arc<Peers>) -> watch::Receiver<Option<NodeId>> {
    let (published, leader) = watch::channel(None);
    let mut metrics = raft.server_metrics();
    tokio::spawn(async move {
        loop {
            let current = metrics.borrow_watched().current_leader;
            let is_news = published.send_if_modified(|known| std::mem::replace(known, current) != current);
            if let Some(leader) = current.filter(|_| is_news) {
                tracing::info!("node {} leads", peers.name(leader));
            }
            if metrics.changed().await.is_err() {
                return;
            }
        }
    });
    leader
}

async fn raft_failure(raft: &Raft) -> NodeError {
    let _ = raft.wait(None).metrics(|metrics| metrics.running_state.is_err(), "failure").await;
    let cause = raft.metrics().borrow_watched().running_state.clone().err();
    NodeError::Raft(cause.map_or_else(|| "Raft ended".to_owned(), |cause| cause.to_string()))
}

/// Has the live voter with the longest log take over, which spares the cluster an election timeout.
async fn hand_over_leadership(node: &Node) {
    let Some(progress) = node.raft.metrics().borrow_watched().replication.clone() else { return };
    let others = node.voters().into_iter().filter(|&voter| voter != node.id && node.is_alive(voter));
    let matched =
        |voter: &NodeId| progress.get(voter).and_then(|log_id| log_id.map(|id| id.index)).next_index();
    if let Some(heir) = others.max_by_key(matched) {
        tracing::info!("handing leadership to node {}", node.peers.name(heir));
        let _ = node.raft.trigger().transfer_leader(heir).await;
        let _ = node.watch_leader().wait_for(|leader| leader.is_some_and(|leader| leader != node.id)).await;
    }
}
