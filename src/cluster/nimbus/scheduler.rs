//! Lays a topology's executors out over workers and nodes. It is a pure function.
//!
//! A worker whose node is still there stays as it is. One that has lost its node moves whole, if it can. The
//! executors that are left over are dealt out in proportion to cores, next to the neighbours of the same index.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::cluster::topologies::{Layout, Outline, Slot};
use crate::net::NodeId;

/// A node that can take work.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub cores: usize,
    /// The executors that other topologies have on it.
    pub load: usize,
    /// How many more workers it has ports for.
    pub room: usize,
}

/// What is to be placed.
pub struct Demand<'a> {
    pub outline: &'a Outline,
    /// For each chain, the hosts that may run it.
    pub allowed: &'a [BTreeSet<NodeId>],
    /// Empty at the first attempt.
    pub previous: &'a Layout,
    /// Whether workers that crowd one node may move to others, because they hold nothing worth keeping.
    pub may_spread: bool,
}

/// `None` if the hosts that a chain is allowed have no room.
pub fn schedule(demand: &Demand<'_>, hosts: BTreeMap<NodeId, Host>) -> Option<Layout> {
    let executors: Vec<_> = demand.outline.executors().collect();
    let mut draft =
        Draft { demand, hosts, seats: vec![None; executors.len()], executors, workers: Vec::new() };
    draft.carry_over();
    let orphans: Vec<_> =
        (0..draft.seats.len()).filter(|&executor| draft.seats[executor].is_none()).collect();
    if !orphans.is_empty() {
        let first_new = draft.workers.len();
        draft.add_workers(&orphans)?;
        draft.deal(orphans, first_new);
        draft.fill_empty_workers();
    }
    Some(draft.finish())
}

/// Work for each core, in fixed point.
fn per_core(work: usize, cores: usize) -> usize {
    (work << 16) / cores.max(1)
}

struct Draft<'a> {
    demand: &'a Demand<'a>,
    hosts: BTreeMap<NodeId, Host>,
    /// Each one's chain and index.
    executors: Vec<(usize, usize)>,
    /// Each executor's worker.
    seats: Vec<Option<usize>>,
    workers: Vec<Slot>,
}

