//! One call into a bolt, and what becomes of its tuples and emits.
//!
//! A call that fails leaves no trace. If it was given one tuple at a time, only that tuple's part is undone and
//! the others stand. If it was given a batch, all of it is undone and the halves are tried on their own.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::Sender;
use super::bolt::BoltTask;
use super::holds::{Settled, Unfinished};
use super::outlet::Outlet;
use crate::component::{
    AnchoredEmit, Anchors, Bolt, Emits, Error, ErrorKind, Guarantee, HeldId, Input, NO_TARGET, Output, Piece,
    Result,
};
use crate::engine::env::{Env, OUTAGE_PAUSE, Step, back_off, guarded};
use crate::engine::notes::Urgency;
use crate::topology::NodeKind;
use crate::tuple::{Ancestry, Batch, Lineage, NO_ROW, Values};

/// A call without input.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    /// Its emits have this time, and it can be undone.
    At(i64),
    /// It cannot be undone, so its emits leave while it runs.
    Final,
}

/// The ids of a held tuple's edges derive from this. Trees span processes, so it differs between them.
fn hold_seed(id: HeldId) -> u64 {
    static OFFSET: std::sync::LazyLock<u64> = std::sync::LazyLock::new(rand::random);
    OFFSET.wrapping_add(id.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Gives emits their lineage and sends them. `input` is the lineage of the call's input, with the time for
/// emits that are not anchored to it.
fn send_all(emits: &mut Emits, outlet: &mut Outlet, input: Option<(&Lineage, i64)>, env: &mut Env) -> Step {
    for stream in 0..emits.stream_count() {
        for piece in emits.take(stream) {
            send_piece(stream, piece, outlet, input, env)?;
        }
    }
    Ok(())
}

fn send_piece(
    stream: usize,
    piece: Piece,
    outlet: &mut Outlet,
    input: Option<(&Lineage, i64)>,
    env: &mut Env,
) -> Step {
    let Piece { mut batch, anchors, targets, times } = piece;
    let is_timed = outlet.carries_time(stream);
    batch.lineage = match (input, anchors) {
        (None, _) => Lineage { times: is_timed.then(|| times.into()), ..Lineage::default() },
        (Some((lineage, _)), Anchors::Same) => lineage.clone(),
        (Some((lineage, present)), Anchors::Rows(rows)) => {
            let mut lineage =
                Lineage { times: lineage.times.clone().filter(|_| is_timed), ..lineage.clone() }
                    .take(&rows, present);
            if let Some(inherited) = lineage.times.as_mut().filter(|_| !times.is_empty()) {
                let least = times.into_iter().chain(std::iter::repeat(i64::MIN));
                *inherited = inherited.iter().zip(least).map(|(&time, least)| time.max(least)).collect();
            }
            lineage
        }
    };
    outlet.send(stream, &batch, &targets, env)
}

impl BoltTask {
    fn is_exact(&self) -> bool {
        self.identity.plan.guarantee() == Guarantee::ExactlyOnce
    }

    fn seen_watermark(&self) -> i64 {
        if self.is_ending { i64::MAX } else { self.watermark }
    }

    /// Makes a call without input. Its plain emits are left for `dispatch`; if it failed, it has been undone.
    pub(super) fn call(
        &mut self,
        call: Call,
        env: &mut Env,
        method: impl FnOnce(&mut dyn Bolt, &mut Output<'_>) -> Result,
    ) -> Step<Result> {
        let time = if let Call::At(time) = call { time } else { self.present() };
        let (watermark, mut sent) = (self.seen_watermark(), Ok(()));
        let mut spill = |emits: &mut Emits| {
            if sent.is_ok() {
                sent = send_all(emits, &mut self.outlet, None, env);
            }
        };
        let mut out = Output::new(&mut self.emits, &self.settlements, watermark, Some(time));
        out.spill = matches!(call, Call::Final).then_some(&mut spill);
        self.bolt.state().into_iter().for_each(|state| state.begin());
        let result = guarded(|| method(&mut *self.bolt, &mut out));
        let anchored = mem::take(&mut out.anchored);
        sent?;
        let result = self.undo_if_failed(result)?;
        if !anchored.is_empty() {
            self.dispatch(None, env)?;
            self.anchor(anchored, result.is_err().then_some(0), env)?;
        }
        Ok(result)
    }

    fn undo_if_failed(&mut self, result: Result) -> Step<Result> {
        let Some(error) = self.emits.fault.take().or(result.err()) else { return Ok(Ok(())) };
        self.emits.take_back();
        let is_undone = self.bolt.state().is_none_or(|state| state.undo());
        if !is_undone || matches!(error.kind(), ErrorKind::Fatal | ErrorKind::Closed) {
            return Err(self.identity.halt(&error));
        }
        Ok(Err(error))
    }

    /// Pauses after an outage. Any other error is fatal.
    pub(super) fn wait_out(&mut self, error: &Error, outages: u32, env: &mut Env) -> Step {
        if error.kind() != ErrorKind::Outage {
            return Err(self.identity.halt(error));
        }
        self.identity.note_outage(Some(error));
        env.sleep(back_off(outages))
    }

    pub(super) fn dispatch(&mut self, input: Option<&Batch>, env: &mut Env) -> Step {
        let input =
            input.map(|batch| (&batch.lineage, batch.lineage.times.as_ref().map_or(0, |_| self.present())));
        send_all(&mut self.emits, &mut self.outlet, input, env)
    }

    /// Gives the bolt tuples that have each failed `failures` times before.
    pub(super) fn execute(&mut self, batch: Batch, sender: Sender, failures: u32, env: &mut Env) -> Step {
        self.recent_time = batch
            .lineage
            .times
            .iter()
            .flat_map(|times| times.last())
            .fold(self.recent_time, |a, &b| a.max(b));
        self.flush_due.get_or_insert_with(|| Instant::now() + env.options().checkpoint_interval);
        let (mut parts, mut outages) = (vec![batch], 0);
        while let Some(batch) = parts.pop() {
            let Some((row, error)) = self.attempt(&batch, sender, failures, env)? else { continue };
            let rest = |start: usize| (start < batch.len()).then(|| batch.slice(start, batch.len() - start));
            match row {
                _ if error.kind() == ErrorKind::Outage => {
                    outages += 1;
                    self.wait_out(&error, outages, env)?;
                    parts.extend(rest(row.unwrap_or(0)));
                }
                None => {
                    parts.extend(rest(batch.len() / 2).into_iter().chain([batch.slice(0, batch.len() / 2)]))
                }
                Some(row) => {
                    parts.extend(rest(row + 1));
                    self.fail(Unfinished { batch: Arc::new(batch), row, sender, failures }, &error, env)?;
                }
            }
        }
        if outages > 0 {
            self.identity.note_outage(None);
        }
        Ok(())
    }

    /// One call of `execute_batch`. If it failed, tells why and, if that is known, at which row; the rows before
    /// that one are done.
    fn attempt(
        &mut self,
        batch: &Batch,
        sender: Sender,
        failures: u32,
        env: &mut Env,
    ) -> Step<Option<(Option<usize>, Error)>> {
        let (started, node) = (Instant::now(), self.identity.node());
        let is_keyed = node.kind == NodeKind::KeyedBolt;
        if is_keyed {
            self.keys.fill(batch, &node.keys[sender.input]);
        }
        let input = Input {
            batch,
            source: &node.sources[sender.input],
            task: sender.task,
            keys: is_keyed.then_some(&self.keys),
        };
        let mut out = Output::new(&mut self.emits, &self.settlements, self.watermark, None);
        self.bolt.state().into_iter().for_each(|state| state.begin());
        let result = self.identity.watch(|| self.bolt.execute_batch(&input, &mut out));
        let Output { row, mut holds, anchored, .. } = out;
        if let Some(state) = self.bolt.state().filter(|_| row == NO_ROW && !holds.is_empty()) {
            state.note_hold();
        }
        let error = self.undo_if_failed(result)?.err();
        let row = (row != NO_ROW).then_some(row as usize).or((batch.len() == 1).then_some(0));
        let done = if error.is_some() { row.unwrap_or(0) } else { batch.len() };
        self.pace.record(done.max(1), started.elapsed());
        holds.retain(|&(row, _)| (row as usize) < done);
        self.identity.debug(|log| {
            let fields = &self.identity.node().sources[sender.input].fields;
            let acked = (0..done).filter(|&row| holds.iter().all(|&(held, _)| held as usize != row));
            acked.for_each(|row| log(format_args!("ack {}", batch.row(row).to_map(fields))));
        });
        if holds.is_empty() {
            self.dispatch(Some(batch), env)?;
        } else {
            self.hold(&holds, Unfinished { batch: Arc::new(batch.clone()), row: 0, sender, failures }, env)?;
        }
        self.identity.acked(done.saturating_sub(holds.len()))?;
        self.anchor(anchored, error.as_ref().map(|_| done as u32), env)?;
        self.settle(env)?;
        Ok(error.map(|error| (row, error)))
    }

    /// Takes rows of `input`'s batch into custody, and dispatches the call's emits or makes them wait.
    fn hold(&mut self, holds: &[(u32, HeldId)], input: Unfinished, env: &mut Env) -> Step {
        let now = Instant::now();
        for &(row, id) in holds {
            let tuple = Unfinished { row: row as usize, ..input.clone() };
            env.ledger.toggle_edges(&tuple.ancestry().roots, hold_seed(id));
            self.holds.hold(id, tuple, now);
        }
        if !self.is_exact() {
            return self.dispatch(Some(&input.batch), env);
        }
        if self.bolt.state().is_some_and(|state| state.has_written_and_held()) {
            return Err(self.identity.failure(
                "one call both held a tuple and wrote managed state, which a restore would repeat; write the state \
                 in the call that acks the tuple",
            ));
        }
        let (held, present): (HashMap<_, _>, _) = (holds.iter().copied().collect(), self.present());
        for stream in 0..self.emits.stream_count() {
            for mut piece in self.emits.take(stream) {
                let anchors = match &piece.anchors {
                    Anchors::Same => (0..piece.batch.len() as u32).collect(),
                    Anchors::Rows(rows) => rows.clone(),
                };
                let (waiting, free): (Vec<u32>, _) =
                    (0..anchors.len() as u32).partition(|&at| held.contains_key(&anchors[at as usize]));
                for at in waiting.into_iter().map(|at| at as usize) {
                    let (values, target) = (piece.batch.row(at).to_values(), piece.targets.get(at).copied());
                    let target = target.filter(|&target| target != NO_TARGET);
                    self.holds.anchor(
                        AnchoredEmit { stream, values, target, anchors: [held[&anchors[at]]].into() },
                        true,
                    );
                }
                piece.batch = piece.batch.take(&free);
                piece.anchors = Anchors::Rows(free.iter().map(|&at| anchors[at as usize]).collect());
                piece.targets =
                    free.iter().filter_map(|&at| piece.targets.get(at as usize).copied()).collect();
                send_piece(stream, piece, &mut self.outlet, Some((&input.batch.lineage, present)), env)?;
            }
        }
        Ok(())
    }

    /// The emits from `failed_row` on come from a call that failed, and that may have acked their anchors. Under
    /// exactly-once they are dropped and those anchors run again; otherwise a repeat does no harm.
    fn anchor(&mut self, anchored: Vec<(u32, AnchoredEmit)>, failed_row: Option<u32>, env: &mut Env) -> Step {
        let (is_exact, mut free) = (self.is_exact(), Vec::new());
        for (row, emit) in anchored {
            if is_exact && failed_row.is_some_and(|failed| row >= failed) {
                self.holds.spoil(&emit);
            } else {
                free.extend(self.holds.anchor(emit, is_exact));
            }
        }
        self.release(free, env)
    }

    /// Sends emits that carry their own lineage.
    fn release(&mut self, emits: Vec<(AnchoredEmit, Ancestry)>, env: &mut Env) -> Step {
        if emits.is_empty() {
            return Ok(());
        }
        let mut ancestries = vec![Vec::new(); self.emits.stream_count()];
        for (emit, ancestry) in emits {
            self.emits.push_bare(emit.stream, &emit.values, emit.target);
            if let Some(fault) = self.emits.fault.take() {
                return Err(self.identity.failure(fault));
            }
            ancestries[emit.stream].push(ancestry);
        }
        for (stream, ancestries) in ancestries.iter().enumerate() {
            for Piece { mut batch, targets, .. } in self.emits.take(stream) {
                batch.lineage = Lineage::from_ancestries(ancestries);
                self.outlet.send(stream, &batch, &targets, env)?;
            }
        }
        Ok(())
    }

    /// Acts on the verdicts that held tuples have been given.
    pub(super) fn settle(&mut self, env: &mut Env) -> Step {
        let verdicts = self.settlements.take();
        if verdicts.is_empty() { Ok(()) } else { self.conclude(verdicts, env) }
    }

    pub(super) fn conclude(&mut self, verdicts: Vec<(HeldId, Result)>, env: &mut Env) -> Step {
        let (mut free, mut finished) = (Vec::new(), Vec::new());
        for (id, verdict) in verdicts {
            let Some(Settled { tuple, is_spoilt, emits }) = self.holds.settle(id, verdict.is_ok()) else {
                continue;
            };
            free.extend(emits);
            finished.push((id, tuple.ancestry().roots));
            match verdict {
                Ok(()) if is_spoilt => self.holds.retry_at(Instant::now(), tuple),
                Ok(()) => {
                    self.identity.debug(|log| log(format_args!("ack {}", self.record(&tuple))));
                    self.identity.note_outage(None);
                    self.identity.acked(1)?;
                }
                Err(error) => self.fail(tuple, &error, env)?,
            }
        }
        self.release(free, env)?;
        finished.iter().for_each(|(id, roots)| env.ledger.toggle_edges(roots, hold_seed(*id)));
        if self.is_exact() {
            env.changed(Urgency::Routine);
        }
        Ok(())
    }

    fn record(&self, tuple: &Unfinished) -> crate::tuple::Value {
        tuple.batch.row(tuple.row).to_map(&self.identity.node().sources[tuple.sender.input].fields)
    }

    /// Decides between failing the tuple's trees, a retry here, and the `errors` stream.
    fn fail(&mut self, tuple: Unfinished, error: &Error, env: &mut Env) -> Step {
        self.identity.count(|counts| counts.failed += 1);
        self.identity.debug(|log| log(format_args!("fail {}: {error}", self.record(&tuple))));
        let is_outage = error.kind() == ErrorKind::Outage;
        if is_outage {
            self.identity.note_outage(Some(error));
        }
        let (ancestry, failures) = (tuple.ancestry(), tuple.failures + u32::from(!is_outage));
        let retries = if self.identity.plan.guarantee() == Guarantee::AtMostOnce {
            0
        } else {
            env.options().max_retries
        };
        let cause = match error.kind() {
            ErrorKind::Fatal | ErrorKind::Closed => return Err(self.identity.halt(error)),
            ErrorKind::Rejected => error.to_string(),
            _ if !ancestry.roots.is_empty() => {
                let cause =
                    (!is_outage).then(|| format!("`{}`: {error}", self.identity.node().name()).into());
                env.ledger.fail(&ancestry.roots, cause.as_ref());
                return Ok(());
            }
            _ if failures <= retries || is_outage => {
                let tuple = Unfinished { batch: Arc::new(tuple.alone()), row: 0, failures, ..tuple };
                self.holds.retry_at(
                    Instant::now() + if is_outage { OUTAGE_PAUSE } else { back_off(failures) },
                    tuple,
                );
                return Ok(());
            }
            _ if failures == 1 => error.to_string(),
            _ => format!("failed {failures} times: {error}"),
        };
        self.emits.push_error(self.record(&tuple), &cause, ancestry.origin.as_ref(), tuple.row as u32, None);
        self.dispatch(Some(&tuple.batch), env)
    }
}
