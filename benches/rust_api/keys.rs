//! `keys`: a counter for each of many keys, in the built-in `aggregate`.
//!
//! The first run counts every key once. Each restart counts a sample of them again, and reports how long
//! it took until all of those had given the right count.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use streamd::prelude::*;

use crate::PARALLELISM;

/// Enough keys that each key group has some.
const SAMPLE: u64 = 1000;

pub fn run(cluster: &LocalCluster, keys: u64, restarts: u64) -> Result<(), Box<dyn std::error::Error>> {
    let started = Instant::now();
    let step = if restarts == 0 { 1 } else { keys.div_ceil(SAMPLE) };
    let seen = Local::<AtomicU64>::default();
    let mut topology = TopologyBuilder::new("keys");
    topology.spout("keys", Keys { next: 0, step, keys });
    let counts = topology.builtin_bolt("counts", "aggregate").parallelism(PARALLELISM).input("keys");
    counts.set("by", "key").set("compute", "count(*) AS n").set("emit", "each");
    topology.bolt("check", Check { expected: restarts + 1, seen: seen.clone() }).input("counts");

    let running = cluster.start(&topology)?;
    while seen.load(Ordering::Relaxed) < keys.div_ceil(step) {
        if running.worker().wait(Some(Duration::from_millis(5))).is_some() {
            break;
        }
    }
    let elapsed = started.elapsed();
    running.stop()?;
    println!("RESULT net_seconds={}", elapsed.as_secs_f64());
    Ok(())
}

/// Stays live after its keys, since an end of input would finish the topology. Each run has input of its own,
/// so a restart starts from the first key.
#[derive(Serialize, Deserialize)]
struct Keys {
    next: u64,
    step: u64,
    keys: u64,
}

impl Spout for Keys {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["key:int"]).rewindable();
    }

    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if self.next >= self.keys {
            return Ok(Next::Idle);
        }
        out.emit([self.next]);
        self.next += self.step;
        Ok(Next::More)
    }

    fn position(&mut self) -> Result<Position> {
        Position::of(&self.next)
    }
}

#[derive(Serialize, Deserialize)]
struct Check {
    expected: u64,
    seen: Local<AtomicU64>,
}

impl Bolt for Check {
    fn execute(&mut self, tuple: Tuple, _: &mut Output) -> Result {
        if tuple.get::<u64>("n")? != self.expected {
            return Err(Error::fatal(format!("wrong output: {tuple:?} should count {}", self.expected)));
        }
        self.seen.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}
