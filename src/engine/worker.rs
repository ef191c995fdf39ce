//! One attempt at a topology, as far as one worker runs it.
//!
//! This is all that a host sees of the engine. `streamd run` is one worker with a state directory; a cluster's
//! worker adds a transport for channels and notes, and a replicated store.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::bolt_executor::{BoltExecutor, Inlet};
use super::checkpoint::{
    CheckpointStore, Command, Coordinator, Job, Manifest, Restored, Roster, write_checkpoints,
};
use super::counters::{ComponentStatus, Meter};
use super::env::{Env, Halt, STACK_BYTES, Step, guarded};
use super::flow::Channel;
use super::hub::{Hub, LEAD_WORKER, Mailbox, Outcome, Progress, SendNote};
use super::notes::{Letter, Note, Report};
use super::spout::run_spout;
use super::task::{self, Identity, Outlet, Seat, Survivors};
use super::wiring::{RemoteChannel, wire};
use crate::component::{Instance, Services};
use crate::topology::{NodeKind, Plan};

const DRAIN_MARGIN: Duration = Duration::from_secs(10);

/// What a worker needs to start its part of an attempt.
pub struct Attempt {
    /// The same in every worker.
    pub plan: Arc<Plan>,
    /// The worker of each of [`Plan::executors`]. Workers count from 0, and each has an executor.
    pub placement: Vec<usize>,
    /// Which worker this is. Worker 0 hosts the checkpoint coordinator.
    pub worker: usize,
    /// Where checkpoints go, and the one to start from. Without them, sinks write straight through.
    pub checkpoints: Option<(Arc<dyn CheckpointStore>, Manifest)>,
    /// Whether the spouts start activated.
    pub is_active: bool,
    /// Reaches the other workers.
    pub send_note: SendNote,
    /// What the worker shares with its tasks.
    pub services: Services,
    /// What the previous attempt at the same plan left in this process.
    pub survivors: Survivors,
}

/// A running attempt. Clones are handles to the same one, which runs until it ends or is aborted.
#[derive(Clone)]
pub struct Worker {
    hub: Arc<Hub>,
    survivors: Arc<Mutex<Survivors>>,
    outbound: Arc<[RemoteChannel]>,
    inbound: Arc<[RemoteChannel]>,
}

impl Attempt {
    /// Reads the checkpoint and starts the threads; components are restored and opened on those.
    pub fn start(self) -> Result<Worker, String> {
        let Self { plan, placement, worker, checkpoints, is_active, send_note, services, mut survivors } =
            self;
        let restored = checkpoints
            .clone()
            .map(|(store, manifest)| Restored::load(&plan, manifest, store))
            .transpose()?;
        let executors: Vec<_> =
            plan.executors().enumerate().filter(|(at, _)| placement[*at] == worker).collect();
        let mut meters = HashMap::new();
        for &(_, (chain, index)) in &executors {
            for &node in &plan.chains[chain].nodes {
                let mut status = ComponentStatus::default();
                restored
                    .iter()
                    .flat_map(|it| it.inherited(&plan.nodes[node], index))
                    .for_each(|task| status.counts += task.counts);
                meters.insert((node, index), Arc::new(Meter::new(status)));
            }
        }
        let ((reports, reported), (jobs, queued)) = (mpsc::channel(), mpsc::channel());
        let manifest = checkpoints.as_ref().map(|(_, manifest)| manifest.clone());
        let hub = Arc::new(Hub {
            workers: placement.iter().max().map_or(0, |last| last + 1),
            run: manifest.as_ref().map_or_else(rand::random, |manifest| manifest.run),
            restored: Mutex::new(restored.map(Arc::new)),
            mailboxes: executors.iter().map(|&(at, _)| (at, Mailbox::default())).collect(),
            jobs: checkpoints.is_some().then_some(jobs),
            progress: Mutex::new(Progress { unopened: executors.len(), ..Progress::default() }),
            progressed: Default::default(),
            is_halted: false.into(),
            is_closing: false.into(),
            plan,
            placement,
            worker,
            services,
            meters,
            send_note,
            reports,
        });
        let mut wiring = wire(&hub);
        let running = Worker {
            hub: hub.clone(),
            survivors: Arc::default(),
            outbound: wiring.outbound.into(),
            inbound: wiring.inbound.into(),
        };
        for (executor, (chain, index)) in executors {
            let nodes = &hub.plan.chains[chain].nodes;
            let desk = Desk {
                env: Env::new(hub.clone(), executor, manifest.as_ref().map_or(0, |manifest| manifest.id)),
                head: nodes[0],
                index,
                channels: wiring.outlets.remove(&executor).unwrap_or_default(),
                inlets: wiring.inlets.remove(&executor).unwrap_or_default(),
                survivors: survivors.split_off(nodes, index),
                is_active,
            };
            let heirs = running.survivors.clone();
            spawn(&hub, format!("{}/{index}", hub.plan.nodes[nodes[0]].name()), move |_| desk.run(&heirs));
        }
        let can_resume = checkpoints.as_ref().is_some_and(|(store, _)| store.can_resume());
        if let Some((store, _)) = checkpoints {
            let write = move |hub: &Hub| write_checkpoints(hub, &*store, &queued);
            spawn(&hub, "checkpoints".to_owned(), move |hub| {
                write(hub).map_err(|cause| Halt::Failed(format!("a checkpoint failed: {cause}")))
            });
        }
        if worker == LEAD_WORKER {
            spawn(&hub, "coordinator".to_owned(), move |hub| {
                coordinate(hub, manifest, can_resume, &reported)
            });
        }
        Ok(running)
    }
}

