//! What a tuple inherits from its anchors: event time, origin and tuple trees.
//!
//! Each is a hidden column, present only where the topology needs it.

use std::sync::Arc;

use arrow_buffer::{ArrowNativeType, ScalarBuffer};
use smallvec::SmallVec;

/// Names a tuple tree. Zero is no tree.
pub type Root = u64;

/// In a list of rows: a tuple that has no anchor.
pub const NO_ROW: u32 = u32::MAX;

/// Where a record came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    /// A file's path, for example.
    pub source: Arc<str>,
    /// A byte offset in a file; elsewhere whatever the source counts by.
    pub position: u64,
}

/// The origins of a batch's tuples, which share a source.
#[derive(Clone, Debug, PartialEq)]
pub struct Origins {
    /// See [`Origin::source`].
    pub source: Arc<str>,
    /// See [`Origin::position`].
    pub positions: ScalarBuffer<u64>,
}

impl Origins {
    const UNKNOWN: u64 = u64::MAX;
}

/// The trees that a batch's tuples belong to.
#[derive(Clone, Debug, PartialEq)]
pub struct Roots {
    /// The roots of all rows, in order.
    pub all: ScalarBuffer<Root>,
    /// Where each row's roots start, and the last one's end. `None` means one root a row.
    pub offsets: Option<ScalarBuffer<u32>>,
}

impl Roots {
    /// Where a row's roots start in `all`; the row after the last gives the end.
    #[inline]
    pub fn start(&self, row: usize) -> usize {
        self.offsets.as_ref().map_or(row, |offsets| offsets[row] as usize)
    }

    /// A row's roots, among which may be zero.
    pub fn of(&self, row: usize) -> &[Root] {
        &self.all[self.start(row)..self.start(row + 1)]
    }

    fn from_lists<'a>(lists: impl Iterator<Item = &'a [Root]>) -> Self {
        let (mut all, mut offsets) = (Vec::new(), vec![0]);
        for list in lists {
            all.extend_from_slice(if list.is_empty() { &[0] } else { list });
            offsets.push(all.len() as u32);
        }
        Self { offsets: (all.len() >= offsets.len()).then(|| offsets.into()), all: all.into() }
    }
}

/// The lineage of one tuple.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ancestry {
    /// Event time in epoch milliseconds.
    pub time: Option<i64>,
    /// Where its record came from.
    pub origin: Option<Origin>,
    /// Its tuple trees.
    pub roots: SmallVec<[Root; 1]>,
}

impl Ancestry {
    /// Adds a further anchor: the latest time, the first origin, and all trees.
    pub fn merge(&mut self, other: &Self) {
        self.time = self.time.max(other.time);
        self.origin = self.origin.take().or_else(|| other.origin.clone());
        self.roots.extend_from_slice(&other.roots);
    }
}

/// The lineage of a batch's tuples.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lineage {
    /// Event times in epoch milliseconds, where a component downstream uses time.
    pub times: Option<ScalarBuffer<i64>>,
    /// Origins, where the spout states them.
    pub origins: Option<Origins>,
    /// Tuple trees, under at-least-once.
    pub roots: Option<Roots>,
}

impl Lineage {
    /// The lineage of one row.
    pub fn ancestry(&self, row: usize) -> Ancestry {
        let origins = self.origins.as_ref().filter(|origins| origins.positions[row] != Origins::UNKNOWN);
        let roots = self.roots.iter().flat_map(|roots| roots.of(row));
        Ancestry {
            time: self.times.as_ref().map(|times| times[row]),
            origin: origins.map(|it| Origin { source: it.source.clone(), position: it.positions[row] }),
            roots: roots.copied().filter(|&root| root != 0).collect(),
        }
    }

    /// Joins single lineages. Only origins from the first one's source are kept.
    pub fn from_ancestries(rows: &[Ancestry]) -> Self {
        let origins = rows.iter().find_map(|row| row.origin.as_ref()).map(|first| {
            let position = |row: &Ancestry| match &row.origin {
                Some(origin) if origin.source == first.source => origin.position,
                _ => Origins::UNKNOWN,
            };
            Origins { source: first.source.clone(), positions: rows.iter().map(position).collect() }
        });
        let is_tracked = rows.iter().any(|row| !row.roots.is_empty());
        Self {
            times: rows.iter().map(|row| row.time).collect::<Option<Vec<_>>>().map(Into::into),
            origins,
            roots: is_tracked.then(|| Roots::from_lists(rows.iter().map(|row| &row.roots[..]))),
        }
    }

    /// The lineage of tuples anchored to `rows`. One with [`NO_ROW`] gets `unanchored_time` and nothing else.
    pub fn take(&self, rows: &[u32], unanchored_time: i64) -> Self {
        let roots = self.roots.as_ref().map(|roots| match roots.offsets {
            None => Roots { all: gather(&roots.all, rows, 0), offsets: None },
            Some(_) => Roots::from_lists(
                rows.iter().map(|&row| if row == NO_ROW { &[] } else { roots.of(row as usize) }),
            ),
        });
        Self {
            times: self.times.as_ref().map(|times| gather(times, rows, unanchored_time)),
            origins: self.origins.as_ref().map(|origins| Origins {
                source: origins.source.clone(),
                positions: gather(&origins.positions, rows, Origins::UNKNOWN),
            }),
            roots,
        }
    }

    pub(super) fn slice(&self, start: usize, len: usize) -> Self {
        Self {
            times: self.times.as_ref().map(|times| times.slice(start, len)),
            origins: (self.origins.as_ref())
                .map(|it| Origins { source: it.source.clone(), positions: it.positions.slice(start, len) }),
            roots: self.roots.as_ref().map(|roots| match roots.offsets {
                None => Roots { all: roots.all.slice(start, len), offsets: None },
                Some(_) => Roots::from_lists((start..start + len).map(|row| roots.of(row))),
            }),
        }
    }

    pub(super) fn size_per_row(&self) -> usize {
        8 * (usize::from(self.times.is_some())
            + usize::from(self.origins.is_some())
            + usize::from(self.roots.is_some()))
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.times.is_some() == other.times.is_some()
            && self.origins.as_ref().map(|it| &it.source) == other.origins.as_ref().map(|it| &it.source)
            && self.roots.is_some() == other.roots.is_some()
            && self.roots.iter().chain(&other.roots).all(|roots| roots.offsets.is_none())
    }

    pub(super) fn concat<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let source = parts.clone().find_map(|part| Some(part.origins.as_ref()?.source.clone()));
        let positions = join(parts.clone().map(|part| Some(&part.origins.as_ref()?.positions)));
        Self {
            times: join(parts.clone().map(|part| part.times.as_ref())),
            origins: source.zip(positions).map(|(source, positions)| Origins { source, positions }),
            roots: join(parts.map(|part| Some(&part.roots.as_ref()?.all)))
                .map(|all| Roots { all, offsets: None }),
        }
    }
}

fn gather<T: ArrowNativeType>(items: &[T], rows: &[u32], missing: T) -> ScalarBuffer<T> {
    rows.iter().map(|&row| items.get(row as usize).copied().unwrap_or(missing)).collect::<Vec<_>>().into()
}

fn join<'a, T: ArrowNativeType>(
    parts: impl Iterator<Item = Option<&'a ScalarBuffer<T>>>,
) -> Option<ScalarBuffer<T>> {
    Some(parts.map(|part| part.map(|items| &items[..])).collect::<Option<Vec<_>>>()?.concat().into())
}
