//! Turns a key's accumulators into the tuple that is emitted.
//!
//! Plain aggregates are emitted at once. Expressions over them, such as `sum(a) / count(*)`, are evaluated on
//! many keys together, so those results wait for [`Results::drain`].

use super::accumulator::Totals;
use super::measure::Measure;
use crate::builtin::expr::{Expr, Failures};
use crate::component::{Expression, Input, Output};
use crate::tuple::{Batch, BatchBuilder, Fields, KeyRef, Timestamp, ToValue, Value, ValueRef, Values};

const MAX_PENDING: usize = 4096;

/// What is aggregated together: a key, in a window from one millisecond to another.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub window: Option<[i64; 2]>,
    pub key: KeyRef<'a>,
}

/// A group's fields, and then others.
struct Line<'a>(Group<'a>, &'a [Value]);

impl Values for Line<'_> {
    #[inline]
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        self.0
            .window
            .into_iter()
            .flatten()
            .for_each(|it| take(ValueRef::Timestamp(Timestamp::from_millis(it))));
        self.0.key.each(take);
        self.1.each(take);
    }
}

pub struct Results {
    measures: Vec<Measure>,
    /// The group's fields, and one for each measure.
    measured: Fields,
    /// The fields that are emitted.
    pub fields: Fields,
    /// One for each emitted field, over `measured`. `None` if those are the emitted values already.
    formulas: Option<Vec<Expr>>,
    pending: BatchBuilder,
    /// For each pending result, the row of the input that caused it.
    anchors: Vec<Option<usize>>,
    scratch: Vec<Value>,
}

impl Results {
    pub fn new(
        measures: Vec<Measure>,
        measured: Fields,
        fields: Fields,
        formulas: Option<Vec<Expr>>,
    ) -> Self {
        let pending = BatchBuilder::new(&measured);
        Self { measures, measured, fields, formulas, pending, anchors: Vec::new(), scratch: Vec::new() }
    }

    /// Reads the measures into `scratch`, with null for those that fail.
    #[inline]
    fn measure(&mut self, totals: &Totals) -> Result<(), String> {
        let mut result = Ok(());
        self.scratch.clear();
        self.scratch.extend(self.measures.iter().map(|measure| {
            measure.read(totals).unwrap_or_else(|| {
                result = Err(format!("overflow: `{}` does not fit the type {}", measure.text, measure.ty));
                Value::Null
            })
        }));
        result
    }

    /// Emits a group's result, by the next `drain` at the latest. `cause` is a row of the input at hand.
    #[inline]
    pub fn emit(
        &mut self,
        group: Group<'_>,
        totals: &Totals,
        cause: Option<(&Input<'_>, usize)>,
        out: &mut Output<'_>,
    ) {
        let measured = self.measure(totals);
        let line = Line(group, &self.scratch);
        match measured {
            Err(cause) => out.reject_record(record(&self.measured, line), cause),
            Ok(()) if self.formulas.is_none() => emit(line, cause, out),
            Ok(()) => {
                self.pending.push(line).expect("a measure's values are of its type");
                self.anchors.push(cause.map(|(_, row)| row));
                if self.pending.len() == MAX_PENDING {
                    self.drain(cause.map(|(input, _)| input), out);
                }
            }
        }
    }

    /// Emits the results that are waiting.
    #[inline]
    pub fn drain(&mut self, input: Option<&Input<'_>>, out: &mut Output<'_>) {
        if self.pending.is_empty() {
            return;
        }
        let measured = self.pending.finish();
        let (results, failures) = self.compute(&measured);
        for (row, anchor) in self.anchors.drain(..).enumerate() {
            match failures.cause(row) {
                None => emit(results.row(row), input.zip(anchor), out),
                Some(cause) => out.reject_record(record(&self.measured, measured.row(row)), cause),
            }
        }
    }

    fn compute(&mut self, measured: &Batch) -> (Batch, Failures) {
        let mut failures = Failures::default();
        let Some(formulas) = &mut self.formulas else { return (measured.clone(), failures) };
        let columns = formulas.iter_mut().map(|formula| failures.note(formula.evaluate(measured))).collect();
        (Batch::new(columns, measured.len()), failures)
    }

    /// A group's result as a map, in which a value that fails is null.
    pub fn describe(&mut self, group: Group<'_>, totals: &Totals) -> Option<Value> {
        _ = self.measure(totals);
        let mut measured = BatchBuilder::new(&self.measured);
        measured.push(Line(group, &self.scratch)).ok()?;
        let (results, _) = self.compute(&measured.finish());
        Some(results.row(0).to_map(&self.fields))
    }
}

#[inline]
fn emit(values: impl Values, cause: Option<(&Input<'_>, usize)>, out: &mut Output<'_>) {
    match cause {
        Some((input, row)) => out.with().anchored_to(input.tuple(row)).emit(values),
        None => out.emit(values),
    }
}

fn record(fields: &Fields, values: impl Values) -> impl ToValue {
    Value::Map(fields.names().map(str::to_owned).zip(values.to_values()).collect())
}
