//! The harness of a bolt or a sink. Each tuple is the root of a tree, which is how its verdict is known.

use std::time::Instant;

use serde::de::DeserializeOwned;

use super::rig::{Life, Rig};
use super::{Emitted, Setup};
use crate::component::{DEFAULT_STREAM, ERRORS_STREAM, Instance};
use crate::engine::RunError;
use crate::engine::env::{Env, Step};
use crate::engine::flow::Watermark;
use crate::engine::notes::Mail;
use crate::engine::task::{BoltTask, Identity, Outlet, Sender, SinkTask, Survivors, Task};
use crate::engine::trees::first_root;
use crate::topology::StreamId;
use crate::tuple::{Ancestry, BatchBuilder, Key, Lineage, Root, Values};

/// What has become of a tuple.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is done with.
    Acked,
    /// The bolt holds it, and has yet to settle it.
    Held,
    /// It failed for this reason. A topology would try it again; the harness does not.
    Failed(String),
    /// It went to the `errors` stream, for this reason.
    Rejected(String),
}

/// Drives one bolt or sink in a unit test. [`Harness::spout`] does that for a spout.
///
/// A method returns an error if the component would have failed its topology. An outage is waited out, as in a
/// topology. Direct emits need a [`LocalCluster`](crate::engine::LocalCluster).
///
/// ```
/// use streamd::prelude::*;
///
/// #[derive(Default, Serialize, Deserialize)]
/// struct Total(State<i64>);
///
/// impl Bolt for Total {
///     fn declare(&self, spec: &mut Spec) {
///         spec.fields(["name", "total"]);
///     }
///
///     fn state(&mut self) -> Option<&mut dyn Managed> {
///         Some(&mut self.0)
///     }
///
///     fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
///         let total = self.0.entry(tuple);
///         *total += tuple.get::<i64>("amount")?;
///         out.emit((tuple.get::<&str>("name")?, *total));
///         if *total < 0 { Err(Error::reject("overdrawn")) } else { Ok(()) }
///     }
/// }
///
/// let mut total = Harness::bolt(Total::default()).input(["name", "amount"]).key(["name"]).start()?;
/// assert_eq!(total.give(("tea", 3))?, Verdict::Acked);
/// assert_eq!(total.give(("tea", -9))?, Verdict::Rejected("overdrawn".into()));
/// total.checkpoint()?;
/// total.give(("tea", 4))?;
/// assert_eq!(total.emits(), [("tea", 3), ("tea", 7)]);
///
/// total.restore()?;
/// assert_eq!(total.state(["tea"]), Some(3));
/// # Ok::<(), RunError>(())
/// ```
pub struct Harness {
    rig: Rig,
    life: Life,
    /// Absent after a restore that failed.
    subject: Option<Subject>,
    trees: Vec<Tree>,
    input: usize,
    time: i64,
}

enum Subject {
    Bolt(Box<BoltTask>),
    Sink(Box<SinkTask>),
}

#[derive(Default)]
struct Tree {
    open_edges: u64,
    mishap: Option<Verdict>,
}

impl Setup<Harness> {
    /// Checks the component against its inputs, and prepares or opens it.
    pub fn start(self) -> Result<Harness, RunError> {
        assert!(!self.inputs.is_empty(), "a bolt needs an input: call `input` before `start`");
        let rig = Rig::new(self)?;
        let mut harness =
            Harness { life: rig.begin_life()?, rig, subject: None, trees: Vec::new(), input: 0, time: 0 };
        harness.open()?;
        Ok(harness)
    }
}

impl Harness {
    /// Gives it one tuple.
    pub fn give(&mut self, values: impl Values) -> Result<Verdict, RunError> {
        Ok(self.give_all([values])?.remove(0))
    }

