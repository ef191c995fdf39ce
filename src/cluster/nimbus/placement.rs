//! Decides which nodes may run each chain, and has the scheduler choose among them. It is a pure function.
//!
//! A chain needs its labels, and nodes that all see the same local files. Once a topology has run, those must be
//! the files that it ran with: going on with others would skip input, or split its output, without a word.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::scheduler::{Demand, Host, schedule};
use crate::cluster::ClusterState;
use crate::cluster::sight::Sight;
use crate::cluster::topologies::{ChainOutline, Event, Home, Record};
use crate::component::list_of;
use crate::net::NodeId;

/// A topology's local files, as each node that was asked sees them.
pub type Sights = BTreeMap<NodeId, BTreeMap<PathBuf, Sight>>;

/// The next attempt of a topology that has none, or why there can be none for now.
pub fn place(state: &ClusterState, record: &Record, live: &BTreeSet<NodeId>, sights: &Sights) -> Event {
    let (outline, mut hosts) = (&record.submission.outline, hosts(state, live));
    // Nodes may have joined, or been upgraded, since its program was submitted.
    let misfit =
        |node: &NodeId| state.members[node].platform.misfit(&record.submission.executable.as_ref()?.needs);
    let unfit = hosts.keys().find_map(|node| Some((state.node_name(*node), misfit(node)?)));
    hosts.retain(|node, _| misfit(node).is_none());
    if let Some((node, reason)) = unfit.filter(|_| hosts.is_empty()) {
        return Event::Stalled(format!("its program cannot run on node {node}: {reason}"));
    }
    let survey = Survey { state, record, hosts: &hosts, sights };
    let allowed: Vec<_> = match outline.chains.iter().map(|chain| survey.allowed(chain)).collect() {
        Ok(allowed) => allowed,
        Err(reason) => return Event::Stalled(reason),
    };
    let may_spread = record.setback.is_none();
    let demand = Demand { outline, allowed: &allowed, previous: &record.layout, may_spread };
    let Some(layout) = schedule(&demand, hosts.clone()) else {
        return Event::Stalled(
            "the nodes that could run it have no port free; widen their --worker-ports".into(),
        );
    };
    let mut homes = record.homes.clone();
    for ((chain, _), &worker) in
        outline.executors().zip(&layout.placement).filter(|((_, index), _)| *index == 0)
    {
        let node = layout.workers[worker].node;
        let seen =
            outline.chains[chain].files.iter().filter_map(|path| Some((path, survey.sight(node, path)?)));
        homes.extend(seen.map(|(path, sight)| (path.clone(), sight.home(Some(node)))));
    }
    Event::Assigned(layout, homes)
}

/// The nodes that can take work, and what the running topologies have on them.
fn hosts(state: &ClusterState, live: &BTreeSet<NodeId>) -> BTreeMap<NodeId, Host> {
    let available =
        state.members.iter().filter(|(node, _)| live.contains(node) && !state.leaving.contains(node));
    let mut hosts: BTreeMap<_, _> = available
        .map(|(&node, member)| {
            let room = member.worker_ports.as_ref().map_or(usize::MAX, |ports| ports.len());
            (node, Host { cores: member.cores, load: 0, room })
        })
        .collect();
    for other in state.topologies.values().filter(|other| other.assignment.is_some()) {
        for (worker, slot) in other.layout.workers.iter().enumerate() {
            if let Some(host) = hosts.get_mut(&slot.node) {
                host.load += other.layout.placement.iter().filter(|&&seat| seat == worker).count();
                host.room = host.room.saturating_sub(1);
            }
        }
    }
    hosts
}

struct Survey<'a> {
    state: &'a ClusterState,
    record: &'a Record,
    hosts: &'a BTreeMap<NodeId, Host>,
    sights: &'a Sights,
}

impl Survey<'_> {
    fn sight(&self, node: NodeId, path: &PathBuf) -> Option<&Sight> {
        self.sights.get(&node)?.get(path)
    }

    fn sees(&self, node: NodeId, path: &PathBuf, home: &Home) -> bool {
        home.node == Some(node) || self.sight(node, path).is_some_and(|sight| sight.shows(home))
    }

    fn is_at_home(&self, node: NodeId, path: &PathBuf) -> bool {
        self.record.homes.get(path).is_some_and(|home| self.sees(node, path, home))
    }

    fn allowed(&self, chain: &ChainOutline) -> Result<BTreeSet<NodeId>, String> {
        let components = match &chain.components[..] {
            [] => "its dead letters".to_owned(),
            names => list_of(names.iter().map(String::as_str)),
        };
        let has_labels = |node: &NodeId| {
            chain.on.iter().all(|(key, value)| self.state.members[node].labels.get(key) == Some(value))
        };
        let labelled: BTreeSet<_> = self.hosts.keys().copied().filter(has_labels).collect();
        let count = |holds: &dyn Fn(&PathBuf) -> bool| chain.files.iter().filter(|path| holds(path)).count();
        let at_home = |node| count(&|path| self.is_at_home(node, path));
        let existing = |node| count(&|path| self.sight(node, path).is_some_and(|sight| sight.exists));
        let depth = |node| {
            chain
                .files
                .iter()
                .filter_map(|path| self.sight(node, path))
                .map(|it| it.folders.len())
                .sum::<usize>()
        };
        // Before its first run, a file that exists counts for more than where the topology came from.
        let is_bound = self.record.has_run || self.record.resumed_from.is_some();
        let merit =
            |&node: &NodeId| (is_bound.then(|| at_home(node)), existing(node), at_home(node), depth(node));
        let Some(model) = labelled.iter().copied().max_by_key(merit) else {
            let labels: Vec<_> = chain.on.iter().map(|(key, value)| format!("{key}={value}")).collect();
            return Err(match self.hosts.is_empty() {
                true => "every node is down or stopping".to_owned(),
                false => format!("no live node has --label {}, for {components}", labels.join(" --label ")),
            });
        };
        if let Some(path) =
            chain.files.iter().find(|path| self.record.has_run && !self.is_at_home(model, path))
        {
            let home = self.record.homes.get(path).and_then(|home| home.node);
            return Err(format!(
                "it waits for node {}, because no other sees its {}, for {components}; to go on with another \
                 node's files, kill it and submit it again",
                home.map_or("(unknown)", |node| self.state.node_name(node)),
                path.display(),
            ));
        }
        let agrees = |node, path| {
            let is_alike =
                self.sight(model, path).is_some_and(|sight| self.sees(node, path, &sight.home(None)));
            node == model || is_alike || self.is_at_home(model, path) && self.is_at_home(node, path)
        };
        Ok(labelled.into_iter().filter(|&node| chain.files.iter().all(|path| agrees(node, path))).collect())
    }
}
