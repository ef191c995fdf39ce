//! Lets the engine checkpoint [`Windows`] and undo a failed call.
//!
//! All is left to the inner [`State`](crate::component::State) but the undo log. That would clone all of a
//! key's panes for each tuple, so this one records only the panes that a call touches.

use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::panes::{Journal, Panes, Progress};
use super::{Merge, Windowed, Windows};
use crate::component::Managed;
use crate::tuple::{Key, KeyRef};

pub(super) struct UndoLog<A> {
    visits: Vec<Visit>,
    keys: Vec<u8>,
    panes: Vec<(i64, Option<Windowed<A>>)>,
    /// Set for good by the first unguarded write, so that closing a window clones nothing either.
    pub is_off: bool,
    has_written: bool,
}

/// One change to a key: where its parts start in the log's `keys` and `panes`.
struct Visit {
    key: usize,
    panes: usize,
    progress: Progress,
}

impl<A> Default for UndoLog<A> {
    fn default() -> Self {
        Self { visits: Vec::new(), keys: Vec::new(), panes: Vec::new(), is_off: false, has_written: false }
    }
}

impl<A> UndoLog<A> {
    /// Starts the record of a change to `key`.
    #[inline]
    pub fn visit(&mut self, key: KeyRef<'_>, progress: Progress) -> Journal<'_, A> {
        self.has_written = true;
        if self.is_off {
            return None;
        }
        self.visits.push(Visit { key: self.keys.len(), panes: self.panes.len(), progress });
        self.keys.extend_from_slice(key.bytes());
        Some(&mut self.panes)
    }
}

impl<A: Merge + Clone + Serialize + DeserializeOwned + Send> Managed for Windows<A> {
    fn attach(&mut self, groups: Range<usize>, is_timed: bool) {
        self.state.attach(groups, is_timed);
        self.begin();
    }

    #[inline]
    fn begin(&mut self) {
        self.state.begin();
        self.log.visits.clear();
        self.log.keys.clear();
        self.log.panes.clear();
        self.log.has_written = false;
    }

    fn undo(&mut self) -> bool {
        let Self { state, log, .. } = self;
        let is_undone = !(log.is_off && log.has_written);
        // This brings back timers and removed keys.
        state.undo();
        while let Some(visit) = log.visits.pop() {
            let key = KeyRef::from_bytes(&log.keys[visit.key..]);
            let panes = state.entry_unguarded(key, Panes::new);
            log.panes.drain(visit.panes..).rev().for_each(|(slot, before)| panes.restore(slot, before));
            panes.progress = visit.progress;
            if panes.is_spent() {
                state.remove(key);
            }
            log.keys.truncate(visit.key);
        }
        self.begin();
        is_undone
    }

    fn note_hold(&mut self) {
        self.state.note_hold();
    }

    fn has_written_and_held(&self) -> bool {
        self.state.has_written_and_held()
    }

    fn is_changed(&self) -> bool {
        self.state.is_changed()
    }

    fn pop_timer(&mut self, watermark: i64) -> Option<(i64, Key)> {
        self.state.pop_timer(watermark)
    }

    fn save(&mut self, everything: bool, out: &mut Vec<u8>) -> Result<Vec<(usize, Range<usize>)>, String> {
        self.state.save(everything, out)
    }

    fn load(&mut self, group: usize, bytes: &[u8]) -> Result<(), String> {
        self.state.load(group, bytes)
    }

    fn keys(&self) -> Vec<Key> {
        self.state.keys()
    }

    fn pack(&self, key: &Key) -> Option<Vec<u8>> {
        rmp_serde::to_vec_named(&self.open(key)?).ok()
    }
}
