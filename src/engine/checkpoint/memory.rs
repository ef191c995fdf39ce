//! A checkpoint store that lasts as long as its process: for a run that is queried, but never resumed.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{CheckpointStore, Manifest};
use crate::store::BlobId;

/// Keeps the latest checkpoint in memory.
#[derive(Debug, Default)]
pub struct MemoryStore(Mutex<HashMap<BlobId, Bytes>>);

impl CheckpointStore for MemoryStore {
    fn put(&self, bytes: Bytes) -> Result<BlobId, String> {
        let id = BlobId::of(&bytes);
        self.0.lock().insert(id, bytes);
        Ok(id)
    }

    fn get(&self, id: BlobId) -> Result<Bytes, String> {
        self.0.lock().get(&id).cloned().ok_or_else(|| format!("the snapshot {id} is no longer kept"))
    }

    fn commit(&self, manifest: &Manifest) -> Result<(), String> {
        let needed: HashSet<_> = manifest.blobs().collect();
        self.0.lock().retain(|id, _| needed.contains(id));
        Ok(())
    }

    fn can_resume(&self) -> bool {
        false
    }
}
