//! The [`Bolt`] trait.

use super::{Context, Error, Input, Managed, Output, Result, Spec, Tuple};
use crate::tuple::{Key, Value};

/// Consumes tuples, and may emit more. Implement [`execute`](Bolt::execute) or
/// [`execute_batch`](Bolt::execute_batch).
///
/// A task's methods run one at a time, and may block.
///
/// ```
/// use streamd::prelude::*;
///
/// #[derive(Serialize, Deserialize)]
/// struct Split;
///
/// impl Bolt for Split {
///     fn declare(&self, spec: &mut Spec) {
///         spec.fields(["word"]);
///     }
///
///     fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
///         tuple.get::<&str>("line")?.split_whitespace().for_each(|word| out.emit([word]));
///         Ok(())
///     }
/// }
/// ```
#[allow(unused_variables, reason = "the default methods document their parameters' names")]
pub trait Bolt: Send + 'static {
    /// Declares the streams that it emits, and whatever else the plan should know.
    fn declare(&self, spec: &mut Spec<'_>) {}

    /// Runs once before the first tuple, after managed state has been restored.
    fn prepare(&mut self, context: &Context, out: &mut Output<'_>) -> Result {
        Ok(())
    }

    /// Handles one tuple. `Ok` acks it. An error or a panic takes back the call's emits and writes to managed
    /// state; the error's [kind](super::ErrorKind) decides what then becomes of the tuple.
    fn execute(&mut self, tuple: Tuple<'_>, out: &mut Output<'_>) -> Result {
        Err(Error::fatal("the bolt implements neither `execute` nor `execute_batch`"))
    }

    /// Handles many tuples at once. If it fails, it is undone and repeated on smaller parts, down to the
    /// single tuples that fail.
    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        for tuple in input.tuples() {
            out.row = tuple.index() as u32;
            out.emits.begin();
            if let Some(state) = self.state() {
                state.begin();
            }
            let holds = out.holds.len();
            self.execute(tuple, out)?;
            if out.emits.fault.is_some() {
                break;
            }
            if out.holds.len() > holds
                && let Some(state) = self.state()
            {
                state.note_hold();
            }
        }
        Ok(())
    }

    /// How many more tuples it takes now. At zero its input waits, while ticks, wake-ups and retries go on: a
    /// bolt that hands tuples to something slow pushes back this way without blocking.
    fn room(&self) -> usize {
        usize::MAX
    }

    /// Runs once every `tick` period. If it fails, it is undone and the error is logged.
    fn tick(&mut self, out: &mut Output<'_>) -> Result {
        Ok(())
    }

    /// Runs soon after [`Context::waker`] was woken. It fails as `tick` does.
    fn on_wake(&mut self, out: &mut Output<'_>) -> Result {
        Ok(())
    }

    /// Runs when the watermark reaches a timer of [`State::set_timer`](super::State::set_timer), earliest first.
    /// At the end of input all timers fire, and those that they set are dropped.
    fn on_timer(&mut self, key: &Key, time: i64, out: &mut Output<'_>) -> Result {
        Ok(())
    }

    /// Emits whatever it has put off. It runs after input has come: before the next checkpoint or, without
    /// checkpoints, within one `checkpoint_interval`; and before `finish`. A failure is fatal.
    fn flush(&mut self, out: &mut Output<'_>) -> Result {
        Ok(())
    }

    /// Runs at the end of input, after the last timers; not at a stop that can be resumed. A failure is fatal.
    fn finish(&mut self, out: &mut Output<'_>) -> Result {
        Ok(())
    }

    /// Runs last, unless the process is killed.
    fn cleanup(&mut self) {}

    /// Hands the bolt's [`State`](super::State) to the engine: `Some(&mut self.counts)`.
    #[inline(always)]
    fn state(&mut self) -> Option<&mut dyn Managed> {
        None
    }

    /// What `streamd query` shows for a key, as a map. `None` shows the key's fields and the stored value.
    fn describe(&mut self, key: &Key) -> Option<Value> {
        None
    }
}
