//! The spouts that need no service: `file`, `stdin`, `generator` and `feeder`.

pub mod feeder;
mod file;
mod generator;
mod paths;
mod progress;
mod stamp;
mod stdin;

use crate::component::Registry;

pub(super) fn register(registry: &mut Registry) {
    registry.spout("file", file::build).spout("stdin", stdin::build).spout("generator", generator::build);
    registry.spout(feeder::TYPE, feeder::build);
}
