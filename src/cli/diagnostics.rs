//! Loads the topology file that a command names, or shows each of its mistakes in its line.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report};

use super::output::counted;
use super::{Failure, progress};
use crate::component::Registry;
use crate::topology::{Draft, Environment, Mistake, Plan, TopologyFile, Variables};

/// More than anyone mends in one go. A file with more is no topology at all.
const MOST_SHOWN: usize = 100;
/// A mistake in or beside a longer line gets only the line's number.
const LONGEST_SHOWN_LINE: usize = 1000;

#[derive(Args)]
pub(super) struct FileArgs {
    /// The topology file (TOML)
    file: PathBuf,
    /// Give `${NAME}` in the file this value, in preference to the environment's; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
}

/// Reads an argument of the form `NAME=VALUE`.
pub(super) fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = (text.split_once('=').filter(|(name, _)| !name.is_empty()))
        .ok_or("write a name, `=` and a value, with no spaces around the `=`")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// A file whose syntax is right, and the topology in it.
pub(super) struct Loaded {
    pub(super) file: TopologyFile,
    pub(super) draft: Draft,
}

impl FileArgs {
    pub(super) fn load(&self, registry: &Registry) -> Result<Loaded, Failure> {
        let file = TopologyFile::open(&self.file).map_err(|error| Failure::Usage(error.to_string()))?;
        let variables = Variables::new(self.set.clone()).or_environment();
        let draft = file.parse(&variables, registry).map_err(|mistakes| report(&file, &mistakes))?;
        Ok(Loaded { file, draft })
    }
}

impl Loaded {
    pub(super) fn plan(self, registry: Registry, environment: &Environment) -> Result<Plan, Failure> {
        self.draft.plan(registry, environment).map_err(|mistakes| report(&self.file, &mistakes))
    }
}

/// Prints the mistakes, and returns the line that sums them up.
fn report(file: &TopologyFile, mistakes: &[Mistake]) -> Failure {
    let theme = if io::stderr().is_terminal() {
        GraphicalTheme::default()
    } else {
        GraphicalTheme::unicode_nocolor()
    };
    // Unwrapped, so that a message can be searched for and copied.
    let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false);
    for mistake in mistakes.iter().take(MOST_SHOWN) {
        let mut text = String::new();
        handler
            .render_report(&mut text, diagnostic(file, mistake).as_ref())
            .expect("its span is in the file");
        progress::say(&text);
    }
    let shown = if mistakes.len() > MOST_SHOWN {
        format!("; the first {MOST_SHOWN} are shown")
    } else {
        String::new()
    };
    Failure::Usage(format!(
        "{} has {}{shown}",
        file.path().display(),
        counted(mistakes.len() as u64, "mistake")
    ))
}

fn diagnostic(file: &TopologyFile, Mistake { span, message, help }: &Mistake) -> Report {
    let (name, text) = (file.path().display().to_string(), file.text());
    let mut diagnostic = MietteDiagnostic { help: help.clone(), ..MietteDiagnostic::new(message) };
    let Some(span) = span else { return Report::new(diagnostic) };
    let line = text[..span.start].matches('\n').count();
    if text.lines().skip(line.saturating_sub(1)).take(3).any(|shown| shown.len() > LONGEST_SHOWN_LINE) {
        diagnostic.message = format!("{name}:{}: {message}", line + 1);
        return Report::new(diagnostic);
    }
    let label = LabeledSpan::new_primary_with_span(None, span.clone());
    Report::new(diagnostic.with_label(label)).with_source_code(NamedSource::new(name, text.to_owned()))
}
