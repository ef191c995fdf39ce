//! One channel on one stream: messages one way, and credit the other.
//!
//! A tuple counts against its sender's window until the bolt at the other end has finished it, so the sender
//! sees a remote bolt's load and pace just as it sees a local one's, and no more waits behind slow code than
//! within a worker. Bytes are bounded likewise. Barriers and watermarks need no credit.

use std::collections::VecDeque;
use std::convert::Infallible;

use bytes::Bytes;
use tokio::sync::watch;

use super::wire::{Credit, Item, MAX_BATCH_BYTES, Sequence};
use crate::engine::{Channel, Message};
use crate::net::{NetError, Reader, Stream, Writer};
use crate::tuple::{Batch, WireBuffer};

/// Enough to cover a round trip, even for a channel with a small share of its receiver's inbox.
const LEAST_BYTES_IN_FLIGHT: usize = 256 << 10;

/// A channel never ends by itself.
type Broken = Result<Infallible, NetError>;

/// Running totals of tuples.
#[derive(Clone, Copy, Default)]
struct Tally {
    sent: usize,
    finished: usize,
}

/// Sends what is put into `channel`, until the stream breaks.
pub async fn send(channel: &Channel, mut stream: Stream) -> Broken {
    let tally = watch::Sender::new(Tally::default());
    tokio::select! {
        biased;
        broken = take_credit(channel, &mut stream.reader, &tally) => broken,
        broken = send_messages(channel, &mut stream.writer, &tally) => broken,
    }
}

async fn send_messages(channel: &Channel, writer: &mut Writer, tally: &watch::Sender<Tally>) -> Broken {
    let (mut sequence, mut credit) = (Sequence::default(), tally.subscribe());
    let mut flight = Flight::new(LEAST_BYTES_IN_FLIGHT.max(2 * channel.most_bytes()));
    loop {
        let (item, bulk) = match channel.receive().await {
            Message::Data { batch, seed } => {
                _ = credit.wait_for(|tally| flight.has_room(tally.finished)).await;
                let archive = Bytes::from_owner(batch.to_wire());
                tally.send_modify(|tally| {
                    tally.sent += batch.len();
                    flight.add(tally.sent, archive.len());
                });
                (Item::Data(seed), Some(archive))
            }
            Message::Watermark(watermark) => (Item::Watermark(watermark), None),
            Message::Barrier(checkpoint) => (Item::Barrier(checkpoint), None),
            Message::End { is_fresh } => (Item::End(is_fresh), None),
        };
        sequence.send(writer, &item, bulk).await?;
    }
}

async fn take_credit(channel: &Channel, reader: &mut Reader, tally: &watch::Sender<Tally>) -> Broken {
    loop {
        let Credit(rows, pace) = reader.receive().await?;
        let Tally { sent, finished } = *tally.borrow();
        if rows > sent - finished {
            return Err(reader.malformed("credit for tuples that were never sent"));
        }
        tally.send_modify(|tally| tally.finished += rows);
        channel.finished(rows, pace);
    }
}

/// The batches that are sent and not yet finished.
struct Flight {
    /// The number of each one's last tuple, and its bytes.
    batches: VecDeque<(usize, usize)>,
    bytes: usize,
    most_bytes: usize,
}

impl Flight {
    fn new(most_bytes: usize) -> Self {
        Self { batches: VecDeque::new(), bytes: 0, most_bytes }
    }

    fn add(&mut self, last_tuple: usize, bytes: usize) {
        self.batches.push_back((last_tuple, bytes));
        self.bytes += bytes;
    }

    fn has_room(&mut self, finished: usize) -> bool {
        while let Some((_, bytes)) = self.batches.pop_front_if(|(last_tuple, _)| *last_tuple <= finished) {
            self.bytes -= bytes;
        }
        self.bytes < self.most_bytes
    }
}

/// Fills `channel`, until the stream breaks.
pub async fn receive(channel: &Channel, mut stream: Stream) -> Broken {
    stream.writer.make_urgent();
    tokio::select! {
        biased;
        broken = receive_messages(channel, &mut stream.reader) => broken,
        broken = give_credit(channel, &mut stream.writer) => broken,
    }
}

async fn receive_messages(channel: &Channel, reader: &mut Reader) -> Broken {
    let mut sequence = Sequence::default();
    loop {
        let message = match sequence.receive(reader).await? {
            Item::Data(seed) => Message::Data { batch: receive_batch(reader).await?, seed },
            Item::Watermark(watermark) => Message::Watermark(watermark),
            Item::Barrier(checkpoint) => Message::Barrier(checkpoint),
            Item::End(is_fresh) => Message::End { is_fresh },
        };
        channel.send(message).await;
    }
}

async fn receive_batch(reader: &mut Reader) -> Result<Batch, NetError> {
    let archive = reader
        .receive_bulk(MAX_BATCH_BYTES, WireBuffer::with_capacity, WireBuffer::extend_from_slice)
        .await?;
    match Batch::from_wire(archive) {
        Ok(batch) if batch.is_empty() => Err(reader.malformed("an empty batch")),
        batch => batch.map_err(|cause| reader.malformed(cause)),
    }
}

async fn give_credit(channel: &Channel, writer: &mut Writer) -> Broken {
    loop {
        let rows = channel.newly_finished().await;
        writer.send(&Credit(rows, channel.gauge().pace())).await?;
    }
}
