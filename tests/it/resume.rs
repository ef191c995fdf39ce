//! `streamd run --state-dir`: every record takes effect once, or the run says why it cannot go on.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::support::crashes::{crash_and_resume, wait_for_checkpoint};
use crate::support::{Audit, Folder, Invocation, Outcome, wait_until};

/// Each id passes through keyed state: it comes out with a count of 1, unless it was counted twice.
const IDS: &str = r#"
checkpoint_interval = "10ms"

[spouts.ids]
type = "generator"
count = "${COUNT}"
rate = 4000
parallelism = "${P:-2}"

[bolts.seen]
type = "aggregate"
input = "ids"
by = ["n"]
compute = ["count(*) AS times"]
emit = "each"
parallelism = "${P:-2}"

[bolts.out]
type = "${SINK:-file}"
input = "seen"
format = "tsv"
"#;
const ID_COUNT: usize = 4000;

const COPY: &str = r#"
[spouts.lines]
type = "file"
path = "in.txt"

[bolts.first]
type = "dedup"
input = "lines"
by = ["line"]
within = "1h"

[bolts.out]
type = "file"
input = "first"
path = "out.txt"
"#;

fn ids(folder: &Folder, count: usize) -> Invocation {
    folder.write("ids.toml", IDS);
    folder.streamd(&["run", "ids.toml"]).env("COUNT", count.to_string())
}

fn ids_to_file(folder: &Folder, count: usize) -> Invocation {
    ids(folder, count).args(&["--output", "out=out.tsv"])
}

fn audit_ids(output: &str, count: usize) -> Audit {
    Audit::of(output, (0..count).map(|id| format!("{id}\t1")))
}

fn with_state(run: Invocation) -> Invocation {
    run.args(&["--state-dir", "state"])
}

fn copy(folder: &Folder) -> Outcome {
    with_state(folder.streamd(&["run", "copy.toml"])).finish()
}

fn blobs(folder: &Folder) -> Vec<PathBuf> {
    let paths = glob::glob(folder.path("state/blobs/**/*").to_str().unwrap()).unwrap();
    paths.map(Result::unwrap).filter(|path| path.is_file()).collect()
}

/// A folder in which [`IDS`] was stopped with more to come, and its output so far.
fn stopped_halfway() -> (Folder, String) {
    let folder = Folder::new();
    let process = with_state(ids_to_file(&folder, usize::MAX >> 1)).spawn();
    wait_until("output", || !folder.read("out.tsv").is_empty());
    process.end_with(Signal::TERM).exits(0);
    let output = folder.read("out.tsv");
    (folder, output)
}

#[test]
fn no_id_is_lost_repeated_or_invented_by_crashes() {
    let was_interrupted = [ID_COUNT, 4 * ID_COUNT, 16 * ID_COUNT].into_iter().any(|count| {
        let folder = Folder::new();
        let attempt = |number: usize| ids_to_file(&folder, count).env("P", ["3", "5", "3", "1"][number % 4]);
        let resumed = crash_and_resume(&folder, 7, attempt);
        assert_eq!(audit_ids(&folder.read("out.tsv"), count), Audit::EXACT);
        resumed > 0
    });
    assert!(was_interrupted);
}

#[test]
fn the_audit_notices_a_run_that_is_not_exact() {
    let folder = Folder::new();
    let print = |count| with_state(ids(&folder, count)).env("SINK", "stdout").finish().exits(0).stdout;
    let first = print(100);
    let old: Vec<_> = blobs(&folder)
        .into_iter()
        .chain([folder.path("state/checkpoint")])
        .map(|it| (fs::read(&it).unwrap(), it))
        .collect();
    let second = print(130);
    assert_eq!(audit_ids(&format!("{first}{second}"), 130), Audit::EXACT);
    assert_eq!(audit_ids(&second, 130), Audit { lost: 100, ..Audit::EXACT });

    // An older checkpoint, which a sink without transactions cannot notice.
    old.iter().for_each(|(bytes, path)| folder.write(path.to_str().unwrap(), bytes));
    let again = print(130);
    assert_eq!(audit_ids(&format!("{first}{second}{again}"), 130), Audit { repeated: 30, ..Audit::EXACT });

    // What an id that was counted twice would give.
    assert_eq!(audit_ids(&format!("{first}{second}7\t2\n"), 130), Audit { invented: 1, ..Audit::EXACT });
}

#[test]
fn a_stopped_run_resumes_and_says_so() {
    let (folder, before) = stopped_halfway();
    let count = 2 * before.lines().count() + 1000;
    let outcome = with_state(ids_to_file(&folder, count)).env("P", "3").finish().exits(0);
    outcome.says("resuming ids from checkpoint");
    assert_eq!(audit_ids(&folder.read("out.tsv"), count), Audit::EXACT);
}

