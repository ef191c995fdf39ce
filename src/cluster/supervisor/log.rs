//! A worker's log: all that it and its children print, cleared of secrets, in files of bounded size.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::topology::Secrets;

/// Past this size a log is rotated.
pub const MAX_LOG_BYTES: u64 = 10 << 20;
/// The older files that are kept: `NAME.1` is the newest.
const KEPT: u32 = 3;
/// A longer line is written in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;

pub struct Log {
    path: PathBuf,
    limit: u64,
    file: File,
}

impl Log {
    pub fn open(path: &Path, limit: u64) -> io::Result<Self> {
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        Ok(Self { path: path.to_owned(), limit, file })
    }

    /// Copies `output` to its end. What the disk does not take is dropped: a full disk must not block the worker.
    pub fn copy(mut self, output: impl Read, secrets: &Secrets) {
        let (mut output, mut line, mut lines) = (BufReader::new(output), Vec::new(), String::new());
        while output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|read| read > 0) {
            lines.push_str(&secrets.hide(&String::from_utf8_lossy(&line)));
            line.clear();
            if !output.buffer().contains(&b'\n') {
                _ = self.write(&std::mem::take(&mut lines));
            }
        }
    }

    fn write(&mut self, lines: &str) -> io::Result<()> {
        if self.file.metadata()?.len() >= self.limit {
            let older = |age| self.path.with_added_extension(format!("{age}"));
            (1..KEPT).rev().for_each(|age| _ = fs::rename(older(age), older(age + 1)));
            _ = fs::rename(&self.path, older(1));
            *self = Self::open(&self.path, self.limit)?;
        }
        self.file.write_all(lines.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_files_are_kept() {
        let dir = tempfile::tempdir().unwrap();
        for number in 1..=6 {
            let log = Log::open(&dir.path().join("w.log"), 4).unwrap();
            log.copy(format!("line {number}\nend").as_bytes(), &Secrets::default());
        }
        let read = |name| fs::read_to_string(dir.path().join(name)).ok();
        let kept = ["w.log", "w.log.1", "w.log.3", "w.log.4"].map(read);
        assert_eq!(
            kept.each_ref().map(Option::as_deref),
            [Some("end"), Some("endline 6\n"), Some("endline 4\n"), None]
        );
    }
}
