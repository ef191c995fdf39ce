//! Rust values into tuples and out of them.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Date, Decimal, Timestamp, Value, ValueRef};

/// A Rust value that can be a field.
pub trait ToValue {
    /// Lends the value to `take`.
    fn visit<R>(&self, take: impl FnOnce(ValueRef<'_>) -> R) -> R;

    /// An owned copy.
    fn to_owned_value(&self) -> Value {
        self.visit(|value| value.to_value())
    }
}

/// A Rust value that a field can be read as.
pub trait FromValue<'a>: Sized {
    /// `None` if the value is of another type or out of range.
    fn from_value(value: ValueRef<'a>) -> Option<Self>;
}

/// Makes any serde type a field: emit `Serde(value)` and read `tuple.get::<Serde<T>>(..)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Serde<T>(pub T);

impl<T: Serialize> ToValue for Serde<T> {
    fn visit<R>(&self, take: impl FnOnce(ValueRef<'_>) -> R) -> R {
        let packed = rmp_serde::to_vec_named(&self.0).expect("a field's `Serialize` failed");
        take(ValueRef::Nested(&packed))
    }
}

impl<T: DeserializeOwned> FromValue<'_> for Serde<T> {
    fn from_value(value: ValueRef<'_>) -> Option<Self> {
        match value {
            ValueRef::Nested(packed) => rmp_serde::from_slice(packed).ok().map(Self),
            scalar => rmp_serde::from_slice(&rmp_serde::to_vec(&scalar).ok()?).ok().map(Self),
        }
    }
}

macro_rules! to_value {
    ($($ty:ty => |$it:ident| $value:expr;)*) => {$(
        impl ToValue for $ty {
            #[inline(always)]
            fn visit<R>(&self, take: impl FnOnce(ValueRef<'_>) -> R) -> R {
                let $it = self;
                take($value)
            }
        }
    )*};
}

to_value! {
    ValueRef<'_> => |it| *it;
    bool => |it| ValueRef::Bool(*it);
    i64 => |it| ValueRef::Int(*it);
    i32 => |it| ValueRef::Int((*it).into());
    u32 => |it| ValueRef::Int((*it).into());
    u16 => |it| ValueRef::Int((*it).into());
    u64 => |it| unsigned(*it);
    usize => |it| unsigned(*it as u64);
    f64 => |it| ValueRef::Float(*it);
    f32 => |it| ValueRef::Float((*it).into());
    str => |it| ValueRef::String(it);
    String => |it| ValueRef::String(it);
    Cow<'_, str> => |it| ValueRef::String(it);
    [u8] => |it| ValueRef::Bytes(it);
    Vec<u8> => |it| ValueRef::Bytes(it);
    Decimal => |it| ValueRef::Decimal(*it);
    Date => |it| ValueRef::Date(*it);
    Timestamp => |it| ValueRef::Timestamp(*it);
}

#[inline(always)]
fn unsigned(number: u64) -> ValueRef<'static> {
    match number.try_into() {
        Ok(signed) => ValueRef::Int(signed),
        Err(_) => ValueRef::Decimal(Decimal { units: number.into(), scale: 0 }),
    }
}

impl<T: ToValue + ?Sized> ToValue for &T {
    #[inline(always)]
    fn visit<R>(&self, take: impl FnOnce(ValueRef<'_>) -> R) -> R {
        (**self).visit(take)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    #[inline(always)]
    fn visit<R>(&self, take: impl FnOnce(ValueRef<'_>) -> R) -> R {
        match self {
            Some(value) => value.visit(take),
            None => take(ValueRef::Null),
        }
    }
}

impl ToValue for Value {
    fn visit<R>(&self, take: impl FnOnce(ValueRef<'_>) -> R) -> R {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Bool(flag) => ValueRef::Bool(*flag),
            Self::Int(number) => ValueRef::Int(*number),
            Self::Float(number) => ValueRef::Float(*number),
            Self::Decimal(number) => ValueRef::Decimal(*number),
            Self::String(text) => ValueRef::String(text),
            Self::Bytes(bytes) => ValueRef::Bytes(bytes),
            Self::Date(day) => ValueRef::Date(*day),
            Self::Timestamp(time) => ValueRef::Timestamp(*time),
            Self::List(_) | Self::Map(_) => return Serde(self).visit(take),
        };
        take(value)
    }
}

macro_rules! from_value {
    ($($ty:ty { $($pattern:pat => $value:expr),* })*) => {$(
        impl<'a> FromValue<'a> for $ty {
            #[inline(always)]
            fn from_value(value: ValueRef<'a>) -> Option<Self> {
                match value {
                    $($pattern => $value,)*
                    _ => None,
                }
            }
        }
    )*};
}

from_value! {
    bool { ValueRef::Bool(it) => Some(it) }
    i64 { ValueRef::Int(it) => Some(it) }
    i32 { ValueRef::Int(it) => it.try_into().ok() }
    u32 { ValueRef::Int(it) => it.try_into().ok() }
    u16 { ValueRef::Int(it) => it.try_into().ok() }
    usize { ValueRef::Int(it) => it.try_into().ok() }
    u64 { ValueRef::Int(it) => it.try_into().ok(), ValueRef::Decimal(it) => it.units_in(20, 0)?.try_into().ok() }
    f64 {
        ValueRef::Float(it) => Some(it),
        ValueRef::Int(it) => Some(it as f64),
        ValueRef::Decimal(it) => Some(it.to_f64())
    }
    &'a str { ValueRef::String(it) => Some(it) }
    String { ValueRef::String(it) => Some(it.to_owned()) }
    &'a [u8] { ValueRef::Bytes(it) => Some(it) }
    Vec<u8> { ValueRef::Bytes(it) => Some(it.to_vec()) }
    Decimal { ValueRef::Decimal(it) => Some(it), ValueRef::Int(it) => Some(Decimal { units: it.into(), scale: 0 }) }
    Date { ValueRef::Date(it) => Some(it) }
    Timestamp { ValueRef::Timestamp(it) => Some(it) }
}

impl<'a> FromValue<'a> for ValueRef<'a> {
    #[inline(always)]
    fn from_value(value: ValueRef<'a>) -> Option<Self> {
        Some(value)
    }
}

impl FromValue<'_> for Value {
    fn from_value(value: ValueRef<'_>) -> Option<Self> {
        Some(value.to_value())
    }
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Option<T> {
    #[inline(always)]
    fn from_value(value: ValueRef<'a>) -> Option<Self> {
        match value {
            ValueRef::Null => Some(None),
            present => T::from_value(present).map(Some),
        }
    }
}

/// The values of one tuple: a Rust tuple, an array, a slice, a `Vec`, or a row that was received.
pub trait Values {
    /// Lends each value to `take`, in order.
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>));

    /// Owned copies.
    fn to_values(&self) -> Vec<Value> {
        let mut values = Vec::new();
        self.each(&mut |value| values.push(value.to_value()));
        values
    }
}

impl<T: ToValue> Values for [T] {
    #[inline(always)]
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        for value in self {
            value.visit(&mut *take);
        }
    }
}

impl<T: ToValue, const N: usize> Values for [T; N] {
    #[inline(always)]
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        self.as_slice().each(take);
    }
}

impl<T: ToValue> Values for Vec<T> {
    #[inline(always)]
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        self.as_slice().each(take);
    }
}

impl<T: Values + ?Sized> Values for &T {
    #[inline(always)]
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        (**self).each(take);
    }
}

macro_rules! tuple_values {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: ToValue, $($rest: ToValue),*> Values for ($first, $($rest,)*) {
            #[inline(always)]
            #[allow(non_snake_case, reason = "the bindings reuse the type parameters' names")]
            fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
                let ($first, $($rest,)*) = self;
                $first.visit(&mut *take);
                $($rest.visit(&mut *take);)*
            }
        }
        tuple_values!($($rest)*);
    };
}

tuple_values!(A B C D E F G H I J K L);
