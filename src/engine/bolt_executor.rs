//! The loop of an executor whose chain starts with a bolt or sink: reads its channels in turn.

use std::sync::Arc;

use super::env::{Env, Step};
use super::flow::{Aligner, Channel, Message, Pace};
use super::notes::{Mail, Order, Report};
use super::task::{Sender, Task};
use crate::tuple::Batch;

/// Small batches that have queued up are joined, up to this many tuples and bytes.
const JOINED_ROWS: usize = 1024;
const JOINED_BYTES: usize = 128 << 10;

pub struct Inlet {
    pub channel: Arc<Channel>,
    pub sender: Sender,
}

pub struct BoltExecutor<'a> {
    head: &'a mut dyn Task,
    inlets: Vec<Inlet>,
    aligner: Aligner,
    turn: usize,
    pace: Pace,
}

impl<'a> BoltExecutor<'a> {
    pub fn new(head: &'a mut dyn Task, inlets: Vec<Inlet>) -> Self {
        Self { head, aligner: Aligner::new(inlets.len()), inlets, turn: 0, pace: Pace::default() }
    }

    pub fn run(&mut self, env: &mut Env) -> Step {
        loop {
            for mail in env.take_mail() {
                match mail {
                    Mail::Order(Order::Commit(checkpoint)) => self.head.commit(checkpoint, env)?,
                    Mail::Order(Order::Shutdown { .. }) => return Ok(()),
                    _ => {}
                }
            }
            let deadline = self.head.service(env)?;
            env.send_acks();
            match self.next_message() {
                Some((inlet, message)) => self.handle(inlet, message, env)?,
                None => env.rest(deadline)?,
            }
            env.check()?;
        }
    }

    fn next_message(&mut self) -> Option<(usize, Message)> {
        let count = self.inlets.len();
        let open =
            (0..count).map(|offset| (self.turn + offset) % count).filter(|&at| !self.aligner.is_blocked(at));
        let found = open.into_iter().find_map(|at| Some((at, self.inlets[at].channel.pop_if(|_| true)?)))?;
        self.turn = found.0 + 1;
        Some(found)
    }

    fn handle(&mut self, inlet: usize, message: Message, env: &mut Env) -> Step {
        match message {
            Message::Data { batch, seed } => self.process(inlet, batch, seed, env),
            Message::Watermark(watermark) => {
                self.aligner.advance(inlet, watermark);
                self.head.advance(self.aligner.watermark(), env)
            }
            Message::Barrier(checkpoint) => {
                if self.aligner.barrier(inlet) {
                    let mut taken = Vec::new();
                    self.head.barrier(checkpoint, &mut taken, env)?;
                    env.passed_barrier(checkpoint, taken);
                }
                Ok(())
            }
            Message::End { is_fresh } => {
                let Some(is_fresh) = self.aligner.end(inlet, is_fresh) else {
                    return self.head.advance(self.aligner.watermark(), env);
                };
                self.head.end(is_fresh, env)?;
                env.hub.report(Report::Ended { executor: env.executor });
                Ok(())
            }
        }
    }

    fn process(&mut self, inlet: usize, first: Batch, seed: u64, env: &mut Env) -> Step {
        let Inlet { channel, sender } = &self.inlets[inlet];
        let (mut rows, mut bytes, mut batches, mut watermark) =
            (first.len(), first.size(), vec![first], None);
        // A sender's seeds run on from batch to batch, so the first one serves for the joined batch. A watermark
        // may wait for data behind it, but never overtakes any.
        while let Some(message) = channel.pop_if(|next| match next {
            Message::Data { batch, .. } => {
                let fits = rows + batch.len() <= JOINED_ROWS.min(self.pace.rows()) && bytes < JOINED_BYTES;
                fits && batch.is_like(&batches[0])
            }
            Message::Watermark(_) => true,
            _ => false,
        }) {
            match message {
                Message::Data { batch, .. } => {
                    (rows, bytes) = (rows + batch.len(), bytes + batch.size());
                    batches.push(batch);
                }
                other => watermark = Some(other),
            }
        }
        let (batch, mut start) = (Batch::concat(&batches), 0);
        while start < rows {
            let len = self.pace.rows().min(rows - start);
            self.pace
                .record(len, env.timed(|env| self.head.receive(&batch.slice(start, len), *sender, env))?);
            if let Some(roots) = &batch.lineage.roots {
                let edges = roots.start(start)..roots.start(start + len);
                env.ledger.toggle_edges(&roots.all[edges.clone()], seed.wrapping_add(edges.start as u64));
                env.send_acks();
            }
            channel.finished(len, self.pace.rows());
            start += len;
        }
        watermark.map_or(Ok(()), |watermark| self.handle(inlet, watermark, env))
    }
}
