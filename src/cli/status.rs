//! `list` and `status`.

use clap::Args;
use indicatif::HumanCount;

use super::Failure;
use super::cluster_args::ClusterArgs;
use super::output::{print, table};
use super::topologies::NameArgs;
use crate::cluster::status::{ComponentReport, Listing, State, TopologyStatus, WorkerStatus};

#[derive(Args)]
pub(super) struct ListArgs {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Args)]
pub(super) struct StatusArgs {
    #[command(flatten)]
    topology: NameArgs,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

pub(super) fn list(args: &ListArgs) -> Result<(), Failure> {
    let topologies = args.cluster.with_client(async |client| Ok(client.topologies().await?))?;
    if args.json {
        return print(&serde_json::to_string_pretty(&topologies)?);
    }
    let row = |Listing { name, state, reason, guarantee }| {
        [name, format!("{state}"), format!("{guarantee}"), reason.unwrap_or_default().replace('\n', " ")]
    };
    print(&table(["NAME", "STATE", "GUARANTEE", "WHY"], topologies.into_iter().map(row)))
}

pub(super) fn status(StatusArgs { topology, json }: &StatusArgs) -> Result<(), Failure> {
    let status =
        topology.cluster.with_client(async |client| Ok(client.status(&topology.name, None).await?))?;
    if *json {
        return print(&serde_json::to_string_pretty(&status)?);
    }
    let header = ["COMPONENT", "TASKS", "EMITTED", "ACKED", "FAILED", "DEAD LETTERS"];
    let mut sections = vec![summary(&status), table(header, status.components.iter().map(component))];
    if !status.workers.is_empty() {
        sections.push(table(["NODE", "PID", "COMPONENTS", "LOG"], status.workers.iter().map(worker)));
    }
    print(&sections.join("\n\n"))
}

/// A topology's state, and the reason for it.
pub(super) fn headline(Listing { name, state, reason, .. }: &Listing) -> String {
    let verb = if matches!(state, State::Finished | State::Failed) { "has" } else { "is" };
    let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{name} {verb} {state}{reason}")
}

fn summary(status: &TopologyStatus) -> String {
    let (headline, guarantee) = (headline(&status.listing), status.listing.guarantee);
    let mut lines = vec![headline.clone()];
    lines.extend(status.outages.iter().map(|outage| format!("Outage: {outage}")));
    let setback = status.last_setback.iter().filter(|setback| !headline.contains(*setback));
    lines.extend(setback.map(|setback| format!("Last rollback: {setback}")));
    lines.extend((status.checkpoint > 0).then(|| format!("Checkpoint: {}", status.checkpoint)));
    lines.push(format!("Guarantee: {guarantee}"));
    lines.extend(status.weaknesses.iter().map(|weakness| format!("  {weakness}")));
    lines.join("\n")
}

fn component(ComponentReport { name, parallelism, counts, .. }: &ComponentReport) -> [String; 6] {
    let [emitted, acked, failed, dead_letters] =
        [counts.emitted, counts.acked, counts.failed, counts.dead_letters]
            .map(|count| HumanCount(count).to_string());
    [name.clone(), parallelism.to_string(), emitted, acked, failed, dead_letters]
}

fn worker(WorkerStatus { node, pid, log, components }: &WorkerStatus) -> [String; 4] {
    let log = log.as_ref().map(|log| log.display().to_string()).unwrap_or_default();
    [node.clone(), pid.to_string(), components.join(","), log]
}
