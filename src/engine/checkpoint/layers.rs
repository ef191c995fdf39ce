//! Where each key group's latest copy is.
//!
//! A snapshot adds one blob with the groups that changed. An older blob stays while it holds the latest copy of
//! any group; once too much of what stays is dead, the next snapshot rewrites every group.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::store::BlobId;

const MOST_LAYERS: usize = 16;
const TOLERATED_DEAD_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    pub blob: BlobId,
    pub size: usize,
    /// Each group, and where it starts and ends in the blob.
    pub groups: Vec<(usize, usize, usize)>,
}

/// No group is in two layers, and one that is in none is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layers(Vec<Layer>);

impl Layers {
    pub fn iter(&self) -> impl Iterator<Item = &Layer> {
        self.0.iter()
    }

    pub fn blobs(&self) -> impl Iterator<Item = BlobId> {
        self.iter().map(|layer| layer.blob)
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        self.0.retain_mut(|layer| {
            layer.groups.retain(|&(group, ..)| keep(group));
            !layer.groups.is_empty()
        });
    }

    /// Replaces the `changed` groups with their ranges of a new blob, which is absent if they are all empty.
    pub fn replace(&mut self, changed: &[(usize, Range<usize>)], blob: Option<BlobId>) {
        self.retain(|group| changed.binary_search_by_key(&group, |(changed, _)| *changed).is_err());
        let groups = changed
            .iter()
            .filter(|(_, bytes)| !bytes.is_empty())
            .map(|(group, it)| (*group, it.start, it.end));
        let size = changed.last().map_or(0, |(_, bytes)| bytes.end);
        self.0.extend(blob.map(|blob| Layer { blob, size, groups: groups.collect() }));
    }

    pub fn wants_rewrite(&self) -> bool {
        let stored: usize = self.iter().map(|layer| layer.size).sum();
        let live: usize =
            self.iter().flat_map(|layer| &layer.groups).map(|(_, start, end)| end - start).sum();
        self.0.len() >= MOST_LAYERS || stored > 2 * live + TOLERATED_DEAD_BYTES
    }
}
