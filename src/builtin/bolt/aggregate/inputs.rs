//! What the accumulators are fed: each aggregate's argument and `FILTER`, evaluated for a whole batch.
//!
//! Everything that can fail happens here, before any accumulator changes. A row that fails one aggregate
//! counts in none.

use arrow_array::NullArray;
use arrow_buffer::BooleanBuffer;

use super::accumulator::{Accumulator, Kind, Totals};
use crate::builtin::expr::{Call, Condition, Expr, Failures, Mistake, Syntax};
use crate::component::{Expression, Input, Output};
use crate::tuple::{Batch, Column, Fields, Keys, Type, ValueRef};

/// One of a key's accumulators: what it does, and to which feed's values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub kind: Kind,
    pub feed: usize,
}

/// An argument and a filter. Aggregates that have the same ones share them.
pub struct Feed {
    text: String,
    argument: Option<Expr>,
    filter: Option<Condition>,
    needs_numbers: bool,
    needs_keys: bool,
    /// The batch at hand.
    values: Column,
    keys: Keys,
    /// The rows that count; `None` is all.
    mask: Option<BooleanBuffer>,
}

impl Feed {
    pub fn ty(&self) -> Type {
        self.argument.as_ref().map_or(Type::Any, Expr::ty)
    }

    /// The bytes of the values at hand.
    pub fn size(&self) -> usize {
        self.values.size()
    }

    pub fn mask(&self) -> Option<&BooleanBuffer> {
        self.mask.as_ref()
    }

    fn load(&mut self, batch: &Batch, failures: &mut Failures) {
        self.mask = self.filter.as_mut().map(|it| it.test(batch, &mut |row, cause| failures.add(row, cause)));
        let Some(argument) = &mut self.argument else { return };
        let evaluated = argument.evaluate(batch);
        // What the filter leaves out cannot fail.
        let counts = |row| self.mask.as_ref().is_none_or(|mask| mask.value(row));
        evaluated
            .failures
            .into_iter()
            .filter(|it| counts(it.0))
            .for_each(|(row, cause)| failures.add(row, cause));
        self.values = evaluated.values;
        if self.needs_numbers && !self.values.ty().is_some_and(is_number) {
            for (row, value) in self.values.values().enumerate() {
                if counts(row) && value != ValueRef::Null && !is_number(value.ty()) {
                    failures.add(row, format!("`{}` is {}, not a number", self.text, value.describe()));
                }
            }
        }
        if let Some(nulls) = self.values.as_arrow().logical_nulls() {
            self.mask = Some(self.mask.take().map_or(nulls.inner().clone(), |mask| &mask & nulls.inner()));
        }
        if self.needs_keys {
            self.keys.fill(&Batch::new(vec![self.values.clone()], batch.len()), &[0]);
        }
    }

    /// Gives an accumulator the value of a row, if that counts.
    #[inline(always)]
    pub fn add(&self, row: usize, kind: Kind, accumulator: &mut Accumulator) {
        match kind {
            _ if self.mask.as_ref().is_some_and(|mask| !mask.value(row)) => {}
            Kind::Count => accumulator.add_count(1),
            Kind::Distinct => accumulator.add_distinct(self.keys.get(row)),
            _ => accumulator.add(kind, self.values.get(row)),
        }
    }
}

pub fn is_number(ty: Type) -> bool {
    matches!(ty, Type::Int | Type::Float | Type::Decimal(..))
}

#[derive(Default)]
pub struct Inputs {
    pub feeds: Vec<Feed>,
    pub slots: Vec<Slot>,
}

impl Inputs {
    /// The place of the feed for a call.
    pub fn feed(&mut self, call: &Call, fields: &Fields) -> Result<usize, Vec<Mistake>> {
        let mut text = call.argument.as_ref().map_or("*", Syntax::text).to_owned();
        text.extend(call.filter.iter().flat_map(|filter| [" WHERE ", filter.text()]));
        if let Some(known) = self.feeds.iter().position(|feed| feed.text == text) {
            return Ok(known);
        }
        let argument = call.argument.as_ref().map(|argument| Expr::new(argument, fields)).transpose();
        let filter = call.filter.as_ref().map(|filter| Condition::new(filter, fields)).transpose();
        let (argument, filter) = match (argument, filter) {
            (Ok(argument), Ok(filter)) => (argument, filter),
            (argument, filter) => {
                return Err(argument.err().into_iter().chain(filter.err()).flatten().collect());
            }
        };
        let (values, keys) = (Column::Null(NullArray::new(0)), Keys::default());
        self.feeds.push(Feed {
            text,
            argument,
            filter,
            needs_numbers: false,
            needs_keys: false,
            values,
            keys,
            mask: None,
        });
        Ok(self.feeds.len() - 1)
    }

    /// The place of the accumulator of this kind for a feed.
    pub fn slot(&mut self, kind: Kind, feed: usize) -> usize {
        self.feeds[feed].needs_numbers |= kind.needs_numbers();
        self.feeds[feed].needs_keys |= kind == Kind::Distinct;
        let slot = Slot { kind, feed };
        self.slots.iter().position(|known| *known == slot).unwrap_or_else(|| {
            self.slots.push(slot);
            self.slots.len() - 1
        })
    }

    /// What the accumulators mean, for the shape of the state.
    pub fn describe(&self) -> String {
        let slot = |&Slot { kind, feed }: &Slot| match &self.feeds[feed] {
            feed if kind == Kind::Count => format!("Count({})", feed.text),
            feed => format!("{kind:?}({}: {})", feed.text, feed.ty()),
        };
        self.slots.iter().map(slot).collect::<Vec<_>>().join(", ")
    }

    /// Evaluates every feed, and rejects the rows that fail.
    pub fn load(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Failures {
        let failures = self.evaluate(input.batch());
        failures.reject(input, out);
        failures
    }

    pub fn evaluate(&mut self, batch: &Batch) -> Failures {
        let mut failures = Failures::default();
        self.feeds.iter_mut().for_each(|feed| feed.load(batch, &mut failures));
        failures
    }

    #[inline]
    pub fn new_totals(&self) -> Totals {
        Totals::new(self.slots.len())
    }

    /// Folds in a row of the batch that was loaded last.
    #[inline(always)]
    pub fn add(&self, row: usize, totals: &mut Totals) {
        for (slot, accumulator) in self.slots.iter().zip(totals.iter_mut()) {
            self.feeds[slot.feed].add(row, slot.kind, accumulator);
        }
    }
}
