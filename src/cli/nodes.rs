//! `nodes` and `health`.

use clap::Args;

use super::Failure;
use super::cluster_args::ClusterArgs;
use super::output::{print, table};
use crate::cluster::protocol::{NodeStatus, Request, tolerated_failures};

#[derive(Args)]
pub(super) struct NodesArgs {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub(super) fn nodes(args: &NodesArgs) -> Result<(), Failure> {
    let nodes = args.cluster.with_client(async |client| Ok(client.nodes().await?))?;
    if args.json {
        return print(&serde_json::to_string_pretty(&nodes)?);
    }
    let header = ["NAME", "ADDRESS", "STATE", "ROLE", "CORES", "VERSION", "LABELS"];
    print(&format!("{}\n\n{}", table(header, nodes.iter().map(row)), resilience(&nodes)))
}

pub(super) fn health(args: &ClusterArgs) -> Result<(), Failure> {
    args.with_client(async |client| Ok(client.call(Request::Health).await?))?;
    print("healthy")
}

fn row(NodeStatus { member, alive, role }: &NodeStatus) -> [String; 7] {
    let labels: Vec<_> = member.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    [
        member.name.clone(),
        member.address.clone(),
        if *alive { "alive" } else { "dead" }.to_owned(),
        role.to_string(),
        member.cores.to_string(),
        member.version.clone(),
        labels.join(","),
    ]
}

fn resilience(nodes: &[NodeStatus]) -> String {
    match tolerated_failures(nodes) {
        0 if nodes.len() < 3 => "The cluster can take no failures: that needs three nodes.".to_owned(),
        0 => "The cluster can take no failures at present.".to_owned(),
        1 => "The cluster can take 1 failure.".to_owned(),
        more => format!("The cluster can take {more} failures."),
    }
}
