//! Gives text the type of its field.
//!
//! The usual spellings are all accepted. A value is never rounded to fit, and one with two readings is refused.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use super::time::{self, DateOrder};
use crate::tuple::{ColumnBuilder, Decimal, Type, ValueRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

/// The keys that settle ambiguous numbers and dates.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Notation {
    decimal_mark: Option<DecimalMark>,
    pub(super) date_order: Option<DateOrder>,
    /// Semicolons between cells hint at a language in which `1.234` is over a thousand.
    #[serde(skip)]
    pub(super) doubts_points: bool,
}

/// What to add to "is not of type ...", if anything.
pub(super) type Hint = &'static str;

const AMBIGUOUS: Hint = r#": it has two readings; set `decimal_mark = "."` or `decimal_mark = ","`"#;

impl Notation {
    /// For numbers in a format that itself says how they are written.
    pub const PLAIN: Self =
        Self { decimal_mark: Some(DecimalMark::Point), date_order: None, doubts_points: false };

    /// Appends the value that `text` spells to a column of type `ty`.
    #[inline(always)]
    pub fn push(&self, text: &str, ty: Type, column: &mut ColumnBuilder) -> Result<(), String> {
        let value = match ty {
            Type::String | Type::Any => ValueRef::String(text),
            Type::Int if let Some(number) = plain_int(text) => ValueRef::Int(number),
            _ => return self.push_spelled(text, ty, column),
        };
        column.push(value).map_err(|mismatch| mismatch.to_string())
    }

    fn push_spelled(&self, text: &str, ty: Type, column: &mut ColumnBuilder) -> Result<(), String> {
        let (text, bytes) = (text.trim(), &mut Vec::new());
        let value = match ty {
            _ if matches!(text, "" | "null" | "NULL" | "\\N") => Ok(ValueRef::Null),
            Type::String | Type::Any => Ok(ValueRef::String(text)),
            Type::Int => self.int(text).map(ValueRef::Int),
            Type::Float => self.float(text).map(ValueRef::Float),
            Type::Decimal(precision, scale) => self.decimal(text, ty).and_then(|number| {
                let units = number.units_in(precision, scale).ok_or(": it has too many digits")?;
                Ok(ValueRef::Decimal(Decimal { units, scale }))
            }),
            Type::Bool => flag(text).map(ValueRef::Bool),
            Type::Bytes => match STANDARD.decode_vec(text, bytes) {
                Ok(()) => Ok(ValueRef::Bytes(bytes)),
                Err(_) => Err(": bytes are written in Base64"),
            },
            Type::Date | Type::Timestamp => time::parse(text, ty, self.date_order),
        };
        let value = value.map_err(|hint| format!("`{}` is not of type {ty}{hint}", excerpt(text)))?;
        column.push(value).map_err(|mismatch| mismatch.to_string())
    }

    fn int(&self, text: &str) -> Result<i64, Hint> {
        let number = self.decimal(text, Type::Int)?.normalized();
        if number.scale > 0 {
            return Err(": it has a fraction");
        }
        number.units.try_into().map_err(|_| ": it needs more than 64 bits; use `decimal(38,0)` or `string`")
    }

    fn float(&self, text: &str) -> Result<f64, Hint> {
        let number: f64 = match text.parse() {
            Ok(number) if self.trusts_points(Type::Float) => number,
            _ => self.plain(text, Type::Float)?.parse().map_err(|_| "")?,
        };
        let has_overflowed = number.is_infinite() && text.contains(|it: char| it.is_ascii_digit());
        if has_overflowed { Err(": it is too large") } else { Ok(number) }
    }

    fn decimal(&self, text: &str, ty: Type) -> Result<Decimal, Hint> {
        match plain_decimal(text) {
            Some(number) if self.trusts_points(ty) => Ok(number),
            _ => plain_decimal(&self.plain(text, ty)?).ok_or(""),
        }
    }

