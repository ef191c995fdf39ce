//! The loop that calls a spout: for tuples while there is room, and with verdicts and orders as they come.

use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::Mutex;

use super::feed::Feed;
use super::rescue::Rescue;
use crate::component::{Error, ErrorKind, Instance, Next, Result, Spout, SpoutOutput};
use crate::engine::env::{Env, STACK_BYTES, Step, back_off, guarded, sooner};
use crate::engine::notes::{Order, Report, Urgency};
use crate::engine::task::{Identity, Outlet, Survivors};

/// The pause after a call that asked for more and did nothing.
const EMPTY_PAUSE: Duration = Duration::from_millis(1);

/// Runs a spout and its chain until shutdown. `opened` is called once they are all ready.
pub fn run_spout(
    (identity, spout, outlet): (Identity, Box<dyn Spout>, Outlet),
    env: Env,
    is_wanted: bool,
    opened: impl FnOnce(),
    survivors: &mut Survivors,
) -> Step {
    let out = SpoutOutput::new(identity.node().name(), &identity.node().outputs);
    let (feed, rescue) = (Mutex::new(Feed::new(identity.clone(), outlet, env, &out)?), Rescue::default());
    let mut executor = SpoutExecutor {
        identity,
        spout,
        out,
        feed: &feed,
        rescue: &rescue,
        phase: Phase::Running,
        is_wanted,
        is_active: false,
        is_throttled: false,
        stopping_since: None,
        due: Due::At(Instant::now()),
        failures: 0,
        outages: 0,
    };
    let result = thread::scope(|scope| {
        let rescuer = thread::Builder::new()
            .name("rescue".to_owned())
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || rescue.run(&feed));
        rescuer.map_err(|error| executor.identity.failure(error))?;
        let result = guarded(|| Ok(executor.open().map(|()| opened()).and_then(|()| executor.run())));
        rescue.stop();
        result.unwrap_or_else(|bug| Err(executor.identity.failure(bug)))
    });
    let SpoutExecutor { mut identity, spout, phase, .. } = executor;
    let outlet;
    (outlet, identity.unsettled) = feed.into_inner().dismantle();
    let can_survive = !identity.node().declared.is_rewindable && phase == Phase::Running;
    identity.leave(Instance::Spout(spout), can_survive, survivors);
    outlet.close(survivors);
    result
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    /// No more tuples are asked for, and open trees are waited for.
    Stopping {
        can_resume: bool,
    },
    /// Only barriers pass.
    Stopped,
}

/// When to ask for tuples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Due {
    At(Instant),
    WhenWoken,
    Never,
}

struct SpoutExecutor<'a> {
    identity: Identity,
    spout: Box<dyn Spout>,
    out: SpoutOutput,
    feed: &'a Mutex<Feed>,
    rescue: &'a Rescue,
    phase: Phase,
    /// Whether the topology is active, and whether the spout has been told so.
    is_wanted: bool,
    is_active: bool,
    is_throttled: bool,
    /// When a stop was ordered.
    stopping_since: Option<Instant>,
    due: Due,
    failures: u32,
    outages: u32,
}

