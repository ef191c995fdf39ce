//! The groupings: deals one task's batches to the tasks of one bolt.

use std::sync::Arc;

use super::{Channel, Message};
use crate::component::{CustomGrouping, FIRST_TICKET, Grouping, Input, Source, TaskId};
use crate::engine::env::{Env, Halt, Step, guarded};
use crate::topology::{Edge, Plan, Route};
use crate::tuple::{Batch, KeyRef, Keys, task_of_group};

/// A batch is cut to this many turns of its receiver's pace.
const TURNS_AT_ONCE: usize = 4;

enum Rule {
    ByLoad,
    All,
    First,
    Fields(Vec<usize>),
    /// With the tuples sent to each task so far.
    PartialKey(Vec<usize>, Vec<u64>),
    /// With the id of the first task.
    Direct(TaskId),
    Custom(Box<dyn CustomGrouping>, Source, TaskId),
}

/// Which of so many choices a row's target makes, if it is a ticket.
pub(super) fn pinned(target: TaskId, choices: usize) -> Option<usize> {
    target.checked_sub(FIRST_TICKET).map(|turn| turn as usize % choices)
}

/// The two tasks that share a key under the partial-key grouping.
#[inline]
pub(super) fn first_and_second(key: KeyRef<'_>, tasks: usize) -> [usize; 2] {
    let first = task_of_group(key.group(), tasks);
    [first, (first + 1 + key.hash() as u32 as usize % (tasks - 1)) % tasks]
}

pub struct Router {
    rule: Rule,
    /// One for each task that the rule can choose.
    channels: Vec<Arc<Channel>>,
    turn: usize,
    /// For each channel. They run on from batch to batch, so that its receiver can join batches.
    seeds: Vec<u64>,
    keys: Keys,
    rows: Vec<Vec<u32>>,
}

impl Router {
    pub fn new(plan: &Plan, edge: &Edge, sender: usize, channels: Vec<Arc<Channel>>) -> Result<Self, String> {
        let to = &plan.nodes[edge.to];
        let rule = match &edge.route {
            Route::Grouped(Grouping::All, _) => Rule::All,
            Route::Grouped(Grouping::Direct, _) => Rule::Direct(to.first_task),
            Route::Grouped(Grouping::Custom(name, settings), _) => {
                let task = plan.nodes[edge.from].first_task + sender as TaskId;
                Rule::Custom(plan.custom_grouping(name, settings)?, to.sources[edge.input].clone(), task)
            }
            Route::Grouped(Grouping::Global, _) => Rule::First,
            _ if channels.len() == 1 => Rule::First,
            Route::Grouped(Grouping::Fields(_), key) => Rule::Fields(key.clone()),
            Route::Grouped(Grouping::PartialKey(_), key) => {
                Rule::PartialKey(key.clone(), vec![0; channels.len()])
            }
            _ => Rule::ByLoad,
        };
        let rows = vec![Vec::new(); channels.len()];
        Ok(Self {
            rule,
            seeds: channels.iter().map(|_| rand::random()).collect(),
            channels,
            turn: sender,
            keys: Keys::default(),
            rows,
        })
    }

    /// Sends something other than data to every task.
    pub fn broadcast(&self, message: &Message) {
        self.channels.iter().for_each(|channel| channel.push(message.clone()));
    }

