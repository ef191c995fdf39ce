//! Between columns and the wider range of Arrow arrays that formulas use.

use std::sync::Arc;

use arrow::compute::{CastOptions, cast_with_options};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeBinaryArray};
use arrow_schema::{ArrowError, DataType, TimeUnit};

use super::column_of;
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

/// The type of the array that [`uniform`] makes of rows like this one.
pub fn type_of_value(column: &Column, row: usize) -> DataType {
    match column {
        Column::Any(_) if column.get(row) == ValueRef::Null => DataType::Null,
        Column::Any(_) => arrow_type(column.get(row).ty()),
        typed => typed.as_arrow().data_type().clone(),
    }
}

/// The array for a column whose values, of which there is at least one, share a type.
pub fn uniform(column: &Column) -> ArrayRef {
    match (column, column.get(0)) {
        (Column::Any(_), ValueRef::Nested(_)) => pack(column),
        (Column::Any(_), first) => column_of(first.ty(), column.values()).to_arrow(),
        (typed, _) => typed.to_arrow(),
    }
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
