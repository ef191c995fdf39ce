//! What workers say to each other.
//!
//! A stream opens with an [`Opening`], and is answered with an [`Admission`] once its attempt has started at the
//! other end. After that, what the opener sends is numbered.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cluster::feed::Route;
use crate::engine::{ChannelId, Note, Outcome, Watermark};
use crate::net::{NetError, Reader, Writer};

/// The most that one batch takes on the wire.
pub const MAX_BATCH_BYTES: u64 = 1 << 30;

/// Names an attempt throughout the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptId {
    /// The [run](crate::engine::Manifest::run) that it belongs to.
    pub run: u64,
    /// Higher than that of any attempt that its workers took part in before.
    pub number: u64,
}

/// The first frame of a stream to a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opening {
    /// The attempt that the caller runs.
    pub attempt: AttemptId,
    /// What follows.
    pub purpose: Purpose,
}

/// What a stream to a worker carries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Purpose {
    /// [`Post`]s from this worker. The only answer is to the farewell.
    Notes(usize),
    /// [`Item`]s, which are answered with [`Credit`]s.
    Channel(ChannelId),
    /// A client's lines, which a node passes on.
    Feed(Route),
}

/// Whether a stream is taken, or why not.
pub type Admission = Result<(), String>;

/// A channel's message.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Item {
    /// The archive of a batch follows, as bulk. This is its seed.
    Data(u64),
    /// As in [`Message`](crate::engine::Message).
    Watermark(Watermark),
    /// As in `Message`.
    Barrier(u64),
    /// As in `Message`. The stream goes on.
    End(bool),
}

/// The receiver has finished this many more tuples, and now has this pace.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Credit(pub usize, pub usize);

/// A frame on the stream of notes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Post {
    /// For the engine.
    Note(Note),
    /// The attempt has ended at the sender. This is the end marker of all streams between the two.
    Farewell(Outcome),
}

/// Numbers the frames of one stream, from 0.
#[derive(Debug, Default)]
pub(super) struct Sequence(u64);

impl Sequence {
    pub async fn send(
        &mut self,
        writer: &mut Writer,
        body: &impl Serialize,
        bulk: Option<Bytes>,
    ) -> Result<(), NetError> {
        let frame = (self.0, body);
        self.0 += 1;
        match bulk {
            Some(bulk) => writer.send_with_bulk(&frame, bulk).await,
            None => writer.send(&frame).await,
        }
    }

    pub async fn receive<T: DeserializeOwned>(&mut self, reader: &mut Reader) -> Result<T, NetError> {
        let (number, body): (u64, T) = reader.receive().await?;
        if number != self.0 {
            return Err(reader.malformed(format!("frame {number} came in place of frame {}", self.0)));
        }
        self.0 += 1;
        Ok(body)
    }
}
