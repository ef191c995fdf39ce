//! `streamd submit`: checks a topology, uploads it, and waits until it runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;

use super::cluster_args::ClusterArgs;
use super::diagnostics::FileArgs;
use super::output::counted;
use super::progress::say;
use super::{Failure, Program, topologies};
use crate::builtin::dead_letters;
use crate::cluster::Client;
use crate::cluster::bundle::Bundle;
use crate::cluster::protocol::NodeStatus;
use crate::cluster::sight::Sight;
use crate::cluster::status::{State, TopologyStatus};
use crate::cluster::topologies::{Action, Definition, Outline, Submission};
use crate::component::Role;
use crate::engine::Manifest;
use crate::net::encode;
use crate::topology::{Blueprint, Environment, Topology};

/// How long to wait for a topology whose start is held up by an outage.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Examples:
  streamd submit pipeline.toml
  streamd submit topologies/wordcount.toml --wait --set INPUT=$PWD/book.txt --set OUTPUT=$PWD/counts.tsv

A topology that was killed, or has failed, resumes from its last checkpoint.

Exit status: 0 done; 1 failed; 2 bad usage or invalid topology; 3 finished, but with dead letters.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct SubmitArgs {
    #[command(flatten)]
    file: FileArgs,
    /// Return only once the topology has finished
    #[arg(long)]
    wait: bool,
    /// Drop any state that is saved under its name
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub(super) fn submit(args: &SubmitArgs, program: &Program) -> Result<(), Failure> {
    let loaded = args.file.load(program)?;
    let secrets = loaded.draft.secrets();
    // Mistakes are reported whether or not there is a cluster. Its cores change only the parallelism.
    let mut environment = Environment { cores: 1, dead_letters: dead_letters::stored() };
    let topology = loaded.plan_for_workers(program, &environment)?.topology;
    refuse_stdin(&topology)?;
    let has_resources = !topology.folders.resources.is_empty();
    let bundle =
        has_resources.then(|| Bundle::pack(&topology.folders)).transpose().map_err(Failure::Usage)?;
    let name = topology.name.clone();
    args.cluster.with_client(async |client| {
        let nodes = client.nodes().await?;
        let executable = program.upload(client, &nodes).await?;
        environment.cores = cores(&nodes, topology.options.workers);
        let mut definition = Definition { topology, environment, stateful: Vec::new() };
        let plan = definition.clone().plan(program.registry.clone(), None).map_err(Failure::Usage)?;
        let outline = Outline::of(&plan);
        definition.stateful = Blueprint::all(&plan);
        let homes =
            outline.files().into_iter().map(|path| (path.clone(), Sight::of(&path).home(None))).collect();
        let upload = OptionFuture::from(bundle.map(|bundle| client.put_blob(bundle))).map(Option::transpose);
        let (definition, bundle) = tokio::try_join!(client.put_blob(encode(&definition).into()), upload)?;
        let submission = Arc::new(Submission { definition, bundle, executable, outline, secrets });
        let start = Arc::new(Manifest::fresh(&name));
        client.act(&name, Action::Submit { submission, start, is_fresh: args.fresh, homes }).await?;
        follow(client, &name, args.wait).await
    })
}

fn refuse_stdin(topology: &Topology) -> Result<(), Failure> {
    let reader = topology.components.iter().find(|it| it.role == Role::Spout && it.kind == "stdin");
    reader.map_or(Ok(()), |spout| {
        Err(Failure::Usage(format!(
            "the spout `{}` reads `stdin`, which a worker does not have; use `streamd run`, or make it a \
             `feeder` and pipe into `streamd feed`",
            spout.name
        )))
    })
}

/// The cores that the topology's workers will have, and at least one for each. Nodes on one host share theirs.
fn cores(nodes: &[NodeStatus], workers: Option<usize>) -> usize {
    let live = || nodes.iter().filter(|node| node.alive).map(|node| &node.member);
    let hosts: BTreeMap<_, _> =
        live().map(|it| (it.address.rsplit_once(':').map(|(host, _)| host), it.cores)).collect();
    let workers = workers.unwrap_or_else(|| live().count());
    let mut cores: Vec<_> = hosts.into_values().collect();
    cores.sort_unstable();
    cores.iter().rev().take(workers).sum::<usize>().max(workers)
}

async fn follow(client: &Client, name: &str, waits: bool) -> Result<(), Failure> {
    let mut status = client.status(name, None).await?;
    if let Some(checkpoint) = status.resumed_from {
        say(&format!("resuming {name} from checkpoint {checkpoint}; `--fresh` would start it afresh"));
    }
    let mut held_up = None;
    while status.listing.state == State::Starting {
        held_up = status.outages.first().map(|_| held_up.unwrap_or_else(Instant::now));
        if !waits && held_up.is_some_and(|since| since.elapsed() > OUTAGE_PATIENCE) {
            let outage = &status.outages[0];
            let remedy = format!("it keeps trying, until `streamd kill {name}`");
            return Err(Failure::Failed(format!("{name} has not started yet: {outage}; {remedy}")));
        }
        status = topologies::next(client, &status).await?;
    }
    if !status.listing.state.is_over() {
        say(&format!("{name} is running, in {}", counted(status.workers.len() as u64, "worker")));
    }
    while waits && !status.listing.state.is_over() {
        status = topologies::next(client, &status).await?;
    }
    conclude(&status, waits)
}

fn conclude(status: &TopologyStatus, waits: bool) -> Result<(), Failure> {
    let (name, reason) = (&status.listing.name, status.listing.reason.as_deref().unwrap_or_default());
    let dead_letters: u64 = status.components.iter().map(|component| component.counts.dead_letters).sum();
    match status.listing.state {
        State::Failed => Err(Failure::Failed(format!("{name} has failed: {reason}"))),
        State::Stopped => Err(Failure::Failed(format!("{name} has stopped before its end: {reason}"))),
        State::Finished if waits && dead_letters > 0 => Err(Failure::DeadLetters(format!(
            "{name} has finished with {}; see `streamd dead-letters {name}`",
            counted(dead_letters, "dead letter")
        ))),
        State::Finished => {
            say(&format!("{name} has finished"));
            Ok(())
        }
        _ => Ok(()),
    }
}
