//! At-least-once and at-most-once: one verdict for each emit, whatever the bolts do.

use std::mem;
use std::sync::Mutex;
use std::time::Duration;

use streamd::prelude::*;

use super::{Each, Log, counting_to, each, numbers, record, sorted};

/// Passes tuples on, but fails those that `is_bad` picks, after emitting.
fn failing(is_bad: impl Fn(i64) -> bool + Send + Sync + 'static) -> Each {
    each(&["n"], move |tuple, out, _| {
        out.emit(tuple);
        if is_bad(tuple.get(0)?) { Err(Error::fail("bad number")) } else { Ok(()) }
    })
}

#[test]
fn a_splitter_that_fails_once_causes_one_fail_and_no_repeat() {
    let (verdicts, words, tries) = (Log::default(), Log::default(), Log::default());
    let mut topology = TopologyBuilder::new("test");
    topology.spout("messages", numbers(5, true, &verdicts));
    let split = each(&["word"], move |tuple, out, _| {
        let n: i64 = tuple.get(0)?;
        out.emit([2 * n]);
        out.emit([2 * n + 1]);
        if n == 3 && tries.is_first(n) { Err(Error::fail("not yet")) } else { Ok(()) }
    });
    topology.bolt("split", split).shuffle("messages");
    topology.bolt("write", record(&words)).shuffle("split");
    LocalCluster::new().run(&topology).unwrap();
    assert_eq!(verdicts.sorted(), ["ack 0", "ack 1", "ack 2", "ack 3", "ack 4", "fail 3"]);
    assert_eq!(words.sorted(), sorted(0..10));
}

#[test]
fn errors_panics_dropped_handles_and_timeouts_each_give_one_fail() {
    let (verdicts, kept) = (Log::default(), Mutex::new(Vec::new()));
    let mut topology = TopologyBuilder::new("test");
    topology.options().message_timeout = Duration::from_secs(2);
    topology.spout("numbers", numbers(7, false, &verdicts));
    let misbehave = each(&[], move |tuple, out, _| {
        match tuple.get::<i64>(0)? {
            0 => return Err(Error::fail("no")),
            1 => panic!("on purpose"),
            2 => drop(out.hold(tuple)),
            3 => kept.lock().unwrap().push(out.hold(tuple)),
            4 => {
                out.hold(tuple).ack();
                return Err(Error::fail("after the ack"));
            }
            5 => {
                let held = out.hold(tuple);
                std::thread::spawn(|| held.ack());
            }
            _ => {}
        }
        Ok(())
    });
    // Both tasks get every tuple, so each tree hears its news twice.
    topology.bolt("misbehave", misbehave).parallelism(2).all("numbers");
    LocalCluster::new().run(&topology).unwrap();
    assert_eq!(verdicts.sorted(), ["ack 5", "ack 6", "fail 0", "fail 1", "fail 2", "fail 3", "fail 4"]);
}

#[test]
fn failing_a_tuple_with_several_anchors_fails_all_their_trees() {
    let (verdicts, waiting) = (Log::default(), Mutex::new(Vec::new()));
    let mut topology = TopologyBuilder::new("test");
    topology.spout("numbers", numbers(6, false, &verdicts));
    let triples = each(&["n"], move |tuple, out, _| {
        let mut waiting = waiting.lock().unwrap();
        waiting.push(out.hold(tuple));
        if waiting.len() == 3 {
            out.with().anchored(waiting.iter()).emit(tuple);
            mem::take(&mut *waiting).into_iter().for_each(Held::ack);
        }
        Ok(())
    });
    topology.bolt("triples", triples).shuffle("numbers");
    topology.bolt("pass", failing(|_| false)).shuffle("triples");
    topology.bolt("judge", failing(|n| n == 5)).shuffle("pass");
    LocalCluster::new().run(&topology).unwrap();
    assert_eq!(verdicts.sorted(), ["ack 0", "ack 1", "ack 2", "fail 3", "fail 4", "fail 5"]);
}

#[test]
fn an_unanchored_tuple_cannot_fail_a_tree_and_is_not_lost() {
    let (verdicts, mut topology) = (Log::default(), TopologyBuilder::new("test"));
    topology.options().max_retries = 1;
    topology.spout("numbers", numbers(2, false, &verdicts));
    let cut_loose = each(&["n"], |tuple, out, _| {
        out.with().unanchored().emit(tuple);
        Ok(())
    });
    topology.bolt("cut", cut_loose).input("numbers");
    topology.bolt("judge", failing(|n| n == 1)).shuffle("cut");
    let summary = LocalCluster::new().run(&topology).unwrap();
    assert_eq!(verdicts.sorted(), ["ack 0", "ack 1"]);
    assert_eq!(summary.counts("judge").dead_letters, 1);
}

#[test]
fn an_emit_that_nobody_takes_is_acked() {
    let (verdicts, mut topology) = (Log::default(), TopologyBuilder::new("test"));
    topology.spout("numbers", numbers(2, false, &verdicts));
    LocalCluster::new().run(&topology).unwrap();
    assert_eq!(verdicts.sorted(), ["ack 0", "ack 1"]);
}

