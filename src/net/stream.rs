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
    pub(super) connection: quinn::Connection,
    pub(super) peer: Arc<str>,
    pub(super) send: SendStream,
    pub(super) receive: RecvStream,
}

impl Stream {
    /// Sends one frame.
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), NetError> {
        let body = encode(message);
        within(body.len() as u64, MAX_FRAME_BYTES).map_err(|fault| fault.at(&self.peer))?;
        self.write(&(body.len() as u32).to_le_bytes(), body.into()).await
    }

    /// Waits for the next frame.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, NetError> {
        let length = u32::from_le_bytes(self.read_array().await?);
        let body = self.read_body(length.into(), MAX_FRAME_BYTES).await?;
        decode(&body).map_err(|cause| self.refuse(Fault::Malformed(format!("{:.200}", cause.to_string()))))
    }

    /// Sends bytes of any length, without copying them.
    pub async fn send_bulk(&mut self, bytes: Bytes) -> Result<(), NetError> {
        self.write(&(bytes.len() as u64).to_le_bytes(), bytes).await
    }

    /// Receives what [`send_bulk`](Self::send_bulk) sent, if it is at most `limit` bytes.
    pub async fn receive_bulk(&mut self, limit: u64) -> Result<Bytes, NetError> {
        let length = u64::from_le_bytes(self.read_array().await?);
        self.read_body(length, limit).await.map(Bytes::from)
    }

    /// Resolves once the peer has stopped listening, or is gone.
    pub fn abandoned(&self) -> impl Future<Output = ()> + Send + use<> {
        let stopped = self.send.stopped();
        async move { drop(stopped.await) }
    }

    /// The two directions, for a protocol that brings its own framing from here on.
    pub fn into_halves(self) -> (SendStream, RecvStream) {
        (self.send, self.receive)
    }

    async fn write(&mut self, header: &[u8], body: Bytes) -> Result<(), NetError> {
        let written = self.send.write_all_chunks(&mut [Bytes::copy_from_slice(header), body]).await;
        written.map_err(|error| match error {
            WriteError::ConnectionLost(cause) => Fault::from(cause).at(&self.peer),
            other => Fault::Lost(other.to_string()).at(&self.peer),
        })
    }

    async fn read_array<const N: usize>(&mut self) -> Result<[u8; N], NetError> {
        let mut array = [0; N];
        match self.receive.read_exact(&mut array).await {
            Ok(()) => Ok(array),
            Err(ReadExactError::FinishedEarly(_)) => Err(self.ended()),
            Err(ReadExactError::ReadError(error)) => Err(self.unreadable(error)),
        }
    }

    async fn read_body(&mut self, length: u64, limit: u64) -> Result<Vec<u8>, NetError> {
        within(length, limit).map_err(|fault| self.refuse(fault))?;
        let mut body = Vec::with_capacity(length.min(MAX_PREALLOCATION) as usize);
        while body.len() < length as usize {
            let chunk = self.receive.read_chunk(length as usize - body.len(), true).await;
            let chunk = chunk.map_err(|error| self.unreadable(error))?.ok_or_else(|| self.ended())?;
            body.extend_from_slice(&chunk.bytes);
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
