//! The harness that users test their components with.

use std::collections::BTreeMap;
use std::sync::Mutex;

use streamd::prelude::*;

/// Does to each tuple what the tuple says.
#[derive(Default, Serialize, Deserialize)]
struct Obedient {
    #[serde(skip)]
    held: Vec<Held>,
}

impl Bolt for Obedient {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["order"]).stream("ticks", ["acked"]);
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        out.emit(tuple);
        match tuple.get("order")? {
            "fail" => return Err(Error::fail("told: to")),
            "reject" => return Err(Error::reject("unfit")),
            "die" => return Err(Error::fatal("the end")),
            "hold" => self.held.push(out.hold(tuple)),
            "hand over" => {
                let held = out.hold(tuple);
                std::thread::spawn(move || held.ack());
            }
            _ => {}
        }
        Ok(())
    }

    fn tick(&mut self, out: &mut Output) -> Result {
        out.to("ticks").emit([self.held.drain(..).map(Held::ack).count()]);
        Ok(())
    }
}

#[test]
fn each_tuple_has_its_verdict_and_only_acked_ones_emit() -> Result<(), RunError> {
    let mut bolt = Harness::bolt(Obedient::default()).input(["order"]).start()?;
    assert_eq!(
        bolt.give_all([["pass"], ["fail"], ["reject"], ["hold"]])?,
        [
            Verdict::Acked,
            Verdict::Failed("told: to".into()),
            Verdict::Rejected("unfit".into()),
            Verdict::Held
        ]
    );
    assert_eq!(bolt.emits(), [["pass"]]);
    assert_eq!(bolt.emits_on("errors").len(), 1);

    bolt.tick()?;
    assert_eq!(bolt.emits_on("ticks"), [[1]]);
    bolt.give(["hand over"])?;
    bolt.settle()?;
    assert_eq!(bolt.verdicts()[3..], [Verdict::Acked, Verdict::Acked]);
    assert_eq!(bolt.emits(), [["hold"], ["hand over"]]);
    assert!(bolt.give(["die"]).unwrap_err().to_string().contains("the end"));
    Ok(())
}

/// Counts a key's tuples by input, and reports a second after each.
#[derive(Default, Serialize, Deserialize)]
struct Reminder(State<BTreeMap<usize, u32>>);

impl Bolt for Reminder {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["time", "inputs"]).uses_time();
    }

    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.0)
    }

    fn execute(&mut self, tuple: Tuple, _: &mut Output) -> Result {
        *self.0.entry(tuple).entry(tuple.source().index).or_default() += 1;
        self.0.set_timer(tuple, tuple.time() + 1000);
        Ok(())
    }

    fn on_timer(&mut self, key: &Key, time: i64, out: &mut Output) -> Result {
        out.emit((time, self.0.get(key).map(BTreeMap::len)));
        Ok(())
    }
}

#[test]
fn state_and_timers_go_back_to_the_last_checkpoint() -> Result<(), RunError> {
    let setup = Harness::bolt(Reminder::default()).input(["id"]).key(["id"]);
    let mut bolt = setup.input_from(("other", "side"), ["x", "id"]).key(["id"]).start()?;
    bolt.at(500).give([7])?;
    bolt.from(("other", "side")).at(900).give(("x", 7))?;
    bolt.checkpoint()?;
    bolt.at(950).give(("x", 8))?;
    bolt.restore()?;
    assert_eq!(bolt.state([7]), Some(BTreeMap::from([(0, 1), (1, 1)])));
    assert_eq!(bolt.state::<Value>([8]), None);

    bolt.watermark(1500)?;
    assert_eq!(bolt.emits(), [(1500, 2)]);
    bolt.finish()?;
    assert_eq!(bolt.emits(), [(1900, 2)]);
    Ok(())
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Parcels(Local<Mutex<Vec<(u64, usize)>>>);

impl Sink for Parcels {
    type Parcel = usize;

    fn prepare(&mut self, staged: &Staged) -> Result<usize> {
        Ok(staged.iter().flat_map(Input::tuples).count())
    }

    fn publish(&mut self, id: &ParcelId, tuples: &usize) -> Result {
        self.0.lock().unwrap().push((id.sequence, *tuples));
        Ok(())
    }
}

#[test]
fn a_sink_publishes_at_a_checkpoint_and_again_after_a_restore() -> Result<(), RunError> {
    let parcels = Parcels::default();
    let mut sink = Harness::sink(parcels.clone()).input(["n"]).start()?;
    sink.give_all([[1], [2]])?;
    assert_eq!(*parcels.0.lock().unwrap(), []);
    sink.checkpoint()?;
    sink.give([3])?;
    sink.restore()?;
    assert_eq!(*parcels.0.lock().unwrap(), [(1, 2), (1, 2)]);
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Numbers(u64);

impl Spout for Numbers {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["n"]).rewindable();
    }

    fn open(&mut self, context: &Context) -> Result {
        self.0 = context.positions()?.pop().unwrap_or(0);
        Ok(())
    }

    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        self.0 += 1;
        out.emit([self.0]);
        Ok(Next::More)
    }

    fn position(&mut self) -> Result<Position> {
        Position::of(&self.0)
    }
}

#[test]
fn a_spout_rewinds_to_its_last_checkpoint() -> Result<(), RunError> {
    let mut spout = Harness::spout(Numbers(0)).start()?;
    spout.next_tuple()?;
    spout.checkpoint()?;
    spout.next_tuple()?;
    spout.restore()?;
    spout.next_tuple()?;
    assert_eq!(spout.emits(), [[1], [2], [2]]);
    Ok(())
}
