//! The one publishing mechanism: stage, prepare at a barrier, publish after the commit.
//!
//! At most one parcel is unpublished at a time. A barrier proves that the checkpoint before it was committed, so
//! a commit notice that is late or lost does no harm. Every method can be repeated after it has failed.

use serde_bytes::ByteBuf;

use super::Sender;
use crate::component::{AnySink, Input, ParcelId, Result, Source};
use crate::tuple::Batch;

pub struct Outbox {
    pub sink: Box<dyn AnySink>,
    sources: Vec<Source>,
    /// With the sequence number of the last parcel.
    id: ParcelId,
    staged: Vec<(Sender, Batch)>,
    staged_bytes: usize,
    is_unpublished: bool,
}

impl Outbox {
    pub fn new(sink: Box<dyn AnySink>, sources: Vec<Source>, run: u64, task: usize) -> Self {
        let id = ParcelId { run, task, sequence: 0 };
        Self { sink, sources, id, staged: Vec::new(), staged_bytes: 0, is_unpublished: false }
    }

    /// Publishes a parcel from a checkpoint, which may or may not have been published before.
    pub fn republish(&mut self, id: &ParcelId, parcel: &[u8]) -> Result {
        self.sink.load_parcel(parcel)?;
        self.sink.publish(id)
    }

    /// Returns the bytes that are now staged.
    pub fn stage(&mut self, sender: Sender, batch: &Batch) -> usize {
        // A batch of one small tuple takes far more memory than its values.
        const OVERHEAD_PER_COLUMN: usize = 256;
        self.staged_bytes += batch.size() + OVERHEAD_PER_COLUMN * batch.columns().len();
        self.staged.push((sender, batch.clone()));
        self.staged_bytes
    }

    /// Turns what is staged into the parcel with this sequence number, after publishing the one before.
    pub fn seal(&mut self, sequence: u64) -> Result {
        self.publish(sequence - 1)?;
        if !self.staged.is_empty() {
            let inputs = self.staged.iter().map(|(sender, batch)| Input {
                batch,
                source: &self.sources[sender.input],
                task: sender.task,
                keys: None,
            });
            self.sink.prepare(&inputs.collect::<Vec<_>>())?;
            self.staged.clear();
            (self.staged_bytes, self.id.sequence, self.is_unpublished) = (0, sequence, true);
        }
        Ok(())
    }

    /// The parcel that a checkpoint has to hold.
    pub fn unpublished(&self) -> Result<Option<(ParcelId, ByteBuf)>> {
        self.is_unpublished.then(|| Ok((self.id.clone(), self.sink.save_parcel()?.into()))).transpose()
    }

    /// Publishes the parcel if `committed` covers it, and tells whether it did.
    pub fn publish(&mut self, committed: u64) -> Result<bool> {
        let is_due = self.is_unpublished && self.id.sequence <= committed;
        if is_due {
            self.sink.publish(&self.id)?;
            self.is_unpublished = false;
        }
        Ok(is_due)
    }
}
