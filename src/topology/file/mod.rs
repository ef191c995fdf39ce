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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::component::{CustomGrouping, Grouping, Guarantee, Settings, Tuple};
    use crate::topology::{Options, Topology};
    use crate::tuple::Value;

    #[derive(serde::Deserialize)]
    struct Always {
        task: usize,
    }

    impl CustomGrouping for Always {
        fn choose(&mut self, _: Tuple<'_>, _: usize, chosen: &mut Vec<usize>) {
            chosen.push(self.task);
        }
    }

    fn read(text: &str) -> Topology {
        let mut registry = Registry::default();
        registry.grouping::<Always>("always");
        let draft =
            TopologyFile::new("/jobs/daily totals.toml", text).parse(&Variables::default(), &registry);
        let Draft { topology, problems, .. } = draft.unwrap();
        assert_eq!(problems, []);
        topology
    }

    #[test]
    fn every_key_of_the_topology_is_read() {
        let topology = read(
            r#"
            workers = "${WORKERS:-2}"
            guarantee = "at-least-once"
            checkpoint_interval = "200ms"
            message_timeout = "1m"
            max_spout_pending = 5_000
            max_retries = 0
            max_dead_letters = 0x10
            debug = true
            config = { since = 2026-03-02 }
            "#,
        );
        let options = Options {
            workers: Some(2),
            guarantee: Some(Guarantee::AtLeastOnce),
            checkpoint_interval: Duration::from_millis(200),
            message_timeout: Duration::from_secs(60),
            max_spout_pending: Some(5000),
            max_retries: 0,
            max_dead_letters: 16,
            debug: true,
        };
        assert_eq!(topology.options, options);
        assert_eq!((&*topology.name, &*topology.folders.base), ("daily-totals", Path::new("/jobs")));
        assert_eq!(topology.config, [("since".to_owned(), Value::String("2026-03-02".to_owned()))]);
    }

    #[test]
    fn common_keys_are_taken_and_the_rest_is_left_for_the_type() {
        let topology = read(
            r#"
            [bolts.it]
            type = "mine"
            on = { disk = "logs", gpu = true }
            tick = "5s"
            own = 1
            input = [
                "a",
                { from = "a", fields = "id" },
                { from = "a", grouping = "Partial_Key", fields = ["id"] },
                { from = "a", grouping = "always", task = 3 },
            ]
            "#,
        );
        let (bolt, id) = (&topology.components[0], || vec!["id".to_owned()]);
        let one_key = |key: &str, value| Settings::Keys(vec![(key.to_owned(), Value::Int(value))]);
        assert_eq!((&bolt.settings, bolt.tick), (&one_key("own", 1), Some(Duration::from_secs(5))));
        assert_eq!((&*bolt.on["disk"], &*bolt.on["gpu"]), ("logs", "true"));
        let groupings: Vec<_> = bolt.inputs.iter().map(|input| input.grouping.clone()).collect();
        let custom = Grouping::Custom("always".to_owned(), one_key("task", 3));
        assert_eq!(
            groupings,
            [None, Some(Grouping::Fields(id())), Some(Grouping::PartialKey(id())), Some(custom)]
        );
    }
}
