//! The `shell` bolt: holds each tuple until its child gives a verdict.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Launch;
use super::child::Death;
use super::failures::Failures;
use super::flight::Flight;
use super::handshake::{TICK_KEY, config_asks_for_ticks, seconds};
use super::keeper::Keeper;
use super::message::{Emitted, Message, write_json};
use super::streams::{Fate, Streams};
use crate::component::{Bolt, Context, Error, Guarantee, Held, Input, Output, Result};

const HEARTBEAT_PERIOD: Duration = Duration::from_secs(1);
/// No more tuples are taken while this much waits for room in the pipe.
const MOST_BACKLOG: usize = 256 << 10;
/// With this many tuples unread, a child does not notice if its output is read a moment later.
const PLENTY: usize = 32;
/// So many failed tuples are remembered, to recognise the emits that still come for them.
const FAILURES_KEPT: usize = 1 << 16;

/// A tuple in flight.
struct Given {
    held: Held,
    /// Its message, from after the id.
    body: Vec<u8>,
    is_in_tree: bool,
    is_isolated: bool,
    has_emitted: bool,
}

pub struct ShellBolt {
    launch: Launch,
    most_pending: usize,
    task: Option<Task>,
}

struct Task {
    keeper: Keeper,
    flight: Flight<Given>,
    streams: Streams,
    failures: Failures,
    is_exact: bool,
    is_at_most_once: bool,
    message_timeout: Duration,
    tick_period: Option<Duration>,
    /// Ticks and heartbeats have ids below zero: the even and the odd ones.
    signals_sent: i64,
    next_heartbeat: Instant,
    is_tick_unread: bool,
    /// A `sync` after an `error` was ignored, which may have been the answer to a heartbeat after all.
    doubts_sync: bool,
    has_given_verdict: bool,
    failed: BTreeSet<i64>,
    /// Whether the child has ever waited for task ids, emitted without a live anchor, or left a tuple unsettled.
    wants_tasks: bool,
    emits_loosely: bool,
    is_forgetful: bool,
}

impl ShellBolt {
    pub(super) fn new(launch: Launch, most_pending: usize) -> Self {
        Self { launch, most_pending, task: None }
    }

    fn task(&mut self) -> &mut Task {
        self.task.as_mut().expect("a bolt is prepared first")
    }
}

impl Bolt for ShellBolt {
    fn prepare(&mut self, context: &Context, out: &mut Output<'_>) -> Result {
        if context.component().tick.is_none() && config_asks_for_ticks(context.component()) {
            return Err(Error::fatal(format!(
                "`{TICK_KEY}` in `config` sends no ticks: in its place, give each bolt that wants them a `tick`, such as `tick = \"5s\"`"
            )));
        }
        let task = self.task.insert(Task {
            keeper: Keeper::open(&self.launch, context)?,
            flight: Flight::new(Instant::now()),
            streams: Streams::new(context),
            is_exact: context.topology().guarantee == Guarantee::ExactlyOnce,
            is_at_most_once: context.topology().guarantee == Guarantee::AtMostOnce,
            failures: Failures::default(),
            message_timeout: context.topology().message_timeout,
            tick_period: context.component().tick,
            signals_sent: 0,
            next_heartbeat: Instant::now(),
            is_tick_unread: false,
            doubts_sync: false,
            has_given_verdict: false,
            failed: BTreeSet::new(),
            wants_tasks: false,
            emits_loosely: false,
            is_forgetful: false,
        });
        task.serve(out).map(drop)
    }

