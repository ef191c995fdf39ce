//! Windows, watermarks, late tuples and `top`.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use rustix::process::Signal;
use streamd::prelude::*;

use crate::support::{Folder, Process, json_lines, sorted_lines, wait_until};

/// Reads `key`, `t` and `v` from the files `in*.tsv`.
const FILES: &str = r#"
    [spouts.in]
    type = "file"
    path = "in*.tsv"
    fields = ["key", "t:int", "v:int"]
    event_time = "t"
    max_delay = "1h"
"#;

/// Reads the same from standard input. More keys of the spout may follow.
const LIVE: &str = r#"
    [spouts.in]
    type = "stdin"
    format = "tsv"
    fields = ["key", "t:int", "v:int"]
    event_time = "t"
"#;

fn tsv(rows: &[&str]) -> String {
    rows.iter().map(|row| row.replace(' ', "\t") + "\n").collect()
}

/// The sorted rows of an output, with times in the first minute of 1970 cut to their seconds.
fn rows(text: &str) -> Vec<String> {
    sorted_lines(&text.replace("1970-01-01T00:00:", "").replace('Z', "").replace('\t', " "))
}

fn print(input: &str) -> String {
    format!("[bolts.out]\ntype = 'stdout'\nformat = 'tsv'\ninput = '{input}'\n")
}

fn sums(window: &str) -> String {
    format!(
        "[bolts.sums]\ntype = 'aggregate'\ninput = 'in'\nby = ['key']\ncompute = ['sum(v) AS total']\n\
         parallelism = 2\nwindow = {window}\n"
    )
}

fn top(input: &str, keys: &str) -> String {
    format!("[bolts.top]\ntype = 'top'\ninput = '{input}'\n{keys}\n{}", print("top"))
}

fn run(input: &[&str], bolts: &str) -> Vec<String> {
    rows(&Folder::with(&[("in.tsv", &tsv(input))]).run(&format!("{FILES}{bolts}")).exits(0).stdout)
}

fn start(folder: &Folder, topology: &str) -> Process {
    folder.write("test.toml", topology);
    folder.streamd(&["run", "test.toml"]).spawn()
}

#[track_caller]
fn send_and_expect(process: &mut Process, input: &[&str], expected: &str) {
    process.stdin().write_all(tsv(input).as_bytes()).unwrap();
    wait_until(expected, || rows(&process.stdout()).iter().any(|row| row == expected));
}

#[test]
fn each_kind_of_window_sums_tuples_that_come_out_of_order() {
    let input = ["a 12000 1", "a 5000 2", "b 9999 4", "a 8000 8", "a 40000 16"];
    let sums = |window| run(&input, &(sums(window) + &print("sums")));
    assert_eq!(sums("{ tumbling = '10s' }"), ["00 10 a 10", "00 10 b 4", "10 20 a 1", "40 50 a 16"]);
    assert_eq!(
        sums("{ sliding = '6s', every = '4s' }"),
        [
            "00 06 a 2",
            "04 10 a 10",
            "04 10 b 4",
            "08 14 a 9",
            "08 14 b 4",
            "12 18 a 1",
            "36 42 a 16",
            "40 46 a 16"
        ]
    );
    assert_eq!(sums("{ session = '5s' }"), ["05 17 a 11", "09.999 14.999 b 4", "40 45 a 16"]);
    assert_eq!(sums("{ tumbling = 3 }"), ["05 12.001 a 11", "09.999 10 b 4", "40 40.001 a 16"]);
}

#[test]
fn times_before_1970_fall_in_their_own_windows() {
    let found = run(&["a -1 1", "a 0 2"], &(sums("{ tumbling = '10s' }") + &print("sums")));
    assert_eq!(found, ["00 10 a 2", "1969-12-31T23:59:50 00 a 1"]);
}