    /// Waits while receivers have no room. `targets` has each row's task or ticket, if any has one.
    pub fn send(&mut self, batch: &Batch, targets: &[TaskId], env: &mut Env) -> Step {
        let tasks = self.channels.len();
        let Self { keys, rows, .. } = self;
        match &mut self.rule {
            Rule::ByLoad if targets.is_empty() => return self.deal(batch, env),
            Rule::ByLoad => {
                for (row, &target) in (0..).zip(targets) {
                    rows[pinned(target, tasks).unwrap_or((self.turn + row as usize) % tasks)].push(row);
                }
            }
            Rule::All => return (0..tasks).try_for_each(|task| self.send_to(task, batch, env)),
            Rule::First => return self.send_to(0, batch, env),
            Rule::Fields(key) => {
                keys.fill(batch, key);
                for (row, group) in keys.groups().enumerate() {
                    rows[task_of_group(group, tasks)].push(row as u32);
                }
            }
            Rule::PartialKey(key, sent) => {
                keys.fill(batch, key);
                for (row, key) in (0..).zip(keys.iter()) {
                    let pair = first_and_second(key, tasks);
                    let pin = targets.get(row as usize).and_then(|&target| pinned(target, pair.len()));
                    let task = pair[pin.unwrap_or(usize::from(sent[pair[1]] < sent[pair[0]]))];
                    sent[task] += 1;
                    rows[task].push(row);
                }
            }
            Rule::Direct(first) => {
                for (row, target) in (0..).zip(targets) {
                    // The others are meant for another bolt that takes the stream.
                    if let Some(rows) = rows.get_mut(target.wrapping_sub(*first) as usize) {
                        rows.push(row);
                    }
                }
            }
            Rule::Custom(grouping, source, task) => {
                let (input, mut chosen) = (Input { batch, source, task: *task, keys: None }, Vec::new());
                let choose = || {
                    for (row, tuple) in (0..).zip(input.tuples()) {
                        grouping.choose(tuple, tasks, &mut chosen);
                        for task in chosen.drain(..) {
                            assert!(task < tasks, "it chose task {task} of {tasks}");
                            rows[task].push(row);
                        }
                    }
                    Ok(())
                };
                guarded(choose).map_err(|error| {
                    Halt::Failed(format!("a custom grouping of `{}` {error}", source.component))
                })?;
            }
        }
        self.turn += 1;
        for task in (self.turn..self.turn + tasks).map(|task| task % tasks) {
            let rows = &mut self.rows[task];
            if rows.is_empty() {
                continue;
            }
            let is_whole = rows.len() == batch.len() && rows.is_sorted_by(|a, b| a < b);
            let part = if is_whole { batch.clone() } else { batch.take(rows) };
            rows.clear();
            self.send_to(task, &part, env)?;
        }
        Ok(())
    }

    fn send_to(&mut self, task: usize, batch: &Batch, env: &mut Env) -> Step {
        let mut start = 0;
        while start < batch.len() {
            while !self.channels[task].has_room(&env.waker) {
                if !env.wait_for_room()? {
                    return Ok(());
                }
            }
            let len = (batch.len() - start).min(self.channels[task].gauge().pace() * TURNS_AT_ONCE);
            self.push(task, batch.slice(start, len), env);
            start += len;
        }
        Ok(())
    }

    /// Gives the least loaded task one turn's worth, again and again.
    fn deal(&mut self, batch: &Batch, env: &mut Env) -> Step {
        let (tasks, mut start) = (self.channels.len(), 0);
        while start < batch.len() {
            let open = (0..tasks)
                .map(|offset| (self.turn + offset) % tasks)
                .filter(|&task| self.channels[task].has_room(&env.waker));
            let Some(task) = open.min_by_key(|&task| self.channels[task].gauge().load()) else {
                if env.wait_for_room()? {
                    continue;
                }
                break;
            };
            let len = (batch.len() - start).min(self.channels[task].gauge().pace());
            self.push(task, batch.slice(start, len), env);
            (self.turn, start) = (task + 1, start + len);
        }
        Ok(())
    }

    fn push(&mut self, task: usize, batch: Batch, env: &mut Env) {
        let seed = self.seeds[task];
        if let Some(roots) = &batch.lineage.roots {
            env.ledger.toggle_edges(&roots.all, seed);
            self.seeds[task] = seed.wrapping_add(roots.all.len() as u64);
        }
        self.channels[task].push(Message::Data { batch, seed });
    }
}
