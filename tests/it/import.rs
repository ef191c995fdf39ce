//! `streamd import`, on Flux files and on streamparse's own quick-start project.

use std::ffi::OsString;

use rustix::process::Signal;

use crate::support::python::path_with_clients;
use crate::support::{Folder, Invocation, wait_until};

const FLUX: &str = r#"
name: "word.count"
config:
  topology.workers: 2
  topology.max.spout.pending: 50
  topology.message.timeout.secs: 20
  topology.acker.executors: 4
  topology.worker.childopts: "-Xmx1g"
  greeting: ${greeting.text}
  template: "${not a placeholder}"
includes:
  - { resource: true, file: "/more.yaml", override: false }
spouts:
  - id: "lines"
    className: "org.apache.storm.flux.wrappers.spouts.FluxShellSpout"
    constructorArgs:
      - [${ENV-PYTHON}, "lines.py"]
      - ["line"]
bolts:
  - id: "words"
    className: "org.apache.storm.flux.wrappers.bolts.FluxShellBolt"
    constructorArgs: [["python3", "words.py"]]
    configMethods:
      - { name: setDefaultStream, args: [["word"]] }
      - { name: setNamedStream, args: ["sizes", ["xml:size"]] }
      - { name: addComponentConfig, args: ["topology.tick.tuple.freq.secs", 5] }
      - { name: addComponentConfig, args: ["language", "en"] }
    parallelism: 2
  - id: "archive"
    className: "com.example.HdfsBolt"
streams:
  - { name: "unused", from: "lines", to: "words", grouping: { type: LOCAL_OR_SHUFFLE } }
  - { from: "words", to: "archive", grouping: { type: ALL, streamId: "sizes" } }
"#;

const INCLUDED: &str = r#"
config: { topology.workers: 9 }
bolts: [{ id: "log", className: "org.apache.storm.flux.wrappers.bolts.LogInfoBolt" }]
streams: [{ from: "words", to: "log", grouping: { type: FIELDS, args: ["word"] } }]
"#;

const IMPORTED: &str = r#"# Not carried over, or not as it was:
# - the setting `topology.worker.childopts` has no effect; components still see it in `conf`
# - the name `word.count` is now `word-count`
# - `archive` is Java (com.example.HdfsBolt): put a built-in or your own code in its place
# - `log` was a LogInfoBolt, and is now a `stdout` sink

name = "word-count"
workers = 2
max_spout_pending = 50
message_timeout = "20s"
resources = ["multilang/resources"]

[config]
"topology.worker.childopts" = "-Xmx1g"
greeting = "${greeting_text}"
template = "$${not a placeholder}"

[spouts.lines]
type = "shell"
command = ["${PYTHON}", "lines.py"]
fields = ["line"]
dir = "multilang/resources"

[bolts.words]
type = "shell"
input = { from = "lines", grouping = "local-or-shuffle" }
parallelism = 2
command = ["python3", "words.py"]
fields = ["word"]
dir = "multilang/resources"
tick = "5s"
streams = { sizes = ["xml:size:any"] }
config = { language = "en" }

# [bolts.archive]
# type = ""
# input = { from = "words", stream = "sizes", grouping = "all" }

[bolts.log]
type = "stdout"
input = { from = "words", grouping = "fields", fields = ["word"] }
"#;

#[test]
fn a_flux_file_becomes_a_topology_that_runs_and_what_is_lost_is_listed() {
    let folder =
        Folder::with(&[("conf/flux.yaml", &FLUX.replace('\n', "\r\n")), ("conf/more.yaml", INCLUDED)]);
    folder.streamd(&["new", "starter", "--python"]).finish().exits(0);
    std::fs::create_dir(folder.path("multilang")).unwrap();
    std::fs::rename(folder.path("starter/scripts"), folder.path("multilang/resources")).unwrap();

    let import = || folder.streamd(&["import", "conf/flux.yaml", "-o", "words.toml"]).finish();
    import().exits(0).says("com.example.HdfsBolt");
    assert_eq!(folder.read("words.toml"), IMPORTED);
    import().exits(1).says("cannot write words.toml");

    let run =
        folder.streamd(&["run", "words.toml", "--set", "greeting_text=hi"]).env("PYTHON", "python3").spawn();
    wait_until("a word", || run.stdout().contains("it"));
    run.end_with(Signal::INT).exits(0);
}

