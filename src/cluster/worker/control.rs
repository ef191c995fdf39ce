//! What a supervisor and its worker say to each other, over a socket that is the worker's standard input.
//!
//! Frames are a little-endian `u32` length and that many bytes of MessagePack. The supervisor dismisses the
//! worker by closing its end.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::cluster::status::Pulse;
use crate::cluster::topologies::{AttemptNumber, Culprit, Submission};
use crate::engine::{Counts, Manifest};
use crate::net::{ClusterId, ClusterKey, decode, encode};

/// From the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Comes first, and once.
    Brief(Briefing),
    /// Starts an attempt, which may only follow [`Notice::Idle`], or changes how it should run.
    Run(Duty),
    /// Answered with [`Notice::Pulse`].
    Ping,
}

/// What stays the same for a worker's whole life.
#[derive(Debug, Serialize, Deserialize)]
pub struct Briefing {
    /// The topology's name.
    pub topology: String,
    /// What it is to run.
    pub submission: Arc<Submission>,
    /// The cluster's id.
    pub cluster: ClusterId,
    /// The cluster's key, which is why this goes over a socket.
    pub key: ClusterKey,
    /// Where its node is reached from this machine.
    pub node: SocketAddr,
    /// Where its node listens. It listens on the same host.
    pub bound: SocketAddr,
    /// The ports to choose from; any if `None`.
    pub ports: Option<RangeInclusive<u16>>,
    /// An empty folder that lasts as long as the process.
    pub scratch: PathBuf,
}

/// A worker's part in one attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Duty {
    /// The attempt.
    pub attempt: AttemptNumber,
    /// This worker's index.
    pub worker: usize,
    /// Where each worker listens.
    pub addresses: Vec<String>,
    /// The worker of each executor.
    pub placement: Vec<usize>,
    /// What to restore.
    pub manifest: Arc<Manifest>,
    /// Whether a worker of an earlier attempt may still be around, frozen or cut off.
    pub is_takeover: bool,
    /// The only part that changes.
    pub pace: Pace,
}

/// How an attempt should run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pace {
    /// With its spouts emitting.
    Active,
    /// With them paused.
    Inactive,
    /// It should commit what is under way, and end.
    Draining,
    /// It is over, and should end at once.
    Aborted,
}

/// From the worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// It holds nothing of any attempt, and listens on this port.
    Idle(u16),
    /// Its components are open.
    Opened,
    /// It has drained, or reached the end of input, with these counts.
    Ended(BTreeMap<String, Counts>),
    /// Its attempt has failed, or it cannot run the topology at all.
    Broken(Culprit, String),
    /// It is alive.
    Pulse(Pulse),
}

/// Serves one end of the socket. Sending never waits, and the receiver ends when the other end is closed.
pub fn connect<Out, In>(socket: UnixStream) -> io::Result<(UnboundedSender<Out>, UnboundedReceiver<In>)>
where
    Out: Serialize + Send + 'static,
    In: DeserializeOwned + Send + 'static,
{
    socket.set_nonblocking(true)?;
    let (mut reader, mut writer) = tokio::net::UnixStream::from_std(socket)?.into_split();
    let ((sender, mut outgoing), (incoming, receiver)) = (unbounded_channel::<Out>(), unbounded_channel());
    tokio::spawn(async move {
        while let Some(body) = outgoing.recv().await.map(|message| encode(&message)) {
            writer.write_all(&[&(body.len() as u32).to_le_bytes()[..], &body].concat()).await.ok()?;
        }
        Some(())
    });
    tokio::spawn(async move {
        while let Ok(length) = reader.read_u32_le().await {
            let mut body = Vec::new();
            (&mut reader).take(length.into()).read_to_end(&mut body).await.ok()?;
            incoming.send(decode(&body).ok()?).ok()?;
        }
        Some(())
    });
    Ok((sender, receiver))
}
