//! Nodes form a cluster, and keep it through failures.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::cluster::{Cluster, assert_refused};

const THREE: [&str; 3] = ["a", "b", "c"];

fn field<'a>(nodes: &'a [Value], name: &str, field: &str) -> &'a Value {
    nodes.iter().find(|node| node["name"] == name).map_or(&Value::Null, |node| &node[field])
}

fn table(cluster: &Cluster) -> String {
    String::from_utf8(cluster.client(&["nodes"]).output().unwrap().stdout).unwrap()
}

fn clusters_founded(cluster: &Cluster) -> usize {
    THREE.iter().map(|name| cluster.log(name).matches("started a new cluster").count()).sum()
}

#[test]
fn three_commands_make_a_cluster_in_any_order() {
    let mut cluster = Cluster::empty();
    let seed = cluster.address("a");
    cluster.spawn("b", &["join", &seed, "--label", "disk=ssd"]);
    cluster.start("a");
    let nodes = cluster.settle();
    assert_eq!(field(&nodes, "b", "role"), "learner");
    assert_eq!(field(&nodes, "b", "labels")["disk"], "ssd");
    assert!(table(&cluster).contains("can take no failures"));
    cluster.wait_for_log("a", &format!("streamd join {seed}"));

    cluster.join("c", "b");
    cluster.settle();
    assert!(table(&cluster).contains("can take 1 failure"));
    assert!(cluster.client(&["health"]).output().unwrap().status.success());
}

#[test]
fn expected_nodes_form_one_cluster_and_a_wiped_one_never_forms_another() {
    let mut cluster = Cluster::empty();
    let [a, b, c] = THREE.map(|name| cluster.address(name));
    let command = ["join", "--expect", "3", &a, &b, &c];
    cluster.spawn("a", &command);
    cluster.spawn("b", &command);
    cluster.wait_for_log("a", &format!("{c} does not answer"));
    assert_refused(&mut cluster.client(&["health"]), 1, "still waiting");
    cluster.spawn("c", &command);
    let founder = cluster.leader();

    THREE.iter().for_each(|name| cluster.kill(name));
    cluster.wipe(&founder);
    cluster.spawn(&founder, &command);
    cluster.wait_for_log(&founder, "does not answer");
    THREE.iter().filter(|name| **name != founder).for_each(|name| cluster.spawn(name, &command));
    cluster.settle();
    assert_eq!(clusters_founded(&cluster), 1);
}

#[test]
fn a_killed_leader_is_succeeded_and_comes_back() {
    let mut cluster = Cluster::of(&THREE);
    let old = cluster.leader();
    cluster.kill(&old);
    assert!(cluster.json(&["nodes"]).is_some(), "a request waits for the election");
    assert_ne!(cluster.leader(), old);
    assert_eq!(field(&cluster.settle(), &old, "alive"), false);
    cluster.start(&old);
    assert_eq!(cluster.settle().len(), 3);
}

#[test]
fn a_paused_leader_is_succeeded_and_accuses_nobody_when_it_wakes() {
    let mut cluster = Cluster::of(&THREE);
    cluster.signal("a", Signal::STOP);
    cluster.wait_for_nodes("a to be dead", |nodes| field(nodes, "a", "alive") == false);
    cluster.signal("a", Signal::CONT);
    assert_ne!(cluster.leader(), "a");
    assert!(!cluster.log("b").contains("c is down") && !cluster.log("c").contains("b is down"));
}

#[test]
fn sigterm_hands_over_leadership() {
    let mut cluster = Cluster::of(&THREE);
    let old = cluster.leader();
    cluster.signal(&old, Signal::TERM);
    assert!(cluster.wait_for_exit(&old).success());
    let heir = cluster.leader();
    assert!(cluster.log(&old).contains(&format!("node {heir} leads")), "it saw its successor before it left");
}

