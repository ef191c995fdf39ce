//! The client's side of a feed: cuts its input into chunks of whole lines, and keeps each until it is confirmed.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, BufReader, ErrorKind, Read};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use bytes::{Bytes, BytesMut};
use memchr::{memchr_iter, memrchr};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::{FeedReply, FeedRequest, Frame, MAX_LINE_BYTES};
use crate::builtin::feeder::{Chunk, SESSION_LIFETIME, SessionId, text_of};
use crate::cluster::protocol::{Request, Response};
use crate::cluster::{Client, ClusterError};
use crate::net::{Reader, Stream, Writer};

const CHUNK_BYTES: usize = 256 << 10;
/// Input is read no further ahead of the confirmations than this.
const WINDOW_BYTES: usize = 32 << 20;
/// How long a feed that has reached the cluster goes on trying to get a route.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// After this long without a confirmation or a route, it is time to ask why, or to say so.
const SILENCE: Duration = Duration::from_secs(3);
const FAREWELL_PATIENCE: Duration = Duration::from_millis(200);

/// Why a feed did not get all of its input committed.
#[derive(Debug)]
pub struct FeedFailure {
    /// In words.
    pub cause: String,
    /// This many lines from the start are committed.
    pub confirmed: u64,
    /// Those after them, up to this many, may or may not be.
    pub sent: u64,
}

/// Sends the lines of `input` to a feeder, and returns their number once all are committed.
///
/// `remark` is told what the feed is waiting for, if that takes long.
pub async fn feed(
    client: &Client,
    (topology, spout): (&str, &str),
    input: impl Read + Send + 'static,
    remark: impl Fn(&str),
) -> Result<u64, FeedFailure> {
    let (chunks, unread) = mpsc::channel(1);
    thread::spawn(move || {
        if let Err(error) = cut(input, &chunks) {
            _ = chunks.blocking_send(Err(error));
        }
    });
    let (topology, spout) = (topology.to_owned(), spout.to_owned());
    let request = FeedRequest { topology, spout, session: SessionId::random(), confirmed: 0 };
    let mut backlog = Backlog { unread, end: None, chunks: VecDeque::new(), bytes: 0 };
    let progress = watch::Sender::new(Progress::default());
    let outcome = persist(client.clone(), request, &mut backlog, &progress, remark).await;
    let Progress { sent, confirmed } = *progress.borrow();
    let cause = match (outcome, backlog.end) {
        (Err(error), _) => error.to_string(),
        (Ok(()), Some(Err(error))) => format!("cannot read line {}: {error}", sent + 1),
        (Ok(()), _) => return Ok(confirmed),
    };
    Err(FeedFailure { cause, confirmed, sent })
}

/// Passes on whole lines as soon as they have been read, however few.
fn cut(input: impl Read, chunks: &mpsc::Sender<io::Result<Bytes>>) -> io::Result<()> {
    let mut text = text_of(BufReader::with_capacity(CHUNK_BYTES, input))?;
    let (mut buffer, mut pending) = (vec![0; CHUNK_BYTES], BytesMut::new());
    loop {
        let read = match text.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            read => &buffer[..read?],
        };
        let newline = memrchr(b'\n', read).map(|at| pending.len() + at + 1);
        pending.extend_from_slice(read);
        let whole = if read.is_empty() { pending.len() } else { newline.unwrap_or(0) };
        // A copy, so that a chunk that is kept holds on to no more than its own bytes.
        let is_heard =
            whole == 0 || chunks.blocking_send(Ok(pending.split_to(whole).to_vec().into())).is_ok();
        if read.is_empty() || !is_heard {
            return Ok(());
        }
        if pending.len() > MAX_LINE_BYTES {
            return Err(io::Error::other(format!(
                "it is longer than the limit, {} MiB",
                MAX_LINE_BYTES >> 20
            )));
        }
    }
}

/// Numbers of lines.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Progress {
    sent: u64,
    confirmed: u64,
}

struct Unconfirmed {
    chunk: Chunk,
    last_line: u64,
    since: SystemTime,
}

struct Backlog {
    unread: mpsc::Receiver<io::Result<Bytes>>,
    /// How the input has ended.
    end: Option<io::Result<()>>,
    chunks: VecDeque<Unconfirmed>,
    bytes: usize,
}

