//! A node's part in `feed` and `query`: it says where things are, and passes bytes on.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::copy;
use tokio::time::timeout;

use super::Node;
use crate::cluster::feed::{FeedReply, FeedRequest, Route};
use crate::cluster::protocol::{Reply, Response};
use crate::cluster::query::SavedState;
use crate::cluster::status::Listing;
use crate::cluster::topologies::{Assignment, Definition, Phase, Record};
use crate::cluster::transport::AttemptId;
use crate::cluster::transport::wire::{Admission, Opening, Purpose};
use crate::cluster::{ClusterError, ClusterState};
use crate::net::{Stream, decode};

/// How long a feed waits here for a topology to be open, before its client is told why it is not.
const OPENING_PATIENCE: Duration = Duration::from_secs(1);

fn is_open(record: &Record) -> bool {
    record.assignment.as_ref().is_some_and(Assignment::is_open)
}

fn find(state: &ClusterState, name: &str) -> Result<Arc<Record>, ClusterError> {
    state.topologies.get(name).cloned().ok_or_else(|| ClusterError::Refused(state.no_such_topology(name)))
}

impl Node {
    async fn definition(&self, record: &Record) -> Result<Definition, ClusterError> {
        decode(&self.get_blob(record.submission.definition).await?).map_err(|error| {
            ClusterError::Refused(format!("the topology's definition is unreadable: {error}"))
        })
    }

    pub(super) async fn saved_state(&self, topology: &str, component: &str) -> Reply {
        self.catch_up().await?;
        let record = find(&self.state(), topology)?;
        let bolts = self.definition(&record).await?.stateful;
        Ok(Response::State(SavedState::of(&bolts, component, record.manifest.clone())?.into()))
    }

    /// Joins a client to the worker with its feeder's task, for as long as the attempt lasts.
    pub(super) async fn relay_feed(
        &self,
        request: FeedRequest,
        mut client: Stream,
    ) -> Result<(), ClusterError> {
        let name = request.topology.clone();
        let (state, record) = match self.await_opening(&request).await {
            Ok(found) => found,
            Err(error) => return Ok(client.send(&Reply::Err(error)).await?),
        };
        let mut states = self.watch_state();
        let goes_on = |now: &Arc<Record>| is_open(&record) && now.attempt == record.attempt && is_open(now);
        let mut is_over =
            std::pin::pin!(states.wait_for(|it| !it.topologies.get(&name).is_some_and(goes_on)).map(drop));
        let opened = tokio::select! {
            biased;
            () = &mut is_over => Err(Listing::of(&state, &name, &record).reason.unwrap_or("it is recovering".to_owned())),
            opened = self.open_route(&record, request) => opened.map_err(|error| format!("its worker: {error}")),
        };
        let reply = match &opened {
            Ok(_) => {
                let nodes = state.members.values().map(|member| member.address.clone()).collect();
                FeedReply::Open { run: record.manifest.run, is_active: record.is_active, nodes }
            }
            Err(reason) => FeedReply::NotYet(format!("the topology `{name}` cannot be fed yet: {reason}")),
        };
        client.send(&Reply::Ok(Response::Feed(reply))).await?;
        let Ok(worker) = opened else { return Ok(()) };
        let ((mut to_client, mut from_client), (mut to_worker, mut from_worker)) =
            (client.into_halves(), worker.into_halves());
        tokio::select! {
            biased;
            _ = copy(&mut from_worker, &mut to_client) => {}
            _ = copy(&mut from_client, &mut to_worker) => {}
            () = is_over => {}
        }
        Ok(())
    }

    /// The topology, if it can be fed now or may be later.
    async fn await_opening(
        &self,
        request: &FeedRequest,
    ) -> Result<(Arc<ClusterState>, Arc<Record>), ClusterError> {
        let name = &request.topology;
        self.catch_up().await?;
        let is_settled = |record: &Arc<Record>| record.phase != Phase::Live || is_open(record);
        let mut states = self.watch_state();
        _ = timeout(
            OPENING_PATIENCE,
            states.wait_for(|it| it.topologies.get(name).is_none_or(is_settled)).map(drop),
        )
        .await;
        let state = self.state();
        let record = find(&state, name)?;
        request.check(&self.definition(&record).await?.topology).map_err(ClusterError::Refused)?;
        if record.phase != Phase::Live {
            return Err(request.not_running(&Listing::of(&state, name, &record).reason.unwrap_or_default()));
        }
        Ok((state, record))
    }

    async fn open_route(&self, record: &Record, request: FeedRequest) -> Result<Stream, ClusterError> {
        let route = Route::new(request, &record.submission.outline);
        let addresses = record.assignment.as_ref().and_then(Assignment::addresses);
        let addresses = addresses.ok_or_else(|| ClusterError::unavailable("it has not started"))?;
        let address = &addresses[record.layout.placement[route.executor]];
        let attempt = AttemptId { run: record.manifest.run, number: record.attempt };
        let opening = Opening { attempt, purpose: Purpose::Feed(route) };
        let mut stream = self.endpoint.connect(address).await?.open(&opening).await?;
        stream.receive::<Admission>().await?.map_err(ClusterError::Unavailable)?;
        Ok(stream)
    }
}
