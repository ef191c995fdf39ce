//! What a run shows on a terminal: a progress bar, and a line that sums it up.
//!
//! Whatever else is written to that terminal lifts the bar first, so the two never share a line.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use rustix::fs::{FileType, fstat};

use super::output::counted;
use crate::component::Services;
use crate::engine::{ComponentStatus, Counts, Outcome, Summary};
use crate::topology::{Node, NodeKind, Plan};

/// The time between redraws. A run that ends within the first shows no bar.
pub(super) const FRAME: Duration = Duration::from_millis(200);

const WITH_END: &str = "{prefix} [{bar:24}] {percent}%, {eta} left  {wide_msg}";
const WITHOUT_END: &str = "{prefix} {spinner} {elapsed}  {wide_msg}";

static BAR: OnceLock<ProgressBar> = OnceLock::new();

/// Standard error, above the progress bar if there is one.
pub(super) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        let write = || io::stderr().write_all(lines).map(|()| lines.len());
        BAR.get().map_or_else(write, |bar| bar.suspend(write))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes a line to standard error, whether or not anybody still reads it.
pub(super) fn say(line: &str) {
    _ = Stderr.write_all(format!("{line}\n").as_bytes());
}

/// One run's display.
pub(super) struct Progress {
    bar: &'static ProgressBar,
    may_draw: bool,
    spouts: Vec<String>,
    sinks: Vec<String>,
}

impl Progress {
    /// `None` unless standard error is a terminal.
    pub(super) fn on_terminal(plan: &Plan, services: &Services) -> Option<Self> {
        if !io::stderr().is_terminal() {
            return None;
        }
        let bar = BAR.get_or_init(|| ProgressBar::hidden().with_prefix(plan.topology.name.clone()));
        if io::stdout().is_terminal() {
            services.get::<OnceLock<ProgressBar>>().get_or_init(|| bar.clone());
        }
        // The other end of a pipe may write to the terminal, and cannot be made to lift the bar.
        let is_piped =
            fstat(io::stdout()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo);
        let written = || plan.nodes.iter().filter(|node| !node.is_implicit());
        let names =
            |is_one: fn(&&Node) -> bool| written().filter(is_one).map(|it| it.name().to_owned()).collect();
        Some(Self {
            bar,
            may_draw: !(is_piped && written().any(|node| node.def.kind == "stdout")),
            spouts: names(|node| node.kind == NodeKind::Spout),
            sinks: names(|node| node.declared.streams.is_empty()),
        })
    }

    pub(super) fn draw(&self, components: &[ComponentStatus]) {
        let shares: Option<Vec<_>> = named(components, &self.spouts).map(|spout| spout.progress).collect();
        let share = shares.into_iter().flatten().reduce(|a, b| (a.0 + b.0, a.1 + b.1));
        let style = ProgressStyle::with_template(share.map_or(WITHOUT_END, |_| WITH_END));
        self.bar.set_style(style.expect("the templates are valid").progress_chars("=> "));
        if let Some((done, total)) = share {
            self.bar.set_length(total);
            self.bar.set_position(done);
        }
        let outage =
            components.iter().find_map(|it| Some(format!("{} waits: {}", it.name, it.outage.as_ref()?)));
        self.bar.set_message(outage.unwrap_or_else(|| self.tally(components)));
        if self.may_draw && self.bar.is_hidden() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.tick();
    }

    pub(super) fn clear(&self) {
        self.bar.finish_and_clear();
    }

    pub(super) fn sum_up(&self, summary: &Summary) {
        let ending = if summary.outcome == Outcome::Finished { "finished" } else { "stopped" };
        let (name, seconds) = (self.bar.prefix(), self.bar.elapsed().as_secs_f64());
        say(&format!("{name} {ending} after {seconds:.2} s: {}", self.tally(&summary.components)));
    }

    fn tally(&self, components: &[ComponentStatus]) -> String {
        let sum =
            |names, count: fn(&Counts) -> u64| named(components, names).map(|it| count(&it.counts)).sum();
        let (read, written) = (sum(&self.spouts, |it| it.emitted), sum(&self.sinks, |it| it.acked));
        let dead_letters = match components.iter().map(|it| it.counts.dead_letters).sum() {
            0 => String::new(),
            count => format!(", {}", counted(count, "dead letter")),
        };
        format!("{} in, {} out{dead_letters}", counted(read, "tuple"), HumanCount(written))
    }
}

fn named<'a>(
    components: &'a [ComponentStatus],
    names: &'a [String],
) -> impl Iterator<Item = &'a ComponentStatus> {
    components.iter().filter(|component| names.contains(&component.name))
}
