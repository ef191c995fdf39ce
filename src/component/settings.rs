//! A component's settings, and reading them into its config type.
//!
//! The reader differs from a plain serde format in three ways. It collects every mistake, each with its
//! path. It takes text for a number or a flag, because variables are always text, and one item for a list.
//! And a struct field renamed to `".."` reads from the same table, so that components can share keys:
//! `#[serde(flatten)]` would hide which keys exist.

use std::cell::RefCell;
use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserialize, Serialize, forward_to_deserialize_any};

use super::{Problem, closest};
use crate::tuple::{ToValue, Value};

const SHARED: &str = "..";

/// What a component is built from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Settings {
    /// The keys of its table in a topology file.
    Keys(Vec<(String, Value)>),
    /// A Rust value, serialized.
    Packed(#[serde(with = "serde_bytes")] Vec<u8>),
}

impl Settings {
    /// Serializes a Rust value.
    pub fn pack(value: &impl Serialize) -> Result<Self, String> {
        rmp_serde::to_vec_named(value).map(Self::Packed).map_err(|error| error.to_string())
    }

    /// Reads a config, adding all mistakes to `problems`. Unknown keys alone do not stop it from being read.
    /// `other_keys` are read by someone else, and serve only as suggestions.
    pub fn read<T: DeserializeOwned>(
        &self,
        other_keys: &[&'static str],
        problems: &mut Vec<Problem>,
    ) -> Option<T> {
        let mut entries = match self {
            Self::Keys(entries) => entries.clone(),
            Self::Packed(bytes) => {
                return rmp_serde::from_slice(bytes)
                    .map_err(|error| problems.push(Problem::new("", error)))
                    .ok();
            }
        };
        let mut set_aside = Vec::new();
        loop {
            let (table, tables) = (Value::Map(entries.clone()), RefCell::default());
            let result = T::deserialize(Reader { value: &table, path: Vec::new(), tables: &tables });
            let unknown = unknown_keys(&tables.into_inner(), other_keys);
            let mistake = match result {
                Ok(config) => {
                    problems.extend(unknown);
                    return set_aside.is_empty().then_some(config);
                }
                // A misspelt key is one mistake, and not a missing key as well.
                Err(Mistake { problem, missing: Some(key) })
                    if problem.path.is_empty()
                        && closest(key, unknown.iter().map(|it| &*it.path[0])).is_some() =>
                {
                    None
                }
                // In an inner table it is the likely cause of whatever is wrong with that table.
                Err(Mistake { problem, .. })
                    if !problem.path.is_empty()
                        && let Some(misspelt) =
                            unknown.iter().find(|it| it.path[..it.path.len() - 1] == problem.path) =>
                {
                    Some(misspelt.clone())
                }
                Err(Mistake { problem, missing })
                    if missing.is_none_or(|key| !set_aside.contains(&key.to_owned())) =>
                {
                    Some(problem)
                }
                Err(_) => None,
            };
            // serde stops at the first mistake: set that key aside and look for the next.
            let key = mistake.as_ref().and_then(|problem| problem.path.first().cloned());
            problems.extend(mistake);
            let Some(at) = entries.iter().position(|(name, _)| Some(name) == key.as_ref()) else {
                problems.extend(unknown);
                return None;
            };
            set_aside.push(entries.remove(at).0);
        }
    }
}

/// A table that was read as a struct: the keys that it has, and those that the struct knows.
struct Table {
    path: Vec<String>,
    present: Vec<String>,
    known: Vec<&'static str>,
    /// Shared structs that were not reached, whose keys are therefore not known.
    unread_parts: usize,
}

fn unknown_keys(tables: &[Table], other_keys: &[&'static str]) -> Vec<Problem> {
    let mut problems = Vec::new();
    for table in tables.iter().filter(|table| table.unread_parts == 0) {
        let known = table.known.iter().chain(if table.path.is_empty() { other_keys } else { &[] }).copied();
        for key in table.present.iter().filter(|key| !table.known.contains(&key.as_str())) {
            let mut problem = Problem::new("", format!("unknown key `{key}`"));
            problem.path = table.path.iter().chain([key]).cloned().collect();
            problem.suggest(key, known.clone());
            problems.push(problem);
        }
    }
    problems
}

#[derive(Debug)]
struct Mistake {
    problem: Problem,
    missing: Option<&'static str>,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem.fmt(f)
    }
}

impl std::error::Error for Mistake {}

impl de::Error for Mistake {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { problem: Problem::new("", message), missing: None }
    }

    fn invalid_type(found: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        let expected = match expected.to_string() {
            name if name.starts_with("struct ") => "a table".to_owned(),
            name if name == "a sequence" => "a list".to_owned(),
            name if name == "f64" => "a number".to_owned(),
            name if name.starts_with('u') && name.len() <= 5 => "a whole number, 0 or more".to_owned(),
            name if name.starts_with('i') && name.len() <= 5 => "a whole number".to_owned(),
            name => name,
        };
        Self::custom(format!("expected {expected}, but found {found}"))
    }

    fn invalid_value(found: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(typed: &str, choices: &'static [&'static str]) -> Self {
        let mut mistake = Self::custom(format!("unknown value `{typed}`"));
        mistake.problem.suggest(typed, choices.iter().copied());
        mistake
    }

