//! One dynamically typed value, owned or borrowed.

use std::fmt;

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;

use super::{Date, Decimal, Timestamp, Type};

/// An owned value.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "the variants are those of `Type`")]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(Decimal),
    String(String),
    Bytes(Vec<u8>),
    Date(Date),
    Timestamp(Timestamp),
    List(Vec<Value>),
    /// Entries in the order in which they were written.
    Map(Vec<(String, Value)>),
}

/// A value read in place from a batch.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants are those of `Type`")]
pub enum ValueRef<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(Decimal),
    String(&'a str),
    Bytes(&'a [u8]),
    Date(Date),
    Timestamp(Timestamp),
    /// A list, a map or another serde value, as MessagePack. [`ValueRef::to_value`] unpacks it.
    Nested(&'a [u8]),
}

impl Value {
    /// The entry of a map.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Map(entries) = self else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }
}

impl ValueRef<'_> {
    /// Copies the value out of its batch.
    pub fn to_value(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::Bool(flag),
            Self::Int(number) => Value::Int(number),
            Self::Float(number) => Value::Float(number),
            Self::Decimal(number) => Value::Decimal(number),
            Self::String(text) => Value::String(text.to_owned()),
            Self::Bytes(bytes) => Value::Bytes(bytes.to_vec()),
            Self::Date(day) => Value::Date(day),
            Self::Timestamp(time) => Value::Timestamp(time),
            Self::Nested(packed) => {
                rmp_serde::from_slice(packed).unwrap_or_else(|_| Value::Bytes(packed.to_vec()))
            }
        }
    }

    /// The narrowest field type that holds this value.
    pub fn ty(self) -> Type {
        match self {
            Self::Null | Self::Nested(_) => Type::Any,
            Self::Bool(_) => Type::Bool,
            Self::Int(_) => Type::Int,
            Self::Float(_) => Type::Float,
            Self::Decimal(number) => Type::Decimal(Decimal::MAX_DIGITS, number.scale),
            Self::String(_) => Type::String,
            Self::Bytes(_) => Type::Bytes,
            Self::Date(_) => Type::Date,
            Self::Timestamp(_) => Type::Timestamp,
        }
    }

    /// The type and the start of the value, for a message.
    pub fn describe(self) -> String {
        const SHOWN: usize = 60;
        let text = self.to_string();
        let cut = text.floor_char_boundary(SHOWN);
        let more = if cut < text.len() { "…" } else { "" };
        match self {
            Self::Null => "null".to_owned(),
            Self::Nested(_) => format!("{}{more}", &text[..cut]),
            _ => format!("the {} `{}{more}`", self.ty(), &text[..cut]),
        }
    }
}

/// Plain text: nothing for null, Base64 for bytes, JSON for lists and maps.
impl fmt::Display for ValueRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => f.write_str(ryu::Buffer::new().format(*number)),
            Self::Decimal(number) => number.fmt(f),
            Self::String(text) => f.write_str(text),
            Self::Bytes(bytes) => Base64Display::new(bytes, &STANDARD).fmt(f),
            Self::Date(day) => day.fmt(f),
            Self::Timestamp(time) => time.fmt(f),
            Self::Nested(_) => f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::ToValue::visit(self, |value| value.fmt(f))
    }
}
