//! What a task knows about itself and its topology.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::{Error, Grouping, Guarantee, Position, Result, Stream};
use crate::tuple::Value;

/// Names a task within its topology. The first is 1.
pub type TaskId = u32;

/// A bolt's subscription to a stream.
#[derive(Clone, Debug)]
pub struct Subscription {
    /// The component that emits the stream.
    pub from: String,
    /// The stream's name.
    pub stream: String,
    /// The grouping in effect.
    pub grouping: Grouping,
}

/// One component of a running topology.
#[derive(Clone, Debug)]
pub struct ComponentInfo {
    /// Unique in the topology.
    pub name: String,
    /// The ids of its tasks.
    pub tasks: Range<TaskId>,
    /// What it emits; `errors` is last.
    pub streams: Vec<Stream>,
    /// What it receives.
    pub inputs: Vec<Subscription>,
    /// The topology's `[config]`, with the component's laid over it.
    pub config: Value,
    /// The period of its ticks.
    pub tick: Option<Duration>,
}

/// A running topology.
#[derive(Clone, Debug)]
pub struct TopologyInfo {
    /// Unique on its cluster.
    pub name: String,
    /// The guarantee in effect.
    pub guarantee: Guarantee,
    /// How long a tuple tree, or a held tuple, may stay open.
    pub message_timeout: Duration,
    /// The limit on each spout task's open trees, if one is stated.
    pub max_spout_pending: Option<usize>,
    /// Whether every emit, ack and fail is logged.
    pub debug: bool,
    /// Spouts and bolts.
    pub components: Vec<ComponentInfo>,
}

/// Objects that the tasks of a worker share with each other and with the worker: one of each type.
#[derive(Clone, Debug, Default)]
pub struct Services(Arc<Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>>);

impl Services {
    /// The worker's `T`, made on first use.
    pub fn get<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let service =
            self.0.lock().entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default())).clone();
        service.downcast().expect("services are stored by their type")
    }
}

/// A [service](Services) that is set while a worker of an earlier attempt may still exist, frozen or cut off.
/// That worker can commit nothing more, but it may hold locks.
#[derive(Debug, Default)]
pub struct Takeover(pub std::sync::atomic::AtomicBool);

/// What a task is given when it opens.
#[derive(Clone, Debug)]
pub struct Context {
    pub(crate) topology: Arc<TopologyInfo>,
    pub(crate) component: usize,
    pub(crate) index: usize,
    pub(crate) parallelism: usize,
    pub(crate) run: u64,
    pub(crate) workers: usize,
    pub(crate) is_checkpointed: bool,
    pub(crate) positions: Arc<[Position]>,
    pub(crate) waker: Waker,
    pub(crate) services: Services,
}

impl Context {
    /// The whole topology.
    pub fn topology(&self) -> &TopologyInfo {
        &self.topology
    }

    /// This task's component.
    pub fn component(&self) -> &ComponentInfo {
        &self.topology.components[self.component]
    }

    /// This task's place among those of its component, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The number of its component's tasks.
    pub fn parallelism(&self) -> usize {
        self.parallelism
    }

    /// This task's id.
    pub fn task_id(&self) -> TaskId {
        self.component().tasks.start + self.index as TaskId
    }

    /// The ids of a component's tasks, for direct emits.
    pub fn tasks_of(&self, component: &str) -> Result<Range<TaskId>> {
        let found = self.topology.components.iter().find(|info| info.name == component);
        found
            .map(|info| info.tasks.clone())
            .ok_or_else(|| Error::fatal(format!("no component is called `{component}`")))
    }

    /// A key of the topology's or the component's `config`.
    pub fn config(&self, key: &str) -> Option<&Value> {
        self.component().config.get(key)
    }

    /// Tells this run of the topology from others of the same name. It changes only with a fresh start.
    pub fn run_id(&self) -> u64 {
        self.run
    }

    /// The number of the topology's worker processes.
    pub fn workers(&self) -> usize {
        self.workers
    }

    /// Whether checkpoints are taken. If not, nothing is ever restored, and sinks write straight through.
    pub fn is_checkpointed(&self) -> bool {
        self.is_checkpointed
    }

    /// The positions that all of this spout's tasks saved in the checkpoint being restored, by task index.
    /// There may have been more or fewer tasks than now, and there are none on a fresh start.
    pub fn positions<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.positions.iter().map(Position::read).collect()
    }

    /// Wakes this task from any thread: a spout's `next_tuple` is called again, or a bolt's `on_wake`.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// What this worker's tasks share.
    pub fn services(&self) -> &Services {
        &self.services
    }
}
