//! Values through serde: natural in JSON, and lossless in MessagePack, where decimals, dates and
//! timestamps are extension types.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_bytes::{ByteBuf, Bytes};
use serde_json::value::RawValue;

use super::{Decimal, ToValue, Value, ValueRef, cell};

/// The MessagePack extension whose payload is one cell.
const CELL_EXTENSION: i8 = 1;

impl Serialize for ValueRef<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_text = serializer.is_human_readable();
        match *self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(flag),
            Self::Int(number) => serializer.serialize_i64(number),
            // JSON has no NaN or infinity, and null would lose them.
            Self::Float(number) if is_text && !number.is_finite() => serializer.collect_str(self),
            Self::Float(number) => serializer.serialize_f64(number),
            Self::String(text) => serializer.serialize_str(text),
            Self::Nested(_) => self.to_value().serialize(serializer),
            Self::Decimal(number) if is_text => {
                RawValue::from_string(number.to_string()).map_err(ser::Error::custom)?.serialize(serializer)
            }
            _ if is_text => serializer.collect_str(self),
            Self::Bytes(bytes) => serializer.serialize_bytes(bytes),
            Self::Decimal(_) | Self::Date(_) | Self::Timestamp(_) => {
                let mut payload = Vec::new();
                cell::encode(*self, &mut payload);
                let extension = (CELL_EXTENSION, Bytes::new(&payload));
                serializer.serialize_newtype_struct(rmp_serde::MSGPACK_EXT_STRUCT_NAME, &extension)
            }
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::List(items) => serializer.collect_seq(items),
            Self::Map(entries) => serializer.collect_map(entries.iter().map(|(key, value)| (key, value))),
            scalar => scalar.visit(|value| value.serialize(serializer)),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        Value::deserialize(deserializer)
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Value, E> {
        Ok(number.try_into().map_or(Value::Decimal(Decimal { units: number.into(), scale: 0 }), Value::Int))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        Ok(Value::String(text.to_owned()))
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(Value::Bytes(bytes.to_vec()))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, extension: D) -> Result<Value, D::Error> {
        let (kind, payload) = <(i8, ByteBuf)>::deserialize(extension)?;
        match cell::decode(&payload) {
            Some((value, [])) if kind == CELL_EXTENSION && !matches!(value, ValueRef::Nested(_)) => {
                Ok(value.to_value())
            }
            _ => Err(de::Error::custom("unknown MessagePack extension")),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry()? {
            entries.push(match key {
                Value::String(key) => (key, value),
                other => (other.to_string(), value),
            });
        }
        Ok(Value::Map(entries))
    }
}
