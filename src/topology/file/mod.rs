//! Topology files: from TOML text and variables to a checked plan, or to all of the file's mistakes.
//!
//! Reading goes on after a mistake, and what is left of the topology is still planned, so that one report
//! covers the whole file. Only a syntax error ends it early: what follows one cannot be trusted.
//!
//! A report shows the file as it was written, before variables were put in, so that it holds no secret.

mod components;
mod document;
mod draft;
mod inputs;
mod keys;
mod secrets;
mod top_level;
mod variables;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use draft::Draft;
pub use secrets::Secrets;
pub use variables::Variables;

use crate::component::Registry;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// The text of a topology file, with its variables unexpanded.
#[derive(Clone, Debug)]
pub struct TopologyFile {
    path: PathBuf,
    text: String,
}

/// A mistake, and its place in a topology file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    /// Bytes of [`TopologyFile::text`]. `None` if it concerns the file as a whole.
    pub span: Option<Range<usize>>,
    /// The cause.
    pub message: String,
    /// A suggestion.
    pub help: Option<String>,
}

/// Why a topology file has no text.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain them")]
pub enum Unreadable {
    #[error("cannot read the topology file {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "{} is larger than {} MiB, the limit for a topology file; keep data in files of its own",
        path.display(), MAX_FILE_BYTES >> 20
    )]
    TooLarge { path: PathBuf },
    #[error("{}:{line}: the text is not UTF-8; save the file with that encoding", path.display())]
    NotUtf8 { path: PathBuf, line: usize },
}

impl TopologyFile {
    /// Reads a file. It is UTF-8, unless a byte-order mark says otherwise.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self, Unreadable> {
        let (path, mut bytes) = (path.into(), Vec::new());
        match File::open(&path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
            Err(cause) => return Err(Unreadable::Io { path, cause }),
            Ok(length) if length as u64 > MAX_FILE_BYTES => return Err(Unreadable::TooLarge { path }),
            Ok(_) => {}
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            let line =
                text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
            return Err(Unreadable::NotUtf8 { path, line });
        }
        Ok(Self::new(path, &text))
    }

    /// Takes `text` as if it were the file at `path`, which gives the default name and anchors relative paths.
    pub fn new(path: impl Into<PathBuf>, text: &str) -> Self {
        Self { path: path.into(), text: text.replace("\r\n", "\n") }
    }

    /// As it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The text, which is safe to show: variables are not put in.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Reads the topology. Only syntax errors are returned here; [`Draft::plan`] returns all others.
    pub fn parse(&self, variables: &Variables, registry: &Registry) -> Result<Draft, Vec<Mistake>> {
        let (mut entries, spans) = document::parse(&self.text)?;
        let expansion = variables.expand(&mut entries);
        let mut problems = Vec::new();
        let topology = top_level::read(entries, &self.path, registry, &mut problems);
        Ok(Draft { topology, problems, expansion, spans })
    }
}