#[test]
fn at_most_once_acks_everything_and_retries_nothing() {
    let (verdicts, mut topology) = (Log::default(), TopologyBuilder::new("test"));
    topology.guarantee(Guarantee::AtMostOnce).spout("numbers", numbers(3, true, &verdicts));
    topology.bolt("judge", failing(|n| n == 1)).shuffle("numbers");
    let summary = LocalCluster::new().run(&topology).unwrap();
    assert_eq!(verdicts.sorted(), ["ack 0", "ack 1", "ack 2"]);
    assert_eq!((summary.counts("judge").failed, summary.dead_letters.len()), (1, 1));
}

#[test]
fn no_more_trees_are_open_than_max_spout_pending() {
    let (verdicts, waiting) = (Log::default(), Mutex::new(Vec::new()));
    let mut topology = TopologyBuilder::new("test");
    topology.options().max_spout_pending = Some(10);
    topology.spout("numbers", numbers(200, false, &verdicts));
    let heard = verdicts.clone();
    let in_tens = each(&[], move |tuple, out, _| {
        assert!(tuple.get::<usize>(0)? < heard.count("ack") + 10);
        let mut waiting = waiting.lock().unwrap();
        waiting.push(out.hold(tuple));
        if waiting.len() == 10 {
            waiting.drain(..).for_each(Held::ack);
        }
        Ok(())
    });
    topology.bolt("in-tens", in_tens).shuffle("numbers");
    LocalCluster::new().run(&topology).unwrap();
    assert_eq!((verdicts.count("ack"), verdicts.count("fail")), (200, 0));
}

#[test]
fn a_poison_record_has_six_attempts_and_one_dead_letter_and_is_not_replayed_after_a_restart() {
    for guarantee in [Guarantee::AtLeastOnce, Guarantee::ExactlyOnce] {
        let (tries, passed, mut topology) = (Log::default(), Log::default(), counting_to(10));
        let tried = tries.clone();
        let judge = failing(move |n| {
            tried.push(n);
            n == 2
        });
        topology.guarantee(guarantee).bolt("judge", judge).shuffle("numbers");
        topology.bolt("note", record(&passed)).shuffle("judge");
        let dir = tempfile::tempdir().unwrap();
        let cluster = LocalCluster::new().state_dir(dir.path());
        let letters = cluster.run(&topology).unwrap().dead_letters;
        assert_eq!(letters.len(), 1);
        assert_eq!(letters[0].get("record").unwrap().to_string(), r#"{"n":2}"#);
        let cause = letters[0].get("cause").unwrap().to_string();
        assert!(cause.starts_with("failed 6 times: ") && cause.ends_with("bad number"), "{cause}");
        assert_eq!(cluster.run(&topology).unwrap().dead_letters, []);
        assert_eq!((tries.count("2"), tries.count("")), (6, 15), "{guarantee}");
        assert_eq!(passed.sorted(), sorted((0..10).filter(|&n| n != 2)));
    }
}

#[test]
fn a_hundred_records_that_each_fail_once_all_finish_with_ten_pending() {
    for guarantee in [Guarantee::AtLeastOnce, Guarantee::ExactlyOnce] {
        let (tries, passed, mut topology) = (Log::default(), Log::default(), counting_to(100));
        topology.guarantee(guarantee).options().max_spout_pending = Some(10);
        topology.bolt("judge", failing(move |n| tries.is_first(n))).shuffle("numbers");
        topology.bolt("note", record(&passed)).shuffle("judge");
        assert_eq!(LocalCluster::new().run(&topology).unwrap().dead_letters, []);
        assert_eq!(passed.sorted(), sorted(0..100));
    }
}

#[test]
fn an_ack_waits_for_the_commit_that_publishes_its_output() {
    #[derive(Serialize, Deserialize)]
    struct Publish(Log);

    impl Sink for Publish {
        type Parcel = Vec<i64>;

        fn prepare(&mut self, staged: &Staged) -> Result<Vec<i64>> {
            staged.iter().flat_map(Input::tuples).map(|tuple| tuple.get(0)).collect()
        }

        fn publish(&mut self, _: &ParcelId, numbers: &Vec<i64>) -> Result {
            numbers.iter().for_each(|n| self.0.push(format!("publish {n}")));
            Ok(())
        }
    }

    let (log, dir) = (Log::default(), tempfile::tempdir().unwrap());
    let mut topology = TopologyBuilder::new("test");
    topology.spout("numbers", numbers(50, false, &log));
    // Chained, so that one thread writes the log.
    topology.sink("publish", Publish(log.clone())).input("numbers");
    LocalCluster::new().state_dir(dir.path()).run(&topology).unwrap();
    let place = |line: String| log.lines().iter().position(|it| *it == line).unwrap();
    assert!((0..50).all(|n| place(format!("publish {n}")) < place(format!("ack {n}"))));
}

#[test]
fn a_bolt_that_is_slower_than_the_timeout_causes_no_repeat_from_a_spout_that_can_rewind() {
    let (passed, mut topology) = (Log::default(), counting_to(3));
    topology.guarantee(Guarantee::AtLeastOnce).options().message_timeout = Duration::from_millis(1);
    let slow = failing(|_| {
        std::thread::sleep(Duration::from_millis(30));
        false
    });
    topology.bolt("slow", slow).shuffle("numbers");
    topology.bolt("note", record(&passed)).input("slow");
    assert_eq!(LocalCluster::new().run(&topology).unwrap().dead_letters, []);
    assert_eq!(passed.sorted(), ["0", "1", "2"]);
}
