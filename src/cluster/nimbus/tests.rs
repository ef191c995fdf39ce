//! Nimbus and the log together, on made-up clusters.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use super::decide::{Command, Nimbus, ROLL_CALL, View};
use super::placement::{Sights, place};
use crate::cluster::executable::Executable;
use crate::cluster::platform::Platform;
use crate::cluster::sight::Sight;
use crate::cluster::state::Outcome;
use crate::cluster::topologies::{
    Action, ChainOutline, Culprit, Event, Layout, MAX_CRASHES, Outline, Phase, Record, Submission,
};
use crate::cluster::{Change, ClusterState, Member};
use crate::component::Guarantee;
use crate::engine::Manifest;
use crate::net::NodeId;
use crate::store::BlobId;

#[derive(Default)]
struct World {
    state: ClusterState,
    live: BTreeSet<NodeId>,
    sights: Sights,
    /// What topologies are submitted with.
    executable: Option<Executable>,
}

fn platform(system: &str) -> Platform {
    Platform { system: system.to_owned(), protocol: 1, glibc: None, has_musl: false }
}

/// Chains of these sizes, each fed by the one before.
fn pipeline(sizes: &[usize]) -> Vec<ChainOutline> {
    let chain = |(at, &parallelism): (usize, &usize)| ChainOutline {
        components: vec![format!("c{at}")],
        parallelism,
        inputs: at.checked_sub(1).into_iter().collect(),
        ..ChainOutline::default()
    };
    sizes.iter().enumerate().map(chain).collect()
}

impl World {
    /// Node N has these cores, and the label `parity`.
    fn of(cores: &[usize]) -> Self {
        let mut world = Self::default();
        for (&cores, node) in cores.iter().zip(0u64..) {
            let labels = [("parity".to_owned(), (node % 2).to_string())].into();
            let (name, address, version) = (format!("n{node}"), String::new(), String::new());
            let member = Member {
                name,
                address,
                version,
                platform: platform("riscv64 linux"),
                cores,
                labels,
                worker_ports: None,
            };
            world.state.apply(Change::Register(node.into(), member)).unwrap();
            world.live.insert(node.into());
        }
        world
    }

    fn record(&self, name: &str) -> &Record {
        &self.state.topologies[name]
    }

    fn act(&mut self, name: &str, action: Action) -> Outcome {
        self.state.apply(Change::Topology(name.to_owned(), action))
    }

    fn follow(&mut self, name: &str, event: Event) {
        self.act(name, Action::During(self.record(name).attempt, event)).unwrap();
    }

    fn submit(&mut self, name: &str, workers: Option<usize>, chains: Vec<ChainOutline>) -> Layout {
        let (guarantee, message_timeout) = (Guarantee::ExactlyOnce, Duration::from_secs(30));
        let outline =
            Outline { workers, guarantee, weaknesses: vec![], message_timeout, components: vec![], chains };
        let submission = Submission {
            definition: BlobId::of(b""),
            bundle: None,
            executable: self.executable.clone(),
            outline,
            secrets: Default::default(),
        };
        let (submission, start) = (Arc::new(submission), Arc::new(Manifest::fresh(name)));
        self.act(name, Action::Submit { submission, start, is_fresh: false, homes: [].into() }).unwrap();
        self.place(name)
    }

    /// Places the next attempt, and opens it. The layout is empty if there is none.
    fn place(&mut self, name: &str) -> Layout {
        self.follow(name, place(&self.state, self.record(name), &self.live, &self.sights));
        let record = self.record(name);
        let layout = record.assignment.as_ref().map(|_| record.layout.clone()).unwrap_or_default();
        (0..layout.workers.len()).for_each(|worker| self.follow(name, Event::Opened(worker)));
        layout
    }

    fn lose(&mut self, name: &str, node: NodeId) -> Layout {
        self.live.remove(&node);
        self.follow(name, broken(Culprit::Cluster));
        self.place(name)
    }

    fn decide(&self, nimbus: &mut Nimbus, now: Instant) -> Vec<Command> {
        nimbus.decide(now, &View { state: &self.state, live: &self.live, has_quorum: true, is_leader: true })
    }
}

fn broken(culprit: Culprit) -> Event {
    Event::Broken { culprit, cause: format!("{culprit:?}"), was_steady: false }
}

