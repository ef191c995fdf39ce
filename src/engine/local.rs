//! Runs a topology in this process: one worker, with a state directory in place of the cluster.

use std::fmt;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::checkpoint::{CheckpointStore, Manifest, MemoryStore, SharedStore, StateDir};
use super::counters::{ComponentStatus, Counts};
use super::hub::Outcome;
use super::task::Survivors;
use super::worker::{Attempt, Worker};
use crate::builtin;
use crate::component::{self, Input, Local, ParcelId, Problem, Services, Settings, Sink, Staged};
use crate::topology::{DEAD_LETTERS, Environment, Plan, TopologyBuilder};
use crate::tuple::Value;

/// After a failure, how long tasks get to leave user code and close.
const CLOSING_PATIENCE: Duration = Duration::from_secs(2);

/// Why a topology could not run to its end.
#[derive(Clone, PartialEq, thiserror::Error)]
pub enum RunError {
    /// It has these mistakes.
    #[error("the topology is invalid:{}", .0.iter().map(|problem| format!("\n  {problem}")).collect::<String>())]
    Invalid(Vec<Problem>),
    /// A task or a checkpoint failed.
    #[error("{0}")]
    Failed(String),
}

/// As `Display`, since this is what a `main` that returns it prints.
impl fmt::Debug for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How a run ended.
#[derive(Clone, Debug)]
pub struct Summary {
    /// Never [`Outcome::Failed`], which is an error.
    pub outcome: Outcome,
    /// Each component's counts.
    pub components: Vec<ComponentStatus>,
    /// This run's dead letters, as maps with the fields of the `errors` stream. Empty for a plan that has its
    /// own place for them.
    pub dead_letters: Vec<Value>,
}

impl Summary {
    /// One component's counts. Panics if there is no such component.
    pub fn counts(&self, component: &str) -> Counts {
        let found = self.components.iter().find(|status| status.name == component);
        found.unwrap_or_else(|| panic!("no component is called `{component}`")).counts
    }
}

/// Logs dead letters, and keeps them for the [`Summary`].
#[derive(Clone, Default, Serialize, Deserialize)]
struct KeptLetters(Local<Mutex<Vec<Value>>>);

impl Sink for KeptLetters {
    type Parcel = Vec<Value>;

    fn prepare(&mut self, staged: &Staged<'_>) -> component::Result<Vec<Value>> {
        Ok(staged.iter().flat_map(Input::tuples).map(|letter| letter.to_map()).collect())
    }

    fn publish(&mut self, _: &ParcelId, letters: &Vec<Value>) -> component::Result {
        letters.iter().for_each(|letter| tracing::warn!("dead letter: {letter}"));
        self.0.lock().extend_from_slice(letters);
        Ok(())
    }
}

/// Runs topologies in this process, on the same engine as a cluster. See the [crate's example](crate).
#[derive(Clone, Debug, Default)]
pub struct LocalCluster {
    state_dir: Option<PathBuf>,
    is_queried: bool,
    services: Services,
}

impl LocalCluster {
    /// Without checkpoints: every run starts afresh, and sinks write straight through.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes checkpoints in this directory, and resumes from the last one there.
    pub fn state_dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.state_dir = Some(dir.as_ref().to_owned());
        self
    }

    /// Takes checkpoints even without a state directory, in memory, for the sake of [`Running::checkpoints`].
    pub fn queried(mut self, is_queried: bool) -> Self {
        self.is_queried = is_queried;
        self
    }

    /// The cores that built-ins spread over by default.
    pub fn cores() -> usize {
        std::thread::available_parallelism().map_or(1, NonZero::get)
    }

    /// What this program shares with the tasks.
    pub fn services(&self) -> &Services {
        &self.services
    }

    /// Runs a topology until its spouts are exhausted and its output is published.
    pub fn run(&self, topology: &TopologyBuilder) -> Result<Summary, RunError> {
        self.start(topology)?.wait()
    }

    /// Starts a topology in the background.
    pub fn start(&self, builder: &TopologyBuilder) -> Result<Running, RunError> {
        let (mut registry, letters) = (builtin::registry(), KeptLetters::default());
        registry.extend(builder.registry.clone()).sink(DEAD_LETTERS, |sink: KeptLetters, _| Some(sink));
        let dead_letters = (DEAD_LETTERS.to_owned(), Settings::pack(&letters).map_err(RunError::Failed)?);
        let plan = builder.plan(registry, &Environment { cores: Self::cores(), dead_letters });
        let mut running = self.start_plan(plan.map_err(RunError::Invalid)?)?;
        running.kept = Some((builder.clone(), letters));
        Ok(running)
    }

    /// Starts a topology that has already been planned, such as one from a file.
    pub fn start_plan(&self, plan: Plan) -> Result<Running, RunError> {
        let name = &plan.topology.name;
        let store = match &self.state_dir {
            Some(dir) => {
                let (store, manifest) = StateDir::open(dir, name).map_err(RunError::Failed)?;
                Some(SharedStore::new(store, manifest))
            }
            None => self.is_queried.then(|| SharedStore::new(MemoryStore::default(), Manifest::fresh(name))),
        };
        let checkpoints = store
            .as_ref()
            .map(|store| (store.clone() as Arc<dyn CheckpointStore>, (*store.latest()).clone()));
        let resumed =
            checkpoints.as_ref().map(|(_, manifest)| manifest.clone()).filter(|manifest| manifest.id > 0);
        let attempt = Attempt {
            placement: plan.executors().map(|_| 0).collect(),
            plan: Arc::new(plan),
            worker: 0,
            checkpoints,
            is_active: true,
            send_note: Box::new(|_, _| unreachable!("there is no other worker")),
            services: self.services.clone(),
            survivors: Survivors::default(),
        };
        Ok(Running { worker: attempt.start().map_err(RunError::Failed)?, resumed, store, kept: None })
    }
}

/// A topology that is running in this process. Dropping it ends it at once, as a crash would.
#[must_use = "the topology ends when this is dropped"]
pub struct Running {
    worker: Worker,
    resumed: Option<Manifest>,
    store: Option<Arc<SharedStore>>,
    /// The builder keeps the `Local`s of its components alive.
    kept: Option<(TopologyBuilder, KeptLetters)>,
}

impl Running {
    /// The checkpoint that it started from, unless it started afresh.
    pub fn resumed_from(&self) -> Option<&Manifest> {
        self.resumed.as_ref()
    }

    /// Its checkpoints, if it takes any.
    pub fn checkpoints(&self) -> Option<&Arc<SharedStore>> {
        self.store.as_ref()
    }

    /// A handle, also for other threads, to watch, pause or stop it.
    pub fn worker(&self) -> &Worker {
        &self.worker
    }

    /// Drains it and waits. See [`Worker::stop`].
    pub fn stop(self) -> Result<Summary, RunError> {
        self.worker.stop();
        self.wait()
    }

    /// Waits until it ends.
    pub fn wait(self) -> Result<Summary, RunError> {
        let outcome = self.worker.wait(None).expect("an attempt that has ended has an outcome");
        if let Outcome::Failed(cause) = outcome {
            return Err(RunError::Failed(cause));
        }
        let dead_letters =
            self.kept.as_ref().map(|(_, letters)| letters.0.lock().clone()).unwrap_or_default();
        Ok(Summary { outcome, components: self.worker.status(), dead_letters })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.worker.abort(Outcome::Aborted);
        self.worker.join(CLOSING_PATIENCE);
    }
}
