//! Reading and changing the replicated state, from any node.
//!
//! A request for the leader is repeated, under one id, until a leader answers or it is clear that none
//! can. A change whose answer was lost may still be committed: only [`ClusterError::Refused`] means
//! that it was not.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use super::peers::Lane;
use super::raft::Proposal;
use super::{Node, has_majority};
use crate::cluster::protocol::{Call, LeaderRequest, Reply, RequestId, Response};
use crate::cluster::{Change, ClusterError};
use crate::net::{NodeId, encode};

/// How long to wait for a leader while a quorum seems to be alive: time for two elections.
const PATIENCE: Duration = Duration::from_secs(5);
/// And while none does: time for gossip to hear of a node that has just come back.
const PATIENCE_WITHOUT_QUORUM: Duration = Duration::from_millis(1500);
const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// For one round of Raft.
pub(super) const ROUND_TIMEOUT: Duration = Duration::from_secs(2);
/// Leaves room in a frame for the entries that travel with it. Anything larger belongs in a blob.
const MAX_CHANGE_BYTES: usize = 4 << 20;

impl Node {
    /// Commits a change, and waits until [`state`](Self::state) shows it here.
    pub async fn propose(&self, change: Change) -> Result<(), ClusterError> {
        self.follow(LeaderRequest::Propose(change)).await
    }

    /// Waits until [`state`](Self::state) shows everything that was committed before this call.
    pub async fn catch_up(&self) -> Result<(), ClusterError> {
        self.follow(LeaderRequest::ReadIndex).await
    }

    async fn follow(&self, request: LeaderRequest) -> Result<(), ClusterError> {
        let index = match self.ask_leader(&Call::new(request.into())).await? {
            Response::LogIndex(index) => index,
            other => return Err(other.unexpected()),
        };
        let applied = self.raft.wait(Some(PATIENCE)).applied_index_at_least(Some(index), "catch up").await;
        let behind = |_| ClusterError::Unavailable(format!("node {} is behind the leader", self.member.name));
        applied.map(drop).map_err(behind)
    }

    /// Has the leader answer `call`, which must hold a [`LeaderRequest`], be it this node or another.
    pub async fn ask_leader(&self, call: &Call) -> Reply {
        let mut last_failure = Instant::now();
        let mut waited = Duration::ZERO;
        loop {
            let leader = *self.leader.borrow();
            let reply = match leader {
                Some(leader) if leader == self.id => self.answer_as_leader(call.clone()).await,
                Some(leader) => self.forward(leader, call).await,
                None => Err(ClusterError::unavailable("no leader has been elected")),
            };
            let Err(ClusterError::Unavailable(reason)) = reply else { return reply };
            // A request may rightly have been with a leader for long. That is not time without one.
            waited += std::mem::replace(&mut last_failure, Instant::now()).elapsed().min(ROUND_TIMEOUT);
            match self.missing_quorum() {
                Some(error) if waited > PATIENCE_WITHOUT_QUORUM => return Err(error),
                _ if waited > PATIENCE => return Err(ClusterError::Unavailable(reason)),
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    }

    async fn forward(&self, leader: NodeId, call: &Call) -> Reply {
        let call = Call { forwarded: true, ..call.clone() };
        let (mut leaders, mut liveness) = (self.watch_leader(), self.watch_liveness());
        let gone =
            |what| Err(ClusterError::Unavailable(format!("the leader, {}, {what}", self.peers.name(leader))));
        tokio::select! {
            biased;
            () = leaders.wait_for(|now| now.is_some_and(|now| now != leader)).map(drop) => gone("was replaced"),
            () = liveness.wait_for(|now| now.is_lost(leader)).map(drop) => gone("is down"),
            reply = async { self.peers.open(leader, Lane::General, &call).await?.receive().await? } => reply,
        }
    }

    /// Says which voters are missing, if too many are.
    pub fn missing_quorum(&self) -> Option<ClusterError> {
        let live = self.gossip.liveness.borrow().live().clone();
        let voters = self.voter_sets().into_iter().find(|voters| !has_majority(voters, &live))?;
        let mut missing: Vec<_> = voters.difference(&live).map(|&voter| self.peers.name(voter)).collect();
        missing.sort();
        Some(ClusterError::NoQuorum(format!(
            "it needs {} of its {} voters, and node {} cannot reach {}; it goes on when they are back",
            voters.len() / 2 + 1,
            voters.len(),
            self.member.name,
            missing.join(", "),
        )))
    }

    pub(super) fn heard_from_leader_within(&self, period: Duration) -> bool {
        let contact = self.raft.metrics().borrow_watched().last_leader_contact;
        self.is_leader() || contact.is_some_and(|at| openraft::Instant::elapsed(&*at) < period)
    }

    /// On the leader: checks that it still leads, and brings [`state`](Self::state) up to date.
    /// Returns the index that the state then covers.
    pub async fn confirm_leadership(&self) -> Result<u64, ClusterError> {
        Ok(self.round(self.raft.ensure_linearizable(ReadPolicy::ReadIndex)).await?.index())
    }

    /// On the leader: commits `change`, unless request `id` has made its change before. Every blob that
    /// it newly names is first put on a majority of the voters. Returns its index in the log.
    pub async fn commit(&self, id: RequestId, change: Change) -> Result<u64, ClusterError> {
        let size = encode(&change).len();
        if size > MAX_CHANGE_BYTES {
            return Err(ClusterError::Refused(format!(
                "the change takes {size} bytes; the limit is {MAX_CHANGE_BYTES}"
            )));
        }
        let _seated = self.seating.read().await;
        let before = self.state();
        let mut after = (*before).clone();
        // Only the log gives the verdict: this state may be behind, or the request a repeat.
        let _ = after.apply(change.clone());
        self.secure_blobs(&after.referenced_blobs() - &before.referenced_blobs()).await?;
        let written = self.round(self.raft.client_write(Proposal { id, change })).await?;
        written.data.map(|()| written.log_id.index).map_err(ClusterError::Refused)
    }

    /// Waits for something that needs this node to lead a quorum.
    pub(super) async fn round<T, E>(
        &self,
        round: impl Future<Output = Result<T, E>>,
    ) -> Result<T, ClusterError> {
        let outcome = timeout(ROUND_TIMEOUT, round).await.ok().and_then(Result::ok);
        outcome.ok_or_else(|| {
            ClusterError::Unavailable(format!("node {} does not lead a quorum", self.member.name))
        })
    }
}
