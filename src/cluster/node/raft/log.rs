//! The Raft log and vote. Compaction keeps the log short, so all of it is also kept in memory, and
//! reads never wait for the disk.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytes::Bytes;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;

use super::Types;
use super::disk::{Contents, Disk, Write, decode};
use crate::net::encode;

/// A message to a follower takes no further entry once it holds this much.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Log {
    disk: Disk,
    memory: Arc<Mutex<Memory>>,
}

struct Memory {
    entries: BTreeMap<u64, Bytes>,
    vote: Option<VoteOf<Types>>,
    purged: Option<LogIdOf<Types>>,
}

impl Log {
    pub fn restore(disk: Disk, contents: Contents) -> io::Result<Self> {
        let vote = contents.vote.as_deref().map(decode).transpose()?;
        let purged = contents.purged.as_deref().map(decode).transpose()?;
        Ok(Self { disk, memory: Arc::new(Mutex::new(Memory { entries: contents.entries, vote, purged })) })
    }

    fn read(&self, range: impl RangeBounds<u64>, budget: usize) -> io::Result<Vec<EntryOf<Types>>> {
        let memory = self.memory.lock();
        let (mut entries, mut spent) = (Vec::new(), 0);
        // Not `BTreeMap::range`, which panics on a range that ends before it starts.
        for (_, bytes) in memory.entries.iter().filter(|(index, _)| range.contains(index)) {
            entries.push(decode(bytes)?);
            spent += bytes.len();
            if spent >= budget {
                break;
            }
        }
        Ok(entries)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(range, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(start..end, BATCH_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.memory.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = self.memory.lock();
        let last = memory.entries.values().next_back().map(|bytes| decode::<EntryOf<Types>>(bytes));
        let last_log_id = last.transpose()?.map(|entry| entry.log_id).or(memory.purged);
        Ok(LogState { last_purged_log_id: memory.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.disk.write(Write::Vote(encode(vote))).await?;
        self.memory.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let encoded = entries.into_iter().map(|entry| (entry.log_id.index, Bytes::from(encode(&entry))));
        let encoded: Vec<_> = encoded.collect();
        self.memory.lock().entries.extend(encoded.iter().cloned());
        self.disk.submit(Write::Append(encoded), |result| callback.io_completed(result));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        self.memory.lock().entries.retain(|index, _| *index < from);
        self.disk.write(Write::Truncate { from }).await
    }

    async fn purge(&mut self, log_id: LogIdOf<Types>) -> io::Result<()> {
        let mut memory = self.memory.lock();
        memory.entries.retain(|index, _| *index > log_id.index);
        memory.purged = Some(log_id);
        // Nothing depends on a purge being durable, and its failure also fails the next write.
        self.disk.submit(Write::Purge { through: log_id.index, log_id: encode(&log_id) }, drop);
        Ok(())
    }
}
