//! The [`Spout`] trait.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Context, Error, Result, Spec, SpoutOutput};

/// What a spout calls an emit, to recognise its verdict. Ids need not be distinct.
pub type MessageId = u64;

/// When [`Spout::next_tuple`] should be called again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// At once. If nothing was emitted, after a millisecond.
    More,
    /// After this long, or as for `Idle` if that is sooner.
    After(Duration),
    /// After [`Context::waker`] is woken, or a verdict has come.
    Idle,
    /// Only after a `fail`: the input has ended.
    Done,
}

/// How far a spout task has read, as any serde value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position(#[serde(with = "serde_bytes")] Vec<u8>);

impl Position {
    /// Serializes a position.
    pub fn of(value: &impl Serialize) -> Result<Self> {
        rmp_serde::to_vec_named(value).map(Self).map_err(Error::fatal)
    }

    pub(super) fn read<T: DeserializeOwned>(&self) -> Result<T> {
        rmp_serde::from_slice(&self.0)
            .map_err(|error| Error::fatal(format!("the saved position does not fit this spout: {error}")))
    }
}

/// A source of tuples.
///
/// All methods of a task run on one thread. They may block, and what has been emitted is sent meanwhile;
/// but verdicts, checkpoints and a stop all wait, so prefer [`Next::Idle`] and the waker.
///
/// ```
/// use streamd::prelude::*;
///
/// /// Counts to a limit, and resumes where the last checkpoint left off.
/// #[derive(Serialize, Deserialize)]
/// struct Numbers {
///     next: u64,
///     limit: u64,
/// }
///
/// impl Spout for Numbers {
///     fn declare(&self, spec: &mut Spec) {
///         spec.fields(["n"]).rewindable().bounded();
///     }
///
///     fn open(&mut self, context: &Context) -> Result {
///         self.next = context.positions()?.pop().unwrap_or(0);
///         Ok(())
///     }
///
///     fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
///         if self.next == self.limit {
///             return Ok(Next::Done);
///         }
///         out.emit([self.next]);
///         self.next += 1;
///         Ok(Next::More)
///     }
///
///     fn position(&mut self) -> Result<Position> {
///         Position::of(&self.next)
///     }
/// }
/// ```
#[allow(unused_variables, reason = "the default methods document their parameters' names")]
pub trait Spout: Send + 'static {
    /// Declares the streams that it emits, and whatever else the plan should know.
    fn declare(&self, spec: &mut Spec<'_>) {}

    /// Runs first. A rewindable spout goes back to [`Context::positions`] here.
    fn open(&mut self, context: &Context) -> Result {
        Ok(())
    }

    /// Runs before the first `next_tuple`, and again when a paused topology goes on.
    fn activate(&mut self, out: &mut SpoutOutput) -> Result {
        Ok(())
    }

    /// Emits a tuple or a few, or a batch of about [`SpoutOutput::room`] tuples.
    ///
    /// After an outage it is called again with back-off, for ever; after another failure, `max_retries` times
    /// in a row. Whatever it emitted before failing is sent.
    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next>;

    /// The emit with this id has been fully processed and can no longer be lost. Where neither tuple trees nor
    /// checkpoints are in use, it has only been sent.
    fn ack(&mut self, id: MessageId, out: &mut SpoutOutput) -> Result {
        Ok(())
    }

    /// The tree of the emit with this id failed or timed out. To replay it, emit it again.
    /// Only a spout that cannot rewind has timeouts.
    fn fail(&mut self, id: MessageId, out: &mut SpoutOutput) -> Result {
        Ok(())
    }

    /// The position just after everything emitted so far. Only a rewindable spout is asked.
    fn position(&mut self) -> Result<Position> {
        Err(Error::fatal("the spout is declared rewindable, but does not implement `position`"))
    }

    /// The checkpoint for which `position` was last asked has been committed.
    fn committed(&mut self) -> Result {
        Ok(())
    }

    /// Runs when the topology is paused or stopped. Verdicts keep coming.
    fn deactivate(&mut self, out: &mut SpoutOutput) -> Result {
        Ok(())
    }

    /// Runs last, unless the process is killed.
    fn close(&mut self) {}

    /// Calls `next_tuple` until there is no more room: one virtual call for the lot.
    #[doc(hidden)]
    fn fill(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        loop {
            let emitted = out.emitted;
            let next = self.next_tuple(out)?;
            if next != Next::More || out.emitted == emitted || out.is_full() {
                return Ok(next);
            }
        }
    }

    /// Calls `ack` for each id that `ids` gives. A spout that passes acks on can take them all at once here.
    fn ack_all(&mut self, ids: &mut std::slice::Iter<'_, MessageId>, out: &mut SpoutOutput) -> Result {
        ids.try_for_each(|&id| self.ack(id, out))
    }
}
