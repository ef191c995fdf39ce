//! Time and totals across a stop or an end of input.

use rustix::process::Signal;

use crate::support::{Folder, Invocation, wait_until};

const COUNTS: &str = r#"
[spouts.lines]
type = "file"
path = "in.txt"

[bolts.counts]
type = "aggregate"
input = "lines"
by = ["line"]
compute = ["count(*) AS n"]
"#;

fn rerun(folder: &Folder) -> Invocation {
    folder.streamd(&["run", "t.toml", "--state-dir", "state"])
}

fn printing(topology: &str, input: &str) -> String {
    format!("{topology}\n[bolts.out]\ntype = \"stdout\"\ninput = \"{input}\"\n")
}

#[test]
fn a_task_that_is_ahead_does_not_make_the_others_late_after_a_resume() {
    let topology = r#"
        checkpoint_interval = "10ms"
        [spouts.numbers]
        type = "generator"
        count = 400
        rate = "${RATE}"
        parallelism = 2
        event_time = "CASE WHEN n % 2 = 0 THEN n + 1000000 ELSE n END"
        [bolts.all]
        type = "filter"
        input = "numbers"
        where = "n >= 0"
        [bolts.seen]
        type = "file"
        input = "all"
        path = "seen.txt"
        [bolts.windows]
        type = "aggregate"
        input = "all"
        compute = ["count(*) AS n"]
        window = { tumbling = "1s" }
    "#;
    let folder = Folder::with(&[("t.toml", &printing(topology, "windows")), ("seen.txt", "")]);
    let first = rerun(&folder).env("RATE", "20").spawn();
    wait_until("both tasks to have emitted", || folder.sorted_lines("seen.txt").len() >= 4);
    first.end_with(Signal::INT).exits(0);
    let windows = rerun(&folder).env("RATE", "100000").finish().exits(0).sorted_lines();
    assert_eq!(
        windows.iter().map(|line| line.rsplit('\t').next().unwrap()).collect::<Vec<_>>(),
        ["200", "200"]
    );
}

#[test]
fn totals_are_not_counted_twice_when_the_input_grows() {
    let total = "[bolts.total]\ntype = \"aggregate\"\ninput = \"counts\"\ncompute = [\"sum(n) AS lines\"]";
    let folder =
        Folder::with(&[("t.toml", &printing(&format!("{COUNTS}{total}"), "total")), ("in.txt", "x\nx\ny\n")]);
    assert_eq!(rerun(&folder).finish().exits(0).sorted_lines(), ["3"]);
    assert_eq!(rerun(&folder).finish().exits(0).stdout, "");
    folder.append("in.txt", "x\n");
    assert_eq!(rerun(&folder).finish().exits(1).says("would count them twice").stdout, "");
}

#[test]
fn totals_come_out_even_if_the_new_input_was_read_by_a_run_that_was_stopped() {
    let typed = "[spouts.typed]\ntype = \"stdin\"\n[bolts.seen]\ntype = \"file\"\ninput = \"lines\"\npath = \"seen.txt\"";
    let topology =
        format!("{}{typed}", COUNTS.replace("input = \"lines\"", "input = [\"lines\", \"typed\"]"));
    let folder = Folder::with(&[("t.toml", &printing(&topology, "counts")), ("in.txt", "x\n")]);
    assert_eq!(rerun(&folder).finish().exits(0).sorted_lines(), ["x\t1"]);
    folder.append("in.txt", "x\n");
    let mut stopped = rerun(&folder).spawn();
    wait_until("the new line to be committed", || folder.sorted_lines("seen.txt").len() == 2);
    stopped.signal(Signal::INT);
    assert_eq!(stopped.wait().exits(0).stdout, "");
    assert_eq!(rerun(&folder).finish().exits(0).sorted_lines(), ["x\t2"]);
}

#[test]
fn dedup_remembers_and_goes_on_when_the_input_grows() {
    let dedup = "[spouts.lines]\ntype = \"file\"\npath = \"in.txt\"\n[bolts.new]\ntype = \"dedup\"\ninput = \"lines\"\nwithin = \"1h\"";
    let folder = Folder::with(&[("t.toml", &printing(dedup, "new")), ("in.txt", "x\n")]);
    assert_eq!(rerun(&folder).finish().exits(0).sorted_lines(), ["x"]);
    folder.append("in.txt", "x\ny\n");
    assert_eq!(rerun(&folder).finish().exits(0).sorted_lines(), ["y"]);
}