/// Starts a thread that the attempt waits for, and whose failure ends it.
fn spawn(hub: &Arc<Hub>, name: String, work: impl FnOnce(&Hub) -> Step + Send + 'static) {
    hub.update(|progress| progress.running += 1);
    let finish = |hub: &Hub, result: Step| {
        result.err().into_iter().for_each(|halt| hub.halt(halt.into()));
        hub.update(|progress| progress.running -= 1);
    };
    let own = hub.clone();
    let spawned = thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn(move || {
        let result = guarded(|| Ok(work(&own)));
        finish(&own, result.unwrap_or_else(|bug| Err(Halt::Failed(format!("the engine {bug}")))));
    });
    if let Err(error) = spawned {
        finish(hub, Err(Halt::Failed(format!("cannot start a thread: {error}; lower `parallelism`"))));
    }
}

/// All that one executor starts with.
struct Desk {
    env: Env,
    head: usize,
    index: usize,
    channels: HashMap<usize, Vec<Arc<Channel>>>,
    inlets: Vec<Inlet>,
    survivors: Survivors,
    is_active: bool,
}

impl Desk {
    fn run(self, heirs: &Mutex<Survivors>) -> Step {
        let Self { mut env, head, index, channels, inlets, survivors, is_active } = self;
        let hub = env.hub.clone();
        let opened = || {
            hub.update(|progress| {
                progress.unopened -= 1;
                hub.restored.lock().take_if(|_| progress.unopened == 0);
            });
        };
        let (mut seat, mut left) = (Seat { env: &env, index, channels, survivors }, Survivors::default());
        let result = if hub.plan.nodes[head].kind == NodeKind::Spout {
            let (identity, Instance::Spout(spout)) = Identity::take_seat(head, &mut seat)? else {
                unreachable!("the plan says that it is a spout")
            };
            let outlet = Outlet::new(&identity, &mut seat)?;
            drop(seat);
            run_spout((identity, spout, outlet), env, is_active, opened, &mut left)
        } else {
            let mut task = task::build(head, &mut seat)?;
            drop(seat);
            let result = task.open(&mut env).map(|()| opened());
            let result = result.and_then(|()| BoltExecutor::new(&mut *task, inlets).run(&mut env));
            task.close(&mut left);
            result
        };
        // Only an attempt that was cut short from outside leaves anything; otherwise this closes them.
        if matches!(result, Err(Halt::Aborted)) {
            heirs.lock().absorb(left);
        }
        result
    }
}

fn coordinate(
    hub: &Hub,
    restored: Option<Manifest>,
    can_resume: bool,
    reported: &Receiver<Option<Report>>,
) -> Step {
    let spouts =
        hub.plan.nodes.iter().filter(|node| node.kind == NodeKind::Spout).map(|node| node.parallelism).sum();
    let roster = Roster { workers: hub.workers, executors: hub.placement.len(), spouts, can_resume };
    let mut coordinator =
        Coordinator::new(Instant::now(), roster, hub.plan.topology.options.checkpoint_interval, restored);
    while !hub.is_closing.load(Ordering::SeqCst) {
        let patience =
            coordinator.deadline().map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
        let report = match reported.recv_timeout(patience) {
            Ok(Some(report)) => Some(report),
            Err(RecvTimeoutError::Timeout) => None,
            Ok(None) | Err(RecvTimeoutError::Disconnected) => break,
        };
        for command in coordinator.handle(Instant::now(), report) {
            match command {
                // This worker comes last, so that the others' notes are on their way before it can end.
                Command::Tell(order) => {
                    (0..hub.workers).rev().for_each(|worker| hub.post(worker, Letter::Order(order)))
                }
                Command::Commit(manifest) => hub.submit(Job::Commit(manifest)),
            }
        }
    }
    Ok(())
}

impl Worker {
    /// The channels whose messages the transport must carry to other workers.
    pub fn outbound(&self) -> &[RemoteChannel] {
        &self.outbound
    }

