//! A store whose latest checkpoint others in the process can read.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{CheckpointStore, Manifest};
use crate::store::BlobId;

/// Wraps a store, and remembers what was last committed to it.
pub struct SharedStore {
    store: Box<dyn CheckpointStore>,
    latest: Mutex<Arc<Manifest>>,
}

impl SharedStore {
    pub(crate) fn new(store: impl CheckpointStore + 'static, latest: Manifest) -> Arc<Self> {
        Arc::new(Self { store: Box::new(store), latest: Mutex::new(latest.into()) })
    }

    /// The last committed checkpoint. Waits for a commit that is under way, which may collect the one before.
    pub fn latest(&self) -> Arc<Manifest> {
        self.latest.lock().clone()
    }
}

impl CheckpointStore for SharedStore {
    fn put(&self, bytes: Bytes) -> Result<BlobId, String> {
        self.store.put(bytes)
    }

    fn get(&self, id: BlobId) -> Result<Bytes, String> {
        self.store.get(id)
    }

    fn commit(&self, manifest: &Manifest) -> Result<(), String> {
        let mut latest = self.latest.lock();
        self.store.commit(manifest).map(|()| *latest = manifest.clone().into())
    }

    fn can_resume(&self) -> bool {
        self.store.can_resume()
    }
}
