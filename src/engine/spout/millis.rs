//! Turns the values of `event_time` into epoch milliseconds, and finds those that are in another unit.

use crate::tuple::{Column, ValueRef};

/// Epoch milliseconds for each row, and the rows that have none. `is_first` is set until the spout has had a time.
pub fn to_millis(values: &Column, mut is_first: bool) -> (Vec<i64>, Vec<u32>) {
    const MILLIS_A_DAY: i64 = 86_400_000;
    /// The years 0 to 9999. A time beyond them is in another unit, and would close every window.
    const SANE: std::ops::Range<i64> = -62_167_219_200_000..253_402_300_800_000;
    /// An input that starts here is counting the seconds of this century, not milliseconds in early 1970.
    const SECONDS: std::ops::Range<i64> = 1_000_000_000..4_200_000_000;
    let mut unfit = Vec::new();
    let times = values.values().zip(0..).map(|(value, row)| {
        let time = match value {
            ValueRef::Int(millis) => millis,
            ValueRef::Timestamp(time) => time.millis(),
            ValueRef::Date(day) => i64::from(day.0) * MILLIS_A_DAY,
            ValueRef::Float(millis) if !millis.is_nan() => millis.floor() as i64,
            ValueRef::String(text) => {
                chrono::DateTime::parse_from_rfc3339(text).map_or(i64::MIN, |it| it.timestamp_millis())
            }
            _ => i64::MIN,
        };
        let is_seconds =
            is_first && matches!(value, ValueRef::Int(_) | ValueRef::Float(_)) && SECONDS.contains(&time);
        if is_seconds || !SANE.contains(&time) {
            unfit.push(row);
        } else {
            is_first = false;
        }
        time
    });
    (times.collect(), unfit)
}
