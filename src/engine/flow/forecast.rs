//! Tells which tasks a tuple will reach, before it is sent.
//!
//! Where a grouping has a choice, the tuple travels with a ticket that makes it, in place of a direct emit's
//! task. So the answer still holds when the tuple leaves much later, as it does if it waits for an ack.

use std::sync::Arc;

use super::router::{first_and_second, pinned};
use crate::component::{CustomGrouping, Forecast, Grouping, Input, Source, Stage, TaskId};
use crate::engine::hub::Hub;
use crate::engine::wiring::receivers_of;
use crate::topology::{Edge, Route};
use crate::tuple::{Batch, Keys, task_of_group};

enum Choice {
    All,
    ByTicket,
    ByKey(Vec<usize>),
    ByKeyAndTicket(Vec<usize>),
    Custom(Box<dyn CustomGrouping>, Source),
}

/// One edge, and the tasks that this sender can reach on it.
struct Fork {
    stream: usize,
    choice: Choice,
    tasks: Vec<TaskId>,
}

/// The [`Forecast`] of one task. It looks at the plan only when it is first asked.
pub fn forecast(hub: Arc<Hub>, node: usize, index: usize) -> Forecast {
    let (mut forks, mut keys) = (None, Keys::default());
    let task = hub.plan.nodes[node].first_task + index as TaskId;
    Forecast::new(index, move |stream, tuple: &Batch, ticket| {
        let edges = hub.plan.edges.iter().filter(|edge| edge.from == node);
        let forks: &mut Vec<_> = forks.get_or_insert_with(|| edges.map(|it| fork(&hub, it, index)).collect());
        let mut receivers = Vec::new();
        for Fork { choice, tasks, .. } in forks.iter_mut().filter(|fork| fork.stream == stream) {
            match choice {
                Choice::All => receivers.extend_from_slice(tasks),
                Choice::ByTicket => receivers.extend(pinned(ticket, tasks.len()).map(|at| tasks[at])),
                Choice::ByKey(key) => {
                    keys.fill(tuple, key);
                    receivers.push(tasks[task_of_group(keys.get(0).group(), tasks.len())]);
                }
                Choice::ByKeyAndTicket(key) => {
                    keys.fill(tuple, key);
                    let pair = first_and_second(keys.get(0), tasks.len());
                    receivers.extend(pinned(ticket, pair.len()).map(|at| tasks[pair[at]]));
                }
                Choice::Custom(grouping, source) => {
                    let (input, mut chosen) = (Input { batch: tuple, source, task, keys: None }, Vec::new());
                    grouping.choose(input.tuple(0), tasks.len(), &mut chosen);
                    receivers.extend(chosen.iter().filter_map(|&at| tasks.get(at)));
                }
            }
        }
        receivers
    })
}

fn fork(hub: &Hub, edge: &Edge, sender: usize) -> Fork {
    let to = &hub.plan.nodes[edge.to];
    if to.stage == Stage::Combine {
        // The tuple counts as reaching the task that merges its key. That node follows its combiner.
        let merger = &hub.plan.nodes[edge.to + 1];
        let key = to.declared.keys.as_ref().map_or_else(Vec::new, |keys| keys[edge.input].clone());
        let tasks = (merger.first_task..).take(merger.parallelism).collect();
        return Fork { stream: edge.stream, choice: Choice::ByKey(key), tasks };
    }
    let mut receivers = receivers_of(hub, edge, sender);
    let choice = match &edge.route {
        Route::Grouped(Grouping::Custom(name, settings), _) => {
            let grouping = hub.plan.custom_grouping(name, settings).expect("the router has built it");
            Choice::Custom(grouping, to.sources[edge.input].clone())
        }
        Route::Grouped(Grouping::Global, _) => {
            receivers.truncate(1);
            Choice::All
        }
        Route::Grouped(Grouping::All, _) => Choice::All,
        _ if receivers.len() == 1 => Choice::All,
        Route::Grouped(Grouping::Fields(_), key) => Choice::ByKey(key.clone()),
        Route::Grouped(Grouping::PartialKey(_), key) => Choice::ByKeyAndTicket(key.clone()),
        _ => Choice::ByTicket,
    };
    let tasks = receivers.into_iter().map(|index| to.first_task + index as TaskId).collect();
    Fork { stream: edge.stream, choice, tasks }
}
