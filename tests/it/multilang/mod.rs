//! Shell spouts and bolts, with real child processes.

mod faults;
mod protocol;
mod pystorm;

use serde_json::Value;

use crate::support::{Folder, json_lines};

/// A folder with these Python scripts, which can use all that is in `wire.py`.
fn scripts(files: &[(&str, &str)]) -> Folder {
    let folder = Folder::with(&[("wire.py", include_str!("wire.py"))]);
    for (name, code) in files {
        folder.write(name, format!("import time\nfrom wire import *\n{code}"));
    }
    folder
}

/// The numbers below `count` go through `bolt.py` and into `out.txt`. `top` and `keys` are further settings of
/// the topology and of the bolt.
fn through_bolt(count: u64, top: &str, keys: &str) -> String {
    format!(
        r#"{top}
        spouts.numbers = {{ type = "generator", count = {count}, parallelism = 1 }}
        bolts.out = {{ type = "file", input = "child", path = "out.txt", format = "tsv" }}
        [bolts.child]
        type = "shell"
        input = "numbers"
        command = ["python3", "bolt.py"]
        fields = ["n:int"]
        {keys}"#
    )
}

/// What is in `out.txt`, sorted.
fn numbers(folder: &Folder) -> Vec<u64> {
    let mut numbers: Vec<_> = folder.read("out.txt").lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

/// The whole lines that children have written with `note`.
fn notes(folder: &Folder, file: &str) -> Vec<Value> {
    let text = folder.read(file);
    json_lines(&text[..text.rfind('\n').unwrap_or(0)])
}

#[test]
fn the_python_starter_project_runs_as_it_is() {
    let folder = Folder::new();
    folder.streamd(&["new", "my project", "--python"]).finish().exits(0).says("streamd run topology.toml");
    let counts = folder.streamd(&["run", "my project/topology.toml"]).finish().exits(0).sorted_lines();
    assert_eq!(counts, ["and\t1", "rain\t1", "river\t2", "sea\t1", "takes\t2", "the\t4"]);
    folder.streamd(&["new", "my project", "--python"]).finish().exits(2).says("is not empty");

    let file = folder.read("my project/topology.toml");
    let (head, tail) = (&file[..file.find("type =").unwrap()], &file[file.find("# type =").unwrap()..]);
    folder.write("my project/live.toml", [head, &tail.replacen("# ", "", 3)].concat());
    let live = folder.streamd(&["run", "my project/live.toml"]).spawn();
    crate::support::wait_until("the spout's words", || live.stdout().contains("it\t"));
    live.end_with(rustix::process::Signal::INT).exits(0);
}
