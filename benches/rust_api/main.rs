//! The benchmark's topologies that are written with the per-tuple Rust API. `benches/run.py` runs this.

mod keys;
mod relay;
mod wordcount;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use streamd::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The tasks of each component, as for the peers.
const PARALLELISM: usize = 2;

#[derive(Parser)]
struct Arguments {
    /// Track and ack every tuple.
    #[arg(long)]
    acked: bool,
    /// Take checkpoints there.
    #[arg(long)]
    state_dir: Option<PathBuf>,
    /// What `cargo bench` passes.
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    workload: Option<Workload>,
}

#[derive(Subcommand)]
enum Workload {
    Relay { tuples: u64, out: PathBuf },
    Wordcount { input: PathBuf, out: PathBuf },
    Keys { keys: u64, restarts: u64 },
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Arguments { acked, state_dir, workload, .. } = Arguments::parse();
    let cluster = state_dir.into_iter().fold(LocalCluster::new(), LocalCluster::state_dir);
    let mut topology = match workload {
        Some(Workload::Relay { tuples, out }) => relay::topology(tuples, out),
        Some(Workload::Wordcount { input, out }) => wordcount::topology(input, out),
        Some(Workload::Keys { keys, restarts }) => return keys::run(&cluster, keys, restarts),
        None => {
            eprintln!("`benches/run.py` runs the benchmark; see benches/README.md");
            return Ok(());
        }
    };
    let summary = cluster.run(topology.guarantee(if acked {
        Guarantee::AtLeastOnce
    } else {
        Guarantee::ExactlyOnce
    }))?;
    match summary.dead_letters.first() {
        Some(letter) => Err(format!("a dead letter: {letter}").into()),
        None => Ok(()),
    }
}
