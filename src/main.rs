//! The `streamd` binary.

fn main() {}
