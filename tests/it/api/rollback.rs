//! What outlives an attempt that is cut short, as on a cluster when another worker is lost.

use std::sync::Arc;
use std::time::Duration;

use streamd::component::{Registry, Settings};
use streamd::engine::{Attempt, Outcome, Survivors};
use streamd::prelude::*;
use streamd::topology::{ComponentDef, Environment, InputDef, Options, Plan, Topology};

use super::{Log, each, sorted};
use crate::support::wait_until;

const COUNT: u64 = 500;

/// Emits everything in one call, and again when it fails.
#[derive(Serialize, Deserialize)]
struct Burst(Vec<u64>, Log);

impl Spout for Burst {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["n"]);
    }

    fn open(&mut self, _: &Context) -> Result {
        self.1.push("open");
        Ok(())
    }

    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        self.0.drain(..).for_each(|n| out.emit_with_id(n, [n]));
        Ok(Next::Done)
    }

    fn ack(&mut self, id: MessageId, _: &mut SpoutOutput) -> Result {
        self.1.push(id);
        Ok(())
    }

    fn fail(&mut self, id: MessageId, _: &mut SpoutOutput) -> Result {
        self.0.push(id);
        Ok(())
    }
}

#[test]
fn a_spout_survives_a_rollback_and_hears_a_fail_for_all_that_it_had_emitted() {
    let (heard, gate) = (Log::default(), Log::default());
    let (spout, opened) = (Burst((0..COUNT).collect(), heard.clone()), gate.clone());
    let bolt = each(&[], move |_, _, _| {
        opened.push("arrived");
        wait_until("the gate to open", || opened.count("go") > 0);
        Ok(())
    });
    let mut registry: Registry = streamd::builtin::registry();
    registry.spout("burst", |it: Burst, _| Some(it)).bolt("each", |it: super::Each, _| Some(it));
    let shuffled =
        InputDef { grouping: Some(streamd::component::Grouping::Shuffle), ..InputDef::new("burst") };
    let components = vec![
        ComponentDef::new("burst", streamd::component::Role::Spout, "burst", Settings::pack(&spout).unwrap()),
        ComponentDef {
            inputs: vec![shuffled],
            ..ComponentDef::new(
                "gate",
                streamd::component::Role::Bolt,
                "each",
                Settings::pack(&bolt).unwrap(),
            )
        },
    ];
    let topology = Topology {
        name: "test".into(),
        options: Options::default(),
        config: Vec::new(),
        folders: Default::default(),
        secrets: Default::default(),
        components,
    };
    let environment = Environment { cores: 1, dead_letters: ("discard".into(), Settings::Keys(Vec::new())) };
    let plan = Arc::new(Plan::new(topology, registry, &environment).unwrap());
    let start = |survivors| {
        let (placement, send_note) = (plan.executors().map(|_| 0).collect(), Box::new(|_, _| ()));
        Attempt {
            plan: plan.clone(),
            placement,
            worker: 0,
            checkpoints: None,
            is_active: true,
            send_note,
            services: Default::default(),
            survivors,
        }
        .start()
        .unwrap()
    };
    let first = start(Survivors::default());
    gate.wait_for("arrived", 1);
    first.abort(Outcome::Aborted);
    gate.push("go");
    let second = start(first.join(Duration::from_secs(60)).unwrap());
    assert_eq!(second.wait(None), Some(Outcome::Finished));
    assert_eq!(heard.sorted(), sorted((0..COUNT).map(|n| n.to_string()).chain(["open".to_owned()])));
}
