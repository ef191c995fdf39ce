//! Takes what a spout has emitted through its chain: stamps event time, opens trees, and sends watermarks.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::clock::SpoutClock;
use super::millis::to_millis;
use super::pending::{Deferral, Pending, Rows};
use crate::component::{
    Emits, Evaluated, Expression, Guarantee, MessageId, Partition, Position, SpoutBuffer, SpoutEvent,
    SpoutOutput,
};
use crate::engine::checkpoint::{SavedRows, Taken, TaskSnapshot};
use crate::engine::env::{Env, Step, sooner};
use crate::engine::flow::{Pace, Watermark, forecast};
use crate::engine::notes::{Mail, Order, Urgency};
use crate::engine::task::{Identity, Outlet};
use crate::engine::trees::Tracker;
use crate::tuple::{NO_ROW, Roots, Timestamp};

pub struct Feed {
    pub identity: Identity,
    pub outlet: Outlet,
    pub env: Env,
    pub pending: Pending,
    pub clock: SpoutClock,
    pub pace: Pace,
    pub orders: VecDeque<Order>,
    /// Whether the end of input has been passed on, in this attempt or, with nothing since, an earlier one.
    pub has_ended: bool,
    /// Whether it has been passed on in this attempt, after which only barriers may follow.
    is_closed: bool,
    buffer: Arc<Mutex<SpoutBuffer>>,
    /// Taken from the buffer, and not yet sent.
    events: VecDeque<SpoutEvent>,
    latest_times: Arc<Mutex<HashMap<Partition, i64>>>,
    /// For each stream but `errors`, if anything downstream uses time.
    event_time: Vec<Option<Box<dyn Expression>>>,
    /// For the errors that arise here and not in the spout.
    errors: Emits,
}

impl Feed {
    pub fn new(identity: Identity, outlet: Outlet, env: Env, out: &SpoutOutput) -> Step<Self> {
        let (plan, node, restored) = (&identity.plan, identity.node(), Identity::restored(&env));
        out.buffer.lock().emits.forecast = Some(forecast(env.hub.clone(), identity.node, identity.index));
        let deferral = match plan.guarantee() {
            _ if !env.hub.is_checkpointed() => Deferral::None,
            Guarantee::AtMostOnce => Deferral::None,
            Guarantee::AtLeastOnce if !plan.has_managed_effects() => Deferral::DeadLetters,
            _ => Deferral::All,
        };
        let mut pending = Pending::new(env.executor, env.options(), node.declared.is_rewindable, deferral);
        pending.verdicts.failed.clone_from(&identity.unsettled);
        for saved in
            restored.iter().flat_map(|it| it.inherited(node, identity.index)).flat_map(|task| &task.rows)
        {
            let stream =
                node.streams().position(|stream| stream.name == saved.from.1).expect("it was checked");
            let batch = saved.batch().map_err(|cause| identity.failure(cause))?;
            let rows = Rows {
                stream,
                batch,
                ids: Vec::new(),
                targets: saved.targets.clone(),
                failures: saved.failures,
            };
            pending.replay_at(Instant::now(), rows);
        }

        let latest = restored.as_ref().map_or(i64::MIN, |restored| restored.watermark(node));
        let streams = node.declared.streams.iter().filter(|_| node.carries_time);
        Ok(Self {
            has_ended: restored.as_ref().is_some_and(|restored| restored.has_ended(node)),
            is_closed: false,
            clock: SpoutClock::new(
                node.def.event_time.as_ref(),
                node.declared.is_bounded && !node.declared.may_idle,
                latest,
            ),
            event_time: streams.map(|stream| plan.event_time(identity.node, stream)).collect(),
            errors: Emits::new(node.name(), &node.outputs),
            buffer: out.buffer.clone(),
            events: VecDeque::new(),
            latest_times: out.watermarks.clone(),
            pace: Pace::default(),
            orders: VecDeque::new(),
            identity,
            outlet,
            env,
            pending,
        })
    }

    /// How many tuples the spout should emit next.
    pub fn room(&self) -> usize {
        let has_trees = self.identity.plan.guarantee() == Guarantee::AtLeastOnce;
        self.pace.rows().min(if has_trees { self.pending.room() } else { usize::MAX })
    }

    /// Whether there are orders or verdicts for the spout's executor.
    pub fn has_news(&self) -> bool {
        let verdicts = &self.pending.verdicts;
        !(self.orders.is_empty() && verdicts.acked.is_empty() && verdicts.failed.is_empty())
    }

