//! `streamd import`: turns a Storm topology into a topology file.
//!
//! Both kinds of source become a [`flux::Flux`] definition first. Nothing is left out silently: whatever has no
//! place in the file is listed, on standard error and at the top of the file.

mod convert;
mod flux;
mod settings;
mod streamparse;
mod text;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;

use super::{Failure, output, progress};

const EXAMPLES: &str = "\
Examples:
  streamd import topology.yaml -o topology.toml
  streamd import wordcount/ -o wordcount/wordcount.toml

A streamparse project's topology is Python, so importing it runs that code.
Save the file in a folder that holds the scripts, at any depth, so that `submit` can send them.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct ImportArgs {
    /// A Flux YAML file, or the folder of a streamparse project
    source: PathBuf,
    /// Write this new file, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    streamparse: streamparse::Choices,
}

/// A topology as Storm knows it, and where its files are.
struct Source {
    flux: flux::Flux,
    /// The folder that its components run in.
    scripts: PathBuf,
    /// What they need of it. The empty path is all of it.
    needed: Vec<PathBuf>,
}

pub(super) fn import(args: &ImportArgs) -> Result<(), Failure> {
    let unreadable = |error| Failure::Usage(format!("cannot read {}: {error}", args.source.display()));
    let path = args.source.canonicalize().map_err(unreadable)?;
    let mut source = match path.extension() {
        _ if path.is_dir() => streamparse::load(&path, &args.streamparse),
        Some(python) if python == "py" => {
            Err("give the folder of the streamparse project, and `--name`".to_owned())
        }
        _ => flux::load(&path),
    }
    .map_err(|cause| Failure::Usage(format!("cannot import {}: {cause}", args.source.display())))?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    source.flux.name.get_or_insert_with(|| stem.into_owned());

    let (file, notes) = convert::convert(source, &destination(args.output.as_deref())?);
    match &args.output {
        Some(path) => {
            let written = fs::File::create_new(path).and_then(|mut to| writeln!(to, "{file}"));
            written.map_err(|error| Failure::Failed(format!("cannot write {}: {error}", path.display())))?;
        }
        None => output::print(&file)?,
    }
    progress::say(&match notes.is_empty() {
        true => "Everything was carried over.".to_owned(),
        false => format!("{}\n  - {}", convert::NOTES_HEADING, notes.join("\n  - ")),
    });
    Ok(())
}

/// The folder that the file ends up in, where its paths start: by default, the current one.
fn destination(output: Option<&Path>) -> Result<PathBuf, Failure> {
    let redirected =
        || fs::read_link("/proc/self/fd/1").ok().filter(|to| to.extension() == Some("toml".as_ref()));
    let file = output.map(Path::to_owned).or_else(redirected).unwrap_or_default();
    let folder = Path::new(".").join(file.parent().unwrap_or(&file));
    folder
        .canonicalize()
        .map_err(|error| Failure::Usage(format!("cannot write in {}: {error}", folder.display())))
}
