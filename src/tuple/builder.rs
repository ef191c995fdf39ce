//! Turns values into columns. Rows can be taken back, so that a failed call leaves no trace.

use std::mem;

use arrow_array::types::ByteArrayType;
use arrow_array::{BooleanArray, Decimal128Array, GenericByteArray, NullArray, PrimitiveArray};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, OffsetBuffer};

use super::{Batch, Column, Decimal, Fields, Type, ValueRef, Values, cell};

/// A value that its field's type cannot hold.
#[derive(Debug, thiserror::Error)]
#[error("{found} is not of type {expected}")]
pub struct Mismatch {
    expected: Type,
    found: String,
}

/// A tuple that does not fit its stream's fields.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe them")]
pub enum EmitError {
    #[error("{found} values were emitted for the fields {fields}")]
    Count { found: usize, fields: Fields },
    #[error("field `{field}`: {mismatch}")]
    Type { field: String, mismatch: Mismatch },
}

/// Byte strings end to end.
#[derive(Debug)]
struct Spans {
    offsets: Vec<i32>,
    bytes: Vec<u8>,
}

impl Spans {
    fn new() -> Self {
        Self { offsets: vec![0], bytes: Vec::new() }
    }

    #[inline(always)]
    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.end_value();
    }

    #[inline(always)]
    fn end_value(&mut self) {
        self.offsets.push(self.bytes.len().try_into().expect("one call emitted over 2 GiB in one field"));
    }

    fn finish<T: ByteArrayType<Offset = i32>>(&mut self, nulls: Option<NullBuffer>) -> GenericByteArray<T> {
        let (offsets, bytes) = (renew(&mut self.offsets), renew(&mut self.bytes));
        self.offsets.push(0);
        GenericByteArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)
    }
}

/// Takes the items and leaves room for as many again, as the next batch is likely to be similar.
fn renew<T>(items: &mut Vec<T>) -> Vec<T> {
    let mut taken = mem::replace(items, Vec::with_capacity(items.len() + items.len() / 8));
    // Queues are bounded by the bytes in use, so a small batch must not pin a large buffer.
    if taken.capacity() / 4 > taken.len() {
        taken.shrink_to_fit();
    }
    taken
}

#[derive(Debug)]
enum Data {
    Null(usize),
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Float(Vec<f64>),
    Decimal(Vec<i128>, u8, u8),
    String(Spans),
    Bytes(Spans),
    Date(Vec<i32>),
    Timestamp(Vec<i64>),
    Any(Spans),
}

impl Data {
    fn of(ty: Type) -> Self {
        match ty {
            Type::Bool => Self::Bool(Vec::new()),
            Type::Int => Self::Int(Vec::new()),
            Type::Float => Self::Float(Vec::new()),
            Type::Decimal(precision, scale) => Self::Decimal(Vec::new(), precision, scale),
            Type::String => Self::String(Spans::new()),
            Type::Bytes => Self::Bytes(Spans::new()),
            Type::Date => Self::Date(Vec::new()),
            Type::Timestamp => Self::Timestamp(Vec::new()),
            Type::Any => Self::Any(Spans::new()),
        }
    }

    /// Cuts to `len` rows, or fills up to it with placeholders.
    fn resize(&mut self, len: usize) {
        match self {
            Self::Null(count) => *count = len,
            Self::Bool(items) => items.resize(len, false),
            Self::Int(items) | Self::Timestamp(items) => items.resize(len, 0),
            Self::Float(items) => items.resize(len, 0.0),
            Self::Decimal(items, ..) => items.resize(len, 0),
            Self::Date(items) => items.resize(len, 0),
            Self::String(spans) | Self::Bytes(spans) | Self::Any(spans) => {
                spans.offsets.resize(len + 1, spans.offsets[spans.offsets.len() - 1]);
                spans.bytes.truncate(spans.offsets[len] as usize);
            }
        }
    }
}

/// Builds a [`Column`] value by value.
#[derive(Debug)]
pub struct ColumnBuilder {
    /// `None` lets the values decide.
    fixed: Option<Type>,
    data: Data,
    /// The rows that are null, ascending: a list keeps the bookkeeping off the path of other values.
    nulls: Vec<usize>,
}

