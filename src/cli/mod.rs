//! The command line. Standard output carries results only; logs and errors go to standard error.

mod check;
mod cluster_args;
mod data;
mod diagnostics;
mod import;
mod new;
#[cfg(feature = "node")]
mod node;
mod nodes;
mod output;
mod program;
mod progress;
mod run;
mod run_files;
mod run_listen;
mod status;
mod submit;
mod topologies;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

pub use self::program::{Parameters, Program};
use crate::cluster::worker;
use crate::net::Token;

/// Libraries report every retry. What matters of that, streamd says in its own words.
const DEFAULT_LOG_FILTER: &str = "info,openraft=off,quinn=off,redb=off";

/// A stream processor in the model of Apache Storm: one binary, exactly-once by default.
#[derive(Parser)]
#[command(name = "streamd", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a topology in this process
    Run(run::RunArgs),
    /// Validate a topology, and print its graph, fields and guarantee
    Check(check::CheckArgs),
    /// Write a starter project
    New(new::NewArgs),
    /// Turn a Storm Flux file or a streamparse project into a topology file
    Import(import::ImportArgs),
    /// Start a new cluster with this node, or resume the node in its data directory
    #[cfg(feature = "node")]
    Start(node::NodeArgs),
    /// Start a node and add it to a cluster, or resume the node in its data directory
    #[cfg(feature = "node")]
    Join(node::JoinArgs),
    /// Check a topology, upload it and start it on the cluster
    Submit(submit::SubmitArgs),
    /// List the cluster's topologies
    List(status::ListArgs),
    /// Show a topology's state, counts and workers, and why it is not running
    Status(status::StatusArgs),
    /// Drain and stop a topology, keeping its state
    Kill(topologies::KillArgs),
    /// Delete a topology that is not running, with its state and logs
    Remove(topologies::NameArgs),
    /// Resume a topology's spouts
    Activate(topologies::NameArgs),
    /// Pause a topology's spouts
    Deactivate(topologies::NameArgs),
    /// Send JSON lines from standard input to a feeder spout, and wait until they are committed
    Feed(data::FeedArgs),
    /// Print a bolt's committed state, as one JSON line for each key
    Query(data::QueryArgs),
    /// Print the records that a topology could not process, as JSON lines
    DeadLetters(topologies::NameArgs),
    /// What a node starts. The name is only there for `ps` to show
    #[command(name = worker::SUBCOMMAND, hide = true)]
    Worker { topology: String },
    /// Print a fresh token for a new cluster
    Token,
    /// List the cluster's nodes, and say how many failures it can take
    Nodes(nodes::NodesArgs),
    /// Succeed if a node is up, and in touch with a leader that has a quorum
    Health(cluster_args::ClusterArgs),
}

/// Why a command did not do its job.
enum Failure {
    /// It could not be done. Exit status 1.
    Failed(String),
    /// It was asked for wrongly. Exit status 2.
    Usage(String),
    /// It was done, but for some records. Exit status 3.
    DeadLetters(String),
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Runs the command in this process's arguments.
pub fn main() -> ExitCode {
    Program::stock().main()
}

fn parse(program: &Program) -> Cli {
    let adapt = |command: clap::Command| command.mut_args(|arg| diagnostics::FileArgs::adapt(arg, program));
    Cli::from_arg_matches(&Cli::command().mut_subcommands(adapt).get_matches()).unwrap_or_else(|it| it.exit())
}

fn dispatch(program: &Program) -> ExitCode {
    let Cli { command } = parse(program);
    let filter = EnvFilter::try_from_env("STREAMD_LOG").unwrap_or_else(|_| DEFAULT_LOG_FILTER.into());
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| progress::Stderr).with_target(false);
    // A user's program may have set up its own logging.
    let _ = logs.with_ansi(io::stderr().is_terminal()).log_internal_errors(false).try_init();
    let outcome = match command {
        Command::Run(args) => run::run(&args, program),
        Command::Check(args) => check::check(&args, program),
        #[cfg(feature = "node")]
        Command::Start(args) => node::start(args),
        #[cfg(feature = "node")]
        Command::Join(args) => node::join(args),
        Command::New(args) => new::new(&args),
        Command::Submit(args) => submit::submit(&args, program),
        Command::List(args) => status::list(&args),
        Command::Status(args) => status::status(&args),
        Command::Kill(args) => topologies::kill(&args),
        Command::Remove(args) => topologies::remove(&args),
        Command::Activate(args) => topologies::activate(&args, true),
        Command::Deactivate(args) => topologies::activate(&args, false),
        Command::Feed(args) => data::feed(&args),
        Command::Query(args) => data::query(&args, &program.registry),
        Command::DeadLetters(args) => data::dead_letters(&args, &program.registry),
        Command::Worker { topology: _ } => worker::run(program.registry.clone()).map_err(Failure::Failed),
        Command::Import(args) => import::import(&args),
        Command::Token => output::print(Token::generate().reveal()),
        Command::Nodes(args) => nodes::nodes(&args),
        Command::Health(args) => nodes::health(&args),
    };
    let (message, status) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Failed(message)) => (format!("error: {message}"), 1),
        Err(Failure::Usage(message)) => (format!("error: {message}"), 2),
        Err(Failure::DeadLetters(message)) => (format!("warning: {message}"), 3),
    };
    progress::say(&message);
    ExitCode::from(status)
}
