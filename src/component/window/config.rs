//! A window's definition, and its arithmetic.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::component::Interval;
use crate::tuple::Value;

/// No length exceeds this, and times are clamped to it, so that no sum of a few of them overflows.
const LIMIT: i64 = 1 << 60;

pub(super) fn clamp(time: i64) -> i64 {
    time.clamp(-LIMIT, LIMIT)
}

/// How a key's tuples are cut into windows.
///
/// Settings write it as `{ tumbling = "1m" }`, `{ sliding = "5m", every = "1m" }` or `{ session = "30s" }`;
/// a number in place of a duration counts tuples. The constructors panic on what settings would refuse: a
/// length of zero, a fraction of a millisecond, or `every` above the size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Window(pub(super) Shape);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Time(Grid),
    Count(Grid),
    Session { gap: i64 },
}

/// Windows of `size` that end at `phase`, and every `every` before and after. Their starts and ends cut the
/// axis into panes, each of which lies wholly inside or outside any window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Grid {
    pub size: i64,
    pub every: i64,
    phase: i64,
}

impl Grid {
    pub fn is_tumbling(self) -> bool {
        self.size == self.every
    }

    /// The first end of a window that is beyond `at`.
    pub fn end_after(self, at: i64) -> i64 {
        at - (at - self.phase).rem_euclid(self.every) + self.every
    }

    /// The end of the last window that holds `at`.
    pub fn last_end(self, at: i64) -> i64 {
        self.end_after(at + self.size) - self.every
    }

    pub fn pane(self, at: i64) -> Range<i64> {
        let (next_end, next_start) = (self.end_after(at), self.end_after(at + self.size) - self.size);
        next_end.max(next_start) - self.every..next_end.min(next_start)
    }
}

impl Window {
    /// Back-to-back windows, aligned to the epoch.
    pub fn tumbling(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// Windows of `size`, one starting at each multiple of `every`.
    pub fn sliding(size: Duration, every: Duration) -> Self {
        Self::sliding_by(Length::Time(Interval(size)), Length::Time(Interval(every)))
    }

    /// Runs of tuples that are less than `gap` apart. A session ends `gap` after its last tuple.
    pub fn session(gap: Duration) -> Self {
        Self::valid(Written { session: Some(Length::Time(Interval(gap))), ..Written::default() })
    }

    /// Each `size` tuples of a key.
    pub fn tumbling_count(size: u32) -> Self {
        Self::sliding_count(size, size)
    }

    /// A key's last `size` tuples, after each `every` of them.
    pub fn sliding_count(size: u32, every: u32) -> Self {
        Self::sliding_by(Length::Tuples(size.into()), Length::Tuples(every.into()))
    }

    fn sliding_by(size: Length, every: Length) -> Self {
        Self::valid(Written { sliding: Some(size), every: Some(every), ..Written::default() })
    }

    fn valid(written: Written) -> Self {
        Self::try_from(written).unwrap_or_else(|mistake| panic!("invalid window: {mistake}"))
    }

    /// Whether it counts tuples. No tuple is then ever late.
    pub fn is_count(self) -> bool {
        matches!(self.0, Shape::Count(_))
    }

    /// Whether all tumbling or sliding windows that hold `time` have closed. For a session that depends on
    /// the key, so only [`Windows`](super::Windows) can tell.
    #[inline]
    pub(super) fn is_late(self, time: i64, watermark: i64) -> bool {
        time < watermark && matches!(self.0, Shape::Time(grid) if grid.last_end(clamp(time)) <= watermark)
    }
}

/// As a topology file writes it.
impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Written { tumbling, sliding, every, session } = (*self).into();
        let keys = [("tumbling", tumbling), ("sliding", sliding), ("every", every), ("session", session)];
        let set = keys.into_iter().filter_map(|(key, length)| Some(format!("{key} = {}", length?)));
        write!(f, "{{ {} }}", set.collect::<Vec<_>>().join(", "))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Written {
    tumbling: Option<Length>,
    sliding: Option<Length>,
    every: Option<Length>,
    session: Option<Length>,
}

impl TryFrom<Written> for Window {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let (size, every) = match (written.tumbling, written.sliding, written.every, written.session) {
            (Some(size), None, None, None) => (size, size),
            (None, Some(size), Some(every), None) => (size, every),
            (None, None, None, Some(gap @ Length::Time(_))) => {
                return Ok(Self(Shape::Session { gap: gap.units()? }));
            }
            (None, None, None, Some(Length::Tuples(gap))) => {
                return Err(format!("a session ends after a pause: give it a unit, such as \"{gap}s\""));
            }
            (None, Some(_), None, None) => {
                return Err("a sliding window needs `every`: how far apart its windows start".into());
            }
            (Some(_), None, Some(_), None) | (None, None, Some(_), _) => {
                return Err("`every` belongs to a sliding window: write `sliding`, or remove it".into());
            }
            _ => return Err("a window takes exactly one of `tumbling`, `sliding` and `session`".into()),
        };
        let grid = Grid { size: size.units()?, every: every.units()?, phase: 0 };
        match (size, every) {
            (Length::Time(_), Length::Tuples(_)) | (Length::Tuples(_), Length::Time(_)) => {
                Err("`sliding` and `every` must both be durations, or both numbers of tuples".into())
            }
            _ if grid.every > grid.size => Err(format!(
                "`every` ({every}) is more than `sliding` ({size}), so some tuples would be in no window"
            )),
            (Length::Time(_), _) => Ok(Self(Shape::Time(Grid { phase: grid.size % grid.every, ..grid }))),
            (Length::Tuples(_), _) => Ok(Self(Shape::Count(grid))),
        }
    }
}

impl From<Window> for Written {
    fn from(window: Window) -> Self {
        let length = |units: i64| {
            let time = Length::Time(Interval(Duration::from_millis(units.unsigned_abs())));
            Some(if window.is_count() { Length::Tuples(units) } else { time })
        };
        match window.0 {
            Shape::Session { gap } => Self { session: length(gap), ..Self::default() },
            Shape::Time(grid) | Shape::Count(grid) if grid.is_tumbling() => {
                Self { tumbling: length(grid.size), ..Self::default() }
            }
            Shape::Time(grid) | Shape::Count(grid) => {
                Self { sliding: length(grid.size), every: length(grid.every), ..Self::default() }
            }
        }
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum Length {
    Time(Interval),
    Tuples(i64),
}

impl Length {
    /// In milliseconds or tuples.
    fn units(self) -> Result<i64, String> {
        let units = match self {
            Self::Time(time) if time.0.subsec_nanos() % 1_000_000 != 0 => {
                return Err(format!("event time counts whole milliseconds, which {self} is not"));
            }
            Self::Time(time) => time.millis(),
            Self::Tuples(count) => count,
        };
        match units {
            ..=0 => Err(format!("a window's length must be more than zero, but it is {self}")),
            1..=LIMIT => Ok(units),
            _ => Err(format!("{self} is too long for a window")),
        }
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(time) => write!(f, "\"{}\"", humantime::format_duration(time.0)),
            Self::Tuples(count) => count.fmt(f),
        }
    }
}

impl<'de> Deserialize<'de> for Length {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Value::deserialize(deserializer)?.to_string();
        let count = text.trim().parse().map(Self::Tuples);
        count.or_else(|_| text.parse().map(Self::Time)).map_err(de::Error::custom)
    }
}