impl ColumnBuilder {
    /// For a field of type `ty`. With `any`, each batch gets the narrowest column that holds its values.
    pub fn new(ty: Type) -> Self {
        match ty {
            Type::Any => Self { fixed: None, data: Data::Null(0), nulls: Vec::new() },
            _ => Self::exact(ty),
        }
    }

    /// As [`ColumnBuilder::new`], except that `any` always gives [`Column::Any`].
    pub fn exact(ty: Type) -> Self {
        Self { fixed: Some(ty), data: Data::of(ty), nulls: Vec::new() }
    }

    /// Appends a value. Integers and decimals widen to a field's `float` or `decimal` type.
    #[inline(always)]
    pub fn push(&mut self, value: ValueRef<'_>) -> Result<(), Mismatch> {
        match (&mut self.data, value) {
            (Data::String(spans), ValueRef::String(text)) => spans.push(text.as_bytes()),
            (Data::Int(items), ValueRef::Int(number)) => items.push(number),
            (Data::Float(items), ValueRef::Float(number)) => items.push(number),
            _ => return self.push_uncommon(&value),
        }
        Ok(())
    }

    /// By reference, or every caller would copy the value just after writing it, which stalls the processor.
    #[inline(never)]
    fn push_uncommon(&mut self, &value: &ValueRef<'_>) -> Result<(), Mismatch> {
        if self.store(value).is_some() {
            return Ok(());
        }
        if let Some(expected) = self.fixed {
            return Err(Mismatch { expected, found: value.describe() });
        }
        let len = self.len();
        if self.nulls.len() == len && !matches!(value, ValueRef::Decimal(_)) {
            self.data = Data::of(value.ty());
            self.data.resize(len);
        } else {
            let earlier = self.finish();
            self.data = Data::of(Type::Any);
            earlier.values().try_for_each(|earlier| self.push(earlier))?;
        }
        self.push(value)
    }

    /// Appends the value if the present column type holds it.
    fn store(&mut self, value: ValueRef<'_>) -> Option<()> {
        let (len, widens) = (self.len(), self.fixed.is_some());
        match (&mut self.data, value) {
            (data, ValueRef::Null) => {
                self.nulls.push(len);
                data.resize(len + 1);
            }
            (Data::Bool(items), ValueRef::Bool(flag)) => items.push(flag),
            (Data::Bytes(spans), ValueRef::Bytes(bytes)) => spans.push(bytes),
            (Data::Date(items), ValueRef::Date(day)) => items.push(day.0),
            (Data::Timestamp(items), ValueRef::Timestamp(time)) => items.push(time.0),
            (Data::Float(items), ValueRef::Int(number)) if widens => items.push(number as f64),
            (Data::Float(items), ValueRef::Decimal(number)) if widens => items.push(number.to_f64()),
            (Data::Decimal(items, precision, scale), ValueRef::Decimal(number)) => {
                items.push(number.units_in(*precision, *scale)?);
            }
            (Data::Decimal(items, precision, scale), ValueRef::Int(number)) => {
                items.push(Decimal { units: number.into(), scale: 0 }.units_in(*precision, *scale)?);
            }
            (Data::Any(spans), value) => {
                cell::encode(value, &mut spans.bytes);
                spans.end_value();
            }
            _ => return None,
        }
        Some(())
    }

    /// The number of rows so far.
    pub fn len(&self) -> usize {
        match &self.data {
            Data::Null(len) => *len,
            Data::Bool(items) => items.len(),
            Data::Int(items) | Data::Timestamp(items) => items.len(),
            Data::Float(items) => items.len(),
            Data::Decimal(items, ..) => items.len(),
            Data::Date(items) => items.len(),
            Data::String(spans) | Data::Bytes(spans) | Data::Any(spans) => spans.offsets.len() - 1,
        }
    }

    /// Whether there are no rows yet.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Roughly the bytes so far.
    #[inline]
    pub fn size(&self) -> usize {
        match &self.data {
            Data::String(spans) | Data::Bytes(spans) | Data::Any(spans) => {
                spans.bytes.len() + 4 * spans.offsets.len()
            }
            _ => 8 * self.len(),
        }
    }

