//! Seeded properties of the acker: random trees, finished by several executors whose reports cross in the mail.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const EXECUTORS: usize = 3;

#[derive(Debug, Default)]
struct Tree {
    unfinished: usize,
    has_failure: bool,
    verdicts: Vec<&'static str>,
}

/// A tuple in flight: its trees, with their roots, and the seed of its edges.
type Tuple = (Vec<usize>, Vec<Root>, u64);

struct World {
    rng: StdRng,
    start: Instant,
    tracker: Tracker<usize>,
    trees: Vec<Tree>,
    tuples: Vec<Tuple>,
    ledgers: [Ledger; EXECUTORS],
    mail: [VecDeque<Acks>; EXECUTORS],
}

impl World {
    fn send(&mut self, executor: usize, trees: &[usize], roots: &[Root]) {
        for _ in 0..self.rng.random_range(0..=usize::from(self.tuples.len() < 9) + 1) {
            let seed = self.rng.random();
            self.ledgers[executor].toggle_edges(roots, seed);
            trees.iter().for_each(|&tree| self.trees[tree].unfinished += 1);
            self.tuples.push((trees.to_vec(), roots.to_vec(), seed));
        }
    }

    fn emit(&mut self) {
        let (first, rows) = (self.trees.len(), self.rng.random_range(1..4));
        let roots =
            self.tracker.open(self.start + Duration::from_secs(first as u64), &vec![true; rows], first);
        self.trees.resize_with(first + rows, Tree::default);
        (0..rows).for_each(|row| self.send(0, &[first + row], &roots[row..=row]));
        Tracker::<usize>::release(&roots, &mut self.ledgers[0]);
    }

    /// Finishes one or two tuples, after emitting children that are anchored to both.
    fn execute(&mut self, executor: usize) {
        let count = self.rng.random_range(1..=2).min(self.tuples.len());
        let inputs: Vec<_> = (0..count)
            .map(|_| self.tuples.swap_remove(self.rng.random_range(0..self.tuples.len())))
            .collect();
        let trees: Vec<_> = inputs.iter().flat_map(|input| input.0.clone()).collect();
        let roots: Vec<_> = inputs.iter().flat_map(|input| input.1.clone()).collect();
        if self.rng.random_ratio(1, 15) {
            self.ledgers[executor].fail(&roots, None);
            trees.iter().for_each(|&tree| self.trees[tree].has_failure = true);
        } else if (1..6).contains(&roots.len()) && self.rng.random_ratio(2, 3) {
            self.send(executor, &trees, &roots);
        }
        inputs.iter().for_each(|(_, roots, seed)| self.ledgers[executor].toggle_edges(roots, *seed));
        trees.iter().for_each(|&tree| self.trees[tree].unfinished -= 1);
    }

    fn judge(trees: &mut [Tree]) -> impl FnMut(Verdict<'_>, &usize, u32) {
        |verdict, first, row| {
            let tree = &mut trees[first + row as usize];
            let (name, is_justified) = match verdict {
                Verdict::Complete { .. } => ("ack", tree.unfinished == 0 && !tree.has_failure),
                Verdict::Failed(_) => ("fail", tree.has_failure),
                Verdict::TimedOut => ("timeout", true),
            };
            assert!(is_justified, "{name} for {tree:?}");
            tree.verdicts.push(name);
        }
    }

    fn post(&mut self, executor: usize) {
        self.mail[executor].extend(self.ledgers[executor].take().map(|(_, acks)| acks));
    }

    fn deliver(&mut self, executor: usize) {
        if let Some(acks) = self.mail[executor].pop_front() {
            self.tracker.apply(&acks, Self::judge(&mut self.trees));
        }
    }
}

#[test]
fn every_tree_gets_one_verdict_and_an_ack_only_when_it_is_finished() {
    for seed in 0..300 {
        let mut world = World {
            rng: StdRng::seed_from_u64(seed),
            start: Instant::now(),
            tracker: Tracker::new(4),
            trees: Vec::new(),
            tuples: Vec::new(),
            ledgers: Default::default(),
            mail: Default::default(),
        };
        for _ in 0..300 {
            let executor = world.rng.random_range(0..EXECUTORS);
            match world.rng.random_range(0..40) {
                0 if seed % 2 == 0 => {
                    let deadline =
                        world.start + Duration::from_secs(world.trees.len().saturating_sub(9) as u64);
                    world.tracker.expire(deadline, World::judge(&mut world.trees));
                }
                0..5 => world.emit(),
                5..20 => world.execute(executor),
                20..30 => world.post(executor),
                _ => world.deliver(executor),
            }
        }
        while !world.tuples.is_empty() {
            world.execute(1);
        }
        for executor in 0..EXECUTORS {
            world.post(executor);
            (0..world.mail[executor].len()).for_each(|_| world.deliver(executor));
        }
        assert!(world.trees.iter().all(|tree| tree.verdicts.len() == 1), "seed {seed}: {:?}", world.trees);
        assert_eq!((world.tracker.open_count(), world.tracker.oldest()), (0, None));
    }
}

#[test]
fn the_pending_window_grows_while_trees_are_young_and_shrinks_when_they_are_old() {
    let (mut window, timeout) = (PendingWindow::new(None), Duration::from_secs(30));
    let first = window.limit();
    window.record(first, Duration::from_secs(1), timeout);
    assert_eq!(window.limit(), 2 * first);
    window.record(2 * first, Duration::from_secs(20), timeout);
    assert_eq!(window.limit(), first);
}
