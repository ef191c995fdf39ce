//! The checkpoint store of `streamd run`: a manifest file and a folder of blobs, under a lock.
//!
//! The manifest is written before the folder is made, so a folder without one is damage, not a fresh start.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use bytes::Bytes;

use super::{CheckpointStore, Manifest};
use crate::store::{BlobId, BlobStore, DirLock, StoreError, create_private_dir, write_durably};

/// Followed by the BLAKE3 hash of the rest, which is the manifest as MessagePack.
const MAGIC: &[u8] = b"streamd checkpoint 1\n";

pub struct StateDir {
    manifest: PathBuf,
    blobs: BlobStore,
    _lock: DirLock,
}

fn text(error: StoreError) -> String {
    error.to_string()
}

impl StateDir {
    /// Opens or makes the directory, and reads its checkpoint.
    pub fn open(dir: &Path, topology: &str) -> Result<(Self, Manifest), String> {
        create_private_dir(dir).map_err(text)?;
        let lock = DirLock::acquire(dir).map_err(text)?;
        let (path, blobs) = (dir.join("checkpoint"), dir.join("blobs"));
        let manifest = match fs::read(&path) {
            Ok(bytes) => decode(&bytes).map_err(|cause| format!("{} {cause}", path.display()))?,
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(text(StoreError::io("read", &path)(error)));
            }
            Err(_) if blobs.exists() => {
                return Err(format!(
                    "{} is missing; restore it, or delete the state directory to start afresh",
                    path.display()
                ));
            }
            Err(_) => {
                let fresh = Manifest::fresh(topology);
                write_durably(&path, &encode(&fresh)).map_err(text)?;
                fresh
            }
        };
        if manifest.topology != topology {
            return Err(format!(
                "{} holds the state of the topology `{}`, not `{topology}`; choose another state directory",
                dir.display(),
                manifest.topology
            ));
        }
        Ok((Self { manifest: path, blobs: BlobStore::open(blobs).map_err(text)?, _lock: lock }, manifest))
    }
}

fn encode(manifest: &Manifest) -> Vec<u8> {
    let body = rmp_serde::to_vec_named(manifest).expect("a manifest is plain data");
    [MAGIC, blake3::hash(&body).as_bytes(), &body].concat()
}

fn decode(bytes: &[u8]) -> Result<Manifest, String> {
    let parts = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk::<32>);
    let (hash, body) = parts.ok_or("is damaged, or was written by a later streamd")?;
    if blake3::hash(body) != *hash {
        return Err("is damaged: its contents no longer match their checksum".to_owned());
    }
    rmp_serde::from_slice(body).map_err(|error| format!("cannot be read: {error}"))
}

impl CheckpointStore for StateDir {
    fn put(&self, bytes: Bytes) -> Result<BlobId, String> {
        self.blobs.put(&bytes).map_err(text)
    }

    fn get(&self, id: BlobId) -> Result<Bytes, String> {
        self.blobs.get(id).map_err(text)
    }

    fn commit(&self, manifest: &Manifest) -> Result<(), String> {
        write_durably(&self.manifest, &encode(manifest)).map_err(text)?;
        // No other checkpoint is under way, so whatever this one does not name is dead.
        let needed: HashSet<_> = manifest.blobs().collect();
        self.blobs.retain(|blob| needed.contains(&blob), Duration::ZERO).map(drop).map_err(text)
    }
}
