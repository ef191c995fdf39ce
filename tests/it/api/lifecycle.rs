//! The calls that components get, and how failures and stops end a run.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use streamd::engine::Outcome;
use streamd::prelude::*;

use super::{Log, counting_to, each, record, sorted};
use crate::support::wait_for;

#[derive(Serialize, Deserialize)]
struct Narrator(Log);

impl Narrator {
    fn say(&self, line: &str) -> Result {
        self.0.push(line);
        Ok(())
    }
}

impl Spout for Narrator {
    fn declare(&self, spec: &mut Spec) {
        spec.stream("greetings", ["text"]);
    }

    fn open(&mut self, context: &Context) -> Result {
        self.say(&format!("open {}", context.config("mood").unwrap()))
    }

    fn activate(&mut self, out: &mut SpoutOutput) -> Result {
        out.to("greetings").emit(["hello"]);
        self.say("activate")
    }

    fn next_tuple(&mut self, _: &mut SpoutOutput) -> Result<Next> {
        Ok(Next::Idle)
    }

    fn deactivate(&mut self, _: &mut SpoutOutput) -> Result {
        self.say("deactivate")
    }

    fn close(&mut self) {
        self.0.push("close");
    }
}

impl Bolt for Narrator {
    fn prepare(&mut self, _: &Context, _: &mut Output) -> Result {
        self.say("prepare")
    }

    fn execute(&mut self, tuple: Tuple, _: &mut Output) -> Result {
        self.say(&format!("execute {}/{}", tuple.source().component, tuple.source().stream))
    }

    fn tick(&mut self, _: &mut Output) -> Result {
        self.say("tick")
    }

    fn finish(&mut self, _: &mut Output) -> Result {
        self.say("finish")
    }

    fn cleanup(&mut self) {
        self.0.push("cleanup");
    }
}

#[test]
fn components_get_their_calls_in_order() {
    let (spout, bolt, mut topology) = (Log::default(), Log::default(), TopologyBuilder::new("test"));
    topology.config("mood", "sad").spout("spout", Narrator(spout.clone())).config("mood", "glad");
    topology
        .bolt("bolt", Narrator(bolt.clone()))
        .shuffle(("spout", "greetings"))
        .tick(Duration::from_millis(5));
    let running = LocalCluster::new().start(&topology).unwrap();
    spout.wait_for("activate", 1);
    running.worker().activate(false);
    spout.wait_for("deactivate", 1);
    bolt.wait_for("tick", bolt.count("tick") + 2);
    running.worker().activate(true);
    spout.wait_for("activate", 2);
    assert_eq!(running.stop().unwrap().outcome, Outcome::Finished);
    assert_eq!(spout.lines(), ["open glad", "activate", "deactivate", "activate", "deactivate", "close"]);
    let calls: Vec<_> = bolt.lines().into_iter().filter(|line| line != "tick").collect();
    assert_eq!(calls, ["prepare", "execute spout/greetings", "execute spout/greetings", "finish", "cleanup"]);
}

