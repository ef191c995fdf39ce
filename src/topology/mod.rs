//! Topologies: their definition, from a file or a builder, and the checked plan that the engine runs.

mod blueprint;
mod builder;
mod definition;
mod event_time;
mod file;
mod order;
mod plan;
mod planner;
mod routing;
mod rules;

pub use blueprint::Blueprint;
pub use builder::{Declarer, StreamId, TopologyBuilder};
pub use definition::{ComponentDef, EventTime, InputDef, Options, Topology};
pub use file::{Draft, Mistake, Secrets, TopologyFile, Unreadable, Variables};
pub use plan::{Chain, DEAD_LETTERS, Edge, Environment, Node, NodeKind, Plan, Route};
pub use rules::tidy_name;
