//! Keeps a task supplied with a child: starts it, notices its silence, and replaces it with back-off.
//!
//! Only a command that has never worked stops the topology. Once a child has answered, there is no last try.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Launch;
use super::child::{Child, Death};
use super::handshake::handshake;
use super::log::Log;
use super::process::shipping_hint;
use super::watcher::{Watch, Watcher};
use crate::component::{Context, Error, Result};

/// Storm's. A longer `message_timeout` takes its place.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// A child has at least this long to start, however short its `timeout`.
const START_PATIENCE: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The pauses start afresh after a child that has worked for this long.
const LONG_LIFE: Duration = Duration::from_secs(10);
const MOST_FALSE_STARTS: u32 = 5;
/// A child may do nothing but log for this many timeouts. Half way, there is a warning.
const LOGGING_TIMEOUTS: u32 = 10;

pub struct Keeper {
    /// Absent between a death and the next start.
    pub child: Option<Child>,
    pub log: Arc<Log>,
    launch: Launch,
    handshake: serde_json::Value,
    timeout: Duration,
    /// Absent once the task has closed.
    watcher: Option<Watcher>,
    /// Since when the present child has been working.
    working_since: Option<Instant>,
    has_ever_worked: bool,
    /// The start of the last stall that was warned of.
    warned_stall: Option<Instant>,
    deaths: u32,
    next_start: Instant,
}

impl Keeper {
    /// Starts the first child, and waits for its side of the handshake.
    pub fn open(launch: &Launch, context: &Context) -> Result<Self> {
        let log = Arc::new(Log::new(format!("{}/{}", context.component().name, context.index())));
        let timeout = launch.timeout.unwrap_or(DEFAULT_TIMEOUT.max(context.topology().message_timeout));
        let handshake = handshake(context, timeout);
        let mut keeper = Self {
            child: Some(Child::start(launch, &log, handshake.clone()).map_err(Error::fatal)?),
            watcher: Some(Watcher::start(context.waker()).map_err(Error::fatal)?),
            launch: launch.clone(),
            working_since: None,
            has_ever_worked: false,
            warned_stall: None,
            deaths: 0,
            next_start: Instant::now(),
            log,
            handshake,
            timeout,
        };
        let Err(death) = keeper.await_pid() else { return Ok(keeper) };
        let hint = if matches!(death, Death::Left) { shipping_hint(launch) } else { "" };
        let cause = keeper.child.take().map(|child| child.bury(death)).unwrap_or_default();
        Err(Error::fatal(format!(
            "`{}` did not get through the multilang handshake in {}{hint}. It {cause}",
            launch.command.join(" "),
            launch.dir.display()
        )))
    }

    fn await_pid(&mut self) -> Result<(), Death> {
        let patience = self.patience();
        let Some(child) = &mut self.child else { return Ok(()) };
        let deadline = Instant::now() + patience;
        while !child.has_sent_pid {
            if Instant::now() >= deadline {
                return Err(silence(patience));
            }
            child.flush();
            child.pipes().wait(deadline);
            child.read();
            child.take_greeting()?;
        }
        Ok(())
    }

    /// How long the child may be silent.
    pub fn patience(&self) -> Duration {
        if self.working_since.is_some() { self.timeout } else { self.timeout.max(START_PATIENCE) }
    }

    /// Notes that the child has answered something that came after the handshake.
    pub fn note_work(&mut self, now: Instant) {
        self.working_since.get_or_insert(now);
        self.has_ever_worked = true;
    }

    pub fn is_working(&self) -> bool {
        self.working_since.is_some()
    }

    /// When the child will have been silent for too long or, if there is none, when the next one starts.
    pub fn deadline(&self) -> Instant {
        self.child.as_ref().map_or(self.next_start, |child| child.silent_since() + self.patience())
    }

    /// To be asked only while the child owes an answer, and after reading what it has sent.
    pub fn check_silence(&mut self, now: Instant) -> Result<(), Death> {
        let Some(since) = self.child.as_ref().map(Child::stalled_since) else { return Ok(()) };
        if now >= self.deadline() {
            return Err(silence(self.patience()));
        }
        let limit = self.patience().saturating_mul(LOGGING_TIMEOUTS);
        let shown = humantime::format_duration(limit);
        if now - since >= limit {
            return Err(Death::Offence(format!(
                "did nothing but log for {shown} and was killed (if it is only slow, raise `timeout`)"
            )));
        }
        if now - since >= limit / 2 && self.warned_stall.replace(since) != Some(since) {
            tracing::warn!(
                "{} logs but does not answer, and is replaced if that lasts {shown}",
                self.log.task
            );
        }
        Ok(())
    }

    /// Kills a child that has done no wrong but cannot be waited for. The next starts when one is asked for.
    pub fn abandon(&mut self, offence: String) {
        self.working_since = None;
        if let Some(child) = self.child.take() {
            tracing::warn!("{}: the process {}", self.log.task, child.bury(Death::Offence(offence)));
        }
    }

    /// Buries the child and says why it died. If a tuple may be the cause, there is no point in a long pause.
    pub fn bury(&mut self, death: Death, suspects_tuple: bool) -> Result<String> {
        let cause =
            format!("the process {}", self.child.take().map(|child| child.bury(death)).unwrap_or_default());
        if self.working_since.take().is_some_and(|since| suspects_tuple || since.elapsed() > LONG_LIFE) {
            self.deaths = 0;
        }
        self.back_off(&cause)?;
        Ok(cause)
    }

    fn back_off(&mut self, cause: &str) -> Result {
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.deaths.min(16)));
        (self.deaths, self.next_start) = (self.deaths.saturating_add(1), Instant::now() + pause);
        if !self.has_ever_worked && self.deaths >= MOST_FALSE_STARTS {
            let command = self.launch.command.join(" ");
            return Err(Error::fatal(format!(
                "`{command}` failed to start {} times; last, {cause}",
                self.deaths
            )));
        }
        tracing::warn!("{} restarts in {}: {cause}", self.log.task, humantime::format_duration(pause));
        Ok(())
    }

    /// Starts the next child if it is due.
    pub fn revive(&mut self, now: Instant) -> Result {
        if self.child.is_none() && now >= self.next_start {
            match Child::start(&self.launch, &self.log, self.handshake.clone()) {
                Ok(child) => self.child = Some(child),
                Err(cause) => self.back_off(&cause)?,
            }
        }
        Ok(())
    }

    /// The child, if it has got through the handshake.
    pub fn ready(&mut self) -> Option<&mut Child> {
        self.child.as_mut().filter(|child| child.has_sent_pid)
    }

    /// Has the task woken when the child's pipes are ready, or at the deadline.
    pub fn watch(&self, deadline: Instant, is_leisurely: bool) {
        let watch = Watch { pipes: self.child.as_ref().map(Child::pipes), deadline, is_leisurely };
        self.watcher.iter().for_each(|watcher| watcher.set(watch.clone()));
    }

    pub fn close(&mut self) {
        // It goes first, as it may hold the child's input open.
        self.watcher = None;
        self.child.take().into_iter().for_each(Child::dismiss);
    }
}

fn silence(patience: Duration) -> Death {
    let patience = humantime::format_duration(patience);
    Death::Offence(format!("was silent for {patience} and was killed (if it is only slow, raise `timeout`)"))
}
