//! Components that are written with the real pystorm.

use rustix::process::Signal;

use super::{numbers, through_bolt};
use crate::support::python::path_with_clients;
use crate::support::{Folder, Outcome, wait_until};

/// Runs the numbers below `count` through a subclass of `base` with this body.
fn run_bolt(base: &str, body: &str, count: u64, top: &str, keys: &str) -> Option<(Folder, Outcome)> {
    let script = format!("import pystorm\nclass Child(pystorm.{base}):{body}\nChild().run()");
    let folder = Folder::with(&[("bolt.py", &script), ("test.toml", &through_bolt(count, top, keys))]);
    let outcome = folder.streamd(&["run", "test.toml"]).env("PATH", path_with_clients()?).finish();
    Some((folder, outcome))
}

/// Runs a topology until its spout has logged so many acks, and returns all of its verdicts, sorted.
fn verdicts(folder: &Folder, topology: &str, acks: usize) -> Option<Vec<String>> {
    let run = folder.streamd(&["run", topology]).env("PATH", path_with_clients()?);
    let run = run.env("OUTPUT", folder.path("words.txt")).env("PYTHONDONTWRITEBYTECODE", "1").spawn();
    wait_until("the acks", || run.stderr().matches("log: ack ").count() >= acks);
    let log = run.end_with(Signal::INT).exits(0).stderr;
    assert!(!log.contains("restarts"), "{log}");
    let remarks = log.lines().filter_map(|line| Some(line.split_once("log: ")?.1.to_owned()));
    let mut verdicts: Vec<_> =
        remarks.filter(|it| it.starts_with("ack ") || it.starts_with("fail ")).collect();
    verdicts.sort();
    Some(verdicts)
}

#[test]
fn the_acknowledgement_demo_gives_storms_result() {
    let folder = Folder::new();
    let Some(heard) = verdicts(&folder, concat!(env!("CARGO_MANIFEST_DIR"), "/topologies/acks.toml"), 5)
    else {
        return;
    };
    assert_eq!(heard, ["ack 0", "ack 1", "ack 2", "ack 3", "ack 4", "fail 3"]);
    let words = "activite flume groovy hadoop hbase hbase oeacnbase openfire restful spark sqoop";
    assert_eq!(folder.sorted_lines("words.txt").join(" "), words);
}

#[test]
fn a_fail_then_an_anchored_emit_then_an_ack_is_one_fail() {
    let spout = "
import pystorm
class Two(pystorm.Spout):
    unsent = [1, 0]
    def next_tuple(self):
        if self.unsent: self.emit([self.unsent[-1]], tup_id=self.unsent.pop())
    def ack(self, id): self.log(f'ack {id}')
    def fail(self, id): self.log(f'fail {id}')
Two().run()";
    let bolt = "
import pystorm
class Fickle(pystorm.Bolt):
    def process(self, tup):
        if tup.values.n == 0: self.fail(tup)
        self.emit(tup.values)
Fickle().run()";
    let topology = r#"spouts.two = { type = "shell", command = ["python3", "spout.py"], fields = ["n"] }
        bolts.child = { type = "shell", input = "two", command = ["python3", "bolt.py"], fields = ["n"] }
        bolts.out = { type = "discard", input = "child" }"#;
    let folder = Folder::with(&[("spout.py", spout), ("bolt.py", bolt), ("test.toml", topology)]);
    let Some(heard) = verdicts(&folder, "test.toml", 1) else { return };
    assert_eq!(heard, ["ack 1", "fail 0"]);
}

#[test]
fn what_a_bolt_prints_is_logged_and_every_tuple_is_processed() {
    for end in ["'\\n'", "''"] {
        let body = format!(
            "
    def process(self, tup):
        print(f'<printed {{tup.values.n}} {{{{\"a\": \">', end={end})
        self.emit(tup.values)"
        );
        let Some((folder, run)) = run_bolt("Bolt", &body, 2000, "", "") else { return };
        let log = run.exits(0).stderr;
        assert_eq!(numbers(&folder), (0..2000).collect::<Vec<_>>());
        assert_eq!((log.matches("<printed ").count(), log.contains("restarts")), (2000, false));
    }
}

#[test]
fn an_exception_is_retried_and_then_one_dead_letter_with_its_traceback() {
    let body = "
    def process(self, tup):
        self.emit([tup.values.n + 0 // (tup.values.n - 100)])";
    let Some((folder, run)) = run_bolt("Bolt", body, 200, "max_retries = 1", "") else { return };
    assert_eq!(run.exits(3).stderr.matches("restarts").count(), 2);
    assert_eq!(numbers(&folder), (0..200).filter(|&n| n != 100).collect::<Vec<_>>());
    let [letter] = &folder.dead_letters("test")[..] else { panic!("one dead letter") };
    assert!(letter["cause"].as_str().unwrap().contains("ZeroDivisionError"), "{letter}");
}

#[test]
fn a_batching_bolt_gets_its_ticks_until_the_last_tuple_is_settled() {
    let body = "
    def process_batch(self, key, tups):
        self.emit([len(tups)])";
    let Some((folder, run)) = run_bolt("BatchingBolt", body, 3000, "", "tick = \"50ms\"") else { return };
    run.exits(0);
    assert_eq!(numbers(&folder).iter().sum::<u64>(), 3000);
}
