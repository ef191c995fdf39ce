//! Runs a plan: executors, groupings, tuple trees, watermarks and checkpoints.
//!
//! An executor is a thread that runs one chain of tasks. Chained tasks call each other; all others are joined by
//! bounded, ordered channels that carry data, watermarks and barriers. Acks and orders go to mailboxes, and never
//! queue behind data. The acker, the aligner, the outbox and the coordinator decide without I/O or a clock.
//!
//! [`LocalCluster`] runs one [`Attempt`] in this process. A cluster runs the same in each of its workers.

mod bolt_executor;
mod checkpoint;
mod counters;
mod env;
mod flow;
mod harness;
mod hub;
mod local;
mod notes;
mod spout;
mod task;
mod trees;
mod wiring;
mod worker;

pub use checkpoint::{CheckpointStore, Manifest, MemoryStore, Restored, SharedStore, query};
pub use counters::{ComponentStatus, Counts};
pub use flow::{Channel, Gauge, Message, Watermark};
pub use harness::{Emitted, Harness, Setup, SpoutHarness, Verdict};
pub use hub::{Outcome, SendNote};
pub use local::{LocalCluster, RunError, Running, Summary};
pub use notes::Note;
pub use task::Survivors;
pub use wiring::{ChannelId, RemoteChannel};
pub use worker::{Attempt, Worker};
