//! Records as text: the formats that spouts, sinks and the `parse` bolt share.
//!
//! Reading has three steps. [`Records`] cuts bytes into records, a [`Decoder`] finds the wanted values in
//! each, and `scalar` gives them their types. A record that fails at any step is rejected alone. Nothing is
//! guessed: where text can mean two things, the cause names the key that settles it.

mod columns;
mod decoder;
mod delimited;
mod header;
mod json;
mod matcher;
mod pattern;
mod records;
mod scalar;
pub(super) mod scan;
mod text;
mod time;
mod writer;

use std::path::Path;

use serde::{Deserialize, Deserializer, de};

pub(super) use decoder::{Decoder, ReadKeys, Sample, parse_fields};
pub(super) use json::parse_json;
pub(super) use records::{Bookmark, Records, Step};
pub(super) use scalar::Notation;
pub(super) use text::{Text, TextKeys, readable};
pub(super) use writer::{WriteKeys, Writer, picked_fields};

use crate::component::Spec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Lines,
    Regex,
    #[serde(alias = "json", alias = "ndjson")]
    Jsonl,
    Csv,
    Tsv,
}

impl Format {
    pub fn of_path(path: &Path) -> Option<Self> {
        match extension(path)?.as_str() {
            "jsonl" | "ndjson" | "json" => Some(Self::Jsonl),
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            _ => None,
        }
    }

    fn is_delimited(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv)
    }

    /// Reports those of the keys that are set, unless the format is `csv` or `tsv`.
    fn check_delimited_keys(self, keys: &[(&str, bool)], spec: &mut Spec<'_>) {
        for (key, _) in keys.iter().filter(|(_, is_set)| *is_set && !self.is_delimited()) {
            spec.problem(key, format!("`{key}` applies only to the formats `csv` and `tsv`"))
                .help("set `format`, or remove the key");
        }
    }
}

fn extension(path: &Path) -> Option<String> {
    Some(path.extension()?.to_str()?.to_ascii_lowercase())
}

/// Reports a `path` whose extension promises something other than plain text.
pub(super) fn check_is_plain(path: &Path, spec: &mut Spec<'_>) -> Option<()> {
    const NOT_TEXT: [&str; 8] = ["gz", "zst", "bz2", "xz", "zip", "parquet", "xlsx", "xls"];
    let Some(extension) = extension(path).filter(|it| NOT_TEXT.contains(&it.as_str())) else {
        return Some(());
    };
    spec.problem("path", format!("`.{extension}` files are not supported, only plain text"))
        .help("use an uncompressed text file, or pipe through the `stdin` spout or the `stdout` sink");
    None
}

/// The character between cells.
#[derive(Clone, Copy, Debug)]
struct Delimiter(u8);

impl<'de> Deserialize<'de> for Delimiter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.as_bytes() {
            b"\\t" | b"tab" => Ok(Self(b'\t')),
            &[byte] if !b"\"\r\n".contains(&byte) && !byte.is_ascii_alphanumeric() => Ok(Self(byte)),
            _ => Err(de::Error::custom(r#"a delimiter is one ASCII sign, such as ";", "|" or "\t""#)),
        }
    }
}

/// Settings for a property test that tries the same cases on every run.
#[cfg(test)]
pub(super) fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