#[test]
fn a_finished_run_reads_only_what_is_new() {
    let topology = r#"
        spouts.lines = { type = "file", path = "in.txt" }
        bolts.out = { type = "file", input = "lines", path = "out.txt" }
    "#;
    let folder = Folder::with(&[("copy.toml", topology), ("in.txt", "a\nb\n")]);
    assert_eq!(copy(&folder).exits(0).stderr, "");
    copy(&folder).exits(0).says("its input had ended");
    assert_eq!(folder.sorted_lines("out.txt"), ["a", "b"]);
    folder.append("in.txt", "c\n");
    copy(&folder).exits(0);
    assert_eq!(folder.sorted_lines("out.txt"), ["a", "b", "c"]);
}

#[test]
fn without_a_state_directory_every_run_starts_afresh() {
    let folder = Folder::with(&[("in.txt", "a\n")]);
    for _ in 0..2 {
        assert_eq!(folder.run(COPY).exits(0).stderr, "");
    }
    assert_eq!(folder.read("out.txt"), "a\na\n");
}

#[test]
fn a_damaged_checkpoint_is_refused_every_time() {
    let (folder, output) = stopped_halfway();
    let resume = || with_state(ids_to_file(&folder, 1)).finish();
    for path in blobs(&folder).into_iter().chain([folder.path("state/checkpoint")]) {
        let whole = fs::read(&path).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        let name = path.file_name().unwrap().to_str().unwrap();
        for damaged in [&flipped[..], &whole[..whole.len() / 2], &[]] {
            fs::write(&path, damaged).unwrap();
            resume().exits(1).says("damaged").says(name);
        }
        fs::remove_file(&path).unwrap();
        resume().exits(1).says(name);
        resume().exits(1).says(name);
        fs::write(&path, whole).unwrap();
    }
    assert_eq!(folder.read("out.tsv"), output);
    resume().exits(0).says("resuming");
}

#[test]
fn a_state_directory_in_use_is_refused() {
    let folder = Folder::new();
    let mut first = with_state(ids_to_file(&folder, usize::MAX >> 1)).spawn();
    wait_for_checkpoint(&folder, &mut first);
    let second = with_state(ids(&folder, 10)).env("SINK", "stdout").finish().exits(1).says("in use");
    assert_eq!(second.stdout, "");
    first.end_with(Signal::TERM).exits(0);
}

#[test]
fn the_state_of_another_topology_is_refused() {
    let (folder, output) = stopped_halfway();
    folder.write("copy.toml", COPY);
    folder.write("in.txt", "a\n");
    copy(&folder).exits(1).says("the topology `ids`, not `copy`");

    for (edited, complaint) in [
        (IDS.replace("count(*)", "sum(n)"), "state of `seen`"),
        (IDS.replace("seen", "counted"), "state of a bolt `seen`"),
        (IDS.replace("ids", "numbers"), "position of a spout `ids`"),
    ] {
        let run = with_state(ids_to_file(&folder, 1));
        folder.write("ids.toml", edited);
        run.finish().exits(1).says(complaint);
    }
    assert_eq!((folder.read("out.tsv"), folder.read("out.txt")), (output, String::new()));
}

#[test]
fn an_input_that_changed_under_its_position_is_refused() {
    let folder = Folder::with(&[("copy.toml", COPY), ("in.txt", "one\ntwo\n")]);
    copy(&folder).exits(0);
    for changed in ["one\n", "uno\ntwo\n", "one\ntwelve\nthirteen\n"] {
        folder.write("in.txt", changed);
        copy(&folder).exits(1).says("in.txt").says("put the file back");
    }
    assert_eq!(folder.sorted_lines("out.txt"), ["one", "two"]);
}

/// A limit on the size of files fails a write halfway as a full disk does, and needs no privileges.
#[test]
fn a_write_that_finds_no_room_fails_the_run_and_loses_nothing() {
    // With one, a snapshot is the first not to fit; with the other, the output, which is nearly full already.
    for (filler, victim) in [(0, "a checkpoint failed"), (60_000, "out.txt")] {
        let lines: Vec<_> =
            (0..if filler == 0 { 20_000 } else { 1000 }).map(|id| format!("id-{id:04}")).collect();
        let folder = Folder::with(&[("copy.toml", COPY), ("in.txt", &lines.join("\n"))]);
        folder.write("out.txt", "\n".repeat(filler));
        let script = r#"ulimit -f 128 && exec "$0" run copy.toml --state-dir state"#;
        let limited = ["-c", script, env!("CARGO_BIN_EXE_streamd")];
        Invocation::of("sh", &folder.path(""), &limited).finish().exits(1).says(victim).says("too large");
        copy(&folder).exits(0);
        assert_eq!(Audit::of(&folder.read("out.txt")[filler..], &lines), Audit::EXACT);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_device_is_named_as_the_cause() {
    let folder = Folder::new();
    ids(&folder, 10).args(&["--output", "out=/dev/full"]).finish().exits(1).says("the disk is full");
}
