//! Tells whether a file is still the one that a position was saved in, apart from lines added at its end.
//!
//! A small file is hashed whole and a large one in samples, which any change of length shifts. A large file
//! that has been written to without growing is taken as changed.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const SAMPLES: u64 = 256;
const SAMPLE: u64 = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    len: u64,
    modified: (i64, i64),
    digest: u64,
}

impl Stamp {
    pub fn new(file: &File, found: &Metadata) -> io::Result<Self> {
        Ok(Self { len: found.len(), modified: modified(found), digest: digest(file, found.len())? })
    }

    /// The stamp of the file as it is now, or an error that says how it has changed.
    pub fn renew(self, path: &Path, found: &Metadata) -> io::Result<Self> {
        if (self.len, self.modified) == (found.len(), modified(found)) {
            return Ok(self);
        }
        let file = File::open(path)?;
        let change = if found.len() < self.len {
            format!("it was truncated from {} bytes to {}", self.len, found.len())
        } else if digest(&file, self.len)? != self.digest {
            "its contents were changed".to_owned()
        } else if found.len() == self.len && self.len > SAMPLES * SAMPLE {
            "it was written to without growing, so its contents may have changed".to_owned()
        } else if found.len() > self.len && self.len > 0 && !has_line_break_at(&file, self.len)? {
            "its last line had no newline, and has been continued".to_owned()
        } else {
            return Self::new(&file, found);
        };
        Err(io::Error::other(change))
    }
}

fn modified(found: &Metadata) -> (i64, i64) {
    (found.mtime(), found.mtime_nsec())
}

fn digest(file: &File, len: u64) -> io::Result<u64> {
    let (samples, size) = if len <= SAMPLES * SAMPLE { (1, len) } else { (SAMPLES, SAMPLE) };
    let mut sample = vec![0; size as usize];
    (0..samples).try_fold(0, |digest, at| {
        file.read_exact_at(&mut sample, (len - size) * at / (SAMPLES - 1))?;
        Ok(xxh3_64_with_seed(&sample, digest))
    })
}

/// Whether a line ends just before or just after `offset`. Zero bytes are passed over, for UTF-16.
fn has_line_break_at(file: &File, offset: u64) -> io::Result<bool> {
    let mut around = [0; 4];
    file.read_at(&mut around[2 - offset.min(2) as usize..], offset.saturating_sub(2))?;
    let nearest = [around[..2].iter().rfind(|&&it| it != 0), around[2..].iter().find(|&&it| it != 0)];
    Ok(nearest.into_iter().flatten().any(|byte| b"\r\n".contains(byte)))
}
