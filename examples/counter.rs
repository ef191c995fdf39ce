//! Storm's classic counter: (id, count) pairs are pushed into a topology that keeps a total for each id.

use streamd::prelude::*;

#[derive(Default, Serialize, Deserialize)]
struct Totals(State<i64>);

impl Bolt for Totals {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["id", "total"]);
    }

    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.0)
    }

    fn execute(&mut self, tuple: Tuple, _: &mut Output) -> Result {
        *self.0.entry(tuple) += tuple.get::<i64>("count")?;
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result {
        self.0.iter().for_each(|(id, total)| out.emit((id.values().next(), total)));
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (spout, feeder) = Feeder::new(["id", "count"]);
    let mut topology = TopologyBuilder::new("counter");
    topology.spout("numbers", spout).parallelism(10);
    topology.bolt("totals", Totals::default()).parallelism(3).fields("numbers", ["id"]);
    topology.builtin_bolt("print", "stdout").input("totals");

    let running = LocalCluster::new().start(&topology)?;
    for count in 1..=1000 {
        feeder.feed((count % 5, count))?;
    }
    // Without a handle, the input has ended.
    drop(feeder);
    running.wait()?;
    Ok(())
}
