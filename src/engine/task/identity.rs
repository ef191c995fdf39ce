//! What every task has, spout or bolt: its place in the plan, its meter, and its way of reporting failures.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::{Survivor, Survivors, TaskWaker};
use crate::component::{self, Context, Error, ErrorKind, Instance, MessageId, Stage, TaskId};
use crate::engine::checkpoint::{Restored, TaskSnapshot};
use crate::engine::counters::{Counts, Meter};
use crate::engine::env::{Env, Halt, Step, back_off, guarded};
use crate::engine::flow::Channel;
use crate::topology::{Node, Plan};

/// What an executor's tasks are built from.
pub struct Seat<'a> {
    pub env: &'a Env,
    pub index: usize,
    /// By edge, the channels to the tasks that it can reach.
    pub channels: HashMap<usize, Vec<Arc<Channel>>>,
    pub survivors: Survivors,
}

#[derive(Clone)]
pub struct Identity {
    pub plan: Arc<Plan>,
    pub node: usize,
    pub index: usize,
    pub meter: Arc<Meter>,
    pub waker: Arc<TaskWaker>,
    /// Whether the component has been opened, in this attempt or an earlier one.
    pub is_open: bool,
    /// A surviving spout's emits that the rollback has failed.
    pub unsettled: Vec<MessageId>,
}

impl Identity {
    pub fn take_seat(node: usize, seat: &mut Seat<'_>) -> Step<(Self, Instance)> {
        let (hub, index) = (&seat.env.hub, seat.index);
        let (plan, meter) = (hub.plan.clone(), hub.meters[&(node, index)].clone());
        let mut identity =
            Self { plan, node, index, meter, waker: Arc::default(), is_open: false, unsettled: Vec::new() };
        let instance = match seat.survivors.remove(node, index) {
            Some(Survivor { instance, waker, unsettled }) => {
                identity = Self { waker, unsettled, is_open: true, ..identity };
                instance
            }
            None => hub.plan.instantiate(node).map_err(|cause| identity.failure(cause))?,
        };
        identity.waker.move_to(&seat.env.signal);
        Ok((identity, instance))
    }

    pub fn node(&self) -> &Node {
        &self.plan.nodes[self.node]
    }

    pub fn task_id(&self) -> TaskId {
        self.node().first_task + self.index as TaskId
    }

    pub fn restored(env: &Env) -> Option<Arc<Restored>> {
        env.hub.restored.lock().clone()
    }

    pub fn context(&self, env: &Env) -> Context {
        Context {
            topology: self.plan.info.clone(),
            component: self.node().component,
            index: self.index,
            parallelism: self.node().parallelism,
            run: env.hub.run,
            workers: env.hub.workers,
            is_checkpointed: env.hub.is_checkpointed(),
            positions: Self::restored(env)
                .map(|restored| restored.positions(self.node()))
                .unwrap_or_default(),
            waker: self.waker.clone().into(),
            services: env.hub.services.clone(),
        }
    }

    pub fn count(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut self.meter.lock().counts);
    }

    /// The part of a snapshot that all tasks have.
    pub fn snapshot(&self) -> TaskSnapshot {
        TaskSnapshot {
            component: self.node().name().to_owned(),
            is_combiner: self.node().stage == Stage::Combine,
            index: self.index,
            counts: self.meter.lock().counts,
            ..TaskSnapshot::default()
        }
    }

    /// Logs what a task did, if the topology has `debug` on.
    pub fn debug(&self, what: impl FnOnce(&mut dyn FnMut(fmt::Arguments<'_>))) {
        if self.plan.info.debug {
            what(
                &mut |line| tracing::info!(target: "streamd::debug", "{}/{} {line}", self.node().name(), self.index),
            );
        }
    }

    pub fn failure(&self, cause: impl fmt::Display) -> Halt {
        let node = self.node();
        Halt::Failed(match node.is_implicit() && node.stage != Stage::Combine {
            true => format!("dead letters: {cause}"),
            false => format!("{} `{}`: {cause}", node.def.role.table().trim_end_matches('s'), node.name()),
        })
    }

    /// What an error means when nothing more can be done about it.
    pub fn halt(&self, error: &Error) -> Halt {
        if error.kind() == ErrorKind::Closed { Halt::Closed } else { self.failure(error) }
    }

    /// Shows an outage in the status, or clears it.
    pub fn note_outage(&self, outage: Option<&Error>) {
        let outage = outage.map(Error::to_string);
        let mut status = self.meter.lock();
        if status.outage != outage {
            match &outage {
                Some(cause) => tracing::warn!("`{}` is waiting out an outage: {cause}", self.node().name()),
                None => tracing::info!("`{}` is working again", self.node().name()),
            }
            status.outage = outage;
        }
    }

    /// Runs user code as [`guarded`] does, and lets the status tell if it is stuck.
    pub fn watch<T>(&self, call: impl FnOnce() -> component::Result<T>) -> component::Result<T> {
        self.meter.lock().call_started = Some(Instant::now());
        let result = guarded(call);
        self.meter.lock().call_started = None;
        result
    }

    /// Repeats a call until it works: for ever during an outage, and `retries` times if it fails.
    pub fn persist<T>(
        &self,
        env: &mut Env,
        retries: u32,
        mut call: impl FnMut() -> component::Result<T>,
    ) -> Step<T> {
        let (mut outages, mut failures) = (0, 0);
        loop {
            match self.watch(&mut call) {
                Ok(value) => {
                    self.note_outage(None);
                    return Ok(value);
                }
                Err(error) if error.kind() == ErrorKind::Outage => {
                    self.note_outage(Some(&error));
                    outages += 1;
                }
                Err(error) if error.kind() == ErrorKind::Failed && failures < retries => failures += 1,
                Err(error) => return Err(self.halt(&error)),
            }
            env.sleep(back_off(outages + failures))?;
        }
    }

    /// Counts inputs as done. The dead letters' sink also watches their limit.
    pub fn acked(&self, rows: usize) -> Step {
        let node = self.node();
        if node.stage == Stage::Merge {
            // Its inputs are partial results; the combiner has counted the tuples.
            return Ok(());
        }
        let (mut status, limit) = (self.meter.lock(), self.plan.topology.options.max_dead_letters);
        status.counts.acked += rows as u64;
        if self.node + 1 == self.plan.nodes.len() && status.counts.acked > limit {
            return Err(self
                .failure(format!("there are over {limit}; mend their cause, or raise `max_dead_letters`")));
        }
        Ok(())
    }

    /// Closes the component, or keeps it for the next attempt.
    pub fn leave(self, instance: Instance, can_survive: bool, survivors: &mut Survivors) {
        if self.is_open && can_survive {
            survivors.insert(
                self.node,
                self.index,
                Survivor { instance, waker: self.waker, unsettled: self.unsettled },
            );
        } else if self.is_open {
            Survivors::close(instance);
        }
    }
}
