//! The programs in `examples/`, which `cargo test` builds beside the binary.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::sorted;

fn run(example: &str, input: &str) -> (Vec<String>, Vec<String>) {
    let path = Path::new(env!("CARGO_BIN_EXE_streamd")).with_file_name("examples").join(example);
    let child =
        Command::new(path).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.expect("the examples are built by `cargo test` or `cargo build --examples`");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let lines = |bytes| sorted(str::from_utf8(bytes).unwrap().lines());
    assert!(output.status.success(), "{:?}", lines(&output.stderr));
    (lines(&output.stdout), lines(&output.stderr))
}

#[test]
fn the_acknowledgement_demo_has_one_fail_five_acks_and_eleven_lines() {
    let (words, verdicts) = run("acknowledgement", "");
    assert_eq!(verdicts, ["ack 0", "ack 1", "ack 2", "ack 3", "ack 4", "fail 3"]);
    assert_eq!(
        words.join(" "),
        "activite flume groovy hadoop hbase hbase oeacnbase openfire restful spark sqoop"
    );
}

#[test]
fn counter() {
    let total = |id| (1..=1000).filter(|count| count % 5 == id).sum::<i32>();
    assert_eq!(run("counter", "").0, sorted((0..5).map(|id| format!("{id}\t{}", total(id)))));
}

#[test]
fn double_and_triple() {
    assert_eq!(run("double_and_triple", "").0, sorted((0..10).map(|n| format!("{}\t{}", n * 2, n * 3))));
}

#[test]
fn word_count() {
    assert_eq!(run("word_count", "to be or\nnot to be").0, ["be\t2", "not\t1", "or\t1", "to\t2"]);
}
