//! What is kept for a key. Merging two accumulators gives what one would hold had it seen all the values,
//! in any order: combiners, windows and a change of parallelism all rest on that.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::ops::{Deref, DerefMut};
use std::slice;

use serde::{Deserialize, Serialize};

use super::sketch::Sketch;
use super::sum::Sum;
use crate::component::Merge;
use crate::tuple::{Key, KeyRef, Timestamp, ToValue, Value, ValueRef};

/// What an accumulator does with its values. Nulls never reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Count,
    Sum,
    /// The sum of the values as floats, and that of their squares: a variance needs both.
    Floats,
    Squares,
    Min,
    Max,
    Distinct,
    Sketch,
}

impl Kind {
    pub fn needs_numbers(self) -> bool {
        matches!(self, Self::Sum | Self::Floats | Self::Squares | Self::Sketch)
    }

    /// Whether a value that comes twice counts twice.
    pub fn counts_repeats(self) -> bool {
        !matches!(self, Self::Min | Self::Max | Self::Distinct)
    }
}

/// The variants' names are short because every stored key repeats them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Accumulator {
    #[default]
    #[serde(rename = "e")]
    Empty,
    #[serde(rename = "c")]
    Count(u64),
    #[serde(rename = "s")]
    Sum(Sum),
    #[serde(rename = "<")]
    Min(Extreme),
    #[serde(rename = ">")]
    Max(Extreme),
    #[serde(rename = "d")]
    #[allow(clippy::box_collection, reason = "a set is twice the size of any other variant")]
    Distinct(Box<HashSet<Key, foldhash::fast::RandomState>>),
    #[serde(rename = "p")]
    Sketch(Box<Sketch>),
}

impl Accumulator {
    #[inline]
    pub fn add_count(&mut self, more: u64) {
        match self {
            Self::Count(count) => *count += more,
            _ => *self = Self::Count(more),
        }
    }

    pub fn add_distinct(&mut self, value: KeyRef<'_>) {
        match self {
            Self::Distinct(seen) if seen.contains(value.bytes()) => {}
            Self::Distinct(seen) => _ = seen.insert(value.into()),
            _ => *self = Self::Distinct(Box::new([value.into()].into_iter().collect())),
        }
    }

    /// For the kinds that have no method of their own.
    #[inline]
    pub fn add(&mut self, kind: Kind, value: ValueRef<'_>) {
        match (&mut *self, kind) {
            (Self::Sum(sum), Kind::Sum) => sum.add(value),
            (Self::Sum(sum), Kind::Floats) => sum.add_float(float(value)),
            (Self::Sum(sum), _) => sum.add_square(float(value)),
            (Self::Min(least), _) => least.replace_if(Ordering::Less, value),
            (Self::Max(greatest), _) => greatest.replace_if(Ordering::Greater, value),
            (Self::Sketch(sketch), _) => sketch.add(float(value)),
            _ => self.start(kind, value),
        }
    }

    fn start(&mut self, kind: Kind, value: ValueRef<'_>) {
        *self = match kind {
            Kind::Min => Self::Min(Extreme::of(value)),
            Kind::Max => Self::Max(Extreme::of(value)),
            Kind::Sketch => Self::Sketch(Box::default()),
            _ => Self::Sum(Sum::default()),
        };
        self.add(kind, value);
    }

    pub fn merge(&mut self, other: &Self) {
        match (self, other) {
            (_, Self::Empty) => {}
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) => sum.merge(more),
            (Self::Min(least), Self::Min(other)) => other.visit(|it| least.replace_if(Ordering::Less, it)),
            (Self::Max(most), Self::Max(other)) => other.visit(|it| most.replace_if(Ordering::Greater, it)),
            (Self::Distinct(seen), Self::Distinct(more)) => seen.extend(more.iter().cloned()),
            (Self::Sketch(sketch), Self::Sketch(more)) => sketch.merge(more),
            (empty, other) => *empty = other.clone(),
        }
    }

    /// The number of values, or of distinct ones.
    pub fn count(&self) -> u64 {
        match self {
            Self::Count(count) => *count,
            Self::Distinct(seen) => seen.len() as u64,
            _ => 0,
        }
    }

    /// As a field from a combiner to its bolt: an integer where that says it all.
    pub fn to_partial(&self) -> Value {
        match self {
            Self::Empty => Value::Null,
            Self::Sum(sum) if let Some(total) = sum.to_int() => Value::Int(total),
            other => Value::Bytes(rmp_serde::to_vec(other).expect("an accumulator can be serialized")),
        }
    }

    /// Takes in a count, or what [`Accumulator::to_partial`] gave.
    #[inline]
    pub fn merge_partial(
        &mut self,
        kind: Kind,
        partial: ValueRef<'_>,
    ) -> Result<(), rmp_serde::decode::Error> {
        match partial {
            ValueRef::Int(count) if kind == Kind::Count => self.add_count(count as u64),
            ValueRef::Int(_) => self.add(kind, partial),
            ValueRef::Bytes(packed) => self.merge(&rmp_serde::from_slice(packed)?),
            _ => {}
        }
        Ok(())
    }
}