    /// Takes back all rows from `len` on.
    pub fn truncate(&mut self, len: usize) {
        self.data.resize(len.min(self.len()));
        self.nulls.truncate(self.nulls.partition_point(|&row| row < len));
    }

    /// Gives up the rows so far, and starts again.
    pub fn finish(&mut self) -> Column {
        let len = self.len();
        let nulls = (!self.nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(len);
            valid.append_n(len, true);
            self.nulls.drain(..).for_each(|row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        let column = match &mut self.data {
            Data::Null(len) => Column::Null(NullArray::new(mem::take(len))),
            Data::Bool(items) => Column::Bool(BooleanArray::new(renew(items).into(), nulls)),
            Data::Int(items) => Column::Int(PrimitiveArray::new(renew(items).into(), nulls)),
            Data::Float(items) => Column::Float(PrimitiveArray::new(renew(items).into(), nulls)),
            Data::Decimal(items, precision, scale) => Column::Decimal(
                Decimal128Array::new(renew(items).into(), nulls)
                    .with_precision_and_scale(*precision, *scale as i8)
                    .expect("a decimal type is checked when it is parsed"),
            ),
            Data::String(spans) => Column::String(spans.finish(nulls)),
            Data::Bytes(spans) => Column::Bytes(spans.finish(nulls)),
            Data::Date(items) => Column::Date(PrimitiveArray::new(renew(items).into(), nulls)),
            Data::Timestamp(items) => Column::Timestamp(PrimitiveArray::new(renew(items).into(), nulls)),
            Data::Any(spans) => Column::Any(spans.finish(nulls)),
        };
        if self.fixed.is_none() && matches!(column, Column::Any(_)) {
            self.data = Data::Null(0);
        }
        column
    }
}

/// Builds a [`Batch`] tuple by tuple.
#[derive(Debug)]
pub struct BatchBuilder {
    fields: Fields,
    columns: Vec<ColumnBuilder>,
    len: usize,
}

impl BatchBuilder {
    /// For tuples with these fields.
    pub fn new(fields: &Fields) -> Self {
        let columns = fields.iter().map(|field| ColumnBuilder::new(field.ty)).collect();
        Self { fields: fields.clone(), columns, len: 0 }
    }

    /// Appends a tuple, or nothing if it does not fit the fields.
    #[inline(always)]
    pub fn push(&mut self, values: impl Values) -> Result<(), Box<EmitError>> {
        let (mut count, mut mismatch) = (0, None);
        // Left to itself, the compiler keeps this apart, and passes each value through memory.
        values.each(&mut std::convert::identity(
            #[inline(always)]
            |value: ValueRef<'_>| {
                if let Some(Err(error)) = self.columns.get_mut(count).map(|column| column.push(value)) {
                    mismatch = Some((count, error));
                }
                count += 1;
            },
        ));
        if count != self.columns.len() || mismatch.is_some() {
            return Err(self.refuse(count, mismatch));
        }
        self.len += 1;
        Ok(())
    }

    #[cold]
    fn refuse(&mut self, found: usize, mismatch: Option<(usize, Mismatch)>) -> Box<EmitError> {
        self.truncate(self.len);
        Box::new(match mismatch {
            Some((index, mismatch)) if found == self.columns.len() => {
                EmitError::Type { field: self.fields[index].name.clone(), mismatch }
            }
            _ => EmitError::Count { found, fields: self.fields.clone() },
        })
    }

    /// The number of tuples so far.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no tuples yet.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Roughly the bytes so far.
    pub fn size(&self) -> usize {
        self.columns.iter().map(ColumnBuilder::size).sum()
    }

    /// Takes back all tuples from `len` on.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.columns.iter_mut().for_each(|column| column.truncate(len));
    }

    /// Gives up the tuples so far, and starts again.
    pub fn finish(&mut self) -> Batch {
        Batch::new(self.columns.iter_mut().map(ColumnBuilder::finish).collect(), mem::take(&mut self.len))
    }
}