    /// Sends all that the spout has emitted, and tells whether there was anything.
    pub fn pump(&mut self) -> Step<bool> {
        let (events, fault) = {
            let mut buffer = self.buffer.lock();
            (buffer.take(), buffer.emits.fault.take())
        };
        if let Some(fault) = fault {
            return Err(self.identity.failure(fault));
        }
        let mut has_rows = false;
        self.events.extend(events);
        while let Some(event) = self.events.pop_front() {
            match event {
                SpoutEvent::Rows { .. } if self.is_closed => {
                    return Err(self.identity.failure("it emitted after its input had ended"));
                }
                SpoutEvent::Rows { stream, batch, ids, targets } => {
                    (has_rows, self.has_ended) = (true, false);
                    if self.identity.node().declared.is_rewindable {
                        self.env.changed(Urgency::Routine);
                    }
                    let rows = self.stamp(Rows { stream, batch, ids, targets, failures: 0 });
                    self.send(rows)?;
                    self.send_errors()?;
                }
                SpoutEvent::Open(partition) => self.clock.open(partition),
                SpoutEvent::Enter(partition) => self.clock.enter(partition),
                SpoutEvent::Close(partition) => {
                    self.clock.close(partition);
                    self.latest_times.lock().remove(&partition);
                }
            }
        }
        Ok(has_rows)
    }

    /// Gives rows their event time, and rejects those that have none.
    fn stamp(&mut self, mut rows: Rows) -> Rows {
        let Some(expression) = self.event_time.get_mut(rows.stream).and_then(Option::as_mut) else {
            self.stamp_with_present(&mut rows);
            return rows;
        };
        let Evaluated { values, failures } = expression.evaluate(&rows.batch);
        let (times, unfit) = to_millis(&values, self.clock.latest() == i64::MIN);
        rows.batch.lineage.times = Some(times.into());
        if !unfit.is_empty() {
            let causes: HashMap<_, _> = failures.into_iter().collect();
            for &row in &unfit {
                let described = || {
                    let value = values.get(row as usize).describe();
                    format!(
                        "{value} is not a timestamp or epoch milliseconds; `to_timestamp` reads seconds and text"
                    )
                };
                let cause = causes.get(&(row as usize)).cloned().unwrap_or_else(described);
                let rejected = rows.take(&[row]);
                self.reject(&rejected, &format!("event_time: {cause}"));
                self.pending.skip(&rejected, true);
            }
            let fit = (0..rows.batch.len() as u32).filter(|row| unfit.binary_search(row).is_err());
            rows = rows.take(&fit.collect::<Vec<_>>());
        }
        if let Some(&latest) = rows.batch.lineage.times.iter().flatten().max() {
            let (partition, latest) = self.clock.observe(latest);
            self.latest_times.lock().insert(partition, latest);
        }
        rows
    }

    fn stamp_with_present(&mut self, rows: &mut Rows) {
        if self.outlet.carries_time(rows.stream) {
            let wall = Timestamp::now().millis();
            let time = match self.identity.node().def.event_time {
                Some(_) if self.clock.latest() == i64::MIN => wall,
                Some(_) => self.clock.latest(),
                None => self.clock.stamp(wall),
            };
            rows.batch.lineage.times = Some(vec![time; rows.batch.len()].into());
        }
    }

    /// Puts a single row on the `errors` stream.
    fn reject(&mut self, row: &Rows, cause: &str) {
        let record = row.batch.row(0).to_map(&self.identity.node().outputs[row.stream].stream.fields);
        self.errors.push_error(record, cause, row.batch.lineage.ancestry(0).origin.as_ref(), NO_ROW, None);
    }

    fn send_errors(&mut self) -> Step {
        let stream = self.errors.errors_stream();
        for piece in self.errors.take(stream) {
            let mut rows = Rows { stream, batch: piece.batch, ..Rows::default() };
            self.stamp_with_present(&mut rows);
            self.send(rows)?;
        }
        Ok(())
    }

