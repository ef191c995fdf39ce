//! The leader's care of the group: it admits nodes, and carries out what [`voters`] decides.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, EmptyNode};

use super::Node;
use super::voters::{self, Health, Step, View};
use crate::cluster::protocol::{NodeStatus, Reply, Request, RequestId, Response, Role};
use crate::cluster::{Change, ClusterError, Member};
use crate::net::NodeId;

/// A learner that is at most this many entries behind is keeping up.
const TOLERATED_LAG: u64 = 32;
const BUSY_PERIOD: Duration = Duration::from_millis(25);
const IDLE_PERIOD: Duration = Duration::from_secs(1);

impl Node {
    /// Registers a node, if it can be reached and no live node has its name.
    pub(super) async fn admit(&self, request: RequestId, id: NodeId, member: Member) -> Reply {
        self.confirm_leadership().await?;
        let state = self.state();
        if state.members.get(&id) != Some(&member) || state.leaving.contains(&id) {
            if id != self.id {
                self.check_address(id, &member).await?;
            }
            if let Some((holder, _)) = state.member_named(&member.name).filter(|(holder, _)| *holder != id) {
                self.check_departed(holder, &member).await?;
            }
            self.peers.update(id, (&member).into());
            self.commit(request, Change::Register(id, member)).await?;
        }
        Ok(Response::Joined(self.state().members.clone()))
    }

    async fn check_address(&self, id: NodeId, member: &Member) -> Result<(), ClusterError> {
        // Not from the pool, which may still hold a connection to the address's previous owner.
        let reason = match self.endpoint.connect(&member.address).await {
            Ok(connection) if connection.peer().node == Some(id) => return Ok(()),
            Ok(_) => format!("{} is the address of a different node", member.address),
            Err(error) => error.to_string(),
        };
        Err(ClusterError::Unavailable(format!(
            "the leader cannot reach this node (see --advertise): {reason}"
        )))
    }

    async fn check_departed(&self, holder: NodeId, heir: &Member) -> Result<(), ClusterError> {
        let address = self.peers.contact(holder).map(|contact| contact.address).unwrap_or_default();
        let taken = format!("the name {} belongs to the node at {address}", heir.name);
        if holder != self.id && (address == heir.address || self.gossip.liveness.borrow().is_lost(holder)) {
            Ok(())
        } else if holder == self.id || self.peers.call(holder, Request::Ping).await.is_ok() {
            Err(ClusterError::Refused(format!("{taken}, which is alive; choose another with --name")))
        } else if self.is_alive(holder) {
            Err(ClusterError::Unavailable(format!("{taken}, which is not yet known to be dead")))
        } else {
            Ok(())
        }
    }

    /// On the leader: the members, by name.
    pub(super) fn statuses(&self) -> Vec<NodeStatus> {
        // A node is shown as a voter only once it can be relied on as one, with the change complete.
        let committed = self.raft.server_metrics().borrow_watched().committed_membership_config.clone();
        let votes = |id| committed.get_joint_config().iter().all(|voters| voters.contains(&id));
        let status = |(&id, member): (&NodeId, &Member)| {
            let follower = if votes(id) { Role::Voter } else { Role::Learner };
            let role = if id == self.id { Role::Leader } else { follower };
            NodeStatus { member: member.clone(), alive: self.is_alive(id), role }
        };
        let mut statuses: Vec<_> = self.state().members.iter().map(status).collect();
        statuses.sort_by(|a, b| a.member.name.cmp(&b.member.name));
        statuses
    }

    /// `None` unless this node leads, and has applied what its predecessors committed.
    fn view(&self) -> Option<View> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let applied = metrics.last_applied.filter(|applied| applied.leader_id == metrics.vote.leader_id)?;
        let progress = metrics.replication?;
        let liveness = self.gossip.liveness.borrow().clone();
        let health = |id| match (liveness.dead_for(id), progress.get(&id)) {
            (Some(time), _) => Health::DeadFor(time),
            (None, Some(Some(matched))) if matched.index + TOLERATED_LAG >= applied.index => Health::Ready,
            (None, _) => Health::Lagging,
        };
        Some(View {
            leader: self.id,
            members: self.state().members.keys().map(|&id| (id, health(id))).collect(),
            voters: metrics.membership_config.voter_ids().collect(),
            group: metrics.membership_config.nodes().map(|(id, _)| *id).collect(),
        })
    }

    async fn take_step(&self, step: Step) -> Result<(), ClusterError> {
        match step {
            Step::AddLearners(ids) => {
                self.change_group(ChangeMembers::AddNodes(
                    ids.into_iter().map(|id| (id, EmptyNode {})).collect(),
                ))
                .await
            }
            Step::RemoveLearners(ids) => self.change_group(ChangeMembers::RemoveNodes(ids)).await,
            Step::SetVoters(voters) => self.seat(voters).await,
        }
    }

    /// The new voters copy the blobs first: most while commits go on, and the last few with commits held.
    async fn seat(&self, voters: BTreeSet<NodeId>) -> Result<(), ClusterError> {
        let live: Vec<_> = voters.iter().copied().filter(|&voter| self.is_alive(voter)).collect();
        let copied = self.state().referenced_blobs();
        try_join_all(live.iter().map(|&voter| self.have_held(voter, copied.clone()))).await?;
        let _no_commits = self.seating.write().await;
        let rest = &self.state().referenced_blobs() - &copied;
        try_join_all(live.iter().map(|&voter| self.have_held(voter, rest.clone()))).await?;
        let names: BTreeSet<_> = voters.iter().map(|&voter| self.peers.name(voter)).collect();
        self.change_group(ChangeMembers::ReplaceAllVoters(voters)).await?;
        tracing::info!("the voters are now {}", Vec::from_iter(names).join(", "));
        Ok(())
    }

    async fn change_group(&self, change: ChangeMembers<NodeId, EmptyNode>) -> Result<(), ClusterError> {
        self.round(self.raft.change_membership(change, true)).await.map(drop)
    }
}

/// Runs for the node's life, and acts while it leads.
pub(super) async fn manage(node: Arc<Node>) {
    let (mut states, mut liveness, mut leaders) =
        (node.watch_state(), node.watch_liveness(), node.watch_leader());
    loop {
        let view = node.view();
        let step = view.as_ref().and_then(|view| match &node.voter_sets()[..] {
            // A change that was cut short has to be completed before any other.
            [_, next] => Some(Step::SetVoters(next.clone())),
            _ => voters::next_step(view),
        });
        let is_waiting =
            view.is_none_or(|view| view.members.values().any(|health| *health == Health::Lagging));
        let mut period = if is_waiting && node.is_leader() { BUSY_PERIOD } else { IDLE_PERIOD };
        if let Some(step) = step {
            period = BUSY_PERIOD;
            if let Err(error) = node.take_step(step).await {
                tracing::warn!("cannot change the voters yet: {error}");
                tokio::time::sleep(IDLE_PERIOD).await;
            }
        }
        tokio::select! {
            Ok(()) = states.changed() => {}
            Ok(()) = liveness.changed() => {}
            Ok(()) = leaders.changed() => {}
            () = tokio::time::sleep(period) => {}
        }
    }
}
