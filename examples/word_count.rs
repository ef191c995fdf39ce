//! Counts the words of standard input: `cargo run --example word_count < README.md`.

use streamd::prelude::*;

#[derive(Serialize, Deserialize)]
struct Split;

impl Bolt for Split {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["word"]);
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        tuple.get::<&str>("line")?.split_whitespace().for_each(|word| out.emit([word]));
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

fn main() -> Result<(), RunError> {
    let mut topology = TopologyBuilder::new("word-count");
    topology.builtin_spout("lines", "stdin");
    topology.bolt("split", Split).parallelism(2).shuffle("lines");
    topology.bolt("count", Count::default()).parallelism(2).fields("split", ["word"]);
    topology.builtin_bolt("print", "stdout").input("count");
    LocalCluster::new().run(&topology).map(drop)
}
