//! Numbers the keys that a combiner has seen, a batch at a time.
//!
//! A key of one integer or one short string is packed into 128 bits. Each step of the lookup is then a loop
//! of its own with no branch that depends on the data, so that the cache misses of many rows overlap. Frequent
//! keys come early: they get the first slot that they try, and low numbers, which lie close together.

use std::hash::{BuildHasher, Hasher};

use arrow_array::StringArray;
use hashbrown::HashTable;

use crate::tuple::{Batch, Column, Key, Keys, ValueRef, Values};

/// A packed key's top byte is a string's length, up to this, or one of the tags below.
const SHORT: usize = 15;
const INT: u128 = 16 << 120;
/// The rest is a place in `Groups::general`.
const GENERAL: u128 = 17 << 120;
/// Equal to no group's key.
const UNPACKED: u128 = u128::MAX;

const FREE: u32 = u32::MAX;
/// A sparse table has few keys that miss their first slot.
const SLOTS_PER_KEY: usize = 4;

/// The mask of a string's bytes, by its length.
const MASKS: [u128; SHORT + 1] = {
    let (mut masks, mut len) = ([0; SHORT + 1], 0);
    while len <= SHORT {
        masks[len] = (1 << (8 * len)) - 1;
        len += 1;
    }
    masks
};

#[derive(Default)]
pub struct Groups {
    /// Each group's packed key.
    packed: Vec<u128>,
    /// Groups by the hash of their packed keys, with linear probing. Its length is a power of two.
    slots: Vec<u32>,
    hasher: foldhash::fast::RandomState,
    /// The keys that cannot be packed, and their groups.
    general: Vec<(Key, u32)>,
    general_places: HashTable<u32>,
    general_bytes: usize,
    // For the batch at hand.
    row_keys: Vec<u128>,
    missed: Vec<u32>,
    encoded: Keys,
}

impl Groups {
    pub fn len(&self) -> usize {
        self.packed.len()
    }

    /// The bytes of the keys that cannot be packed.
    pub fn size(&self) -> usize {
        self.general_bytes
    }

    pub fn clear(&mut self) {
        // After a burst, a trickle should not pay for wiping a large table.
        self.slots.truncate((self.len() * SLOTS_PER_KEY).next_power_of_two());
        self.slots.fill(FREE);
        self.packed.clear();
        self.general.clear();
        self.general_places.clear();
        self.general_bytes = 0;
    }

    /// Sets `groups` to the group of each row, whose key is its fields at `by`. New keys get the next numbers.
    ///
    /// A key that comes both in a typed and in a mixed column may get two groups. Partial results add up anyway.
    pub fn assign(&mut self, batch: &Batch, by: &[usize], groups: &mut Vec<u32>) {
        groups.clear();
        self.row_keys.clear();
        let only = if let [only] = by { Some(&batch.columns()[*only]) } else { None };
        match only {
            Some(Column::String(texts)) => pack_strings(texts, &mut self.row_keys),
            Some(Column::Int(numbers)) => {
                self.row_keys.extend(numbers.values().iter().map(|&number| INT | u128::from(number as u64)));
            }
            _ => {
                self.encoded.fill(batch, by);
                return groups.extend((0..batch.len()).map(|row| self.general_group(row)));
            }
        }
        if let Some(nulls) = only.and_then(|column| column.as_arrow().nulls()) {
            (!nulls.inner()).set_indices().for_each(|row| self.row_keys[row] = UNPACKED);
        }
        let mut missed = self.try_first_slots(groups);
        missed.retain(|&row| {
            let key = self.row_keys[row as usize];
            if key != UNPACKED {
                groups[row as usize] = self.packed_group(key);
            }
            key == UNPACKED
        });
        if let Some(column) = only.filter(|_| !missed.is_empty()) {
            self.encoded.fill(&Batch::new(vec![column.take(&missed.clone().into())], missed.len()), &[0]);
            missed.iter().enumerate().for_each(|(at, &row)| groups[row as usize] = self.general_group(at));
        }
        self.missed = missed;
    }

