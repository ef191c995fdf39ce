//! The scalar types that Rust has no primitive for.

use std::fmt;

use chrono::{DateTime, NaiveDate, SecondsFormat};
use serde::{Deserialize, Serialize};

/// An exact number: `units` × 10<sup>−`scale`</sup>.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Decimal {
    /// The digits, without the point.
    pub units: i128,
    /// How many of them follow the point.
    pub scale: u8,
}

impl Decimal {
    /// The most digits that a decimal field holds.
    pub const MAX_DIGITS: u8 = 38;

    /// The units of the same number in `decimal(precision, scale)`, if it fits without rounding.
    pub fn units_in(self, precision: u8, scale: u8) -> Option<i128> {
        let factor = 10_i128.checked_pow(scale.abs_diff(self.scale).into())?;
        let units = if scale >= self.scale {
            self.units.checked_mul(factor)?
        } else {
            (self.units % factor == 0).then(|| self.units / factor)?
        };
        (units.unsigned_abs() < 10_u128.checked_pow(precision.into())?).then_some(units)
    }

    /// The same number without trailing zeros after the point.
    pub fn normalized(mut self) -> Self {
        while self.scale > 0 && self.units % 10 == 0 {
            self = Self { units: self.units / 10, scale: self.scale - 1 };
        }
        self
    }

    /// The nearest floating-point number.
    pub fn to_f64(self) -> f64 {
        self.units as f64 / 10_f64.powi(self.scale.into())
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = usize::from(self.scale);
        let digits = format!("{:0width$}", self.units.unsigned_abs(), width = scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let (sign, point) = (if self.units < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" });
        write!(f, "{sign}{whole}{point}{fraction}")
    }
}

/// Days since 1970-01-01. Displays as `2026-01-31`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Date(pub i32);

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NaiveDate::from_epoch_days(self.0) {
            Some(day) => day.fmt(f),
            None => write!(f, "{} days from 1970", self.0),
        }
    }
}

/// Microseconds since 1970-01-01 00:00 UTC. Displays as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// From epoch milliseconds, the unit of event time.
    pub fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1000))
    }

    /// Epoch milliseconds, rounded down.
    pub fn millis(self) -> i64 {
        self.0.div_euclid(1000)
    }

    /// The system clock's time.
    pub fn now() -> Self {
        Self(chrono::Utc::now().timestamp_micros())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DateTime::from_timestamp_micros(self.0) {
            Some(time) => f.write_str(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
            None => write!(f, "{} microseconds from 1970", self.0),
        }
    }
}
