//! `relay`: a source, a shuffle, an identity bolt, a fields grouping and a count.

use std::path::PathBuf;

use streamd::prelude::*;

use crate::PARALLELISM;

pub fn topology(tuples: u64, out: PathBuf) -> TopologyBuilder {
    let mut topology = TopologyBuilder::new("relay");
    let source = Source { tuples, payload: "x".repeat(100), next: 0, is_acked: false, unacked: 0 };
    topology.spout("source", source).parallelism(PARALLELISM);
    topology.bolt("identity", Identity).parallelism(PARALLELISM).shuffle("source");
    topology.bolt("count", Count { out, count: 0 }).parallelism(PARALLELISM).fields("identity", ["id"]);
    topology
}

#[derive(Serialize, Deserialize)]
struct Source {
    tuples: u64,
    payload: String,
    next: u64,
    is_acked: bool,
    unacked: u64,
}

impl Spout for Source {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["id", "payload"]).rewindable().bounded();
    }

    fn open(&mut self, context: &Context) -> Result {
        self.next = context.positions()?.get(context.index()).copied().unwrap_or(context.index() as u64);
        self.is_acked = context.topology().guarantee == Guarantee::AtLeastOnce;
        Ok(())
    }

    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if self.next >= self.tuples {
            return Ok(if self.unacked == 0 { Next::Done } else { Next::Idle });
        }
        let values = (self.next as i64, self.payload.as_str());
        if self.is_acked {
            self.unacked += 1;
            out.emit_with_id(self.next, values);
        } else {
            out.emit(values);
        }
        self.next += PARALLELISM as u64;
        Ok(Next::More)
    }

    fn ack(&mut self, _: MessageId, _: &mut SpoutOutput) -> Result {
        self.unacked -= 1;
        Ok(())
    }

    fn fail(&mut self, id: MessageId, _: &mut SpoutOutput) -> Result {
        Err(Error::fatal(format!("tuple {id} failed")))
    }

    fn position(&mut self) -> Result<Position> {
        Position::of(&self.next)
    }
}

#[derive(Serialize, Deserialize)]
struct Identity;

impl Bolt for Identity {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["id", "payload"]);
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        out.emit(tuple);
        Ok(())
    }
}

/// One count for the task, as the peers keep.
#[derive(Serialize, Deserialize)]
struct Count {
    out: PathBuf,
    count: u64,
}

impl Bolt for Count {
    fn prepare(&mut self, context: &Context, _: &mut Output) -> Result {
        self.out.push(format!("part-{}", context.index()));
        Ok(())
    }

    fn execute(&mut self, _: Tuple, _: &mut Output) -> Result {
        self.count += 1;
        Ok(())
    }

    fn finish(&mut self, _: &mut Output) -> Result {
        Ok(std::fs::write(&self.out, format!("{}\n", self.count))?)
    }
}
