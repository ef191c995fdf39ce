//! The `feeder` spout, whose tuples are pushed from outside: by `streamd feed`, or through a [`Feeder`].
//!
//! It rewinds through its client. A session numbers its lines and keeps them until it hears that they are
//! committed, and the spout's position says how many lines of each session it has emitted. So a client that is
//! in doubt sends everything unconfirmed again, and each line still counts once.

mod handle;
mod inbox;
mod sessions;

use std::io::{self, BufRead, Read};
use std::time::SystemTime;

use bytes::{Buf, Bytes};
use memchr::memchr;
use serde::Deserialize;

pub use self::handle::{FeedError, Feeder, FeederSpout};
pub use self::inbox::{Attachment, Chunk, Gone, Inboxes};
use self::inbox::{Delivery, Inbox};
use self::sessions::Sessions;
pub use self::sessions::{SESSION_LIFETIME, SessionId};
use crate::builtin::format::{Decoder, Format, ReadKeys, TextKeys, readable};
use crate::component::{Context, DEFAULT_STREAM, Next, Position, Result, Spec, Spout, SpoutOutput};
use crate::tuple::{Origin, Origins};

/// Its `type` in a topology.
pub const TYPE: &str = "feeder";
/// The `source` of its dead letters, whose `position` is the line's number.
const SOURCE: &str = "feed";

/// A client's input as UTF-8, converted as the `stdin` spout would. Waits for the first bytes.
pub fn text_of<'a>(input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    TextKeys::default().of_stream(input)
}

#[derive(Deserialize)]
pub(super) struct Config {
    #[serde(rename = "..")]
    read: ReadKeys,
}

pub(super) struct LineFeeder {
    decoder: Decoder,
    sessions: Sessions,
    inbox: Option<Inbox>,
    /// What is left of the chunk at hand.
    current: Option<(Attached, Chunk)>,
}

/// A session, and which of its attachments is meant.
type Attached = (SessionId, u64);

pub(super) fn build(config: Config, spec: &mut Spec<'_>) -> Option<LineFeeder> {
    spec.rewindable();
    if config.read.format.is_some_and(|format| format != Format::Jsonl) || config.read.pattern.is_some() {
        spec.problem("format", "a feeder takes only JSON lines")
            .help("feed the text as a field, and put a `parse` bolt after it");
        return None;
    }
    let sample = || Err("nothing is fed until the topology runs".to_owned());
    let decoder = config.read.decoder(Some(Format::Jsonl), sample, spec)?;
    spec.typed_stream(DEFAULT_STREAM, decoder.fields().clone());
    Some(LineFeeder { decoder, sessions: Sessions::default(), inbox: None, current: None })
}

impl LineFeeder {
    /// Emits as many lines as there is room for, and leaves the rest in `chunk`.
    fn emit(&mut self, attached: Attached, chunk: &mut Chunk, out: &mut SpoutOutput) {
        let Some(emitted) = self.sessions.mark(attached) else { return chunk.text.clear() };
        let (room, mut numbers) = (out.room(), Vec::new());
        while !chunk.text.is_empty() && numbers.len() < room {
            let len = memchr(b'\n', &chunk.text).map_or(chunk.text.len(), |at| at + 1);
            chunk.before += 1;
            if chunk.before > *emitted {
                *emitted = chunk.before;
                let line = trimmed(&chunk.text, len, chunk.before);
                let text = simdutf8::basic::from_utf8(line).map_err(|_| "not UTF-8 text".to_owned());
                match text.and_then(|text| self.decoder.push(text)) {
                    Ok(is_row) => numbers.extend(is_row.then_some(chunk.before)),
                    Err(cause) => {
                        let origin = Origin { source: SOURCE.into(), position: chunk.before };
                        out.reject(readable(line), Some(&origin), format!("line {}: {cause}", chunk.before));
                    }
                }
                out.await_checkpoint();
            }
            chunk.text.advance(len);
        }
        let origins = Origins { source: SOURCE.into(), positions: numbers.into() };
        out.with().batch(self.decoder.finish(), Some(origins));
    }
}

fn trimmed(text: &Bytes, len: usize, number: u64) -> &[u8] {
    let line = text[..len].trim_ascii_end();
    line.strip_prefix("\u{feff}".as_bytes()).filter(|_| number == 1).unwrap_or(line)
}

impl Spout for LineFeeder {
    fn open(&mut self, context: &Context) -> Result {
        self.sessions = Sessions::restore(context.positions()?, context.index(), context.parallelism());
        self.inbox = Some(Inbox::open(context));
        Ok(())
    }

    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        loop {
            if let Some((attached, mut chunk)) = self.current.take() {
                self.emit(attached, &mut chunk, out);
                self.current = (!chunk.text.is_empty()).then_some((attached, chunk));
                return Ok(Next::More);
            }
            match self.inbox.as_mut().and_then(Inbox::take) {
                Some(Delivery::Attach { attached, confirmed, confirmations }) => {
                    self.sessions.attach(attached, confirmed, confirmations, SystemTime::now());
                }
                Some(Delivery::Lines(attached, chunk)) => self.current = Some((attached, chunk)),
                Some(Delivery::Done(session)) => self.sessions.forget(session),
                None => return Ok(Next::Idle),
            }
        }
    }

    fn position(&mut self) -> Result<Position> {
        Position::of(&self.sessions.save(SystemTime::now()))
    }

    fn committed(&mut self) -> Result {
        self.sessions.confirm();
        Ok(())
    }
}
