//! The Rust API, on a `LocalCluster`.

mod exactly_once;
mod examples;
mod groupings;
mod harness;
mod lifecycle;
mod rollback;
mod trees;

use std::collections::VecDeque;
use std::sync::Mutex;

use streamd::prelude::*;

/// What components write down for their test.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Log(Local<Mutex<Vec<String>>>);

impl Log {
    fn push(&self, line: impl ToString) {
        self.0.lock().unwrap().push(line.to_string());
    }

    fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    fn sorted(&self) -> Vec<String> {
        let mut lines = self.lines();
        lines.sort();
        lines
    }

    fn count(&self, prefix: &str) -> usize {
        self.lines().iter().filter(|line| line.starts_with(prefix)).count()
    }

    /// Writes the line down, and tells whether it is new.
    fn is_first(&self, line: impl ToString) -> bool {
        let (mut lines, line) = (self.0.lock().unwrap(), line.to_string());
        let is_first = !lines.contains(&line);
        lines.push(line);
        is_first
    }

    fn wait_for(&self, prefix: &str, count: usize) {
        crate::support::wait_for(&format!("{count} lines with `{prefix}`"), || {
            (self.count(prefix) >= count).then_some(())
        });
    }
}

type Execute = dyn Fn(Tuple, &mut Output, &Context) -> Result + Send + Sync;

/// A bolt made of a closure.
#[derive(Serialize, Deserialize)]
struct Each {
    fields: Vec<String>,
    execute: Local<Box<Execute>>,
    #[serde(skip)]
    context: Option<Context>,
}

fn each(
    fields: &[&str],
    execute: impl Fn(Tuple, &mut Output, &Context) -> Result + Send + Sync + 'static,
) -> Each {
    Each {
        fields: fields.iter().map(|it| it.to_string()).collect(),
        execute: Local::new(Box::new(execute)),
        context: None,
    }
}

impl Bolt for Each {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(&self.fields);
    }

    fn prepare(&mut self, context: &Context, _: &mut Output) -> Result {
        self.context = Some(context.clone());
        Ok(())
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        (self.execute)(tuple, out, self.context.as_ref().unwrap())
    }
}

/// Writes down each tuple's values.
fn record(log: &Log) -> Each {
    let log = log.clone();
    each(&[], move |tuple, _, _| {
        log.push(tuple.row().values().map(|value| value.to_string()).collect::<Vec<_>>().join(" "));
        Ok(())
    })
}

/// Emits `n` = 0, 1, 2... with itself as the message id, and writes down the verdicts. It cannot rewind.
#[derive(Serialize, Deserialize)]
struct Numbers {
    unsent: VecDeque<u64>,
    replays: bool,
    verdicts: Log,
}

fn numbers(count: u64, replays: bool, verdicts: &Log) -> Numbers {
    Numbers { unsent: (0..count).collect(), replays, verdicts: verdicts.clone() }
}

impl Spout for Numbers {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["n:int"]);
    }

    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let Some(n) = self.unsent.pop_front() else { return Ok(Next::Done) };
        out.emit_with_id(n, [n]);
        Ok(Next::More)
    }

    fn ack(&mut self, id: MessageId, _: &mut SpoutOutput) -> Result {
        self.verdicts.push(format!("ack {id}"));
        Ok(())
    }

    fn fail(&mut self, id: MessageId, _: &mut SpoutOutput) -> Result {
        self.verdicts.push(format!("fail {id}"));
        self.unsent.extend(self.replays.then_some(id));
        Ok(())
    }
}

/// A topology whose spout `numbers` is a generator.
fn counting_to(count: u64) -> TopologyBuilder {
    let mut topology = TopologyBuilder::new("test");
    topology.builtin_spout("numbers", "generator").set("count", count).parallelism(1);
    topology
}

fn sorted(lines: impl IntoIterator<Item: ToString>) -> Vec<String> {
    let mut lines: Vec<_> = lines.into_iter().map(|line| line.to_string()).collect();
    lines.sort();
    lines
}
