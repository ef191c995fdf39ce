//! `feed`, `query` and `dead-letters`, on a cluster that loses processes and on `run --listen`.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use streamd::net::Token;
use streamd::prelude::{Feeder, LocalCluster, TopologyBuilder};

use crate::support::cluster::Cluster;
use crate::support::{Audit, Folder, Invocation, Process, json_lines, wait_for, wait_until};

const COUNTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/topologies/counter.toml");
const NODES: [&str; 3] = ["a", "b", "c"];
const IDS: u64 = 50;

/// Every count is 1, so the running totals of an id are 1, 2, 3..., each once.
fn lines(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{{\"id\": {}, \"count\": 1}}\n", number % IDS)).collect()
}

/// A cluster or a run, and a folder for its files.
struct Site {
    cluster: Cluster,
    folder: Folder,
}

impl Site {
    fn of(nodes: &[&str]) -> Self {
        Self { cluster: Cluster::of(nodes), folder: Folder::new() }
    }

    /// A client that is told of this one node.
    fn via(&mut self, node: &str, args: &[&str]) -> Invocation {
        let address = self.cluster.address(node);
        self.folder
            .streamd(args)
            .env("STREAMD_CLUSTER", address)
            .env(Token::VARIABLE, self.cluster.token.reveal())
    }

    fn output_setting(&self) -> String {
        format!("OUTPUT={}", self.folder.path("out.tsv").display())
    }

    fn submit(&mut self, file: &str) {
        let setting = self.output_setting();
        self.via("a", &["submit", file, "--set", &setting]).finish().exits(0);
    }

    fn query(&mut self, node: &str, args: &[&str]) -> Vec<Value> {
        json_lines(&self.via(node, &["query"]).args(args).finish().exits(0).stdout)
    }

    fn status(&mut self, node: &str, name: &str) -> Value {
        serde_json::from_str(&self.via(node, &["status", name, "--json"]).finish().exits(0).stdout).unwrap()
    }

    fn kill_worker(&mut self, name: &str, index: usize) {
        let pid = self.status("a", name)["workers"][index]["pid"].as_i64().unwrap();
        kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
    }

    /// Checks the state and the output file against the first `count` lines.
    #[track_caller]
    fn assert_counted(&mut self, node: &str, count: u64) {
        let pair = |it: &Value| (it["id"].as_u64().unwrap(), it["total"].as_u64().unwrap());
        let totals: BTreeMap<_, _> = self.query(node, &["counter", "totals"]).iter().map(pair).collect();
        assert_eq!(totals, (0..IDS).map(|id| (id, count / IDS)).collect());
        wait_until("the output is published", || self.folder.read("out.tsv").lines().count() as u64 >= count);
        let expected = (0..count).map(|number| format!("{}\t{}", number % IDS, number / IDS + 1));
        assert_eq!(Audit::of(&self.folder.read("out.tsv"), expected), Audit::EXACT);
    }

    /// Has `fault` strike while two feeds through `node` are in mid-flow, and returns the new count of lines.
    fn feed_through(&mut self, node: &str, before: u64, fault: impl FnOnce(&mut Self)) -> u64 {
        const PART: u64 = 40 * IDS;
        let send = |feeds: &mut [Process; 2]| {
            feeds.iter_mut().for_each(|feed| feed.stdin().write_all(lines(0..PART).as_bytes()).unwrap());
        };
        let mut feeds = [(); 2].map(|()| self.via(node, &["feed", "counter", "numbers"]).spawn());
        send(&mut feeds);
        let published = before + 2 * PART;
        wait_until("both feeds flow", || self.folder.read("out.tsv").lines().count() as u64 >= published);
        send(&mut feeds);
        fault(self);
        send(&mut feeds);
        feeds.into_iter().for_each(|feed| drop(feed.finish().exits(0)));
        before + 6 * PART
    }

    /// Runs a topology as the "node" `run`.
    fn run(&mut self, file: &str, args: &[&str]) -> Process {
        let (address, setting) = (self.cluster.address("run"), self.output_setting());
        let run = self.via("run", &["run", file, "--set", &setting, "--listen", &address]).args(args).spawn();
        wait_until("it listens", || run.stderr().contains("is listening"));
        run
    }
}

