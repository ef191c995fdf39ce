//! The file that holds the log, the vote and the latest snapshot.
//!
//! One thread makes all writes, in the order in which they were asked for, and commits whatever has
//! queued up together. A slow disk therefore delays commits but not heartbeats. After one failure
//! nothing more is written, and Raft stops the node.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::mpsc;
use std::{io, iter, thread};

use bytes::Bytes;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use tokio::sync::oneshot;

const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
const VOTE: &str = "vote";
const PURGED: &str = "purged";
const SNAPSHOT: &str = "snapshot";
/// The file is read once, at the start.
const CACHE_BYTES: usize = 1 << 20;

/// All that the file holds, still encoded.
pub(super) struct Contents {
    pub entries: BTreeMap<u64, Bytes>,
    pub vote: Option<Bytes>,
    pub purged: Option<Bytes>,
    pub snapshot: Option<Bytes>,
}

pub(super) enum Write {
    Append(Vec<(u64, Bytes)>),
    Truncate { from: u64 },
    Purge { through: u64, log_id: Vec<u8> },
    Vote(Vec<u8>),
    Snapshot(Bytes),
}

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

/// The way to the writing thread, which ends with the last clone.
#[derive(Clone)]
pub(super) struct Disk(mpsc::Sender<(Write, Done)>);

impl Disk {
    pub fn open(path: &Path, is_new: bool) -> io::Result<(Self, Contents)> {
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(!is_new);
        let database = if is_new { builder.create(path) } else { builder.open(path) };
        let database = database.map_err(io::Error::other)?;
        if is_new {
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            commit(&database, iter::empty()).map_err(io::Error::other)?;
        }
        let contents = read(&database).map_err(io::Error::other)?;
        let (sender, queue) = mpsc::channel();
        thread::Builder::new().name("raft-log".to_owned()).spawn(move || write_all(&database, &queue))?;
        Ok((Self(sender), contents))
    }

    /// Queues a write. `done` is called once it is durable, or has failed.
    pub fn submit(&self, write: Write, done: impl FnOnce(io::Result<()>) + Send + 'static) {
        if let Err(mpsc::SendError((_, done))) = self.0.send((write, Box::new(done))) {
            done(Err(stopped()));
        }
    }

    /// Queues a write at once. The future resolves when it is durable.
    pub fn write(&self, write: Write) -> impl Future<Output = io::Result<()>> + use<> {
        let (done, outcome) = oneshot::channel();
        self.submit(write, |result| drop(done.send(result)));
        async { outcome.await.map_err(|_| stopped())? }
    }
}

fn stopped() -> io::Error {
    io::Error::other("the log's writer has stopped")
}

fn read(database: &Database) -> Result<Contents, redb::Error> {
    let transaction = database.begin_read()?;
    let records = transaction.open_table(RECORDS)?;
    let record = |key| records.get(key).map(|found| found.map(|bytes| Bytes::copy_from_slice(bytes.value())));
    let mut entries = BTreeMap::new();
    for entry in transaction.open_table(ENTRIES)?.iter()? {
        let (index, bytes) = entry?;
        entries.insert(index.value(), Bytes::copy_from_slice(bytes.value()));
    }
    Ok(Contents { entries, vote: record(VOTE)?, purged: record(PURGED)?, snapshot: record(SNAPSHOT)? })
}

fn write_all(database: &Database, queue: &mpsc::Receiver<(Write, Done)>) {
    let mut outcome = Ok(());
    while let Ok(first) = queue.recv() {
        let (writes, waiting): (Vec<_>, Vec<_>) = iter::once(first).chain(queue.try_iter()).unzip();
        outcome = outcome.and_then(|()| commit(database, writes).map_err(|cause| cause.to_string()));
        for done in waiting {
            done(outcome.clone().map_err(io::Error::other));
        }
    }
}

fn commit(database: &Database, writes: impl IntoIterator<Item = Write>) -> Result<(), redb::Error> {
    let mut transaction = database.begin_write()?;
    // With one phase, damage to the last commit would pass for a crash, and a vote be forgotten.
    transaction.set_two_phase_commit(true);
    {
        let mut entries = transaction.open_table(ENTRIES)?;
        let mut records = transaction.open_table(RECORDS)?;
        for write in writes {
            match write {
                Write::Append(appended) => {
                    for (index, bytes) in appended {
                        entries.insert(index, &*bytes)?;
                    }
                }
                Write::Truncate { from } => entries.retain_in(from.., |_, _| false)?,
                Write::Purge { through, log_id } => {
                    entries.retain_in(..=through, |_, _| false)?;
                    records.insert(PURGED, &*log_id)?;
                }
                Write::Vote(vote) => drop(records.insert(VOTE, &*vote)?),
                Write::Snapshot(snapshot) => drop(records.insert(SNAPSHOT, &*snapshot)?),
            }
        }
    }
    Ok(transaction.commit()?)
}

/// Decodes something that was stored.
pub(super) fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    crate::net::decode(bytes).map_err(io::Error::other)
}