    fn room(&self) -> usize {
        let is_free = |task: &&Task| task.keeper.child.as_ref().is_some_and(|it| it.backlog() < MOST_BACKLOG);
        let room = |task: &Task| task.flight.room().min(self.most_pending.saturating_sub(task.flight.len()));
        self.task.as_ref().filter(is_free).map_or(0, room)
    }

    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        let (task, source, mut head) = (self.task(), input.source(), Vec::new());
        let sender = input.tuple(0).source_task();
        write_json(&mut head, &json!({ "comp": source.component, "stream": source.stream, "task": sender }));
        head.pop();
        head.extend_from_slice(br#","tuple":["#);
        for tuple in input.tuples() {
            let mut body = Vec::with_capacity(head.len() * 2);
            body.extend_from_slice(&head[1..]);
            for (at, value) in tuple.row().values().enumerate() {
                body.extend((at > 0).then_some(b','));
                write_json(&mut body, &value);
            }
            body.extend_from_slice(b"]}");
            let is_in_tree = !input.batch().lineage.ancestry(tuple.index()).roots.is_empty();
            let is_isolated = task.failures.recognise(&body);
            let given = Given { held: out.hold(tuple), body, is_in_tree, is_isolated, has_emitted: false };
            task.flight.push(given, is_isolated);
        }
        task.speak(Instant::now());
        Ok(())
    }

    fn on_wake(&mut self, out: &mut Output<'_>) -> Result {
        self.task().serve(out).map(drop)
    }

    fn tick(&mut self, _: &mut Output<'_>) -> Result {
        let (task, now) = (self.task(), Instant::now());
        // Ticks do not pile up before a busy child.
        if !task.is_tick_unread && task.keeper.ready().is_some() {
            task.is_tick_unread = true;
            task.signal(json!("__system"), "__tick", json!([task.tick_period.map(seconds)]), now);
            task.flight.note_beat();
            task.heartbeat(now);
            task.speak(now);
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut Output<'_>) -> Result {
        let task = self.task();
        // An emit without an anchor would be repeated or lost if a checkpoint came between it and its tuple's ack.
        if task.is_exact && task.emits_loosely { task.catch_up(out) } else { Ok(()) }
    }

    fn finish(&mut self, out: &mut Output<'_>) -> Result {
        // It may emit after its last ack.
        self.task().catch_up(out)
    }

    fn cleanup(&mut self) {
        self.task().keeper.close();
    }
}

impl Task {
    /// Does all that is due, and tells when something next is.
    fn serve(&mut self, out: &mut Output<'_>) -> Result<Instant> {
        let now = Instant::now();
        if let Err(death) = self.listen(out, now) {
            self.lose_child(death)?;
        }
        self.expire(now);
        self.keeper.revive(now)?;
        Ok(self.speak(now))
    }

    /// Blocks until the child has dealt with all that it was sent, or has died.
    fn catch_up(&mut self, out: &mut Output<'_>) -> Result {
        self.heartbeat(Instant::now());
        loop {
            let deadline = self.serve(out)?;
            let Some(child) = self.keeper.ready().filter(|_| self.flight.awaits_child()) else {
                return Ok(());
            };
            child.pipes().wait(deadline);
        }
    }

    fn listen(&mut self, out: &mut Output<'_>, now: Instant) -> Result<(), Death> {
        let Some(child) = &mut self.keeper.child else { return Ok(()) };
        child.read();
        child.flush();
        while let Some(message) = self.keeper.child.as_mut().map_or(Ok(None), |child| child.next(now))? {
            match message {
                Message::Emit(emit) => self.emit(emit, out, now),
                Message::Sync => self.note_sync(now),
                Message::SyncAfterError => self.doubts_sync = true,
                Message::Ack(Some(id)) => self.settle(id, true, now),
                Message::Fail(Some(id)) => self.settle(id, false, now),
                _ => {}
            }
        }
        let is_owed = self.flight.awaits_child() || self.keeper.ready().is_none();
        if is_owed { self.keeper.check_silence(now) } else { Ok(()) }
    }

    fn note_sync(&mut self, now: Instant) {
        self.keeper.note_work(now);
        self.flight.note_sync(now);
        self.failures.end_run();
        self.is_tick_unread &= self.flight.awaits_heartbeat();
    }

