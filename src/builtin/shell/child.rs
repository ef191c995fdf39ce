//! The conversation with one child, over pipes that never block.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use serde::Serialize;
use tracing::Level;

use super::Launch;
use super::frames::Frames;
use super::log::Log;
use super::message::{Message, write_json};
use super::process::Process;
use super::watcher::Pipes;

const READ_BYTES: usize = 64 << 10;
/// How long a child has to exit once one of its pipes is closed.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);
/// So many characters of a reported error are kept, from its end.
const ERROR_CHARS: usize = 4000;

/// Why a child is of no more use.
#[derive(Debug)]
pub enum Death {
    /// Its output has ended.
    Left,
    /// What it did, to follow the words "the process".
    Offence(String),
}

pub struct Child {
    process: Process,
    stdin: Option<Arc<File>>,
    stdout: Arc<File>,
    log: Arc<Log>,
    frames: Frames,
    outbox: Vec<u8>,
    was_pipe_full: bool,
    has_ended: bool,
    /// The last sign of life, or the last moment at which it owed none.
    heard: Instant,
    /// The same, without what is only for the log.
    progressed: Instant,
    was_last_an_error: bool,
    /// The error that it has reported since its last verdict.
    error: Option<String>,
    pub has_sent_pid: bool,
}

impl Child {
    pub fn start(launch: &Launch, log: &Arc<Log>, mut handshake: serde_json::Value) -> Result<Self, String> {
        let (process, stdin, stdout) = Process::start(launch, log)?;
        handshake["pidDir"] = process.pid_dir().to_string_lossy().into();
        let mut child = Self {
            process,
            stdin: Some(Arc::new(stdin)),
            stdout: Arc::new(stdout),
            log: log.clone(),
            frames: Frames::new(launch.message_limit),
            outbox: Vec::new(),
            was_pipe_full: false,
            has_ended: false,
            heard: Instant::now(),
            progressed: Instant::now(),
            was_last_an_error: false,
            error: None,
            has_sent_pid: false,
        };
        child.send(&handshake);
        Ok(child)
    }

    /// Queues a message for [`Child::flush`].
    pub fn send(&mut self, message: &impl Serialize) {
        self.send_with(|outbox| write_json(outbox, message));
    }

    /// Queues the message that `write` appends.
    pub fn send_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.outbox);
        self.outbox.extend_from_slice(b"\nend\n");
    }

    /// The bytes that wait for room in the pipe.
    pub fn backlog(&self) -> usize {
        self.outbox.len()
    }

    /// Writes as much as the pipe takes.
    pub fn flush(&mut self) {
        let Some(mut stdin) = self.stdin.as_deref().filter(|_| !self.outbox.is_empty()) else { return };
        match stdin.write(&self.outbox) {
            Ok(len) => {
                if self.was_pipe_full {
                    self.excuse(Instant::now());
                }
                self.outbox.drain(..len);
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            // It no longer reads. The end of its output or its silence will follow.
            Err(_) => self.outbox.clear(),
        }
        self.was_pipe_full = !self.outbox.is_empty();
    }

    /// Reads what has come, for [`Child::next`].
    pub fn read(&mut self) {
        let buffer = self.frames.buffer();
        buffer.reserve(READ_BYTES);
        match rustix::io::read(&*self.stdout, spare_capacity(buffer)) {
            Ok(1..) | Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => self.has_ended = true,
        }
    }

    /// The next message that has been read and is not just for the log.
    pub fn next(&mut self, now: Instant) -> Result<Option<Message>, Death> {
        let log = &self.log;
        while let Some(message) = self.frames.next(&mut |text| log.stray(text)).map_err(Death::Offence)? {
            let message = Message::from(message);
            let follows_error =
                std::mem::replace(&mut self.was_last_an_error, matches!(message, Message::Error(_)));
            match message {
                // These may well come from a timer, whatever the child's work is doing.
                Message::Metric(_) => {}
                Message::Remark(..) | Message::Error(_) => self.heard = now,
                Message::Sync if follows_error => self.heard = now,
                _ => (self.heard, self.progressed) = (now, now),
            }
            // Clients take the end of their input for a fault, and say so.
            let level = |level| if self.stdin.is_some() { level } else { Level::DEBUG };
            match message {
                Message::Sync if follows_error => return Ok(Some(Message::SyncAfterError)),
                Message::Metric(text) => log.say(level(Level::INFO), "metric", &text),
                Message::Pid => {
                    self.has_sent_pid = true;
                    return Ok(Some(Message::Pid));
                }
                Message::Remark(own, channel, text) => log.say(level(own), channel, &text),
                Message::Error(text) => {
                    log.say(level(Level::ERROR), "error", &text);
                    let cut = text.char_indices().nth_back(ERROR_CHARS).map_or(0, |(at, _)| at);
                    self.error = Some(text[cut..].trim().to_owned());
                }
                message => return Ok(Some(message)),
            }
        }
        if self.has_ended {
            self.frames.finish(&mut |text| log.stray(text));
            return Err(Death::Left);
        }
        Ok(None)
    }

    /// Goes through what has been read, as far as the `pid`.
    pub fn take_greeting(&mut self) -> Result<(), Death> {
        while !self.has_sent_pid {
            match self.next(Instant::now())? {
                Some(Message::Pid) => {}
                Some(early) => self.log.say(Level::WARN, "before its pid", &format!("{early:?}")),
                None => break,
            }
        }
        Ok(())
    }

    pub fn take_error(&mut self) -> Option<String> {
        self.error.take()
    }

    /// Notes that it owes no answer at this moment, so its silence up to now is no fault.
    pub fn excuse(&mut self, now: Instant) {
        (self.heard, self.progressed) = (now, now);
    }

    /// Since when it has done nothing but log.
    pub fn stalled_since(&self) -> Instant {
        self.progressed
    }

    pub fn silent_since(&self) -> Instant {
        self.heard
    }

    /// What to wait for.
    pub fn pipes(&self) -> Pipes {
        Pipes { readable: self.stdout.clone(), writable: self.stdin.clone().filter(|_| self.backlog() > 0) }
    }

    /// Kills what is left of it, and tells what happened, with its last words.
    pub fn bury(mut self, death: Death) -> String {
        let what = match death {
            Death::Left => match self.process.end(EXIT_PATIENCE) {
                Some(status) => format!("ended ({status})"),
                None => "closed its standard output".to_owned(),
            },
            Death::Offence(offence) => {
                self.process.end(Duration::ZERO);
                offence
            }
        };
        match (self.log.take_tail(), self.error) {
            (_, Some(error)) => format!("{what}:\n{error}"),
            (tail, None) if tail.is_empty() => what,
            (tail, None) => format!("{what}; its standard error ends with:\n{tail}"),
        }
    }

    /// Closes its input and lets it exit, so that it writes out its files and what it has printed.
    pub fn dismiss(mut self) {
        self.stdin = None;
        let deadline = Instant::now() + EXIT_PATIENCE;
        while Instant::now() < deadline {
            self.pipes().wait(deadline);
            self.read();
            if std::iter::from_fn(|| self.next(deadline).transpose()).any(|message| message.is_err()) {
                break;
            }
        }
        self.process.end(deadline.saturating_duration_since(Instant::now()));
        self.log.take_tail();
    }
}