    /// Gives it tuples as one batch, which the engine may split. Panics if one does not fit the input's fields.
    pub fn give_all(&mut self, tuples: impl IntoIterator<Item: Values>) -> Result<Vec<Verdict>, RunError> {
        let source = &self.rig.node().sources[self.input];
        let mut batch = BatchBuilder::new(&source.fields);
        for values in tuples {
            batch
                .push(values)
                .unwrap_or_else(|error| panic!("a tuple does not fit {}: {error}", source.fields));
        }
        let origin = self.rig.plan.nodes.iter().find(|node| node.name() == source.component);
        let sender = Sender { input: self.input, task: origin.expect("every input has a spout").first_task };
        let (mut batch, first) = (batch.finish(), self.trees.len());
        self.trees.resize_with(first + batch.len(), Tree::default);
        let ancestry = |at| Ancestry { time: Some(self.time), origin: None, roots: [self.root(at)].into() };
        batch.lineage =
            Lineage::from_ancestries(&(first..self.trees.len()).map(ancestry).collect::<Vec<_>>());
        self.step(|task, env| task.receive(&batch, sender, env))?;
        Ok(self.trees[first..].iter().map(Tree::verdict).collect())
    }

    /// Makes the following tuples come on this input, in place of the first.
    pub fn from(&mut self, stream: impl Into<StreamId>) -> &mut Self {
        let StreamId(wanted) = stream.into();
        let mut sources = self.rig.node().sources.iter();
        let found = sources.position(|it| it.component == wanted.from && it.stream == wanted.stream);
        self.input = found.unwrap_or_else(|| panic!("no input is `{}` of `{}`", wanted.stream, wanted.from));
        self
    }

    /// Gives the following tuples this event time, in epoch milliseconds, in place of 0.
    pub fn at(&mut self, time: i64) -> &mut Self {
        self.time = time;
        self
    }

    /// Calls the bolt's `tick`.
    pub fn tick(&mut self) -> Result<(), RunError> {
        if let Some(Subject::Bolt(task)) = &mut self.subject {
            task.tick(&mut self.life.env)?;
        }
        self.step(|_, _| Ok(()))
    }

    /// Moves the watermark, which fires timers and closes windows.
    pub fn watermark(&mut self, time: i64) -> Result<(), RunError> {
        self.step(|task, env| task.advance(Watermark { time, is_idle: false }, env))
    }

    /// Takes and commits a checkpoint: a bolt flushes and its state is saved, and a sink publishes.
    pub fn checkpoint(&mut self) -> Result<(), RunError> {
        let (checkpoint, mut taken) = (self.rig.next_checkpoint(), Vec::new());
        self.step(|task, env| task.barrier(checkpoint, &mut taken, env))?;
        self.rig.commit(&mut self.life, taken)?;
        self.step(|task, env| task.commit(checkpoint, env))
    }

    /// Starts a new task from the last checkpoint, as after a crash. Held tuples fail, and a sink publishes its
    /// last parcel again.
    pub fn restore(&mut self) -> Result<(), RunError> {
        self.close();
        for tree in self.trees.iter_mut().filter(|tree| tree.verdict() == Verdict::Held) {
            tree.mishap = Some(Verdict::Failed("it was held when its task was restored".to_owned()));
        }
        self.life = self.rig.begin_life()?;
        self.open()
    }

    /// Ends the input: waits for held tuples, fires all timers, calls `finish`, and takes a last checkpoint.
    pub fn finish(&mut self) -> Result<(), RunError> {
        self.step(|task, env| task.end(true, env))?;
        self.checkpoint()
    }

    /// Waits until other threads have settled all held tuples, or those have timed out.
    pub fn settle(&mut self) -> Result<(), RunError> {
        loop {
            let deadline = self.service()?;
            if self.trees.iter().all(|tree| tree.verdict() != Verdict::Held) {
                return Ok(());
            }
            self.life.env.wait(deadline)?;
        }
    }

    /// The verdicts on all tuples so far, in the order in which they were given.
    pub fn verdicts(&self) -> Vec<Verdict> {
        self.trees.iter().map(Tree::verdict).collect()
    }

    /// Takes what has been emitted on the default stream since this was last asked.
    #[track_caller]
    pub fn emits(&mut self) -> Vec<Emitted> {
        self.emits_on(DEFAULT_STREAM)
    }

