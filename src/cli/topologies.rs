//! `kill`, `remove`, `activate` and `deactivate`. Each returns once it has taken effect.

use std::time::{Duration, Instant};

use clap::Args;

use super::Failure;
use super::cluster_args::ClusterArgs;
use super::progress::say;
use super::status::headline;
use crate::cluster::status::{State, TopologyStatus};
use crate::cluster::topologies::Action;
use crate::cluster::{Client, ClusterError};

/// How long a command whose change has been made waits for a cluster that cannot answer.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);

/// Between questions about what only the workers know, and the log does not announce.
const POLL_PAUSE: Duration = Duration::from_millis(10);

#[derive(Args)]
pub(super) struct NameArgs {
    /// The topology's name
    pub name: String,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
pub(super) struct KillArgs {
    #[command(flatten)]
    topology: NameArgs,
    /// Do not drain: what was done since the last checkpoint is done again if it resumes
    #[arg(long)]
    now: bool,
}

pub(super) fn kill(KillArgs { topology: NameArgs { name, cluster }, now }: &KillArgs) -> Result<(), Failure> {
    cluster.with_client(async |client| {
        client.act(name, Action::Kill { drains: !now }).await?;
        let mut status = client.status(name, None).await?;
        while !status.listing.state.is_over() {
            status = next(client, &status).await?;
        }
        say(&headline(&status.listing));
        poll(client, status, |status| status.workers.is_empty()).await
    })
}

pub(super) fn remove(NameArgs { name, cluster }: &NameArgs) -> Result<(), Failure> {
    cluster.with_client(async |client| Ok(client.act(name, Action::Remove).await?))
}

pub(super) fn activate(NameArgs { name, cluster }: &NameArgs, is_active: bool) -> Result<(), Failure> {
    cluster.with_client(async |client| {
        client.act(name, Action::Activate(is_active)).await?;
        let wanted = if is_active { State::Running } else { State::Inactive };
        let has_settled = |status: &TopologyStatus| {
            // Spouts that are not open, or are held up by an outage, follow as soon as they can.
            let cannot_follow = status.listing.state != wanted || !status.outages.is_empty();
            cannot_follow || status.components.iter().any(|it| it.is_active) == is_active
        };
        poll(client, client.status(name, None).await?, has_settled).await
    })
}

/// Waits for a change to the same submission, or for a second.
pub(super) async fn next(client: &Client, last: &TopologyStatus) -> Result<TopologyStatus, Failure> {
    let name = &last.listing.name;
    let (mut is_said, started) = (false, Instant::now());
    loop {
        match client.status(name, Some(last.revision)).await {
            Ok(status) if status.submission == last.submission => return Ok(status),
            Ok(_) => {
                return Err(Failure::Failed(format!("{name} has ended, and someone has submitted it again")));
            }
            Err(refusal @ ClusterError::Refused(_)) => return Err(refusal.into()),
            Err(outage) if is_said && started.elapsed() > OUTAGE_PATIENCE => {
                return Err(Failure::Failed(format!(
                    "{outage}; the change to {name} stands all the same, so do not repeat it"
                )));
            }
            // The change has been made. Failing now would invite a script to make it again.
            Err(outage) if !std::mem::replace(&mut is_said, true) => {
                say(&format!("still waiting for {name}: {outage}"))
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}

async fn poll(
    client: &Client,
    mut status: TopologyStatus,
    has_settled: impl Fn(&TopologyStatus) -> bool,
) -> Result<(), Failure> {
    let submission = status.submission;
    while status.submission == submission && !has_settled(&status) {
        tokio::time::sleep(POLL_PAUSE).await;
        status = client.status(&status.listing.name, None).await?;
    }
    Ok(())
}
