//! One worker process: starting it, talking to it, noticing that it has died or hung, and ending it.
//!
//! It leads a process group, so a signal from the terminal does not reach it and its children end with it.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io, thread};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::time::{Interval, MissedTickBehavior, timeout};

use super::log::{Log, MAX_LOG_BYTES};
use crate::cluster::blocking;
use crate::cluster::status::Pulse;
use crate::cluster::worker::SUBCOMMAND;
use crate::cluster::worker::control::{self, Briefing, Duty, Notice, Order};
use crate::net::Token;
use crate::store::create_private_dir;

const PING_PERIOD: Duration = Duration::from_secs(1);
/// Pings are counted, and not seconds, so that time in which this node did not run is not held against a worker.
const TOLERATED_PINGS: u32 = 5;
/// Before its first answer: the executable may have to come from a slow disk.
const TOLERATED_FIRST_PINGS: u32 = 30;
/// How long a dismissed worker gets to close its components.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(3);

pub struct WorkerProcess {
    pub pid: u32,
    child: Child,
    _group: Group,
    scratch: PathBuf,
    orders: UnboundedSender<Order>,
    notices: UnboundedReceiver<Notice>,
    pings: Interval,
    pings_left: u32,
    /// Who waits for the answer to each ping that has had none.
    askers: VecDeque<Option<oneshot::Sender<Pulse>>>,
}

/// Kills a process group when it is dropped.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        _ = kill_process_group(self.0, Signal::KILL);
    }
}

impl WorkerProcess {
    /// Starts `program`, or else this node's own executable.
    pub async fn spawn(program: Option<PathBuf>, briefing: Briefing, log: &Path) -> io::Result<Self> {
        let (scratch, path) = (briefing.scratch.clone(), log.to_owned());
        let log = blocking(move || {
            fs::create_dir_all(&scratch)?;
            path.parent().map_or(Ok(()), create_private_dir).map_err(io::Error::other)?;
            Log::open(&path, MAX_LOG_BYTES)
        });
        let (log, secrets) = (log.await?, briefing.submission.secrets.clone());
        let ((ours, theirs), (output, input)) = (UnixStream::pair()?, io::pipe()?);
        thread::Builder::new().name("log".to_owned()).spawn(move || log.copy(output, &secrets))?;
        // If an upgrade has replaced the file, the kernel still has the one that this node runs.
        let executable = program.or_else(|| env::current_exe().ok().filter(|path| path.exists()));
        // Not on a thread of the blocking pool: the worker is killed when the thread that started it ends.
        let child = Command::new(executable.unwrap_or_else(|| "/proc/self/exe".into()))
            .args([SUBCOMMAND, &briefing.topology])
            .env_remove(Token::VARIABLE)
            .current_dir(&briefing.scratch)
            .stdin(OwnedFd::from(theirs))
            .stdout(input.try_clone()?)
            .stderr(input)
            .process_group(0)
            .spawn()?;
        let pid = child.id().expect("it has not been waited for");
        let group = Group(Pid::from_raw(pid as i32).expect("a process has a positive id"));
        let (orders, notices) = control::connect(ours)?;
        let scratch = briefing.scratch.clone();
        _ = orders.send(Order::Brief(briefing));
        let mut pings = tokio::time::interval(PING_PERIOD);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (pings_left, askers) = (TOLERATED_FIRST_PINGS, VecDeque::new());
        Ok(Self { pid, child, _group: group, scratch, orders, notices, pings, pings_left, askers })
    }

    pub fn assign(&self, duty: Duty) {
        // If it has died, `next` says so.
        _ = self.orders.send(Order::Run(duty));
    }

    pub fn ping(&mut self, asker: Option<oneshot::Sender<Pulse>>) {
        _ = self.orders.send(Order::Ping);
        self.askers.push_back(asker);
    }

    /// Its next notice but a pulse, or how it has died or hung. Cancel-safe.
    pub async fn next(&mut self) -> Result<Notice, String> {
        loop {
            tokio::select! {
                biased;
                Some(notice) = self.notices.recv() => {
                    self.pings_left = TOLERATED_PINGS;
                    let Notice::Pulse(pulse) = notice else { return Ok(notice) };
                    _ = self.askers.pop_front().flatten().map(|asker| asker.send(pulse));
                }
                status = self.child.wait() => {
                    return Err(status.map_or_else(|error| format!("was lost ({error})"), |it| format!("died ({it})")));
                }
                _ = self.pings.tick() => {
                    self.pings_left = self.pings_left.checked_sub(1).ok_or("hung, and was killed")?;
                    self.ping(None);
                }
            }
        }
    }

    /// Ends it and its children, and removes its scratch folder. If `is_polite`, it may first end by itself.
    pub async fn end(self, is_polite: bool) {
        let Self { mut child, _group: group, scratch, orders, askers, .. } = self;
        drop((orders, askers));
        if is_polite {
            _ = timeout(FAREWELL_PATIENCE, child.wait()).await;
        }
        drop(group);
        // One that waits for a dead disk cannot even be killed.
        _ = timeout(FAREWELL_PATIENCE, child.wait()).await;
        _ = blocking(move || fs::remove_dir_all(scratch)).await;
    }
}