impl Draft<'_> {
    fn allows(&self, node: NodeId, executor: usize) -> bool {
        self.demand.allowed[self.executors[executor].0].contains(&node)
    }

    /// The dead letters' executor has next to nothing to do.
    fn is_busy(&self, executor: usize) -> bool {
        !self.demand.outline.chains[self.executors[executor].0].components.is_empty()
    }

    fn workers_on(&self, node: NodeId) -> usize {
        self.workers.iter().filter(|slot| slot.node == node).count()
    }

    fn has_room(&self, node: NodeId) -> bool {
        self.hosts.get(&node).is_some_and(|host| self.workers_on(node) < host.room)
    }

    /// Lower is better: a node without this topology, and then the least load for each core.
    fn crowding(&self, node: NodeId) -> (usize, usize) {
        let host = self.hosts[&node];
        (self.workers_on(node), per_core(host.load + 1, host.cores))
    }

    fn best_host(&self, suits: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let candidates = self.hosts.keys().copied().filter(|&node| suits(node) && self.has_room(node));
        candidates.min_by_key(|&node| self.crowding(node))
    }

    /// The hosts that can do any of the real work.
    fn useful_hosts(&self) -> BTreeSet<NodeId> {
        let chains = self.demand.outline.chains.iter().zip(self.demand.allowed);
        chains
            .filter(|(chain, _)| !chain.components.is_empty())
            .flat_map(|(_, nodes)| nodes)
            .copied()
            .collect()
    }

    fn wanted_workers(&self) -> usize {
        let busy = (0..self.executors.len()).filter(|&executor| self.is_busy(executor)).count();
        let default = self.useful_hosts().len().min(busy).max(self.demand.previous.workers.len());
        self.demand.outline.workers.unwrap_or(default).min(self.executors.len())
    }

    fn open(&mut self, slot: Slot, executors: &[usize]) {
        executors.iter().for_each(|&executor| self.seats[executor] = Some(self.workers.len()));
        self.workers.push(slot);
    }

    fn open_new(&mut self, node: NodeId) {
        let id = (0..).find(|id| self.workers.iter().all(|slot| slot.id != *id)).expect("ids are endless");
        self.open(Slot { id, node }, &[]);
    }

    fn carry_over(&mut self) {
        let Layout { workers, placement } = self.demand.previous;
        let fair_share = workers.len().div_ceil(self.useful_hosts().len().max(1));
        let mut displaced = Vec::new();
        for (worker, &slot) in workers.iter().enumerate() {
            let executors: Vec<_> = (0..placement.len()).filter(|&at| placement[at] == worker).collect();
            let crowds = self.demand.may_spread && self.workers_on(slot.node) >= fair_share;
            if !crowds && self.has_room(slot.node) && executors.iter().all(|&at| self.allows(slot.node, at)) {
                self.open(slot, &executors);
            } else {
                displaced.push((slot.id, executors));
            }
        }
        for (id, executors) in displaced {
            if let Some(node) = self.best_host(|node| executors.iter().all(|&at| self.allows(node, at))) {
                self.open(Slot { id, node }, &executors);
            }
        }
    }

    /// First those without which some chain would have nowhere to go, even if that is more than were asked for.
    fn add_workers(&mut self, orphans: &[usize]) -> Option<()> {
        let allowed = self.demand.allowed;
        let mut homeless: BTreeSet<_> = orphans.iter().map(|&executor| self.executors[executor].0).collect();
        loop {
            homeless.retain(|&chain| !self.workers.iter().any(|slot| allowed[chain].contains(&slot.node)));
            let Some(&pickiest) = homeless.iter().min_by_key(|&&chain| allowed[chain].len()) else { break };
            let housed =
                |node: &NodeId| homeless.iter().filter(|&&chain| allowed[chain].contains(node)).count();
            let candidates = allowed[pickiest].iter().copied().filter(|&node| self.has_room(node));
            self.open_new(candidates.min_by_key(|node| (Reverse(housed(node)), self.crowding(*node)))?);
        }
        let (wanted, useful) = (self.wanted_workers(), self.useful_hosts());
        while self.workers.len() < wanted
            && let Some(node) = self.best_host(|node| useful.contains(&node))
        {
            self.open_new(node);
        }
        Some(())
    }

    fn deal(&mut self, mut orphans: Vec<usize>, first_new: usize) {
        let chains = &self.demand.outline.chains;
        orphans.sort_by_key(|&at| (!self.is_busy(at), self.demand.allowed[self.executors[at].0].len(), at));
        let cores: Vec<_> = self.workers.iter().map(|slot| self.hosts[&slot.node].cores.max(1)).collect();
        let busy = orphans.iter().filter(|&&executor| self.is_busy(executor)).count();
        let new_cores = cores[first_new..].iter().sum::<usize>().max(1);
        let first_of: Vec<_> =
            (0..chains.len()).map(|chain| self.executors.partition_point(|it| it.0 < chain)).collect();
        // By worker: its executors of each chain, and of all.
        let mut counts = vec![vec![0; chains.len()]; self.workers.len()];
        let mut loads = vec![0; self.workers.len()];
        for executor in orphans {
            let (chain, index) = self.executors[executor];
            let is_neighbour = |&other: &usize| {
                let is_joined =
                    chains[chain].inputs.contains(&other) || chains[other].inputs.contains(&chain);
                is_joined && !chains[other].components.is_empty()
            };
            let neighbours: Vec<_> = (0..chains.len()).filter(is_neighbour).collect();
            let is_twin_in = |worker, other: usize| {
                index < chains[other].parallelism && self.seats[first_of[other] + index] == Some(worker)
            };
            let cost = |&worker: &usize| {
                let is_full = loads[worker] >= (busy * cores[worker]).div_ceil(new_cores);
                let twins = neighbours.iter().filter(|&&other| is_twin_in(worker, other)).count();
                let nearby: usize = neighbours.iter().map(|&other| counts[worker][other]).sum();
                let share = per_core(counts[worker][chain] + 1, cores[worker]);
                (worker < first_new, share, is_full, Reverse((twins, nearby > 0)), loads[worker])
            };
            let candidates =
                (0..self.workers.len()).filter(|&at| self.allows(self.workers[at].node, executor));
            let worker = candidates.min_by_key(cost).expect("every chain has been given a worker");
            self.seats[executor] = Some(worker);
            counts[worker][chain] += 1;
            loads[worker] += 1;
        }
    }

    /// Gives each empty worker an executor of the fullest, and if need be moves it to where that may run.
    fn fill_empty_workers(&mut self) {
        let mut sizes = vec![0; self.workers.len()];
        self.seats.iter().flatten().for_each(|&worker| sizes[worker] += 1);
        for empty in 0..self.workers.len() {
            if sizes[empty] > 0 {
                continue;
            }
            let offers = (0..self.seats.len()).filter_map(|executor| {
                let donor = self.seats[executor].filter(|&donor| sizes[donor] > 1)?;
                let (here, there) = (self.workers[empty].node, self.workers[donor].node);
                let node = if self.allows(here, executor) { here } else { there };
                (node == here || self.has_room(there))
                    .then(|| (self.is_busy(executor), node == here, sizes[donor], executor, donor, node))
            });
            if let Some((.., executor, donor, node)) = offers.max() {
                (self.seats[executor], self.workers[empty].node) = (Some(empty), node);
                (sizes[donor], sizes[empty]) = (sizes[donor] - 1, 1);
            }
        }
    }

    /// Leaves out the workers that nothing could be found for.
    fn finish(self) -> Layout {
        let seats = Vec::from_iter(self.seats.into_iter().map(|seat| seat.expect("all executors are dealt")));
        let used = Vec::from_iter(BTreeSet::from_iter(seats.iter().copied()));
        Layout {
            workers: used.iter().map(|&worker| self.workers[worker]).collect(),
            placement: seats.iter().map(|worker| used.partition_point(|other| other < worker)).collect(),
        }
    }
}