#[test]
fn totals_stay_exact_whatever_is_killed() {
    let mut site = Site::of(&NODES);
    site.submit(COUNTER);
    let mut count = 0;
    for worker in [0, 2] {
        count = site.feed_through("b", count, |site| site.kill_worker("counter", worker));
        site.assert_counted("c", count);
    }
    for kills_leader in [false, true] {
        let leader = site.cluster.leader();
        let victim = NODES.into_iter().find(|node| (*node == leader) == kills_leader).unwrap();
        let survivor = NODES.into_iter().find(|node| *node != victim).unwrap();
        count = site.feed_through(victim, count, |site| site.cluster.kill(victim));
        site.assert_counted(survivor, count);
        site.cluster.join(victim, survivor);
        site.cluster.settle();
    }
    count = site.feed_through("a", count, |site| {
        NODES.iter().for_each(|node| site.cluster.signal(node, Signal::KILL));
        NODES.iter().for_each(|node| _ = site.cluster.wait_for_exit(node));
        NODES.iter().for_each(|node| site.cluster.start(node));
    });
    site.cluster.settle();
    site.assert_counted("b", count);
    assert_eq!(site.status("c", "counter")["components"][0]["emitted"], count);
}

#[test]
fn state_and_dead_letters_outlast_the_topology_and_mistakes_are_named() {
    let mut site = Site::of(&["a"]);
    site.via("a", &["feed", "counter", "numbers"]).finish().exits(1).says("`counter`");
    site.submit(COUNTER);
    site.via("a", &["feed", "counter", "totals"]).finish().exits(1).says("choose from `numbers`");
    site.via("a", &["query", "counter", "out"]).finish().exits(1).says("choose from `totals`");
    assert_eq!(site.query("a", &["counter", "totals"]), [] as [Value; 0]);

    let text = b"\xef\xbb\xbf{\"id\": -7, \"count\": 3}\r\n\nnot json\n\xff\n{\"id\": 8, \"count\": \"x\"}\n{\"id\": 9, \"count\": 4}";
    site.via("a", &["feed", "counter", "numbers"]).stdin(text).finish().exits(0);
    let too_long = [lines(9..10).into_bytes(), vec![b'x'; 17 << 20]].concat();
    let refused = site.via("a", &["feed", "counter", "numbers"]).stdin(too_long).finish();
    refused.exits(1).says("line 2: it is longer than the limit").says("committed: the first 1 line");
    site.via("a", &["kill", "counter"]).finish().exits(0);
    site.via("a", &["feed", "counter", "numbers"]).finish().exits(1).says("is not running: it was killed");

    assert_eq!(site.query("a", &["counter", "totals", "-7", "12"]), [json!({"id": -7, "total": 3})]);
    assert_eq!(site.query("a", &["counter", "totals", "9"]), [json!({"id": 9, "total": 5})]);
    let letters = json_lines(&site.via("a", &["dead-letters", "counter"]).finish().exits(0).stdout);
    assert_eq!(letters.iter().map(|letter| &letter["position"]).collect::<Vec<_>>(), [3, 4, 5]);
    assert_eq!((&letters[0]["component"], &letters[0]["record"]), (&json!("numbers"), &json!("not json")));
}

#[test]
fn without_a_quorum_feed_and_query_say_so() {
    let mut site = Site::of(&NODES);
    site.submit(COUNTER);
    ["b", "c"].iter().for_each(|node| site.cluster.kill(node));
    site.via("a", &["feed", "counter", "numbers"]).stdin(lines(0..1)).finish().exits(1).says("no quorum");
    site.via("a", &["query", "counter", "totals"]).finish().exits(1).says("no quorum");
}

