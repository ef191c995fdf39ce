//! Loads the topology of a command, from a file or from the program, or shows each of its mistakes in its line.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::{Arg, Args};
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report};

use super::output::counted;
use super::{Failure, Program, progress};
use crate::component::{Registry, as_if_elsewhere};
use crate::topology::{Draft, Environment, Mistake, Plan, TopologyFile, Variables};

/// More than anyone mends in one go. A file with more is no topology at all.
const MOST_SHOWN: usize = 100;
/// A mistake in or beside a longer line gets only the line's number.
const LONGEST_SHOWN_LINE: usize = 1000;

const TOPOLOGY_FILE: &str = "topology_file";

#[derive(Args)]
pub(super) struct FileArgs {
    /// The topology file (TOML)
    #[arg(id = TOPOLOGY_FILE, value_name = "FILE")]
    file: Option<PathBuf>,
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

/// A topology from the program, or from a file whose syntax is right.
pub(super) struct Loaded {
    file: Option<TopologyFile>,
    registry: Registry,
    pub(super) draft: Draft,
}

impl FileArgs {
    /// Only a program with a topology of its own can do without a file.
    pub(super) fn adapt(arg: Arg, program: &Program) -> Arg {
        match (arg.get_id() == TOPOLOGY_FILE, program.has_topology()) {
            (true, true) => arg.help("A topology file (TOML) [default: this program's own topology]"),
            (true, false) => arg.required(true),
            (false, _) => arg,
        }
    }

    pub(super) fn load(&self, program: &Program) -> Result<Loaded, Failure> {
        let mut registry = program.registry.clone();
        let Some(path) = &self.file else {
            let builder = program.build(&self.set)?;
            registry.extend(builder.registry.clone());
            return Ok(Loaded { file: None, registry, draft: builder.into() });
        };
        let file = TopologyFile::open(path).map_err(|error| Failure::Usage(error.to_string()))?;
        let variables = Variables::new(self.set.clone()).or_environment();
        let draft = file.parse(&variables, &registry).map_err(|mistakes| report(Some(&file), &mistakes))?;
        Ok(Loaded { file: Some(file), registry, draft })
    }
}

impl Loaded {
    pub(super) fn plan(self, environment: &Environment) -> Result<Plan, Failure> {
        self.draft.plan(self.registry, environment).map_err(|mistakes| report(self.file.as_ref(), &mistakes))
    }

    /// Plans it as a worker will, which has nothing of this process but the types that `program` registers.
    pub(super) fn plan_for_workers(
        self,
        program: &Program,
        environment: &Environment,
    ) -> Result<Plan, Failure> {
        let plan = as_if_elsewhere(|| self.plan(environment))?;
        program.require_types(&plan.topology)?;
        Ok(plan)
    }
}

/// Prints the mistakes, and returns the line that sums them up.
fn report(file: Option<&TopologyFile>, mistakes: &[Mistake]) -> Failure {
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
        file.map_or("the topology".to_owned(), |file| file.path().display().to_string()),
        counted(mistakes.len() as u64, "mistake")
    ))
}

fn diagnostic(file: Option<&TopologyFile>, Mistake { span, message, help }: &Mistake) -> Report {
    let mut diagnostic = MietteDiagnostic { help: help.clone(), ..MietteDiagnostic::new(message) };
    let Some((span, file)) = span.as_ref().zip(file) else { return Report::new(diagnostic) };
    let (name, text) = (file.path().display().to_string(), file.text());
    let line = text[..span.start].matches('\n').count();
    if text.lines().skip(line.saturating_sub(1)).take(3).any(|shown| shown.len() > LONGEST_SHOWN_LINE) {
        diagnostic.message = format!("{name}:{}: {message}", line + 1);
        return Report::new(diagnostic);
    }
    let label = LabeledSpan::new_primary_with_span(None, span.clone());
    Report::new(diagnostic.with_label(label)).with_source_code(NamedSource::new(name, text.to_owned()))
}
