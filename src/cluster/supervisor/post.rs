//! One slot of one submission on this node: carries out what its [`Keeper`] decides, until the slot is gone.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{oneshot, watch};

use super::keeper::{Command, Keeper};
use super::process::WorkerProcess;
use super::{log_folder, scratch_folder};
use crate::cluster::node::Node;
use crate::cluster::status::Pulse;
use crate::cluster::topologies::{Action, AttemptNumber, Culprit, Event, Record, Slot};
use crate::cluster::worker::control::Briefing;
use crate::cluster::{Change, ClusterError, ClusterState};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Names a worker for as long as it may keep its process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PostId {
    pub topology: String,
    pub submitted: AttemptNumber,
    pub slot: usize,
}

impl PostId {
    pub fn log(&self, node: &Node) -> PathBuf {
        log_folder(node).join(&self.topology).join(format!("worker-{}.log", self.slot))
    }

    /// Its topology and its index there, unless it is no longer wanted.
    fn find(&self, node: &Node, state: &ClusterState) -> Option<(Arc<Record>, usize)> {
        let record = state.topologies.get(&self.topology)?;
        let slot = Slot { id: self.slot, node: node.id() };
        let worker = record.layout.workers.iter().position(|other| *other == slot)?;
        let has_left = record.assignment.is_none() && state.leaving.contains(&node.id());
        (record.submitted == self.submitted && !record.phase.is_over() && !has_left)
            .then(|| (record.clone(), worker))
    }
}

/// The way to a [`Post`], for those who want to know how its worker is.
#[derive(Clone)]
pub struct Window {
    pub pid: watch::Receiver<Option<u32>>,
    pub questions: UnboundedSender<oneshot::Sender<Pulse>>,
}

pub struct Post {
    id: PostId,
    node: Arc<Node>,
    keeper: Keeper,
    process: Option<WorkerProcess>,
    pid: watch::Sender<Option<u32>>,
    reports: UnboundedSender<(AttemptNumber, Event)>,
}

impl Post {
    /// The future ends, and its process with it, when the post is no longer wanted.
    pub fn open(node: Arc<Node>, id: PostId) -> (Window, impl Future<Output = ()>) {
        let ((reports, reported), (questions, asked)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (pid, watched) = watch::channel(None);
        tokio::spawn(deliver(node.clone(), id.topology.clone(), reported));
        let keeper = Keeper::new(&node.member().name, &node.member().address);
        (
            Window { pid: watched, questions },
            Self { id, node, keeper, process: None, pid, reports }.run(asked),
        )
    }

    async fn run(mut self, mut questions: UnboundedReceiver<oneshot::Sender<Pulse>>) {
        let mut states = self.node.watch_state();
        while let Some((record, worker)) = { self.id.find(&self.node, &states.borrow_and_update().clone()) } {
            while let Some(command) = self.keeper.next_step(Instant::now(), &record, worker) {
                self.carry_out(command, &record).await;
            }
            let is_running = self.process.is_some();
            let notice = async { self.process.as_mut().expect("it is running").next().await };
            tokio::select! {
                changed = states.changed() => if changed.is_err() { break },
                Some(asker) = questions.recv() => {
                    if let Some(process) = &mut self.process {
                        process.ping(Some(asker));
                    }
                }
                notice = notice, if is_running => match notice {
                    Ok(notice) => {
                        for command in self.keeper.heard(Instant::now(), notice) {
                            self.carry_out(command, &record).await;
                        }
                    }
                    Err(fate) => self.lose(&fate).await,
                },
            }
        }
        drop(questions);
        self.end_process(true).await;
    }

    async fn carry_out(&mut self, command: Command, record: &Record) {
        match command {
            Command::Spawn => match self.spawn(record).await {
                Ok(process) => {
                    tracing::info!("started process {} as a worker of {}", process.pid, self.id.topology);
                    self.keeper.spawned(process.pid);
                    self.pid.send_replace(Some(process.pid));
                    self.process = Some(process);
                }
                Err(error) => self.lose(&format!("could not be started ({error})")).await,
            },
            Command::Dismiss => self.end_process(true).await,
            Command::Assign(duty) => self.process.iter().for_each(|process| process.assign(duty.clone())),
            Command::Report(attempt, mut event) => {
                if let Event::Broken { cause, culprit, .. } = &mut event {
                    *cause = record.submission.secrets.hide(cause);
                    if *culprit != Culprit::Cluster {
                        tracing::warn!("topology {}: {cause}", self.id.topology);
                    }
                }
                _ = self.reports.send((attempt, event));
            }
        }
    }

    async fn spawn(&mut self, record: &Record) -> io::Result<WorkerProcess> {
        let program = match &record.submission.executable {
            Some(executable) => Some(self.node.executable(executable.blob).await.map_err(io::Error::other)?),
            None => None,
        };
        WorkerProcess::spawn(program, self.briefing(record), &self.id.log(&self.node)).await
    }

    async fn lose(&mut self, fate: &str) {
        let log = self.id.log(&self.node);
        tracing::warn!("a worker of {} {fate}; its log is {}", self.id.topology, log.display());
        let report = self.keeper.lost(Instant::now(), fate);
        // First, so that no child of it is left when the next attempt starts.
        self.end_process(false).await;
        if let Some(Command::Report(attempt, event)) = report {
            _ = self.reports.send((attempt, event));
        }
    }

    async fn end_process(&mut self, is_polite: bool) {
        if let Some(process) = self.process.take() {
            process.end(is_polite).await;
        }
        self.pid.send_replace(None);
    }

    fn briefing(&self, record: &Record) -> Briefing {
        let PostId { topology, submitted, slot } = &self.id;
        Briefing {
            topology: topology.clone(),
            submission: record.submission.clone(),
            cluster: self.node.cluster(),
            key: self.node.key().clone(),
            node: self.node.local_address(),
            bound: self.node.bound_address(),
            ports: self.node.member().worker_ports.clone(),
            scratch: scratch_folder(&self.node).join(format!("{topology}-{submitted}-{slot}")),
        }
    }
}

/// Puts each report into the log, in order, however long that takes. One that is refused has come too late.
async fn deliver(node: Arc<Node>, topology: String, mut reports: UnboundedReceiver<(AttemptNumber, Event)>) {
    while let Some((attempt, event)) = reports.recv().await {
        let change = Change::Topology(topology.clone(), Action::During(attempt, event));
        while !matches!(node.propose(change.clone()).await, Ok(()) | Err(ClusterError::Refused(_))) {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}
