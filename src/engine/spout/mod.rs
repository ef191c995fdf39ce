//! The executor whose chain starts with a spout.
//!
//! [`executor`] calls the spout, and [`feed`] takes what it emitted through the chain. They are apart so that a
//! second thread, in [`rescue`], can do the feeding while a call to the spout blocks.

mod clock;
mod executor;
mod feed;
mod millis;
mod pending;
mod rescue;

pub use executor::run_spout;
