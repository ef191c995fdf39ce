//! One key's open windows, as a pure state machine: tuples and times in, closed windows and timers out.
//!
//! A tuple is folded into one pane, and a window is a run of panes. A session is a single pane that grows.
//! Count windows are time windows over the tuples' ordinal numbers.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::config::{Grid, Shape};
use super::stacks::Stacks;
use super::{Merge, Windowed};

const NO_TIMER: i64 = i64::MAX;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pane<A> {
    /// Where it starts: a time or, for count windows, an ordinal number.
    pub slot: i64,
    pub content: Windowed<A>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Windows that end here or earlier are closed. For count windows it is the number of tuples.
    mark: i64,
    /// The earliest timer that is set.
    timer: i64,
}

/// What each changed slot held before, oldest first. `None` keeps no record.
pub(super) type Journal<'a, A> = Option<&'a mut Vec<(i64, Option<Windowed<A>>)>>;

#[derive(Serialize, Deserialize)]
pub(super) struct Panes<A> {
    /// By slot.
    panes: VecDeque<Pane<A>>,
    pub progress: Progress,
    #[serde(skip, default = "Option::default")]
    stacks: Option<Box<Stacks<A>>>,
}

impl<A: Merge + Clone> Panes<A> {
    pub fn new() -> Self {
        let progress = Progress { mark: i64::MIN, timer: NO_TIMER };
        Self { panes: VecDeque::with_capacity(1), progress, stacks: None }
    }

    /// Whether nothing here can matter any more.
    pub fn is_spent(&self) -> bool {
        self.panes.is_empty() && self.progress.timer == NO_TIMER
    }

    pub fn contents(&self) -> impl Iterator<Item = &Windowed<A>> {
        self.panes.iter().map(|pane| &pane.content)
    }

    /// How many panes start at or before `at`.
    #[inline]
    fn count_through(&self, at: i64) -> usize {
        match self.panes.back() {
            Some(last) if last.slot > at => self.panes.partition_point(|pane| pane.slot <= at),
            _ => self.panes.len(),
        }
    }

    /// The pane whose span holds `time`.
    #[inline]
    fn holding(&self, time: i64) -> Option<usize> {
        self.count_through(time).checked_sub(1).filter(|&at| time < self.panes[at].content.end)
    }

    #[inline]
    fn edit(&mut self, at: usize, journal: &mut Journal<'_, A>) -> &mut Windowed<A> {
        let pane = &mut self.panes[at];
        journal.iter_mut().for_each(|journal| journal.push((pane.slot, Some(pane.content.clone()))));
        &mut pane.content
    }

    fn insert(&mut self, slot: i64, content: Windowed<A>, journal: &mut Journal<'_, A>) {
        journal.iter_mut().for_each(|journal| journal.push((slot, None)));
        self.panes.insert(self.count_through(slot), Pane { slot, content });
    }

    fn remove(&mut self, at: usize, journal: &mut Journal<'_, A>) -> Windowed<A> {
        self.edit(at, journal);
        self.panes.remove(at).expect("it was just edited").content
    }

    /// Takes back one entry of a journal.
    pub fn restore(&mut self, slot: i64, before: Option<Windowed<A>>) {
        self.stacks = None;
        if let Ok(at) = self.panes.binary_search_by_key(&slot, |pane| pane.slot) {
            self.panes.remove(at);
        }
        if let Some(content) = before {
            self.insert(slot, content, &mut None);
        }
    }

    /// The timer to set, unless an earlier one will do.
    fn arm(&mut self, due: i64) -> Option<i64> {
        (due < self.progress.timer).then(|| {
            self.progress.timer = due;
            due
        })
    }

    /// Adds a tuple that is not late to tumbling or sliding windows. Returns a timer to set.
    #[inline]
    pub fn add_timed(
        &mut self,
        grid: Grid,
        (time, watermark): (i64, i64),
        new: impl FnOnce() -> A,
        fold: impl FnOnce(&mut A),
        journal: &mut Journal<'_, A>,
    ) -> Option<i64> {
        let holding = self.holding(time);
        let summed = self.stacks.as_mut().filter(|stacks| stacks.covers(time));
        if let (Some(at), None) = (holding, &summed) {
            fold(&mut self.edit(at, journal).value);
            return None;
        }
        let pane = grid.pane(time);
        let mut content = Windowed { start: pane.start, end: pane.end, value: new() };
        fold(&mut content.value);
        summed.into_iter().for_each(|stacks| stacks.amend(pane.start, &content));
        if let Some(at) = holding {
            self.edit(at, journal).merge(&content);
            return None;
        }
        self.insert(pane.start, content, journal);
        if grid.is_tumbling() {
            // A timer each, so that the end of input too closes the windows of all keys in time order.
            return Some(pane.end);
        }
        // Windows that closed while they were empty stay closed.
        self.progress.mark = self.progress.mark.max(watermark.min(self.progress.timer - 1));
        self.arm(self.next_end(grid)?)
    }

