//! Frames on a QUIC stream: a little-endian `u32` length, then that many bytes of MessagePack.
//!
//! A length is checked before anything is allocated for it. A peer that breaks the format loses its
//! connection and is told why. The end of a stream is always an error here, because QUIC also ends
//! a stream cleanly when its writer is merely dropped: protocols say that they are done in a frame.

use std::sync::Arc;

use bytes::Bytes;
use quinn::{ReadError, ReadExactError, RecvStream, SendStream, WriteError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Fault, NetError};

/// The most that one frame holds. Anything larger travels as bulk.
pub const MAX_FRAME_BYTES: u64 = 16 << 20;
/// Deeper nesting could overflow the stack.
const MAX_DEPTH: usize = 128;
/// Bulk data beyond this is given memory only as it arrives.
const MAX_PREALLOCATION: u64 = 64 << 20;

/// MessagePack with field names, so that a later release can add fields.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("protocol types always serialize")
}

/// The reverse of [`encode`].
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut deserializer)
}

/// An ordered, flow-controlled exchange in both directions: one request, transfer or subscription.
///
/// No method is cancel-safe: after abandoning a call, drop the stream.
#[derive(Debug)]
pub struct Stream {
    /// The direction towards the peer, for use at the same time as the other.
    pub writer: Writer,
    /// The direction from the peer.
    pub reader: Reader,
}

impl Stream {
    pub(super) fn new(
        connection: quinn::Connection,
        peer: Arc<str>,
        (send, receive): (SendStream, RecvStream),
    ) -> Self {
        Self { writer: Writer { peer: peer.clone(), send }, reader: Reader { connection, peer, receive } }
    }

    /// See [`Writer::send`].
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), NetError> {
        self.writer.send(message).await
    }

    /// See [`Reader::receive`].
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, NetError> {
        self.reader.receive().await
    }

    /// Sends bytes of any length, without copying them.
    pub async fn send_bulk(&mut self, bytes: Bytes) -> Result<(), NetError> {
        self.writer.write(&mut bulk(bytes)).await
    }

    /// Receives what [`send_bulk`](Self::send_bulk) sent, if it is at most `limit` bytes.
    pub async fn receive_bulk(&mut self, limit: u64) -> Result<Bytes, NetError> {
        self.reader.receive_bulk(limit, Vec::with_capacity, Vec::extend_from_slice).await.map(Bytes::from)
    }

    /// Resolves once the peer has stopped listening, or is gone.
    pub fn abandoned(&self) -> impl Future<Output = ()> + Send + use<> {
        let stopped = self.writer.send.stopped();
        async move { drop(stopped.await) }
    }

    /// The two directions, for a protocol that brings its own framing from here on.
    pub fn into_halves(self) -> (SendStream, RecvStream) {
        (self.writer.send, self.reader.receive)
    }
}

fn bulk(bytes: Bytes) -> [Bytes; 2] {
    [Bytes::copy_from_slice(&(bytes.len() as u64).to_le_bytes()), bytes]
}

/// The sending direction of a [`Stream`].
#[derive(Debug)]
pub struct Writer {
    peer: Arc<str>,
    send: SendStream,
}

impl Writer {
    /// Sends one frame.
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), NetError> {
        self.write(&mut self.frame(message)?).await
    }

    /// Sends a frame and then bulk, which can share a packet.
    pub async fn send_with_bulk(&mut self, message: &impl Serialize, bytes: Bytes) -> Result<(), NetError> {
        self.write([self.frame(message)?, bulk(bytes)].as_flattened_mut()).await
    }

    /// Lets what is written here overtake the connection's other streams.
    pub fn make_urgent(&self) {
        // This fails only if the stream has ended, which the next write reports.
        _ = self.send.set_priority(1);
    }

    fn frame(&self, message: &impl Serialize) -> Result<[Bytes; 2], NetError> {
        let body = encode(message);
        within(body.len() as u64, MAX_FRAME_BYTES).map_err(|fault| fault.at(&self.peer))?;
        Ok([Bytes::copy_from_slice(&(body.len() as u32).to_le_bytes()), body.into()])
    }

    async fn write(&mut self, chunks: &mut [Bytes]) -> Result<(), NetError> {
        self.send.write_all_chunks(chunks).await.map_err(|error| match error {
            WriteError::ConnectionLost(cause) => Fault::from(cause).at(&self.peer),
            other => Fault::Lost(other.to_string()).at(&self.peer),
        })
    }
}

/// The receiving direction of a [`Stream`].
#[derive(Debug)]
pub struct Reader {
    connection: quinn::Connection,
    peer: Arc<str>,
    receive: RecvStream,
}

impl Reader {
    /// Waits for the next frame.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, NetError> {
        let length = u32::from_le_bytes(self.read_array().await?).into();
        let body =
            self.read_body(length, MAX_FRAME_BYTES, Vec::with_capacity, Vec::extend_from_slice).await?;
        decode(&body).map_err(|cause| self.malformed(cause))
    }

    /// Receives bulk of at most `limit` bytes, into any kind of buffer.
    pub async fn receive_bulk<B>(
        &mut self,
        limit: u64,
        with_capacity: fn(usize) -> B,
        extend: fn(&mut B, &[u8]),
    ) -> Result<B, NetError> {
        let length = u64::from_le_bytes(self.read_array().await?);
        self.read_body(length, limit, with_capacity, extend).await
    }

    /// Ends the connection of a peer that has broken the protocol, and tells it why.
    pub fn malformed(&self, cause: impl ToString) -> NetError {
        self.refuse(Fault::Malformed(format!("{:.200}", cause.to_string())))
    }

    async fn read_array<const N: usize>(&mut self) -> Result<[u8; N], NetError> {
        let mut array = [0; N];
        match self.receive.read_exact(&mut array).await {
            Ok(()) => Ok(array),
            Err(ReadExactError::FinishedEarly(_)) => Err(self.ended()),
            Err(ReadExactError::ReadError(error)) => Err(self.unreadable(error)),
        }
    }

    async fn read_body<B>(
        &mut self,
        length: u64,
        limit: u64,
        with_capacity: fn(usize) -> B,
        extend: fn(&mut B, &[u8]),
    ) -> Result<B, NetError> {
        within(length, limit).map_err(|fault| self.refuse(fault))?;
        let (mut body, mut missing) =
            (with_capacity(length.min(MAX_PREALLOCATION) as usize), length as usize);
        while missing > 0 {
            let chunk = self.receive.read_chunk(missing, true).await;
            let chunk = chunk.map_err(|error| self.unreadable(error))?.ok_or_else(|| self.ended())?;
            extend(&mut body, &chunk.bytes);
            missing -= chunk.bytes.len();
        }
        Ok(body)
    }

    fn refuse(&self, fault: Fault) -> NetError {
        self.connection.close(1u8.into(), format!("this end {fault}").as_bytes());
        fault.at(&self.peer)
    }

    fn ended(&self) -> NetError {
        Fault::Lost("the stream ended early".to_owned()).at(&self.peer)
    }

    fn unreadable(&self, error: ReadError) -> NetError {
        match error {
            ReadError::ConnectionLost(cause) => Fault::from(cause).at(&self.peer),
            other => Fault::Lost(other.to_string()).at(&self.peer),
        }
    }
}

fn within(bytes: u64, limit: u64) -> Result<(), Fault> {
    if bytes <= limit { Ok(()) } else { Err(Fault::Oversized { bytes, limit }) }
}
