//! Dates and times as people and programs write them. A time without a zone is UTC.

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::scalar::Hint;
use crate::tuple::{Date, Timestamp, Type, ValueRef};

/// Whether the day or the month comes first in `01/02/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
}

/// Reads a value of type `date`, or else `timestamp`.
pub fn parse(text: &str, ty: Type, order: Option<DateOrder>) -> Result<ValueRef<'static>, Hint> {
    match ty {
        Type::Date => date(text, order).map(ValueRef::Date),
        _ => timestamp(text, order).map(ValueRef::Timestamp),
    }
}

/// The times that one field had lately: records that lie close together tend to share theirs.
#[derive(Debug, Default)]
pub struct Recent(Vec<(String, Option<ValueRef<'static>>)>);

impl Recent {
    const SIZE: usize = 512;

    /// As [`parse`], but without the cause of a failure.
    pub fn parse(&mut self, text: &str, ty: Type, order: Option<DateOrder>) -> Option<ValueRef<'static>> {
        self.0.resize(Self::SIZE, Default::default());
        let (known, value) = &mut self.0[xxh3_64(text.as_bytes()) as usize % Self::SIZE];
        if known != text && text.len() <= 64 {
            text.clone_into(known);
            *value = parse(text, ty, order).ok();
        }
        value.filter(|_| known == text)
    }
}

fn date(text: &str, order: Option<DateOrder>) -> Result<Date, Hint> {
    let (day, rest) = leading_date(text, order)?;
    if time_of_day(rest).ok_or("")?.0 != NaiveTime::MIN {
        return Err(": it has a time of day; use `timestamp`");
    }
    Ok(Date(day.to_epoch_days()))
}

fn timestamp(text: &str, order: Option<DateOrder>) -> Result<Timestamp, Hint> {
    if let Ok(number) = text.parse::<i64>() {
        // As milliseconds, these would fall in early 1970, or thousands of years ahead.
        return match number.unsigned_abs() {
            10_000_000..10_000_000_000 | 10_000_000_000_000.. => {
                Err(": a number must be epoch milliseconds; read other units as `int` and convert them")
            }
            _ => Ok(Timestamp::from_millis(number)),
        };
    }
    // RFC 3339 without its zone is common, and far quicker to read this way than by trying formats.
    let standard = DateTime::parse_from_rfc3339(text)
        .or_else(|_| DateTime::parse_from_rfc3339(&[text, "Z"].concat()))
        .or_else(|_| DateTime::parse_from_rfc2822(text));
    if let Ok(time) = standard {
        return Ok(Timestamp(time.timestamp_micros()));
    }
    let (day, rest) = leading_date(text, order)?;
    let (time, offset) = time_of_day(rest).ok_or("")?;
    Ok(Timestamp(day.and_time(time).and_utc().timestamp_micros() - i64::from(offset) * 1_000_000))
}

/// The date at the start of `text`, and what follows it.
fn leading_date(text: &str, order: Option<DateOrder>) -> Result<(NaiveDate, &str), Hint> {
    const CLEAR: [&str; 9] = [
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%Y年%m月%d日",
        "%d %B %Y",
        "%d-%B-%Y",
        "%d/%B/%Y",
        "%B %d, %Y",
        "%B %d %Y",
        "%A, %B %d, %Y",
    ];
    let read = |format: &str| {
        let found = NaiveDate::parse_and_remainder(text, format).ok();
        found.filter(|(day, _)| day.year() >= 1000 || text.find(['-', '/', '.']) == Some(4))
    };
    if let Some(found) = read("%Y-%m-%d") {
        return Ok(found);
    }
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    if digits == 8 {
        return read("%Y%m%d").ok_or("");
    }
    let day_first = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"].into_iter().find_map(read);
    let month_first = ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"].into_iter().find_map(read);
    match (order, day_first, month_first) {
        (_, None, None) => {
            CLEAR.into_iter().find_map(read).ok_or(": write it as 2026-01-31, with four digits for the year")
        }
        (Some(DateOrder::Dmy), found, _) | (Some(DateOrder::Mdy), _, found) => {
            found.ok_or(": it does not follow `date_order`")
        }
        // Dots go with the day first wherever they are usual.
        (None, Some(one), Some(other)) if one != other && !text[digits..].starts_with('.') => {
            Err(r#": it has two readings; set `date_order = "dmy"` or `date_order = "mdy"`"#)
        }
        (None, Some(found), _) | (None, _, Some(found)) => Ok(found),
    }
}

/// What follows a date: the time, and the zone's offset in seconds.
fn time_of_day(text: &str) -> Option<(NaiveTime, i32)> {
    if text.is_empty() {
        return Some((NaiveTime::MIN, 0));
    }
    let text = text.strip_prefix(['T', 't', ' ', ':', ',', '_'])?.trim_start().replace(',', ".");
    let formats = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M", "%H%M%S%.f"];
    let (time, zone) = formats.iter().find_map(|it| NaiveTime::parse_and_remainder(&text, it).ok())?;
    let zone = zone.trim_start();
    let zone = ["UTC", "GMT", "Z", "z"].iter().find_map(|name| zone.strip_prefix(name)).unwrap_or(zone);
    let mut parsed = Parsed::new();
    if !zone.is_empty() && !parse_and_remainder(&mut parsed, zone, StrftimeItems::new("%#z")).ok()?.is_empty()
    {
        return None;
    }
    Some((time, parsed.offset().unwrap_or(0)))
}