fn nodes_of(layout: &Layout) -> Vec<NodeId> {
    layout.placement.iter().map(|&worker| layout.workers[worker].node).collect()
}

#[test]
fn a_program_goes_only_to_nodes_that_can_run_it() {
    let mut world = World::of(&[4, 4]);
    world.executable = Some(Executable { blob: BlobId::of(b""), needs: platform("s390x linux") });
    world.state.members.get_mut(&1.into()).unwrap().platform = platform("s390x linux");
    assert_eq!(nodes_of(&world.submit("t", None, pipeline(&[2]))), [1.into(); 2]);
    assert_eq!(world.lose("t", 1.into()), Layout::default());
    assert!(world.record("t").obstacle.as_ref().unwrap().contains("cannot run on node n0"));
}

#[test]
fn neighbours_share_a_worker_and_work_follows_cores() {
    let placement = |cores, sizes| World::of(cores).submit("t", None, pipeline(sizes)).placement;
    assert_eq!(placement(&[4, 4], &[4, 4, 4]), [0, 1, 0, 1].repeat(3));
    assert_eq!(placement(&[4, 4], &[1, 1, 1, 1]), [0, 0, 1, 1]);
    assert_eq!(placement(&[6, 2], &[8]).iter().filter(|&&worker| worker == 0).count(), 6);

    let mut world = World::of(&[2, 4, 2]);
    let mut hosts = Vec::from_iter(
        (0..8).flat_map(|at| nodes_of(&world.submit(&format!("t{at}"), Some(1), pipeline(&[1])))),
    );
    hosts.sort();
    assert_eq!(hosts, [0, 0, 1, 1, 1, 1, 2, 2].map(NodeId::from));
}

#[test]
fn every_layout_is_complete_and_lawful_and_a_loss_moves_only_what_was_lost() {
    for seed in 0..300 {
        let mut rng = StdRng::seed_from_u64(seed);
        let cores = Vec::from_iter((0..rng.random_range(2..8)).map(|_| rng.random_range(1..17)));
        let mut chains =
            pipeline(&Vec::from_iter((0..rng.random_range(1..6)).map(|_| rng.random_range(1..9))));
        for chain in &mut chains {
            chain.on.extend(
                rng.random_bool(0.2).then(|| ("parity".to_owned(), rng.random_range(0..2).to_string())),
            );
        }
        let (mut world, workers) = (World::of(&cores), rng.random_bool(0.5).then(|| rng.random_range(1..10)));
        let mut layout = world.submit("t", workers, chains.clone());
        let kinds = BTreeSet::from_iter(chains.iter().flat_map(|chain| chain.on.values())).len();
        let executors = Vec::from_iter(world.record("t").submission.outline.executors());
        if let Some(workers) = workers {
            assert_eq!(layout.workers.len(), workers.min(executors.len()).max(kinds), "seed {seed}");
        }
        while !layout.workers.is_empty() {
            assert!(
                BTreeSet::from_iter(layout.placement.clone()).into_iter().eq(0..layout.workers.len()),
                "seed {seed}"
            );
            assert_eq!(
                BTreeSet::from_iter(layout.workers.iter().map(|slot| slot.id)).len(),
                layout.workers.len()
            );
            assert_eq!(layout.placement.len(), executors.len());
            for (&(chain, _), node) in executors.iter().zip(nodes_of(&layout)) {
                let labels = &world.state.members[&node].labels;
                assert!(
                    world.live.contains(&node)
                        && (chains[chain].on.is_empty() || chains[chain].on == *labels)
                );
            }
            let lost = *world.live.iter().choose(&mut rng).unwrap();
            let next = world.lose("t", lost);
            for (&before, &after) in layout.placement.iter().zip(&next.placement) {
                let (before, after) = (layout.workers[before], next.workers[after]);
                assert!(before == after || before.node == lost, "seed {seed}");
            }
            layout = next;
        }
        let has_host = |chain: &ChainOutline| {
            world.live.iter().any(|node| chain.on.is_empty() || world.state.members[node].labels == chain.on)
        };
        assert!(!chains.iter().all(has_host), "seed {seed}: it waits for no reason");
    }
}

