//! The `file`, `stdout` and `discard` sinks, and how each format is written.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{Folder, wait_until};

fn topology(generator: &str, sink: &str) -> String {
    format!("[spouts.in]\ntype = 'generator'\n{generator}\n[bolts.out]\ninput = 'in'\n{sink}")
}

fn to_file(generator: &str, keys: &str) -> String {
    topology(generator, &format!("type = 'file'\n{keys}"))
}

fn names(folder: &Folder, within: &str) -> Vec<String> {
    let entries = std::fs::read_dir(folder.path(within)).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn each_format_writes_awkward_values_safely() {
    let rows = r#"fields = ['s', 'n', 't:timestamp']
        values = [["a,\"b\"\tc\n", -1, '2026-01-31T14:00:00+01:00'], ['=1+1', '-2.5', 0]]"#;
    let (one, other) = ("2026-01-31T13:00:00Z", "1970-01-01T00:00:00Z");
    for (name, expected) in [
        ("out.csv", format!("s,n,t\n\"a,\"\"b\"\"\tc\n\",-1,{one}\n'=1+1,-2.5,{other}\n")),
        ("out.tsv", format!("a,\"b\"\\tc\\n\t-1\t{one}\n=1+1\t-2.5\t{other}\n")),
        ("out.txt", format!("a,\"b\"\tc\n\t-1\t{one}\n=1+1\t-2.5\t{other}\n")),
        (
            "out.jsonl",
            format!(
                "{{\"s\":\"a,\\\"b\\\"\\tc\\n\",\"n\":-1,\"t\":\"{one}\"}}\n{{\"s\":\"=1+1\",\"n\":\"-2.5\",\"t\":\"{other}\"}}\n"
            ),
        ),
    ] {
        let folder = Folder::new();
        folder.run(&to_file(rows, &format!("path = 'a/b/{name}'"))).exits(0);
        assert_eq!(folder.read(&format!("a/b/{name}")), expected);
    }
}

#[test]
fn a_file_is_appended_to_with_one_header_and_no_glued_record() {
    let folder = Folder::new();
    folder.run(&to_file("count = 0", "path = 'out.csv'")).exits(0);
    assert_eq!(folder.read("out.csv"), "n\n");
    folder.append("out.csv", "7");
    folder.run(&to_file("count = 1", "path = 'out.csv'")).exits(0);
    assert_eq!(folder.read("out.csv"), "n\n7\n0\n");
    folder.run(&to_file("values = [1]", "path = 'out.csv'")).exits(1).says("header `value`");
    assert_eq!(folder.read("out.csv"), "n\n7\n0\n");
}

#[test]
fn without_create_the_file_comes_with_its_first_record() {
    let folder = Folder::new();
    folder.run(&to_file("count = 0", "path = '{{a}}.txt'\ncreate = false")).exits(0);
    assert!(!folder.path("{a}.txt").exists());
    folder.run(&to_file("count = 1", "path = '{{a}}.txt'\ncreate = false")).exits(0);
    assert_eq!(folder.read("{a}.txt"), "0\n");
}

#[test]
fn several_tasks_need_a_file_each() {
    let folder = Folder::new();
    folder.run(&to_file("count = 100", "path = 'out.txt'\nparallelism = 2")).exits(2);
    folder.run(&to_file("count = 100", "path = 'out/{task}.txt'\nparallelism = 2")).exits(0);
    assert_eq!(names(&folder, "out"), ["0.txt", "1.txt"]);
    assert_eq!((folder.read("out/0.txt") + &folder.read("out/1.txt")).lines().count(), 100);
}

#[test]
fn event_time_chooses_the_file() {
    let folder = Folder::new();
    let rows = "fields = ['t:int']\nvalues = [0, 86400000, 1000]\nevent_time = 't'";
    folder.run(&to_file(rows, "path = 'out/{time:%Y-%m-%d}.csv'")).exits(0);
    assert_eq!(folder.read("out/1970-01-01.csv"), "t\n0\n1000\n");
    assert_eq!(folder.read("out/1970-01-02.csv"), "t\n86400000\n");
}

#[test]
fn parts_roll_by_size_and_a_new_run_goes_on_after_the_highest() {
    let folder = Folder::new();
    let topology = to_file("values = [1, 2, 3, 1234567890]", "path = 'out/{part}.csv'\nroll = { size = 10 }");
    folder.run(&topology).exits(0);
    let parts: Vec<_> =
        names(&folder, "out").iter().map(|name| folder.read(&format!("out/{name}"))).collect();
    assert_eq!(parts, ["value\n1\n2\n", "value\n3\n", "value\n1234567890\n"]);
    std::fs::remove_file(folder.path("out/00000.csv")).unwrap();
    folder.run(&topology).exits(0);
    assert_eq!(names(&folder, "out"), [1, 2, 3, 4, 5].map(|part| format!("{part:05}.csv")));
}

#[test]
fn parts_roll_by_age() {
    let folder =
        Folder::with(&[("test.toml", &to_file("rate = 200", "path = 'out.txt'\nroll = { every = '20ms' }"))]);
    let _run = folder.streamd(&["run", "test.toml"]).spawn();
    wait_until("a third part", || folder.path("out-00002.txt").exists());
    assert!(folder.read("out-00000.txt").starts_with("0\n"));
}

#[test]
fn a_second_run_keeps_out_of_a_file_in_use() {
    let folder = Folder::with(&[("first.toml", &to_file("rate = 10", "path = 'out.txt'"))]);
    let _first = folder.streamd(&["run", "first.toml"]).spawn();
    wait_until("the first run to write", || !folder.read("out.txt").is_empty());
    folder.run(&to_file("count = 1", "path = 'out.txt'")).exits(1).says("another run is writing it");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_named() {
    Folder::new().run(&to_file("count = 1", "path = '/dev/full'")).exits(1).says("the disk is full");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let folder = Folder::with(&[("test.toml", &topology("", "type = 'stdout'"))]);
    let mut run = folder.streamd(&["run", "test.toml"]);
    run.command.stdout(Stdio::piped());
    let mut run = run.spawn();
    BufReader::new(run.child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(run.wait().exits(0).stderr, "");
}

#[test]
fn sinks_check_their_fields() {
    let folder = Folder::new();
    assert_eq!(folder.run(&topology("count = 10", "type = 'discard'\nfields = ['n']")).exits(0).stdout, "");
    for sink in ["type = 'discard'", "type = 'stdout'", "type = 'file'\npath = 'out'"] {
        folder.check(&topology("", &format!("{sink}\nfields = ['m']"))).exits(2).says("unknown field `m`");
    }
}
