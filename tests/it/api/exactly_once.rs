//! Managed state, retries and held tuples, also through crashes.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use streamd::engine::Outcome;
use streamd::prelude::*;

use super::{Log, counting_to, each, record, sorted};
use crate::support::wait_for;

fn lines_of(path: &Path) -> Vec<String> {
    sorted(std::fs::read_to_string(path).unwrap_or_default().lines())
}

#[test]
fn the_acknowledgement_demo_writes_each_word_once() {
    const MESSAGES: [&str; 5] =
        ["groovy,oeacnbase", "openfire,restful", "flume,activite", "hadoop,hbase", "spark,sqoop"];

    #[derive(Serialize, Deserialize)]
    struct Messages(usize, Log);

    impl Spout for Messages {
        fn declare(&self, spec: &mut Spec) {
            spec.fields(["message"]).rewindable();
        }

        fn open(&mut self, context: &Context) -> Result {
            self.0 = context.positions()?.pop().unwrap_or(0);
            Ok(())
        }

        fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
            let Some(message) = MESSAGES.get(self.0) else { return Ok(Next::Done) };
            out.emit_with_id(self.0 as u64, [message]);
            self.0 += 1;
            Ok(Next::More)
        }

        fn ack(&mut self, id: MessageId, _: &mut SpoutOutput) -> Result {
            self.1.push(id);
            Ok(())
        }

        fn position(&mut self) -> Result<Position> {
            Position::of(&self.0)
        }
    }

    let (acks, tries, dir) = (Log::default(), Log::default(), tempfile::tempdir().unwrap());
    let mut topology = TopologyBuilder::new("test");
    topology.spout("messages", Messages(0, acks.clone()));
    topology
        .builtin_bolt("split", "split")
        .set("field", "message")
        .set("into", "word")
        .set("separator", ",")
        .input("messages");
    let tried = tries.clone();
    let judge = each(&["word"], move |tuple, out, _| {
        out.emit(tuple);
        if tuple.get::<&str>(0)? == "hadoop" && tried.is_first("hadoop") {
            Err(Error::fail("not yet"))
        } else {
            Ok(())
        }
    });
    topology.bolt("judge", judge).shuffle("split");
    topology.builtin_bolt("out", "file").set("path", dir.path().join("words")).input("judge");
    for _ in 0..2 {
        LocalCluster::new().state_dir(dir.path().join("state")).run(&topology).unwrap();
        assert_eq!(lines_of(&dir.path().join("words")), sorted(MESSAGES.join(",").split(',')));
        assert_eq!((acks.sorted(), tries.count("")), (sorted(0..5), 2));
    }
}

/// Sums `n` by key. Multiples of 97 fail once, after they have been added.
#[derive(Serialize, Deserialize)]
struct Sum {
    sums: State<BTreeMap<bool, i64>>,
    tries: Log,
}

impl Sum {
    fn add(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        let n: i64 = tuple.get("n")?;
        *self.sums.entry(tuple).entry(n % 2 == 0).or_default() += n;
        out.with().anchored_to(tuple).emit([format!("n {n}")]);
        if n % 97 == 0 && self.tries.is_first(n) { Err(Error::fail("not yet")) } else { Ok(()) }
    }
}

impl Bolt for Sum {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["line"]);
    }

    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.sums)
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        self.add(tuple, out)
    }

    fn finish(&mut self, out: &mut Output) -> Result {
        self.sums
            .iter()
            .for_each(|(key, sums)| out.emit([format!("key {key:?} {}", sums.values().sum::<i64>())]));
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct SumBatches(Sum);

impl Bolt for SumBatches {
    fn declare(&self, spec: &mut Spec) {
        self.0.declare(spec);
    }

    fn state(&mut self) -> Option<&mut dyn Managed> {
        self.0.state()
    }

    fn execute_batch(&mut self, input: &Input, out: &mut Output) -> Result {
        input.tuples().try_for_each(|tuple| self.0.add(tuple, out))
    }

    fn finish(&mut self, out: &mut Output) -> Result {
        self.0.finish(out)
    }
}

/// Emits each tuple with a key at once, but acks them only at its next tick, and fails some once.
#[derive(Default, Serialize, Deserialize)]
struct Dawdle {
    #[serde(skip)]
    held: Vec<(i64, Held)>,
    tries: Log,
}

impl Bolt for Dawdle {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["n", "key"]);
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        let n: i64 = tuple.get("n")?;
        out.emit((n, n % 50));
        self.held.push((n, out.hold(tuple)));
        Ok(())
    }

    fn tick(&mut self, _: &mut Output) -> Result {
        for (n, held) in self.held.drain(..) {
            if n % 101 == 0 && self.tries.is_first(n) {
                held.fail(Error::fail("not yet"))
            } else {
                held.ack()
            }
        }
        Ok(())
    }
}

