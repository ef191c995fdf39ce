//! Everything that the protocol has, with children that behave.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{notes, numbers, scripts, through_bolt};
use crate::support::{Folder, wait_until};

const RECORDER: &str = "
for id, value in tuples():
    note('received', [value, task])
    send('ack', id=id)";

#[test]
fn the_handshake_has_storms_conf_and_context_and_the_child_has_no_token() {
    let bolt = "
note('setup', [setup, dict(os.environ)])
for message in messages():
    note('messages', message)
    send('sync') if message['stream'] == '__heartbeat' else send('ack', id=message['id'])";
    let folder = scripts(&[("bolt.py", bolt), ("recorder.py", RECORDER)]);
    folder.write(
        "test.toml",
        r#"max_spout_pending = 7
        config = { shared = 1, own = "topology", pystorm.log.level = "warn" }
        spouts.numbers = { type = "generator", rate = 20, parallelism = 1 }
        [bolts.child]
        type = "shell"
        input = { from = "numbers", grouping = "global" }
        command = ["python3", "bolt.py"]
        fields = ["word"]
        streams = { lengths = ["n:int"] }
        env = { COLOUR = "red" }
        config = { own = "component" }
        tick = "1s"
        [bolts.last]
        type = "shell"
        input = { from = "child", grouping = "fields", fields = ["word"] }
        command = ["python3", "recorder.py"]
        parallelism = 2"#,
    );
    let token = "a-token-that-no-child-may-ever-see";
    let run = folder.streamd(&["run", "test.toml"]).env("STREAMD_TOKEN", token).spawn();
    let first_on = |stream: &str| {
        let mut message = notes(&folder, "messages").into_iter().find(|it| it["stream"] == stream)?;
        assert!(message["id"].take().as_str().unwrap().parse::<i64>().is_ok());
        Some(json!([message["comp"], message["task"], message["tuple"]]))
    };
    wait_until("a tick and a tuple", || first_on("__tick").and(first_on("default")).is_some());
    run.end_with(Signal::INT).exits(0);
    assert_eq!(first_on("default").unwrap(), json!(["numbers", 1, [0]]));
    assert_eq!(first_on("__tick").unwrap(), json!(["__system", -1, [1]]));
    assert_eq!(first_on("__heartbeat").unwrap(), json!([null, -1, []]));

    let noted = &notes(&folder, "setup")[0];
    let (setup, environment) = (&noted[0], &noted[1]);
    assert!(environment["COLOUR"] == "red" && !noted.to_string().contains(token));
    assert!(!std::fs::exists(setup["pidDir"].as_str().unwrap()).unwrap());
    assert!(setup["conf"]["storm.id"].as_str().unwrap().starts_with("test-"));
    let conf = json!({
        "topology.name": "test", "topology.debug": false, "topology.workers": 1, "topology.max.spout.pending": 7,
        "topology.message.timeout.secs": 30, "topology.tick.tuple.freq.secs": 1,
        "shared": 1, "own": "component", "pystorm.log.level": "warn",
    });
    conf.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&setup["conf"][key], value, "{key}"));
    let context = json!({
        "taskid": 2,
        "componentid": "child",
        "task->component": { "1": "numbers", "2": "child", "3": "last", "4": "last" },
        "streams": ["default", "lengths"],
        "stream->outputfields": { "default": ["word"], "lengths": ["n"] },
        "stream->target->grouping": { "default": { "last": { "type": "FIELDS", "fields": ["word"] } } },
        "source->stream->grouping": { "numbers": { "default": { "type": "FIELDS", "fields": [] } } },
        "source->stream->fields": { "numbers": { "default": ["n"] } },
    });
    assert_eq!(setup["context"], context);
}

