//! A stream processor in the model of Apache Storm: spouts and bolts form a topology that loses no data.
//!
//! Implement [`Spout`](component::Spout), [`Bolt`](component::Bolt) or [`Sink`](component::Sink), wire them
//! and the built-ins with a [`TopologyBuilder`](topology::TopologyBuilder), and run that on a
//! [`LocalCluster`](engine::LocalCluster). A [`Program`] submits it to a cluster, and a
//! [`Harness`](engine::Harness) tests one component.
//!
//! ```
//! use streamd::prelude::*;
//!
//! /// Keeps a running total for each key. It is checkpointed, and counts every tuple once.
//! #[derive(Default, Serialize, Deserialize)]
//! struct Total(State<i64>);
//!
//! impl Bolt for Total {
//!     fn declare(&self, spec: &mut Spec) {
//!         spec.fields(["name", "total"]);
//!     }
//!
//!     fn state(&mut self) -> Option<&mut dyn Managed> {
//!         Some(&mut self.0)
//!     }
//!
//!     fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
//!         let total = self.0.entry(tuple);
//!         *total += tuple.get::<i64>("amount")?;
//!         out.emit((tuple.get::<&str>("name")?, *total));
//!         Ok(())
//!     }
//! }
//!
//! let mut topology = TopologyBuilder::new("totals");
//! topology
//!     .builtin_spout("sales", "generator")
//!     .set("fields", ["name", "amount"])
//!     .set("values", [("tea", 3), ("rice", 5), ("tea", 4)]);
//! topology.bolt("total", Total::default()).parallelism(2).fields("sales", ["name"]);
//! topology.builtin_bolt("print", "stdout").input("total");
//!
//! let summary = LocalCluster::new().run(&topology)?;
//! assert_eq!(summary.counts("total").emitted, 3);
//! # Ok::<(), RunError>(())
//! ```
//!
//! The modules are layers. Each uses only those before it: [`tuple`](mod@tuple), [`component`], [`topology`],
//! [`builtin`], [`net`], [`store`], [`engine`], [`cluster`], [`cli`].

pub mod builtin;
pub mod cli;
pub mod cluster;
pub mod component;
pub mod engine;
pub mod net;
pub mod store;
pub mod topology;
pub mod tuple;

pub use cli::{Parameters, Program};
/// The allocator of the `streamd` binary. Make it a program's `#[global_allocator]`: batches are large and
/// short-lived, which glibc's is slow at.
pub use mimalloc::MiMalloc as Allocator;

/// What a program that writes components and topologies needs.
pub mod prelude {
    pub use serde::{Deserialize, Serialize};

    pub use crate::builtin::feeder::Feeder;
    pub use crate::cli::{Parameters, Program};
    pub use crate::component::{
        Added, Bolt, Context, CustomGrouping, Error, Guarantee, Held, Input, Local, Managed, Merge,
        MessageId, Next, Output, ParcelId, Position, Result, Sink, Spec, Spout, SpoutOutput, Staged, State,
        Tuple, Window, Windowed, Windows,
    };
    pub use crate::engine::{Harness, LocalCluster, RunError, Verdict};
    pub use crate::topology::TopologyBuilder;
    pub use crate::tuple::{Key, Serde, Value};
}
