//! Immutable blobs, each in a file named by its BLAKE3 hash.
//!
//! The name is the checksum, so a damaged blob is never handed out. A blob's age is the time since
//! it was last put: storing the same bytes again protects them from collection as if they were new.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use bytes::Bytes;
use parking_lot::RwLock;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::files::{UNFINISHED_PREFIX, sync_dir};
use super::{StoreError, create_private_dir, write_durably};

/// A file that has been unfinished for this long has lost its writer.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// The hash of a blob's contents. Shown, and serialized for people, in hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlobId([u8; 32]);

impl BlobId {
    /// The id that `bytes` are stored under.
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

impl fmt::Display for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BlobId({self:.12})")
    }
}

impl FromStr for BlobId {
    type Err = blake3::HexError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        blake3::Hash::from_hex(hex).map(|hash| Self(hash.into()))
    }
}

impl Serialize for BlobId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_bytes(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for BlobId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            serde_bytes::deserialize(deserializer).map(Self)
        }
    }
}

/// A directory of blobs. Clones share it, and may be used from any thread.
#[derive(Clone, Debug)]
pub struct BlobStore {
    dir: Arc<Path>,
    /// Keeps a put from renewing a blob between the collector's look at its age and the removal.
    removal: Arc<RwLock<()>>,
}

impl BlobStore {
    /// Opens the store in `dir`, which is created if need be.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, StoreError> {
        create_private_dir(dir.as_ref())?;
        Ok(Self { dir: dir.as_ref().into(), removal: Arc::default() })
    }

    /// Stores `bytes` durably, in place of any damaged copy.
    pub fn put(&self, bytes: &[u8]) -> Result<BlobId, StoreError> {
        let id = BlobId::of(bytes);
        if self.renew(id).is_err() {
            let _no_removal = self.removal.read();
            write_durably(&self.path(id), bytes)?;
        }
        Ok(id)
    }

    /// Does what putting the blob again would do, if the store has a good copy of it.
    pub fn renew(&self, id: BlobId) -> Result<(), StoreError> {
        let _no_removal = self.removal.read();
        self.verify(id)?;
        let path = self.path(id);
        let touched = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        touched.map_err(StoreError::io("touch", &path))?;
        // Whoever renamed the file into place may not have lived to sync the directory.
        sync_dir(&self.dir)
    }

    /// Reads a blob, and checks it against its id.
    pub fn get(&self, id: BlobId) -> Result<Bytes, StoreError> {
        self.read_checked(id, |path| fs::read(path).map(|bytes| (BlobId::of(&bytes), bytes.into())))
    }

    /// Checks a blob against its id, without holding it in memory.
    pub fn verify(&self, id: BlobId) -> Result<(), StoreError> {
        self.read_checked(id, |path| {
            let hash = blake3::Hasher::new().update_reader(File::open(path)?)?.finalize();
            Ok((BlobId(hash.into()), ()))
        })
    }

    /// Lets a blob be run where it lies, and returns its file.
    pub fn make_executable(&self, id: BlobId) -> Result<PathBuf, StoreError> {
        let path = self.path(id);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700))
            .map_err(StoreError::io("run", &path))?;
        Ok(path)
    }

    /// Whether there is a file for this blob. It may be damaged.
    pub fn contains(&self, id: BlobId) -> bool {
        self.path(id).is_file()
    }

    /// The blobs that have a file, in no particular order.
    pub fn list(&self) -> Result<Vec<BlobId>, StoreError> {
        Ok(self.file_names()?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Removes the blobs that `keep` refuses and that were last put at least `older_than` ago, and
    /// what crashed writers left behind. Returns how many files went.
    pub fn retain(&self, keep: impl Fn(BlobId) -> bool, older_than: Duration) -> Result<usize, StoreError> {
        let mut removed = 0;
        for name in self.file_names()? {
            let least_age = match name.parse() {
                Ok(id) if !keep(id) => older_than,
                Err(_) if name.starts_with(UNFINISHED_PREFIX) => ABANDONED_AFTER,
                _ => continue,
            };
            let path = self.dir.join(name);
            match self.remove_if_older(&path, least_age) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                outcome => removed += usize::from(outcome.map_err(StoreError::io("remove", &path))?),
            }
        }
        Ok(removed)
    }

    fn remove_if_older(&self, path: &Path, least_age: Duration) -> io::Result<bool> {
        let _no_puts = self.removal.write();
        let old = fs::metadata(path)?.modified()?.elapsed().unwrap_or_default() >= least_age;
        if old {
            fs::remove_file(path)?;
        }
        Ok(old)
    }

    fn read_checked<T>(
        &self,
        id: BlobId,
        read: impl FnOnce(&Path) -> io::Result<(BlobId, T)>,
    ) -> Result<T, StoreError> {
        let path = self.path(id);
        match read(&path) {
            Ok((found, contents)) if found == id => Ok(contents),
            Ok(_) => Err(StoreError::Damaged { path }),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Err(StoreError::Missing { path }),
            Err(cause) => Err(StoreError::io("read", &path)(cause)),
        }
    }

    fn file_names(&self) -> Result<Vec<String>, StoreError> {
        fs::read_dir(&self.dir)
            .and_then(|entries| {
                entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
            })
            .map_err(StoreError::io("list", &self.dir))
    }

    fn path(&self, id: BlobId) -> PathBuf {
        self.dir.join(id.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn store() -> (tempfile::TempDir, BlobStore) {
        let dir = tempfile::tempdir().unwrap();
        let store = BlobStore::open(&dir).unwrap();
        (dir, store)
    }

    fn backdate(path: &Path) {
        File::open(path).unwrap().set_modified(SystemTime::now() - 2 * HOUR).unwrap();
    }

    #[test]
    fn damage_is_noticed_and_a_put_repairs_it() {
        let (_dir, store) = store();
        assert!(matches!(store.get(BlobId::of(b"text")), Err(StoreError::Missing { .. })));
        let id = store.put(b"text").unwrap();
        fs::write(store.path(id), b"test").unwrap();
        assert!(matches!(store.get(id), Err(StoreError::Damaged { .. })));
        store.put(b"text").unwrap();
        assert_eq!(store.get(id).unwrap(), &b"text"[..]);
    }

    #[test]
    fn only_old_unwanted_blobs_and_abandoned_files_are_collected() {
        let (dir, store) = store();
        let [wanted, unwanted, renewed] = [b"a", b"b", b"c"].map(|bytes| store.put(bytes).unwrap());
        let abandoned = dir.path().join(format!("{UNFINISHED_PREFIX}x"));
        fs::write(&abandoned, b"half").unwrap();
        for path in [store.path(wanted), store.path(unwanted), store.path(renewed), abandoned] {
            backdate(&path);
        }
        store.put(b"c").unwrap();
        assert_eq!(store.retain(|id| id == wanted, HOUR).unwrap(), 2);
        assert!(store.contains(wanted) && store.contains(renewed));
        assert_eq!(store.list().unwrap().len(), 2);
    }

    #[test]
    fn ids_survive_both_kinds_of_serializer() {
        let id = BlobId::of(b"text");
        assert_eq!(serde_json::from_str::<BlobId>(&format!("\"{id}\"")).unwrap(), id);
        assert_eq!(serde_json::to_value(id).unwrap(), id.to_string());
        assert_eq!(rmp_serde::from_slice::<BlobId>(&rmp_serde::to_vec(&id).unwrap()).unwrap(), id);
    }
}
