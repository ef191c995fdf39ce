//! The names and declared types of a stream's fields.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Decimal;

/// What a field may hold. Any field may also be null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    /// UTF-8 text.
    String,
    /// A signed 64-bit integer.
    Int,
    /// A 64-bit floating-point number.
    Float,
    /// An exact number: digits in all (up to 38), and digits after the point.
    Decimal(u8, u8),
    /// True or false.
    Bool,
    /// A byte string.
    Bytes,
    /// A calendar day.
    Date,
    /// An instant, to the microsecond.
    Timestamp,
    /// Any of the others, a list or a map.
    Any,
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Decimal(precision, scale) => return write!(f, "decimal({precision},{scale})"),
            Self::String => "string",
            Self::Int => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::Bytes => "bytes",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Any => "any",
        })
    }
}

impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        if let Some(arguments) = name.strip_prefix("decimal") {
            return decimal_arguments(arguments).ok_or_else(|| {
                format!("`{text}` needs a precision of 1 to 38 and a scale no larger, as in `decimal(12,2)`")
            });
        }
        [
            Self::String,
            Self::Int,
            Self::Float,
            Self::Bool,
            Self::Bytes,
            Self::Date,
            Self::Timestamp,
            Self::Any,
        ]
        .into_iter()
        .find(|candidate| candidate.to_string() == name)
        .ok_or_else(|| {
            format!(
                "unknown field type `{}`; use string, int, float, decimal(P,S), bool, bytes, date, \
                     timestamp or any",
                text.trim()
            )
        })
    }
}

fn decimal_arguments(text: &str) -> Option<Type> {
    let (precision, scale) = text.trim().strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    ((1..=Decimal::MAX_DIGITS).contains(&precision) && scale <= precision)
        .then_some(Type::Decimal(precision, scale))
}

/// A named field, written `name` or `name:type`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// Letter case matters.
    pub name: String,
    /// What the field may hold.
    pub ty: Type,
}

impl Field {
    /// A field of the given type.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }

    /// Reads `name` or `name:type`; a bare name gets the type `untyped`.
    pub fn parse(text: &str, untyped: Type) -> Result<Self, String> {
        let (name, ty) = match text.rsplit_once(':') {
            Some((name, ty)) => (name.trim(), ty.parse()?),
            None => (text.trim(), untyped),
        };
        if name.is_empty() {
            return Err(format!("the field `{text}` has no name"));
        }
        Ok(Self::new(name, ty))
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.ty)
    }
}

/// A stream's fields, in order. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fields(Arc<[Field]>);

impl Fields {
    /// Where the field of this name is.
    #[inline]
    pub fn position(&self, name: &str) -> Option<usize> {
        self.iter().position(|field| field.name == name)
    }

    /// The names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.iter().map(|field| field.name.as_str())
    }
}

impl Deref for Fields {
    type Target = [Field];

    #[inline]
    fn deref(&self) -> &[Field] {
        &self.0
    }
}

impl FromIterator<Field> for Fields {
    fn from_iter<I: IntoIterator<Item = Field>>(fields: I) -> Self {
        Self(fields.into_iter().collect())
    }
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({})", self.iter().map(Field::to_string).collect::<Vec<_>>().join(", "))
    }
}