    fn settle(&mut self, id: i64, is_ack: bool, now: Instant) {
        match id {
            ..0 if id % 2 == 0 => self.is_tick_unread = false,
            // A child that takes a heartbeat for a tuple has read it all the same.
            ..0 => self.note_sync(now),
            _ => {
                self.has_given_verdict = true;
                let Some(Given { held, body, is_isolated, .. }) = self.flight.settle(id, is_ack, now) else {
                    return;
                };
                self.keeper.note_work(now);
                let error = self.keeper.child.as_mut().and_then(|child| child.take_error());
                if is_ack {
                    self.failures.end_run();
                    return held.ack();
                }
                self.note_failed(id);
                let error = self.failures.note_fail(&body, is_isolated, error);
                held.fail(Error::fail(error.unwrap_or("the child failed it")));
            }
        }
    }

    fn note_failed(&mut self, id: i64) {
        if self.is_exact && self.failed.insert(id) && self.failed.len() > FAILURES_KEPT {
            self.failed.pop_first();
        }
    }

    fn emit(&mut self, mut emit: Emitted, out: &mut Output<'_>, now: Instant) {
        self.keeper.note_work(now);
        // Under exactly-once a failed attempt leaves no trace. Its other anchors then have to run again too.
        let is_void = emit.anchors.iter().any(|id| self.failed.contains(id));
        emit.anchors
            .retain(|&id| self.flight.anchor(id, now).map(|given| given.has_emitted = true).is_some());
        let mut receivers = Vec::new();
        match self.streams.judge(&mut emit, &self.keeper.log) {
            _ if is_void => {
                self.fail_all(&emit.anchors, &Error::outage("another anchor of its emit failed"), now)
            }
            Fate::Send(task) => {
                if emit.anchors.is_empty()
                    && !std::mem::replace(&mut self.emits_loosely, true)
                    && self.is_exact
                {
                    tracing::warn!(
                        "{}: an emit has no anchor that is still unsettled, so it is not exactly-once: a crash can lose or repeat it. Anchor each emit, and ack afterwards",
                        self.keeper.log.task
                    );
                }
                let anchors =
                    emit.anchors.iter().filter_map(|&id| self.flight.get(id)).map(|given| &given.held);
                let started = task.into_iter().fold(out.to(&emit.stream), |it, task| it.direct(task));
                match emit.wants_tasks {
                    true => receivers = started.anchored(anchors).emit_routed(emit.tuple()),
                    false => started.anchored(anchors).emit(emit.tuple()),
                }
            }
            Fate::Drop => {}
            Fate::Report => out.reject_record(&emit.values, Streams::REPORTED),
            Fate::Refuse(cause) if emit.anchors.is_empty() => out.reject_record(&emit.values, cause),
            Fate::Refuse(cause) => self.fail_all(&emit.anchors, &Error::reject(cause), now),
        }
        if let Some(child) = self.keeper.child.as_mut().filter(|_| emit.wants_tasks) {
            self.wants_tasks = true;
            child.send(&receivers);
        }
    }

    fn fail_all(&mut self, ids: &[i64], error: &Error, now: Instant) {
        for &id in ids {
            self.note_failed(id);
            self.flight.settle(id, false, now).into_iter().for_each(|given| given.held.fail(error.clone()));
        }
    }

    fn lose_child(&mut self, death: Death) -> Result {
        let (was_working, suspects_tuple) = (self.keeper.is_working(), self.flight.suspects_tuple());
        let cause = self.keeper.bury(death, suspects_tuple)?;
        // Under exactly-once the engine keeps a tuple's emits until its verdict, and only a failure drops them.
        let can_resend = |given: &Given| !(self.is_exact && given.has_emitted);
        let has_kept = self.flight.has_kept();
        let (blamed, returned) = self.flight.lose_child(was_working, can_resend);
        self.failures.end_run();
        for given in blamed.iter().chain(&returned).filter(|given| has_kept || given.is_isolated) {
            self.failures.suspect(&given.body);
        }
        blamed.into_iter().for_each(|given| given.held.fail(Error::fail(&cause)));
        returned.into_iter().for_each(|given| given.held.fail(Error::outage(&cause)));
        (self.is_tick_unread, self.next_heartbeat) = (false, Instant::now());
        self.failed.clear();
        Ok(())
    }

