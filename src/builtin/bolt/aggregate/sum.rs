//! Sums that never round or wrap on the way, and so do not depend on the order of their terms.
//!
//! Floats are kept as a list of parts that add up to the true sum (Shewchuk's expansions), and rounded once
//! at the end. Nearly always two parts are enough, and those take no allocation.

use arrow_buffer::i256;
use serde::{Deserialize, Serialize};

use crate::tuple::{Decimal, Value, ValueRef};

/// How many more digits after the point an average has than its decimals.
pub const AVERAGE_DIGITS: u8 = 4;

/// The variants' names are short because every stored key repeats them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Sum {
    /// The halves of an `i128`, whose alignment would take more room, and its scale.
    #[serde(rename = "e")]
    Exact(i64, u64, u8),
    /// The bytes of an `i256`, and its scale.
    #[serde(rename = "w")]
    Wide(Box<([u8; 32], u8)>),
    #[serde(rename = "f")]
    Pair(f64, f64),
    #[serde(rename = "p")]
    Parts(Box<Parts>),
    /// Past the range of floats or of `i256`.
    #[serde(rename = "o")]
    Overflowed,
}

/// Floats that do not overlap, smallest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Parts {
    finite: Vec<f64>,
    /// The sum of the terms that were infinite or not a number; else zero.
    special: f64,
}

/// The rounded sum, and what the rounding lost.
#[inline]
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_seen = sum - a;
    (sum, (a - (sum - b_seen)) + (b - b_seen))
}

/// The rounded product, and what the rounding lost.
fn two_product(a: f64, b: f64) -> [f64; 2] {
    [a * b, if (a * b).is_finite() { a.mul_add(b, -(a * b)) } else { 0.0 }]
}

impl Parts {
    /// `None` on overflow.
    fn add(&mut self, mut term: f64) -> Option<()> {
        if !term.is_finite() {
            self.special += term;
            return Some(());
        }
        self.finite.retain_mut(|part| {
            (term, *part) = two_sum(term, *part);
            *part != 0.0
        });
        self.finite.push(term);
        term.is_finite().then_some(())
    }

    fn rounded(&self) -> f64 {
        let mut parts = self.finite.iter().rev().copied();
        let (mut sum, mut lost) = (0.0, 0.0);
        while lost == 0.0
            && let Some(part) = parts.next()
        {
            (sum, lost) = two_sum(sum, part);
        }
        // What looked like a tie is none if a smaller part pulls the same way.
        let is_pulled = parts.next().is_some_and(|next| (next < 0.0) == (lost < 0.0));
        if is_pulled && (sum + 2.0 * lost) - sum == 2.0 * lost {
            sum += 2.0 * lost;
        }
        sum + self.special
    }
}

impl Default for Sum {
    fn default() -> Self {
        Self::Exact(0, 0, 0)
    }
}

impl Sum {
    #[inline]
    fn narrow(units: i128, scale: u8) -> Self {
        Self::Exact((units >> 64) as i64, units as u64, scale)
    }

    /// Adds a number. Anything else has been refused before.
    #[inline]
    pub fn add(&mut self, value: ValueRef<'_>) {
        match value {
            ValueRef::Int(number) => self.add_exact(number.into(), 0),
            ValueRef::Float(number) => self.add_float(number),
            ValueRef::Decimal(number) => self.add_exact(number.units, number.scale),
            _ => {}
        }
    }

    pub fn add_square(&mut self, number: f64) {
        two_product(number, number).into_iter().for_each(|part| self.add_float(part));
    }

    #[inline]
    fn add_exact(&mut self, units: i128, scale: u8) {
        if let Self::Exact(high, low, own_scale) = *self
            && own_scale == scale
            && let Some(sum) = (i128::from(high) << 64 | i128::from(low)).checked_add(units)
        {
            *self = Self::narrow(sum, scale);
        } else {
            self.merge(&Self::narrow(units, scale));
        }
    }

    #[inline]
    pub fn add_float(&mut self, term: f64) {
        if let Self::Pair(high, low) = self {
            let (sum, lost) = two_sum(*high, term);
            let (rest, lost) = two_sum(*low, lost);
            if lost == 0.0 {
                (*high, *low) = (sum, rest);
                return;
            }
        }
        self.add_float_slowly(term);
    }

    fn add_float_slowly(&mut self, term: f64) {
        match self {
            Self::Overflowed => {}
            Self::Exact(..) | Self::Wide(_) => {
                let exact = std::mem::replace(self, Self::Pair(0.0, 0.0));
                exact.each_float(|part| self.add_float(part));
                self.add_float(term);
            }
            &mut Self::Pair(high, low) => {
                *self = Self::Parts(Box::default());
                [low, high, term].into_iter().for_each(|part| self.add_float_slowly(part));
            }
            Self::Parts(parts) => {
                if parts.add(term).is_none() {
                    *self = Self::Overflowed;
                }
            }
        }
    }