    /// Whether a tuple would belong to a session that has closed, or open one that is already over.
    pub fn is_late_for_session(this: Option<&Self>, gap: i64, time: i64, watermark: i64) -> bool {
        let is_over = time + gap <= watermark;
        this.map_or(is_over, |this| this.holding(time).is_none() && (is_over || time < this.progress.mark))
    }

    /// Adds a tuple that is not late to its session. Returns a timer to set.
    #[inline]
    pub fn add_to_session(
        &mut self,
        gap: i64,
        time: i64,
        new: impl FnOnce() -> A,
        fold: impl FnOnce(&mut A),
        journal: &mut Journal<'_, A>,
    ) -> Option<i64> {
        let end = time + gap;
        let at = self.holding(time).unwrap_or_else(|| {
            self.insert(time, Windowed { start: time, end, value: new() }, journal);
            self.count_through(time) - 1
        });
        let reaches_next = self.panes.get(at + 1).is_some_and(|next| next.slot < end);
        let next = reaches_next.then(|| self.remove(at + 1, journal));
        let session = self.edit(at, journal);
        session.end = session.end.max(end);
        fold(&mut session.value);
        next.iter().for_each(|next| session.merge(next));
        // A session that grows keeps its timer, which sets the next when it fires.
        self.arm(self.panes[0].content.end)
    }

    /// Adds a tuple to count windows. Returns the window that it fills.
    #[inline]
    pub fn add_counted(
        &mut self,
        grid: Grid,
        time: i64,
        new: impl FnOnce() -> A,
        fold: impl FnOnce(&mut A),
        journal: &mut Journal<'_, A>,
    ) -> Option<Windowed<A>> {
        let ordinal = self.progress.mark.max(0);
        if grid.pane(ordinal).start == ordinal {
            self.insert(ordinal, Windowed { start: time, end: time + 1, value: new() }, journal);
        }
        let content = self.edit(self.panes.len() - 1, journal);
        (content.start, content.end) = (content.start.min(time), content.end.max(time + 1));
        fold(&mut content.value);
        self.progress.mark = ordinal + 1;
        (self.progress.mark % grid.every == 0).then(|| self.take_window(grid, ordinal + 1, journal))
    }

    /// Ends count windows. Returns the one being filled, if it has tuples that no window has shown yet.
    pub fn finish_counted(&mut self, grid: Grid, journal: &mut Journal<'_, A>) -> Option<Windowed<A>> {
        let count = self.progress.mark;
        let last = (count % grid.every != 0).then(|| self.take_window(grid, grid.end_after(count), journal));
        self.drop_before(i64::MAX, journal);
        last
    }

    fn next_end(&self, grid: Grid) -> Option<i64> {
        Some(grid.end_after(self.panes.front()?.slot.max(self.progress.mark)))
    }

    /// Totals the earliest window, which ends at `end`, and frees the panes that no later one holds.
    fn take_window(&mut self, grid: Grid, end: i64, journal: &mut Journal<'_, A>) -> Windowed<A> {
        if grid.is_tumbling() {
            return self.remove(0, journal);
        }
        let total = self.stacks.get_or_insert_default().total(&self.panes, end);
        self.drop_before(end + grid.every - grid.size, journal);
        total
    }

    fn drop_before(&mut self, slot: i64, journal: &mut Journal<'_, A>) {
        while self.panes.front().is_some_and(|pane| pane.slot < slot) {
            self.remove(0, journal);
        }
    }

    /// Handles the timer at `time`: gives `emit` the windows that close, in order. Returns a timer to set.
    pub fn close(
        &mut self,
        shape: Shape,
        (time, watermark): (i64, i64),
        mut emit: impl FnMut(Windowed<A>),
        journal: &mut Journal<'_, A>,
    ) -> Option<i64> {
        // No timer can be set at the end of input, so what has none of its own must close now.
        let has_own_timer = matches!(shape, Shape::Time(grid) if grid.is_tumbling());
        let until = if watermark == i64::MAX && !has_own_timer { watermark } else { time };
        if self.progress.timer <= until {
            self.progress.timer = NO_TIMER;
        }
        let due = match shape {
            Shape::Count(_) => None,
            Shape::Time(grid) => {
                while let Some(end) = self.next_end(grid).filter(|&end| end <= until) {
                    let value = self.take_window(grid, end, journal).value;
                    self.progress.mark = end;
                    emit(Windowed { start: end - grid.size, end, value });
                }
                self.next_end(grid).filter(|_| !has_own_timer)
            }
            Shape::Session { gap } => {
                while self.panes.front().is_some_and(|pane| pane.content.end <= until) {
                    let session = self.remove(0, journal);
                    self.progress.mark = session.end;
                    emit(session);
                }
                // The mark is kept for as long as a straggler could open a session that overlaps the last.
                let forget = Some(self.progress.mark + gap).filter(|&forget| forget > watermark);
                self.panes.front().map(|pane| pane.content.end).or(forget)
            }
        };
        self.arm(due?)
    }
}
