//! The end of a route, in the process that runs the feeder's task: a worker, or `streamd run`.

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{FeedRequest, Frame, MAX_LINE_BYTES};
use crate::builtin::feeder::{Attachment, Chunk, Inboxes};
use crate::cluster::ClusterError;
use crate::cluster::topologies::Outline;
use crate::component::Services;
use crate::net::{Reader, Stream, Writer};

/// A chunk may have other lines after a long one.
const MAX_CHUNK_BYTES: u64 = 2 * MAX_LINE_BYTES as u64;

/// A request for a feeder that is known to exist.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    request: FeedRequest,
    /// The feeder's parallelism.
    tasks: usize,
    /// Where the session's task is among the plan's executors.
    pub executor: usize,
}

impl Route {
    /// Panics unless the outline has the spout.
    pub(in crate::cluster) fn new(request: FeedRequest, outline: &Outline) -> Self {
        let chain = outline.chains.iter().position(|chain| chain.components.contains(&request.spout));
        let (earlier, own) = outline.chains.split_at(chain.expect("the request has been checked"));
        let (first, tasks) =
            (earlier.iter().map(|chain| chain.parallelism).sum::<usize>(), own[0].parallelism);
        Self { executor: first + request.session.task(tasks), request, tasks }
    }
}

/// Attaches the session to its task, says `welcome`, and serves the client until either has gone.
pub async fn serve(
    services: &Services,
    Route { request, tasks, .. }: &Route,
    welcome: &impl Serialize,
    mut stream: Stream,
) -> Result<(), ClusterError> {
    let inboxes = services.get::<Inboxes>();
    // The client sends nothing before the welcome, so a route that it has given up on cannot attach with lines.
    let (attachment, committed) = tokio::select! {
        attached = inboxes.attach((&request.spout, *tasks), request.session, request.confirmed) => {
            attached.map_err(ClusterError::unavailable)?
        }
        () = stream.abandoned() => return Ok(()),
    };
    stream.send(welcome).await?;
    let abandoned = stream.abandoned();
    tokio::select! {
        biased;
        ended = confirm(&mut stream.writer, committed) => ended,
        ended = take_lines(&mut stream.reader, attachment) => ended,
        () = abandoned => Ok(()),
    }
}

async fn take_lines(reader: &mut Reader, attachment: Attachment) -> Result<(), ClusterError> {
    while let Frame::Lines(before) = reader.receive().await? {
        let text = reader.receive_bulk(MAX_CHUNK_BYTES, Vec::with_capacity, Vec::extend_from_slice).await?;
        attachment.send(Chunk { before, text: text.into() }).await.map_err(ClusterError::unavailable)?;
    }
    attachment.end_session().await.map_err(ClusterError::unavailable)
}

async fn confirm(writer: &mut Writer, mut committed: watch::Receiver<u64>) -> Result<(), ClusterError> {
    while committed.changed().await.is_ok() {
        let lines = *committed.borrow_and_update();
        writer.send(&lines).await?;
    }
    Ok(())
}
