//! One connection to each address, made when it is first needed and again after it ends.
//!
//! Callers share an attempt to connect, so a dead peer costs one handshake however many wait for it.
//! A peer that restarted resets its old connection at the first packet; a dead one times out.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use super::{Connection, Endpoint, Fault, NetError, NodeId};

type Attempt = Shared<BoxFuture<'static, Result<Connection, NetError>>>;

/// Connections by address. Two pools never share one, so neither's traffic queues behind the other's.
#[derive(Clone, Debug)]
pub struct Pool {
    endpoint: Endpoint,
    attempts: Arc<Mutex<HashMap<String, Attempt>>>,
}

impl Pool {
    /// An empty pool that connects from `endpoint`.
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, attempts: Arc::default() }
    }

    /// A connection to whoever is at `address`.
    pub async fn get(&self, address: &str) -> Result<Connection, NetError> {
        self.attempt(address).await
    }

    /// A connection to `node`, and never to another node that has taken its address.
    pub async fn get_node(&self, node: NodeId, address: &str) -> Result<Connection, NetError> {
        let connection = self.get(address).await?;
        if connection.peer().node == Some(node) {
            Ok(connection)
        } else {
            Err(Fault::OtherNode.at(&address.into()))
        }
    }

    fn attempt(&self, address: &str) -> Attempt {
        let mut attempts = self.attempts.lock();
        if let Some(attempt) = attempts.get(address).filter(|attempt| is_usable(attempt)) {
            return attempt.clone();
        }
        attempts.retain(|_, attempt| is_usable(attempt));
        let (endpoint, target) = (self.endpoint.clone(), address.to_owned());
        let attempt = async move { endpoint.connect(&target).await }.boxed().shared();
        // The handshake goes on even if all who asked for it give up.
        tokio::spawn(attempt.clone());
        attempts.insert(address.to_owned(), attempt.clone());
        attempt
    }
}

fn is_usable(attempt: &Attempt) -> bool {
    attempt.peek().is_none_or(|outcome| outcome.as_ref().is_ok_and(|connection| !connection.is_closed()))
}
