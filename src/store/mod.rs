//! Local storage that survives a crash: content-addressed blobs, atomic files and directory locks.
//!
//! Whatever a call here reports as written has been written, synced, renamed into place and had its
//! directory synced. A reader therefore sees a whole file or none. Everything is private to the user.

mod blobs;
mod files;

use std::io;
use std::path::{Path, PathBuf};

pub use blobs::{BlobId, BlobStore};
pub use files::{DirLock, create_private_dir, write_durably};

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The store holds no such blob.
    #[error("{} is missing", path.display())]
    Missing {
        /// Where the blob would be.
        path: PathBuf,
    },
    /// A blob is not what was stored.
    #[error("{} is damaged: its contents no longer match their checksum", path.display())]
    Damaged {
        /// The blob's file.
        path: PathBuf,
    },
    /// Another process holds the directory's lock.
    #[error("{} is in use by another streamd process; stop that one, or choose another directory", path.display())]
    InUse {
        /// The directory.
        path: PathBuf,
    },
    /// The operating system refused.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// What it was tried on.
        path: PathBuf,
        /// The operating system's answer.
        cause: io::Error,
    },
}

impl StoreError {
    /// For `map_err`: says that `action` (a verb) failed on `path`.
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}
