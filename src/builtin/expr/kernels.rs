//! The functions that streamd puts in place of DataFusion's, or beside them.

use std::sync::{Arc, LazyLock};

use arrow::compute::kernels::numeric;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, Datum, Int64Array, StringArray, UInt32Array};
use arrow_schema::{ArrowError, DataType};
use datafusion_common::{Result, ScalarValue, exec_err};
use datafusion_expr::{
    ColumnarValue, Expr as Logical, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility,
};
use hashbrown::HashMap;

use super::arrays::{self, PACKED, TIMESTAMP};
use crate::tuple::Timestamp;

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// On two integers or two floats. Overflow and division by zero are errors.
    Arithmetic(Operator, DataType),
    /// `div(a, b)`: the whole part of a quotient of integers.
    Quotient,
    /// Its argument, unless that has overflowed to infinity.
    Finite,
    /// `now()`, read anew for each batch.
    Now,
    /// `to_timestamp(text, format, …)` with constant formats: parses each distinct text once.
    ParseTime,
    /// Turns any value into a [`PACKED`] one.
    Pack,
    /// Null, whatever its arguments are.
    Null,
    /// Fails every row that reaches it, in place of a value of this type.
    Fail(String, DataType),
}

impl Kernel {
    pub fn call(self, arguments: Vec<Logical>) -> Logical {
        ScalarUDF::from(self).call(arguments)
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        match self {
            Self::Arithmetic(..) => "arithmetic",
            Self::Quotient => "div",
            Self::Finite => "finite",
            Self::Now => "now",
            Self::ParseTime => "parse_time",
            Self::Pack => "pack",
            Self::Null => "null",
            Self::Fail(..) => "fail",
        }
    }

    fn signature(&self) -> &Signature {
        static PURE: Signature = signature(TypeSignature::VariadicAny, Volatility::Immutable);
        static VOLATILE: Signature = signature(TypeSignature::Nullary, Volatility::Volatile);
        static INTEGERS: LazyLock<Signature> =
            LazyLock::new(|| Signature::exact(vec![DataType::Int64; 2], Volatility::Immutable));
        match self {
            Self::Now | Self::Fail(..) => &VOLATILE,
            Self::Quotient => &INTEGERS,
            _ => &PURE,
        }
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match self {
            Self::Arithmetic(_, ty) | Self::Fail(_, ty) => ty.clone(),
            Self::Quotient => DataType::Int64,
            Self::Now | Self::ParseTime => TIMESTAMP,
            Self::Finite => arguments[0].clone(),
            Self::Pack => PACKED,
            Self::Null => DataType::Null,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let array = |at: usize| call.args[at].to_array(call.number_rows);
        Ok(match self {
            Self::Arithmetic(op, _) => arithmetic(*op, &array(0)?, &array(1)?)?.into(),
            Self::Quotient => numeric::div(&array(0)?, &array(1)?)?.into(),
            Self::Now => ScalarValue::TimestampMicrosecond(Some(Timestamp::now().0), None).into(),
            Self::ParseTime => parse_times(array(0)?.as_string(), call)?.into(),
            Self::Pack => arrays::pack(&arrays::to_column(&array(0)?)?).into(),
            Self::Finite => match array(0)?.as_primitive_opt::<Float64Type>() {
                Some(floats) if floats.iter().flatten().any(f64::is_infinite) => {
                    return exec_err!("overflow: the result is too large for a float");
                }
                _ => call.args[0].clone(),
            },
            Self::Null => ScalarValue::Null.into(),
            Self::Fail(cause, _) => return exec_err!("{cause}"),
        })
    }
}

const fn signature(type_signature: TypeSignature, volatility: Volatility) -> Signature {
    Signature { type_signature, volatility, parameter_names: None }
}

fn arithmetic(op: Operator, left: &ArrayRef, right: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let kernel: fn(&dyn Datum, &dyn Datum) -> _ = match op {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        Operator::Multiply => numeric::mul,
        Operator::Divide => numeric::div,
        Operator::Modulo => numeric::rem,
        _ => return shift_left(left.as_primitive(), right.as_primitive()),
    };
    let results = kernel(left, right)?;
    let Some(floats) = results.as_primitive_opt::<Float64Type>() else { return Ok(results) };
    let [left, right] = [left, right].map(|side| side.as_primitive::<Float64Type>());
    for row in (0..floats.len()).filter(|&row| !floats.value(row).is_finite() && floats.is_valid(row)) {
        let (left, right) = (left.value(row), right.value(row));
        if right == 0.0 && matches!(op, Operator::Divide | Operator::Modulo) {
            return Err(ArrowError::DivideByZero);
        }
        if left.is_finite() && right.is_finite() {
            return Err(ArrowError::ArithmeticOverflow(format!("overflow in {left:e} {op} {right:e}")));
        }
    }
    Ok(results)
}

fn shift_left(numbers: &Int64Array, places: &Int64Array) -> Result<ArrayRef, ArrowError> {
    let shifted: Int64Array = arrow::compute::try_binary(numbers, places, |number, places| {
        let shifted = (0..64).contains(&places).then(|| number << places).filter(|it| it >> places == number);
        shifted.ok_or_else(|| ArrowError::ArithmeticOverflow(format!("overflow in {number} << {places}")))
    })?;
    Ok(Arc::new(shifted))
}

fn parse_times(texts: &StringArray, mut call: ScalarFunctionArgs) -> Result<ArrayRef> {
    let (mut places, mut distinct) = (HashMap::new(), Vec::new());
    let place = |text| {
        *places.entry(text).or_insert_with(|| {
            distinct.push(text);
            distinct.len() as u32 - 1
        })
    };
    let rows = UInt32Array::from_iter_values(texts.iter().map(place));
    let count = distinct.len();
    call.number_rows = count;
    call.args[0] = ColumnarValue::Array(Arc::new(StringArray::from(distinct)));
    let parser = super::functions::find("to_timestamp_micros").expect("DataFusion has this function");
    let times = parser.invoke_with_args(call)?.into_array(count)?;
    Ok(arrow_select::take::take(&times, &rows, None)?)
}