#[test]
fn what_is_missing_or_cannot_be_guessed_is_named() {
    let flux = r#"
spouts:
  - { id: a, className: x.FluxShellSpout, constructorArgs: [[python3, a.py], [n]] }
bolts:
  - { id: b, className: x.FluxShellBolt, constructorArgs: [[node, b.js]], cpuLoad: 20 }
streams:
  - { from: a, to: b, grouping: { type: CUSTOM, customClass: { className: com.example.ByZone } } }"#;
    let folder = Folder::with(&[("flux.yml", flux), ("a.py", "import storm"), ("util.py", "")]);
    let import = folder.streamd(&["import", "flux.yml", "-o", "t.toml"]).finish().exits(0);
    import.says("b.js is not in").says("storm.py").says("`cpuLoad` of `b`").says("com.example.ByZone");
    assert!(folder.read("t.toml").contains(r#"resources = ["a.py", "util.py"]"#));
    folder.streamd(&["check", "t.toml"]).finish().exits(2).says("unknown grouping `com.example.ByZone`");

    for (text, reason) in [
        ("spouts:\n  - id: [", "line 2"),
        ("name: other", "no `spouts`"),
        ("topologySource: { className: com.example.Trident }", "in Java"),
    ] {
        folder.write("bad.yml", text);
        folder.streamd(&["import", "bad.yml"]).finish().exits(2).says(reason);
    }
    folder.streamd(&["import", "."]).finish().exits(2).says("no config.json");
}

#[test]
fn modules_and_packages_are_shipped_and_other_neighbours_are_listed() {
    let flux =
        "spouts: [{ id: a, className: x.FluxShellSpout, constructorArgs: [[python3, -m, pkg.spout], [n]] }]";
    let folder =
        Folder::with(&[("flux.yml", flux), ("pkg/spout.py", ""), ("lib/util.py", ""), ("stop.txt", "")]);
    let import = folder.streamd(&["import", "flux.yml", "-o", "t.toml"]).finish().exits(0);
    assert!(!import.says("`resources` leaves out stop.txt:").stderr.contains("is not in"));
    assert!(folder.read("t.toml").contains(r#"resources = ["lib", "pkg"]"#));
}

/// Has streamparse write its quick-start project, and imports that as `wordcount/wordcount.toml`.
fn quick_start(folder: &Folder) -> Option<OsString> {
    let path = path_with_clients()?;
    let sparse = Invocation::of("sparse", &folder.path(""), &["quickstart", "wordcount"]).env("PATH", &path);
    // It asks for this variable when it is run as root, as in a container.
    sparse.env("LEIN_ROOT", "1").finish().exits(0);
    let import =
        folder.streamd(&["import", "wordcount", "-o", "wordcount/wordcount.toml"]).env("PATH", &path);
    import.finish().exits(0).says("virtualenvs/wordcount.txt");
    Some(path)
}

#[test]
fn streamparses_quick_start_counts_words() {
    let folder = Folder::new();
    let Some(path) = quick_start(&folder) else { return };
    let run = folder.streamd(&["run", "wordcount/wordcount.toml"]).env("PATH", path).spawn();
    wait_until("a count", || run.stderr().contains("counted ["));
    let log = run.end_with(Signal::INT).exits(0).stderr;
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
}

#[cfg(feature = "node")]
#[test]
fn streamparses_quick_start_counts_on_three_nodes_and_outlives_a_worker() {
    use rustix::process::{Pid, kill_process};

    use crate::support::cluster::Cluster;
    use crate::support::wait_for;

    let (folder, mut cluster) = (Folder::new(), Cluster::empty());
    let Some(path) = quick_start(&folder) else { return };
    cluster.path = Some(path);
    cluster.start("a");
    ["b", "c"].into_iter().for_each(|name| cluster.join(name, "a"));
    cluster.settle();
    let submit = cluster.client(&["submit"]).arg(folder.path("wordcount/wordcount.toml")).output().unwrap();
    assert!(submit.status.success(), "{submit:?}");
    // The nodes have their own copies.
    std::fs::remove_dir_all(folder.path("wordcount")).unwrap();

    // Waits until it runs without that worker and has counted so many words; gives the workers and the count.
    let counting = |gone: i64, least: u64| {
        wait_for("words to be counted", || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            let status = cluster.json(&["status", "wordcount"]).filter(|it| it["state"] == "running")?;
            let pids: Vec<_> =
                status["workers"].as_array()?.iter().filter_map(|it| it["pid"].as_i64()).collect();
            let bolt = status["components"].as_array()?.iter().find(|it| it["name"] == "count_bolt")?;
            let counted = bolt["acked"].as_u64().filter(|&counted| counted >= least)?;
            (pids.len() == 3 && !pids.contains(&gone)).then_some((pids, counted))
        })
    };
    let (pids, _) = counting(0, 100);
    kill_process(Pid::from_raw(pids[1] as i32).unwrap(), Signal::KILL).unwrap();
    let (_, counted) = counting(pids[1], 1);
    counting(pids[1], counted + 100);
    assert!(cluster.client(&["kill", "wordcount"]).output().unwrap().status.success());
}

#[test]
fn a_streamparse_topology_keeps_its_streams_groupings_and_settings() {
    let topology = "
from streamparse import Bolt, Grouping, Spout, Stream, Topology
print('noise')
class Source(Spout):
    outputs = [Stream(['a'], 'jobs', direct=True), Stream(['b'])]
class Sink(Bolt):
    config = {'topology.tick.tuple.freq.secs': 2, 'own': [1]}
class Whole(Topology):
    config = {'topology.debug': True}
    source = Source.spec(name='the-source')
    sink = Sink.spec(inputs={source['jobs']: Grouping.DIRECT, source: Grouping.GLOBAL}, par={'test': 1, 'prod': 3})";
    let project = r#"{"envs": {"test": {}, "prod": {"acker_count": 0, "options": {"colour": "red"}}}}"#;
    let folder = Folder::with(&[
        ("config.json", project),
        ("src/empty.py", ""),
        ("topologies/one.py", topology),
        ("topologies/two.py", ""),
    ]);
    let Some(path) = path_with_clients() else { return };
    let import = |args| folder.streamd(&["import", "."]).args(args).env("PATH", &path).finish();
    import(&[]).exits(2).says("--name: one, two");
    import(&["--name", "one", "--environment", "prod", "-o", "one.toml"]).exits(0);
    let file = folder.read("one.toml");
    for line in [
        "guarantee = \"at-most-once\"\ndebug = true\nresources = [\"src\"]",
        "colour = \"red\"",
        "streams = { jobs = [\"a\"] }",
        r#"{ from = "the-source", stream = "jobs", grouping = "direct" }"#,
        r#"{ from = "the-source", grouping = "global" }"#,
        "parallelism = 3",
        "tick = \"2s\"\nconfig = { own = [1] }",
    ] {
        assert!(file.contains(line), "{line} is not in:\n{file}");
    }
    folder.streamd(&["check", "one.toml"]).finish().exits(0);
}
