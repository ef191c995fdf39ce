//! Keys, and the key groups that tie a fields grouping to keyed state.
//!
//! A key is its values' cells, end to end. Its XXH3 hash picks one of [`KEY_GROUPS`] groups, and each
//! task owns a range of groups. Encoding, hash and number are part of the stored format.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Range;

use arrow_array::Array;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::{Batch, Column, ValueRef, Values, cell};

/// The number of key groups, and so the most tasks that a keyed bolt can have.
pub const KEY_GROUPS: usize = 256;

/// Which of `tasks` tasks owns a key group.
#[inline]
pub fn task_of_group(group: usize, tasks: usize) -> usize {
    group * tasks / KEY_GROUPS
}

/// The key groups that one of `tasks` tasks owns.
pub fn groups_of_task(task: usize, tasks: usize) -> Range<usize> {
    (task * KEY_GROUPS).div_ceil(tasks)..((task + 1) * KEY_GROUPS).div_ceil(tasks)
}

/// Appends a value so that equal numbers give equal bytes: a whole number is always an integer.
#[inline(always)]
fn encode(value: ValueRef<'_>, out: &mut Vec<u8>) {
    let canonical = match value {
        ValueRef::Float(number) if number.is_nan() => ValueRef::Float(f64::NAN),
        ValueRef::Float(number) if number.fract() == 0.0 && number.abs() < i64::MAX as f64 => {
            ValueRef::Int(number as i64)
        }
        ValueRef::Decimal(number) => {
            let number = number.normalized();
            number
                .units
                .try_into()
                .ok()
                .filter(|_| number.scale == 0)
                .map_or(ValueRef::Decimal(number), ValueRef::Int)
        }
        other => other,
    };
    cell::encode(canonical, out);
}

/// A borrowed key and its hash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyRef<'a> {
    hash: u64,
    bytes: &'a [u8],
}

impl<'a> KeyRef<'a> {
    /// The key of no fields. It belongs to the first task, where a global grouping sends tuples.
    pub const EMPTY: Self = Self { hash: 0, bytes: &[] };

    /// The key whose [`KeyRef::bytes`] these are.
    #[inline]
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        if bytes.is_empty() { Self::EMPTY } else { Self { hash: xxh3_64(bytes), bytes } }
    }

    /// The encoded values.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The same on every machine and in every version.
    #[inline]
    pub fn hash(self) -> u64 {
        self.hash
    }

    /// The key group. It comes from the middle of the hash, as hash tables use both ends.
    #[inline]
    pub fn group(self) -> usize {
        (self.hash >> 32) as usize % KEY_GROUPS
    }

    /// The values of the key's fields.
    pub fn values(self) -> impl Iterator<Item = ValueRef<'a>> {
        cell::decode_all(self.bytes)
    }
}

impl fmt::Debug for KeyRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.values()).finish()
    }
}

impl Values for KeyRef<'_> {
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        self.values().for_each(take);
    }
}

/// An owned key. Short ones need no allocation.
#[derive(Clone)]
pub struct Key(Storage);

const INLINE: usize = 22;

#[derive(Clone)]
enum Storage {
    Inline(u8, [u8; INLINE]),
    Heap(Box<[u8]>),
}

impl Key {
    /// The key of a tuple whose key fields hold these values.
    pub fn of(values: impl Values) -> Self {
        let mut bytes = Vec::new();
        values.each(&mut |value| encode(value, &mut bytes));
        Self::from_bytes(&bytes)
    }

    /// The key whose [`Key::bytes`] these are.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut inline = [0; INLINE];
        Self(match inline.get_mut(..bytes.len()) {
            Some(start) => {
                start.copy_from_slice(bytes);
                Storage::Inline(bytes.len() as u8, inline)
            }
            None => Storage::Heap(bytes.into()),
        })
    }

    /// The encoded values.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Storage::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Storage::Heap(bytes) => bytes,
        }
    }

    /// Borrows the key, and hashes it.
    #[inline]
    pub fn as_ref(&self) -> KeyRef<'_> {
        KeyRef::from_bytes(self.bytes())
    }

    /// The values of the key's fields.
    pub fn values(&self) -> impl Iterator<Item = ValueRef<'_>> {
        KeyRef { hash: 0, bytes: self.bytes() }.values()
    }
}

impl From<KeyRef<'_>> for Key {
    #[inline]
    fn from(key: KeyRef<'_>) -> Self {
        Self::from_bytes(key.bytes)
    }
}

impl<'a> From<&'a Key> for KeyRef<'a> {
    #[inline]
    fn from(key: &'a Key) -> Self {
        key.as_ref()
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}

impl Eq for Key {}

/// Lets a set of keys be searched by [`KeyRef::bytes`].
impl std::borrow::Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        self.bytes()
    }
}

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.bytes().hash(hasher);
    }
}

/// By bytes: a fixed order, but not that of the values.
impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self.bytes().cmp(other.bytes())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_ref().fmt(f)
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.bytes())
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes: std::borrow::Cow<'de, [u8]> = serde_bytes::deserialize(deserializer)?;
        Ok(Self::from_bytes(&bytes))
    }
}

/// The keys of all tuples in a batch. Reuse one to reuse its buffers.
#[derive(Debug, Default)]
pub struct Keys {
    bytes: Vec<u8>,
    offsets: Vec<usize>,
    hashes: Vec<u64>,
}

#[inline(always)]
fn append<'a>(values: impl Iterator<Item = ValueRef<'a>>, bytes: &mut Vec<u8>, ends: &mut Vec<usize>) {
    for value in values {
        encode(value, bytes);
        ends.push(bytes.len());
    }
}

impl Keys {
    /// Replaces the keys with those that the fields at `positions` give.
    pub fn fill(&mut self, batch: &Batch, positions: &[usize]) {
        let Self { bytes, offsets, hashes } = self;
        bytes.clear();
        offsets.clear();
        offsets.push(0);
        let only = if let [only] = positions { Some(&batch.columns()[*only]) } else { None };
        // The usual keys get loops of their own, in which the type is known.
        match only.filter(|column| column.as_arrow().null_count() == 0) {
            Some(Column::Int(numbers)) => {
                append(numbers.values().iter().map(|&it| ValueRef::Int(it)), bytes, offsets)
            }
            Some(Column::String(texts)) => {
                append((0..texts.len()).map(|row| ValueRef::String(texts.value(row))), bytes, offsets)
            }
            _ => offsets.extend(batch.rows().map(|row| {
                positions.iter().for_each(|&position| encode(row.get(position), bytes));
                bytes.len()
            })),
        }
        // A pass of its own: hashing bytes that were only just written stalls the processor.
        hashes.clear();
        hashes.extend(offsets.windows(2).map(|ends| KeyRef::from_bytes(&bytes[ends[0]..ends[1]]).hash));
    }

    /// The key of a row.
    #[inline]
    pub fn get(&self, row: usize) -> KeyRef<'_> {
        KeyRef { hash: self.hashes[row], bytes: &self.bytes[self.offsets[row]..self.offsets[row + 1]] }
    }

    /// The key group of each row.
    #[inline]
    pub fn groups(&self) -> impl Iterator<Item = usize> {
        self.hashes.iter().map(|&hash| KeyRef { hash, bytes: &[] }.group())
    }

    /// All keys, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = KeyRef<'_>> {
        (0..self.hashes.len()).map(|row| self.get(row))
    }
}
