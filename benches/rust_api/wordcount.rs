//! `wordcount` as Storm writes it: every word is a tuple, and crosses the exchange.

use std::path::PathBuf;

use streamd::prelude::*;

use crate::PARALLELISM;

pub fn topology(input: PathBuf, out: PathBuf) -> TopologyBuilder {
    let mut topology = TopologyBuilder::new("wordcount");
    topology.builtin_spout("lines", "file").set("path", input).parallelism(PARALLELISM);
    topology.bolt("split", Split).parallelism(PARALLELISM).input("lines");
    topology.bolt("count", Count::default()).parallelism(PARALLELISM).fields("split", ["word"]);
    topology.builtin_bolt("out", "file").set("path", out.join("part-0")).set("format", "tsv").input("count");
    topology
}

#[derive(Serialize, Deserialize)]
struct Split;

impl Bolt for Split {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["word"]);
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        tuple.get::<&str>("line")?.split_ascii_whitespace().for_each(|word| out.emit([word]));
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Count(State<u64>);

impl Bolt for Count {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["word", "count"]);
    }

    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.0)
    }

    fn execute(&mut self, tuple: Tuple, _: &mut Output) -> Result {
        *self.0.entry(tuple) += 1;
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result {
        self.0.iter().for_each(|(word, count)| out.emit((word.values().next(), count)));
        Ok(())
    }
}
