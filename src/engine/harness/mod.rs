//! Drives one component in a unit test, on the test's own thread.
//!
//! The component is planned, serialized and built as in a topology, and a bolt or sink runs in the engine's own
//! task. Only the executor's loop is left out: ticks, watermarks and checkpoints come when the test says so.

mod bolt;
mod rig;
mod spout;

use std::fmt;
use std::marker::PhantomData;

pub use bolt::{Harness, Verdict};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use spout::SpoutHarness;

use crate::component::{Bolt, DEFAULT_STREAM, Grouping, Guarantee, MessageId, Sink, Spout};
use crate::topology::{InputDef, StreamId, TopologyBuilder};
use crate::tuple::{ToValue, Value, Values};

/// The name of the component under test.
const SUBJECT: &str = "subject";

/// A harness that has not started yet.
#[must_use = "nothing runs until `start` is called"]
pub struct Setup<H> {
    /// Holds the component under test, and nothing else so far.
    builder: TopologyBuilder,
    /// With their fields.
    inputs: Vec<(InputDef, Vec<String>)>,
    harness: PhantomData<H>,
}

impl Harness {
    /// Sets up a test of a bolt.
    pub fn bolt(bolt: impl Bolt + Serialize + DeserializeOwned) -> Setup<Self> {
        Setup::new(|topology| _ = topology.bolt(SUBJECT, bolt))
    }

    /// Sets up a test of a sink. It publishes at each [`Harness::checkpoint`].
    pub fn sink(sink: impl Sink + Serialize + DeserializeOwned) -> Setup<Self> {
        Setup::new(|topology| _ = topology.sink(SUBJECT, sink))
    }

    /// Sets up a test of a spout.
    pub fn spout(spout: impl Spout + Serialize + DeserializeOwned) -> Setup<SpoutHarness> {
        Setup::new(|topology| _ = topology.spout(SUBJECT, spout))
    }
}

impl<H> Setup<H> {
    fn new(add: impl FnOnce(&mut TopologyBuilder)) -> Self {
        let mut builder = TopologyBuilder::new("harness");
        add(&mut builder);
        Self { builder, inputs: Vec::new(), harness: PhantomData }
    }

    /// Sets a key for [`Context::config`](crate::component::Context::config).
    pub fn config(mut self, key: &str, value: impl ToValue) -> Self {
        self.builder.config(key, value);
        self
    }

    /// Asks for a guarantee in place of the strongest possible. Under exactly-once, the emits of a held tuple wait
    /// for its ack.
    pub fn guarantee(mut self, guarantee: Guarantee) -> Self {
        self.builder.guarantee(guarantee);
        self
    }
}

impl Setup<Harness> {
    /// Gives it an input with these fields, each as `name` or `name:type`, from a component called `input`.
    pub fn input(self, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        self.input_from("input", fields)
    }

    /// Gives it an input from a named component or stream. See [`Harness::from`].
    pub fn input_from(
        mut self,
        stream: impl Into<StreamId>,
        fields: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        self.inputs.push((stream.into().0, fields.into_iter().map(Into::into).collect()));
        self
    }

    /// Groups the input that was just added by these fields, which are then the key of the bolt's state.
    pub fn key(mut self, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        let (input, _) = self.inputs.last_mut().expect("`key` follows an `input`");
        input.grouping = Some(Grouping::Fields(fields.into_iter().map(Into::into).collect()));
        self
    }
}

/// A tuple that the component has emitted. It equals anything that could be emitted with the same values, such
/// as `("tea", 3)`.
#[derive(Clone)]
pub struct Emitted {
    /// The stream's name.
    pub stream: String,
    /// In the order of the stream's fields.
    pub values: Vec<Value>,
    /// The id of a spout's emit.
    pub id: Option<MessageId>,
}

impl<V: Values> PartialEq<V> for Emitted {
    fn eq(&self, values: &V) -> bool {
        self.values == values.to_values()
    }
}

impl fmt::Debug for Emitted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Value::List(self.values.clone()))?;
        if self.stream == DEFAULT_STREAM { Ok(()) } else { write!(f, " on {}", self.stream) }
    }
}
