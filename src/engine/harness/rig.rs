//! The topology around the component under test, and the surroundings of its task.
//!
//! Each input comes from a spout that never runs, and each stream goes to a chained bolt that keeps what it gets.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::IgnoredAny;

use super::{Emitted, SUBJECT, Setup};
use crate::builtin;
use crate::component::{
    self, Bolt, Input, Next, Output, Registry, Services, Spec, Spout, SpoutOutput, list_of,
};
use crate::engine::RunError;
use crate::engine::checkpoint::{Job, Manifest, MemoryStore, Restored, Taken, write_checkpoints};
use crate::engine::env::{Env, Halt, Step};
use crate::engine::hub::{Hub, Mailbox};
use crate::engine::notes::Report;
use crate::engine::task::{Seat, Survivors};
use crate::engine::wiring::wire;
use crate::topology::{Environment, Node, Plan, TopologyBuilder};
use crate::tuple::{Root, Values};

/// So that no flush comes by the clock.
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// Emits, each with the first of the trees that it belongs to.
pub type Caught = Arc<Mutex<Vec<(Emitted, Option<Root>)>>>;

#[derive(serde::Serialize, serde::Deserialize)]
struct Origin(Vec<(String, Vec<String>)>);

impl Spout for Origin {
    fn declare(&self, spec: &mut Spec<'_>) {
        self.0.iter().fold(spec.rewindable(), |spec, (stream, fields)| spec.stream(stream, fields));
    }

    fn next_tuple(&mut self, _: &mut SpoutOutput) -> component::Result<Next> {
        Ok(Next::Done)
    }
}

struct Catcher(Caught);

impl Bolt for Catcher {
    fn execute_batch(&mut self, input: &Input<'_>, _: &mut Output<'_>) -> component::Result {
        let (stream, lineage) = (&input.source().stream, &input.batch().lineage);
        self.0.lock().extend(input.tuples().map(|tuple| {
            let emitted = Emitted { stream: stream.clone(), values: tuple.to_values(), id: None };
            (emitted, lineage.ancestry(tuple.index()).roots.first().copied())
        }));
        Ok(())
    }
}

pub struct Rig {
    pub plan: Arc<Plan>,
    /// The index of the component under test.
    pub subject: usize,
    pub caught: Caught,
    store: Arc<MemoryStore>,
    manifest: Manifest,
    /// Keeps the component's `Local`s alive.
    _builder: TopologyBuilder,
}

/// What a task has around it from its start to its end.
pub struct Life {
    pub env: Env,
    jobs: mpsc::Receiver<Job>,
    reports: mpsc::Receiver<Option<Report>>,
}

impl Life {
    pub fn seat(&self) -> Seat<'_> {
        let channels = wire(&self.env.hub).outlets.remove(&self.env.executor).unwrap_or_default();
        Seat { env: &self.env, index: 0, channels, survivors: Survivors::default() }
    }
}

impl From<Halt> for RunError {
    fn from(halt: Halt) -> Self {
        Self::Failed(if let Halt::Failed(cause) = halt { cause } else { "its output was closed".to_owned() })
    }
}

impl Rig {
    pub fn new<H>(Setup { mut builder, inputs, .. }: Setup<H>) -> Result<Self, RunError> {
        let mut origins = HashMap::<_, Vec<_>>::new();
        for (input, fields) in inputs {
            origins.entry(input.from.clone()).or_default().push((input.stream.clone(), fields));
            builder.topology.components[0].inputs.push(input);
        }
        origins.into_iter().for_each(|(name, streams)| _ = builder.spout(&name, Origin(streams)));
        builder.options().checkpoint_interval = NEVER;
        let (mut registry, caught) = (builtin::registry(), Caught::default());
        let shared = caught.clone();
        registry.bolt("catcher", move |_: IgnoredAny, _| Some(Catcher(shared.clone())));
        registry.extend(builder.registry.clone());
        // Only a plan tells which streams there are to catch.
        let (draft, subject) = plan(&builder, registry.clone())?;
        for (at, stream) in draft.nodes[subject].streams().enumerate() {
            builder.builtin_bolt(&format!("catcher-{at}"), "catcher").input((SUBJECT, &*stream.name));
        }
        let (plan, subject) = plan(&builder, registry)?;
        let manifest = Manifest::fresh(&plan.topology.name);
        Ok(Self { plan: Arc::new(plan), subject, caught, store: Arc::default(), manifest, _builder: builder })
    }

    pub fn node(&self) -> &Node {
        &self.plan.nodes[self.subject]
    }

    /// The surroundings of a task that starts from the last checkpoint.
    pub fn begin_life(&self) -> Step<Life> {
        let restored = Restored::load(&self.plan, self.manifest.clone(), self.store.clone());
        let executor = self.plan.executor_of(self.subject, 0);
        let ((report, reports), (submit, jobs)) = (mpsc::channel(), mpsc::channel());
        let hub = Hub {
            plan: self.plan.clone(),
            placement: self.plan.executors().map(|_| 0).collect(),
            worker: 0,
            workers: 1,
            services: Services::default(),
            run: self.manifest.run,
            restored: Mutex::new(Some(Arc::new(restored.map_err(Halt::Failed)?))),
            mailboxes: [(executor, Mailbox::default())].into(),
            meters: (0..self.plan.nodes.len()).map(|node| ((node, 0), Arc::default())).collect(),
            send_note: Box::new(|_, _| unreachable!("there is no other worker")),
            reports: report,
            jobs: Some(submit),
            progress: Default::default(),
            progressed: Default::default(),
            is_halted: false.into(),
            is_closing: false.into(),
        };
        Ok(Life { env: Env::new(Arc::new(hub), executor, self.manifest.id), jobs, reports })
    }

    pub fn next_checkpoint(&self) -> u64 {
        self.manifest.id + 1
    }

    /// Stores snapshots as the next checkpoint.
    pub fn commit(&mut self, life: &mut Life, taken: Vec<Taken>) -> Step {
        life.env.passed_barrier(self.next_checkpoint(), taken);
        life.env.hub.submit(Job::Exit);
        write_checkpoints(&life.env.hub, &*self.store, &life.jobs).map_err(Halt::Failed)?;
        let stored = |report| if let Some(Report::Stored(part)) = report { Some(part) } else { None };
        self.manifest = self.manifest.next(life.reports.try_iter().filter_map(stored).collect(), false);
        Ok(())
    }

    /// Takes what has been emitted on a stream.
    #[track_caller]
    pub fn take(&self, stream: &str) -> Vec<Emitted> {
        let names = || self.node().streams().map(|stream| stream.name.as_str());
        assert!(names().any(|name| name == stream), "it has no stream `{stream}`, but {}", list_of(names()));
        self.caught.lock().extract_if(.., |(it, _)| it.stream == stream).map(|(it, _)| it).collect()
    }
}

/// The plan, and where the component under test is in it.
fn plan(builder: &TopologyBuilder, registry: Registry) -> Result<(Plan, usize), RunError> {
    let plan = builder.plan(registry, &Environment::for_checking()).map_err(RunError::Invalid)?;
    let is_subject = |node: &Node| node.name() == SUBJECT && !node.is_implicit();
    let subject = plan.nodes.iter().position(is_subject).expect("every component is planned");
    match plan.nodes[subject].declared.allows_combiner {
        true => {
            Err(RunError::Failed("a bolt with a combiner is two tasks; test it on a `LocalCluster`".into()))
        }
        false => Ok((plan, subject)),
    }
}