    /// As [`Harness::emits`], for a named stream, or `errors`.
    #[track_caller]
    pub fn emits_on(&mut self, stream: &str) -> Vec<Emitted> {
        self.rig.take(stream)
    }

    /// What the bolt's [`State`](crate::component::State) holds for the key with these values.
    #[track_caller]
    pub fn state<T: DeserializeOwned>(&mut self, key: impl Values) -> Option<T> {
        let state = if let Some(Subject::Bolt(task)) = &mut self.subject { task.state() } else { None };
        let packed = state.expect("the component has no managed state").pack(&Key::of(key))?;
        Some(rmp_serde::from_slice(&packed).expect("the state is of another type"))
    }

    fn open(&mut self) -> Result<(), RunError> {
        let mut seat = self.life.seat();
        let (identity, instance) = Identity::take_seat(self.rig.subject, &mut seat)?;
        let (outlet, env) = (Outlet::new(&identity, &mut seat)?, seat.env);
        self.subject = Some(match instance {
            Instance::Bolt(bolt) => Subject::Bolt(Box::new(BoltTask::new(identity, bolt, outlet, env))),
            Instance::Sink(sink) => Subject::Sink(Box::new(SinkTask::new(identity, sink, outlet, env))),
            Instance::Spout(_) => unreachable!("a spout has a harness of its own"),
        });
        self.step(|task, env| task.open(env))
    }

    fn close(&mut self) {
        match self.subject.take() {
            Some(Subject::Bolt(task)) => task.close(&mut Survivors::default()),
            Some(Subject::Sink(task)) => task.close(&mut Survivors::default()),
            None => {}
        }
    }

    fn step(&mut self, work: impl FnOnce(&mut dyn Task, &mut Env) -> Step) -> Result<(), RunError> {
        self.on_task(work)?;
        while self.service()?.is_some_and(|due| due <= Instant::now()) {}
        Ok(())
    }

    fn on_task<T>(&mut self, work: impl FnOnce(&mut dyn Task, &mut Env) -> Step<T>) -> Result<T, RunError> {
        let task: &mut dyn Task = match &mut self.subject {
            Some(Subject::Bolt(task)) => &mut **task,
            Some(Subject::Sink(task)) => &mut **task,
            None => return Err(RunError::Failed("its task could not be restored".to_owned())),
        };
        Ok(work(task, &mut self.life.env)?)
    }

    /// Has the task do what is due, and notes what it has to say about the trees.
    fn service(&mut self) -> Result<Option<Instant>, RunError> {
        let deadline = self.on_task(|task, env| task.service(env))?;
        let first = self.root(0);
        self.life.env.send_acks();
        for mail in self.life.env.take_mail() {
            let Mail::Acks(acks) = mail else { continue };
            for &[root, ids] in acks.edges() {
                self.trees[(Root::from_le_bytes(root) - first) as usize].open_edges ^=
                    u64::from_le_bytes(ids);
            }
            for (root, cause) in &acks.failed {
                // It starts with the bolt's name.
                let cause =
                    cause.as_ref().and_then(|cause| cause.split_once(": ")).map_or("an outage", |it| it.1);
                self.trees[(root - first) as usize].mishap = Some(Verdict::Failed(cause.to_owned()));
            }
        }
        for (error, root) in self.rig.caught.lock().iter_mut().filter(|(it, _)| it.stream == ERRORS_STREAM) {
            if let Some(root) = root.take() {
                let cause = error.values[1].to_string();
                self.trees[(root - first) as usize].mishap = Some(Verdict::Rejected(cause));
            }
        }
        Ok(deadline)
    }

    fn root(&self, tuple: usize) -> Root {
        first_root(self.life.env.executor) + tuple as Root
    }
}

impl Drop for Harness {
    fn drop(&mut self) {
        self.close();
    }
}

impl Tree {
    fn verdict(&self) -> Verdict {
        self.mishap.clone().unwrap_or(if self.open_edges == 0 { Verdict::Acked } else { Verdict::Held })
    }
}
