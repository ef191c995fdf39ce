//! The `stdout` sink. It prints each batch at once and whole, so the lines of several tasks never mix.

use std::io::{self, Write};

use super::write_error;
use crate::builtin::format::{Format, WriteKeys, Writer};
use crate::component::{Bolt, Context, Guarantee, Input, Output, Parallelism, Result, Spec};

pub struct Stdout {
    writer: Writer,
    buffer: Vec<u8>,
}

pub fn build(keys: WriteKeys, spec: &mut Spec<'_>) -> Option<Stdout> {
    spec.gives_only(Guarantee::AtLeastOnce, "what was printed before a crash may be printed again");
    let writer = keys.writer(|fields| if fields == 1 { Format::Lines } else { Format::Tsv }, spec)?;
    if !writer.header().is_empty() {
        spec.parallelism(Parallelism::OnlyOne);
    }
    Some(Stdout { writer, buffer: Vec::new() })
}

impl Bolt for Stdout {
    fn prepare(&mut self, _: &Context, _: &mut Output<'_>) -> Result {
        print(self.writer.header())
    }

    fn execute_batch(&mut self, input: &Input<'_>, _: &mut Output<'_>) -> Result {
        self.buffer.clear();
        input.tuples().for_each(|tuple| self.writer.write(tuple, &mut self.buffer));
        print(&self.buffer)
    }
}

fn print(lines: &[u8]) -> Result {
    let mut stdout = io::stdout().lock();
    stdout
        .write_all(lines)
        .and_then(|()| stdout.flush())
        .map_err(|error| write_error("standard output", &error))
}