    /// Gives up on tuples that the child has kept for longer than `message_timeout`.
    fn expire(&mut self, now: Instant) {
        let timeout = self.message_timeout;
        while let Some((id, _)) = self.flight.oldest_kept().filter(|(_, since)| *since + timeout <= now) {
            let Some(Given { held, is_in_tree, .. }) = self.flight.withdraw(id) else { return };
            let cause = format!("got neither ack nor fail within {}", humantime::format_duration(timeout));
            if !std::mem::replace(&mut self.is_forgetful, true) {
                tracing::warn!("{}: a tuple {cause} (`message_timeout`)", self.keeper.log.task);
            }
            // A child that gives verdicts, or waits for a tick, may still be meaning to deal with it.
            let expects_verdict = self.has_given_verdict || self.tick_period.is_some();
            if !self.is_at_most_once && (is_in_tree || self.is_exact || expects_verdict) {
                self.note_failed(id);
                held.fail(Error::fail(format!("it {cause}")));
            } else {
                // Under Storm, a tuple that nobody tracks needs no verdict.
                held.ack();
            }
        }
    }

    fn signal(&mut self, component: serde_json::Value, stream: &str, tuple: serde_json::Value, now: Instant) {
        self.excuse_idleness(now);
        self.signals_sent += 1;
        let id = (-2 * self.signals_sent + i64::from(component.is_null())).to_string();
        let signal = json!({ "id": id, "comp": component, "stream": stream, "task": -1, "tuple": tuple });
        self.keeper.ready().into_iter().for_each(|child| child.send(&signal));
    }

    fn heartbeat(&mut self, now: Instant) {
        if self.keeper.ready().is_some() {
            self.signal(json!(null), "__heartbeat", json!([]), now);
            self.flight.note_heartbeat();
            self.next_heartbeat = now + HEARTBEAT_PERIOD;
        }
    }

    /// When to make up for a `sync` that may have been ignored wrongly: once the child has fallen silent.
    fn spare_heartbeat_due(&self) -> Option<Instant> {
        let child = self.keeper.child.as_ref().filter(|_| self.doubts_sync)?;
        Some(child.silent_since() + HEARTBEAT_PERIOD)
    }

    fn excuse_idleness(&mut self, now: Instant) {
        if let Some(child) = self.keeper.ready().filter(|_| !self.flight.awaits_child()) {
            child.excuse(now);
        }
    }

    /// Sends what may go, has the task woken when there is more to do, and tells when that is at the latest.
    fn speak(&mut self, now: Instant) -> Instant {
        self.excuse_idleness(now);
        self.doubts_sync &= self.flight.awaits_heartbeat();
        if self.spare_heartbeat_due().is_some_and(|due| due <= now) {
            self.doubts_sync = false;
            self.signal(json!(null), "__heartbeat", json!([]), now);
        }
        if now >= self.next_heartbeat && !self.flight.awaits_heartbeat() {
            if self.tick_period.is_none() {
                self.flight.note_beat();
            }
            self.heartbeat(now);
        }
        while let Some(child) = self.keeper.ready()
            && let Some((id, given)) = self.flight.send()
        {
            child.send_with(|outbox| {
                let mut digits = itoa::Buffer::new();
                let parts = [br#"{"id":""#, digits.format(id).as_bytes(), b"\",", &given.body];
                parts.iter().for_each(|part| outbox.extend_from_slice(part));
            });
            if self.flight.needs_heartbeat() {
                self.heartbeat(now);
            }
        }
        self.keeper.child.iter_mut().for_each(|child| child.flush());
        let heartbeat =
            self.keeper.ready().filter(|_| !self.flight.awaits_heartbeat()).map(|_| self.next_heartbeat);
        let expiry = self.flight.oldest_kept().map(|(_, since)| since + self.message_timeout);
        let deadline = heartbeat
            .into_iter()
            .chain(expiry)
            .chain(self.spare_heartbeat_due())
            .fold(self.keeper.deadline(), Instant::min);
        self.keeper.watch(deadline, !self.wants_tasks && self.flight.unread() >= PLENTY);
        deadline
    }
}
