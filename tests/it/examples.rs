//! The topologies in `topologies/`: their answers, and that no crash changes them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use toml::{Table, Value};

use crate::support::crashes::crash_and_resume;
use crate::support::workloads::{Event, events, rfc3339, write_input};
use crate::support::{Audit, Folder};

const TOPOLOGIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/topologies");

fn example(name: &str) -> String {
    format!("{TOPOLOGIES}/{name}.toml")
}

#[test]
fn the_examples_with_sample_data_run_as_they_are() {
    let folder = Folder::new();
    let run = |name| folder.streamd(&["run", &example(name)]).finish().exits(0);
    assert_eq!(run("hello").stdout, "the\t14\nrain\t4\nto\t4\nhill\t3\nand\t2\n");
    for (name, lines, one_of_them) in [
        ("csv-to-jsonl", 5, r#"{"order_id":1003,"customer":"Zoë Martín","postcode":"08002","total":4.20}"#),
        ("triage", 4, r#"{"sensor":"boiler","celsius":93.5}"#),
        ("top-pages", 5, "2026-03-02T10:00:00Z,1,/boots,3"),
        ("sessions", 5, "2026-03-02T10:01:44Z,2026-03-02T10:02:20Z,ana,2,1"),
        ("trending-tags", 13, "2026-03-02T10:00:00Z,2026-03-02T10:01:00Z,winter,4"),
        ("paid-orders", 6, r#"1002,"Lindqvist, Nils",,"#),
    ] {
        let output = run(name).sorted_lines();
        assert!(
            output.len() == lines && output.iter().any(|line| line == one_of_them),
            "{name}: {output:#?}"
        );
    }
}

/// Runs an example on one file and on several, and compares it with the totals that the test computed.
fn assert_answers(name: &str, events: &[Event], expected: &[String]) {
    for files in [1, 5] {
        let folder = Folder::new();
        let input = folder.path(&write_input(&folder, name, events, files));
        let run = folder.streamd(&["run", &example(name)]).env("INPUT", input);
        run.env("OUTPUT", folder.path("out")).finish().exits(0);
        assert_eq!(Audit::of(&folder.read("out"), expected), Audit::EXACT, "{name} on {files} files");
    }
}

fn window_start(event: &Event, length: i64) -> String {
    rfc3339(event.millis - event.millis % length)
}

#[test]
fn ads_counts_the_views_of_each_window() {
    let (events, mut views) = (events(20_000), BTreeMap::<_, u64>::new());
    for event in events.iter().filter(|event| event.status == 200) {
        *views.entry(format!("{}\tad-{}", window_start(event, 10_000), event.key)).or_default() += 1;
    }
    let expected: Vec<_> = views.iter().map(|(key, views)| format!("{key}\t{views}")).collect();
    assert_answers("ads", &events, &expected);
}

#[test]
fn logstats_sums_the_failures_of_each_window() {
    let (events, mut totals) = (events(20_000), BTreeMap::<_, (u64, u64)>::new());
    for event in events.iter().filter(|event| event.status >= 400) {
        let key = format!("{}\t/p{}\t{}", window_start(event, 60_000), event.key, event.status);
        let (hits, bytes) = totals.entry(key).or_default();
        (*hits, *bytes) = (*hits + 1, *bytes + event.bytes.unwrap_or(0));
    }
    let expected: Vec<_> =
        totals.iter().map(|(key, (hits, bytes))| format!("{key}\t{hits}\t{bytes}")).collect();
    assert_answers("logstats", &events, &expected);
}

/// An example all of whose spouts read files to their end.
struct Bounded {
    name: String,
    file: Table,
}

impl Bounded {
    fn read(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.strip_suffix(".toml")?.to_owned();
        let example = Self { name, file: fs::read_to_string(path).unwrap().parse().unwrap() };
        let ends = |spout: &Value| spout["type"].as_str() == Some("file") && spout.get("follow").is_none();
        let is_bounded = example.components("spouts").all(|(_, spout)| ends(spout));
        is_bounded.then_some(example)
    }

    fn components(&self, table: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.file[table].as_table().unwrap().iter()
    }

    fn sinks(&self) -> impl Iterator<Item = &String> {
        let writes = |bolt: &Value| matches!(bolt["type"].as_str(), Some("file" | "stdout"));
        self.components("bolts").filter(move |(_, bolt)| writes(bolt)).map(|(name, _)| name)
    }

    /// The file, with frequent checkpoints and this many tasks wherever there can be several.
    fn with_parallelism(&self, tasks: usize) -> String {
        let mut file = self.file.clone();
        file.insert("checkpoint_interval".into(), "10ms".into());
        for table in ["spouts", "bolts"] {
            for (_, component) in file[table].as_table_mut().unwrap() {
                if component["type"].as_str() != Some("top") || component.get("by").is_some() {
                    component.as_table_mut().unwrap().insert("parallelism".into(), (tasks as i64).into());
                }
            }
        }
        file.to_string()
    }

    /// Writes an input for each spout, and returns the arguments that make it read that.
    fn write_inputs(&self, folder: &Folder, records: usize) -> Vec<String> {
        let input = |(name, spout): (&String, &Value)| {
            let sample = spout["path"].as_str().unwrap().split_once("data/");
            let input = sample.map_or(&*self.name, |(_, file)| file.trim_end_matches('}'));
            format!("--input={name}={}", write_input(folder, input, &events(records), 3))
        };
        self.components("spouts").map(input).collect()
    }

    /// False if the input was too short to be interrupted.
    fn survives_crashes(&self, records: usize, seed: u64) -> bool {
        let folder = Folder::new();
        let inputs = self.write_inputs(&folder, records);
        let run = |output: &str, tasks| {
            folder.write("test.toml", self.with_parallelism(tasks));
            let mut run = folder.streamd(&["run", "test.toml"]);
            run.command
                .args(&inputs)
                .args(self.sinks().map(|sink| format!("--output={sink}={output}.{sink}")));
            run
        };
        run("straight", 1).finish().exits(0);
        let resumed = crash_and_resume(&folder, seed, |attempt| run("crashed", [2, 3, 1, 5][attempt % 4]));
        for sink in self.sinks() {
            let [straight, crashed] = ["straight", "crashed"].map(|it| folder.read(&format!("{it}.{sink}")));
            assert!(straight.lines().count() >= 5, "{}: `{sink}` has too little to compare", self.name);
            assert_eq!(Audit::of(&crashed, straight.lines()), Audit::EXACT, "{}: `{sink}`", self.name);
        }
        resumed > 0
    }
}

#[test]
fn every_bounded_example_gives_the_same_output_when_killed_and_resumed_at_another_parallelism() {
    let mut examples: Vec<_> =
        fs::read_dir(TOPOLOGIES).unwrap().filter_map(|it| Bounded::read(&it.unwrap().path())).collect();
    examples.sort_by(|one, other| one.name.cmp(&other.name));
    assert!(examples.len() >= 10);
    for (seed, example) in (0..).zip(&examples) {
        let was_interrupted = [10_000, 40_000, 160_000, 640_000]
            .into_iter()
            .any(|records| example.survives_crashes(records, seed));
        assert!(was_interrupted, "{} always ended before it could be killed", example.name);
    }
}
