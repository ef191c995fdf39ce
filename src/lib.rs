//! A stream processor in the model of Apache Storm.

pub mod builtin;
pub mod cli;
pub mod cluster;
pub mod component;
pub mod engine;
pub mod net;
pub mod store;
pub mod topology;
pub mod tuple;

/// What a program that writes components and topologies needs.
pub mod prelude {
    pub use serde::{Deserialize, Serialize};

    pub use crate::component::{
        Added, Bolt, Context, CustomGrouping, Error, Guarantee, Held, Input, Local, Managed, Merge,
        MessageId, Next, Output, ParcelId, Position, Result, Sink, Spec, Spout, SpoutOutput, Staged, State,
        Tuple, Window, Windowed, Windows,
    };
    pub use crate::engine::{LocalCluster, RunError};
    pub use crate::topology::TopologyBuilder;
    pub use crate::tuple::{Key, Serde, Value};
}