    fn exact(&self) -> Option<(i256, u8)> {
        match self {
            &Self::Exact(high, low, scale) => {
                Some((i256::from_i128(i128::from(high) << 64 | i128::from(low)), scale))
            }
            Self::Wide(wide) => Some((i256::from_le_bytes(wide.0), wide.1)),
            _ => None,
        }
    }

    /// Gives floats that add up to the sum: exactly, unless it is a decimal with a fraction or past `i128`.
    fn each_float(&self, mut take: impl FnMut(f64)) {
        match (self, self.exact()) {
            (&Self::Exact(high, low, 0), _) => {
                let mut rest = i128::from(high) << 64 | i128::from(low);
                while rest != 0 {
                    take(rest as f64);
                    rest -= rest as f64 as i128;
                }
            }
            (_, Some((units, scale))) => take(format!("{units}e-{scale}").parse().expect("it is a number")),
            (Self::Pair(high, low), _) => [*low, *high].into_iter().for_each(take),
            (Self::Parts(parts), _) => parts.finite.iter().copied().chain([parts.special]).for_each(take),
            _ => {}
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match (self.exact(), other.exact()) {
            _ if matches!(other, Self::Overflowed) => *self = Self::Overflowed,
            (Some(own), Some(other)) => {
                let scale = own.1.max(other.1);
                let sum = || rescale(own, scale)?.checked_add(rescale(other, scale)?);
                *self = sum().map_or(Self::Overflowed, |sum| match sum.to_i128() {
                    Some(units) => Self::narrow(units, scale),
                    None => Self::Wide(Box::new((sum.to_le_bytes(), scale))),
                });
            }
            _ => other.each_float(|part| self.add_float(part)),
        }
    }

    /// The sum as an `i64`, if it is of integers and fits.
    pub fn to_int(&self) -> Option<i64> {
        let Self::Exact(high, low, 0) = *self else { return None };
        (high == low as i64 >> 63).then_some(low as i64)
    }

    fn to_float(&self) -> Option<f64> {
        match self {
            Self::Overflowed => None,
            Self::Pair(high, low) => Some(high + low).filter(|sum| sum.is_finite()),
            Self::Parts(parts) => Some(parts.rounded()),
            Self::Exact(..) | Self::Wide(_) => {
                let mut sum = Self::Pair(0.0, 0.0);
                sum.merge(self);
                sum.to_float()
            }
        }
    }

    /// `None` if it does not fit its type. Whole numbers give an `int` unless the field is of decimals.
    pub fn total(&self, is_decimal: bool) -> Option<Value> {
        match self.exact() {
            Some((_, 0)) if !is_decimal => self.to_int().map(Value::Int),
            Some((units, scale)) => decimal(units, scale),
            None => self.to_float().map(Value::Float),
        }
    }

    /// `None` if it does not fit its type. Decimals are rounded half away from zero.
    pub fn average(&self, count: u64, is_decimal: bool) -> Option<Value> {
        let Some(sum) = self.exact().filter(|_| is_decimal) else {
            return Some(Value::Float(self.to_float()? / count as f64));
        };
        let (scale, count) = ((sum.1 + AVERAGE_DIGITS).min(Decimal::MAX_DIGITS), i128::from(count));
        let units = rescale(sum, scale)?;
        let half = i256::from_i128(if units.is_negative() { -count / 2 } else { count / 2 });
        decimal(units.checked_add(half)? / i256::from_i128(count), scale)
    }

    /// n·Σx² − (Σx)², which is n² times the variance. The subtraction is exact, so nothing cancels.
    pub fn spread(&self, squares: &Self, count: u64) -> Option<f64> {
        let mut spread = Self::Pair(0.0, 0.0);
        let mut add = |a, b| two_product(a, b).into_iter().for_each(|part| spread.add_float(part));
        squares.each_float(|part| add(part, count as f64));
        self.each_float(|a| self.each_float(|b| add(-a, b)));
        self.to_float().and(squares.to_float()).and(spread.to_float()).filter(|it| it.is_finite())
    }
}

fn rescale((units, from): (i256, u8), to: u8) -> Option<i256> {
    units.checked_mul(i256::from_i128(10).checked_pow((to - from).into())?)
}

fn decimal(units: i256, scale: u8) -> Option<Value> {
    let number = Decimal { units: units.to_i128()?, scale };
    number.units_in(Decimal::MAX_DIGITS, scale).map(|_| Value::Decimal(number))
}
