//! Emits twice and three times each of the numbers 0 to 9: `cargo run --example double_and_triple`.

use streamd::prelude::*;

#[derive(Serialize, Deserialize)]
struct DoubleAndTriple;

impl Bolt for DoubleAndTriple {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["double:int", "triple:int"]);
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        let n: i64 = tuple.get("n")?;
        out.emit((n * 2, n * 3));
        Ok(())
    }
}

fn main() -> Result<(), RunError> {
    let mut topology = TopologyBuilder::new("double-and-triple");
    topology.builtin_spout("numbers", "generator").set("count", 10).parallelism(1);
    topology.bolt("multiply", DoubleAndTriple).input("numbers");
    topology.builtin_bolt("print", "stdout").input("multiply");
    LocalCluster::new().run(&topology).map(drop)
}
