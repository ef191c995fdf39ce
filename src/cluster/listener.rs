//! `streamd run --listen`: answers clients as a node would, for the one topology in this process.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, process};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::timeout;

use super::feed::{self, FeedReply, FeedRequest, Route};
use super::protocol::{Call, LeaderRequest, Reply, Request, Response, send_blob};
use super::query::SavedState;
use super::status::{ComponentReport, Listing, State, TopologyStatus, WorkerStatus};
use super::topologies::{Action, Outline};
use super::{Change, ClusterError, blocking};
use crate::engine::{CheckpointStore, Outcome, Running, SharedStore, Worker};
use crate::net::{ClusterId, ClusterKey, Endpoint, Identity, Stream};
use crate::topology::{Blueprint, Plan, Secrets, Topology};

/// How long a client that has seen the present revision waits for the next.
const STATUS_PATIENCE: Duration = Duration::from_secs(1);
/// How long the process stays after its topology, for clients to hear how that ended.
const CLOSING_PATIENCE: Duration = Duration::from_secs(3);

/// What clients are told of a topology, apart from how it is doing.
pub struct Profile {
    topology: Topology,
    outline: Outline,
    stateful: Vec<Blueprint>,
    secrets: Secrets,
    dead_letters: PathBuf,
}

impl Profile {
    /// For a plan that appends its dead letters to a file.
    pub fn of(plan: &Plan, secrets: Secrets, dead_letters: PathBuf) -> Self {
        let (outline, stateful) = (Outline::of(plan), Blueprint::all(plan));
        Self { topology: plan.topology.clone(), outline, stateful, secrets, dead_letters }
    }
}

/// A port for clients. Dropping it gives them their last answers.
pub struct Listener {
    runtime: Runtime,
    endpoint: Endpoint,
    /// Has a receiver for each answer that is owed.
    owed: watch::Sender<()>,
}

impl Listener {
    /// Takes the port. Callers wait until [`serve`](Self::serve).
    pub fn bind(address: SocketAddr, key: &ClusterKey) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let identity = Identity { cluster: Some(ClusterId::random()), ..Identity::default() };
        let endpoint = runtime.block_on(async { Endpoint::listen(address, key, identity) })?;
        Ok(Self { runtime, endpoint, owed: watch::Sender::new(()) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.endpoint.local_address()
    }

    /// Answers from now on, in the background. Panics unless the topology takes checkpoints.
    pub fn serve(&self, profile: Profile, running: &Running) {
        let host = Arc::new(Host {
            profile,
            worker: running.worker().clone(),
            store: running.checkpoints().expect("a run that is listened to takes checkpoints").clone(),
            resumed_from: running.resumed_from().map(|manifest| manifest.id),
            condition: watch::Sender::new(Condition { state: State::Starting, reason: None, revision: 0 }),
            owed: self.owed.clone(),
            killers: Mutex::default(),
        });
        let watched = host.clone();
        self.runtime.spawn_blocking(move || watched.follow());
        self.runtime.spawn(self.endpoint.clone().serve(move |stream| host.clone().attend(stream)));
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.runtime.block_on(async {
            _ = timeout(CLOSING_PATIENCE, self.owed.closed()).await;
            self.endpoint.close().await;
        });
    }
}

#[derive(Clone)]
struct Condition {
    state: State,
    reason: Option<String>,
    revision: u64,
}

struct Host {
    profile: Profile,
    worker: Worker,
    store: Arc<SharedStore>,
    resumed_from: Option<u64>,
    condition: watch::Sender<Condition>,
    owed: watch::Sender<()>,
    /// Whoever has killed the topology is owed a status that says that it has ended.
    killers: Mutex<Vec<watch::Receiver<()>>>,
}

impl Host {
    /// Returns once the topology has ended.
    fn follow(&self) {
        if self.worker.wait_until_open() {
            self.change(|state| state == State::Starting, State::Running, None);
        }
        let (state, reason) = match self.worker.wait(None) {
            Some(Outcome::Failed(cause)) => (State::Failed, self.profile.secrets.hide(&cause)),
            Some(Outcome::Finished) if self.killers.lock().is_empty() => {
                (State::Finished, "its input has ended".to_owned())
            }
            _ => (State::Stopped, "it was killed".to_owned()),
        };
        self.change(|_| true, state, Some(&reason));
    }

    fn change(&self, applies: impl Fn(State) -> bool, state: State, reason: Option<&str>) {
        self.condition.send_modify(|condition| {
            if applies(condition.state) {
                *condition =
                    Condition { state, reason: reason.map(str::to_owned), revision: condition.revision + 1 };
            }
        });
    }

    async fn attend(self: Arc<Self>, mut stream: Stream) {
        let (_owed, received) = (self.owed.subscribe(), stream.abandoned());
        if let Ok(Call { request, .. }) = stream.receive().await {
            _ = self.answer(request, stream).await;
            received.await;
        }
    }

