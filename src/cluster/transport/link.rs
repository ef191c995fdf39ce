//! One attempt's streams, from their opening to the farewell.
//!
//! A worker that has ended keeps its streams until each peer has answered its farewell. So a peer has every note,
//! and knows that the streams will break, before they do.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::wire::{Admission, AttemptId, Opening, Post, Purpose, Sequence};
use super::{Mesh, channel};
use crate::cluster::feed::{self, Route};
use crate::engine::{ChannelId, Outcome, RemoteChannel, SendNote, Worker};
use crate::net::{Connection, MAX_STREAMS, NetError, Stream};

/// How long to go on calling a worker that does not answer.
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const CONNECT_PAUSE: Duration = Duration::from_millis(50);
/// How long a worker that has ended waits for its last notes to be taken.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(10);
/// Leaves room for the greeting and the notes.
const CHANNELS_PER_CONNECTION: usize = MAX_STREAMS as usize / 2;

/// Why a stream has failed.
#[derive(Debug, thiserror::Error)]
enum Breach {
    #[error("the worker at {0}")]
    Net(#[from] NetError),
    #[error("the worker at {0} refused a stream: {1}")]
    Refused(String, String),
}

/// One worker's part in one attempt. Dropping it breaks its streams, which fails the attempt in the others.
#[must_use = "the attempt's streams break when this is dropped"]
pub struct Link {
    mesh: Mesh,
    attempt: AttemptId,
    worker: usize,
    addresses: Vec<String>,
    posts: Arc<[mpsc::UnboundedSender<Post>]>,
    unsent: Vec<mpsc::UnboundedReceiver<Post>>,
    exchange: Option<Arc<Exchange>>,
    /// Each ends once its peer has taken the farewell, or has gone.
    couriers: Vec<JoinHandle<()>>,
}

impl Link {
    pub(super) fn new(
        mesh: Mesh,
        attempt: AttemptId,
        worker: usize,
        addresses: Vec<String>,
    ) -> (Self, SendNote) {
        let (posts, unsent): (Vec<_>, _) = addresses.iter().map(|_| mpsc::unbounded_channel()).unzip();
        let posts = Arc::<[_]>::from(posts);
        let queues = posts.clone();
        // A queue is closed only once its peer has left or the attempt has failed.
        let send_note = Box::new(move |to: usize, note| _ = queues[to].send(Post::Note(note)));
        (
            Self { mesh, attempt, worker, addresses, posts, unsent, exchange: None, couriers: Vec::new() },
            send_note,
        )
    }

    /// Carries the worker's channels and notes from now on, and aborts it if that fails. Returns at once.
    pub fn start(&mut self, worker: &Worker) {
        let peer = |address: &String| Peer { address: address.clone(), has_left: watch::Sender::new(false) };
        let exchange = Arc::new(Exchange {
            mesh: self.mesh.clone(),
            attempt: self.attempt,
            index: self.worker,
            worker: worker.clone(),
            peers: self.addresses.iter().map(peer).collect(),
            admitted: Mutex::default(),
        });
        self.mesh.latest.send_replace(Some((self.attempt, Some(exchange.clone()))));
        for (peer, posts) in self.unsent.drain(..).enumerate().filter(|(peer, _)| *peer != self.worker) {
            self.couriers.push(exchange.spawn(peer, exchange.clone().call(peer, posts)));
        }
        self.exchange = Some(exchange);
    }

    /// Tells the other workers how the attempt has ended here; a failure ends it there too, with the same cause.
    ///
    /// After a normal end this waits until they have all notes. After any other, that goes on in the background.
    pub async fn close(mut self, outcome: &Outcome) {
        self.posts.iter().for_each(|posts| _ = posts.send(Post::Farewell(outcome.clone())));
        let farewells = self.mesh.runtime.clone().spawn(async move {
            _ = timeout(FAREWELL_PATIENCE, join_all(self.couriers.drain(..))).await;
            drop(self);
        });
        if matches!(outcome, Outcome::Finished | Outcome::Stopped) {
            _ = farewells.await;
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.exchange.iter().flat_map(|it| &it.peers).for_each(|peer| _ = peer.has_left.send_replace(true));
        self.mesh.latest.send_modify(|latest| {
            if latest.as_ref().is_none_or(|(id, _)| id.number <= self.attempt.number) {
                *latest = Some((self.attempt, None));
            }
        });
    }
}

struct Peer {
    address: String,
    /// Ends all streams with this peer, and makes their failures harmless.
    has_left: watch::Sender<bool>,
}

/// What the tasks of a started [`Link`] share.
pub(super) struct Exchange {
    mesh: Mesh,
    attempt: AttemptId,
    index: usize,
    worker: Worker,
    peers: Vec<Peer>,
    /// By worker; `None` stands for the notes.
    admitted: Mutex<HashSet<(usize, Option<ChannelId>)>>,
}

impl Exchange {
    /// Runs `work` until the peer leaves. If it fails before that, so does the attempt.
    fn spawn(
        self: &Arc<Self>,
        peer: usize,
        work: impl Future<Output = Result<(), Breach>> + Send + 'static,
    ) -> JoinHandle<()> {
        let (exchange, mut has_left) = (self.clone(), self.peers[peer].has_left.subscribe());
        self.mesh.runtime.spawn(async move {
            tokio::select! {
                biased;
                _ = has_left.wait_for(|has_left| *has_left) => {}
                result = work => match result {
                    Err(breach) if !*exchange.peers[peer].has_left.borrow() => {
                        exchange.worker.abort(Outcome::Failed(breach.to_string()));
                    }
                    _ => {}
                },
            }
        })
    }