    /// The channels that the transport must fill from other workers.
    pub fn inbound(&self) -> &[RemoteChannel] {
        &self.inbound
    }

    /// What the worker shares with its tasks.
    pub fn services(&self) -> &Services {
        &self.hub.services
    }

    /// Takes a note from another worker of this attempt.
    pub fn deliver(&self, note: Note) {
        self.hub.deliver(note.0);
    }

    /// Activates or deactivates the spouts of all workers.
    pub fn activate(&self, is_active: bool) {
        self.hub.report(Report::Activate(is_active));
    }

    /// Drains and ends the attempt in all workers. With checkpoints it is committed and can be resumed, and no
    /// window closes; without them, this is the end of input.
    pub fn stop(&self) {
        self.hub.report(Report::Stop);
    }

    /// As [`Worker::stop`], but fails the attempt if no tuple moves for `message_timeout` and ten seconds more.
    pub fn stop_or_give_up(&self) {
        self.stop();
        let (worker, patience) = (self.clone(), self.hub.plan.info.message_timeout + DRAIN_MARGIN);
        thread::spawn(move || {
            let counts = |all: &[ComponentStatus]| {
                all.iter().map(|it| (it.counts.emitted, it.counts.acked)).collect::<Vec<_>>()
            };
            let mut before = worker.status();
            while worker.wait(Some(patience)).is_none() {
                let now = worker.status();
                if counts(&now) == counts(&before) {
                    let causes =
                        now.iter().filter_map(|it| Some(format!("; `{}`: {}", it.name, it.outage.as_ref()?)));
                    worker.abort(Outcome::Failed(format!(
                        "it did not drain within its `message_timeout`{}",
                        causes.collect::<String>()
                    )));
                }
                before = now;
            }
        });
    }

    /// Ends the attempt in this worker at once, with this outcome unless it already has one. A task that is in a
    /// call to user code notices when that returns.
    pub fn abort(&self, outcome: Outcome) {
        self.hub.update(|progress| progress.was_aborted |= !self.hub.is_halted.load(Ordering::SeqCst));
        self.hub.halt(outcome);
    }

    /// Whether [`abort`](Self::abort) came before any failure of this worker's own.
    pub fn was_aborted(&self) -> bool {
        self.hub.progress.lock().was_aborted
    }

    /// The status of every component, in the plan's order, as far as its tasks are in this worker.
    pub fn status(&self) -> Vec<ComponentStatus> {
        let named = |name: &String| ComponentStatus { name: name.clone(), ..ComponentStatus::default() };
        let mut all: Vec<_> = self.hub.plan.info.components.iter().map(|info| named(&info.name)).collect();
        for (&(node, _), meter) in &self.hub.meters {
            let (mut status, timeout) = (meter.lock().clone(), self.hub.plan.info.message_timeout);
            if status.call_started.is_some_and(|since| since.elapsed() > timeout) {
                status.outage.get_or_insert_with(|| {
                    "it has been in one call for longer than `message_timeout`".to_owned()
                });
            }
            all[self.hub.plan.nodes[node].component].merge(&status);
        }
        // The dead letters' sink is last, and they are counted where they arose.
        all.pop();
        all
    }

    /// Waits until this worker's components are all open; false if the attempt ended first.
    pub fn wait_until_open(&self) -> bool {
        let mut progress = self.hub.progress.lock();
        self.hub.progressed.wait_while(&mut progress, |it| it.unopened > 0 && it.outcome.is_none());
        progress.unopened == 0
    }

    /// Waits until it is known how the attempt ends here. After a failure, threads may still be running.
    pub fn wait(&self, patience: Option<Duration>) -> Option<Outcome> {
        let is_known =
            |progress: &Progress| progress.running == 0 || self.hub.is_halted.load(Ordering::SeqCst);
        self.wait_for(patience, is_known)
    }

    /// Waits until every thread has ended, and takes what the next attempt can reuse. `None` if user code is
    /// still running when patience ends.
    pub fn join(&self, patience: Duration) -> Option<Survivors> {
        self.wait_for(Some(patience), |progress| progress.running == 0)?;
        Some(mem::take(&mut self.survivors.lock()))
    }

    fn wait_for(&self, patience: Option<Duration>, is_ready: impl Fn(&Progress) -> bool) -> Option<Outcome> {
        let (mut progress, changed) = (self.hub.progress.lock(), &self.hub.progressed);
        match patience {
            Some(patience) => _ = changed.wait_while_for(&mut progress, |it| !is_ready(it), patience),
            None => changed.wait_while(&mut progress, |it| !is_ready(it)),
        }
        progress.outcome.clone().filter(|_| is_ready(&progress))
    }
}