    fn send(&mut self, rows: Rows) -> Step {
        // Errors get no trees: one that kept failing would come back here for ever.
        if rows.stream == self.errors.errors_stream() {
            return self.outlet.send(rows.stream, &rows.batch, &[], &mut self.env);
        }
        let has_trees = self.identity.plan.guarantee() == Guarantee::AtLeastOnce
            && (self.identity.node().declared.is_rewindable || !rows.ids.is_empty());
        let mut start = 0;
        while start < rows.batch.len() {
            let len = self.pace.rows().min(rows.batch.len() - start);
            let part = rows.slice(start, len);
            let (stream, mut batch, targets) = (part.stream, part.batch.clone(), part.targets.clone());
            if has_trees {
                batch.lineage.roots =
                    Some(Roots { all: self.pending.track(part, Instant::now()).into(), offsets: None });
            } else {
                self.pending.skip(&part, false);
            }
            start += len;
            let sent = self.env.timed(|env| self.outlet.send(stream, &batch, &targets, env).and(env.check()));
            let unsent = rows.ids.iter().skip(start).flatten();
            self.pace.record(len, sent.inspect_err(|_| self.pending.verdicts.failed.extend(unsent))?);
            batch
                .lineage
                .roots
                .iter()
                .for_each(|roots| Tracker::<()>::release(&roots.all, &mut self.env.ledger));
            self.env.send_acks();
        }
        Ok(())
    }

    /// Does whatever is due without the spout, and tells when something next is.
    pub fn service(&mut self) -> Step<Option<Instant>> {
        let chained = self.outlet.service(&mut self.env)?;
        self.env.send_acks();
        // The time is taken first, so that no tree times out whose ack is in the mail.
        let now = Instant::now();
        for mail in self.env.take_mail() {
            match mail {
                Mail::Acks(acks) => self.pending.apply(Some(&acks), now),
                Mail::Order(order) => self.orders.push_back(order),
            }
        }
        self.pending.apply(None, now);
        let mut has_sent = false;
        for (row, cause) in mem::take(&mut self.pending.verdicts.dead) {
            self.reject(&row, &cause);
            has_sent = true;
        }
        self.send_errors()?;
        while let Some(rows) = self.pending.pop_replay(now) {
            self.send(rows)?;
            has_sent = true;
        }
        let counts = mem::take(&mut self.pending.verdicts.counts);
        self.identity.count(|total| *total += counts);
        if self.pending.awaits_barrier() || self.identity.node().declared.is_rewindable && counts.acked > 0 {
            self.env.changed(Urgency::Routine);
        }
        let clock =
            if self.identity.node().carries_time && !self.is_closed { self.advance(now)? } else { None };
        // What was sent may have given the chain something to do.
        Ok([chained, clock, self.pending.deadline()].into_iter().fold(has_sent.then_some(now), sooner))
    }

    fn advance(&mut self, now: Instant) -> Step<Option<Instant>> {
        let (mut watermark, deadline) = self.clock.watermark(now, Timestamp::now().millis());
        if let Some(earliest) = self.pending.earliest_time() {
            watermark = Watermark { time: watermark.time.min(earliest), is_idle: false };
        }
        self.outlet.advance(watermark, &mut self.env)?;
        Ok(sooner(deadline, self.outlet.service(&mut self.env)?))
    }

    pub fn barrier(&mut self, checkpoint: u64, position: Option<Position>) -> Step {
        let counts = mem::take(&mut self.pending.verdicts.counts);
        self.identity.count(|total| *total += counts);
        let node = self.identity.node();
        let save = |rows: Rows| SavedRows {
            from: (node.name().to_owned(), node.outputs[rows.stream].stream.name.clone()),
            fields: node.outputs[rows.stream].stream.fields.clone(),
            input: 0,
            task: self.identity.task_id(),
            targets: rows.targets,
            failures: rows.failures,
            archive: SavedRows::archive(rows.batch),
        };
        let snapshot = TaskSnapshot {
            position,
            has_ended: self.has_ended,
            watermark: Some(self.clock.latest()),
            rows: self.pending.barrier().into_iter().map(save).collect(),
            ..self.identity.snapshot()
        };
        let mut taken = vec![Taken { snapshot, state: None }];
        self.outlet.barrier(checkpoint, &mut taken, &mut self.env)?;
        self.env.passed_barrier(checkpoint, taken);
        Ok(())
    }

    /// From now on nobody takes what the spout emits, so it must not wait for that.
    pub fn abandon(&self) {
        self.buffer.lock().is_abandoned = true;
    }

    /// Gives up the chain, and every message id that has had no verdict, sent or not.
    pub fn dismantle(self) -> (Outlet, Vec<MessageId>) {
        let mut unsettled = self.pending.unsettled();
        for event in self.events.into_iter().chain(self.buffer.lock().take()) {
            if let SpoutEvent::Rows { ids, .. } = event {
                unsettled.extend(ids.into_iter().flatten());
            }
        }
        (self.outlet, unsettled)
    }

    pub fn end(&mut self) -> Step {
        self.is_closed = true;
        let is_fresh = !mem::replace(&mut self.has_ended, true);
        self.env.changed(Urgency::Routine);
        self.outlet.end(is_fresh, &mut self.env)
    }
}
