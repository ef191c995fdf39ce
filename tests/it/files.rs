//! The `file`, `stdin` and `generator` spouts: sharing the input among tasks, and resuming.

use std::io::Write;
use std::ops::Range;

use rustix::process::Signal;

use crate::support::{Folder, Outcome, wait_until};

/// A topology that copies the first field of a spout to `out.txt`.
fn copy(spout: &str, field: &str) -> String {
    format!(
        "checkpoint_interval = '10ms'\n[spouts.in]\nparallelism = '${{TASKS:-3}}'\n{spout}\n\
         [bolts.out]\ntype = 'file'\ninput = 'in'\npath = 'out.txt'\nfields = ['{field}']"
    )
}

fn copy_lines(path: &str) -> String {
    copy(&format!("type = 'file'\npath = '{path}'"), "line")
}

fn resume(folder: &Folder, tasks: usize) -> Outcome {
    folder.streamd(&["run", "test.toml", "--state-dir", "state", "--set", &format!("TASKS={tasks}")]).finish()
}

/// Numbered rows of uneven length, about a thousand to 200 KB.
fn csv_rows(numbers: Range<usize>) -> String {
    numbers.map(|n| format!("{n},\"{}\n0,\"\"a\"\"\n\",5\" disk\n", "x".repeat(n % 397))).collect()
}

#[track_caller]
fn assert_each_once(folder: &Folder, count: usize) {
    let mut numbers: Vec<usize> =
        folder.read("out.txt").lines().map(|it| it.trim().parse().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.iter().copied().eq(0..count), "{} numbers in place of {count}", numbers.len());
}

#[test]
fn tasks_share_a_large_file_whose_lines_end_on_and_across_the_cuts() {
    for width in [255, 300] {
        let folder = Folder::new();
        folder.write("a.txt", (0..15_000).map(|n| format!("{n:width$}\n")).collect::<String>());
        folder.run(&copy_lines("a.txt")).exits(0);
        assert_each_once(&folder, 15_000);
    }
}

