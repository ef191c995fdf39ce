//! One field of every tuple in a batch.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
    NullArray, StringArray, TimestampMicrosecondArray, UInt32Array, make_array,
};
use arrow_schema::{DataType, TimeUnit};

use super::{ColumnBuilder, Date, Decimal, Mismatch, Timestamp, Type, ValueRef, cell};

/// An Arrow array of one of the field types. Cheap to clone.
///
/// A typed field's column has that type or is `Null`. The column of an `any` field can be of any
/// variant, and differ from batch to batch.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants are those of `Type`")]
pub enum Column {
    Null(NullArray),
    Bool(BooleanArray),
    Int(Int64Array),
    Float(Float64Array),
    Decimal(Decimal128Array),
    String(StringArray),
    Bytes(BinaryArray),
    Date(Date32Array),
    /// Without a time zone: instants are always UTC.
    Timestamp(TimestampMicrosecondArray),
    /// Values of several types, or nested ones, in a private encoding: read them with [`Column::get`].
    Any(BinaryArray),
}

impl Column {
    /// Wraps an Arrow array whose type is that of a field type; binary arrays become `Bytes`.
    pub fn from_arrow(array: &dyn Array) -> Option<Self> {
        Some(match array.data_type() {
            DataType::Null => Self::Null(NullArray::new(array.len())),
            DataType::Boolean => Self::Bool(array.as_boolean().clone()),
            DataType::Int64 => Self::Int(array.as_primitive().clone()),
            DataType::Float64 => Self::Float(array.as_primitive().clone()),
            DataType::Decimal128(_, 0..) => Self::Decimal(array.as_primitive().clone()),
            DataType::Utf8 => Self::String(array.as_string().clone()),
            DataType::Binary => Self::Bytes(array.as_binary().clone()),
            DataType::Date32 => Self::Date(array.as_primitive().clone()),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                let times: &TimestampMicrosecondArray = array.as_primitive();
                Self::Timestamp(times.clone().with_timezone_opt(None::<Arc<str>>))
            }
            _ => return None,
        })
    }

    /// The array underneath.
    #[inline]
    pub fn as_arrow(&self) -> &dyn Array {
        match self {
            Self::Null(array) => array,
            Self::Bool(array) => array,
            Self::Int(array) => array,
            Self::Float(array) => array,
            Self::Decimal(array) => array,
            Self::String(array) => array,
            Self::Bytes(array) | Self::Any(array) => array,
            Self::Date(array) => array,
            Self::Timestamp(array) => array,
        }
    }

    /// The array underneath, shared.
    pub fn to_arrow(&self) -> ArrayRef {
        make_array(self.as_arrow().to_data())
    }

    /// The type of the values; `None` if they are all null.
    pub fn ty(&self) -> Option<Type> {
        Some(match self {
            Self::Null(_) => return None,
            Self::Bool(_) => Type::Bool,
            Self::Int(_) => Type::Int,
            Self::Float(_) => Type::Float,
            Self::Decimal(array) => Type::Decimal(array.precision(), array.scale().unsigned_abs()),
            Self::String(_) => Type::String,
            Self::Bytes(_) => Type::Bytes,
            Self::Date(_) => Type::Date,
            Self::Timestamp(_) => Type::Timestamp,
            Self::Any(_) => Type::Any,
        })
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.as_arrow().len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The value in a row. Panics if there is no such row.
    #[inline(always)]
    pub fn get(&self, row: usize) -> ValueRef<'_> {
        match self {
            Self::String(array) if array.is_valid(row) => ValueRef::String(array.value(row)),
            Self::Int(array) if array.is_valid(row) => ValueRef::Int(array.value(row)),
            Self::Float(array) if array.is_valid(row) => ValueRef::Float(array.value(row)),
            _ => self.get_uncommon(row),
        }
    }

    fn get_uncommon(&self, row: usize) -> ValueRef<'_> {
        match self {
            _ if self.as_arrow().is_null(row) => ValueRef::Null,
            Self::Null(_) | Self::String(_) | Self::Int(_) | Self::Float(_) => ValueRef::Null,
            Self::Bool(array) => ValueRef::Bool(array.value(row)),
            Self::Decimal(array) => {
                ValueRef::Decimal(Decimal { units: array.value(row), scale: array.scale().unsigned_abs() })
            }
            Self::Bytes(array) => ValueRef::Bytes(array.value(row)),
            Self::Date(array) => ValueRef::Date(Date(array.value(row))),
            Self::Timestamp(array) => ValueRef::Timestamp(Timestamp(array.value(row))),
            Self::Any(array) => cell::decode(array.value(row)).expect("a mixed column holds cells").0,
        }
    }

    /// All values, in order.
    pub fn values(&self) -> impl ExactSizeIterator<Item = ValueRef<'_>> {
        (0..self.len()).map(|row| self.get(row))
    }

    /// The same values in exactly the variant of `ty`, which for `any` is [`Column::Any`].
    pub fn to_type(&self, ty: Type) -> Result<Self, Mismatch> {
        if self.ty() == Some(ty) {
            return Ok(self.clone());
        }
        let mut builder = ColumnBuilder::exact(ty);
        self.values().try_for_each(|value| builder.push(value))?;
        Ok(builder.finish())
    }

    /// A range of rows, without copying.
    pub fn slice(&self, start: usize, len: usize) -> Self {
        self.like(&self.as_arrow().slice(start, len))
    }

    /// The given rows, copied. Panics if one is out of range.
    pub fn take(&self, rows: &UInt32Array) -> Self {
        self.like(&arrow_select::take::take(self.as_arrow(), rows, None).expect("a column is under 2 GiB"))
    }

    /// Joins columns of one type end to end.
    pub(super) fn concat<'a>(first: &'a Self, rest: impl Iterator<Item = &'a Self>) -> Self {
        let arrays: Vec<_> = [first].into_iter().chain(rest).map(Self::as_arrow).collect();
        first.like(&arrow_select::concat::concat(&arrays).expect("the columns have one type"))
    }

    fn like(&self, array: &ArrayRef) -> Self {
        match self {
            Self::Any(_) => Self::Any(array.as_binary().clone()),
            _ => Self::from_arrow(array).expect("kernels keep the type"),
        }
    }

    /// The bytes that these rows take; a slice does not count the rest of its buffers.
    pub fn size(&self) -> usize {
        let spanned =
            |offsets: &[i32]| (offsets[offsets.len() - 1] - offsets[0]) as usize + 4 * offsets.len();
        match self {
            Self::String(array) => spanned(array.value_offsets()),
            Self::Bytes(array) | Self::Any(array) => spanned(array.value_offsets()),
            _ => self.len() * self.as_arrow().data_type().primitive_width().unwrap_or(1),
        }
    }
}