#[test]
fn an_empty_source_task_does_not_hold_a_window_open() {
    let folder = Folder::with(&[("empty.tsv", "")]);
    let empty = FILES.replace("spouts.in", "spouts.empty").replace("in*", "empty") + "parallelism = 2\n";
    let sums = sums("{ tumbling = '10s' }").replace("'in'", "['in', 'empty']");
    let mut process = start(&folder, &format!("{empty}{LIVE}idle_timeout = '1h'\n{sums}{}", print("sums")));
    send_and_expect(&mut process, &["a 1000 1", "a 11000 2"], "00 10 a 1");
    assert_eq!(rows(&process.finish().exits(0).stdout), ["00 10 a 1", "10 20 a 2"]);
}

#[test]
fn a_quiet_input_closes_its_last_window() {
    let (folder, sums) = (Folder::new(), sums("{ tumbling = '10s' }"));
    let mut process = start(&folder, &format!("{LIVE}idle_timeout = '200ms'\n{sums}{}", print("sums")));
    send_and_expect(&mut process, &["a 9000 7"], "00 10 a 7");
    process.finish().exits(0);
}

#[test]
fn a_late_tuple_goes_once_to_the_late_stream_or_else_to_the_dead_letters() {
    let late = "[bolts.late]\ntype = 'file'\npath = 'late.tsv'\ninput = { from = 'sums', stream = 'late' }";
    for (taker, code, late_rows) in [(late, 0, "a\t1000\t4\n"), ("", 3, "")] {
        let (folder, sums) = (Folder::new(), sums("{ tumbling = '10s' }"));
        let mut process =
            start(&folder, &format!("{LIVE}idle_timeout = '1h'\n{sums}{}{taker}", print("sums")));
        send_and_expect(&mut process, &["a 2000 1", "a 30000 2"], "00 10 a 1");
        process.stdin().write_all(b"a\t1000\t4\n").unwrap();
        assert_eq!(rows(&process.finish().exits(code).stdout), ["00 10 a 1", "30 40 a 2"]);
        assert_eq!(folder.read("late.tsv"), late_rows);
        let causes: Vec<_> = folder.dead_letters("test").iter().map(|it| it["cause"].to_string()).collect();
        assert_eq!(causes.iter().filter(|cause| cause.contains("late")).count(), usize::from(code == 3));
    }
}

#[test]
fn each_number_is_in_exactly_one_window_of_the_clock() {
    let outcome = Folder::new().run(
        r#"
        spouts.in = { type = "generator", count = 3000, rate = 6000, parallelism = 2 }
        bolts.out = { type = "stdout", input = "seen", format = "jsonl" }
        [bolts.seen]
        type = "aggregate"
        input = "in"
        by = ["n"]
        compute = ["count(*) AS times"]
        window = { tumbling = "5ms" }
        "#,
    );
    let rows = json_lines(&outcome.exits(0).stdout);
    let mut seen: Vec<_> = rows.iter().map(|row| (row["n"].as_i64(), row["times"].as_i64())).collect();
    seen.sort();
    assert_eq!(seen, (0..3000).map(|n| (Some(n), Some(1))).collect::<Vec<_>>());
}

#[test]
fn top_ranks_the_totals_of_each_window() {
    let input = ["c 1000 5", "a 2000 2", "b 3000 5", "a 9999 4", "d 4000 1", "d 10000 1"];
    let top = top("sums", "n = 2\norder_by = 'total DESC'\nwindow = { tumbling = '10s' }");
    let found = run(&input, &(sums("{ tumbling = '10s' }") + &top));
    assert_eq!(found, ["00 10 a 6 1", "00 10 b 5 2", "10 20 d 1 1"]);
}

#[test]
fn top_takes_keys_expressions_and_any_window() {
    let input = ["a 1000 3", "a 2000 -7", "a 3000 ", "b 4000 1", "a 7000 5"];
    let top = |keys| run(&input, &top("in", keys));
    assert_eq!(top("n = 2\nby = 'key'\norder_by = 'v desc'"), ["a 1000 3 2", "a 7000 5 1", "b 4000 1 1"]);
    assert_eq!(top("n = 2\norder_by = 'key, abs(v) DESC'"), ["a 2000 -7 1", "a 7000 5 2"]);
    assert_eq!(
        top("n = 1\norder_by = 'v'\nwindow = { tumbling = 3 }"),
        ["01 03.001 a 2000 -7 1", "04 07.001 b 4000 1 1"]
    );
    assert_eq!(
        top("n = 1\norder_by = 'v'\nwindow = { session = '2s' }"),
        ["01 06 a 2000 -7 1", "07 09 a 7000 5 1"]
    );
}

