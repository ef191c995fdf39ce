//! Carries an attempt's channels and notes between its workers, over QUIC.
//!
//! A worker process has one [`Mesh`], and one [`Link`] for each attempt. Each channel is an ordered stream with
//! credit of its own, so one that is paused for a barrier holds up no other. Notes have a stream that overtakes
//! them all. Every stream names its attempt, and only that attempt takes it.
//!
//! Nothing is ever resent or resumed. A worker that leaves says so, after its last note; a stream that ends in
//! any other way, skips a number or breaks the format fails the attempt, and the next starts from a checkpoint.
//!
//! ```text
//! let (mut link, send_note) = mesh.link(id, worker_index, addresses);
//! let worker = Attempt { send_note, .. }.start()?;
//! link.start(&worker);
//! link.close(&worker.wait(None)?).await;
//! ```

mod channel;
mod link;
mod mesh;
pub mod wire;

pub use link::Link;
pub use mesh::Mesh;
pub use wire::AttemptId;
