//! `dedup`: passes the first tuple of each key.
//!
//! With `within`, a tuple is a repeat if one that passed is at most that far from it in event time. A tuple
//! is late once the watermark is more than `within` past it, so a time that passed is remembered for twice
//! as long: no repeat can slip through because its original was forgotten.

use serde::Deserialize;

use super::timeline::{Timeline, within_millis};
use crate::component::{
    Bolt, DEFAULT_STREAM, Input, Instance, Interval, LATE_STREAM, Managed, Output, Parallelism, Result, Spec,
    State,
};
use crate::tuple::{Fields, Key};

#[derive(Deserialize)]
pub struct Config {
    /// All fields, if it is left out.
    by: Option<Vec<String>>,
    within: Option<Interval>,
}

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Instance> {
    let fields = spec.input_fields()?;
    let by = config.by.unwrap_or_else(|| fields.names().map(str::to_owned).collect());
    if by.is_empty() {
        spec.problem("by", "`by` names no field").help("name some, or leave it out to compare whole tuples");
    }
    let key = spec.positions("by", fields, &by).unwrap_or_default();
    let key_fields: Fields = key.iter().map(|&at| fields[at].clone()).collect();
    spec.key(key).parallelism(Parallelism::Auto).typed_stream(DEFAULT_STREAM, fields.clone());
    if spec.inputs().iter().any(|input| input.is_updates) {
        spec.emits_updates();
    }
    let Some(within) = within_millis(config.within, spec) else {
        spec.state_shape(format_args!("dedup by {key_fields}"));
        return Some(Instance::Bolt(Box::new(DedupForever(State::default()))));
    };
    spec.state_shape(format_args!("dedup by {key_fields}, for a time"));
    spec.typed_stream(LATE_STREAM, fields.clone()).timers_only_free_state();
    Some(Instance::Bolt(Box::new(DedupWithin { within, passed: State::default() })))
}

struct DedupForever(State<()>);

impl Bolt for DedupForever {
    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.0)
    }

    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        let mut firsts = Vec::new();
        for (row, key) in input.keys().iter().enumerate() {
            // Looking first leaves a repeat's key group unchanged, and so out of the next snapshot.
            if self.0.get(key).is_none() {
                self.0.entry_unguarded(key, || ());
                firsts.push(row as u32);
            }
        }
        out.with().pass(input.batch(), firsts);
        Ok(())
    }
}

struct DedupWithin {
    within: i64,
    passed: State<Timeline<()>>,
}

impl DedupWithin {
    /// The watermark from which every repeat of a tuple at `time` is late.
    fn expiry(within: i64, time: i64) -> i64 {
        time.saturating_add(within).saturating_add(within).saturating_add(1)
    }
}

impl Bolt for DedupWithin {
    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.passed)
    }

    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        let mut firsts = Vec::new();
        for tuple in input.tuples() {
            let time = tuple.time();
            if time.saturating_add(self.within) < out.watermark() {
                out.late(tuple);
                continue;
            }
            let passed = self.passed.entry_unguarded(tuple, Timeline::new);
            if passed.around(time, self.within).next().is_none() {
                passed.insert(time, ());
                self.passed.set_timer(tuple, Self::expiry(self.within, time));
                firsts.push(tuple.index() as u32);
            }
        }
        out.with().pass(input.batch(), firsts);
        Ok(())
    }

    fn on_timer(&mut self, key: &Key, now: i64, _: &mut Output<'_>) -> Result {
        let passed = self.passed.entry_unguarded(key, Timeline::new);
        while passed.pop_if(|time| Self::expiry(self.within, time) <= now).is_some() {}
        match passed.earliest() {
            // It is set already, unless `within` has changed since.
            Some(time) => self.passed.set_timer(key, Self::expiry(self.within, time)),
            None => self.passed.remove(key),
        }
        Ok(())
    }
}
