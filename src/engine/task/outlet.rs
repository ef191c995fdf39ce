//! A task's outgoing side: the tasks chained behind it, and the routers to all others.

use std::time::Instant;

use super::{Identity, Seat, Sender, Survivors, Task, build};
use crate::component::{Stage, TaskId, error_fields};
use crate::engine::checkpoint::Taken;
use crate::engine::env::{Env, Step, sooner};
use crate::engine::flow::{Message, Router, Watermark};
use crate::topology::Route;
use crate::tuple::{Batch, Column};

enum Target {
    Chained(Box<dyn Task>, Sender),
    Routed(Box<Router>),
}

struct Link {
    stream: usize,
    carries_time: bool,
    target: Target,
}

pub struct Outlet {
    identity: Identity,
    links: Vec<Link>,
    watermark: Watermark,
}

impl Outlet {
    pub fn new(identity: &Identity, seat: &mut Seat<'_>) -> Step<Self> {
        let (plan, mut links) = (&identity.plan, Vec::new());
        for (at, edge) in plan.edges.iter().enumerate().filter(|(_, edge)| edge.from == identity.node) {
            let target = if edge.route == Route::Chained {
                Target::Chained(build(edge.to, seat)?, Sender { input: edge.input, task: identity.task_id() })
            } else {
                let channels = seat.channels.remove(&at).expect("every routed edge is wired");
                let router =
                    Router::new(plan, edge, identity.index, channels).map_err(|it| identity.failure(it))?;
                Target::Routed(Box::new(router))
            };
            links.push(Link { stream: edge.stream, carries_time: plan.nodes[edge.to].carries_time, target });
        }
        // Other threads get their share before this one turns to its own.
        links.sort_by_key(|link| matches!(link.target, Target::Chained(..)));
        Ok(Self { identity: identity.clone(), links, watermark: Watermark::START })
    }

    /// Whether anything behind a stream uses event time.
    pub fn carries_time(&self, stream: usize) -> bool {
        self.links.iter().any(|link| link.stream == stream && link.carries_time)
    }

    /// Sends a batch, whose lineage is complete, to every subscriber.
    pub fn send(&mut self, stream: usize, batch: &Batch, targets: &[TaskId], env: &mut Env) -> Step {
        let is_errors = stream + 1 == self.identity.node().outputs.len();
        let discreet = is_errors.then(|| self.hide_secrets(batch));
        let batch = discreet.as_ref().unwrap_or(batch);
        self.account(stream, batch, env);
        for link in self.links.iter_mut().filter(|link| link.stream == stream && !batch.is_empty()) {
            let untimed = (!link.carries_time && batch.lineage.times.is_some()).then(|| {
                let mut untimed = batch.clone();
                untimed.lineage.times = None;
                untimed
            });
            let batch = untimed.as_ref().unwrap_or(batch);
            match &mut link.target {
                Target::Chained(task, sender) => task.receive(batch, *sender, env)?,
                Target::Routed(router) => router.send(batch, targets, env)?,
            }
        }
        Ok(())
    }

    /// Errors quote URLs and settings, and so the passwords in them.
    fn hide_secrets(&self, errors: &Batch) -> Batch {
        let (mut columns, secrets) = (errors.columns().to_vec(), &self.identity.plan.topology.secrets);
        let cause = &mut columns[error_fields().position("cause").expect("errors have a cause")];
        *cause = Column::String(cause.values().map(|cause| Some(secrets.hide(&cause.to_string()))).collect());
        let mut discreet = Batch::new(columns, errors.len());
        discreet.lineage = errors.lineage.clone();
        discreet
    }

    fn account(&self, stream: usize, batch: &Batch, env: &mut Env) {
        let (node, rows) = (self.identity.node(), batch.len() as u64);
        let (output, is_errors) = (&node.outputs[stream], stream + 1 == node.outputs.len());
        if is_errors && !output.is_subscribed {
            self.identity.count(|counts| counts.dead_letters += rows);
            batch.lineage.roots.iter().for_each(|roots| env.ledger.mark(&roots.all));
        } else if !is_errors && node.stage != Stage::Combine {
            self.identity.count(|counts| counts.emitted += rows);
        }
        self.identity.debug(|log| {
            for row in batch.rows() {
                log(format_args!("emit on {}: {}", output.stream.name, row.to_map(&output.stream.fields)));
            }
        });
    }

    fn chained(&mut self) -> impl Iterator<Item = &mut Box<dyn Task>> {
        self.links.iter_mut().filter_map(|link| match &mut link.target {
            Target::Chained(task, _) => Some(task),
            Target::Routed(_) => None,
        })
    }

    fn broadcast(&self, message: &Message) {
        for link in
            self.links.iter().filter(|link| link.carries_time || !matches!(message, Message::Watermark(_)))
        {
            if let Target::Routed(router) = &link.target {
                router.broadcast(message);
            }
        }
    }

    pub fn open(&mut self, env: &mut Env) -> Step {
        self.chained().try_for_each(|task| task.open(env))
    }

    /// Passes on a watermark, if it is news.
    pub fn advance(&mut self, watermark: Watermark, env: &mut Env) -> Step {
        let watermark = Watermark { time: watermark.time.max(self.watermark.time), ..watermark };
        if std::mem::replace(&mut self.watermark, watermark) == watermark {
            return Ok(());
        }
        self.broadcast(&Message::Watermark(watermark));
        self.chained().try_for_each(|task| task.advance(watermark, env))
    }

    pub fn service(&mut self, env: &mut Env) -> Step<Option<Instant>> {
        self.chained().try_fold(None, |deadline, task| Ok(sooner(deadline, task.service(env)?)))
    }

    pub fn barrier(&mut self, checkpoint: u64, taken: &mut Vec<Taken>, env: &mut Env) -> Step {
        self.broadcast(&Message::Barrier(checkpoint));
        self.chained().try_for_each(|task| task.barrier(checkpoint, taken, env))
    }

    pub fn commit(&mut self, checkpoint: u64, env: &mut Env) -> Step {
        self.chained().try_for_each(|task| task.commit(checkpoint, env))
    }

    pub fn end(&mut self, is_fresh: bool, env: &mut Env) -> Step {
        self.broadcast(&Message::End { is_fresh });
        self.chained().try_for_each(|task| task.end(is_fresh, env))
    }

    pub fn close(self, survivors: &mut Survivors) {
        for link in self.links {
            if let Target::Chained(task, _) = link.target {
                task.close(survivors);
            }
        }
    }
}