    /// Opens all streams towards one peer, and then sends it the notes.
    async fn call(
        self: Arc<Self>,
        peer: usize,
        mut posts: mpsc::UnboundedReceiver<Post>,
    ) -> Result<(), Breach> {
        let mut connection = self.connect(peer).await?;
        let mut notes = self.open(&connection, Purpose::Notes(self.index)).await?;
        notes.writer.make_urgent();
        let outbound = self.worker.outbound().iter().filter(|remote| remote.worker == peer);
        for (count, RemoteChannel { id, channel, .. }) in (1usize..).zip(outbound.cloned()) {
            if count.is_multiple_of(CHANNELS_PER_CONNECTION) {
                connection = self.connect(peer).await?;
            }
            let (exchange, connection) = (self.clone(), connection.clone());
            self.spawn(peer, async move {
                let stream = exchange.open(&connection, Purpose::Channel(id)).await?;
                match channel::send(&channel, stream).await? {}
            });
        }
        let send = async {
            let mut sequence = Sequence::default();
            while let Some(post) = posts.recv().await {
                sequence.send(&mut notes.writer, &post, None).await?;
            }
            Ok(())
        };
        Ok(tokio::select! {
            biased;
            answer_to_farewell = notes.reader.receive::<()>() => answer_to_farewell,
            sent = send => sent,
        }?)
    }

    async fn connect(&self, peer: usize) -> Result<Connection, NetError> {
        let deadline = Instant::now() + CONNECT_PATIENCE;
        loop {
            match self.mesh.endpoint.connect(&self.peers[peer].address).await {
                Err(error) if error.is_transient() && Instant::now() < deadline => sleep(CONNECT_PAUSE).await,
                result => return result,
            }
        }
    }

    async fn open(&self, connection: &Connection, purpose: Purpose) -> Result<Stream, Breach> {
        let mut stream = connection.open(&Opening { attempt: self.attempt, purpose }).await?;
        let admission: Admission = stream.receive().await?;
        admission.map(|()| stream).map_err(|reason| Breach::Refused(connection.address().to_owned(), reason))
    }

    /// Takes a stream of this attempt, if it is one that is expected and has not come before.
    pub(super) async fn admit(self: Arc<Self>, purpose: Purpose, mut stream: Stream) -> Result<(), NetError> {
        let expected = match purpose {
            Purpose::Feed(route) => {
                self.spawn(self.index, self.clone().take_feed(route, stream));
                return Ok(());
            }
            Purpose::Notes(peer) => (peer < self.peers.len() && peer != self.index).then_some((peer, None)),
            Purpose::Channel(id) => {
                let remote = self.worker.inbound().iter().find(|remote| remote.id == id);
                remote.map(|remote| (remote.worker, Some(remote.clone())))
            }
        };
        let is_new = |(peer, remote): &(usize, Option<RemoteChannel>)| {
            self.admitted.lock().insert((*peer, remote.as_ref().map(|remote| remote.id)))
        };
        let Some((peer, remote)) = expected.filter(is_new) else {
            return stream.send(&Admission::Err("it expects no such stream".to_owned())).await;
        };
        let exchange = self.clone();
        self.spawn(peer, async move {
            stream.send(&Admission::Ok(())).await?;
            match remote {
                Some(remote) => match channel::receive(&remote.channel, stream).await? {},
                None => Ok(exchange.take_notes(peer, stream).await?),
            }
        });
        Ok(())
    }

    /// A client that goes away does the attempt no harm.
    async fn take_feed(self: Arc<Self>, route: Route, stream: Stream) -> Result<(), Breach> {
        _ = feed::serve(self.worker.services(), &route, &Admission::Ok(()), stream).await;
        Ok(())
    }

    async fn take_notes(&self, peer: usize, mut stream: Stream) -> Result<(), NetError> {
        let mut sequence = Sequence::default();
        let outcome = loop {
            match sequence.receive(&mut stream.reader).await? {
                Post::Note(note) => self.worker.deliver(note),
                Post::Farewell(outcome) => break outcome,
            }
        };
        let Peer { address, has_left } = &self.peers[peer];
        match outcome {
            Outcome::Finished | Outcome::Stopped => {}
            Outcome::Closed | Outcome::Failed(_) => self.worker.abort(outcome),
            Outcome::Aborted => {
                self.worker.abort(Outcome::Failed(format!("the worker at {address} gave up the attempt")));
            }
        }
        has_left.send_replace(true);
        // The connection must outlast the answer, so this waits for the peer to hang up.
        self.mesh.runtime.spawn(timeout(FAREWELL_PATIENCE, async move {
            _ = stream.send(&()).await;
            stream.reader.receive::<()>().await
        }));
        Ok(())
    }
}
