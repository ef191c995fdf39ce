//! Everyday slips that must not give a wrong result quietly.

use crate::support::{Folder, Outcome};

/// Reads the file `name` with these spout keys, and prints what comes of it, or of the bolt `it` if there is one.
fn run(name: &str, content: &str, keys: &str) -> (Folder, Outcome) {
    let last = if keys.contains("[bolts.it]") { "it" } else { "rows" };
    let out = format!("[bolts.out]\ntype = \"stdout\"\ninput = \"{last}\"\nformat = \"jsonl\"");
    let folder = Folder::with(&[
        (name, content),
        ("t.toml", &format!("[spouts.rows]\ntype = \"file\"\n{keys}\n{out}")),
    ]);
    let outcome = folder.streamd(&["run", "t.toml"]).finish();
    (folder, outcome)
}

const COUNT_BY_K: &str =
    "[bolts.it]\ntype = \"aggregate\"\ninput = \"rows\"\nby = [\"k\"]\ncompute = [\"count(*) AS n\"]";

#[test]
fn a_record_is_never_taken_for_the_header() {
    let (folder, short_header) =
        run("a.csv", "id,name,,\n1,ann,x,y\n2,bob,z,w\n3,cy,,\n", "path = \"a.csv\"");
    assert_eq!(short_header.exits(3).sorted_lines(), [r#"{"id":"3","name":"cy"}"#]);
    assert_eq!(folder.dead_letters("t").len(), 2);
    run("a.tsv", "x\t1\ny\t2\n", "path = \"a.tsv\"").1.exits(2).says("looks like data");
}

#[test]
fn event_time_in_seconds_is_rejected() {
    let keys =
        format!("path = \"a.jsonl\"\nevent_time = \"t\"\n{COUNT_BY_K}\nwindow = {{ tumbling = \"1m\" }}");
    let (folder, outcome) = run("a.jsonl", "{\"k\":1,\"t\":1700000000}\n", &keys);
    assert_eq!(outcome.exits(3).stdout, "");
    assert!(folder.dead_letters("t")[0]["cause"].as_str().unwrap().contains("`to_timestamp` reads seconds"));
}

#[test]
fn equal_numbers_are_one_key() {
    let (_, outcome) =
        run("a.jsonl", "{\"k\":1}\n{\"k\":1.0}\n{\"k\":1.5}\n", &format!("path = \"a.jsonl\"\n{COUNT_BY_K}"));
    assert_eq!(outcome.exits(0).sorted_lines(), [r#"{"k":1,"n":2}"#, r#"{"k":1.5,"n":1}"#]);
}

#[test]
fn a_wildcard_reads_neither_output_nor_dead_letters() {
    let copy = "path = \"*.jsonl\"\n[bolts.copy]\ntype = \"file\"\ninput = \"rows\"\npath = \"out.jsonl\"";
    run("a.jsonl", "{\"k\":1}\n", copy).1.exits(2).says("would read this file");
    let (folder, first) = run("a.jsonl", "{\"k\":1}\nbroken\n", "path = \"*.jsonl\"\nfields = [\"k\"]");
    assert_eq!(folder.streamd(&["run", "t.toml"]).finish().exits(3).stdout, first.exits(3).stdout);
}

#[test]
fn times_of_different_kinds_or_units_are_refused() {
    let spouts = "path = \"a.jsonl\"\nevent_time = \"k\"\n[spouts.more]\ntype = \"file\"\npath = \"a.jsonl\"";
    let join = "[bolts.it]\ntype = \"join\"\nleft = \"rows\"\nright = \"more\"\non = \"k\"\nwithin = \"1h\"";
    run("a.jsonl", "{\"k\":1}\n", &format!("{spouts}\n{join}")).1.exits(2).says("goes by the clock");
    let cast = "path = \"a.jsonl\"\nfields = [\"k:int\"]\n[bolts.it]\ntype = \"select\"\ninput = \"rows\"\nfields = [\"CAST(k AS timestamp) AS t\"]";
    run("a.jsonl", "{\"k\":1}\n", cast).1.exits(2).says("does not say its unit");
}

#[test]
fn a_dead_letter_does_not_show_a_variable() {
    let keys = "path = \"a.txt\"\n[bolts.it]\ntype = \"select\"\ninput = \"rows\"\nfields = [\"CAST(line || '${KEY:-}' AS int) AS n\"]";
    let (folder, _) = run("a.txt", "1\n", keys);
    folder.streamd(&["run", "t.toml", "--set", "KEY=hunter2hunter2"]).finish().exits(3);
    let cause = folder.dead_letters("t")[0]["cause"].to_string();
    assert!(cause.contains("${KEY}") && !cause.contains("hunter2"), "{cause}");
}

#[test]
fn a_node_does_not_take_over_a_folder_whose_files_it_would_delete() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("logs/app")).unwrap();
    folder
        .streamd(&["start", "--listen", "127.0.0.1:0", "--data-dir", "."])
        .finish()
        .exits(1)
        .says("choose an empty");
    assert!(folder.path("logs/app").exists());
}
