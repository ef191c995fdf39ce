//! Topology files, right and wrong, through `streamd check`.

use crate::support::{Folder, Outcome};

const NUMBERS: &str = r#"
[spouts.numbers]
type = "generator"
count = 3
"#;

const ECHO: &str = r#"# Prints its one value.
[spouts.value]
type = "generator"
fields = ["text:string"]
values = [["""${TEXT:-één
two}"""]]
count = 1

[bolts.out]
type = "stdout"
input = "value"
format = "jsonl"
"#;

/// Asserts that these are all of the mistakes, in order. Each has a line, a cause and a suggestion.
#[track_caller]
fn assert_mistakes(outcome: Outcome, expected: &[(usize, &str, &str)]) {
    let Outcome { stdout, stderr, .. } = outcome.exits(2);
    let reports: Vec<_> = stderr.split("  × ").skip(1).collect();
    assert_eq!((reports.len(), &*stdout), (expected.len(), ""), "{stderr}");
    for (report, (line, cause, help)) in reports.iter().zip(expected) {
        let (said, suggested) = report.split_once("help: ").unwrap_or_else(|| panic!("no help in {report}"));
        let is_shown = said.contains(&format!("test.toml:{line}:")) && said.contains(&format!(" {line} │"));
        assert!(is_shown && said.contains(cause) && suggested.contains(help), "{cause}:\n{stderr}");
    }
}

#[test]
fn all_mistakes_are_reported_at_once_in_file_order() {
    let file = r#"max_retrys = 3
[bolts.big]
type = "filter"
input = "people"
where = "name > 5"
[spouts.people]
type = "file"
path = "${STREAMD_TEST_UNSET}"
format = "jsonl"
fields = ["name:string", "age:int"]
paralelism = 2
[bolts.odd]
type = "fliter"
input = "people"
[bolts.lost]
type = "discard"
input = "poeple"
[bolts.counts]
type = "aggregate"
input = "people"
by = ["nmae"]
compute = ["count(*) AS n"]
[bolts.hen]
type = "filter"
input = "egg"
where = "true"
[bolts.egg]
type = "filter"
input = "hen"
where = "true"
[bolts.downstream_of_mistakes]
type = "stdout"
input = ["odd", "counts"]
fields = ["whatever"]
"#;
    let expected = [
        (1, "unknown key `max_retrys`", "`max_retries`"),
        (5, "name", ""),
        (8, "`STREAMD_TEST_UNSET` is not set", "--set STREAMD_TEST_UNSET="),
        (11, "unknown key `paralelism`", "`parallelism`"),
        (13, "unknown bolt type `fliter`", "`filter`"),
        (17, "unknown input `poeple`", "`people`"),
        (21, "unknown field `nmae`", "`name`"),
        (29, "cycle", "one way"),
    ];
    assert_mistakes(Folder::new().check(file), &expected);
    assert_mistakes(Folder::new().run(file), &expected);
}

#[test]
fn one_slip_is_one_mistake() {
    let out = "\n[bolts.out]\ntype = 'discard'\ninput = 'it'";
    for (bolt, line, cause, help) in [
        ("[bolts.it]\ntpye = 'filter'\ninput = 'numbers'\nwhere = 'true'", 6, "`tpye`", "`type`"),
        ("[bolts.it]\ninput = 'numbers'\nwhere = 'true'", 5, "`type` is missing", "`filter`"),
        ("[bolts.it]\ntype = 'filter'\ninputs = 'numbers'\nwhere = 'true'", 7, "`inputs`", "`input`"),
        ("[bolts.it]\ntype = 'filter'\ninput = 'numbers'\nwher = 'true'", 8, "`wher`", "`where`"),
        ("[bolts.it]\ntype = 'filter'\ninput = 7\nwhere = 'true'", 7, "expected the name", "from ="),
        ("[bolts.it]\ntype = 'jion'\nleft = 'numbers'\nright = 'numbers'\non = ['n']", 6, "`jion`", "`join`"),
        ("[bolts.it]\ntype = 'filter'\ninput = 'numbers'\nwhere = 'n > ${NO_SUCH}'", 8, "not set", "--set"),
        ("[bolts.it]\ntype = 'filter'\ninput = 'numbers'\nwhere = 'n > ${N'", 8, "`${`", "`${N}`"),
        (
            "[bolts.it]\ntype = 'filter'\ninput = 'numbers'\nwhere = 'true'\nworkers = 2",
            9,
            "`workers`",
            "above",
        ),
        ("[sinks.it]\ntype = 'stdout'\ninput = 'numbers'", 5, "`sinks`", "[bolts.NAME]"),
        ("[bolt.it]\ntype = 'stdout'\ninput = 'numbers'", 5, "`bolt`", "`bolts`"),
    ] {
        assert_mistakes(Folder::new().check(&format!("{NUMBERS}{bolt}{out}")), &[(line, cause, help)]);
    }
}