#[test]
fn top_of_live_input_follows_the_leader() {
    let (folder, top) = (Folder::new(), top("in", "n = 1\norder_by = 'n DESC'"));
    let endless = "checkpoint_interval = '20ms'\nspouts.in = { type = 'generator', rate = 500 }\n";
    let process = start(&folder, &format!("{endless}{top}"));
    wait_until("three rankings", || process.stdout().lines().count() >= 3);
    let stdout = process.end_with(Signal::INT).exits(0).stdout;
    let leaders = stdout.lines().map(|line| line.strip_suffix("\t1").unwrap().parse::<u64>().unwrap());
    assert!(leaders.is_sorted_by(|a, b| a < b), "{stdout}");
}

#[test]
fn check_refuses_wrong_windows_and_rankings() {
    let folder = Folder::with(&[("in.tsv", "")]);
    let check = |bolts: String| folder.check(&format!("{FILES}{bolts}")).exits(2);
    check(sums("{ sliding = '1m', every = '5m' }") + &print("sums")).says("`every` (\"5m\") is more than");
    check(sums("{ tumbeling = '1m' }") + &print("sums")).says("did you mean `tumbling`");
    check(top("in", "n = 0\norder_by = 'kye DESC'")).says("at least 1").says("did you mean `key`");
    let running = sums("'each'").replace("window", "emit");
    check(running + &top("sums", "n = 1\norder_by = 'total'")).says("running totals");
}

#[test]
fn windows_that_the_end_of_input_closed_stay_closed_on_more_input() {
    let folder = Folder::with(&[("in.tsv", &tsv(&["a 9000 1"]))]);
    folder
        .write("test.toml", format!("{FILES}{}{}", sums("{ sliding = '10s', every = '5s' }"), print("sums")));
    let run = || folder.streamd(&["run", "test.toml", "--state-dir", "state"]).finish();
    assert_eq!(rows(&run().exits(0).stdout), ["00 10 a 1", "05 15 a 1"]);
    folder.append("in.tsv", tsv(&["a 12000 2"]));
    assert_eq!(rows(&run().exits(0).stdout), ["10 20 a 2"]);
}

/// Sums `n` over sliding windows. Each call fails once after it has changed them.
#[derive(Serialize, Deserialize)]
struct Stumbling {
    windows: Windows<i64>,
    tried: BTreeSet<(bool, i64)>,
}

impl Stumbling {
    fn fail_once(&mut self, call: (bool, i64)) -> Result {
        if self.tried.insert(call) { Err(Error::fail("once")) } else { Ok(()) }
    }
}

impl Bolt for Stumbling {
    fn declare(&self, spec: &mut Spec) {
        self.windows.declare(spec.fields(["start", "total"]));
    }

    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.windows)
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        let n: i64 = tuple.get("n")?;
        assert_eq!(self.windows.add(tuple, out, |total| *total += n), Added::Open);
        self.fail_once((false, n))
    }

    fn on_timer(&mut self, key: &Key, time: i64, out: &mut Output) -> Result {
        self.windows.close(key, time, out, |window, out| out.emit((window.start, window.value)));
        self.fail_once((true, time))
    }
}

#[test]
fn a_rust_bolt_whose_calls_fail_still_counts_each_tuple_once() {
    let (folder, ms) = (Folder::new(), Duration::from_millis);
    let bolt = Stumbling { windows: Windows::new(Window::sliding(ms(4), ms(2))), tried: BTreeSet::new() };
    let mut topology = TopologyBuilder::new("test");
    topology.builtin_spout("in", "generator").set("count", 6).event_time("n", ms(0));
    topology.bolt("sums", bolt).global("in");
    topology.builtin_bolt("out", "file").set("path", folder.path("out.tsv")).input("sums");
    LocalCluster::new().run(&topology).unwrap();
    assert_eq!(rows(&folder.read("out.tsv")), ["-2 1", "0 6", "2 14", "4 9"]);
}