#[test]
fn tuples_do_not_wait_behind_a_spout_that_blocks() {
    #[derive(Serialize, Deserialize)]
    struct Blocking(Local<Mutex<mpsc::Receiver<i64>>>);

    impl Spout for Blocking {
        fn declare(&self, spec: &mut Spec) {
            spec.fields(["n"]);
        }

        fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
            Ok(self.0.lock().unwrap().recv().map(|n| out.emit([n])).map_or(Next::Done, |()| Next::More))
        }
    }

    let (log, (sender, receiver), mut topology) =
        (Log::default(), mpsc::channel(), TopologyBuilder::new("test"));
    topology.spout("blocking", Blocking(Local::new(Mutex::new(receiver))));
    topology.bolt("note", record(&log)).input("blocking");
    let running = LocalCluster::new().start(&topology).unwrap();
    for total in [5000, 5001, 5002] {
        (log.count("")..total).for_each(|n| sender.send(n as i64).unwrap());
        log.wait_for("", total);
    }
    drop(sender);
    running.wait().unwrap();
    assert_eq!(log.lines(), (0..5002).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_stalled_bolt_stops_the_spout_and_nothing_is_dropped() {
    let ((release, released), mut topology) = (mpsc::channel::<()>(), counting_to(200_000));
    let released = Mutex::new(released);
    let stall = each(&[], move |_, _, _| {
        _ = released.lock().unwrap().recv();
        Ok(())
    });
    topology.bolt("stall", stall).shuffle("numbers");
    let running = LocalCluster::new().start(&topology).unwrap();
    let (mut last, mut unchanged) = (0, 0);
    wait_for("the spout to stand still", || {
        let emitted = running.worker().status()[0].counts.emitted;
        unchanged =
            if std::mem::replace(&mut last, emitted) == emitted && emitted > 0 { unchanged + 1 } else { 0 };
        (unchanged > 5).then_some(())
    });
    assert!(last < 100_000, "{last} tuples were queued");
    drop(release);
    assert_eq!(running.wait().unwrap().counts("stall").acked, 200_000);
}

#[test]
fn an_outage_is_waited_out_and_shown_and_makes_no_dead_letter() {
    let (is_back, passed, mut topology) = (Log::default(), Log::default(), counting_to(3));
    topology.options().max_retries = 0;
    let service = is_back.clone();
    let call = each(&["n"], move |tuple, out, _| {
        out.emit(tuple);
        if service.count("") == 0 && tuple.get::<i64>(0)? == 1 {
            Err(Error::outage("refused"))
        } else {
            Ok(())
        }
    });
    topology.bolt("call", call).input("numbers");
    topology.bolt("note", record(&passed)).input("call");
    let running = LocalCluster::new().start(&topology).unwrap();
    assert_eq!(wait_for("the outage", || running.worker().status()[1].outage.clone()), "refused");
    is_back.push("back");
    let summary = running.wait().unwrap();
    assert_eq!((summary.dead_letters.len(), &summary.components[1].outage), (0, &None));
    assert_eq!(passed.lines(), ["0", "1", "2"]);
}

#[test]
fn a_rejected_tuple_goes_to_whoever_takes_the_errors_stream() {
    let (errors, mut topology) = (Log::default(), counting_to(1));
    topology.bolt("read", each(&[], |tuple, _, _| tuple.get::<&str>("n").map(drop))).input("numbers");
    topology.bolt("note", record(&errors)).input(("read", "errors"));
    let summary = LocalCluster::new().run(&topology).unwrap();
    assert_eq!((summary.counts("read").failed, summary.dead_letters.len()), (1, 0));
    assert_eq!(
        errors.count(r#"read field `n` is the int `0`, which is no `&str` {"n":0}"#),
        1,
        "{:?}",
        errors.lines()
    );
}

#[test]
fn any_serde_value_can_be_a_field_beside_values_of_other_types() {
    type Scores = std::collections::BTreeMap<(u8, bool), Vec<f32>>;
    let (log, mut topology) = (Log::default(), counting_to(3));
    let mix = each(&["it"], |tuple, out, _| {
        match tuple.get::<i64>(0)? {
            0 => out.emit([Serde(Scores::from([((1, true), vec![0.5])]))]),
            1 => out.emit([u64::MAX]),
            _ => out.emit([None::<&str>]),
        }
        Ok(())
    });
    topology.bolt("mix", mix).input("numbers");
    let seen = log.clone();
    let read = each(&[], move |tuple, _, _| {
        let scores = tuple.get::<Serde<Scores>>("it").map(|scores| format!("{:?}", scores.0));
        seen.push(scores.or_else(|_| tuple.get::<Option<u64>>("it").map(|it| format!("{it:?}")))?);
        Ok(())
    });
    topology.bolt("read", read).shuffle("mix");
    LocalCluster::new().run(&topology).unwrap();
    assert_eq!(log.sorted(), sorted(["{(1, true): [0.5]}", "Some(18446744073709551615)", "None"]));
}

#[test]
fn misuse_and_too_many_dead_letters_stop_the_run_with_the_cause() {
    let cause = |bolt, limit| {
        let mut topology = counting_to(100);
        topology.options().max_dead_letters = limit;
        topology.bolt("wrong", bolt).input("numbers");
        LocalCluster::new().run(&topology).unwrap_err().to_string()
    };
    let too_many = each(&["a"], |_, out, _| {
        out.emit((1, 2));
        Ok(())
    });
    assert_eq!(cause(too_many, 100), "bolt `wrong`: 2 values were emitted for the fields (a:any)");
    assert!(cause(each(&[], |_, _, _| Err(Error::reject("no"))), 99).contains("raise `max_dead_letters`"));
}

#[test]
fn all_mistakes_in_a_topology_are_reported_together() {
    let (log, mut topology) = (Log::default(), counting_to(1));
    topology.bolt("a", record(&log)).fields("numbers", ["m"]);
    topology.bolt("b", record(&log)).input("number");
    topology.bolt("c", record(&log)).input("c");
    let report = LocalCluster::new().run(&topology).unwrap_err().to_string();
    for expected in ["unknown field `m`", "did you mean `numbers`?", "cycle: c -> c"] {
        assert!(report.contains(expected), "{report}");
    }
}

#[test]
fn a_call_that_hangs_shows_in_the_status() {
    let ((release, released), mut topology) = (mpsc::channel::<()>(), counting_to(1));
    topology.options().message_timeout = Duration::from_millis(20);
    let released = Mutex::new(released);
    topology.bolt("hang", each(&[], move |_, _, _| Ok(released.lock().unwrap().recv()?))).input("numbers");
    let running = LocalCluster::new().start(&topology).unwrap();
    assert!(wait_for("the outage", || running.worker().status()[1].outage.clone()).contains("in one call"));
    release.send(()).unwrap();
    assert_eq!(running.wait().unwrap().components[1].outage, None);
}
