//! Keyed state and timers.
//!
//! Entries are stored by key group, so that they follow their keys to another task, and a snapshot
//! rewrites only the groups that changed. An undo log lets a failed call leave no trace.

use std::collections::BTreeSet;
use std::ops::Range;
use std::{fmt, mem};

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::tuple::{KEY_GROUPS, Key, KeyRef, Value};

/// A value of type `T` for each key, which is checkpointed and survives restarts.
///
/// Keep it in a field of the bolt and return it from [`Bolt::state`](super::Bolt::state). Where a method
/// wants a key, give it the tuple at hand, or the key of a timer.
///
/// ```
/// use streamd::prelude::*;
///
/// #[derive(Default, Serialize, Deserialize)]
/// struct Count(State<u64>);
///
/// impl Bolt for Count {
///     fn declare(&self, spec: &mut Spec) {
///         spec.fields(["word", "count"]);
///     }
///
///     fn state(&mut self) -> Option<&mut dyn Managed> {
///         Some(&mut self.0)
///     }
///
///     fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
///         let count = self.0.entry(tuple);
///         *count += 1;
///         out.emit((tuple.get::<&str>("word")?, *count));
///         Ok(())
///     }
/// }
/// ```
pub struct State<T> {
    first_group: usize,
    is_timed: bool,
    groups: Vec<Group<T>>,
    timers: BTreeSet<Timer>,
    undo: Vec<Undo<T>>,
    /// The keys of `undo`, end to end, so that logging a write allocates nothing.
    undo_keys: Vec<u8>,
    has_unguarded_writes: bool,
    has_written_and_held: bool,
}

type Timer = (i64, Key);

struct Group<T> {
    entries: HashTable<(Key, T)>,
    is_changed: bool,
}

enum Undo<T> {
    /// Where the key starts in `undo_keys`, and what it had before.
    Value(usize, Option<T>),
    Timer {
        time: i64,
        key: Key,
        existed: bool,
    },
}

impl<T> Group<T> {
    #[inline(always)]
    fn entry(&mut self, key: KeyRef<'_>) -> Entry<'_, (Key, T)> {
        self.is_changed = true;
        self.entries.entry(
            key.hash(),
            |(stored, _)| stored.bytes() == key.bytes(),
            |(stored, _)| stored.as_ref().hash(),
        )
    }

    fn replace(&mut self, key: KeyRef<'_>, value: Option<T>) -> Option<T> {
        match (self.entry(key), value) {
            (Entry::Occupied(mut entry), Some(value)) => Some(mem::replace(&mut entry.get_mut().1, value)),
            (Entry::Occupied(entry), None) => Some(entry.remove().0.1),
            (Entry::Vacant(entry), value) => {
                _ = value.map(|value| entry.insert((key.into(), value)));
                None
            }
        }
    }
}

#[cold]
fn not_owned(is_attached: bool, key: KeyRef<'_>) -> ! {
    assert!(is_attached, "this `State` is not managed: return it from the bolt's `state` method");
    panic!("the key {key:?} belongs to another task: use the key that the input is grouped by")
}

impl<T> State<T> {
    #[inline(always)]
    fn slot(&self, key: KeyRef<'_>) -> usize {
        let slot = key.group().wrapping_sub(self.first_group);
        if slot >= self.groups.len() {
            not_owned(!self.groups.is_empty(), key);
        }
        slot
    }

    /// The key's value.
    #[inline]
    pub fn get<'k>(&self, key: impl Into<KeyRef<'k>>) -> Option<&T> {
        let key = key.into();
        let entries = &self.groups[self.slot(key)].entries;
        entries.find(key.hash(), |(stored, _)| stored.bytes() == key.bytes()).map(|(_, value)| value)
    }