impl SpoutExecutor<'_> {
    fn open(&mut self) -> Step {
        let Feed { outlet, env, .. } = &mut *self.feed.lock();
        outlet.open(env)?;
        if !self.identity.is_open {
            let context = self.identity.context(env);
            self.identity.persist(env, 0, || self.spout.open(&context))?;
            self.identity.is_open = true;
        }
        Ok(())
    }

    fn run(&mut self) -> Step {
        loop {
            let deadline = self.feed.lock().service()?;
            let mut is_busy = self.pass_on_verdicts()?;
            while let Some(order) = { self.feed.lock().orders.pop_front() } {
                if !self.obey(order)? {
                    return Ok(());
                }
                is_busy = true;
            }
            is_busy |= self.set_active(self.is_wanted && self.phase == Phase::Running)?;
            if self.identity.waker.take() && self.due != Due::Never {
                self.due = Due::At(Instant::now());
            }
            let room = {
                let feed = self.feed.lock();
                let is_free = self.is_active && !self.is_throttled && feed.pending.room() > 0;
                is_free.then(|| feed.room())
            };
            match (room, self.due) {
                (Some(room), Due::At(due)) if due <= Instant::now() => self.ask(room)?,
                _ if is_busy || self.wind_down()? => {}
                (Some(_), Due::At(due)) => self.rest(sooner(deadline, Some(due)), true)?,
                (room, _) => self.rest(deadline, room.is_some())?,
            }
        }
    }

    fn rest(&mut self, deadline: Option<Instant>, is_quiet: bool) -> Step {
        let mut feed = self.feed.lock();
        if !is_quiet {
            feed.clock.set_quiet(false, Instant::now());
        }
        if (feed.pending.awaits_barrier() || self.out.awaits_checkpoint) && feed.pending.is_drained() {
            feed.env.changed(Urgency::Awaited);
        }
        // The rescuer may have taken mail while the spout was being called.
        if feed.has_news() { Ok(()) } else { feed.env.rest(deadline) }
    }

    /// Calls the spout, and sends what it emitted. Fatal errors halt, and others are returned.
    fn call<T>(
        &mut self,
        method: impl FnOnce(&mut dyn Spout, &mut SpoutOutput) -> Result<T>,
    ) -> Step<(Result<T>, bool)> {
        let result = self.rescue.watching(|| guarded(|| method(&mut *self.spout, &mut self.out)));
        let mut feed = self.feed.lock();
        self.rescue.check()?;
        let has_rows = feed.pump()?;
        feed.env.check()?;
        match result {
            Err(error) if matches!(error.kind(), ErrorKind::Fatal | ErrorKind::Closed) => {
                Err(self.identity.halt(&error))
            }
            result => Ok((result, has_rows)),
        }
    }

    /// Makes a call that is not repeated if it fails.
    fn notify(
        &mut self,
        name: &str,
        method: impl FnOnce(&mut dyn Spout, &mut SpoutOutput) -> Result,
    ) -> Step {
        if let (Err(error), _) = self.call(method)? {
            tracing::warn!("`{name}` of `{}` failed: {error}", self.identity.node().name());
        }
        Ok(())
    }

    fn ask(&mut self, room: usize) -> Step {
        (self.out.emitted, self.out.room) = (0, room);
        let (result, has_rows) = self.call(|spout, out| spout.fill(out))?;
        let (now, has_worked) = (Instant::now(), self.out.emitted > 0);
        self.identity.meter.lock().progress = self.out.progress;
        let waits = matches!(result, Ok(Next::Idle | Next::After(_))) || result.is_ok() && !has_worked;
        let mut feed = self.feed.lock();
        if has_rows {
            feed.clock.set_quiet(false, now);
        }
        feed.clock.set_quiet(waits, now);
        drop(feed);
        self.due = match result {
            Ok(Next::More) if has_worked => Due::At(now),
            Ok(Next::More) => Due::At(now + EMPTY_PAUSE),
            Ok(Next::After(pause)) => now.checked_add(pause).map_or(Due::WhenWoken, Due::At),
            Ok(Next::Idle) => Due::WhenWoken,
            Ok(Next::Done) => Due::Never,
            Err(error) => return self.try_later(&error, now),
        };
        if mem::take(&mut self.outages) > 0 {
            self.identity.note_outage(None);
        }
        self.failures = 0;
        Ok(())
    }

    fn try_later(&mut self, error: &Error, now: Instant) -> Step {
        if error.kind() == ErrorKind::Outage {
            self.identity.note_outage(Some(error));
            self.outages += 1;
        } else if self.failures < self.identity.plan.topology.options.max_retries {
            tracing::warn!("`{}` failed, and will be asked again: {error}", self.identity.node().name());
            self.failures += 1;
        } else {
            return Err(self.identity.halt(error));
        }
        self.due = Due::At(now + back_off(self.outages + self.failures));
        Ok(())
    }

    /// Tells whether there were any.
    fn pass_on_verdicts(&mut self) -> Step<bool> {
        let (acked, mut failed) = {
            let verdicts = &mut self.feed.lock().pending.verdicts;
            (mem::take(&mut verdicts.acked), mem::take(&mut verdicts.failed))
        };
        // A spout that emits again whatever fails would keep a stop waiting for ever on a tuple that never works.
        let patience = self.identity.plan.topology.options.message_timeout;
        let is_overdue = !failed.is_empty() && self.stopping_since.is_some_and(|it| it.elapsed() > patience);
        if is_overdue && !self.identity.node().declared.is_rewindable {
            let name = self.identity.node().name();
            tracing::warn!("`{name}` stops with {} of its tuples still failing", failed.len());
            failed.clear();
        }
        self.identity.debug(|log| {
            acked.iter().for_each(|id| log(format_args!("ack of message {id}")));
            failed.iter().for_each(|id| log(format_args!("fail of message {id}")));
        });
        let (mut acks, mut fails) = (acked.iter(), failed.iter());
        let mut result = Ok(());
        while result.is_ok() && acks.len() > 0 {
            result = self.notify("ack", |spout, out| spout.ack_all(&mut acks, out));
        }
        while result.is_ok() && fails.len() > 0 {
            result = self.notify("fail", |spout, out| fails.try_for_each(|&id| spout.fail(id, out)));
        }
        if result.is_err() {
            // If the spout survives, the next attempt owes it these.
            self.feed.lock().pending.verdicts.failed.extend(acks.chain(fails));
        }
        if !failed.is_empty() || !acked.is_empty() && self.due != Due::Never {
            self.due = Due::At(Instant::now());
        }
        result.map(|()| !acked.is_empty() || !failed.is_empty())
    }

    /// False when it is time to exit.
    fn obey(&mut self, order: Order) -> Step<bool> {
        let is_rewindable = self.identity.node().declared.is_rewindable;
        match order {
            Order::Barrier(checkpoint) => {
                // A tree that failed is no longer saved, so the spout must know before it gives its position.
                while self.pass_on_verdicts()? {}
                self.out.awaits_checkpoint = false;
                let mut feed = self.feed.lock();
                let position = || self.identity.persist(&mut feed.env, 0, || self.spout.position());
                let position = is_rewindable.then(position).transpose()?;
                feed.barrier(checkpoint, position)?;
            }
            Order::Commit(checkpoint) => {
                let mut feed = self.feed.lock();
                let Feed { outlet, env, pending, .. } = &mut *feed;
                outlet.commit(checkpoint, env)?;
                pending.commit();
                drop(feed);
                if is_rewindable {
                    self.notify("committed", |spout, _| spout.committed())?;
                }
                self.pass_on_verdicts()?;
            }
            Order::Throttle(is_throttled) => self.is_throttled = is_throttled,
            Order::Activate(is_wanted) => self.is_wanted = is_wanted,
            Order::Stop { can_resume } if self.phase == Phase::Running => {
                self.phase = Phase::Stopping { can_resume };
                self.stopping_since = Some(Instant::now());
            }
            Order::Stop { .. } => {}
            Order::Shutdown { .. } => return Ok(false),
        }
        Ok(true)
    }

    /// Tells whether that was a change.
    fn set_active(&mut self, is_active: bool) -> Step<bool> {
        match (mem::replace(&mut self.is_active, is_active), is_active) {
            (false, true) => self.notify("activate", |spout, out| spout.activate(out))?,
            (true, false) => self.notify("deactivate", |spout, out| spout.deactivate(out))?,
            _ => return Ok(false),
        }
        self.identity.meter.lock().is_active = is_active;
        Ok(true)
    }

    /// Ends the input, or reports a stop as complete, once no tree is open. Tells whether it did anything.
    fn wind_down(&mut self) -> Step<bool> {
        let is_settled = |feed: &Feed| feed.pending.is_drained() && !feed.has_news();
        let ends_input = match self.phase {
            _ if !is_settled(&self.feed.lock()) => return Ok(false),
            Phase::Running if self.due == Due::Never => true,
            Phase::Stopping { can_resume } => !can_resume,
            Phase::Running | Phase::Stopped => return Ok(false),
        };
        if self.is_active {
            // It may emit once more, so the trees are looked at again.
            self.phase = Phase::Stopping { can_resume: !ends_input };
            return self.set_active(false);
        }
        self.phase = Phase::Stopped;
        let mut feed = self.feed.lock();
        let executor = feed.env.executor;
        if ends_input {
            feed.end()?;
            feed.env.hub.report(Report::Ended { executor });
        }
        feed.env.hub.report(Report::Drained { executor });
        Ok(true)
    }
}
