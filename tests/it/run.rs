//! How `streamd run` starts, ends and reports.

use std::io::{Read, Write};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Audit, Folder, Invocation, Process, wait_until};

const ENDLESS: &str = r#"
[spouts.numbers]
type = "generator"
rate = "${RATE:-1000}"

[bolts.out]
type = "stdout"
input = "numbers"
"#;

const PEOPLE: &str = r#"
[spouts.people]
type = "file"
path = "people.jsonl"
fields = ["name:string", "age:int"]

[bolts.out]
type = "stdout"
input = "people"
format = "tsv"
"#;

const TWO_BAD_PEOPLE: &str = "{\"name\":\"Ana\",\"age\":31}\nnot json\n{\"name\":\"Bo\",\"age\":\"old\"}\n";

fn command(folder: &Folder, topology: &str) -> Invocation {
    folder.write("test.toml", topology);
    folder.streamd(&["run", "test.toml"])
}

/// Starts it with a pipe for standard output, reads a little, and returns the pipe.
fn start_piped(mut run: Invocation) -> (Process, impl Read) {
    run.command.stdout(Stdio::piped());
    let mut process = run.spawn();
    let mut pipe = process.child.stdout.take().unwrap();
    pipe.read_exact(&mut [0]).unwrap();
    (process, pipe)
}