    /// Fails only if the caller can no longer be told.
    async fn answer(&self, request: Request, mut stream: Stream) -> Result<(), ClusterError> {
        let store = self.store.clone();
        let reply = match request {
            Request::Ping | Request::Health => Ok(Response::Done),
            Request::List => Ok(Response::Topologies(vec![self.listing(&self.condition.borrow())])),
            Request::Status { topology, seen } => self.status(&topology, seen).await,
            Request::Leader(LeaderRequest::Propose(Change::Topology(name, action))) => {
                self.act(&name, &action)
            }
            Request::State { topology, component } => {
                let manifest = blocking(move || store.latest()).await;
                (self.check_name(&topology))
                    .and_then(|()| SavedState::of(&self.profile.stateful, &component, manifest))
                    .map(|saved| Response::State(saved.into()))
            }
            Request::GetBlob(id) => {
                return send_blob(
                    stream,
                    id,
                    blocking(move || store.get(id)).await.map_err(ClusterError::Refused),
                )
                .await;
            }
            Request::DeadLetterFile(name) => match self.dead_letters(&name).await {
                Ok(text) => {
                    return Ok(stream.writer.send_with_bulk(&Reply::Ok(Response::File), text).await?);
                }
                Err(error) => Err(error),
            },
            Request::Feed(request) => match self.route(request) {
                Ok(route) => return self.feed(&route, stream).await,
                Err(error) => Err(error),
            },
            _ => Err(not_a_cluster()),
        };
        Ok(stream.send(&reply).await?)
    }

    fn check_name(&self, name: &str) -> Result<(), ClusterError> {
        let own = &self.profile.topology.name;
        let other = || {
            ClusterError::Refused(format!("no topology is called `{name}`; this `streamd run` has `{own}`"))
        };
        (name == own).then_some(()).ok_or_else(other)
    }

    fn listing(&self, condition: &Condition) -> Listing {
        Listing {
            name: self.profile.topology.name.clone(),
            state: condition.state,
            reason: condition.reason.clone(),
            guarantee: self.profile.outline.guarantee,
        }
    }

    async fn status(&self, name: &str, seen: Option<u64>) -> Reply {
        self.check_name(name)?;
        _ = timeout(STATUS_PATIENCE, self.condition.subscribe().wait_for(|it| Some(it.revision) != seen))
            .await
            .is_ok();
        let (condition, store) = (self.condition.borrow().clone(), self.store.clone());
        if condition.state.is_over() {
            self.killers.lock().pop();
        }
        let (Profile { outline, secrets, .. }, live) = (&self.profile, self.worker.status());
        let report = |(name, parallelism): &(String, usize)| {
            let live = live.iter().find(|live| live.name == *name)?;
            Some(ComponentReport {
                name: name.clone(),
                parallelism: *parallelism,
                counts: live.counts,
                is_active: live.is_active,
            })
        };
        let worker = WorkerStatus {
            node: "local".to_owned(),
            pid: process::id(),
            log: None,
            components: outline.components.iter().map(|(name, _)| name.clone()).collect(),
        };
        let outages = live.iter().filter_map(|it| Some(format!("`{}`: {}", it.name, it.outage.as_ref()?)));
        Ok(Response::Status(Box::new(TopologyStatus {
            listing: self.listing(&condition),
            workers: (!condition.state.is_over()).then_some(worker).into_iter().collect(),
            components: outline.components.iter().filter_map(report).collect(),
            outages: outages.map(|outage| secrets.hide(&outage)).collect(),
            weaknesses: outline.describe_weaknesses(),
            last_setback: None,
            checkpoint: blocking(move || store.latest().id).await,
            resumed_from: self.resumed_from,
            submission: 0,
            revision: condition.revision,
        })))
    }

    fn act(&self, name: &str, action: &Action) -> Reply {
        self.check_name(name)?;
        match *action {
            Action::Kill { drains } => {
                self.killers.lock().push(self.owed.subscribe());
                if drains { self.worker.stop() } else { self.worker.abort(Outcome::Aborted) }
            }
            Action::Activate(is_active) => {
                self.worker.activate(is_active);
                let (state, reason) = match is_active {
                    true => (State::Running, None),
                    false => (State::Inactive, Some("its spouts are deactivated")),
                };
                self.change(|state| !state.is_over(), state, reason);
            }
            _ => return Err(not_a_cluster()),
        }
        Ok(Response::Done)
    }

    async fn dead_letters(&self, name: &str) -> Result<Bytes, ClusterError> {
        self.check_name(name)?;
        let file = self.profile.dead_letters.clone();
        blocking(move || match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Bytes::new()),
            Err(error) => Err(ClusterError::Refused(format!("cannot read {}: {error}", file.display()))),
            Ok(mut text) => {
                // The last line may be half written.
                text.truncate(memchr::memrchr(b'\n', &text).map_or(0, |at| at + 1));
                Ok(text.into())
            }
        })
        .await
    }

    fn route(&self, request: FeedRequest) -> Result<Route, ClusterError> {
        self.check_name(&request.topology)?;
        request.check(&self.profile.topology).map_err(ClusterError::Refused)?;
        match &*self.condition.borrow() {
            Condition { state, reason: Some(reason), .. } if state.is_over() => {
                Err(request.not_running(reason))
            }
            _ => Ok(Route::new(request, &self.profile.outline)),
        }
    }

    async fn feed(&self, route: &Route, stream: Stream) -> Result<(), ClusterError> {
        let store = self.store.clone();
        let run = blocking(move || store.latest().run).await;
        let is_active = self.condition.borrow().state != State::Inactive;
        let welcome = Reply::Ok(Response::Feed(FeedReply::Open { run, is_active, nodes: Vec::new() }));
        feed::serve(self.worker.services(), route, &welcome, stream).await
    }
}

fn not_a_cluster() -> ClusterError {
    ClusterError::refused(
        "this is a `streamd run`, and that command needs a cluster; `streamd start` makes one",
    )
}
