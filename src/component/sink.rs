//! The [`Sink`] trait: the one way in which output leaves a topology exactly once.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Context, Error, Input, Instance, Result, Spec};

/// Tuples that a sink has received since its last parcel, in order.
pub type Staged<'a> = [Input<'a>];

/// Names a parcel for good: publishing it again comes with the same id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParcelId {
    /// Stays the same from a fresh start through every resume.
    pub run: u64,
    /// The index of the task that prepared it. After a change of parallelism, another may publish it.
    pub task: usize,
    /// Rises from parcel to parcel of one task.
    pub sequence: u64,
}

/// Writes tuples to the outside world.
///
/// At each checkpoint the sink turns the tuples since the last one into a parcel. The parcel is stored in
/// the checkpoint, and published once that is committed. A restart publishes it again, in case that was
/// cut short, so `publish` must be idempotent. Without checkpoints, each batch is prepared and published
/// at once.
///
/// ```
/// use streamd::prelude::*;
///
/// /// Writes each parcel to a file that is named after it.
/// #[derive(Serialize, Deserialize)]
/// struct Parts(std::path::PathBuf);
///
/// impl Sink for Parts {
///     type Parcel = String;
///
///     fn prepare(&mut self, staged: &Staged) -> Result<String> {
///         Ok(staged.iter().flat_map(Input::tuples).map(|tuple| format!("{}\n", tuple.to_map())).collect())
///     }
///
///     fn publish(&mut self, id: &ParcelId, lines: &String) -> Result {
///         let path = self.0.join(format!("{:x}-{}-{}.jsonl", id.run, id.task, id.sequence));
///         Ok(streamd::store::write_durably(&path, lines.as_bytes())?)
///     }
/// }
/// ```
#[allow(unused_variables, reason = "the default methods document their parameters' names")]
pub trait Sink: Send + 'static {
    /// Everything that `publish` needs, such as the bytes, and the file and offset for them.
    type Parcel: Serialize + DeserializeOwned + Send;

    /// Checks its input's fields, and declares whatever the plan should know.
    fn declare(&self, spec: &mut Spec<'_>) {}

    /// Runs first. A restored parcel is published next, before anything is prepared.
    fn open(&mut self, context: &Context) -> Result {
        Ok(())
    }

    /// Makes a parcel of one or more tuples, and changes nothing outside. Every earlier parcel has been
    /// published by now. An outage is retried, and any other failure is fatal.
    fn prepare(&mut self, staged: &Staged<'_>) -> Result<Self::Parcel>;

    /// Makes a parcel visible, and durable if [`Context::is_checkpointed`]. An outage is retried for ever,
    /// a failure `max_retries` times, and anything else is fatal.
    fn publish(&mut self, id: &ParcelId, parcel: &Self::Parcel) -> Result;

    /// Runs last, unless the process is killed.
    fn close(&mut self) {}
}

/// A [`Sink`] together with its latest parcel, as the engine drives it.
#[doc(hidden)]
pub trait AnySink: Send {
    fn declare(&self, spec: &mut Spec<'_>);
    fn open(&mut self, context: &Context) -> Result;
    fn prepare(&mut self, staged: &Staged<'_>) -> Result;
    fn save_parcel(&self) -> Result<Vec<u8>>;
    fn load_parcel(&mut self, bytes: &[u8]) -> Result;
    fn publish(&mut self, id: &ParcelId) -> Result;
    fn close(&mut self);
}

struct WithParcel<S: Sink>(S, Option<S::Parcel>);

impl Instance {
    /// Wraps a sink.
    pub fn sink(sink: impl Sink) -> Self {
        Self::Sink(Box::new(WithParcel(sink, None)))
    }
}

impl<S: Sink> AnySink for WithParcel<S> {
    fn declare(&self, spec: &mut Spec<'_>) {
        self.0.declare(spec);
    }

    fn open(&mut self, context: &Context) -> Result {
        self.0.open(context)
    }

    fn prepare(&mut self, staged: &Staged<'_>) -> Result {
        self.1 = Some(self.0.prepare(staged)?);
        Ok(())
    }

    fn save_parcel(&self) -> Result<Vec<u8>> {
        rmp_serde::to_vec_named(self.1.as_ref().expect("a parcel is saved once prepared"))
            .map_err(Error::fatal)
    }

    fn load_parcel(&mut self, bytes: &[u8]) -> Result {
        let unfit = |error| Error::fatal(format!("the saved output does not fit this sink: {error}"));
        self.1 = Some(rmp_serde::from_slice(bytes).map_err(unfit)?);
        Ok(())
    }

    fn publish(&mut self, id: &ParcelId) -> Result {
        self.0.publish(id, self.1.as_ref().expect("a parcel is published once prepared"))?;
        self.1 = None;
        Ok(())
    }

    fn close(&mut self) {
        self.0.close();
    }
}