#[test]
fn a_clean_run_prints_its_results_and_nothing_else() {
    let folder = Folder::with(&[("jobs/people.toml", PEOPLE), ("jobs/people.jsonl", r#"{"name":"Ana"}"#)]);
    let outcome = folder.streamd(&["run", "jobs/people.toml"]).finish().exits(0);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("Ana\t\n", ""));
    assert!(!folder.path("people.dead-letters.jsonl").exists());
}

#[test]
fn standard_input_and_a_file_in_its_place_read_alike() {
    let topology = "spouts.in.type = 'stdin'\nbolts.out = { type = 'stdout', input = 'in' }";
    let folder = Folder::with(&[("in.csv", "a,b\n1,2\n")]);
    let piped = command(&folder, topology).stdin("a,b\n1,2\n");
    for run in [piped, command(&folder, topology).args(&["--input", "in=in.csv"])] {
        assert_eq!(run.finish().exits(0).stdout, "a,b\n1,2\n");
    }
}

#[test]
fn dead_letters_are_appended_in_the_current_directory() {
    let folder =
        Folder::with(&[("people.toml", PEOPLE), ("people.jsonl", TWO_BAD_PEOPLE), ("{task}/.keep", "")]);
    for runs in 1..=2 {
        let outcome = Invocation::new(&folder.path("{task}"), &["run", "../people.toml"]).finish().exits(3);
        assert_eq!(outcome.says("2 dead letters appended to people.dead-letters.jsonl").stdout, "Ana\t31\n");
        let letters = folder.dead_letters("{task}/people");
        assert_eq!(letters.len(), 2 * runs);
        assert_eq!((&letters[0]["component"], &letters[0]["record"]), (&json!("people"), &json!("not json")));
    }
}

#[test]
fn too_many_dead_letters_fail_the_run() {
    let folder = Folder::with(&[("people.jsonl", TWO_BAD_PEOPLE)]);
    folder.run(&format!("max_dead_letters = 1{PEOPLE}")).exits(1).says("max_dead_letters");
}

#[test]
fn a_missing_input_fails_the_run_and_is_named() {
    Folder::new().run(PEOPLE).exits(1).says("people.jsonl");
}

#[test]
fn a_signal_drains_the_topology() {
    let topology = r#"
        spouts.lines.type = "stdin"
        bolts.echo = { type = "stdout", input = "lines" }
        bolts.count = { type = "aggregate", input = "lines", compute = "count(*) AS n" }
        bolts.total = { type = "file", input = "count", path = "total.txt" }
    "#;
    for signal in [Signal::INT, Signal::TERM] {
        let folder = Folder::new();
        let mut process = command(&folder, topology).spawn();
        process.stdin().write_all(b"a\nb\nc\n").unwrap();
        wait_until("the lines to be read", || process.stdout().lines().count() == 3);
        assert_eq!(process.end_with(signal).exits(0).stderr, "");
        assert_eq!(folder.read("total.txt"), "3\n");
    }
}

#[test]
fn a_second_signal_ends_a_run_that_cannot_drain() {
    let more_than_a_pipe_holds = json!({ "name": "x".repeat(1 << 19) }).to_string();
    let folder = Folder::with(&[("people.jsonl", &more_than_a_pipe_holds)]);
    let (mut process, _unread) = start_piped(command(&folder, PEOPLE));
    wait_until("the signals to end it", || {
        process.signal(Signal::INT);
        !process.is_running()
    });
    process.wait().exits(1).says("second signal");
}

#[test]
fn a_time_limit_ends_an_endless_run() {
    let folder = Folder::new();
    let run = command(&folder, &ENDLESS.replace("rate", "parallelism = 1\nrate"));
    let printed = run.args(&["--for", "200ms"]).finish().exits(0).stdout;
    assert_eq!(Audit::of(&printed, 0..printed.lines().count()), Audit::EXACT);
    command(&folder, ENDLESS).args(&["--for", "10"]).finish().exits(2).says("with a unit");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let folder = Folder::new();
    for state in [&[][..], &["--state-dir", "state"]] {
        let (process, pipe) = start_piped(command(&folder, ENDLESS).args(state));
        drop(pipe);
        assert_eq!(process.wait().exits(0).stderr, "");
    }
}

#[test]
fn debug_logs_each_tuple_to_standard_error() {
    let folder = Folder::with(&[("people.jsonl", r#"{"name":"Ana"}"#)]);
    let outcome = folder.run(&format!("debug = true{PEOPLE}")).exits(0).says("people/").says("Ana");
    assert_eq!(outcome.stdout, "Ana\t\n");
}

#[test]
fn files_stand_in_for_connectors() {
    let topology = r#"
        [spouts.events]
        type = "kafka"
        brokers = "${STREAMD_TEST_UNSET}"
        fields = ["id:int", "kind:string"]

        [bolts.store]
        type = "sql"
        input = "events"
        url = "${STREAMD_TEST_UNSET}"
        fields = ["kind", "id"]
        parallelism = 4
    "#;
    let folder = Folder::with(&[("jobs/live.toml", topology), ("sample", r#"{"id": 7, "kind": "view"}"#)]);
    let run =
        |input| folder.streamd(&["run", "jobs/live.toml", "--input", input, "--output", "store={x}.csv"]);
    run("events=sample").finish().exits(0);
    assert_eq!(folder.read("{x}.csv"), "kind,id\nview,7\n");
    run("evnets=sample").finish().exits(2).says("did you mean `events`?");
    run("sample").finish().exits(2).says("SPOUT=FILE");
}

/// Runs it on a terminal, made by util-linux's `script`, until `awaited` appears, and presses Ctrl-C. Returns the
/// lines that stay on the screen.
fn screen_after(topology: &str, awaited: &str) -> Vec<String> {
    let folder = Folder::with(&[("test.toml", topology)]);
    let line = r#"stty rows 24 cols 120 -echo; exec "$STREAMD" run test.toml --set RATE=50"#;
    let script = Invocation::of("script", &folder.path("."), &["-qfec", line, "/dev/null"]);
    let script = script.env("STREAMD", env!("CARGO_BIN_EXE_streamd")).env("SHELL", "/bin/sh");
    let mut process = script.env("TERM", "xterm").spawn();
    wait_until("the progress bar", || process.stdout().matches(awaited).count() >= 3);
    process.stdin().write_all(b"\x03").unwrap();
    let shown = process.wait().exits(0).stdout;
    shown.lines().map(|line| line.rsplit("\r\x1b[2K").next().unwrap().to_owned()).collect()
}

#[test]
fn on_a_terminal_the_progress_bar_leaves_only_results_and_a_summary() {
    let mut lines = screen_after(ENDLESS, " in, ");
    let summary = lines.pop().unwrap();
    lines.retain(|line| !line.starts_with("draining"));
    assert!(lines.iter().all(|line| line.parse::<u64>().is_ok()), "{lines:#?}");
    assert!(
        summary.starts_with("test ") && summary.ends_with(&format!(" in, {} out", lines.len())),
        "{summary}"
    );
}
