//! The commands that run topologies on a cluster, and where their tasks and files go.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, assert_refused};
use crate::support::topologies::{count, is_alive, worker_of, workers};
use crate::support::{Audit, Folder, wait_until};

/// Writes 0, 1, 2... to `NAME.tsv`, by way of keyed state in every worker.
pub fn numbers(name: &str, options: &str) -> String {
    format!(
        r#"
        checkpoint_interval = "100ms"
        {options}
        [spouts.numbers]
        type = "generator"
        rate = 200
        [bolts.once]
        type = "aggregate"
        input = "numbers"
        by = ["n"]
        compute = ["count(*) AS seen"]
        emit = "each"
        parallelism = 3
        [bolts.out]
        type = "file"
        input = "once"
        path = "{name}.tsv"
        "#
    )
}

/// Waits until more of [`numbers`] has been written.
#[track_caller]
pub fn wait_for_output(folder: &Folder, name: &str) {
    let size = || folder.read(&format!("{name}.tsv")).len();
    let before = size();
    wait_until("more output", || size() > before);
}

/// Kills [`numbers`], and checks that its output and its counts agree exactly. Returns its last status.
#[track_caller]
pub fn kill_and_audit(cluster: &Cluster, folder: &Folder, name: &str) -> Value {
    cluster.invoke(folder, &["kill", name]).finish().exits(0).says("it was killed");
    let status = cluster.status(name);
    let emitted = count(&status, "numbers", "emitted");
    let expected = (0..emitted).map(|n| format!("{n}\t1"));
    assert_eq!(Audit::of(&folder.read(&format!("{name}.tsv")), expected), Audit::EXACT);
    assert_eq!((&status["state"], count(&status, "out", "acked")), (&json!("stopped"), emitted));
    assert!(emitted > 0 && workers(&status).is_empty());
    status
}

/// A cluster whose nodes `b` and `c` have these further arguments. `a` leads.
pub fn cluster_with(b: &[&str], c: &[&str]) -> Cluster {
    let mut cluster = Cluster::empty();
    cluster.start("a");
    let seed = cluster.address("a");
    cluster.spawn("b", &[&["join", &seed], b].concat());
    cluster.spawn("c", &[&["join", &seed], c].concat());
    cluster.settle();
    cluster
}

fn copy(spout: &str) -> String {
    format!("[spouts.in]\n{spout}\n[bolts.out]\ntype = 'file'\ninput = 'in'\npath = 'out.tsv'\n")
}

#[test]
fn a_topology_is_paused_killed_resumed_and_removed() {
    let (cluster, folder) = (Cluster::of(&["a", "b", "c"]), Folder::new());
    let run = |args: &[&str]| cluster.invoke(&folder, args).finish();
    let submit = |args| cluster.submit(&folder, "n", &numbers("n", ""), args);
    assert!(!submit(&[]).exits(0).stderr.contains("resuming"));
    let status = cluster.status("n");
    assert_eq!((&status["state"], &status["guarantee"]), (&json!("running"), &json!("exactly-once")));
    let (nodes, pids): (BTreeSet<_>, Vec<_>) = workers(&status).into_iter().unzip();
    assert_eq!((nodes.len(), count(&status, "once", "parallelism")), (3, 3));
    submit(&[]).exits(1).says("`n` is running");
    run(&["remove", "n"]).exits(1).says("streamd kill n");
    wait_for_output(&folder, "n");

    run(&["deactivate", "n"]).exits(0);
    let paused = count(&cluster.status("n"), "numbers", "emitted");
    wait_until("the output to catch up", || folder.read("n.tsv").lines().count() as u64 == paused);
    assert_eq!(count(&cluster.status("n"), "numbers", "emitted"), paused);
    assert!(run(&["list"]).exits(0).stdout.contains("inactive"));
    run(&["activate", "n"]).exits(0);
    wait_for_output(&folder, "n");

    kill_and_audit(&cluster, &folder, "n");
    assert!(!pids.into_iter().any(is_alive));
    assert!(
        nodes.iter().all(|node| fs::read_dir(cluster.data_dir(node).join("workers")).unwrap().count() == 0)
    );
    run(&["activate", "n"]).exits(1).says("is not running");

    submit(&[]).exits(0).says("resuming n from checkpoint");
    wait_for_output(&folder, "n");
    run(&["kill", "n", "--now"]).exits(0);
    assert!(count(&cluster.status("n"), "numbers", "emitted") > paused);
    submit(&[]).exits(0).says("resuming");
    kill_and_audit(&cluster, &folder, "n");

    fs::remove_file(folder.path("n.tsv")).unwrap();
    assert!(!submit(&["--fresh"]).exits(0).stderr.contains("resuming"));
    wait_for_output(&folder, "n");
    kill_and_audit(&cluster, &folder, "n");

    run(&["remove", "n"]).exits(0);
    assert_eq!(cluster.json(&["list"]), Some(json!([])));
    run(&["status", "n"]).exits(1).says("there is no topology `n`");
    wait_until("its logs to go", || nodes.iter().all(|node| !cluster.data_dir(node).join("logs/n").exists()));
}