/// Bolts that record what they get from `child`, one for each kind of route.
fn recorders() -> String {
    let keyed = |name| format!(r#"grouping = "{name}", fields = ["n"]"#);
    let plain =
        ["shuffle", "all", "global", "local-or-shuffle"].map(|name| format!(r#"grouping = "{name}""#));
    let routes = plain.into_iter().chain(["fields", "partial-key"].map(keyed)).map(|route| (route, 2));
    let bolt = |(at, (route, tasks))| {
        format!(
            r#"bolts.r{at} = {{ type = "shell", command = ["python3", "recorder.py"], pure = true, parallelism = {tasks}, input = {{ from = "child", {route} }} }}"#
        )
    };
    let chained = (r#"stream = "default""#.to_owned(), 1);
    routes.chain([chained]).enumerate().map(bolt).collect::<Vec<_>>().join("\n")
}

/// Compares what `child` was told with what the recorders got.
fn assert_told_the_truth(folder: &Folder, tuples: usize) {
    let pairs = |file| {
        let pair = |note: &Value| (note[0].as_i64().unwrap(), note[1].as_i64().unwrap());
        let mut pairs: Vec<_> = notes(folder, file).iter().map(pair).collect();
        pairs.sort_unstable();
        pairs
    };
    assert_eq!((pairs("told"), tuples * 8), (pairs("received"), pairs("received").len()));
    let tasks: std::collections::BTreeSet<_> = pairs("told").into_iter().map(|(_, task)| task).collect();
    assert_eq!(tasks.len(), 12, "every task but the second of the global grouping gets some");
}

#[test]
fn a_bolts_emit_is_answered_with_the_tasks_that_get_it() {
    let bolt = "
for id, n in tuples():
    for receiver in emit([n], anchors=[id]):
        note('told', [n, receiver])
    assert emit([n], anchors=id, stream='unheard') == [] == emit([n], stream='undeclared')
    send('ack', id=id)";
    let folder = scripts(&[("bolt.py", bolt), ("recorder.py", RECORDER)]);
    let topology = format!(
        r#"spouts.numbers = {{ type = "generator", count = 40, parallelism = 1 }}
        bolts.child = {{ type = "shell", input = "numbers", command = ["python3", "bolt.py"], pure = true, streams = {{ default = ["n"], unheard = ["n"] }} }}
        {}"#,
        recorders()
    );
    folder.run(&topology).exits(0).says("the stream `undeclared`, which it does not declare");
    assert_told_the_truth(&folder, 40);
}

#[test]
fn a_spouts_emit_is_answered_too_and_its_ids_keep_their_types() {
    let spout = "
ids = [n if n % 2 else f's-{n}' for n in range(38)] + [2**64 - 1, {'a': [1.5]}]
unsent = list(enumerate(ids))
for order in messages():
    if order['command'] == 'next' and unsent:
        n, id = unsent.pop(0)
        for receiver in emit([n], id=id):
            note('told', [n, receiver])
    elif order['command'] == 'ack':
        ids.remove(order['id'])
        ids or note('orders', 'all acked')
    elif order['command'] != 'next':
        note('orders', order['command'])
    send('sync')";
    let folder = scripts(&[("spout.py", spout), ("recorder.py", RECORDER)]);
    let spout = r#"spouts.child = { type = "shell", command = ["python3", "spout.py"], fields = ["n"] }"#;
    folder.write("test.toml", format!("{spout}\n{}", recorders()));
    let run = folder.streamd(&["run", "test.toml"]).spawn();
    wait_until("the acks", || folder.read("orders").contains("all acked"));
    run.end_with(Signal::INT).exits(0);
    assert_eq!(notes(&folder, "orders"), ["activate", "all acked", "deactivate"]);
    assert_told_the_truth(&folder, 40);
}

#[test]
fn a_direct_emit_reaches_its_task_and_gets_no_answer() {
    let bolt = "
workers = sorted(int(id) for id, name in setup['context']['task->component'].items() if name == 'workers')
for id, n in tuples():
    emit([n], anchors=[id], stream='jobs', task=workers[n % 2])
    emit([-1], anchors=[id], stream='jobs', task=task)
    send('ack', id=id)";
    let folder = scripts(&[("bolt.py", bolt), ("recorder.py", RECORDER)]);
    let topology = r#"spouts.numbers = { type = "generator", count = 4, parallelism = 1 }
        bolts.child = { type = "shell", input = "numbers", command = ["python3", "bolt.py"], streams.jobs = ["n"] }
        [bolts.workers]
        type = "shell"
        command = ["python3", "recorder.py"]
        input = { from = "child", stream = "jobs", grouping = "direct" }
        parallelism = 2"#;
    folder.run(topology).exits(0);
    assert_eq!(folder.sorted_lines("received"), ["[0, 3]", "[1, 4]", "[2, 3]", "[3, 4]"]);
}

#[test]
fn values_come_through_unchanged_and_logs_errors_and_metrics_are_shown() {
    let bolt = "
for id, value in tuples():
    send('log', msg='a remark', level=3)
    send('error', msg='a complaint')
    send('metrics', name='seen', params=[1])
    emit([value, '2026-03-02T10:00:00Z'], anchors=[id])
    send('ack', id=id)";
    let values = [
        "9223372036854775807",
        "-9223372036854775808",
        "18446744073709551615",
        "123456789012345678901234567890",
        "0.1",
        r#""café \"日本\" 🦀\nend\n""#,
        r#"{"big":9007199254740993,"l":[true,null,"é"]}"#,
    ];
    let folder = scripts(&[("bolt.py", bolt)]);
    folder.write("in.jsonl", values.map(|value| format!("{{\"v\":{value}}}\n")).concat());
    folder.write(
        "test.toml",
        r#"spouts.values = { type = "file", path = "in.jsonl", parallelism = 1 }
        bolts.out = { type = "stdout", input = "child", format = "jsonl" }
        [bolts.child]
        type = "shell"
        input = "values"
        command = ["python3", "bolt.py"]
        fields = ["v", "at:timestamp"]
        env = { PYTHONIOENCODING = "ascii" }"#,
    );
    let run = folder.streamd(&["run", "test.toml"]).finish().exits(0);
    let expected = values.map(|value| format!("{{\"v\":{value},\"at\":\"2026-03-02T10:00:00Z\"}}\n"));
    assert_eq!(run.stdout, expected.concat());
    run.says("WARN child/0 log: a remark")
        .says("ERROR child/0 error: a complaint")
        .says("metric: seen = [1]");
}

#[test]
fn a_child_may_keep_many_tuples_and_anchor_one_emit_to_all_of_them() {
    let bolt = "
kept = []
for id, n in tuples():
    kept.append((id, n))
    if len(kept) == 1500:
        emit([sum(n for _, n in kept)], anchors=[id for id, _ in kept])
        for id, _ in reversed(kept):
            send('ack', id=id)
        kept = []";
    let folder = scripts(&[("bolt.py", bolt)]);
    folder.run(&through_bolt(3000, "", "pure = true")).exits(0);
    assert_eq!(numbers(&folder), [(0..1500).sum::<u64>(), (1500..3000).sum()]);
}

#[test]
fn a_storm_js_spout_need_not_answer_what_it_does_not_override() {
    // What counts is the script's name. It logs before its pid and answers only `next`, as storm.js would.
    let spout = "
print('{\"command\": \"log\", \"msg\": \"early\"}\\nend')
from wire import *
count = 0
for order in messages():
    if order['command'] == 'next':
        emit([count], id=count)
        count += 1
        send('sync')";
    let folder = scripts(&[]);
    folder.write("spout.js", spout);
    folder.write(
        "test.toml",
        r#"max_spout_pending = 2
        spouts.child = { type = "shell", command = ["python3", "spout.js"], fields = ["n"] }
        bolts.out = { type = "file", input = "child", path = "out.txt", format = "tsv" }"#,
    );
    let run = folder.streamd(&["run", "test.toml"]).spawn();
    wait_until("twenty tuples", || folder.read("out.txt").lines().count() >= 20);
    let run = run.end_with(Signal::INT).exits(0).says("log: early");
    assert!(!run.stderr.contains("restarts"), "{}", run.stderr);
    assert_eq!(numbers(&folder)[..20], (0..20).collect::<Vec<_>>());
}

#[test]
fn only_pure_bolts_allow_exactly_once_and_check_needs_no_script() {
    let folder = Folder::new();
    let check = |top, keys| folder.check(&through_bolt(1, top, keys));
    assert!(check("", "pure = true").exits(0).stdout.contains("exactly-once"));
    assert!(check("", "").exits(0).stdout.contains("at-least-once"));
    check(r#"guarantee = "exactly-once""#, "").exits(2).says("`child`").says("pure = true");
    let spout = r#"guarantee = "exactly-once"
        spouts.child = { type = "shell", command = [], fields = ["n"] }"#;
    folder.check(spout).exits(2).says("`child` cannot").says("names no program");
}
