//! Topologies: their definition, from a file or a builder, and the checked plan that the engine runs.

mod definition;

pub use definition::{ComponentDef, EventTime, InputDef, Options, Topology};