/// Gets one route after another, until everything is confirmed.
async fn persist(
    mut client: Client,
    mut request: FeedRequest,
    backlog: &mut Backlog,
    progress: &watch::Sender<Progress>,
    remark: impl Fn(&str),
) -> Result<(), ClusterError> {
    let (mut known_run, mut has_arrived) = (None, false);
    let (mut last_route, mut has_remarked) = (Instant::now(), false);
    loop {
        request.confirmed = progress.borrow().confirmed;
        let obstacle = match client.open(Request::Feed(request.clone())).await {
            Ok((Response::Feed(FeedReply::Open { run, is_active, nodes }), stream)) => {
                if *known_run.get_or_insert(run) != run {
                    return Err(ClusterError::refused(
                        "the topology has been started afresh, without its state",
                    ));
                }
                if !is_active {
                    remark("the topology is deactivated; this waits until it is activated");
                }
                (client, has_arrived) = (client.also_knowing(nodes), true);
                let Err(error) = converse(&client, stream, backlog, progress).await else { return Ok(()) };
                (last_route, has_remarked) = (Instant::now(), false);
                error
            }
            Ok((Response::Feed(FeedReply::NotYet(reason)), _)) => {
                has_arrived = true;
                ClusterError::Unavailable(reason)
            }
            Ok((other, _)) => other.unexpected(),
            Err(error) => error,
        };
        if backlog.end.is_some() && progress.borrow().sent == progress.borrow().confirmed {
            return Ok(());
        }
        if !has_arrived || matches!(obstacle, ClusterError::Refused(_)) || last_route.elapsed() > PATIENCE {
            return Err(obstacle);
        }
        if last_route.elapsed() > SILENCE && !std::mem::replace(&mut has_remarked, true) {
            remark(&format!("waiting: {obstacle}"));
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn converse(
    client: &Client,
    mut stream: Stream,
    backlog: &mut Backlog,
    progress: &watch::Sender<Progress>,
) -> Result<(), ClusterError> {
    tokio::select! {
        biased;
        sent = backlog.send(&mut stream.writer, progress) => sent?,
        Err(broken) = hear(&mut stream.reader, progress) => return Err(broken),
        Err(stalled) = watch_health(client, progress) => return Err(stalled),
    }
    // This only lets the spout forget the session sooner. It answers by ending the stream.
    let farewell = async {
        stream.send(&Frame::Done).await.ok()?;
        stream.abandoned().await;
        Some(())
    };
    _ = timeout(FAREWELL_PATIENCE, farewell).await;
    Ok(())
}

async fn hear(reader: &mut Reader, progress: &watch::Sender<Progress>) -> Result<Infallible, ClusterError> {
    loop {
        let lines: u64 = reader.receive().await?;
        progress.send_modify(|progress| progress.confirmed = lines.max(progress.confirmed));
    }
}

/// A node that has lost its quorum keeps its routes open, but nothing on them is ever confirmed.
async fn watch_health(
    client: &Client,
    progress: &watch::Sender<Progress>,
) -> Result<Infallible, ClusterError> {
    let mut changes = progress.subscribe();
    loop {
        let waiting = changes.wait_for(|it| it.sent > it.confirmed).await.map(|it| it.confirmed).ok();
        sleep(SILENCE).await;
        if waiting == Some(progress.borrow().confirmed) {
            client.call(Request::Health).await?;
        }
    }
}

impl Backlog {
    /// Returns once the input has ended and is confirmed. Cancelling it loses nothing.
    async fn send(
        &mut self,
        writer: &mut Writer,
        progress: &watch::Sender<Progress>,
    ) -> Result<(), ClusterError> {
        let mut changes = progress.subscribe();
        self.forget(changes.borrow().confirmed);
        if self.chunks.front().is_some_and(|it| it.since.elapsed().is_ok_and(|age| age > SESSION_LIFETIME)) {
            return Err(ClusterError::refused("it has been too long to tell which lines have arrived"));
        }
        for Unconfirmed { chunk, .. } in &self.chunks {
            writer.send_with_bulk(&Frame::Lines(chunk.before), chunk.text.clone()).await?;
        }
        loop {
            self.forget(changes.borrow_and_update().confirmed);
            if self.end.is_some() && self.chunks.is_empty() {
                return Ok(());
            }
            let read = tokio::select! {
                read = self.unread.recv(), if self.end.is_none() && self.bytes < WINDOW_BYTES => read,
                _ = changes.changed() => continue,
            };
            match read.transpose() {
                Ok(Some(text)) => {
                    let before = self.keep(text.clone(), progress);
                    writer.send_with_bulk(&Frame::Lines(before), text).await?;
                }
                ended => self.end = Some(ended.map(drop)),
            }
        }
    }

    /// Tells how many lines came before.
    fn keep(&mut self, text: Bytes, progress: &watch::Sender<Progress>) -> u64 {
        let lines = memchr_iter(b'\n', &text).count() + usize::from(!text.ends_with(b"\n"));
        let before = progress.borrow().sent;
        let last_line = before + lines as u64;
        progress.send_modify(|progress| progress.sent = last_line);
        self.bytes += text.len();
        self.chunks.push_back(Unconfirmed {
            chunk: Chunk { before, text },
            last_line,
            since: SystemTime::now(),
        });
        before
    }

    fn forget(&mut self, confirmed: u64) {
        while let Some(done) = self.chunks.pop_front_if(|it| it.last_line <= confirmed) {
            self.bytes -= done.chunk.text.len();
        }
    }
}
