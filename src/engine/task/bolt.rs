//! A bolt's task through its life: restore, ticks, timers, snapshots and the end of input.
//!
//! What happens to a single call and its tuples is in [`super::execute`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::execute::Call;
use super::holds::{Holds, Unfinished};
use super::{Identity, Outlet, Sender, Survivors, Task};
use crate::component::{
    Bolt, Emits, Error, ErrorKind, Guarantee, HeldId, Instance, LATE_STREAM, Managed, Output, Result,
    Settlements, Stage,
};
use crate::engine::checkpoint::{Layers, Restored, SavedRows, StateDelta, Taken, TaskSnapshot};
use crate::engine::env::{Env, Step, back_off, sooner};
use crate::engine::flow::{Pace, Watermark, forecast};
use crate::engine::notes::Urgency;
use crate::topology::{DEAD_LETTERS, NodeKind};
use crate::tuple::{Batch, Key, Keys, Timestamp, Value, groups_of_task};

/// With this many tuples held or waiting for a retry, the task takes no more input.
const MOST_UNFINISHED: usize = 100_000;
/// The emits of timers are sent on when there are about this many bytes of them.
const TIMER_BATCH_BYTES: usize = 128 << 10;

pub struct BoltTask {
    pub(super) identity: Identity,
    pub(super) bolt: Box<dyn Bolt>,
    pub(super) outlet: Outlet,
    pub(super) emits: Emits,
    pub(super) settlements: Arc<Settlements>,
    pub(super) holds: Holds,
    pub(super) keys: Keys,
    pub(super) pace: Pace,
    /// What the bolt sees: behind `offered` while unfinished tuples hold it back.
    pub(super) watermark: i64,
    /// The time of a recent tuple.
    pub(super) recent_time: i64,
    pub(super) flush_due: Option<Instant>,
    pub(super) is_ending: bool,
    /// `finish` has run, in this attempt or an earlier one, and no tuple has come since.
    has_finished: bool,
    has_emitted_totals: bool,
    offered: Watermark,
    tick_due: Option<Instant>,
    layers: Arc<Mutex<Layers>>,
}

impl BoltTask {
    pub fn new(identity: Identity, bolt: Box<dyn Bolt>, outlet: Outlet, env: &Env) -> Self {
        let mut emits = Emits::new(identity.node().name(), &identity.node().outputs);
        emits.forecast = Some(forecast(env.hub.clone(), identity.node, identity.index));
        Self {
            emits,
            settlements: Settlements::new(env.waker.clone()),
            holds: Holds::default(),
            keys: Keys::default(),
            pace: Pace::default(),
            watermark: i64::MIN,
            recent_time: i64::MIN,
            flush_due: None,
            is_ending: false,
            has_finished: false,
            has_emitted_totals: false,
            offered: Watermark::START,
            tick_due: None,
            layers: Arc::default(),
            identity,
            bolt,
            outlet,
        }
    }

    /// The event time of an emit that has no anchor. It is never late downstream.
    pub(super) fn present(&self) -> i64 {
        match self.watermark.max(self.recent_time) {
            i64::MIN => Timestamp::now().millis(),
            time => time,
        }
    }

    fn restore(&mut self, restored: &Restored) -> Result<(), String> {
        let (node, index) = (self.identity.node(), self.identity.index);
        let groups = groups_of_task(index, node.parallelism);
        if let Some(state) = self.bolt.state() {
            *self.layers.lock() = restored.load_state(node.name(), &groups, state)?;
        }
        // Only a keyed bolt's tasks share their inputs, and so their watermark. Others get theirs anew.
        if node.kind == NodeKind::KeyedBolt {
            self.watermark = restored.watermark(node);
        }
        self.has_finished = restored.has_ended(node);
        self.has_emitted_totals = restored.all(node).any(|task| task.has_emitted_totals);
        for task in restored.all(node) {
            for saved in &task.rows {
                let (batch, sender) =
                    (Arc::new(saved.batch()?), Sender { input: saved.input, task: saved.task });
                self.keys.fill(&batch, &node.keys[sender.input]);
                let is_own = |&row: &usize| match node.kind == NodeKind::KeyedBolt
                    || !node.keys[sender.input].is_empty()
                {
                    true => groups.contains(&self.keys.get(row).group()),
                    false => task.index % node.parallelism == index,
                };
                for row in (0..batch.len()).filter(is_own) {
                    let tuple = Unfinished { batch: batch.clone(), row, sender, failures: saved.failures };
                    self.holds.retry_at(Instant::now(), tuple);
                }
            }
        }
        Ok(())
    }

