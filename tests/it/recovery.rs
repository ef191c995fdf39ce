//! Topologies on a cluster whose workers and nodes die, hang, and come back.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::{Pid, Signal, getpriority_process};
use serde_json::Value;

use crate::support::cluster::{Cluster, assert_refused};
use crate::support::topologies::{count, is_alive, signal_worker, worker_of, workers};
use crate::support::{Audit, Folder, wait_until};
use crate::topologies::{cluster_with, kill_and_audit, numbers, wait_for_output};

/// Submits [`numbers`] as `n`, and returns its status once it has written something.
fn start(cluster: &Cluster, folder: &Folder, options: &str) -> Value {
    cluster.submit(folder, "n", &numbers("n", options), &[]).exits(0);
    wait_for_output(folder, "n");
    cluster.status("n")
}

/// Waits until `n` runs, and writes, without these workers.
#[track_caller]
fn wait_for_recovery(cluster: &Cluster, folder: &Folder, is_gone: impl Fn(&(String, i32)) -> bool) -> Value {
    let has_recovered =
        |status: &Value| status["state"] == "running" && !workers(status).iter().any(&is_gone);
    let status = cluster.wait_for_status("n", "it to recover", has_recovered);
    wait_for_output(folder, "n");
    status
}

#[test]
fn a_dead_or_hung_worker_is_replaced_and_no_other() {
    let (cluster, folder) = (Cluster::of(&["a"]), Folder::new());
    cluster.submit(&folder, "other", &numbers("other", ""), &[]).exits(0);
    let (before, other) =
        (workers(&start(&cluster, &folder, "workers = 3")), workers(&cluster.status("other")));
    let priority = |pid| getpriority_process(Pid::from_raw(pid)).unwrap();
    assert!(priority(before[0].1) > priority(0) || priority(0) == 19);

    signal_worker(before[0].1, Signal::KILL);
    let status = wait_for_recovery(&cluster, &folder, |worker| *worker == before[0]);
    assert_eq!(workers(&status)[1..], before[1..]);
    assert!(status["last_setback"].as_str().unwrap().contains("SIGKILL"), "{status}");

    let hung = worker_of(&status, "out");
    signal_worker(hung.1, Signal::STOP);
    wait_for_recovery(&cluster, &folder, |worker| *worker == hung);
    assert!(!is_alive(hung.1));
    kill_and_audit(&cluster, &folder, "n");

    let untouched = cluster.status("other");
    assert!(workers(&untouched) == other && untouched["last_setback"].is_null(), "{untouched}");
    kill_and_audit(&cluster, &folder, "other");
}

#[test]
fn a_topology_that_keeps_crashing_fails_and_can_be_resumed() {
    let (cluster, folder) =
        (Cluster::of(&["a"]), Folder::with(&[("out", "a file where a folder should be")]));
    let topology = "[spouts.in]\ntype = 'generator'\ncount = 100\nrate = 100\n\
                    [bolts.out]\ntype = 'file'\ninput = 'in'\npath = 'out/{part}.tsv'";
    let failed = cluster.submit(&folder, "job", topology, &["--wait"]).exits(1);
    failed.says("times from one checkpoint").says("on node a, bolt `out`: cannot write");
    assert_eq!(cluster.status("job")["state"], "failed");

    fs::remove_file(folder.path("out")).unwrap();
    cluster.submit(&folder, "job", topology, &["--wait"]).exits(0).says("resuming");
    let parts = fs::read_dir(folder.path("out")).unwrap();
    let output: String = parts.map(|part| fs::read_to_string(part.unwrap().path()).unwrap()).collect();
    assert_eq!(Audit::of(&output, 0..100), Audit::EXACT);
}

#[test]
fn a_frozen_node_is_replaced_and_its_worker_does_no_harm_when_it_wakes() {
    let (mut cluster, folder) = (Cluster::of(&["a", "b", "c"]), Folder::new());
    let (node, zombie) = worker_of(&start(&cluster, &folder, "workers = 1"), "out");
    cluster.signal(&node, Signal::STOP);
    signal_worker(zombie, Signal::STOP);
    wait_for_recovery(&cluster, &folder, |worker| worker.0 == node);

    // It wakes first, so that nothing stops it but the refusal of its commits.
    signal_worker(zombie, Signal::CONT);
    (0..3).for_each(|_| wait_for_output(&folder, "n"));
    cluster.signal(&node, Signal::CONT);
    wait_until("the zombie to end", || !is_alive(zombie));
    kill_and_audit(&cluster, &folder, "n");
}

