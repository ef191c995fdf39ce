//! `start` and `join`: run a node in the foreground until a signal stops it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::Failure;
use super::cluster_args::{TokenArgs, address, host_and_port};
use super::output::print;
use crate::cluster::local;
use crate::cluster::node::{self, Node, NodeError, Options, Origin};

/// A node only coordinates. Tuples are its workers' business.
const THREADS: usize = 2;
const MAX_NAME_BYTES: usize = 80;

#[derive(Args)]
pub(super) struct NodeArgs {
    /// Where to listen, over UDP
    #[arg(long, value_name = "HOST:PORT", default_value = "0.0.0.0:7700", value_parser = address)]
    listen: String,
    /// Where other nodes reach this one [default: this machine's address]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = host_and_port)]
    advertise: Option<(String, Option<u16>)>,
    /// Where to keep the node's identity and data [default: ~/.local/state/streamd]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Unique in the cluster [default: the node's previous name, else the machine's]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// A label that a component's `on` can ask for; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// The UDP ports that workers may listen on [default: any free port]
    #[arg(long, value_name = "A-B", value_parser = port_range)]
    worker_ports: Option<RangeInclusive<u16>>,
    #[command(flatten)]
    token: TokenArgs,
}

#[derive(Args)]
pub(super) struct JoinArgs {
    /// Any nodes of the cluster, as HOST:PORT
    #[arg(required = true, value_name = "ADDR", value_delimiter = ',', value_parser = address)]
    seeds: Vec<String>,
    /// Form a new cluster with the N nodes at these addresses, unless they have one
    #[arg(long, value_name = "N")]
    expect: Option<usize>,
    #[command(flatten)]
    node: NodeArgs,
}

pub(super) fn start(args: NodeArgs) -> Result<(), Failure> {
    run(Origin::Start, args)
}

pub(super) fn join(args: JoinArgs) -> Result<(), Failure> {
    let seeds = Vec::from_iter(BTreeSet::from_iter(args.seeds));
    match args.expect {
        None => run(Origin::Join(seeds), args.node),
        Some(expected) if expected == seeds.len() => run(Origin::Expect(seeds), args.node),
        Some(expected) => Err(Failure::Usage(format!(
            "--expect {expected} needs the addresses of all {expected} nodes, this one included, but got {}",
            seeds.len()
        ))),
    }
}

fn run(origin: Origin, args: NodeArgs) -> Result<(), Failure> {
    // A node handles a large buffer now and then, and should not stay that large ever after.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    // Huge pages double the size of an idle node and of its workers, which inherit this.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_thp_disable(true);
    let options = Options {
        origin,
        data_dir: args.data_dir.unwrap_or_else(local::default_data_dir),
        token: args.token.given()?,
        listen: args.listen,
        advertise: args.advertise,
        name: args.name,
        labels: args.labels.into_iter().collect(),
        worker_ports: args.worker_ports,
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(THREADS).enable_all().build()?;
    let outcome = runtime.block_on(run_until_signalled(options));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

/// The first signal stops the node in good order, and a second one at once.
async fn run_until_signalled(options: Options) -> Result<(), Failure> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let (stop, stopped) = oneshot::channel::<()>();
    let impatience = async {
        signalled().await;
        drop(stop);
        signalled().await;
    };
    tokio::select! {
        outcome = node::run(options, print_join_line, async { stopped.await.unwrap_or(()) }) => match outcome {
            Err(error @ NodeError::NoToken) => Err(Failure::Usage(error.to_string())),
            other => Ok(other?),
        },
        () = impatience => Err(Failure::Failed("stopped by a second signal, without handing over".to_owned())),
    }
}

fn print_join_line(node: &Node) {
    let token_file = local::token_file(node.data_dir()).display().to_string();
    tracing::info!("to add a node, copy {token_file} to its machine and run there:");
    let is_plain = token_file.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    let quoted = if is_plain { token_file } else { format!("'{}'", token_file.replace('\'', r"'\''")) };
    // The node is of use even if nobody can read this.
    let _ = print(&format!("streamd join {} --token-file {quoted}", node.member().address));
}

fn name(text: &str) -> Result<String, String> {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    let fits = is_plain && (1..=MAX_NAME_BYTES).contains(&text.len());
    fits.then(|| text.to_owned())
        .ok_or(format!("expected 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_` or `.`"))
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty() && !text.contains(char::is_control));
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE, such as disk=ssd")
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a range of ports, such as 7701-7720"),
    }
}
