//! `streamd run`: runs a topology in this process, until its input ends or it is told to stop.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};
use std::{process, thread};

use clap::Args;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::diagnostics::FileArgs;
use super::output::counted;
use super::progress::{self, Progress};
use super::run_files::{self, StandIns};
use super::run_listen::ListenArgs;
use super::{Failure, Program};
use crate::cluster::listener::Profile;
use crate::component::Interval;
use crate::engine::{LocalCluster, Manifest, Outcome, Worker};

/// `timeout` and other wrappers send one signal twice: to the process, and to its group.
const SIGNAL_ECHO: Duration = Duration::from_millis(100);

const EXAMPLES: &str = "\
Examples:
  streamd run topologies/hello.toml
  streamd run topologies/wordcount.toml --set INPUT=$PWD/book.txt --set OUTPUT=$PWD/counts.tsv
  streamd run topologies/counter.toml --listen --set OUTPUT=$PWD/totals.tsv
  streamd run pipeline.toml --state-dir state --for 10m
  streamd run pipeline.toml --input events=sample.jsonl --output alerts=alerts.jsonl

Ctrl-C or SIGTERM drains the topology and ends; a second one ends at once. Records that could not be
processed are appended to NAME.dead-letters.jsonl in the current directory.

Exit status: 0 done; 1 failed; 2 bad usage or invalid topology; 3 done, but with dead letters.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct RunArgs {
    #[command(flatten)]
    file: FileArgs,
    /// Keep checkpoints in DIR, and resume from the last one there; without this, every run starts afresh
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Drain and end after this long, such as 10s or 5m
    #[arg(long = "for", value_name = "DURATION")]
    limit: Option<Interval>,
    #[command(flatten)]
    stand_ins: StandIns,
    #[command(flatten)]
    listen: ListenArgs,
}

pub(super) fn run(args: &RunArgs, program: &Program) -> Result<(), Failure> {
    let mut loaded = args.file.load(program)?;
    args.stand_ins.apply(&mut loaded.draft)?;
    let name = loaded.draft.topology().name.clone();
    let secrets = loaded.draft.secrets();
    let plan = loaded.plan(&run_files::environment(&name)?)?;

    let listener = args.listen.bind(&plan.topology)?;
    let profile = Profile::of(&plan, secrets, run_files::dead_letters_name(&name));

    let cluster =
        args.state_dir.iter().fold(LocalCluster::new(), LocalCluster::state_dir).queried(listener.is_some());
    let progress = Progress::on_terminal(&plan, cluster.services());
    let signals = Signals::new([SIGINT, SIGTERM])?;
    // Past `ulimit -f`, a write then fails and names its file, where the signal would kill silently.
    signal_hook::flag::register(SIGXFSZ, Arc::<AtomicBool>::default())?;
    let running = cluster.start_plan(plan)?;
    let worker = running.worker().clone();
    let earlier: u64 =
        running.resumed_from().iter().flat_map(|it| it.counts.values()).map(|it| it.dead_letters).sum();
    stop_when_signalled(signals, worker.clone(), progress.is_some())?;
    if let Some(listener) = &listener {
        listener.serve(profile, &running);
        progress::say(&format!("{name} is listening on {}", listener.address()));
    }
    if let Some((manifest, dir)) = running.resumed_from().zip(args.state_dir.as_ref()) {
        progress::say(&format!(
            "resuming {name} from checkpoint {} in {}{}",
            manifest.id,
            dir.display(),
            remark(manifest)
        ));
    }
    watch(&worker, args.limit.map(|limit| limit.0), progress.as_ref());

    let summary = running.wait()?;
    let is_closed = summary.outcome == Outcome::Closed;
    progress.filter(|_| !is_closed).inspect(|progress| progress.sum_up(&summary));
    let all: u64 = summary.components.iter().map(|component| component.counts.dead_letters).sum();
    let file = run_files::dead_letters_name(&name);
    let message = match (all.saturating_sub(earlier), earlier) {
        (0, 0) => return Ok(()),
        (0, _) => format!("earlier runs made {}, in {}", counted(earlier, "dead letter"), file.display()),
        (new, _) => format!("{} appended to {}", counted(new, "dead letter"), file.display()),
    };
    if is_closed {
        progress::say(&message);
        return Ok(());
    }
    Err(Failure::DeadLetters(message))
}

fn remark(manifest: &Manifest) -> &'static str {
    if manifest.has_finished {
        ", where its input had ended; delete that directory to start afresh"
    } else {
        ""
    }
}

/// Returns once the run has ended. Only a progress bar or the time limit wakes this thread before that.
fn watch(worker: &Worker, mut limit: Option<Duration>, progress: Option<&Progress>) {
    let started = Instant::now();
    loop {
        let left = limit.map(|limit| limit.saturating_sub(started.elapsed()));
        if worker.wait(left.into_iter().chain(progress.map(|_| progress::FRAME)).min()).is_some() {
            return progress.into_iter().for_each(Progress::clear);
        }
        if limit.take_if(|limit| started.elapsed() >= *limit).is_some() {
            worker.stop_or_give_up();
        }
        progress.inspect(|progress| progress.draw(&worker.status()));
    }
}

fn stop_when_signalled(mut signals: Signals, worker: Worker, is_watched: bool) -> std::io::Result<()> {
    let listen = move || {
        let mut signals = signals.forever();
        signals.next();
        let first = Instant::now();
        worker.stop_or_give_up();
        if is_watched {
            progress::say("draining; press Ctrl-C again to end at once");
        }
        signals.find(|_| first.elapsed() > SIGNAL_ECHO);
        progress::say("error: ended by a second signal, without draining");
        process::exit(1);
    };
    thread::Builder::new().name("signals".to_owned()).spawn(listen).map(drop)
}