/// A number as a float, and anything else as none.
#[inline]
fn float(value: ValueRef<'_>) -> f64 {
    match value {
        ValueRef::Int(number) => number as f64,
        ValueRef::Float(number) => number,
        ValueRef::Decimal(number) => number.to_f64(),
        _ => f64::NAN,
    }
}

/// The least or greatest value so far. The usual types take no allocation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Extreme {
    #[serde(rename = "i")]
    Int(i64),
    #[serde(rename = "f")]
    Float(f64),
    #[serde(rename = "t")]
    Timestamp(i64),
    #[serde(rename = "v")]
    Other(Box<Value>),
}

impl Extreme {
    fn of(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Int(number) => Self::Int(number),
            ValueRef::Float(number) => Self::Float(number),
            ValueRef::Timestamp(time) => Self::Timestamp(time.0),
            other => Self::Other(Box::new(other.to_value())),
        }
    }

    #[inline]
    fn replace_if(&mut self, wanted: Ordering, value: ValueRef<'_>) {
        if self.visit(|own| compare(value, own)) == wanted {
            *self = Self::of(value);
        }
    }
}

impl ToValue for Extreme {
    #[inline]
    fn visit<R>(&self, take: impl FnOnce(ValueRef<'_>) -> R) -> R {
        match self {
            Self::Int(number) => take(ValueRef::Int(*number)),
            Self::Float(number) => take(ValueRef::Float(*number)),
            Self::Timestamp(time) => take(ValueRef::Timestamp(Timestamp(*time))),
            Self::Other(value) => value.visit(take),
        }
    }
}

/// A total order. In an `any` field, numbers come first, by value, and then the other types.
#[inline]
fn compare(left: ValueRef<'_>, right: ValueRef<'_>) -> Ordering {
    use ValueRef::{Bool, Bytes, Date, Decimal, Float, Int, Nested, Null, String, Timestamp};
    let rank = |value| match value {
        Int(_) => 0,
        Decimal(_) => 1,
        Float(_) => 2,
        Bool(_) => 3,
        Date(_) => 4,
        Timestamp(_) => 5,
        String(_) => 6,
        Bytes(_) => 7,
        Nested(_) | Null => 8,
    };
    match (left, right) {
        (Int(left), Int(right)) => left.cmp(&right),
        (Decimal(left), Decimal(right)) if left.scale == right.scale => left.units.cmp(&right.units),
        (Bool(left), Bool(right)) => left.cmp(&right),
        (Date(left), Date(right)) => left.cmp(&right),
        (Timestamp(left), Timestamp(right)) => left.cmp(&right),
        (String(left), String(right)) => left.cmp(right),
        (Bytes(left), Bytes(right)) | (Nested(left), Nested(right)) => left.cmp(right),
        _ => float(left).total_cmp(&float(right)).then(rank(left).cmp(&rank(right))),
    }
}

/// A key's accumulators. A single one is kept in place, so that a counter takes 24 bytes and no allocation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Totals {
    #[serde(rename = "1")]
    One(Accumulator),
    #[serde(rename = "n")]
    Many(Box<[Accumulator]>),
}

const _: () = assert!(size_of::<Totals>() <= 32, "ten million keys must fit in 1.5 GiB");

impl Totals {
    #[inline]
    pub fn new(len: usize) -> Self {
        if len == 1 {
            Self::One(Accumulator::Empty)
        } else {
            Self::Many(vec![Accumulator::Empty; len].into())
        }
    }
}

impl Deref for Totals {
    type Target = [Accumulator];

    #[inline]
    fn deref(&self) -> &[Accumulator] {
        match self {
            Self::One(only) => slice::from_ref(only),
            Self::Many(all) => all,
        }
    }
}

impl DerefMut for Totals {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Accumulator] {
        match self {
            Self::One(only) => slice::from_mut(only),
            Self::Many(all) => all,
        }
    }
}

impl Merge for Totals {
    fn merge(&mut self, other: &Self) {
        self.iter_mut().zip(other.iter()).for_each(|(own, other)| own.merge(other));
    }
}
