//! The `shell` spout: takes turns with its child.
//!
//! A turn is all the acks that have gathered and then one other command, in one write. So acks cost no round
//! trips of their own, and a command in which the child may emit, and wait for task ids, is never followed by
//! another. `next` is never sent ahead: a child that sleeps in it would hold up everything behind.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Launch;
use super::child::Death;
use super::keeper::Keeper;
use super::message::{Emitted, Message};
use super::streams::{Fate, Streams};
use crate::component::{Context, MessageId, Next, Result, Spout, SpoutOutput};
use crate::tuple::Value;

/// The pause after a `next` that brought nothing doubles between these.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// An answer that comes within this time is waited for on the spot, which saves waking two threads.
const MOMENT: Duration = Duration::from_micros(500);
/// How long storm.js gets to show that it answers a kind of command at all.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum Command {
    Next,
    Ack,
    Fail,
    Activate,
    Deactivate,
}

#[derive(Serialize)]
struct Order {
    command: Command,
    id: Value,
}

impl Order {
    fn plain(command: Command) -> Self {
        Self { command, id: Value::String(String::new()) }
    }
}

pub struct ShellSpout {
    launch: Launch,
    task: Option<Task>,
}

struct Task {
    keeper: Keeper,
    streams: Streams,
    is_active: bool,
    /// What the present child calls its emits. A new child hears nothing of an earlier one's.
    ids: HashMap<MessageId, Value>,
    last_id: MessageId,
    orders: VecDeque<Order>,
    syncs_owed: usize,
    /// In storm.js, the commands that a spout does not override get no `sync`. So there, each is first sent on
    /// its own, and this tells whether it was answered.
    is_answered: Option<HashMap<Command, bool>>,
    probe: Option<Command>,
    emitted: u64,
    /// The count of emits when the open turn's `next` was sent.
    asked_at: Option<u64>,
    pause: Duration,
}

impl ShellSpout {
    pub(super) fn new(launch: Launch) -> Self {
        Self { launch, task: None }
    }

    fn task(&mut self) -> &mut Task {
        self.task.as_mut().expect("a spout is opened first")
    }
}

impl Spout for ShellSpout {
    fn open(&mut self, context: &Context) -> Result {
        let is_javascript = self.launch.command.iter().map(Path::new).any(|word| {
            word.ends_with("node")
                || word.extension().is_some_and(|it| it == "js" || it == "cjs" || it == "mjs")
        });
        self.task = Some(Task {
            keeper: Keeper::open(&self.launch, context)?,
            streams: Streams::new(context),
            is_active: false,
            ids: HashMap::new(),
            last_id: 0,
            orders: VecDeque::new(),
            syncs_owed: 0,
            is_answered: is_javascript.then(|| [(Command::Next, true)].into()),
            probe: None,
            emitted: 0,
            asked_at: None,
            pause: FIRST_PAUSE,
        });
        Ok(())
    }

    fn activate(&mut self, _: &mut SpoutOutput) -> Result {
        let task = self.task();
        // After a rollback it is activated again, with nothing between.
        if !std::mem::replace(&mut task.is_active, true) {
            task.orders.push_back(Order::plain(Command::Activate));
        }
        Ok(())
    }

    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        self.task().advance(out)
    }

    fn ack(&mut self, id: MessageId, out: &mut SpoutOutput) -> Result {
        self.ack_all(&mut [id].iter(), out)
    }

    fn ack_all(&mut self, ids: &mut std::slice::Iter<'_, MessageId>, out: &mut SpoutOutput) -> Result {
        self.task().pass_on(Command::Ack, ids, out)
    }

    fn fail(&mut self, id: MessageId, out: &mut SpoutOutput) -> Result {
        self.task().pass_on(Command::Fail, &mut [id].iter(), out)
    }

    fn deactivate(&mut self, out: &mut SpoutOutput) -> Result {
        let task = self.task();
        task.is_active = false;
        task.orders.push_back(Order::plain(Command::Deactivate));
        task.deliver_all(out)
    }

    fn close(&mut self) {
        self.task().keeper.close();
    }
}

impl Task {
    /// Verdicts go with the next turn, which only an active spout has.
    fn pass_on(
        &mut self,
        command: Command,
        ids: &mut std::slice::Iter<'_, MessageId>,
        out: &mut SpoutOutput,
    ) -> Result {
        self.orders.extend(ids.filter_map(|id| Some(Order { command, id: self.ids.remove(id)? })));
        if self.is_active { Ok(()) } else { self.deliver_all(out) }
    }

    /// Goes on with the open turn, or starts one, without blocking for more than a moment.
    fn advance(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let (now, emitted) = (Instant::now(), self.emitted);
        self.keeper.revive(now)?;
        loop {
            self.start_turn(now);
            self.listen(now + MOMENT, out)?;
            let is_over = self.syncs_owed == 0 && self.keeper.ready().is_some();
            let brought_nothing = self.asked_at.take_if(|_| is_over) == Some(self.emitted);
            if self.emitted > emitted {
                self.pause = FIRST_PAUSE;
                return Ok(Next::More);
            } else if brought_nothing {
                let pause = self.pause;
                self.pause = LONGEST_PAUSE.min(pause * 2);
                return Ok(Next::After(pause));
            } else if !is_over {
                self.keeper.watch(self.deadline(), false);
                return Ok(Next::Idle);
            }
        }
    }

