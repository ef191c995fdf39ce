//! Durations and sizes as people write them in settings.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::tuple::Value;

/// A duration written as `"200ms"`, `"1.5h"` or `"1 min 30 s"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval(pub Duration);

impl Interval {
    /// In the unit of event time.
    pub fn millis(self) -> i64 {
        self.0.as_millis().try_into().unwrap_or(i64::MAX)
    }
}

impl std::str::FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A lone `M` is left alone: it means months, and `m` minutes.
        let has_months = text.trim_end().ends_with('M');
        humantime::parse_duration(&if has_months { text.to_owned() } else { text.to_lowercase() })
            .map(Self)
            .map_err(|_| {
                format!(
                    "`{text}` is not a duration; write it with a unit, such as \"200ms\", \"5s\" or \"1h\""
                )
            })
    }
}

impl Serialize for Interval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}

impl<'de> Deserialize<'de> for Interval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer)?.to_string().parse().map_err(de::Error::custom)
    }
}

/// A number of bytes, written as `4096`, `"64 MB"` or `"1GiB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size(pub u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Value::deserialize(deserializer)?.to_string();
        let size: bytesize::ByteSize = (text.trim().parse()).map_err(|_| {
            de::Error::custom(format!("`{text}` is not a size, such as \"64MB\" or \"1GiB\""))
        })?;
        Ok(Self(size.as_u64()))
    }
}