#[test]
fn an_unset_path_may_yet_give_the_format() {
    let file = "[spouts.rows]\ntype = 'file'\npath = '${NO_SUCH}'\nfields = ['a', 'b']\ndelimiter = ';'";
    assert_mistakes(Folder::new().check(file), &[(3, "not set", "--set")]);
}

#[test]
fn mistakes_in_inputs_point_at_their_item() {
    let bolt = r#"[bolts.out]
type = "discard"
input = [
  { from = "numbers", grouping = "shufle" },
  { from = "numbers", grouping = "fields" },
  { from = "numbers", grouping = "all", fields = ["n"] },
  { from = "numbers", steam = "errors" },
  { from = "numbers", stream = "erors" },
]"#;
    let expected = [
        (8, "unknown grouping `shufle`", "`shuffle`"),
        (9, "`fields` is missing", "fields = "),
        (10, "takes no fields", "remove"),
        (11, "unknown key `steam`", "`stream`"),
        (12, "no stream `erors`", "`errors`"),
    ];
    assert_mistakes(Folder::new().check(&format!("{NUMBERS}{bolt}")), &expected);
}

#[test]
fn syntax_errors_name_their_likely_cause() {
    for (line, help) in [
        ("name = “numbers”", "typographic quotes"),
        ("name =\u{a0}'numbers'", "no-break space"),
        (r#"name = "C:\data\in""#, "single quotes"),
        ("workers = ${N}", "between quotes"),
        ("name = \"numbers", "in quotes"),
        ("resources = ['a'", "lists as"),
    ] {
        let outcome = Folder::new().check(&format!("{line}\n{NUMBERS}")).exits(2).says("1 mistake");
        outcome.says("invalid TOML").says(help);
    }
    assert_mistakes(Folder::new().check(&format!("{NUMBERS}count = 4")), &[(5, "duplicate", "only once")]);
}

#[test]
fn a_file_saved_on_windows_reads_as_a_clean_one() {
    let windows = format!("\u{feff}{}", ECHO.trim_end().replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [ECHO.as_bytes(), windows.as_bytes(), &utf16] {
        let folder = Folder::new();
        folder.write("my echo.v2.toml", content);
        let outcome = folder.streamd(&["run", "my echo.v2.toml"]).finish().exits(0);
        assert_eq!(outcome.stdout, "{\"text\":\"één\\ntwo\"}\n");
    }
}

#[test]
fn a_file_that_cannot_be_a_topology_is_refused_in_a_few_words() {
    let folder = Folder::new();
    let check = |content: &[u8]| {
        folder.write("test.toml", content);
        let outcome = folder.streamd(&["check", "test.toml"]).finish().exits(2);
        assert!(outcome.stderr.len() < 1000, "{}", outcome.stderr);
        outcome
    };
    check(b"").says("no spout");
    check(b"\n# caf\xe9\n").says("test.toml:2: the text is not UTF-8");
    check(&vec![b'#'; (4 << 20) + 1]).says("larger than 4 MiB");
    check(format!("a = {}", "[".repeat(100_000)).as_bytes()).says("test.toml:1: invalid TOML");
    check(b"workers = 99999999999999999999").says("64 bits");
    folder
        .streamd(&["check", "absent.toml"])
        .finish()
        .exits(2)
        .says("cannot read the topology file absent.toml");
}

#[test]
fn variables_come_from_set_then_the_environment_and_stay_text() {
    let folder = Folder::with(&[("echo.toml", ECHO)]);
    let run = || folder.streamd(&["run", "echo.toml"]).env("TEXT", "exported");
    assert_eq!(run().finish().exits(0).stdout, "{\"text\":\"exported\"}\n");
    let sly = "a=b\"\"\"]]\ncount = ${N}";
    let outcome = run().args(&["--set", &format!("TEXT={sly}")]).finish().exits(0);
    assert_eq!(crate::support::json_lines(&outcome.stdout), [serde_json::json!({ "text": sly })]);
}

#[test]
fn a_set_that_nothing_uses_is_a_mistake() {
    let folder = Folder::with(&[("echo.toml", ECHO)]);
    let outcome = folder.streamd(&["run", "echo.toml", "--set", "TXET=hello"]).finish().exits(2);
    assert_eq!(outcome.says("`TXET`, which the file does not use").says("did you mean `TEXT`?").stdout, "");
}

#[test]
fn mistakes_do_not_show_the_values_of_variables() {
    let bolts = r#"parallelism = "${PIN}"
[bolts.it]
type = "filter"
input = "numbers"
where = "n = '${SECRET}'"
tick = "${SECRET}"
on = "${SECRET}"
"#;
    let folder = Folder::with(&[("test.toml", &format!("{NUMBERS}{bolts}"))]);
    let check =
        folder.streamd(&["check", "test.toml", "--set", "PIN=x42y"]).env("SECRET", "hunter2-".repeat(12));
    let stderr = check.finish().exits(2).says("4 mistakes").stderr;
    assert!(!stderr.contains("hunter2") && !stderr.contains("x42y"), "{stderr}");
}

#[test]
fn resources_must_exist_within_the_folder() {
    let folder = Folder::with(&[("scripts/a.py", "")]);
    let file = format!("resources = [\n'./scripts/',\n'../up',\n'absent',\n]{NUMBERS}");
    assert_mistakes(
        folder.check(&file),
        &[(3, "not within", "move it"), (4, "does not exist", "relative to")],
    );
}

#[test]
fn check_describes_the_plan_and_runs_nothing() {
    let file = r#"
[spouts.lines]
type = "file"
path = "in.txt"
parallelism = "${P:-3}"

[bolts.words]
type = "split"
input = "lines"
field = "line"
into = "word"

[bolts.counts]
type = "aggregate"
input = "words"
by = ["word"]
compute = ["count(*) AS n"]
parallelism = 2

[bolts.out]
type = "file"
input = { from = "counts", grouping = "global" }
path = "out.tsv"

[bolts.bad]
type = "stdout"
input = [{ from = "lines", stream = "errors" }]
parallelism = 1
"#;
    let expected = "\
test is a valid topology.

lines: file spout, 3 tasks
  emits (line:string)
  emits (component:string, cause:string, record:any, source:string, position:int) on `errors`

words: split bolt, 3 tasks
  from  lines, chained
  emits (word:string)

counts: aggregate bolt, 2 tasks
  from  words, fields grouping by (word), combined first
  emits (word:string, n:int)

out: file sink, 1 task
  from  counts, global grouping

bad: stdout sink, 1 task
  from  lines, stream `errors`, shuffle grouping

Chains, each of which shares a thread:
  3 x lines, words, counts (combiner)
  2 x counts
  1 x out
  1 x bad

Guarantee: exactly-once
  `bad` gives only at-least-once: ";
    let folder = Folder::with(&[("in.txt", "a b\n")]);
    let described = folder.check(file).exits(0).stdout;
    assert!(described.starts_with(expected), "{described}");
    assert!(!folder.path("out.tsv").exists() && !folder.path("test.dead-letters.jsonl").exists());
}

#[test]
fn check_names_a_spout_that_gives_less() {
    let described = Folder::new().check("[spouts.typed]\ntype = 'stdin'").exits(0).stdout;
    assert!(
        described.contains("exactly-once\n  `typed` gives only at-most-once: standard input"),
        "{described}"
    );
}