#[test]
fn at_least_once_acks_every_message_across_workers_even_with_one_killed() {
    const COUNT: u64 = 6000;
    let mut site = Site::of(&["a"]);
    let topology = format!(
        r#"
        workers = 3
        guarantee = "at-least-once"
        checkpoint_interval = "100ms"
        spouts.numbers = {{ type = "generator", count = {COUNT}, rate = 2000, parallelism = 2 }}
        [bolts.relay]
        type = "select"
        fields = ["n"]
        parallelism = 3
        input = {{ from = "numbers", grouping = "fields", fields = ["n"] }}
        [bolts.out]
        type = "file"
        path = "${{OUTPUT}}"
        input = {{ from = "relay", grouping = "shuffle" }}
        "#
    );
    site.folder.write("acked.toml", topology);
    site.submit("acked.toml");
    wait_until("output flows", || !site.folder.read("out.tsv").is_empty());
    site.kill_worker("acked", 1);
    let status =
        wait_for("it finishes", || Some(site.status("a", "acked")).filter(|it| it["state"] == "finished"));
    assert_eq!(status["components"][0]["acked"], COUNT, "{status}");
    let audit = Audit::of(&site.folder.read("out.tsv"), 0..COUNT);
    assert_eq!((audit.lost, audit.invented), (0, 0));
}

/// Reported as <https://github.com/apache/storm/issues/5642>.
#[test]
fn a_late_tuple_reaches_its_consumer_in_another_worker_once_and_is_acked() {
    let mut site = Site::of(&["a"]);
    let topology = r#"
        workers = 4
        guarantee = "at-least-once"
        spouts.events = { type = "feeder", fields = ["time:int"], event_time = "time", max_delay = "0s" }
        [bolts.count]
        type = "aggregate"
        input = { from = "events", grouping = "global" }
        compute = ["count(*) AS n"]
        window = { tumbling = "10ms" }
        [bolts.late]
        type = "file"
        path = "${OUTPUT}"
        input = { from = "count", stream = "late", grouping = "shuffle" }
    "#;
    site.folder.write("late.toml", topology);
    site.submit("late.toml");
    let workers = site.status("a", "late")["workers"].clone();
    let has = |worker: &Value, name| worker["components"].as_array().unwrap().contains(&json!(name));
    assert!(!workers.as_array().unwrap().iter().any(|it| has(it, "count") && has(it, "late")), "{workers}");
    for time in [100, 1] {
        site.via("a", &["feed", "late", "events"]).stdin(format!("{{\"time\": {time}}}")).finish().exits(0);
    }
    site.via("a", &["kill", "late"]).finish().exits(0);
    assert_eq!(site.folder.read("out.tsv"), "1\n");
    let spout = &site.status("a", "late")["components"][0];
    assert_eq!((&spout["acked"], &spout["failed"]), (&json!(2), &json!(0)));
}

/// Reported as <https://github.com/apache/storm/issues/3981>.
#[test]
fn equal_byte_strings_from_two_workers_reach_the_same_task() {
    let mut site = Site::of(&["a"]);
    let topology = r#"
        workers = 2
        [spouts.keys]
        type = "generator"
        fields = ["key:bytes"]
        values = ["AAE=", "/wA=", "AA==", "gICA", "AQID"]
        count = 1000
        parallelism = 2
        [bolts.count]
        type = "aggregate"
        input = "keys"
        by = ["key"]
        compute = ["count(*) AS n"]
        parallelism = 4
        [bolts.out]
        type = "file"
        input = "count"
        path = "out.tsv"
    "#;
    site.folder.write("keys.toml", topology);
    site.via("a", &["submit", "keys.toml", "--wait"]).finish().exits(0).says("in 2 workers");
    let expected = ["/wA=\t200", "AA==\t200", "AAE=\t200", "AQID\t200", "gICA\t200"];
    assert_eq!(site.folder.sorted_lines("out.tsv"), expected);
    assert_eq!(site.query("a", &["keys", "count", "/wA="]), [json!({"key": "/wA=", "n": 200})]);
}