    /// Tuples in a tree are left to their spout, and at-most-once lets them all go.
    fn save_unfinished(&self) -> Vec<SavedRows> {
        let is_kept = self.identity.plan.guarantee() != Guarantee::AtMostOnce;
        let tuples: Vec<_> =
            self.holds.tuples().filter(|tuple| is_kept && tuple.ancestry().roots.is_empty()).collect();
        let save = |run: &[&Unfinished]| {
            let Unfinished { batch, sender, failures, .. } = run[0];
            let source = &self.identity.node().sources[sender.input];
            SavedRows {
                from: (source.component.clone(), source.stream.clone()),
                fields: source.fields.clone(),
                input: sender.input,
                task: sender.task,
                targets: Vec::new(),
                failures: *failures,
                archive: SavedRows::archive(
                    batch.take(&run.iter().map(|it| it.row as u32).collect::<Vec<_>>()),
                ),
            }
        };
        tuples
            .chunk_by(|a, b| Arc::ptr_eq(&a.batch, &b.batch) && a.failures == b.failures)
            .map(save)
            .collect()
    }

    fn save_state(&mut self) -> Step<Option<StateDelta>> {
        let Some(state) = self.bolt.state() else { return Ok(None) };
        let (started, mut bytes) = (Instant::now(), Vec::new());
        let everything = state.is_changed() && self.layers.lock().wants_rewrite();
        let changed = state.save(everything, &mut bytes);
        let changed =
            changed.map_err(|cause| self.identity.failure(format!("its state cannot be saved: {cause}")))?;
        Ok(Some(StateDelta { bytes, changed, layers: self.layers.clone(), cost: started.elapsed() }))
    }

