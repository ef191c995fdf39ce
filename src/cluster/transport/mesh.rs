//! A worker process's endpoint: takes streams from other workers, and gives each to the attempt that it names.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::watch;

use super::link::{Exchange, Link};
use super::wire::{Admission, AttemptId, Opening};
use crate::engine::SendNote;
use crate::net::{Endpoint, NetError, Stream};

/// The attempt that started last, and its part here unless that has ended.
pub(super) type Latest = Option<(AttemptId, Option<Arc<Exchange>>)>;

/// Joins one worker process to the others, for one attempt after another. Clones are handles to the same one.
#[derive(Clone)]
pub struct Mesh {
    pub(super) endpoint: Endpoint,
    pub(super) runtime: Handle,
    pub(super) latest: watch::Sender<Latest>,
}

impl Mesh {
    /// Takes all callers of a listening endpoint, until that is closed.
    ///
    /// The mesh works on the current Tokio runtime, for which one thread is best; its methods may be called from
    /// any thread.
    pub fn new(endpoint: Endpoint) -> Self {
        let mesh = Self { endpoint, runtime: Handle::current(), latest: watch::Sender::new(None) };
        let server = mesh.clone();
        tokio::spawn(mesh.endpoint.clone().serve(move |stream| server.clone().admit(stream)));
        mesh
    }

    /// Prepares an attempt in which this process is number `worker` among those at `addresses` (`host:port`).
    pub fn link(&self, attempt: AttemptId, worker: usize, addresses: Vec<String>) -> (Link, SendNote) {
        Link::new(self.clone(), attempt, worker, addresses)
    }

    /// A stream that fails before it is admitted is its opener's concern alone.
    async fn admit(self, mut stream: Stream) -> Result<(), NetError> {
        let Opening { attempt, purpose } = stream.receive().await?;
        let mut latest = self.latest.subscribe();
        let has_come = |latest: &Latest| latest.as_ref().is_some_and(|(id, _)| id.number >= attempt.number);
        let latest = tokio::select! {
            latest = latest.wait_for(has_come) => latest.ok().and_then(|latest| latest.clone()),
            () = stream.abandoned() => return Ok(()),
        };
        let refusal = match latest {
            Some((id, Some(exchange))) if id == attempt => return exchange.admit(purpose, stream).await,
            Some((id, _)) if id.run != attempt.run => "it belongs to another run".to_owned(),
            _ => format!("attempt {} is over there", attempt.number),
        };
        stream.send(&Admission::Err(refusal)).await
    }
}