    /// Whether the point in `1.000` is sure to be a decimal point.
    fn trusts_points(&self, ty: Type) -> bool {
        self.decimal_mark.map_or(!self.doubts_points && ty != Type::Int, |mark| mark == DecimalMark::Point)
    }

    /// The same number with a decimal point, an ASCII sign and no grouping.
    fn plain(&self, text: &str, ty: Type) -> Result<String, Hint> {
        let text: String = text.chars().map(ascii_form).collect();
        let negated = (text.strip_prefix('-').or(text.strip_suffix('-')))
            .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
        let (sign, digits) =
            negated.map_or(("", text.strip_prefix('+').unwrap_or(&text)), |digits| ("-", digits));
        let mark = match self.decimal_mark {
            Some(DecimalMark::Point) => '.',
            Some(DecimalMark::Comma) => ',',
            None => self.evident_mark(digits, ty)?,
        };
        let (whole, fraction) = digits.split_once(mark).map_or((digits, None), |(it, rest)| (it, Some(rest)));
        let is_separator = |it: char| matches!(it, '.' | ',' | '\'' | '’' | '_') || it.is_whitespace();
        let groups: Vec<_> = whole.split(is_separator).collect();
        if let [first, middle @ .., last] = &groups[..] {
            // Groups of two are Indian: 12,34,567.
            let is_regular = middle.iter().all(|it| it.len() == 3) || middle.iter().all(|it| it.len() == 2);
            if !(can_lead_groups(first) && is_regular && last.len() == 3) {
                return Err("");
            }
        }
        Ok(format!("{sign}{}{}{}", groups.concat(), fraction.map_or("", |_| "."), fraction.unwrap_or("")))
    }

    fn evident_mark(&self, digits: &str, ty: Type) -> Result<char, Hint> {
        let Some(at) = digits.rfind(['.', ',']) else { return Ok('.') };
        let (before, after) = (&digits[..at], &digits[at + 1..]);
        let (last, other) = if digits[at..].starts_with('.') { ('.', ',') } else { (',', '.') };
        let could_group =
            can_lead_groups(before) && after.len() == 3 && after.bytes().all(|it| it.is_ascii_digit());
        match last {
            _ if before.contains(last) => Ok(other),
            _ if !could_group => Ok(last),
            '.' if self.trusts_points(ty) => Ok('.'),
            ',' if ty == Type::Int && !self.doubts_points => Ok('.'),
            _ => Err(AMBIGUOUS),
        }
    }
}

/// Replaces the typographic minus, and the full-width forms of East Asian text.
fn ascii_form(sign: char) -> char {
    match sign {
        '−' => '-',
        '！'..='～' => char::from((u32::from(sign) - u32::from('！')) as u8 + b'!'),
        _ => sign,
    }
}

fn can_lead_groups(digits: &str) -> bool {
    (1..=3).contains(&digits.len())
        && !digits.starts_with('0')
        && digits.bytes().all(|it| it.is_ascii_digit())
}

#[inline(always)]
pub(super) fn plain_int(text: &str) -> Option<i64> {
    text.parse().ok()
}

/// Reads `-12.50` or `1.25e3` exactly.
pub(super) fn plain_decimal(text: &str) -> Option<Decimal> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut digits = whole.chars().chain(fraction.chars());
    let units =
        digits.try_fold(0_i128, |sum, it| sum.checked_mul(10)?.checked_add(it.to_digit(10)?.into()))?;
    let scale = i32::try_from(fraction.len()).ok()? - i32::from(exponent);
    let units = units.checked_mul(10_i128.checked_pow(scale.min(0).unsigned_abs())?)?;
    let scale = u8::try_from(scale.max(0)).ok().filter(|&scale| scale <= Decimal::MAX_DIGITS)?;
    Some(Decimal { units: if mantissa.starts_with('-') { -units } else { units }, scale })
}

fn flag(text: &str) -> Result<bool, Hint> {
    let is_among = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_among(["true", "t", "yes", "y", "on", "1"]) {
        Ok(true)
    } else if is_among(["false", "f", "no", "n", "off", "0"]) {
        Ok(false)
    } else {
        Err(": write true or false")
    }
}