    /// The key's value, to be changed; a new key starts with the default. The old value is cloned in case
    /// the call fails: for a large one, see [`State::entry_unguarded`].
    #[inline]
    pub fn entry<'k>(&mut self, key: impl Into<KeyRef<'k>>) -> &mut T
    where
        T: Clone + Default,
    {
        let key = key.into();
        let (slot, start) = (self.slot(key), self.undo_keys.len());
        self.undo_keys.extend_from_slice(key.bytes());
        let (before, entry) = match self.groups[slot].entry(key) {
            Entry::Occupied(entry) => (Some(entry.get().1.clone()), entry),
            Entry::Vacant(entry) => (None, entry.insert((key.into(), T::default()))),
        };
        self.undo.push(Undo::Value(start, before));
        &mut entry.into_mut().1
    }

    /// As [`State::entry`] without the clone, for a call that can no longer fail. If it fails all the same,
    /// that is fatal, and the topology goes back to its last checkpoint.
    #[inline]
    pub fn entry_unguarded<'k>(&mut self, key: impl Into<KeyRef<'k>>, new: impl FnOnce() -> T) -> &mut T {
        let key = key.into();
        self.has_unguarded_writes = true;
        let slot = self.slot(key);
        &mut self.groups[slot].entry(key).or_insert_with(|| (key.into(), new())).into_mut().1
    }

    /// Sets the key's value.
    pub fn insert<'k>(&mut self, key: impl Into<KeyRef<'k>>, value: T) {
        self.replace(key.into(), Some(value));
    }

    /// Frees the key's value. Its timers stay.
    pub fn remove<'k>(&mut self, key: impl Into<KeyRef<'k>>) {
        self.replace(key.into(), None);
    }

    fn replace(&mut self, key: KeyRef<'_>, value: Option<T>) {
        let slot = self.slot(key);
        self.undo.push(Undo::Value(self.undo_keys.len(), self.groups[slot].replace(key, value)));
        self.undo_keys.extend_from_slice(key.bytes());
    }

    /// This task's keys and values, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Key, &T)> {
        self.groups.iter().flat_map(|group| &group.entries).map(|(key, value)| (key, value))
    }

    /// This task's keys, in an order that is the same in every run.
    pub fn sorted_keys(&self) -> Vec<Key> {
        let mut keys: Vec<_> = self.iter().map(|(key, _)| key.clone()).collect();
        keys.sort_unstable();
        keys
    }

    /// Calls [`Bolt::on_timer`](super::Bolt::on_timer) when the watermark reaches `time`, in epoch milliseconds.
    /// A key has at most one timer for each time. The bolt must declare [`Spec::uses_time`](super::Spec::uses_time).
    pub fn set_timer<'k>(&mut self, key: impl Into<KeyRef<'k>>, time: i64) {
        self.change_timer(key.into(), time, true);
    }

    /// Removes a timer, if it is set.
    pub fn cancel_timer<'k>(&mut self, key: impl Into<KeyRef<'k>>, time: i64) {
        self.change_timer(key.into(), time, false);
    }

    fn change_timer(&mut self, key: KeyRef<'_>, time: i64, is_set: bool) {
        assert!(self.is_timed, "a bolt that sets timers must declare `spec.uses_time()`");
        let slot = self.slot(key);
        let timer = (time, Key::from(key));
        if if is_set { self.timers.insert(timer) } else { self.timers.remove(&timer) } {
            self.groups[slot].is_changed = true;
            self.undo.push(Undo::Timer { time, key: key.into(), existed: !is_set });
        }
    }
}

impl<T> Default for State<T> {
    fn default() -> Self {
        Self {
            first_group: 0,
            is_timed: false,
            groups: Vec::new(),
            timers: BTreeSet::new(),
            undo: Vec::new(),
            undo_keys: Vec::new(),
            has_unguarded_writes: false,
            has_written_and_held: false,
        }
    }
}

impl<T> fmt::Debug for State<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").finish_non_exhaustive()
    }
}

/// As nothing: a bolt is serialized to describe it, and its state is restored from checkpoints.
impl<T> Serialize for State<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_none()
    }
}

impl<'de, T> Deserialize<'de> for State<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::<IgnoredAny>::deserialize(deserializer).map(|_| Self::default())
    }
}

/// The engine's side of a [`State`]. Bolts only name this trait, in [`Bolt::state`](super::Bolt::state).
pub trait Managed: Send {
    /// Gives the task its key groups, empty.
    #[doc(hidden)]
    fn attach(&mut self, groups: Range<usize>, is_timed: bool);

    /// Starts a call: earlier writes can no longer be undone.
    #[doc(hidden)]
    fn begin(&mut self);

    /// Undoes the call's writes; false if some were unguarded.
    #[doc(hidden)]
    fn undo(&mut self) -> bool;

    /// Notes that the call has held its tuple.
    #[doc(hidden)]
    fn note_hold(&mut self);

    /// Whether any call has both written and held its tuple.
    #[doc(hidden)]
    fn has_written_and_held(&self) -> bool;

    #[doc(hidden)]
    fn is_changed(&self) -> bool;

    /// Removes the earliest timer, if the watermark has reached it.
    #[doc(hidden)]
    fn pop_timer(&mut self, watermark: i64) -> Option<(i64, Key)>;

    /// Appends each changed group, or else every group, to `out`, and tells where. An empty one takes no bytes.
    #[doc(hidden)]
    fn save(&mut self, everything: bool, out: &mut Vec<u8>) -> Result<Vec<(usize, Range<usize>)>, String>;

