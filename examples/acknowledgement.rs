//! Storm's acknowledgement demo: `cargo run --example acknowledgement`.
//!
//! The last bolt fails `hadoop` once, so the spout replays `hadoop,hbase`: it hears one fail and five acks, and
//! eleven words are printed, `hbase` twice. That repeat is what exactly-once does away with.

use std::collections::VecDeque;

use streamd::prelude::*;

const MESSAGES: [&str; 5] =
    ["groovy,oeacnbase", "openfire,restful", "flume,activite", "hadoop,hbase", "spark,sqoop"];

#[derive(Serialize, Deserialize)]
struct Messages {
    unsent: VecDeque<MessageId>,
}

impl Spout for Messages {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["message"]);
    }

    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let Some(id) = self.unsent.pop_front() else { return Ok(Next::Done) };
        out.emit_with_id(id, [MESSAGES[id as usize]]);
        Ok(Next::More)
    }

    fn ack(&mut self, id: MessageId, _: &mut SpoutOutput) -> Result {
        eprintln!("ack {id}");
        Ok(())
    }

    fn fail(&mut self, id: MessageId, _: &mut SpoutOutput) -> Result {
        eprintln!("fail {id}");
        self.unsent.push_back(id);
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Split;

impl Bolt for Split {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["word"]);
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        tuple.get::<&str>("message")?.split(',').for_each(|word| out.emit([word]));
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Print {
    has_failed: bool,
}

impl Bolt for Print {
    fn execute(&mut self, tuple: Tuple, _: &mut Output) -> Result {
        let word: &str = tuple.get("word")?;
        if word == "hadoop" && !std::mem::replace(&mut self.has_failed, true) {
            return Err(Error::fail("not yet"));
        }
        println!("{word}");
        Ok(())
    }
}

fn main() -> Result<(), RunError> {
    let mut topology = TopologyBuilder::new("acknowledgement");
    topology.spout("messages", Messages { unsent: (0..5).collect() });
    topology.bolt("split", Split).shuffle("messages");
    topology.bolt("print", Print::default()).shuffle("split");
    LocalCluster::new().run(&topology).map(drop)
}