    /// Gives each row the group in its key's first slot, and returns the rows for which that is wrong.
    fn try_first_slots(&mut self, groups: &mut Vec<u32>) -> Vec<u32> {
        self.make_room();
        let (slots, packed, hasher) = (&self.slots[..], &self.packed[..], self.hasher.clone());
        groups.extend(self.row_keys.iter().map(|&key| slots[hash(&hasher, key) & (slots.len() - 1)]));
        let (mut missed, mut count) = (std::mem::take(&mut self.missed), 0);
        missed.resize(groups.len(), 0);
        for (row, (&group, key)) in groups.iter().zip(&self.row_keys).enumerate() {
            missed[count] = row as u32;
            count += usize::from(packed.get(group as usize) != Some(key));
        }
        missed.truncate(count);
        missed
    }

    /// The slot that holds the key, or else the free one where it belongs.
    #[inline]
    fn probe(&self, key: u128) -> usize {
        let mask = self.slots.len() - 1;
        let mut at = hash(&self.hasher, key) & mask;
        while self.slots[at] != FREE && self.packed[self.slots[at] as usize] != key {
            at = (at + 1) & mask;
        }
        at
    }

    #[inline]
    fn packed_group(&mut self, key: u128) -> u32 {
        self.make_room();
        let at = self.probe(key);
        if self.slots[at] == FREE {
            self.slots[at] = self.packed.len() as u32;
            self.packed.push(key);
        }
        self.slots[at]
    }

    #[inline]
    fn make_room(&mut self) {
        if self.len() * SLOTS_PER_KEY >= self.slots.len() {
            self.grow();
        }
    }

    #[cold]
    fn grow(&mut self) {
        self.slots = vec![FREE; (self.len() * SLOTS_PER_KEY + 1).next_power_of_two().max(1024)];
        for group in (0..self.len()).filter(|&group| self.packed[group] < GENERAL) {
            let at = self.probe(self.packed[group]);
            self.slots[at] = group as u32;
        }
    }

    /// The group of one of the `encoded` keys.
    #[inline]
    fn general_group(&mut self, row: usize) -> u32 {
        let Self { general, general_places, general_bytes, packed, .. } = self;
        let key = self.encoded.get(row);
        let is_it = |&place: &u32| general[place as usize].0.bytes() == key.bytes();
        let place = general_places.entry(key.hash(), is_it, |&it| general[it as usize].0.as_ref().hash());
        let place = place.or_insert_with(|| {
            general.push((key.into(), packed.len() as u32));
            packed.push(GENERAL | (general.len() - 1) as u128);
            *general_bytes += key.bytes().len();
            general.len() as u32 - 1
        });
        general[*place.get() as usize].1
    }

    /// The values of a group's key.
    pub fn key(&self, group: usize) -> impl Values {
        GroupKey(self, self.packed[group])
    }
}

struct GroupKey<'a>(&'a Groups, u128);

impl Values for GroupKey<'_> {
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        let Self(groups, key) = *self;
        match key {
            GENERAL.. => groups.general[key as usize].0.values().for_each(take),
            INT.. => take(ValueRef::Int(key as i64)),
            _ => {
                let bytes = &key.to_le_bytes()[..(key >> 120) as usize];
                take(ValueRef::String(str::from_utf8(bytes).expect("a whole string was packed")));
            }
        }
    }
}

#[inline(always)]
fn hash(hasher: &impl BuildHasher, key: u128) -> usize {
    let mut hasher = hasher.build_hasher();
    hasher.write_u128(key);
    hasher.finish() as usize
}

fn pack_strings(texts: &StringArray, keys: &mut Vec<u128>) {
    let (bytes, offsets) = (texts.value_data(), texts.value_offsets());
    keys.extend(offsets.iter().zip(&offsets[1..]).map(|(&start, &end)| {
        let (start, len) = (start as u32 as usize, (end - start) as usize);
        match bytes.get(start..start + 16).and_then(|it| it.first_chunk()) {
            _ if len > SHORT => UNPACKED,
            // Reading past the string's end and masking is much quicker than a copy of its length.
            Some(&chunk) => u128::from_le_bytes(chunk) & MASKS[len] | (len as u128) << 120,
            None => {
                bytes[start..start + len].iter().rfold(0, |key, &byte| key << 8 | u128::from(byte))
                    | (len as u128) << 120
            }
        }
    }));
}
