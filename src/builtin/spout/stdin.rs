//! The `stdin` spout. A thread waits for the input and wakes the task, so that the task never blocks.

use std::io::{self, BufReader, Read};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::task::Waker;
use std::thread;

use bytes::{Buf, Bytes};
use serde::Deserialize;

use crate::builtin::format::{Bookmark, Decoder, ReadKeys, Records, Step, Text, TextKeys};
use crate::component::{
    Context, DEFAULT_STREAM, Error, Guarantee, Next, Parallelism, Position, Result, Spec, Spout, SpoutOutput,
};

const CHUNK: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 2;

#[derive(Deserialize)]
pub struct Config {
    #[serde(rename = "..")]
    read: ReadKeys,
    #[serde(rename = "..text")]
    text: TextKeys,
}

pub struct Stdin {
    decoder: Decoder,
    /// Until it is opened.
    text: Option<TextKeys>,
    records: Option<Records>,
}

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Stdin> {
    // It claims to rewind so that it needs no tuple trees, which could not bring lost input back either.
    spec.rewindable().bounded().may_idle().parallelism(Parallelism::OnlyOne);
    spec.gives_only(Guarantee::AtMostOnce, "standard input cannot be read again after a crash");
    config.text.check(spec);
    let sample = || Err("standard input is not read until the topology runs".to_owned());
    let decoder = config.read.decoder(None, sample, spec)?;
    spec.typed_stream(DEFAULT_STREAM, decoder.fields().clone());
    Some(Stdin { decoder, text: Some(config.text), records: None })
}

impl Spout for Stdin {
    fn open(&mut self, context: &Context) -> Result {
        let keys = self.text.take().expect("a spout is opened once");
        let limit = keys.record_limit();
        let text = Text::Stream(Box::new(Chunks::start(keys, context.waker())?));
        self.records = Some(Records::new(text, "stdin".into(), limit, Bookmark::default()));
        Ok(())
    }

    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let records = self.records.as_mut().expect("a spout is opened first");
        match records.emit(0..u64::MAX, &mut self.decoder, out) {
            Ok(Step::More) => Ok(Next::More),
            Ok(Step::Pending) => Ok(Next::Idle),
            Ok(Step::Done) => Ok(Next::Done),
            Err(error) => Err(Error::fatal(format!("cannot read standard input: {error}"))),
        }
    }

    fn position(&mut self) -> Result<Position> {
        Position::of(&())
    }
}

/// Standard input as a reader that fails with `WouldBlock` rather than wait.
struct Chunks {
    receiver: Receiver<io::Result<Bytes>>,
    chunk: Bytes,
}

impl Chunks {
    fn start(keys: TextKeys, waker: Waker) -> io::Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(CHUNKS_AHEAD);
        thread::Builder::new().name("stdin".to_owned()).spawn(move || {
            let forward = || {
                let mut text = keys.of_stream(BufReader::with_capacity(CHUNK, io::stdin()))?;
                let mut buffer = vec![0; CHUNK];
                loop {
                    match text.read(&mut buffer) {
                        Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                        Err(error) => return Err(error),
                        Ok(len)
                            if len > 0 && sender.send(Ok(Bytes::copy_from_slice(&buffer[..len]))).is_ok() =>
                        {
                            waker.wake_by_ref();
                        }
                        Ok(_) => return Ok(()),
                    }
                }
            };
            if let Err(error) = forward() {
                // Wrapped, so that a `WouldBlock` of the descriptor's own is not taken for a pause.
                _ = sender.send(Err(io::Error::other(error)));
            }
            drop(sender);
            waker.wake();
        })?;
        Ok(Self { receiver, chunk: Bytes::new() })
    }
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() {
            self.chunk = match self.receiver.try_recv() {
                Ok(chunk) => chunk?,
                Err(TryRecvError::Empty) => return Err(io::ErrorKind::WouldBlock.into()),
                Err(TryRecvError::Disconnected) => return Ok(0),
            };
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
