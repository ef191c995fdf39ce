//! `feed`, `query` and `dead-letters`: data into a topology, and its committed state out.

use std::io::{self, BufWriter, ErrorKind, Write};

use clap::Args;

use super::Failure;
use super::output::counted;
use super::progress::say;
use super::topologies::NameArgs;
use crate::cluster::feed::{self, FeedFailure};
use crate::component::Registry;
use crate::tuple::{Key, ValueRef};

const FEED_EXAMPLES: &str = r#"Examples:
  echo '{"id": 7, "count": 3}' | streamd feed counter numbers
  tail -F events.jsonl | streamd feed alerts events

Each line counts once, even if workers or nodes fail meanwhile. One that does not fit the spout's fields
becomes a dead letter. Exit status 0 means that every line is committed."#;

const QUERY_EXAMPLES: &str = "\
Examples:
  streamd query counter totals
  streamd query counter totals 7 9
  streamd query visits by-country-and-day NL,2026-03-01";

#[derive(Args)]
#[command(after_help = FEED_EXAMPLES)]
pub(super) struct FeedArgs {
    #[command(flatten)]
    topology: NameArgs,
    /// A spout of type `feeder`
    spout: String,
}

#[derive(Args)]
#[command(after_help = QUERY_EXAMPLES)]
pub(super) struct QueryArgs {
    #[command(flatten)]
    topology: NameArgs,
    /// A bolt with state
    component: String,
    /// Only these keys, as text; put commas between the fields of one key [default: all]
    #[arg(value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<String>,
}

pub(super) fn feed(FeedArgs { topology, spout }: &FeedArgs) -> Result<(), Failure> {
    topology.cluster.with_client(async |client| {
        let fed = feed::feed(client, (&topology.name, spout), io::stdin(), say).await;
        fed.map(drop).map_err(|FeedFailure { mut cause, confirmed, sent }| {
            if sent > 0 {
                cause += &format!("\ncommitted: the first {}", counted(confirmed, "line"));
            }
            if sent > confirmed {
                cause += &format!("; in doubt: the next {}", counted(sent - confirmed, "line"));
            }
            Failure::Failed(cause)
        })
    })
}

pub(super) fn query(
    QueryArgs { topology, component, keys }: &QueryArgs,
    registry: &Registry,
) -> Result<(), Failure> {
    let wanted = |key: &Key| keys.is_empty() || is_named(key, keys);
    let found = topology.cluster.with_client(async |client| {
        Ok(client.query((&topology.name, component), registry, wanted).await?)
    })?;
    print_all(found.map(|(_, state)| format!("{state}\n")))
}

/// A key of several fields is named by one argument with commas, or by one argument for each field.
fn is_named(key: &Key, names: &[String]) -> bool {
    let text = |value: ValueRef<'_>| {
        if matches!(value, ValueRef::Null) { "null".to_owned() } else { value.to_string() }
    };
    let fields: Vec<_> = key.values().map(text).collect();
    names.contains(&fields.join(","))
        || !fields.is_empty() && names.chunks(fields.len()).any(|name| name == fields)
}

pub(super) fn dead_letters(
    NameArgs { name, cluster }: &NameArgs,
    registry: &Registry,
) -> Result<(), Failure> {
    print_all(cluster.with_client(async |client| Ok(client.dead_letters(name, registry).await?))?.into_iter())
}

/// A reader that has left, as `head` does, is no failure.
fn print_all(mut texts: impl Iterator<Item = String>) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    match texts.try_for_each(|text| out.write_all(text.as_bytes())).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
