//! A sink's task: drives its [`Outbox`], and waits out its failures.

use std::time::Instant;

use super::{Identity, Outbox, Outlet, Sender, Survivors, Task};
use crate::component::{AnySink, Instance};
use crate::engine::checkpoint::{Taken, TaskSnapshot};
use crate::engine::env::{Env, Step};
use crate::engine::flow::Watermark;
use crate::engine::notes::Urgency;
use crate::tuple::Batch;

/// Past this much staged output, a checkpoint is overdue.
const BUDGET_BYTES: usize = 16 << 20;

pub struct SinkTask {
    identity: Identity,
    outbox: Outbox,
    /// Only `errors`, which carries barriers and the end to its subscriber.
    outlet: Outlet,
    /// Without checkpoints, parcels are numbered by this.
    writes: u64,
}

impl SinkTask {
    pub fn new(identity: Identity, sink: Box<dyn AnySink>, outlet: Outlet, env: &Env) -> Self {
        let outbox = Outbox::new(sink, identity.node().sources.clone(), env.hub.run, identity.index);
        Self { identity, outbox, outlet, writes: 0 }
    }

    fn publish(&mut self, committed: u64, env: &mut Env) -> Step {
        if self.identity.persist(env, env.options().max_retries, || self.outbox.publish(committed))? {
            // The next checkpoint lets go of the parcel.
            env.changed(Urgency::Routine);
        }
        Ok(())
    }

    fn seal(&mut self, sequence: u64, env: &mut Env) -> Step {
        self.publish(sequence - 1, env)?;
        self.identity.persist(env, 0, || self.outbox.seal(sequence))
    }
}

impl Task for SinkTask {
    fn open(&mut self, env: &mut Env) -> Step {
        self.outlet.open(env)?;
        let context = self.identity.context(env);
        self.identity.persist(env, 0, || self.outbox.sink.open(&context))?;
        self.identity.is_open = true;
        let restored = Identity::restored(env);
        let inherited =
            restored.iter().flat_map(|it| it.inherited(self.identity.node(), self.identity.index));
        for (id, parcel) in inherited.filter_map(|task| task.parcel.as_ref()) {
            self.identity.persist(env, env.options().max_retries, || self.outbox.republish(id, parcel))?;
            env.changed(Urgency::Routine);
        }
        Ok(())
    }

    fn receive(&mut self, batch: &Batch, sender: Sender, env: &mut Env) -> Step {
        let staged = self.outbox.stage(sender, batch);
        env.changed(if staged > BUDGET_BYTES { Urgency::Overdue } else { Urgency::Routine });
        if !env.hub.is_checkpointed() {
            self.writes += 1;
            self.seal(self.writes, env)?;
            self.publish(self.writes, env)?;
        }
        self.identity.debug(|log| log(format_args!("ack {} tuples", batch.len())));
        self.identity.acked(batch.len())
    }

    fn advance(&mut self, watermark: Watermark, env: &mut Env) -> Step {
        self.outlet.advance(watermark, env)
    }

    fn service(&mut self, env: &mut Env) -> Step<Option<Instant>> {
        self.outlet.service(env)
    }

    fn barrier(&mut self, checkpoint: u64, taken: &mut Vec<Taken>, env: &mut Env) -> Step {
        self.seal(checkpoint, env)?;
        let parcel = self.identity.persist(env, 0, || self.outbox.unpublished())?;
        taken.push(Taken { snapshot: TaskSnapshot { parcel, ..self.identity.snapshot() }, state: None });
        self.outlet.barrier(checkpoint, taken, env)
    }

    fn commit(&mut self, checkpoint: u64, env: &mut Env) -> Step {
        self.publish(checkpoint, env)?;
        self.outlet.commit(checkpoint, env)
    }

    fn end(&mut self, is_fresh: bool, env: &mut Env) -> Step {
        self.outlet.end(is_fresh, env)
    }

    fn close(self: Box<Self>, survivors: &mut Survivors) {
        self.identity.leave(Instance::Sink(self.outbox.sink), false, survivors);
        self.outlet.close(survivors);
    }
}
