//! One aggregate function: the accumulators that it needs, its type, and how its result is read from them.

use super::accumulator::{Accumulator, Kind};
use super::inputs::{Inputs, is_number};
use super::sum::AVERAGE_DIGITS;
use crate::builtin::expr::{Aggregate, Call, Mistake};
use crate::tuple::{Decimal, Fields, ToValue, Type, Value};

pub struct Measure {
    pub text: String,
    pub ty: Type,
    function: Aggregate,
    fraction: f64,
    /// In the order of [`kinds`].
    slots: Vec<usize>,
}

/// The accumulators that a function needs.
pub fn kinds(function: Aggregate) -> &'static [Kind] {
    match function {
        Aggregate::Count => &[Kind::Count],
        Aggregate::Distinct => &[Kind::Distinct],
        Aggregate::Sum => &[Kind::Sum],
        Aggregate::Average => &[Kind::Sum, Kind::Count],
        Aggregate::Min => &[Kind::Min],
        Aggregate::Max => &[Kind::Max],
        Aggregate::Median | Aggregate::Percentile { .. } => &[Kind::Sketch],
        Aggregate::Variance { .. } | Aggregate::Deviation { .. } => {
            &[Kind::Floats, Kind::Count, Kind::Squares]
        }
    }
}

impl Measure {
    /// Checks a call, and adds what it needs to `inputs`.
    pub fn new(call: &Call, fields: &Fields, inputs: &mut Inputs) -> Result<Self, Vec<Mistake>> {
        let (function, feed) = (call.function, inputs.feed(call, fields)?);
        let argument = inputs.feeds[feed].ty();
        if kinds(function)[0].needs_numbers() && !is_number(argument) && argument != Type::Any {
            let mistake =
                Mistake::new(format!("`{}` needs numbers, and gets values of type {argument}", call.text));
            let help = "give the field a type where it is read, as in `size:int`, or write `CAST(… AS int)`";
            return Err(mistake.help(help).into());
        }
        let ty = match (function, argument) {
            (Aggregate::Count | Aggregate::Distinct, _) => Type::Int,
            (Aggregate::Sum, Type::Decimal(_, scale)) => Type::Decimal(Decimal::MAX_DIGITS, scale),
            (Aggregate::Average, Type::Decimal(_, scale)) => {
                Type::Decimal(Decimal::MAX_DIGITS, (scale + AVERAGE_DIGITS).min(Decimal::MAX_DIGITS))
            }
            (Aggregate::Sum | Aggregate::Min | Aggregate::Max, ty) => ty,
            (Aggregate::Percentile { interpolates: false }, Type::Int) => Type::Int,
            _ => Type::Float,
        };
        let slots = kinds(function).iter().map(|&kind| inputs.slot(kind, feed)).collect();
        Ok(Self { text: call.text.clone(), ty, function, fraction: call.fraction, slots })
    }

    /// `None` if the result does not fit its type.
    #[inline]
    pub fn read(&self, totals: &[Accumulator]) -> Option<Value> {
        let slot = |at: usize| &totals[self.slots[at]];
        let is_decimal = matches!(self.ty, Type::Decimal(..));
        match (self.function, slot(0)) {
            (Aggregate::Count | Aggregate::Distinct, counted) => Some(Value::Int(counted.count() as i64)),
            (_, Accumulator::Min(extreme) | Accumulator::Max(extreme)) => Some(extreme.to_owned_value()),
            (Aggregate::Sum, Accumulator::Sum(sum)) => sum.total(is_decimal),
            (Aggregate::Average, Accumulator::Sum(sum)) => sum.average(slot(1).count(), is_decimal),
            (
                Aggregate::Variance { of_sample } | Aggregate::Deviation { of_sample },
                Accumulator::Sum(sum),
            ) => {
                let (count, Accumulator::Sum(squares)) = (slot(1).count(), slot(2)) else { return None };
                let divisor = count as f64 * (count - u64::from(of_sample)) as f64;
                let variance = sum.spread(squares, count)?.max(0.0) / divisor;
                let is_root = matches!(self.function, Aggregate::Deviation { .. });
                let result = if is_root { variance.sqrt() } else { variance };
                Some(if divisor == 0.0 { Value::Null } else { Value::Float(result) })
            }
            (function, Accumulator::Sketch(sketch)) => {
                let interpolates = function != Aggregate::Percentile { interpolates: false };
                Some(match sketch.percentile(self.fraction, interpolates) {
                    Some(number) if self.ty == Type::Int => Value::Int(number.round() as i64),
                    number => number.map_or(Value::Null, Value::Float),
                })
            }
            _ => Some(Value::Null),
        }
    }
}
