//! A stream processor in the model of Apache Storm.

pub mod store;
