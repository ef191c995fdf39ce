//! A stream processor in the model of Apache Storm.