    /// Fills a group from what `save` wrote for it.
    #[doc(hidden)]
    fn load(&mut self, group: usize, bytes: &[u8]) -> Result<(), String>;

    #[doc(hidden)]
    fn keys(&self) -> Vec<Key>;

    /// A key's value, as MessagePack.
    #[doc(hidden)]
    fn pack(&self, key: &Key) -> Option<Vec<u8>>;

    #[doc(hidden)]
    fn to_value(&self, key: &Key) -> Option<Value> {
        rmp_serde::from_slice(&self.pack(key)?).ok()
    }
}

impl<T: Serialize + DeserializeOwned + Send> Managed for State<T> {
    fn attach(&mut self, groups: Range<usize>, is_timed: bool) {
        assert!(groups.end <= KEY_GROUPS, "there are only {KEY_GROUPS} key groups");
        *self = Self { first_group: groups.start, is_timed, ..Self::default() };
        self.groups.resize_with(groups.len(), || Group { entries: HashTable::new(), is_changed: false });
    }

    #[inline(always)]
    fn begin(&mut self) {
        self.undo.clear();
        self.undo_keys.clear();
        self.has_unguarded_writes = false;
    }

    fn undo(&mut self) -> bool {
        while let Some(step) = self.undo.pop() {
            match step {
                Undo::Value(start, before) => {
                    let key = KeyRef::from_bytes(&self.undo_keys[start..]);
                    let slot = self.slot(key);
                    self.groups[slot].replace(key, before);
                    self.undo_keys.truncate(start);
                }
                Undo::Timer { time, key, existed: true } => _ = self.timers.insert((time, key)),
                Undo::Timer { time, key, existed: false } => _ = self.timers.remove(&(time, key)),
            }
        }
        !self.has_unguarded_writes
    }

    fn note_hold(&mut self) {
        self.has_written_and_held |= self.has_unguarded_writes || !self.undo.is_empty();
    }

    fn has_written_and_held(&self) -> bool {
        self.has_written_and_held
    }

    fn is_changed(&self) -> bool {
        self.groups.iter().any(|group| group.is_changed)
    }

    fn pop_timer(&mut self, watermark: i64) -> Option<(i64, Key)> {
        self.timers.first().filter(|(time, _)| *time <= watermark)?;
        let (time, key) = self.timers.pop_first()?;
        let slot = self.slot(key.as_ref());
        self.groups[slot].is_changed = true;
        Some((time, key))
    }

    fn save(&mut self, everything: bool, out: &mut Vec<u8>) -> Result<Vec<(usize, Range<usize>)>, String> {
        let mut timers = vec![Vec::new(); self.groups.len()];
        for timer in &self.timers {
            timers[self.slot(timer.1.as_ref())].push(timer);
        }
        let mut saved = Vec::new();
        for (slot, (group, timers)) in self.groups.iter_mut().zip(timers).enumerate() {
            if !mem::take(&mut group.is_changed) && !everything {
                continue;
            }
            if group.entries.len() < group.entries.capacity() / 4 {
                group.entries.shrink_to_fit(|(key, _)| key.as_ref().hash());
            }
            let start = out.len();
            if !group.entries.is_empty() || !timers.is_empty() {
                // Field names are kept, so that a state type can gain fields that have defaults.
                rmp_serde::encode::write_named(out, &(Entries(&group.entries), timers))
                    .map_err(|it| it.to_string())?;
            }
            saved.push((self.first_group + slot, start..out.len()));
        }
        Ok(saved)
    }

    fn load(&mut self, group: usize, bytes: &[u8]) -> Result<(), String> {
        let (entries, timers): (Vec<(Key, T)>, Vec<Timer>) =
            rmp_serde::from_slice(bytes).map_err(|error| error.to_string())?;
        let table = &mut self.groups[group - self.first_group].entries;
        *table = HashTable::with_capacity(entries.len());
        for entry in entries {
            table.insert_unique(entry.0.as_ref().hash(), entry, |(key, _)| key.as_ref().hash());
        }
        self.timers.extend(timers);
        Ok(())
    }

    fn keys(&self) -> Vec<Key> {
        self.iter().map(|(key, _)| key.clone()).collect()
    }

    fn pack(&self, key: &Key) -> Option<Vec<u8>> {
        rmp_serde::to_vec_named(self.get(key)?).ok()
    }
}

struct Entries<'a, T>(&'a HashTable<(Key, T)>);

impl<T: Serialize> Serialize for Entries<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0)
    }
}
