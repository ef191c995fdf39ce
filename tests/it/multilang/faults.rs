//! Children that crash, hang, shout or lie harm only themselves.

use rustix::process::Signal;

use super::{notes, numbers, scripts, through_bolt};
use crate::support::{Folder, wait_until};

/// A bolt that passes on each `n`, after running this line.
fn relay(line: &str) -> Folder {
    let bolt = format!(
        "for id, n in tuples():\n    {line}\n    emit([n], anchors=[id], need_task_ids=False)\n    send('ack', id=id)"
    );
    scripts(&[("bolt.py", &bolt)])
}

fn all_but(count: u64, missing: &[u64]) -> Vec<u64> {
    (0..count).filter(|n| !missing.contains(n)).collect()
}

#[test]
fn a_poison_tuple_is_the_only_dead_letter_and_carries_the_traceback() {
    for keys in ["", "pure = true"] {
        let folder = relay("assert n != 300, 'poison'");
        folder.run(&through_bolt(600, "max_retries = 0", keys)).exits(3).says("AssertionError: poison");
        assert_eq!(numbers(&folder), all_but(600, &[300]));
        let [letter] = &folder.dead_letters("test")[..] else { panic!("one dead letter") };
        assert!(letter["record"]["n"] == 300 && letter["cause"].as_str().unwrap().contains("Traceback"));
    }
}

#[test]
fn what_a_pure_bolt_emitted_before_it_crashed_leaves_no_trace() {
    let folder = relay("if n == 50 and first_time('crash'): emit([999], anchors=[id]); os._exit(9)");
    folder.run(&through_bolt(100, "", "pure = true")).exits(0).says("exit status: 9");
    assert_eq!(numbers(&folder), all_but(100, &[]));
}

#[test]
fn a_child_that_hangs_once_is_replaced_while_the_other_task_goes_on() {
    let folder = relay(
        "note('seen', task)\n    if n == 20 and first_time('hang'): note('hung', task); time.sleep(1000)",
    );
    let topology = through_bolt(400, "", "parallelism = 2\ntimeout = \"3s\"");
    folder.run(&topology).exits(0).says("was silent for 3s");
    assert_eq!(numbers(&folder), all_but(400, &[]));
    let hung = &notes(&folder, "hung")[0];
    assert!(notes(&folder, "seen").iter().filter(|task| *task != hung).count() > 100);
}

#[test]
fn a_slow_child_is_not_taken_for_dead_and_its_queue_does_not_time_out() {
    // It is fast at first, so that many tuples are waiting when it slows down.
    let folder = relay("time.sleep(0.1 if n >= 960 else 0)");
    let topology =
        through_bolt(1000, "message_timeout = \"2s\"\nmax_retries = 0", "pure = true\ntimeout = \"3s\"");
    assert_eq!(folder.run(&topology).exits(0).stderr, "");
    assert_eq!(numbers(&folder), all_but(1000, &[]));
}

#[test]
fn a_tuple_that_gets_no_verdict_is_retried() {
    let folder = relay("if n == 3 and first_time('forgot'): continue");
    folder
        .run(&through_bolt(10, "message_timeout = \"1s\"", "pure = true"))
        .exits(0)
        .says("neither ack nor fail");
    assert_eq!(numbers(&folder), all_but(10, &[]));
}

#[test]
fn a_flood_on_standard_error_is_cut_short_and_holds_nothing_up() {
    let folder = relay("sys.stderr.write('x' * 300_000 + '\\n')");
    let run = folder.run(&through_bolt(100, "", "")).exits(0).says("lines were left out");
    assert!(run.stderr.len() < 25_000_000);
    assert_eq!(numbers(&folder), all_but(100, &[]));
}

#[test]
fn wrong_messages_cost_only_their_tuples() {
    let folder = relay(
        "if n == 1: emit([n, n], anchors=[id])
    if n == 2: emit(['two'], anchors=[id])
    if n == 3: emit([n], anchors=[id], task=1)
    if n == 4: send('log', msg='x' * 5000)
    if n == 5: print('{\"command\": \"emit\", \"tuple\": [\\nend')
    if n == 6: send('ack', id='nonsense'); send('fail', id='424242'); send('dance'); send('sync')",
    );
    folder.run(&through_bolt(8, "max_retries = 0", "pure = true\nmax_message_size = \"4KiB\"")).exits(3);
    assert_eq!(numbers(&folder), [0, 6, 7]);
    let mut letters = folder.dead_letters("test");
    letters.sort_by_key(|letter| letter["record"]["n"].as_i64());
    let causes =
        ["does not fit the fields", "not of type int", "not direct", "max_message_size", "not valid JSON"];
    assert_eq!(letters.len(), causes.len());
    for (letter, cause) in letters.iter().zip(causes) {
        assert!(letter["cause"].as_str().unwrap().contains(cause), "{letter}");
    }
}

