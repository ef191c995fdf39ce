//! A file that one task appends to, at offsets that were fixed beforehand.
//!
//! Appending the same bytes at the same offset again completes them if they were cut short, and otherwise does
//! nothing. Bytes that are already there are never written over. A lock keeps every other writer out.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

const COMPARED_AT_ONCE: usize = 1 << 20;

pub struct Appender {
    file: File,
    /// Pipes and devices have no offsets, and are simply written to.
    is_regular: bool,
    is_locked: bool,
    has_written: bool,
    is_durable: bool,
}

/// Whether `path` is a pipe or a device.
pub fn is_special(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

impl Appender {
    /// Creates the file and its folders if they are missing. One who `takes_over` goes on without the lock: its
    /// holder is a predecessor, who can only write the same bytes at the same offsets.
    pub fn open(path: &Path, is_durable: bool, takes_over: bool) -> io::Result<Self> {
        if is_special(path) {
            let file = File::options().write(true).open(path)?;
            return Ok(Self { file, is_regular: false, is_locked: false, has_written: false, is_durable });
        }
        let path = std::path::absolute(path)?;
        let new_entries = path.ancestors().take_while(|it| !it.exists()).count();
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        let is_locked = match file.try_lock() {
            Err(TryLockError::WouldBlock) if !takes_over => {
                return Err(io::Error::other(
                    "another run is writing it; stop that one, or choose another `path`",
                ));
            }
            Err(TryLockError::Error(error)) => return Err(error),
            locked => locked.is_ok(),
        };
        if is_durable {
            // The file's own entry may be that of a run which was killed before it could sync it.
            path.ancestors()
                .skip(1)
                .take(new_entries.max(1))
                .try_for_each(|dir| File::open(dir)?.sync_all())?;
        }
        Ok(Self { file, is_regular: true, is_locked, has_written: false, is_durable })
    }

    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(if self.is_regular { self.file.metadata()?.len() == 0 } else { !self.has_written })
    }

    /// The offset for the next records, and what must go before them: the header, or a missing newline.
    pub fn end<'h>(&self, header: &'h [u8]) -> io::Result<(u64, &'h [u8])> {
        if self.is_empty()? {
            return Ok((0, header));
        }
        if !self.is_regular {
            return Ok((0, b""));
        }
        let (len, mut last) = (self.file.metadata()?.len(), [0]);
        self.file.read_exact_at(&mut last, len - 1)?;
        if !self.has_written {
            self.check_header(header.trim_ascii_end(), len)?;
        }
        Ok((len, if last == *b"\n" { b"" } else { b"\n" }))
    }

    fn check_header(&self, header: &[u8], len: u64) -> io::Result<()> {
        const BOM: &[u8] = "\u{feff}".as_bytes();
        let mut start = vec![0; len.min((BOM.len() + header.len() + 1) as u64) as usize];
        self.file.read_exact_at(&mut start, 0)?;
        match start.strip_prefix(BOM).unwrap_or(&start).strip_prefix(header) {
            Some([] | [b'\r' | b'\n', ..]) => Ok(()),
            _ if header.is_empty() => Ok(()),
            _ => Err(io::Error::other(format!(
                "it does not start with the header `{}`, so these rows do not belong in it; move it away, choose \
                 another `path`, or set `header = false`",
                String::from_utf8_lossy(header)
            ))),
        }
    }

    /// Makes `bytes` be at `offset`.
    pub fn append(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.has_written = true;
        if !self.is_regular {
            return self.file.write_all(bytes);
        }
        // One who took over gets the lock once its predecessor has gone.
        self.is_locked = self.is_locked || self.file.try_lock().is_ok();
        let len = self.file.metadata()?.len();
        let changed = |how: String| {
            io::Error::other(format!(
                "{how}; put the file back as it was, or start afresh without the saved state"
            ))
        };
        let present = len
            .checked_sub(offset)
            .ok_or_else(|| changed(format!("it had {offset} bytes, and now has {len}")))?;
        let (present, missing) = bytes.split_at(present.min(bytes.len() as u64) as usize);
        let mut found = vec![0; present.len().min(COMPARED_AT_ONCE)];
        for (expected, at) in present.chunks(COMPARED_AT_ONCE).zip((offset..).step_by(COMPARED_AT_ONCE)) {
            self.file.read_exact_at(&mut found[..expected.len()], at)?;
            if found[..expected.len()] != *expected {
                return Err(changed(format!("something else has written to it after byte {offset}")));
            }
        }
        if let Err(error) = self.file.write_all_at(missing, len) {
            // Leave no half record behind. If this fails too, the first error says more.
            _ = self.file.set_len(len);
            return Err(error);
        }
        if self.is_durable { self.file.sync_data() } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append_to(contents: &str, offset: u64, bytes: &str) -> (io::Result<()>, String) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("out");
        fs::write(&path, contents).unwrap();
        let result = Appender::open(&path, true, false).unwrap().append(offset, bytes.as_bytes());
        (result, fs::read_to_string(path).unwrap())
    }

    #[test]
    fn an_append_that_was_cut_short_anywhere_is_completed() {
        let whole = "old\nnew\nnewer\n";
        for cut in 4..=whole.len() {
            let (result, contents) = append_to(&whole[..cut], 4, &whole[4..]);
            assert!(result.is_ok() && contents == whole, "cut at {cut}: {result:?} {contents:?}");
        }
    }

    #[test]
    fn a_file_that_someone_changed_is_left_alone() {
        for (before, cause) in [("old\nother\n", "something else"), ("ol", "now has 2")] {
            let (result, after) = append_to(before, 4, "new\n");
            assert!(result.unwrap_err().to_string().contains(cause));
            assert_eq!(after, before);
        }
    }

    #[test]
    fn a_file_has_one_writer_at_a_time() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a/b/out");
        let _first = Appender::open(&path, true, false).unwrap();
        assert!(
            Appender::open(&path, true, false).is_err_and(|error| error.to_string().contains("another run"))
        );
    }
}