#[test]
fn submit_waits_for_the_end_or_says_what_is_wrong() {
    let (cluster, folder) =
        (Cluster::of(&["a"]), Folder::with(&[("in.jsonl", "{\"n\": 1}\nbad\n{\"n\": 2}\n")]));
    let submit = |topology: &str, args| cluster.submit(&folder, "job", topology, args);
    submit(&copy("type = 'generator'\ncuont = 1"), &[]).exits(2).says("cuont");
    submit(&copy("type = 'stdin'"), &[]).exits(2).says("streamd feed");
    submit(&copy("type = 'file'\npath = 'nowhere.txt'"), &[]).exits(1).says("on node a").says("nowhere.txt");
    let status = cluster.status("job");
    assert!(status["state"] == "failed" && status["reason"].as_str().unwrap().contains("nowhere.txt"));

    // A name that has finished starts afresh.
    let counting =
        format!("workers = 2\n{}", copy("type = 'generator'\ncount = '${COUNT}'\nparallelism = 2"));
    for round in 1..=2 {
        submit(&counting, &["--wait", "--set", "COUNT=5000"]).exits(0).says("job has finished");
        assert_eq!(folder.read("out.tsv").lines().count(), round * 5000);
    }
    let status = cluster.status("job");
    assert_eq!((&status["state"], count(&status, "in", "emitted")), (&json!("finished"), 5000));

    submit(&copy("type = 'file'\npath = 'in.jsonl'\nfields = ['n:int']"), &["--wait"])
        .exits(3)
        .says("1 dead letter");
    let status = cluster.status("job");
    assert_eq!((count(&status, "in", "dead_letters"), count(&status, "out", "acked")), (1, 2));
    assert_refused(&mut cluster.streamd(&["worker", "job"]), 1, "streamd submit");
}

#[test]
fn tasks_go_where_their_labels_and_the_ports_allow() {
    let cluster =
        cluster_with(&["--label", "disk=ssd", "--worker-ports", "17900-17900"], &["--label", "gpu=1"]);
    let folder = Folder::new();
    let on = |spout, bolt| {
        let spout = format!("[spouts.in]\ntype = 'generator'\nrate = 10\non = {{ {spout} }}");
        format!("{spout}\n[bolts.out]\ntype = 'discard'\ninput = 'in'\non = {{ {bolt} }}")
    };
    cluster.submit(&folder, "one", &on("disk = 'ssd'", "gpu = '1'"), &[]).exits(0);
    let status = cluster.wait_for_status("one", "tuples to cross", |it| count(it, "out", "acked") > 0);
    assert_eq!((worker_of(&status, "in").0, worker_of(&status, "out").0), ("b".into(), "c".into()));
    let sockets = fs::read_to_string("/proc/net/udp").unwrap();
    assert!(workers(&status).len() == 2 && sockets.contains(&format!(":{:04X} ", 17900)));

    cluster.submit(&folder, "two", &on("disk = 'ssd'", ""), &[]).exits(1).says("--worker-ports");
    cluster
        .submit(&folder, "two", &on("disk = 'tape'", ""), &[])
        .exits(1)
        .says("--label disk=tape, for `in`");
    cluster.submit(&folder, "two", &format!("workers = 1\n{}", on("", "")), &[]).exits(0);
    assert_eq!(worker_of(&cluster.status("two"), "in").0, "a", "that node is idle");
}

#[test]
fn resources_travel_with_the_topology_and_never_from_outside_its_folder() {
    let (cluster, folder) = (Cluster::of(&["a"]), Folder::with(&[("data/in.txt", "one\ntwo\n")]));
    let spout = "type = 'file'\npath = 'data/*.txt'\n[spouts.clock]\ntype = 'generator'\nrate = 1";
    let topology = format!("resources = ['data']\n{}", copy(spout));
    cluster.submit(&folder, "job", &topology, &[]).exits(0);
    fs::remove_file(folder.path("data/in.txt")).unwrap();
    wait_until("the output", || folder.sorted_lines("out.tsv") == ["one", "two"]);
    let pid = worker_of(&cluster.status("job"), "in").1;
    assert_eq!(fs::read_to_string(format!("/proc/{pid}/cwd/data/in.txt")).unwrap(), "one\ntwo\n");

    let elsewhere = Folder::with(&[("private.txt", "not for shipping")]);
    symlink(elsewhere.path("private.txt"), folder.path("data/link.txt")).unwrap();
    cluster.submit(&folder, "link", &topology, &[]).exits(2).says("`data/link.txt`: it leads out");
    cluster.submit(&folder, "up", &topology.replace("['data']", "['..']"), &[]).exits(2).says("not within");
}

#[test]
fn no_status_log_or_worker_shows_a_secret() {
    const SECRET: &str = "correct-horse-battery";
    let (cluster, folder) = (Cluster::of(&["a"]), Folder::new());
    let topology = "[spouts.in]\ntype = 'generator'\nrate = 20\ncount = 100000\nfields = ['word']\nvalues = [['${KEY}']]\n\
                    [bolts.out]\ntype = 'stdout'\ninput = 'in'";
    let submitted = cluster.submit(&folder, "job", topology, &["--set", &format!("KEY={SECRET}")]).exits(0);
    let status = cluster.status("job");
    let (log, pid) = (status["workers"][0]["log"].as_str().unwrap(), workers(&status)[0].1);
    wait_until("the value to be printed", || fs::read_to_string(log).unwrap().contains("${KEY}"));
    assert_eq!(fs::metadata(log).unwrap().permissions().mode() & 0o077, 0);

    let of_worker =
        |file| String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap()).into_owned();
    let table = cluster.invoke(&folder, &["status", "job"]).finish().exits(0).stdout;
    let logs = [cluster.log("a"), fs::read_to_string(log).unwrap(), submitted.stderr];
    for text in [table, status.to_string(), of_worker("environ"), of_worker("cmdline")].iter().chain(&logs) {
        assert!(!text.contains(SECRET) && !text.contains(cluster.token.reveal()), "{text}");
    }
}