#[test]
fn nodes_that_are_lost_with_their_disks_take_no_committed_state_along() {
    let (mut cluster, folder) = (Cluster::of(&["a", "b", "c"]), Folder::new());
    let blobs = |cluster: &Cluster, node| -> BTreeSet<_> {
        fs::read_dir(cluster.data_dir(node).join("blobs"))
            .unwrap()
            .map(|blob| blob.unwrap().file_name())
            .collect()
    };
    let before = workers(&start(&cluster, &folder, ""));
    let at_first = blobs(&cluster, "c");
    cluster.kill("a");
    wait_until("its worker to die too", || before.iter().all(|(node, pid)| node != "a" || !is_alive(*pid)));
    cluster.wipe("a");
    let after = workers(&wait_for_recovery(&cluster, &folder, |worker| worker.0 == "a"));
    assert!(before.iter().all(|worker| worker.0 == "a" || after.contains(worker)), "{before:?} {after:?}");
    cluster.join("a", "b");
    cluster.settle();
    let stopped = kill_and_audit(&cluster, &folder, "n");

    // Only the new node is left to have the state, from the copies that it was given.
    wait_until("superseded blobs to be collected", || !at_first.is_subset(&blobs(&cluster, "c")));
    for node in ["b", "c"] {
        cluster.kill(node);
        cluster.wipe(node);
        cluster.join(node, "a");
        cluster.settle();
    }
    cluster.submit(&folder, "n", &numbers("n", ""), &[]).exits(0).says("resuming");
    wait_for_output(&folder, "n");
    assert!(count(&kill_and_audit(&cluster, &folder, "n"), "out", "acked") > count(&stopped, "out", "acked"));
}

#[test]
fn without_a_quorum_commands_fail_and_all_goes_on_when_it_is_back() {
    let (mut cluster, folder) = (cluster_with(&[], &["--label", "keeps=running"]), Folder::new());
    let pinned = numbers("n", "workers = 1").replace("type =", "on = { keeps = 'running' }\ntype =");
    cluster.submit(&folder, "n", &pinned, &[]).exits(0);
    let before = workers(&cluster.status("n"));

    // Row C2: a new leader moves nothing that is healthy.
    let leader = cluster.leader();
    assert_ne!(leader, "c");
    cluster.kill(&leader);
    cluster.wait_for_nodes("a new leader to miss the old", |nodes| {
        nodes.iter().any(|node| node["alive"] == false)
    });
    wait_for_output(&folder, "n");

    let follower = if leader == "a" { "b" } else { "a" };
    cluster.kill(follower);
    for command in [&["status", "n"][..], &["list"], &["remove", "n"]] {
        assert_refused(&mut cluster.client(command), 1, "no quorum");
    }
    cluster.submit(&folder, "other", &numbers("other", ""), &[]).exits(1).says("no quorum");
    cluster.join(follower, "c");
    let status = wait_for_recovery(&cluster, &folder, |_| false);
    assert!(workers(&status) == before && status["last_setback"].is_null(), "{status}");

    // It has nowhere else to go, and says so.
    cluster.join(&leader, "c");
    cluster.settle();
    cluster.kill("c");
    let says_why = |status: &Value| status["reason"].as_str().is_some_and(|it| it.contains("keeps=running"));
    assert_eq!(cluster.wait_for_status("n", "it to wait", says_why)["state"], "recovering");
    let seed = cluster.address("a");
    cluster.spawn("c", &["join", &seed, "--label", "keeps=running"]);
    wait_for_recovery(&cluster, &folder, |worker| *worker == before[0]);
    kill_and_audit(&cluster, &folder, "n");
}

#[test]
fn a_node_that_is_told_to_stop_hands_over_and_a_restart_of_all_loses_nothing() {
    let (mut cluster, folder) = (Cluster::of(&["a", "b", "c"]), Folder::new());
    start(&cluster, &folder, "");
    cluster.signal("a", Signal::TERM);
    assert!(cluster.wait_for_exit("a").success());
    let status = wait_for_recovery(&cluster, &folder, |worker| worker.0 == "a");
    assert!(status["last_setback"].is_null(), "nothing was rolled back: {status}");

    ["b", "c"].into_iter().for_each(|node| cluster.kill(node));
    ["a", "b", "c"].into_iter().for_each(|node| cluster.start(node));
    wait_for_recovery(&cluster, &folder, |worker| workers(&status).contains(worker));
    kill_and_audit(&cluster, &folder, "n");
}