    /// Runs `flush`, `finish` or `prepare`, whose failure is fatal.
    fn essential(
        &mut self,
        env: &mut Env,
        method: impl FnOnce(&mut dyn Bolt, &mut Output<'_>) -> Result,
    ) -> Step {
        let result = self.call(Call::Final, env, method)?;
        result.map_err(|error| self.identity.halt(&error))?;
        self.dispatch(None, env)
    }

    /// Runs `tick` or `on_wake`, whose failure is only logged.
    fn incidental(
        &mut self,
        name: &str,
        env: &mut Env,
        method: impl FnOnce(&mut dyn Bolt, &mut Output<'_>) -> Result,
    ) -> Step {
        if let Err(error) = self.call(Call::At(self.present()), env, method)? {
            tracing::warn!("`{name}` of `{}` failed, and was undone: {error}", self.identity.node().name());
        }
        self.dispatch(None, env)
    }

    pub fn tick(&mut self, env: &mut Env) -> Step {
        self.incidental("tick", env, |bolt, out| bolt.tick(out))
    }

    pub fn state(&mut self) -> Option<&mut dyn Managed> {
        self.bolt.state()
    }

    fn flush(&mut self, env: &mut Env) -> Step {
        if self.flush_due.take().is_some() {
            self.essential(env, |bolt, out| bolt.flush(out))?;
        }
        self.settle(env)
    }

    fn fire(&mut self, time: i64, key: &Key, env: &mut Env) -> Step {
        let (mut outages, mut failures) = (0, 0);
        let call = Call::At(time.saturating_sub(1));
        while let Err(error) = self.call(call, env, |bolt, out| bolt.on_timer(key, time, out))? {
            match error.kind() {
                ErrorKind::Outage => outages += 1,
                ErrorKind::Failed if failures < env.options().max_retries => failures += 1,
                _ => {
                    let record = Value::List(key.values().map(|value| value.to_value()).collect());
                    let cause =
                        format!("the timer of this key for {} failed: {error}", Timestamp::from_millis(time));
                    self.emits.push_error(record, &cause, None, 0, Some(time));
                    break;
                }
            }
            env.sleep(back_off(outages + failures))?;
        }
        if self.emits.size() >= TIMER_BATCH_BYTES { self.dispatch(None, env) } else { Ok(()) }
    }

    /// Moves the watermark as far as unfinished tuples allow, and fires the timers that it passes.
    fn catch_up(&mut self, env: &mut Env) -> Step {
        if !self.identity.node().carries_time {
            return Ok(());
        }
        let held_back = self.holds.earliest_time();
        self.watermark = self.watermark.max(self.offered.time.min(held_back.unwrap_or(i64::MAX)));
        while let Some((time, key)) = self.bolt.state().and_then(|state| state.pop_timer(self.watermark)) {
            self.fire(time, &key, env)?;
        }
        self.dispatch(None, env)?;
        self.outlet.advance(
            Watermark { time: self.watermark, is_idle: self.offered.is_idle && held_back.is_none() },
            env,
        )
    }

    fn fire_last_timers(&mut self, env: &mut Env) -> Step {
        let pop_all = |bolt: &mut dyn Bolt| {
            std::iter::from_fn(|| bolt.state()?.pop_timer(i64::MAX)).collect::<Vec<_>>()
        };
        self.is_ending = true;
        if self.identity.node().declared.timers_only_free_state {
            return Ok(());
        }
        let timers = pop_all(&mut *self.bolt);
        timers.iter().try_for_each(|(time, key)| self.fire(*time, key, env))?;
        let set_meanwhile = pop_all(&mut *self.bolt);
        // If the input grows and the run is resumed, the event-time windows that closed here stay closed.
        let has_windows = self.identity.node().streams().any(|stream| stream.name == LATE_STREAM);
        if has_windows && self.identity.plan.nodes.iter().any(|node| node.def.event_time.is_some()) {
            self.watermark = timers
                .iter()
                .chain(&set_meanwhile)
                .fold(self.watermark, |latest, (time, _)| latest.max(*time));
        }
        self.dispatch(None, env)
    }

    /// Works without input until at most `most` tuples are unfinished.
    fn drain_to(&mut self, most: usize, env: &mut Env) -> Step {
        while self.holds.len() > most {
            let waits = env.waits;
            let deadline = self.service(env)?;
            let before = self.holds.len();
            self.flush(env)?;
            if self.holds.len() > most && self.holds.len() == before {
                env.wait_again(sooner(deadline, self.holds.next_retry()), waits)?;
            }
        }
        Ok(())
    }

    /// Works without input until the bolt takes more, and tells how much.
    fn wait_for_room(&mut self, env: &mut Env) -> Step<usize> {
        while self.bolt.room() == 0 {
            let deadline = self.service(env)?;
            if self.bolt.room() == 0 {
                env.wait(deadline)?;
            }
        }
        Ok(self.bolt.room())
    }

    /// The held tuple that is the next to time out, and when.
    fn next_expiry(&self, timeout: Duration) -> Option<(HeldId, Instant)> {
        let oldest = self.holds.oldest_held().filter(|_| !self.identity.node().declared.times_own_holds);
        oldest.map(|(id, since)| (id, since + timeout))
    }

    /// New input after the end means new totals, which a bolt with state would add to the old ones.
    fn check_totals_can_change(&self) -> Step {
        let plan = &self.identity.plan;
        let mut downstream = vec![self.identity.node];
        for (at, node) in plan.nodes.iter().enumerate().filter(|(_, node)| node.name() != DEAD_LETTERS) {
            if plan.edges.iter().any(|edge| edge.to == at && downstream.contains(&edge.from)) {
                if node.kind == NodeKind::KeyedBolt {
                    return Err(self.identity.failure(format!(
"the input has grown since it gave its totals to `{}`, which would count them twice; start afresh",
node.name()
)));
                }
                downstream.push(at);
            }
        }
        Ok(())
    }

    fn note_changes(&mut self, env: &mut Env) {
        if env.hub.is_checkpointed() && self.bolt.state().is_some_and(|state| state.is_changed()) {
            env.changed(Urgency::Routine);
        }
    }
}

impl Task for BoltTask {
    fn open(&mut self, env: &mut Env) -> Step {
        self.outlet.open(env)?;
        let node = self.identity.node();
        if let Some(state) = self.bolt.state() {
            state.attach(groups_of_task(self.identity.index, node.parallelism), node.declared.uses_time);
        }
        if let Some(restored) = Identity::restored(env) {
            self.restore(&restored).map_err(|cause| self.identity.failure(cause))?;
        }
        let (context, mut outages) = (self.identity.context(env), 0);
        while !self.identity.is_open {
            let result = self.call(Call::At(self.present()), env, |bolt, out| bolt.prepare(&context, out))?;
            self.identity.is_open = result.is_ok();
            if let Err(error) = result {
                outages += 1;
                self.wait_out(&error, outages, env)?;
            }
        }
        self.identity.note_outage(None);
        self.tick_due = self.identity.node().def.tick.map(|period| Instant::now() + period);
        self.dispatch(None, env)
    }

    fn receive(&mut self, batch: &Batch, sender: Sender, env: &mut Env) -> Step {
        self.has_finished = false;
        if self.has_emitted_totals {
            self.check_totals_can_change()?;
        }
        let mut start = 0;
        while start < batch.len() {
            self.drain_to(MOST_UNFINISHED, env)?;
            let len = self.wait_for_room(env)?.min(self.pace.rows()).min(batch.len() - start);
            self.execute(batch.slice(start, len), sender, 0, env)?;
            start += len;
            env.check()?;
        }
        Ok(())
    }

    fn advance(&mut self, watermark: Watermark, env: &mut Env) -> Step {
        self.offered = watermark;
        self.catch_up(env)
    }

    fn service(&mut self, env: &mut Env) -> Step<Option<Instant>> {
        if self.is_ending {
            return self.outlet.service(env);
        }
        let (now, timeout) = (Instant::now(), env.options().message_timeout);
        if self.identity.waker.take() {
            self.incidental("on_wake", env, |bolt, out| bolt.on_wake(out))?;
        }
        if let Some((due, period)) =
            self.tick_due.zip(self.identity.node().def.tick).filter(|(due, _)| *due <= now)
        {
            // Ticks that were missed are not made up for.
            self.tick_due = Some(if due + period > now { due + period } else { now + period });
            self.tick(env)?;
        }
        // With checkpoints, a change of state brings a barrier, which flushes.
        let awaits_barrier =
            env.hub.is_checkpointed() && self.bolt.state().is_some_and(|state| state.is_changed());
        if !awaits_barrier && self.flush_due.is_some_and(|due| due <= now) {
            self.flush(env)?;
        }
        self.settle(env)?;
        while let Some((id, _)) = self.next_expiry(timeout).filter(|(_, due)| *due <= now) {
            let cause = format!(
                "it was held for longer than `message_timeout` ({})",
                humantime::format_duration(timeout)
            );
            self.conclude(vec![(id, Err(Error::fail(cause)))], env)?;
        }
        while let Some(tuple) = self.holds.pop_retry(now) {
            self.execute(tuple.alone(), tuple.sender, tuple.failures, env)?;
            env.changed(Urgency::Routine);
        }
        self.catch_up(env)?;
        self.note_changes(env);
        let expiry = self.next_expiry(timeout).map(|(_, due)| due);
        let own =
            [self.tick_due, self.flush_due.filter(|_| !awaits_barrier), expiry, self.holds.next_retry()];
        let deadline = own.into_iter().fold(self.outlet.service(env)?, sooner);
        // A task further down the chain may have waited meanwhile, and used up this one's wake-up.
        Ok(if self.identity.waker.is_woken() { Some(now) } else { deadline })
    }

    fn barrier(&mut self, checkpoint: u64, taken: &mut Vec<Taken>, env: &mut Env) -> Step {
        self.flush(env)?;
        let state = self.save_state()?;
        let snapshot = TaskSnapshot {
            shape: state.as_ref().map(|_| self.identity.node().state_shape()),
            watermark: Some(self.watermark),
            has_ended: self.has_finished,
            has_emitted_totals: self.has_emitted_totals,
            rows: self.save_unfinished(),
            ..self.identity.snapshot()
        };
        taken.push(Taken { snapshot, state });
        self.outlet.barrier(checkpoint, taken, env)
    }

    fn commit(&mut self, checkpoint: u64, env: &mut Env) -> Step {
        self.outlet.commit(checkpoint, env)
    }

    fn end(&mut self, is_fresh: bool, env: &mut Env) -> Step {
        self.drain_to(0, env)?;
        self.flush(env)?;
        self.fire_last_timers(env)?;
        let is_fresh = is_fresh || !self.has_finished;
        if is_fresh {
            let before = self.identity.meter.lock().counts.emitted;
            self.essential(env, |bolt, out| bolt.finish(out))?;
            let has_emitted = self.identity.meter.lock().counts.emitted > before;
            self.has_emitted_totals |= has_emitted && self.identity.node().kind == NodeKind::KeyedBolt;
        }
        self.has_finished = true;
        self.note_changes(env);
        self.outlet.end(is_fresh, env)
    }

    fn close(self: Box<Self>, survivors: &mut Survivors) {
        let node = self.identity.node();
        // A combiner's partial results belong to the attempt, and a bolt that has finished cannot go on.
        let can_survive = node.kind == NodeKind::Bolt && node.stage == Stage::Whole && !self.is_ending;
        self.identity.leave(Instance::Bolt(self.bolt), can_survive, survivors);
        self.outlet.close(survivors);
    }
}