#[test]
fn a_run_that_listens_is_fed_queried_paused_and_killed() {
    let mut site = Site { cluster: Cluster::empty(), folder: Folder::new() };
    let run = site.run(COUNTER, &[]);
    site.via("run", &["feed", "counter", "numbers"]).stdin(lines(0..IDS) + "oops\n").finish().exits(0);
    site.assert_counted("run", IDS);
    wait_until("the dead letter is written", || !site.folder.dead_letters("counter").is_empty());
    let letters = site.via("run", &["dead-letters", "counter"]).finish().exits(0);
    assert_eq!(json_lines(&letters.stdout), site.folder.dead_letters("counter"));
    site.via("run", &["nodes"]).finish().exits(1).says("needs a cluster");
    let stranger = site.via("run", &["list"]).env(Token::VARIABLE, Token::generate().reveal());
    stranger.finish().exits(1).says("different token");

    site.via("run", &["deactivate", "counter"]).finish().exits(0);
    let held = site.via("run", &["feed", "counter", "numbers"]).stdin(lines(0..IDS)).spawn();
    wait_until("it says why it waits", || held.stderr().contains("deactivated"));
    assert_eq!(site.status("run", "counter")["state"], "inactive");
    site.assert_counted("run", IDS);
    site.via("run", &["activate", "counter"]).finish().exits(0);
    held.finish().exits(0);
    site.assert_counted("run", 2 * IDS);
    site.via("run", &["kill", "counter"]).finish().exits(0);
    run.wait().exits(3);
}

#[test]
fn a_feed_does_not_wait_for_the_checkpoint_interval_under_any_guarantee() {
    let counter = std::fs::read_to_string(COUNTER).unwrap();
    for guarantee in ["exactly-once", "at-least-once", "at-most-once"] {
        let mut site = Site { cluster: Cluster::empty(), folder: Folder::new() };
        site.folder
            .write("slow.toml", format!("guarantee = '{guarantee}'\ncheckpoint_interval = '1h'\n{counter}"));
        let _run = site.run("slow.toml", &[]);
        for text in ["\n".to_owned(), lines(0..IDS)] {
            site.via("run", &["feed", "counter", "numbers"]).stdin(text).finish().exits(0);
        }
        site.assert_counted("run", IDS);
    }
}

#[test]
fn a_stop_without_a_state_directory_ends_the_input_of_a_run_that_listens() {
    let mut site = Site { cluster: Cluster::empty(), folder: Folder::new() };
    site.folder
        .write("final.toml", std::fs::read_to_string(COUNTER).unwrap().replace("\"each\"", "\"final\""));
    let run = site.run("final.toml", &[]);
    site.via("run", &["feed", "counter", "numbers"]).stdin(lines(7..8).repeat(3)).finish().exits(0);
    run.end_with(Signal::INT).exits(0);
    assert_eq!(site.folder.read("out.tsv"), "7\t3\n");
}

#[test]
fn a_feed_outlasts_a_run_that_crashes_and_resumes() {
    let mut site = Site { cluster: Cluster::empty(), folder: Folder::new() };
    let mut run = Some(site.run(COUNTER, &["--state-dir", "state"]));
    let count = site.feed_through("run", 0, |site| {
        run.take().unwrap().end_with(Signal::KILL);
        run = Some(site.run(COUNTER, &["--state-dir", "state"]));
    });
    site.assert_counted("run", count);
}

#[test]
fn a_program_feeds_its_own_topology_until_it_drops_the_handle() {
    const COUNT: u64 = 20_000;
    let (spout, feeder) = Feeder::new(["n:int"]);
    let (mut topology, folder) = (TopologyBuilder::new("fed"), Folder::new());
    topology.spout("numbers", spout).parallelism(3);
    topology.builtin_bolt("out", "file").set("path", folder.path("out.tsv")).shuffle("numbers");
    feeder.feed([0]).unwrap();
    let running = LocalCluster::new().start(&topology).unwrap();
    assert!(feeder.feed((1, 2)).is_err() && feeder.feed(["one"]).is_err());
    let other = feeder.clone();
    drop(feeder);
    (1..COUNT).for_each(|n| other.feed([n]).unwrap());
    drop(other);
    running.wait().unwrap();
    assert_eq!(Audit::of(&folder.read("out.tsv"), 0..COUNT), Audit::EXACT);
}