/// The start of a text, for a message.
pub(super) fn excerpt(text: &str) -> String {
    let cut = text.floor_char_boundary(80);
    format!("{}{}", &text[..cut], if cut < text.len() { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(notation: Notation, text: &str, ty: &str) -> Result<String, String> {
        let ty = ty.parse().unwrap();
        let mut column = ColumnBuilder::new(ty);
        notation.push(text, ty, &mut column).map(|()| column.finish().get(0).to_string())
    }

    #[test]
    fn the_usual_spellings_give_the_same_value() {
        let cases: &[(&str, &str, &[&str])] = &[
            (
                "int",
                "1234567",
                &[" 1234567 ", "+1234567", "1,234,567", "1.234.567", "1 234 567", "12,34,567"],
            ),
            (
                "int",
                "-1200",
                &["−1200", "-1200.0", "-1.2E+03", "-1,200", "-01200", "(1,200)", "1200-", "－１２００"],
            ),
            ("int", "9223372036854775807", &["9223372036854775807"]),
            ("int", "", &["", " ", "NULL"]),
            ("float", "1234.5", &["1234.5", "1,234.5", "1.234,5", "1234,500", "1'234.50", "1.2345e3"]),
            ("float", "0.125", &[".125", "0,125"]),
            ("decimal(22,2)", "12345678901234567890.10", &["12345678901234567890.1"]),
            ("bool", "true", &["TRUE", "Yes", "1"]),
            ("date", "2026-01-31", &["2026-01-31", "2026/1/31", "31.01.2026", "1/31/2026", "31/01/2026"]),
            ("date", "2026-01-31", &["31-Jan-2026", "January 31, 2026", "20260131", "2026-01-31 00:00:00"]),
            ("timestamp", "2026-01-31T13:05:00Z", &["2026-01-31T14:05:00+01:00", "2026-01-31 13:05"]),
            ("timestamp", "2026-01-31T13:05:00Z", &["1/31/2026 1:05 PM", "31/Jan/2026:08:05:00 -0500"]),
            ("timestamp", "2026-01-31T13:05:00Z", &["Sat, 31 Jan 2026 13:05:00 GMT", "1769864700000"]),
            ("timestamp", "2026-01-31T13:05:00.250Z", &["2026-01-31 13:05:00,25", "2026-01-31T13:05:00.25"]),
            ("string", "007", &["007"]),
        ];
        for (ty, expected, spellings) in cases {
            for text in *spellings {
                assert_eq!(read(Notation::default(), text, ty).as_deref(), Ok(*expected), "{text}");
            }
        }
    }

    #[test]
    fn what_is_doubtful_is_refused_with_its_cause() {
        for (text, ty, cause) in [
            ("1,234", "float", "decimal_mark"),
            ("1.000", "int", "decimal_mark"),
            ("1.5", "int", "fraction"),
            ("1,2,3", "int", "not of type int"),
            ("--1", "int", "not of type int"),
            ("9223372036854775808", "int", "64 bits"),
            ("1e999", "float", "too large"),
            ("1.005", "decimal(9,2)", "too many digits"),
            ("01/02/2026", "date", "date_order"),
            ("31/01/26", "date", "four digits"),
            ("2026-02-30", "date", "not of type date"),
            ("2026-01-31 10:00", "date", "time of day"),
            ("1769864700", "timestamp", "milliseconds"),
        ] {
            let error = read(Notation::default(), text, ty).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn the_keys_settle_it() {
        let (decimal_mark, date_order) = (Some(DecimalMark::Comma), Some(DateOrder::Dmy));
        let european = Notation { decimal_mark, date_order, doubts_points: true };
        assert_eq!(read(european, "1,234", "float").unwrap(), "1.234");
        assert_eq!(read(european, "1.234", "float").unwrap(), "1234.0");
        assert_eq!(read(european, "01/02/2026", "date").unwrap(), "2026-02-01");
        assert!(read(european, "1.5", "float").is_err());
    }
}