#[test]
fn state_and_output_are_exact_through_failures_crashes_and_changes_of_parallelism() {
    const COUNT: i64 = 12_000;
    let (dir, tries, dawdles) = (tempfile::tempdir().unwrap(), Log::default(), Log::default());
    let (out, cluster) = (dir.path().join("out"), LocalCluster::new().state_dir(dir.path().join("state")));
    let topology = |tasks: usize, rate: i64| {
        let mut topology = TopologyBuilder::new("test");
        topology.options().checkpoint_interval = Duration::from_millis(10);
        topology
            .builtin_spout("numbers", "generator")
            .set("count", COUNT)
            .set("rate", rate)
            .parallelism(tasks % 2 + 1);
        let dawdle = Dawdle { held: Vec::new(), tries: dawdles.clone() };
        topology
            .bolt("dawdle", dawdle)
            .parallelism(6 - tasks)
            .shuffle("numbers")
            .tick(Duration::from_millis(40));
        let sum = Sum { sums: State::default(), tries: tries.clone() };
        let sum = if tasks == 5 { topology.bolt("sum", SumBatches(sum)) } else { topology.bolt("sum", sum) };
        sum.parallelism(tasks).fields("dawdle", ["key"]);
        topology.builtin_bolt("out", "file").set("path", &out).input("sum");
        topology
    };
    for (round, tasks) in [3, 5, 2, 5, 1].into_iter().enumerate() {
        let (before, running) = (lines_of(&out).len(), cluster.start(&topology(tasks, 3000)).unwrap());
        wait_for("more output", || {
            (lines_of(&out).len() >= (before + 100).min(COUNT as usize)).then_some(())
        });
        if round == 2 {
            assert_ne!(running.stop().unwrap().outcome, Outcome::Aborted);
        } else {
            running.worker().abort(Outcome::Aborted);
            running.worker().join(Duration::from_secs(60)).unwrap();
        }
    }
    let summary = cluster.run(&topology(4, 1_000_000)).unwrap();
    let totals = (0..50).map(|key| format!("key [Int({key})] {}", (key..COUNT).step_by(50).sum::<i64>()));
    assert!(
        lines_of(&out) == sorted((0..COUNT).map(|n| format!("n {n}")).chain(totals)),
        "the output is not exact"
    );
    assert_eq!(
        [summary.counts("numbers").emitted, summary.counts("dawdle").acked, summary.counts("sum").acked],
        [COUNT as u64; 3]
    );
}

/// Emits a key ten milliseconds of event time after its last tuple.
#[derive(Default, Serialize, Deserialize)]
struct Silence(State<i64>, Log);

impl Bolt for Silence {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["key", "at"]).uses_time();
    }

    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.0)
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        assert!(tuple.time() >= out.watermark(), "a retried tuple did not hold the watermark");
        let before = self.0.get(tuple).copied().unwrap_or(0);
        let due = before.max(tuple.time() + 10);
        self.0.cancel_timer(tuple, before);
        self.0.set_timer(tuple, due);
        self.0.insert(tuple, due);
        if self.1.is_first(tuple.time()) { Err(Error::fail("not yet")) } else { Ok(()) }
    }

    fn on_timer(&mut self, key: &Key, time: i64, out: &mut Output) -> Result {
        self.0.remove(key);
        out.emit((key.values().next(), time));
        Ok(())
    }
}

#[test]
fn timers_fire_by_event_time_and_wait_for_retries() {
    let (fired, mut topology) = (Log::default(), TopologyBuilder::new("test"));
    topology.options().max_retries = 1;
    let rows = [("a", 1), ("b", 2), ("a", 5), ("c", 100)];
    topology
        .builtin_spout("events", "generator")
        .set("fields", ["key", "at"])
        .set("values", rows)
        .event_time("at", Duration::ZERO);
    topology.bolt("silence", Silence::default()).parallelism(2).fields("events", ["key"]);
    topology.bolt("note", record(&fired)).input("silence");
    assert_eq!(LocalCluster::new().run(&topology).unwrap().dead_letters, []);
    assert_eq!(fired.sorted(), ["a 15", "b 12", "c 110"]);
}

#[test]
fn state_that_would_be_split_or_orphaned_is_refused() {
    let sum = || Sum { sums: State::default(), tries: Log::default() };
    let mut split = counting_to(1);
    split.bolt("sum", sum()).parallelism(2).shuffle("numbers");
    assert!(LocalCluster::new().run(&split).unwrap_err().to_string().contains("would split a key's tuples"));

    let (dir, mut keyed) = (tempfile::tempdir().unwrap(), counting_to(3));
    keyed.bolt("sum", sum()).fields("numbers", ["n"]);
    let cluster = LocalCluster::new().state_dir(dir.path());
    cluster.run(&keyed).unwrap();
    let refusal = cluster.run(&counting_to(3)).unwrap_err().to_string();
    assert!(refusal.contains("state of a bolt `sum`, which this topology does not have"), "{refusal}");
}

#[test]
fn an_emit_anchored_to_a_held_tuple_is_taken_back_with_its_call() {
    let (passed, tries, first, mut topology) =
        (Log::default(), Log::default(), std::sync::Mutex::new(None), counting_to(2));
    let pair = each(&["n"], move |tuple, out, _| {
        let Some(held) = first.lock().unwrap().take() else {
            *first.lock().unwrap() = Some(out.hold(tuple));
            return Ok(());
        };
        out.with().anchored([&held]).emit(["pair"]);
        held.ack();
        if tries.is_first("pair") { Err(Error::fail("not yet")) } else { Ok(()) }
    });
    topology.bolt("pair", pair).input("numbers");
    topology.bolt("note", record(&passed)).input("pair");
    let summary = LocalCluster::new().run(&topology).unwrap();
    assert_eq!((passed.lines(), summary.counts("pair").acked), (sorted(["pair"]), 2));
}