    fn missing_field(key: &'static str) -> Self {
        let mut mistake = Self::custom(format!("the key `{key}` is missing"));
        mistake.problem.help(format!("add `{key} = ...`"));
        Self { missing: Some(key), ..mistake }
    }
}

#[derive(Clone)]
struct Reader<'a> {
    value: &'a Value,
    path: Vec<String>,
    tables: &'a RefCell<Vec<Table>>,
}

impl<'a> Reader<'a> {
    fn child(&self, key: impl ToString, value: &'a Value) -> Located<'a> {
        let path = self.path.iter().cloned().chain([key.to_string()]).collect();
        Located(Self { value, path, tables: self.tables })
    }

    fn parsed<T: std::str::FromStr>(&self) -> Option<T> {
        let Value::String(text) = self.value else { return None };
        text.trim().parse().ok()
    }
}

/// A value whose mistakes get its path, also those that its `Deserialize` finds after reading it.
struct Located<'a>(Reader<'a>);

impl Located<'_> {
    fn read<'de, S: de::DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Mistake> {
        seed.deserialize(self.0.clone()).map_err(|mut mistake| {
            if mistake.problem.path.is_empty() {
                mistake.problem.path = self.0.path;
            }
            mistake
        })
    }
}

struct Entries<'a> {
    left: std::vec::IntoIter<(&'a str, Located<'a>)>,
    value: Option<Located<'a>>,
}

impl<'a> Entries<'a> {
    fn new(entries: impl Iterator<Item = (&'a str, Located<'a>)>) -> Self {
        Self { left: entries.collect::<Vec<_>>().into_iter(), value: None }
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Mistake;

    fn next_key_seed<S: de::DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Mistake> {
        let Some((key, value)) = self.left.next() else { return Ok(None) };
        self.value = Some(value);
        seed.deserialize(key.into_deserializer()).map(Some)
    }

    fn next_value_seed<S: de::DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Mistake> {
        self.value.take().expect("a key comes before its value").read(seed)
    }
}

impl<'de> de::SeqAccess<'de> for Entries<'_> {
    type Error = Mistake;

    fn next_element_seed<S: de::DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mistake> {
        self.left.next().map(|(_, item)| item.read(seed)).transpose()
    }
}

macro_rules! from_text {
    ($($visit:ident: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
            match self.parsed() {
                Some(value) => visitor.$visit(value),
                None => self.deserialize_any(visitor),
            }
        }
    )*)*};
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Int(number) => visitor.visit_i64(*number),
            Value::Float(number) => visitor.visit_f64(*number),
            Value::List(items) => visitor
                .visit_seq(Entries::new(items.iter().enumerate().map(|(at, it)| ("", self.child(at, it))))),
            Value::Map(entries) => visitor
                .visit_map(Entries::new(entries.iter().map(|(key, it)| (key.as_str(), self.child(key, it))))),
            other => visitor.visit_string(other.visit(|value| value.to_string())),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let Value::Map(entries) = self.value else {
            return Err(de::Error::custom(format!(
                "expected a table, but found {}",
                self.value.visit(|it| it.describe())
            )));
        };
        let parts = keys.iter().copied().filter(|key| key.starts_with(SHARED));
        let own = keys.iter().copied().filter(|key| !key.starts_with(SHARED));
        {
            let mut tables = self.tables.borrow_mut();
            if !tables.iter().any(|table| table.path == self.path) {
                let present = entries.iter().map(|(key, _)| key.clone()).collect();
                tables.push(Table { path: self.path.clone(), present, known: Vec::new(), unread_parts: 1 });
            }
            let table = tables.iter_mut().find(|table| table.path == self.path).expect("it was just added");
            table.known.extend(own);
            table.unread_parts = table.unread_parts + parts.clone().count() - 1;
        }
        let own = entries.iter().filter(|(key, _)| keys.contains(&key.as_str()));
        let own = own.map(|(key, value)| (key.as_str(), self.child(key, value)));
        visitor.visit_map(Entries::new(parts.map(|key| (key, Located(self.clone()))).chain(own)))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        self.deserialize_struct(name, &[], de::IgnoredAny)?;
        visitor.visit_unit()
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.value {
            Value::List(_) => self.deserialize_any(visitor),
            _ => visitor.visit_seq(Entries::new([("", Located(self))].into_iter())),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        if *self.value == Value::Null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        if let Value::Map(entries) = self.value {
            let entries = entries.iter().map(|(key, value)| (key.as_str(), self.child(key, value)));
            return visitor.visit_enum(MapAccessDeserializer::new(Entries::new(entries)));
        }
        let typed = self.value.to_string();
        let spelling = |name: &str| name.trim().to_lowercase().replace(['_', ' '], "-");
        let variant = variants.iter().copied().find(|variant| spelling(variant) == spelling(&typed));
        visitor.visit_enum(variant.unwrap_or(&typed).into_deserializer())
    }

    from_text! {
        visit_bool: deserialize_bool;
        visit_i64: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64;
        visit_u64: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64;
        visit_f64: deserialize_f32 deserialize_f64;
    }

    forward_to_deserialize_any! { char str string bytes byte_buf unit tuple tuple_struct map identifier ignored_any }
}
