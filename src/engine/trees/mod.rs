//! Tracks tuple trees in constant space for each root.
//!
//! Every edge of a tree has a random id, which is XORed into its root twice: when the tuple is sent and when
//! it is done with. A finished tree therefore reads zero. An executor reports the edges that it creates before
//! the one that it finishes, and its reports stay in order, so zero cannot come early.
//!
//! A chained call needs no edge, since it returns before its caller's tuple is finished. Nothing here is
//! persisted: a rollback fails all open trees.

mod ledger;
#[cfg(test)]
mod tests;
mod tracker;
mod window;

pub use ledger::{Acks, Ledger};
pub use tracker::{Tracker, Verdict};
pub use window::PendingWindow;

use crate::tuple::Root;

/// A root is its spout's executor plus one, then 48 bits of the tracker's own.
const EXECUTOR_SHIFT: u32 = 48;

/// The least root of an executor's trees.
pub fn first_root(executor: usize) -> Root {
    (executor as Root + 1) << EXECUTOR_SHIFT
}

fn executor_of(root: Root) -> usize {
    (root >> EXECUTOR_SHIFT) as usize - 1
}