#[test]
fn tasks_share_files_with_quoted_newlines_and_number_their_lines() {
    let folder = Folder::new();
    folder.write("a.csv", format!("n,text,size\n{}bad,,\n", csv_rows(0..15_000)));
    let wide = format!("\u{feff}n,text,size\n{}", csv_rows(15_000..21_000));
    folder.write("b.csv", wide.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    folder.run(&copy("type = 'file'\npath = '*.csv'\nfields = ['n:int']", "n")).exits(3);
    assert_each_once(&folder, 21_000);
    let [letter] = &folder.dead_letters("test")[..] else { panic!("one row is bad") };
    assert!(letter["cause"].as_str().unwrap().starts_with("line 45002:"), "{letter}");
}

#[test]
fn many_files_need_few_descriptors() {
    let folder = Folder::with(&[("test.toml", &copy_lines("in/**/*.txt")), ("in/.hidden.txt", "x")]);
    (0..500).for_each(|n| folder.write(&format!("in/{}/{n}.txt", n % 3), n.to_string()));
    let script = ["-c", "ulimit -n 64 && exec \"$0\" run test.toml", env!("CARGO_BIN_EXE_streamd")];
    crate::support::Invocation::of("sh", &folder.path(""), &script).finish().exits(0);
    assert_each_once(&folder, 500);
}

#[test]
fn a_name_that_exists_is_no_pattern() {
    let folder = Folder::with(&[("a[1].txt", "0"), ("a1.txt", "1"), ("[x]/b.txt", "0")]);
    folder.run(&copy_lines("a[1].txt")).exits(0);
    assert_eq!(folder.read("out.txt"), "0\n");
    folder.write("[x]/test.toml", copy_lines("b*.txt"));
    folder.streamd(&["run", "[x]/test.toml"]).finish().exits(0);
    assert_eq!(folder.read("[x]/out.txt"), "0\n");
}

#[test]
fn what_cannot_be_read_is_refused_with_the_reason() {
    let folder = Folder::with(&[("logs/a", "")]);
    folder.write("packed.log", b"\x1f\x8b\x08\0");
    folder.run(&copy_lines("*.none")).exits(1).says("no file matches");
    folder.run(&copy_lines("logs")).exits(1).says("is a folder");
    folder.run(&copy_lines("/dev/stdin")).exits(1).says("type `stdin`");
    folder.run(&copy_lines("packed.log")).exits(1).says("gzip");
    folder.run(&copy_lines("a.log.zst")).exits(2).says("not supported");
}

#[test]
fn a_rerun_reads_only_what_is_new() {
    let folder = Folder::with(&[("test.toml", &copy("type = 'file'\npath = '*.csv'", "n"))]);
    folder.write("b.csv", format!("n,text,size\n{}", csv_rows(0..7000).trim_end()));
    resume(&folder, 3).exits(0);
    folder.append("b.csv", format!("\n{}", csv_rows(7000..12_000)));
    resume(&folder, 2).exits(0);
    folder.write("a.csv", "size,n,text\n,12000,\n");
    resume(&folder, 5).exits(0);
    resume(&folder, 1).exits(0);
    assert_each_once(&folder, 12_001);
}

#[test]
fn a_file_that_changed_under_its_position_stops_the_run() {
    let folder = Folder::with(&[("test.toml", &copy_lines("*.log")), ("a.log", "0\n1"), ("b.log", "2\n")]);
    resume(&folder, 2).exits(0);
    for (content, cause) in [("0\n", "truncated"), ("9\n1\n3\n", "changed"), ("0\n13\n", "no newline")] {
        folder.write("a.log", content);
        resume(&folder, 2).exits(1).says("a.log").says(cause);
    }
    std::fs::remove_file(folder.path("a.log")).unwrap();
    resume(&folder, 2).exits(1).says("a.log").says("removed");
    folder.write("a.log", "0\n1\n3\n");
    resume(&folder, 2).exits(0);
    assert_each_once(&folder, 4);
}

/// Kills the run whenever it has published more, and goes on with another number of tasks.
fn kill_and_resume(folder: &Folder) {
    for tasks in ["TASKS=3", "TASKS=5", "TASKS=2"] {
        let before = folder.read("out.txt").len();
        let mut run = folder.streamd(&["run", "test.toml", "--state-dir", "state", "--set", tasks]).spawn();
        wait_until("more output", || folder.read("out.txt").len() > before || !run.is_running());
        run.end_with(Signal::KILL);
    }
    resume(folder, 4).exits(0);
}

#[test]
fn a_killed_run_resumes_in_a_file_at_another_parallelism() {
    let folder = Folder::with(&[("test.toml", &copy("type = 'file'\npath = 'a.csv'", "n"))]);
    folder.write("a.csv", format!("n,text,size\n{}", csv_rows(0..40_000)));
    kill_and_resume(&folder);
    assert_each_once(&folder, 40_000);
}

#[test]
fn a_killed_generator_emits_each_number_once() {
    let folder = Folder::with(&[("test.toml", &copy("type = 'generator'\ncount = 2000\nrate = 4000", "n"))]);
    kill_and_resume(&folder);
    assert_each_once(&folder, 2000);
}

#[test]
fn a_generators_values_come_once_or_cycle_up_to_the_count() {
    let run = |count: &str| {
        let spout = format!(
            "type = 'generator'\nfields = ['s', 'day:date']\nvalues = [['a', 2026-01-31], {{s = 'b'}}]\n{count}"
        );
        Folder::new()
            .run(&format!("[spouts.in]\n{spout}\n[bolts.out]\ntype = 'stdout'\ninput = 'in'"))
            .exits(0)
            .stdout
    };
    assert_eq!(run(""), "a\t2026-01-31\nb\t\n");
    assert_eq!(run("count = 3"), "a\t2026-01-31\nb\t\na\t2026-01-31\n");
}

#[test]
fn standard_input_is_emitted_line_by_line_as_it_comes() {
    let topology = "[spouts.in]\ntype = 'stdin'\nformat = 'csv'\nfields = ['b']\n[bolts.out]\ntype = 'stdout'\ninput = 'in'";
    let folder = Folder::with(&[("test.toml", topology)]);
    let mut run = folder.streamd(&["run", "test.toml"]).spawn();
    run.stdin().write_all(b"a,b\n1,one\n2,tw").unwrap();
    wait_until("the first row", || run.stdout() == "one\n");
    run.stdin().write_all(b"o\nbad\n3,three").unwrap();
    assert_eq!(run.finish().exits(3).stdout, "one\ntwo\nthree\n");
    assert!(folder.dead_letters("test")[0]["cause"].as_str().unwrap().starts_with("line 4:"));
}
