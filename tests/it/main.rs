//! Tests that drive the built binary. They are modules of one program, so that it is linked only once.

mod aggregates;
mod api;
mod counter;
mod examples;
mod expressions;
mod files;
mod formats;
mod import;
mod joins;
mod multilang;
mod node_security;
mod nodes;
mod programs;
mod recovery;
mod replication;
mod rerun;
mod resume;
mod run;
mod sinks;
mod slips;
mod support;
mod topologies;
mod topology_file;
mod transport;
mod windows;