#[test]
fn nodes_resume_at_new_addresses_singly_and_all_at_once() {
    let mut cluster = Cluster::of(&THREE);
    cluster.kill("b");
    cluster.relocate("b");
    cluster.start("b");
    cluster.settle();

    for name in THREE {
        cluster.kill(name);
        cluster.relocate(name);
    }
    cluster.start("a");
    cluster.join("b", "a");
    cluster.join("c", "a");
    assert_eq!(cluster.settle().len(), 3);

    THREE.iter().for_each(|name| cluster.kill(name));
    THREE.iter().for_each(|name| cluster.start(name));
    cluster.settle();
    assert_eq!(clusters_founded(&cluster), 1);
}

#[test]
fn each_node_in_turn_can_be_wiped_and_take_its_old_name_and_address() {
    let mut cluster = Cluster::of(&THREE);
    for (name, seed) in [("a", "b"), ("b", "c"), ("c", "a")] {
        cluster.kill(name);
        cluster.wipe(name);
        cluster.join(name, seed);
        assert_eq!(cluster.settle().len(), 3);
    }
}

#[test]
fn without_a_quorum_commands_say_so_until_it_is_back() {
    let mut cluster = Cluster::of(&THREE);
    cluster.kill("b");
    cluster.kill("c");
    assert_refused(&mut cluster.client(&["nodes"]), 1, "no quorum");
    assert_refused(&mut cluster.client(&["health"]), 1, "cannot reach b, c");
    cluster.start("c");
    cluster.settle();
}

#[test]
fn a_learner_replaces_a_voter_that_stays_dead() {
    let mut cluster = Cluster::of(&THREE);
    cluster.join("d", "a");
    assert_eq!(field(&cluster.settle(), "d", "role"), "learner");
    cluster.kill("b");
    assert_eq!(field(&cluster.settle(), "b", "role"), "learner");
    cluster.kill("a");
    cluster.settle();
}

#[test]
fn a_live_nodes_name_and_directory_are_not_to_be_had() {
    let mut cluster = Cluster::of(&["a"]);
    let (seed, free) = (cluster.address("a"), cluster.free_address());
    let join = |dir| {
        let mut command = cluster.streamd(&["join", &seed, "--name", "a", "--listen", &free, "--data-dir"]);
        command.arg(cluster.data_dir(dir));
        command
    };
    assert_refused(&mut join("other"), 1, "choose another with --name");
    assert_refused(&mut join("a"), 1, "in use by another streamd process");
    cluster.settle();
}

#[test]
fn a_node_that_lost_its_log_or_cannot_read_its_directory_stays_out() {
    let mut cluster = Cluster::of(&["a"]);
    cluster.kill("a");
    let (log, record) = (cluster.data_dir("a").join("raft.redb"), cluster.data_dir("a").join("node.json"));
    let mut assert_stays_out = |reason| {
        cluster.start("a");
        assert_eq!(cluster.wait_for_exit("a").code(), Some(1));
        cluster.wait_for_log("a", reason);
    };
    let mut damaged = fs::read(&log).unwrap();
    damaged.iter_mut().skip(4096).step_by(7).for_each(|byte| *byte ^= 1);
    fs::write(&log, damaged).unwrap();
    assert_stays_out("empty the data directory");
    fs::write(&log, "").unwrap();
    assert_stays_out("empty the data directory");
    fs::remove_file(&log).unwrap();
    assert_stays_out("empty the data directory");
    fs::write(&record, r#"{"format": 99}"#).unwrap();
    assert_stays_out("is in format 99");
}

#[test]
fn clients_beside_a_node_with_the_default_directory_need_no_flags() {
    let mut cluster = Cluster::empty();
    let address = cluster.free_address();
    let bare = |args: &[&str]| {
        let mut command = cluster.streamd(args);
        command.env_remove("STREAMD_TOKEN");
        command
    };
    assert_refused(&mut bare(&["nodes"]), 2, "no token");
    assert_refused(&mut bare(&["join", &address, "--listen", &address]), 2, "needs its cluster's token");
    let (start, mut health) = (bare(&["start", "--listen", &address]), bare(&["health"]));
    cluster.adopt("a", start);
    cluster.wait_for_log("a", "is ready");
    assert!(health.output().unwrap().status.success());
}
