//! Checkpoints: what is saved, who decides when, and how it comes back.
//!
//! The coordinator has the spouts send a barrier. As it passes, each task takes a snapshot; each worker's writer
//! stores them as blobs; and the checkpoint counts once its [`Manifest`] is committed. Only then do sinks publish
//! and spouts hear acks. One checkpoint is under way at a time, and none is ever abandoned: if one cannot be
//! completed, the attempt fails and the next starts from the last manifest.

mod coordinator;
mod layers;
mod manifest;
mod memory;
mod query;
mod restore;
mod shared;
#[cfg(test)]
mod simulation;
mod snapshot;
mod state_dir;
mod writer;

pub use coordinator::{Command, Coordinator, Roster};
pub use layers::Layers;
pub use manifest::{CheckpointStore, Manifest, Part};
pub use memory::MemoryStore;
pub use query::query;
pub use restore::Restored;
pub use shared::SharedStore;
pub use snapshot::{SavedRows, StateDelta, Taken, TaskSnapshot};
pub use state_dir::StateDir;
pub use writer::{Job, write_checkpoints};
