//! Totals for each window, emitted once, when it closes.

use super::accumulator::Totals;
use super::inputs::Inputs;
use super::results::{Group, Results};
use crate::component::{Added, Bolt, Input, Managed, Output, Result, Windowed, Windows};
use crate::tuple::{Key, KeyRef, Value};

pub struct PerWindow {
    pub inputs: Inputs,
    pub results: Results,
    pub windows: Windows<Totals>,
}

fn group<'a>(key: KeyRef<'a>, window: &Windowed<Totals>) -> Group<'a> {
    Group { window: Some([window.start, window.end]), key }
}

/// Emits at once, while `out` has the window's event time.
fn emit_closed(results: &mut Results, key: &Key, window: &Windowed<Totals>, out: &mut Output<'_>) {
    results.emit(group(key.as_ref(), window), &window.value, None, out);
    results.drain(None, out);
}

impl Bolt for PerWindow {
    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        let failures = self.inputs.load(input, out);
        let (inputs, times, watermark) = (&self.inputs, input.times(), out.watermark());
        for (row, key) in input.keys().iter().enumerate().filter(|(row, _)| !failures.contains(*row)) {
            let fold = |totals: &mut Totals| inputs.add(row, totals);
            match self.windows.add_unguarded(key, times[row], watermark, || inputs.new_totals(), fold) {
                Added::Open => {}
                Added::Late => out.late(input.tuple(row)),
                Added::Filled(window) => {
                    self.results.emit(group(key, &window), &window.value, Some((input, row)), out);
                }
            }
        }
        self.results.drain(Some(input), out);
        Ok(())
    }

    fn on_timer(&mut self, key: &Key, time: i64, out: &mut Output<'_>) -> Result {
        self.windows.close(key, time, out, |window, out| emit_closed(&mut self.results, key, &window, out));
        Ok(())
    }

    fn finish(&mut self, out: &mut Output<'_>) -> Result {
        self.windows.finish(out, |key, window, out| emit_closed(&mut self.results, key, &window, out));
        Ok(())
    }

    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.windows)
    }

    fn describe(&mut self, key: &Key) -> Option<Value> {
        let open = self.windows.open(key)?;
        self.results.describe(group(key.as_ref(), &open), &open.value)
    }
}