    /// Blocks until the child has answered every order, or has died. Emitting does not earn it more time, and only
    /// an active spout starts another child.
    fn deliver_all(&mut self, out: &mut SpoutOutput) -> Result {
        let patience = self.keeper.patience();
        let deadline = Instant::now() + patience;
        while self.keeper.ready().is_some() && (self.syncs_owed > 0 || !self.orders.is_empty()) {
            let now = Instant::now();
            if now >= deadline {
                let patience = humantime::format_duration(patience);
                self.keeper.abandon(format!("was still busy {patience} after it was to stop, and was killed (`next_tuple` must return, not loop)"));
                self.forget_child();
                break;
            }
            self.start_turn(now);
            self.listen(deadline.min(self.deadline()), out)?;
        }
        self.orders.clear();
        Ok(())
    }

    fn start_turn(&mut self, now: Instant) {
        let Some(child) = self.keeper.ready().filter(|_| self.syncs_owed == 0) else { return };
        child.excuse(now);
        while let Some(order) =
            self.orders.pop_front().or(self.is_active.then(|| Order::plain(Command::Next)))
        {
            let is_answered =
                self.is_answered.as_ref().map_or(Some(true), |it| it.get(&order.command).copied());
            child.send(&order);
            self.syncs_owed += usize::from(is_answered != Some(false));
            self.probe = is_answered.is_none().then_some(order.command);
            self.asked_at = (order.command == Command::Next).then_some(self.emitted);
            if order.command != Command::Ack || self.probe.is_some() {
                break;
            }
        }
    }

    fn deadline(&self) -> Instant {
        let probed = self.keeper.child.as_ref().filter(|_| self.probe.is_some());
        probed.map_or(self.keeper.deadline(), |child| child.silent_since() + PROBE_PATIENCE)
    }

    /// Acts on the child's messages, after waiting for some until `until` at most.
    fn listen(&mut self, until: Instant, out: &mut SpoutOutput) -> Result {
        let Err(death) = self.hear(until, out) else { return Ok(()) };
        self.keeper.bury(death, false)?;
        self.forget_child();
        Ok(())
    }

    fn forget_child(&mut self) {
        self.ids.clear();
        self.orders = self.is_active.then(|| Order::plain(Command::Activate)).into_iter().collect();
        (self.syncs_owed, self.probe, self.asked_at) = (0, None, None);
    }

    fn hear(&mut self, until: Instant, out: &mut SpoutOutput) -> Result<(), Death> {
        let Some(child) = &mut self.keeper.child else { return Ok(()) };
        child.flush();
        if self.syncs_owed > 0 {
            child.pipes().wait(until);
        }
        child.read();
        let now = Instant::now();
        while let Some(message) = self.keeper.child.as_mut().map_or(Ok(None), |child| child.next(now))? {
            match message {
                Message::Emit(emit) => self.emit(emit, out),
                Message::Sync | Message::SyncAfterError => {
                    self.keeper.note_work(now);
                    // pystorm adds one of its own to each error.
                    self.syncs_owed = self.syncs_owed.saturating_sub(1);
                    self.end_probe(true);
                }
                _ => {}
            }
        }
        self.keeper.child.iter_mut().for_each(|child| child.flush());
        match self.probe {
            Some(_) if now >= self.deadline() => self.end_probe(false),
            None if self.syncs_owed > 0 || self.keeper.ready().is_none() => self.keeper.check_silence(now)?,
            _ => {}
        }
        Ok(())
    }

    fn end_probe(&mut self, is_answered: bool) {
        if let Some((command, known)) = self.probe.take().zip(self.is_answered.as_mut()) {
            known.insert(command, is_answered);
            self.syncs_owed = 0;
        }
    }

    fn emit(&mut self, mut emit: Emitted, out: &mut SpoutOutput) {
        let mut receivers = Vec::new();
        match self.streams.judge(&mut emit, &self.keeper.log) {
            Fate::Send(task) => {
                let mut started = task.into_iter().fold(out.to(&emit.stream), |it, task| it.direct(task));
                if let Some(own) = emit.id.take() {
                    self.last_id += 1;
                    self.ids.insert(self.last_id, own);
                    started = started.id(self.last_id);
                }
                match emit.wants_tasks {
                    true => receivers = started.emit_routed(emit.tuple()),
                    false => started.emit(emit.tuple()),
                }
            }
            Fate::Drop => {}
            Fate::Report => out.reject(&emit.values, None, Streams::REPORTED),
            Fate::Refuse(cause) => out.reject(&emit.values, None, cause),
        }
        self.emitted += 1;
        // What was not sent has no tree to wait for, and would fare no better a second time.
        self.orders.extend(emit.id.map(|id| Order { command: Command::Ack, id }));
        if let Some(child) = self.keeper.child.as_mut().filter(|_| emit.wants_tasks) {
            child.send(&receivers);
        }
    }
}