#[test]
fn a_task_with_local_files_moves_only_to_a_node_that_sees_them() {
    let mut world = World::of(&[1, 1, 1]);
    for (node, exists, folder) in [(0, false, 7), (1, true, 8), (2, true, 8)] {
        world
            .sights
            .insert(node.into(), [("/logs/*".into(), Sight { exists, folders: vec![folder] })].into());
    }
    let mut chains = pipeline(&[4]);
    chains[0].files.insert("/logs/*".into());
    assert_eq!(BTreeSet::from_iter(nodes_of(&world.submit("t", None, chains))), [1.into(), 2.into()].into());
    assert_eq!(nodes_of(&world.lose("t", 1.into())), [2.into(); 4]);

    world.sights.insert(0.into(), [("/logs/*".into(), Sight { exists: true, folders: vec![7] })].into());
    assert_eq!(world.lose("t", 2.into()), Layout::default());
    assert!(world.record("t").obstacle.as_ref().unwrap().contains("waits for node n2"));
    world.live.insert(1.into());
    assert_eq!(nodes_of(&world.place("t")), [1.into(); 4]);
}

#[test]
fn a_new_leader_moves_nothing_before_the_others_have_had_time_to_answer() {
    let (mut world, mut nimbus, start) = (World::of(&[1, 1, 1]), Nimbus::default(), Instant::now());
    world.submit("t", None, pipeline(&[3]));
    world.live.remove(&2.into());
    assert_eq!((world.decide(&mut nimbus, start), nimbus.deadline(start)), (vec![], Some(start + ROLL_CALL)));
    let commands = world.decide(&mut nimbus, start + ROLL_CALL);
    assert!(
        matches!(&commands[..], [Command::Record(_, Event::Broken { cause, .. })] if cause.contains("n2"))
    );
    world.live.insert(2.into());
    assert_eq!(world.decide(&mut Nimbus::default(), start + ROLL_CALL), []);
}

#[test]
fn the_first_restart_is_at_once_and_later_ones_wait_until_it_has_failed() {
    let (mut world, mut nimbus, mut now) = (World::of(&[1]), Nimbus::default(), Instant::now());
    world.decide(&mut nimbus, now - ROLL_CALL);
    world.submit("t", None, pipeline(&[1]));
    let mut pauses = Vec::new();
    for _ in 1..MAX_CRASHES {
        // A peer's broken stream is often reported before the crash that broke it.
        world.follow("t", broken(Culprit::Cluster));
        world.follow("t", broken(Culprit::Process));
        let crashed = now;
        while world.decide(&mut nimbus, now).is_empty() {
            now = nimbus.deadline(now).unwrap();
        }
        pauses.push((now - crashed).as_millis());
        world.place("t");
    }
    assert_eq!(pauses, [0, 250, 500, 1000, 2000, 4000]);
    world.follow("t", broken(Culprit::Task));
    assert_eq!(world.record("t").phase, Phase::Failed);
}

#[test]
fn only_the_current_attempt_commits_and_a_repeat_does_no_harm() {
    let mut world = World::of(&[1, 1]);
    world.submit("t", None, pipeline(&[2]));
    let (old, mut next) = (world.record("t").attempt, (*world.record("t").manifest).clone());
    next.id += 1;
    let commit = Event::Checkpointed(Arc::new(next));
    world.lose("t", 0.into());
    assert_eq!(world.act("t", Action::During(old, commit.clone())), Err(Event::refusal(old)));
    assert_eq!(world.record("t").manifest.id, 0);
    (0..2).for_each(|_| world.follow("t", commit.clone()));
    assert_eq!((world.record("t").manifest.id, world.record("t").setbacks), (1, 0));
}

#[test]
fn a_drain_that_never_ends_is_cut_short() {
    let (mut world, mut nimbus, start) = (World::of(&[1]), Nimbus::default(), Instant::now());
    world.submit("t", None, pipeline(&[1]));
    world.act("t", Action::Kill { drains: true }).unwrap();
    assert_eq!(world.decide(&mut nimbus, start), []);
    let limit = nimbus.deadline(start + ROLL_CALL).unwrap();
    assert_eq!(world.decide(&mut nimbus, limit), [Command::Record("t".into(), Event::DrainExpired)]);
    world.follow("t", Event::DrainExpired);
    assert_eq!(world.record("t").phase, Phase::Stopped);
}
