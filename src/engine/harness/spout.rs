//! The harness of a spout. The test stands in for the bolts, and so gives the verdicts itself.

use std::mem;

use super::rig::{Life, Rig};
use super::{Emitted, Setup};
use crate::component::{self, DEFAULT_STREAM, Instance, MessageId, Next, Spout, SpoutEvent, SpoutOutput};
use crate::engine::RunError;
use crate::engine::checkpoint::{Taken, TaskSnapshot};
use crate::engine::env::{Step, guarded};
use crate::engine::task::{Identity, Survivors};
use crate::tuple::Values;

/// What a spout that emits whole batches is asked for.
const ROOM: usize = 1024;

/// Drives one spout in a unit test. Each method makes one call to the spout, and returns any error of that.
///
/// ```
/// use streamd::prelude::*;
///
/// /// Emits a job again if it fails.
/// #[derive(Serialize, Deserialize)]
/// struct Jobs(Vec<u64>);
///
/// impl Spout for Jobs {
///     fn declare(&self, spec: &mut Spec) {
///         spec.fields(["job"]);
///     }
///
///     fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
///         let Some(job) = self.0.pop() else { return Ok(Next::Done) };
///         out.emit_with_id(job, [job]);
///         Ok(Next::More)
///     }
///
///     fn fail(&mut self, job: MessageId, _: &mut SpoutOutput) -> Result {
///         self.0.push(job);
///         Ok(())
///     }
/// }
///
/// let mut jobs = Harness::spout(Jobs(vec![7])).start()?;
/// jobs.next_tuple()?;
/// assert_eq!(jobs.emits()[0].id, Some(7));
/// assert_eq!(jobs.next_tuple()?, Next::Done);
/// jobs.fail(7)?;
/// jobs.next_tuple()?;
/// assert_eq!(jobs.emits(), [[7]]);
/// # Ok::<(), RunError>(())
/// ```
pub struct SpoutHarness {
    rig: Rig,
    task: SpoutTask,
}

struct SpoutTask {
    life: Life,
    identity: Identity,
    /// Absent once it is closed.
    spout: Option<Box<dyn Spout>>,
    out: SpoutOutput,
}

impl SpoutTask {
    fn open(rig: &Rig) -> Step<Self> {
        let mut life = rig.begin_life()?;
        let (identity, Instance::Spout(mut spout)) = Identity::take_seat(rig.subject, &mut life.seat())?
        else {
            unreachable!("it was set up with a spout")
        };
        let context = identity.context(&life.env);
        identity.persist(&mut life.env, 0, || spout.open(&context))?;
        let out = SpoutOutput::new(rig.node().name(), &rig.node().outputs);
        Ok(Self { life, identity, spout: Some(spout), out })
    }

    fn close(&mut self) {
        self.spout.take().map(Instance::Spout).into_iter().for_each(Survivors::close);
    }
}

impl Setup<SpoutHarness> {
    /// Checks the spout, opens it and activates it.
    pub fn start(self) -> Result<SpoutHarness, RunError> {
        let rig = Rig::new(self)?;
        let mut harness = SpoutHarness { task: SpoutTask::open(&rig)?, rig };
        harness.activate()?;
        Ok(harness)
    }
}

impl SpoutHarness {
    /// Asks it for tuples, once.
    pub fn next_tuple(&mut self) -> Result<Next, RunError> {
        self.call(|spout, out| spout.next_tuple(out))
    }

    /// Tells it that an emit has been fully processed.
    pub fn ack(&mut self, id: MessageId) -> Result<(), RunError> {
        self.call(|spout, out| spout.ack(id, out))
    }

    /// Tells it that an emit has failed.
    pub fn fail(&mut self, id: MessageId) -> Result<(), RunError> {
        self.call(|spout, out| spout.fail(id, out))
    }

    /// Tells it that the topology is paused.
    pub fn deactivate(&mut self) -> Result<(), RunError> {
        self.call(|spout, out| spout.deactivate(out))
    }

    /// Tells it that the topology goes on.
    pub fn activate(&mut self) -> Result<(), RunError> {
        self.call(|spout, out| spout.activate(out))
    }

    /// Saves the position of a rewindable spout, and tells it that this is committed.
    pub fn checkpoint(&mut self) -> Result<(), RunError> {
        if !self.rig.node().declared.is_rewindable {
            return Ok(());
        }
        let position = Some(self.call(|spout, _| spout.position())?);
        let snapshot = TaskSnapshot { position, ..self.task.identity.snapshot() };
        self.rig.commit(&mut self.task.life, vec![Taken { snapshot, state: None }])?;
        self.call(|spout, _| spout.committed())
    }

    /// Opens a new spout at the last checkpoint, as after a crash.
    pub fn restore(&mut self) -> Result<(), RunError> {
        self.task.close();
        self.task = SpoutTask::open(&self.rig)?;
        self.activate()
    }

    /// Takes what has been emitted on the default stream since this was last asked.
    #[track_caller]
    pub fn emits(&mut self) -> Vec<Emitted> {
        self.emits_on(DEFAULT_STREAM)
    }

    /// As [`SpoutHarness::emits`], for a named stream, or `errors`.
    #[track_caller]
    pub fn emits_on(&mut self, stream: &str) -> Vec<Emitted> {
        self.rig.take(stream)
    }

    fn call<T>(
        &mut self,
        method: impl FnOnce(&mut dyn Spout, &mut SpoutOutput) -> component::Result<T>,
    ) -> Result<T, RunError> {
        let SpoutTask { identity, spout, out, .. } = &mut self.task;
        let spout = spout.as_deref_mut().ok_or_else(|| identity.failure("it could not be restored"))?;
        (out.emitted, out.room) = (0, ROOM);
        let result = guarded(|| method(spout, out));
        let mut buffer = out.buffer.lock();
        for event in buffer.take() {
            let SpoutEvent::Rows { stream, batch, ids, .. } = event else { continue };
            let stream = &self.rig.node().outputs[stream].stream.name;
            self.rig.caught.lock().extend(batch.rows().enumerate().map(|(at, row)| {
                let id = ids.get(at).copied().flatten();
                (Emitted { stream: stream.clone(), values: row.to_values(), id }, None)
            }));
        }
        let result = mem::take(&mut buffer.emits.fault).map_or(result, Err);
        Ok(result.map_err(|error| identity.halt(&error))?)
    }
}

impl Drop for SpoutHarness {
    fn drop(&mut self) {
        self.task.close();
    }
}
