//! Between columns and the wider range of Arrow arrays that formulas use.

use std::sync::Arc;

use arrow::compute::{CastOptions, cast_with_options};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeBinaryArray, NullArray};
use arrow_schema::{ArrowError, DataType, TimeUnit};

use crate::tuple::{Column, ColumnBuilder, Decimal, ToValue, Type, Value, ValueRef};

/// Values of any type as MessagePack. Formulas can pass them on, and no more.
pub const PACKED: DataType = DataType::LargeBinary;
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub fn arrow_type(ty: Type) -> DataType {
    match ty {
        Type::String => DataType::Utf8,
        Type::Int => DataType::Int64,
        Type::Float => DataType::Float64,
        Type::Decimal(precision, scale) => DataType::Decimal128(precision, scale as i8),
        Type::Bool => DataType::Boolean,
        Type::Bytes => DataType::Binary,
        Type::Date => DataType::Date32,
        Type::Timestamp => TIMESTAMP,
        Type::Any => PACKED,
    }
}

/// The field type that holds values of an Arrow type, if there is one.
pub fn field_type(ty: &DataType) -> Option<Type> {
    Some(match ty {
        DataType::Null | DataType::List(_) | &PACKED => Type::Any,
        DataType::Boolean => Type::Bool,
        _ if ty.is_integer() => Type::Int,
        _ if ty.is_floating() => Type::Float,
        &DataType::Decimal128(precision, scale @ 0..) => Type::Decimal(precision, scale as u8),
        DataType::Decimal128(..) | DataType::Decimal256(..) => Type::Decimal(Decimal::MAX_DIGITS, 0),
        _ if ty.is_string() => Type::String,
        DataType::Time32(_) | DataType::Time64(_) => Type::String,
        DataType::Binary | DataType::BinaryView | DataType::FixedSizeBinary(_) => Type::Bytes,
        DataType::Date32 | DataType::Date64 => Type::Date,
        DataType::Timestamp(..) => Type::Timestamp,
        _ => return None,
    })
}

/// Whether the values differ in type. A null in an `any` field must not take on the type of its neighbours.
pub fn is_mixed(declared: Type, column: &Column) -> bool {
    declared == Type::Any && (matches!(column, Column::Any(_)) || column.as_arrow().null_count() > 0)
}

/// The type of the array that [`uniform`] makes of values like this one.
pub fn type_of_value(declared: Type, value: ValueRef<'_>) -> DataType {
    match (declared, value) {
        (Type::Any, ValueRef::Null) => DataType::Null,
        (Type::Any, value) => arrow_type(value.ty()),
        (ty, _) => arrow_type(ty),
    }
}

/// The array for a column whose values share a type.
pub fn uniform(declared: Type, column: &Column) -> ArrayRef {
    let ty = match (declared, column.values().next()) {
        (Type::Any, None | Some(ValueRef::Null)) => return Arc::new(NullArray::new(column.len())),
        (Type::Any, Some(ValueRef::Nested(_))) => return pack(column),
        (Type::Any, Some(first)) => first.ty(),
        (ty, _) => ty,
    };
    column.to_type(ty).expect("the values are of this type").to_arrow()
}

pub fn pack(column: &Column) -> ArrayRef {
    let packed = column.values().map(|value| match value {
        ValueRef::Null => None,
        ValueRef::Nested(packed) => Some(packed.to_vec()),
        scalar => rmp_serde::to_vec(&scalar).ok(),
    });
    Arc::new(packed.collect::<LargeBinaryArray>())
}

/// Converts a formula's result, without losing anything.
pub fn to_column(array: &dyn Array) -> Result<Column, ArrowError> {
    let unsupported = || ArrowError::CastError(format!("no field can hold a {}", array.data_type()));
    let target = match array.data_type() {
        &PACKED => {
            let items = array.as_binary::<i64>().iter();
            return dynamic(items.map(|it| Ok(it.map_or(Value::Null, |it| ValueRef::Nested(it).to_value()))));
        }
        DataType::List(_) => {
            return dynamic(array.as_list::<i32>().iter().map(|list| {
                let Some(list) = list else { return Ok(Value::Null) };
                Ok(Value::List(to_column(&list)?.values().map(ValueRef::to_value).collect()))
            }));
        }
        DataType::Null => DataType::Null,
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        other => arrow_type(field_type(other).ok_or_else(unsupported)?),
    };
    let column = Column::from_arrow(&cast(array, &target)?).ok_or_else(unsupported)?;
    if let Column::Decimal(numbers) = &column {
        numbers.validate_decimal_precision(numbers.precision())?;
    }
    Ok(column)
}

/// Fails where a value does not fit.
pub fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

fn dynamic(values: impl Iterator<Item = Result<Value, ArrowError>>) -> Result<Column, ArrowError> {
    let mut column = ColumnBuilder::new(Type::Any);
    for value in values {
        value?.visit(|value| column.push(value)).expect("`any` holds every value");
    }
    Ok(column.finish())
}
