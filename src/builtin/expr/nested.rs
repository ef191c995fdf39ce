//! Functions on lists and maps. They work row by row, as their values need not share a type.

use crate::tuple::{ToValue, Type, Value, ValueRef};

pub struct NestedFunction {
    pub names: &'static [&'static str],
    /// Its arguments, for a message.
    pub usage: &'static str,
    /// Whether it takes that many arguments.
    pub takes: fn(usize) -> bool,
    /// Whether its first argument must be able to hold a list or a map.
    pub reads_nested: bool,
    pub ty: Type,
    pub apply: fn(&[ValueRef<'_>]) -> Result<Value, String>,
}

pub const FUNCTIONS: [&NestedFunction; 9] =
    [&GET, &LIST, &MAP, &LENGTH, &CONTAINS, &KEYS, &TO_JSON, &PARSE_JSON, &TYPE_OF];

pub const GET: NestedFunction = NestedFunction {
    names: &["get_field", "array_element"],
    usage: "value, key, …",
    takes: |count| count >= 2,
    reads_nested: true,
    ty: Type::Any,
    apply: |arguments| Ok(arguments[1..].iter().try_fold(arguments[0].to_value(), get).unwrap_or_default()),
};

/// Lists count from 1, and from -1 at the end.
fn get(container: Value, key: &ValueRef<'_>) -> Option<Value> {
    match (container, *key) {
        (Value::Map(entries), ValueRef::String(key)) => Some(entries.into_iter().rfind(|it| it.0 == key)?.1),
        (Value::List(items), ValueRef::Int(at @ 1..)) => items.into_iter().nth(at as usize - 1),
        (Value::List(items), ValueRef::Int(at @ ..=-1)) => items.into_iter().nth_back(!at as usize),
        _ => None,
    }
}

pub const LIST: NestedFunction = NestedFunction {
    names: &["make_array", "make_list"],
    usage: "value, …",
    takes: |_| true,
    reads_nested: false,
    ty: Type::Any,
    apply: |arguments| Ok(Value::List(arguments.iter().map(|item| item.to_value()).collect())),
};

pub const MAP: NestedFunction = NestedFunction {
    names: &["named_struct", "make_map"],
    usage: "'key', value, …",
    takes: |count| count % 2 == 0,
    reads_nested: false,
    ty: Type::Any,
    apply: |arguments| {
        let entries = arguments.chunks(2).map(|entry| match entry[0] {
            ValueRef::String(key) => Ok((key.to_owned(), entry[1].to_value())),
            other => Err(format!("a map's key must be a string, not {}", other.describe())),
        });
        entries.collect::<Result<_, _>>().map(Value::Map)
    },
};

const LENGTH: NestedFunction = NestedFunction {
    names: &["cardinality", "array_length"],
    usage: "list",
    takes: |count| count == 1,
    reads_nested: true,
    ty: Type::Int,
    apply: |arguments| match arguments[0].to_value() {
        Value::List(items) => Ok(Value::Int(items.len() as i64)),
        Value::Map(entries) => Ok(Value::Int(entries.len() as i64)),
        _ => null_or_not(arguments[0], "a list or a map"),
    },
};

const CONTAINS: NestedFunction = NestedFunction {
    names: &["array_contains", "array_has"],
    usage: "list, value",
    takes: |count| count == 2,
    reads_nested: true,
    ty: Type::Bool,
    apply: |arguments| match arguments[0].to_value() {
        Value::List(items) => Ok(Value::Bool(items.contains(&arguments[1].to_value()))),
        _ => null_or_not(arguments[0], "a list"),
    },
};

const KEYS: NestedFunction = NestedFunction {
    names: &["map_keys"],
    usage: "map",
    takes: |count| count == 1,
    reads_nested: true,
    ty: Type::Any,
    apply: |arguments| match arguments[0].to_value() {
        Value::Map(entries) => Ok(Value::List(entries.into_iter().map(|it| Value::String(it.0)).collect())),
        _ => null_or_not(arguments[0], "a map"),
    },
};

const TO_JSON: NestedFunction = NestedFunction {
    names: &["to_json"],
    usage: "value",
    takes: |count| count == 1,
    reads_nested: false,
    ty: Type::String,
    apply: |arguments| serde_json::to_string(&arguments[0]).map(Value::String).map_err(|it| it.to_string()),
};

const PARSE_JSON: NestedFunction = NestedFunction {
    names: &["parse_json"],
    usage: "text",
    takes: |count| count == 1,
    reads_nested: false,
    ty: Type::Any,
    apply: |arguments| match arguments[0] {
        ValueRef::String(text) => serde_json::from_str(text)
            .map_err(|error| format!("{} is not JSON: {error}", arguments[0].describe())),
        other => null_or_not(other, "a string"),
    },
};

const TYPE_OF: NestedFunction = NestedFunction {
    names: &["typeof"],
    usage: "value",
    takes: |count| count == 1,
    reads_nested: false,
    ty: Type::String,
    apply: |arguments| {
        Ok(Value::String(match arguments[0].to_value() {
            Value::Null => "null".to_owned(),
            Value::List(_) => "list".to_owned(),
            Value::Map(_) => "map".to_owned(),
            Value::Decimal(_) => "decimal".to_owned(),
            scalar => scalar.visit(|value| value.ty().to_string()),
        }))
    },
};

fn null_or_not(value: ValueRef<'_>, wanted: &str) -> Result<Value, String> {
    match value {
        ValueRef::Null => Ok(Value::Null),
        other => Err(format!("{} is not {wanted}", other.describe())),
    }
}