#[test]
fn a_command_that_cannot_work_fails_the_run_and_says_why() {
    let folder = scripts(&[("early.py", "raise ValueError('no database')")]);
    for (command, reason) in [
        (r#""no-such-interpreter", "bolt.py""#, "no such program is on the PATH"),
        (r#""python3 bolt.py""#, "each argument as an item of its own"),
        (r#""./wire.py""#, "not executable"),
        (r#""python3", "missing.py""#, "missing.py': [Errno 2]"),
        (r#""python3", "early.py""#, "failed to start 5 times"),
    ] {
        let topology = through_bolt(1, "", "").replace(r#""python3", "bolt.py""#, command);
        folder.run(&topology).exits(1).says("error: bolt `child`").says(reason);
    }
}

#[test]
fn a_spout_that_crashes_or_hangs_is_restarted_and_hears_only_of_its_own_emits() {
    let spout = "
life = 0 if first_time('0') else 1 if first_time('1') else 2
for turn, order in enumerate(messages()):
    assert (turn == 0) == (order['command'] == 'activate')
    if turn == 1:
        emit([life], id=life)
        life == 0 and sys.exit('it crashed')
        life == 1 and time.sleep(1000)
    if order['command'] == 'ack':
        note('acks', [life, order['id']])
    send('sync')";
    let folder = scripts(&[("spout.py", spout)]);
    folder.write(
        "test.toml",
        r#"spouts.child = { type = "shell", command = ["python3", "spout.py"], fields = ["n"], timeout = "2s" }
        bolts.out = { type = "file", input = "child", path = "out.txt", format = "tsv" }"#,
    );
    let run = folder.streamd(&["run", "test.toml"]).spawn();
    wait_until("an ack", || !notes(&folder, "acks").is_empty());
    run.end_with(Signal::TERM).exits(0).says("it crashed").says("was silent for 2s");
    assert_eq!((numbers(&folder), folder.read("acks").as_str()), (vec![0, 1, 2], "[2, 2]\n"));
}

#[test]
fn a_stop_does_not_wait_for_ever_on_a_spout_that_replays_a_hopeless_tuple() {
    let spout = "
for order in messages():
    if order['command'] in ('activate', 'fail'):
        emit([1], id=1)
        first_time(order['command'])
    send('sync')";
    let folder = scripts(&[("spout.py", spout), ("bolt.py", "for id, n in tuples(): send('fail', id=id)")]);
    folder.write(
        "test.toml",
        r#"message_timeout = "1s"
        spouts.stubborn = { type = "shell", command = ["python3", "spout.py"], fields = ["n"] }
        bolts.child = { type = "shell", input = "stubborn", command = ["python3", "bolt.py"] }"#,
    );
    let run = folder.streamd(&["run", "test.toml"]).spawn();
    wait_until("a replay", || folder.path("fail").exists());
    run.end_with(Signal::INT).exits(0).says("1 of its tuples still failing");
}

#[test]
fn no_child_or_grandchild_outlives_a_killed_worker() {
    let bolt = "
import signal, subprocess
signal.signal(signal.SIGTERM, signal.SIG_IGN)
note('pids', [os.getpid(), subprocess.Popen(['sleep', '1000']).pid])
time.sleep(1000)";
    let folder = scripts(&[("bolt.py", bolt)]);
    folder.write("test.toml", through_bolt(1, "", ""));
    let run = folder.streamd(&["run", "test.toml"]).spawn();
    wait_until("the child to start", || !notes(&folder, "pids").is_empty());
    let is_alive = |pid: &serde_json::Value| {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    let pids = notes(&folder, "pids")[0].as_array().unwrap().clone();
    assert!(pids.iter().all(is_alive));
    run.end_with(Signal::KILL);
    wait_until("both to die", || !pids.iter().any(is_alive));
}

#[test]
fn a_pure_bolt_stays_exact_through_kills_and_resumes() {
    // The second emits without anchors, and after its ack.
    for (emit, ack) in
        [("emit([n], anchors=[id])", "send('ack', id=id)"), ("send('ack', id=id)", "emit([n])")]
    {
        let bolt = format!("for id, n in tuples():\n    {emit}\n    time.sleep(0.001)\n    {ack}");
        let folder = scripts(&[("bolt.py", &bolt)]);
        let top = "guarantee = \"exactly-once\"\ncheckpoint_interval = \"20ms\"";
        folder.write("test.toml", through_bolt(2000, top, "pure = true"));
        let start = || folder.streamd(&["run", "test.toml", "--state-dir", "state"]).spawn();
        for lines in [200, 900] {
            let run = start();
            wait_until("more output", || folder.read("out.txt").lines().count() >= lines);
            run.end_with(Signal::KILL);
        }
        start().finish().exits(0).says("resuming");
        assert_eq!(numbers(&folder), all_but(2000, &[]));
    }
}

#[cfg(feature = "node")]
#[test]
fn a_missing_interpreter_or_script_fails_submit_and_names_the_node() {
    let (folder, cluster) = (relay("pass"), crate::support::cluster::Cluster::of(&["lonely"]));
    let topology = through_bolt(1, r#"resources = ["wire.py"]"#, "");
    for (name, topology, reason) in [
        ("interpreter.toml", topology.replace("python3", "no-such-python"), "no such program is on the PATH"),
        ("script.toml", topology, "only what `resources` lists"),
    ] {
        folder.write(name, topology);
        let submit = cluster.client(&["submit"]).arg(folder.path(name)).output().unwrap();
        let said = String::from_utf8_lossy(&submit.stderr);
        assert!(
            submit.status.code() == Some(1) && said.contains("lonely") && said.contains(reason),
            "{said}"
        );
    }
}

#[test]
fn a_tuple_outside_a_tree_is_retried_if_the_child_gives_verdicts() {
    let folder = relay("if n == 3 and first_time('forgot'): continue");
    // What an aggregate emits at its end belongs to no tree.
    let top = r#"message_timeout = "2s"
        bolts.totals = { type = "aggregate", input = "numbers", by = ["n"], compute = ["count(*) AS c"], parallelism = 1 }"#;
    let topology = through_bolt(5, top, "").replace("input = \"numbers\"\n", "input = \"totals\"\n");
    folder.run(&topology).exits(0).says("neither ack nor fail");
    assert_eq!(numbers(&folder), all_but(5, &[]));
}

#[test]
fn the_sync_that_follows_an_error_does_not_make_tuples_count_as_read() {
    let folder =
        relay("for _ in range(8 * (n == 0)): send('error', msg='again'); send('sync'); time.sleep(0.25)");
    folder.run(&through_bolt(4, "message_timeout = \"1s\"\nmax_retries = 0", "pure = true")).exits(0);
    assert_eq!(numbers(&folder), all_but(4, &[]));
}

#[test]
fn a_heartbeat_that_is_answered_straight_after_an_error_is_not_missed() {
    let folder =
        relay("emit([n], anchors=[id]); send('ack', id=id); send('error', msg='a complaint'); continue");
    let run = folder.run(&through_bolt(1, "", "pure = true")).exits(0);
    assert!(!run.stderr.contains("restarts") && numbers(&folder) == [0], "{}", run.stderr);
}

#[test]
fn a_spout_that_never_ends_its_turn_can_be_stopped() {
    let spout = "
for order in messages():
    while order['command'] == 'next':
        emit([1], need_task_ids=False)
        first_time('looping')
        time.sleep(0.02)
    send('sync')";
    let folder = scripts(&[("spout.py", spout)]);
    folder.write(
        "test.toml",
        r#"spouts.child = { type = "shell", command = ["python3", "spout.py"], fields = ["n"], timeout = "2s" }
        bolts.out = { type = "discard", input = "child" }"#,
    );
    let run = folder.streamd(&["run", "test.toml"]).spawn();
    wait_until("the loop", || folder.path("looping").exists());
    run.end_with(Signal::INT).exits(0).says("was still busy 2s after it was to stop");
}

#[test]
fn a_poison_tuple_in_a_batch_is_the_only_dead_letter() {
    for (failure, cause) in [
        (
            "send('error', msg='poison'); send('sync'); [send('fail', id=id) for id in kept]; sys.exit(1)",
            "poison",
        ),
        ("os._exit(9)", "exit status: 9"),
    ] {
        let bolt = format!(
            "
kept, ticks = {{}}, 0
for id, n in tuples():
    if int(id) > 0:
        kept[id] = n
        continue
    send('ack', id=id)
    ticks += 1
    if ticks % 2 == 0:
        if 7 in kept.values(): {failure}
        for id, n in kept.items():
            emit([n], anchors=[id], need_task_ids=False)
            send('ack', id=id)
        kept = {{}}"
        );
        let folder = scripts(&[("bolt.py", &bolt)]);
        folder.run(&through_bolt(12, "", "pure = true\ntick = \"100ms\"")).exits(3);
        assert_eq!(numbers(&folder), all_but(12, &[7]));
        let [letter] = &folder.dead_letters("test")[..] else { panic!("one dead letter") };
        assert!(letter["cause"].as_str().unwrap().contains(cause), "{letter}");
    }
}

#[test]
fn a_child_that_only_logs_or_reports_metrics_is_replaced() {
    for (message, reason) in [
        ("'log', msg='again'", "is replaced if that lasts 10s"),
        ("'metrics', name='m'", "was silent for 1s"),
    ] {
        let folder = relay(&format!(
            "if n == 3 and first_time('stuck'):\n        while True: send({message}); time.sleep(0.1)"
        ));
        folder.run(&through_bolt(5, "", "pure = true\ntimeout = \"1s\"")).exits(0).says(reason);
        assert_eq!(numbers(&folder), all_but(5, &[]));
    }
}

#[test]
fn unanchored_emits_are_warned_of_and_storms_tick_setting_is_refused() {
    let folder = relay("emit([n])");
    let run = folder.run(&through_bolt(3, "", "pure = true")).exits(0);
    assert_eq!(run.stderr.matches("can lose or repeat it").count(), 1);
    let keys = r#"config = { "topology.tick.tuple.freq.secs" = 1 }"#;
    folder.run(&through_bolt(3, "", keys)).exits(1).says("sends no ticks").says("`tick`");
}
