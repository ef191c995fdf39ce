//! Totals over all of a stream, without a window.

use hashbrown::HashTable;
use serde::Deserialize;

use super::accumulator::Totals;
use super::inputs::Inputs;
use super::results::{Group, Results};
use crate::component::{Bolt, Context, Error, Input, Managed, Output, Result, State};
use crate::tuple::{Key, KeyRef, Value};

/// When results are emitted.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Emit {
    /// Every key, at the end of input.
    Final,
    /// The keys that have changed, once a checkpoint interval.
    Updates,
    /// A tuple's key, after every tuple.
    Each,
}

pub struct Running {
    inputs: Inputs,
    results: Results,
    emit: Emit,
    key_len: usize,
    /// Whether it receives a combiner's partial results in place of the input's tuples.
    merges: bool,
    is_first_task: bool,
    state: State<Totals>,
    /// Not part of the state, as it is emptied before every checkpoint.
    changed: HashTable<Key>,
}

impl Running {
    pub fn new(inputs: Inputs, results: Results, emit: Emit, key_len: usize, merges: bool) -> Self {
        let (state, changed) = (State::default(), HashTable::new());
        Self { inputs, results, emit, key_len, merges, is_first_task: false, state, changed }
    }

    #[inline]
    fn note_change(&mut self, key: KeyRef<'_>) {
        if self.emit == Emit::Updates {
            let is_it = |known: &Key| known.bytes() == key.bytes();
            self.changed.entry(key.hash(), is_it, |it| it.as_ref().hash()).or_insert_with(|| key.into());
        }
    }

    fn merge(&mut self, input: &Input<'_>) -> Result {
        let partials = &input.batch().columns()[self.key_len..];
        for (row, key) in input.keys().iter().enumerate() {
            let totals = self.state.entry_unguarded(key, || self.inputs.new_totals());
            for ((accumulator, slot), partial) in totals.iter_mut().zip(&self.inputs.slots).zip(partials) {
                accumulator.merge_partial(slot.kind, partial.get(row)).map_err(Error::fatal)?;
            }
            self.note_change(key);
        }
        Ok(())
    }
}

impl Bolt for Running {
    fn prepare(&mut self, context: &Context, _: &mut Output<'_>) -> Result {
        self.is_first_task = context.index() == 0;
        Ok(())
    }

    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        if self.merges {
            return self.merge(input);
        }
        let failures = self.inputs.load(input, out);
        for (row, key) in input.keys().iter().enumerate().filter(|(row, _)| !failures.contains(*row)) {
            let totals = self.state.entry_unguarded(key, || self.inputs.new_totals());
            self.inputs.add(row, totals);
            if self.emit == Emit::Each {
                self.results.emit(Group { window: None, key }, totals, Some((input, row)), out);
            }
            self.note_change(key);
        }
        self.results.drain(Some(input), out);
        Ok(())
    }

    fn flush(&mut self, out: &mut Output<'_>) -> Result {
        for key in std::mem::take(&mut self.changed) {
            let key = key.as_ref();
            let totals = self.state.get(key).expect("a key that changed has a state");
            self.results.emit(Group { window: None, key }, totals, None, out);
        }
        self.results.drain(None, out);
        Ok(())
    }

    fn finish(&mut self, out: &mut Output<'_>) -> Result {
        if self.emit != Emit::Final {
            return Ok(());
        }
        for (key, totals) in self.state.iter() {
            self.results.emit(Group { window: None, key: key.as_ref() }, totals, None, out);
        }
        // As in SQL, a grand total of nothing is still a row.
        if self.key_len == 0 && self.is_first_task && self.state.get(KeyRef::EMPTY).is_none() {
            self.results.emit(
                Group { window: None, key: KeyRef::EMPTY },
                &self.inputs.new_totals(),
                None,
                out,
            );
        }
        self.results.drain(None, out);
        Ok(())
    }

    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.state)
    }

    fn describe(&mut self, key: &Key) -> Option<Value> {
        self.results.describe(Group { window: None, key: key.as_ref() }, self.state.get(key)?)
    }
}
