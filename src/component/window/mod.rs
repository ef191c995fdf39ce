//! Windows for any bolt: [`Window`] says how tuples are cut up, and [`Windows`] keeps what is open.
//!
//! Tuples are never stored. Each is folded into one accumulator, and a window closes once, when the
//! watermark reaches its end. A key that has nothing open takes no memory.

mod config;
mod managed;
mod panes;
mod stacks;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use config::Window;
use config::{Shape, clamp};
use managed::UndoLog;
use panes::{Journal, Panes};

use super::{LATE_STREAM, Output, Spec, State, Tuple};
use crate::tuple::{Key, KeyRef};

/// An accumulator that can take in another, as sliding windows and sessions need.
///
/// Numbers add up, and lists are appended.
pub trait Merge {
    /// Makes `self` what it would be had it also been given the tuples of `other`. Those are the later
    /// ones, except when a tuple comes behind the watermark.
    fn merge(&mut self, other: &Self);
}

macro_rules! merge_by_adding {
    ($($number:ty)*) => {$(
        impl Merge for $number {
            fn merge(&mut self, other: &Self) {
                *self += other;
            }
        }
    )*};
}
merge_by_adding!(i32 i64 u32 u64 usize f64);

impl<T: Clone> Merge for Vec<T> {
    fn merge(&mut self, other: &Self) {
        self.extend_from_slice(other);
    }
}

/// A window and its accumulator. A count window spans the event times of its tuples.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Windowed<A> {
    /// Its first millisecond.
    pub start: i64,
    /// The first millisecond after it.
    pub end: i64,
    /// What its tuples were folded into.
    pub value: A,
}

impl<A: Merge> Merge for Windowed<A> {
    fn merge(&mut self, other: &Self) {
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        self.value.merge(&other.value);
    }
}

/// What became of a tuple.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "give a late tuple to `out.late`, and emit a window that is filled"]
pub enum Added<A> {
    /// It is in windows that are still open.
    Open,
    /// All of its windows had closed, so it was not folded in: give it to [`Output::late`].
    Late,
    /// It filled this count window.
    Filled(Windowed<A>),
}

/// The open windows of every key, with an accumulator `A` each. It takes the place of a bolt's [`State`], and
/// is serialized as its [`Window`].
///
/// ```
/// use std::time::Duration;
/// use streamd::prelude::*;
///
/// #[derive(Serialize, Deserialize)]
/// struct Traffic(Windows<i64>);
///
/// impl Bolt for Traffic {
///     fn declare(&self, spec: &mut Spec) {
///         self.0.declare(spec.fields(["start", "bytes"]));
///     }
///
///     fn state(&mut self) -> Option<&mut dyn Managed> {
///         Some(&mut self.0)
///     }
///
///     fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
///         let bytes: i64 = tuple.get("bytes")?;
///         if self.0.add(tuple, out, |total| *total += bytes) == Added::Late {
///             out.late(tuple);
///         }
///         Ok(())
///     }
///
///     fn on_timer(&mut self, key: &Key, time: i64, out: &mut Output) -> Result {
///         self.0.close(key, time, out, |window, out| out.emit((window.start, window.value)));
///         Ok(())
///     }
/// }
///
/// let bolt = Traffic(Windows::new(Window::tumbling(Duration::from_secs(60))));
/// ```
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Windows<A> {
    window: Window,
    #[serde(skip)]
    state: State<Panes<A>>,
    #[serde(skip)]
    log: UndoLog<A>,
}

impl<A: Merge + Clone> Windows<A> {
    /// With nothing open.
    pub fn new(window: Window) -> Self {
        Self { window, state: State::default(), log: UndoLog::default() }
    }

    /// How tuples are cut up.
    pub fn window(&self) -> Window {
        self.window
    }

    /// Declares the use of time, the `late` stream, and the window as the state's shape. To say more about
    /// the state, call [`Spec::state_shape`] afterwards.
    pub fn declare(&self, spec: &mut Spec<'_>) {
        spec.uses_time().state_shape(self.window);
        if let Some(fields) = spec.input_fields() {
            spec.typed_stream(LATE_STREAM, fields.clone());
        }
    }

    /// Folds a tuple into its key's windows: `fold` runs once, unless the tuple is late. The one accumulator
    /// that it changes is cloned first, in case the call fails.
    #[inline]
    pub fn add(&mut self, tuple: Tuple<'_>, out: &Output<'_>, fold: impl FnOnce(&mut A)) -> Added<A>
    where
        A: Default,
    {
        self.add_at(tuple.key(), tuple.time(), out.watermark(), A::default, fold)
    }

