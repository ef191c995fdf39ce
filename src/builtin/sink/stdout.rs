//! The `stdout` sink. It prints each batch at once and whole, so the lines of several tasks never mix.

use std::io::{self, Write};
use std::sync::OnceLock;

use indicatif::ProgressBar;

use super::write_error;
use crate::builtin::format::{Format, WriteKeys, Writer};
use crate::component::{Bolt, Context, Guarantee, Input, Output, Parallelism, Result, Spec};

pub struct Stdout {
    writer: Writer,
    buffer: Vec<u8>,
    /// The bar that the program shows on the same terminal, which is lifted for printing.
    bar: Option<ProgressBar>,
}

pub fn build(keys: WriteKeys, spec: &mut Spec<'_>) -> Option<Stdout> {
    spec.gives_only(Guarantee::AtLeastOnce, "what was printed before a crash may be printed again");
    let writer = keys.writer(|fields| if fields == 1 { Format::Lines } else { Format::Tsv }, spec)?;
    if !writer.header().is_empty() {
        spec.parallelism(Parallelism::OnlyOne);
    }
    Some(Stdout { writer, buffer: Vec::new(), bar: None })
}

impl Bolt for Stdout {
    fn prepare(&mut self, context: &Context, _: &mut Output<'_>) -> Result {
        self.bar = context.services().get::<OnceLock<ProgressBar>>().get().cloned();
        self.print(self.writer.header())
    }

    fn execute_batch(&mut self, input: &Input<'_>, _: &mut Output<'_>) -> Result {
        self.buffer.clear();
        input.tuples().for_each(|tuple| self.writer.write(tuple, &mut self.buffer));
        self.print(&self.buffer)
    }
}

impl Stdout {
    fn print(&self, lines: &[u8]) -> Result {
        self.bar.as_ref().map_or_else(|| write_out(lines), |bar| bar.suspend(|| write_out(lines)))
    }
}

fn write_out(lines: &[u8]) -> Result {
    let mut stdout = io::stdout().lock();
    stdout
        .write_all(lines)
        .and_then(|()| stdout.flush())
        .map_err(|error| write_error("standard output", &error))
}
