//! The stage that runs beside the tasks upstream, so that a key crosses the exchange once in a while and not
//! once a tuple.
//!
//! It has no managed state: it is emptied before every checkpoint, and whenever it has grown too large.

use super::accumulator::{Accumulator, Kind};
use super::groups::Groups;
use super::inputs::{Inputs, Slot};
use crate::component::{Bolt, Input, Output, Result};
use crate::tuple::{Batch, Field, Fields, ToValue, Type, ValueRef, Values};

/// It emits and starts again when it holds this many accumulators,
const MAX_ACCUMULATORS: usize = 1 << 18;
/// or may hold this many bytes of long keys and of values.
const MAX_BYTES: usize = 8 << 20;

/// One slot's accumulators, by group.
enum Partials {
    /// Plain numbers keep the most common case small enough for the cache.
    Counts(Vec<u64>),
    Others(Vec<Accumulator>),
}

pub struct Combiner {
    by: Vec<usize>,
    inputs: Inputs,
    groups: Groups,
    partials: Vec<Partials>,
    value_bytes: usize,
    row_groups: Vec<u32>,
}

impl Combiner {
    pub fn new(by: Vec<usize>, inputs: Inputs) -> Self {
        let partials = inputs.slots.iter().map(|slot| match slot.kind {
            Kind::Count => Partials::Counts(Vec::new()),
            _ => Partials::Others(Vec::new()),
        });
        let partials = partials.collect();
        Self { by, inputs, groups: Groups::default(), partials, value_bytes: 0, row_groups: Vec::new() }
    }

    /// The key's fields, and one for each accumulator.
    pub fn fields(&self, input: &Fields) -> Fields {
        let key = self.by.iter().map(|&at| input[at].clone());
        key.chain((0..self.partials.len()).map(|at| Field::new(format!("partial {at}"), Type::Any))).collect()
    }

    /// Folds in the batch that the inputs have evaluated.
    fn add(&mut self, batch: &Batch) {
        self.groups.assign(batch, &self.by, &mut self.row_groups);
        for (&Slot { kind, feed }, partials) in self.inputs.slots.iter().zip(&mut self.partials) {
            let (feed, groups) = (&self.inputs.feeds[feed], self.row_groups.iter().map(|&it| it as usize));
            match partials {
                Partials::Counts(counts) => {
                    counts.resize(self.groups.len(), 0);
                    let counts = &mut counts[..];
                    match feed.mask() {
                        None => groups.for_each(|group| counts[group] += 1),
                        Some(mask) => groups.zip(mask).for_each(|(group, it)| counts[group] += u64::from(it)),
                    }
                }
                Partials::Others(accumulators) => {
                    accumulators.resize(self.groups.len(), Accumulator::Empty);
                    groups.enumerate().for_each(|(row, group)| feed.add(row, kind, &mut accumulators[group]));
                    if !matches!(kind, Kind::Sum | Kind::Floats | Kind::Squares) {
                        self.value_bytes += feed.size();
                    }
                }
            }
        }
    }
}

impl Bolt for Combiner {
    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        match self.inputs.load(input, out).survivors(input.batch().len()) {
            None => self.add(input.batch()),
            Some(rows) => {
                let rest = input.batch().take(&rows);
                self.inputs.evaluate(&rest);
                self.add(&rest);
            }
        }
        let is_full = self.groups.len() * self.partials.len().max(1) >= MAX_ACCUMULATORS
            || self.groups.size() + self.value_bytes >= MAX_BYTES;
        if is_full { self.flush(out) } else { Ok(()) }
    }

    fn flush(&mut self, out: &mut Output<'_>) -> Result {
        (0..self.groups.len()).for_each(|group| out.emit(Partial(self, group)));
        self.groups.clear();
        self.value_bytes = 0;
        for partials in &mut self.partials {
            match partials {
                Partials::Counts(counts) => counts.clear(),
                Partials::Others(accumulators) => accumulators.clear(),
            }
        }
        Ok(())
    }
}

/// A group's key and accumulators.
struct Partial<'a>(&'a Combiner, usize);

impl Values for Partial<'_> {
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        let Self(combiner, group) = *self;
        combiner.groups.key(group).each(take);
        for partials in &combiner.partials {
            match partials {
                Partials::Counts(counts) => counts[group].visit(&mut *take),
                Partials::Others(accumulators) => accumulators[group].to_partial().visit(&mut *take),
            }
        }
    }
}
