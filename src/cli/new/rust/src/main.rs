//! Counts words, here or on a cluster:
//!
//!     cargo test
//!     cargo run -- run --set PARALLELISM=4
//!     cargo run --release -- submit --wait
//!     cargo run --release -- query {{name}} count

use std::process::ExitCode;

use streamd::prelude::*;

#[global_allocator]
static ALLOCATOR: streamd::Allocator = streamd::Allocator;

/// Emits the words of each line.
#[derive(Serialize, Deserialize)]
struct Words;

impl Bolt for Words {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["word"]);
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        for word in tuple.get::<&str>("line")?.split_whitespace() {
            out.emit([word.to_lowercase()]);
        }
        Ok(())
    }
}

/// Keeps a count for each key. It is checkpointed, so it counts each tuple once, whatever fails.
#[derive(Default, Serialize, Deserialize)]
struct Count {
    counts: State<u64>,
}

impl Bolt for Count {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["word", "count"]);
    }

    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.counts)
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        let count = self.counts.entry(tuple);
        *count += 1;
        out.emit((tuple.get::<&str>("word")?, *count));
        Ok(())
    }
}

/// Runs once, where the command is typed. Each component is then serialized to its tasks.
fn topology(parameters: &Parameters) -> Result<TopologyBuilder> {
    let mut topology = TopologyBuilder::new("{{name}}");
    let lines = [["The rain fills the river"], ["The river fills the sea"]];
    topology.builtin_spout("lines", "generator").set("fields", ["line"]).set("values", lines);
    topology.bolt("words", Words).input("lines");
    topology
        .bolt("count", Count::default())
        .parallelism(parameters.get_or("PARALLELISM", 2)?)
        .fields("words", ["word"]);
    topology.builtin_bolt("print", "stdout").input("count");
    Ok(topology)
}

/// Runs in every worker too. Name each of your types here.
fn main() -> ExitCode {
    Program::new().bolt::<Words>("words").bolt::<Count>("count").topology(topology).main()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_survive_a_restart() -> Result<(), RunError> {
        let mut count = Harness::bolt(Count::default()).input(["word"]).key(["word"]).start()?;
        count.give_all([["rain"], ["sea"]])?;
        count.checkpoint()?;
        count.restore()?;
        assert_eq!(count.give(["rain"])?, Verdict::Acked);
        assert_eq!(count.emits(), [("rain", 1), ("sea", 1), ("rain", 2)]);
        assert_eq!(count.state(["rain"]), Some(2));
        Ok(())
    }
}