    /// As [`Windows::add`] without the clone, and with `new` making an empty accumulator. From then on, a call
    /// that fails after it has added or closed is fatal, as with [`State::entry_unguarded`].
    #[inline]
    pub fn add_unguarded(
        &mut self,
        key: KeyRef<'_>,
        time: i64,
        watermark: i64,
        new: impl FnOnce() -> A,
        fold: impl FnOnce(&mut A),
    ) -> Added<A> {
        self.log.is_off = true;
        self.add_at(key, time, watermark, new, fold)
    }

    #[inline]
    fn add_at(
        &mut self,
        key: KeyRef<'_>,
        time: i64,
        watermark: i64,
        new: impl FnOnce() -> A,
        fold: impl FnOnce(&mut A),
    ) -> Added<A> {
        let (time, shape) = (clamp(time), self.window.0);
        let is_late = match shape {
            Shape::Session { gap } if time < watermark => {
                Panes::is_late_for_session(self.state.get(key), gap, time, watermark)
            }
            _ => self.window.is_late(time, watermark),
        };
        if is_late {
            return Added::Late;
        }
        let mut filled = None;
        self.change(key, |panes, journal| match shape {
            Shape::Time(grid) => panes.add_timed(grid, (time, watermark), new, fold, journal),
            Shape::Session { gap } => panes.add_to_session(gap, time, new, fold, journal),
            Shape::Count(grid) => {
                filled = panes.add_counted(grid, time, new, fold, journal);
                None
            }
        });
        filled.map_or(Added::Open, Added::Filled)
    }

    /// Call it from [`Bolt::on_timer`](super::Bolt::on_timer). `emit` is given each window that closes, and
    /// what it emits has the window's last millisecond as its event time.
    pub fn close(
        &mut self,
        key: &Key,
        time: i64,
        out: &mut Output<'_>,
        mut emit: impl FnMut(Windowed<A>, &mut Output<'_>),
    ) {
        self.close_at(key.as_ref(), time, out.watermark(), |window| {
            out.set_time(window.end - 1);
            emit(window, out);
        });
    }

    fn close_at(&mut self, key: KeyRef<'_>, time: i64, watermark: i64, mut emit: impl FnMut(Windowed<A>)) {
        let (shape, mut last_end) = (self.window.0, time);
        let emit = |window: Windowed<A>| {
            last_end = window.end;
            emit(window);
        };
        self.change(key, |panes, journal| panes.close(shape, (time, watermark), emit, journal));
        if last_end > time {
            // The input has ended. This never fires, but a run that resumes on more starts with its watermark there.
            self.state.set_timer(key, last_end);
        }
    }

    /// Call it from [`Bolt::finish`](super::Bolt::finish), for count windows. `emit` is given each key's partly
    /// filled window.
    pub fn finish(&mut self, out: &mut Output<'_>, mut emit: impl FnMut(&Key, Windowed<A>, &mut Output<'_>)) {
        self.finish_with(|key, window| emit(key, window, out));
    }

    fn finish_with(&mut self, mut emit: impl FnMut(&Key, Windowed<A>)) {
        let Shape::Count(grid) = self.window.0 else { return };
        for key in self.state.sorted_keys() {
            self.change(key.as_ref(), |panes, journal| {
                panes.finish_counted(grid, journal).into_iter().for_each(|window| emit(&key, window));
                None
            });
        }
    }

    /// All that the key's open windows hold, merged, for [`Bolt::describe`](super::Bolt::describe).
    pub fn open(&self, key: &Key) -> Option<Windowed<A>> {
        let mut contents = self.state.get(key)?.contents();
        let mut total = contents.next()?.clone();
        contents.for_each(|content| total.merge(content));
        Some(total)
    }

    /// Runs a step of a key's state machine, which returns a timer to set.
    #[inline]
    fn change(
        &mut self,
        key: KeyRef<'_>,
        step: impl FnOnce(&mut Panes<A>, &mut Journal<'_, A>) -> Option<i64>,
    ) {
        let panes = self.state.entry_unguarded(key, Panes::new);
        let mut journal = self.log.visit(key, panes.progress);
        match step(panes, &mut journal) {
            Some(time) => self.state.set_timer(key, time),
            None if panes.is_spent() => self.state.remove(key),
            None => {}
        }
    }
}

impl<A> fmt::Debug for Windows<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Windows").field(&self.window).finish()
    }
}
