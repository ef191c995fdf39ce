//! Decides who votes. No I/O and no clock: the leader describes the cluster, and gets the next step.
//!
//! There are 1, 3 or 5 voters: as many as the members allow. Dead members count, so only removing a
//! node lowers the number, and a voter gives way only to a learner that is ready to take its place.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::net::NodeId;

const SIZES: [usize; 3] = [5, 3, 1];
/// Long enough for a restart, which is cheaper than copying every blob to a learner.
const REPLACE_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Health {
    /// Alive, and keeping up with the log.
    Ready,
    Lagging,
    DeadFor(Duration),
}

#[derive(Clone, Debug)]
pub(super) struct View {
    pub leader: NodeId,
    pub members: BTreeMap<NodeId, Health>,
    pub voters: BTreeSet<NodeId>,
    /// Everyone to whom Raft sends the log: voters and learners.
    pub group: BTreeSet<NodeId>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    AddLearners(BTreeSet<NodeId>),
    SetVoters(BTreeSet<NodeId>),
    RemoveLearners(BTreeSet<NodeId>),
}

/// A node's claim to a seat, strongest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Leader,
    LiveVoter,
    BrieflyDeadVoter,
    ReadyLearner,
    LongDeadVoter,
    RemovedVoter,
}

pub(super) fn next_step(view: &View) -> Option<Step> {
    let newcomers: BTreeSet<_> = view.members.keys().filter(|id| !view.group.contains(id)).copied().collect();
    if !newcomers.is_empty() {
        return Some(Step::AddLearners(newcomers));
    }
    let is_gone = |id: &&NodeId| !view.members.contains_key(id) && !view.voters.contains(id);
    let gone: BTreeSet<_> = view.group.iter().filter(is_gone).copied().collect();
    if !gone.is_empty() {
        return Some(Step::RemoveLearners(gone));
    }
    best_voters(view).filter(|voters| *voters != view.voters).map(Step::SetVoters)
}

fn best_voters(view: &View) -> Option<BTreeSet<NodeId>> {
    let mut claims: Vec<_> = view.group.iter().filter_map(|&id| Some((claim(view, id)?, id))).collect();
    claims.sort();
    let is_live = |claim| matches!(claim, Claim::Leader | Claim::LiveVoter | Claim::ReadyLearner);
    let live = claims.iter().filter(|(claim, _)| is_live(*claim)).count();
    let seats =
        SIZES.into_iter().find(|&size| size <= view.members.len().min(live.max(view.voters.len())))?;
    claims.truncate(seats);
    let has_quorum = claims.iter().filter(|(claim, _)| is_live(*claim)).count() > seats / 2;
    has_quorum.then(|| claims.into_iter().map(|(_, id)| id).collect())
}

fn claim(view: &View, id: NodeId) -> Option<Claim> {
    let health = view.members.get(&id);
    if !view.voters.contains(&id) {
        return (health == Some(&Health::Ready)).then_some(Claim::ReadyLearner);
    }
    Some(match health {
        None => Claim::RemovedVoter,
        Some(_) if id == view.leader => Claim::Leader,
        Some(Health::Ready | Health::Lagging) => Claim::LiveVoter,
        Some(Health::DeadFor(time)) if *time < REPLACE_AFTER => Claim::BrieflyDeadVoter,
        Some(Health::DeadFor(_)) => Claim::LongDeadVoter,
    })
}

#[cfg(test)]
mod tests {
    use super::Health::*;
    use super::*;

    const JUST_DIED: Health = DeadFor(Duration::ZERO);
    const LONG_DEAD: Health = DeadFor(REPLACE_AFTER);

    fn ids(ids: impl IntoIterator<Item = u64>) -> BTreeSet<NodeId> {
        ids.into_iter().map(NodeId::from).collect()
    }

    /// Members 0, 1, 2 and so on, of which the first `voters` vote and the very first leads.
    fn view(voters: u64, members: &[Health]) -> View {
        let members: BTreeMap<_, _> = (0..).map(NodeId::from).zip(members.iter().copied()).collect();
        View { leader: 0.into(), voters: ids(0..voters), group: members.keys().copied().collect(), members }
    }

    #[test]
    fn voters_grow_by_odd_numbers_as_learners_get_ready() {
        assert_eq!(next_step(&view(1, &[Ready; 2])), None);
        assert_eq!(next_step(&view(1, &[Ready, Ready, Lagging])), None);
        assert_eq!(next_step(&view(1, &[Ready; 4])), Some(Step::SetVoters(ids(0..3))));
        assert_eq!(next_step(&view(3, &[Ready; 9])), Some(Step::SetVoters(ids(0..5))));
        assert_eq!(next_step(&view(5, &[Ready; 9])), None);
    }

    #[test]
    fn a_voter_is_replaced_only_when_it_stays_dead_and_a_learner_is_ready() {
        assert_eq!(next_step(&view(3, &[Ready, Ready, JUST_DIED, Ready])), None);
        assert_eq!(next_step(&view(3, &[Ready, Ready, LONG_DEAD])), None);
        assert_eq!(next_step(&view(3, &[Ready, Ready, LONG_DEAD, Lagging])), None);
        assert_eq!(
            next_step(&view(3, &[Ready, Ready, LONG_DEAD, Ready])),
            Some(Step::SetVoters(ids([0, 1, 3])))
        );
    }

    #[test]
    fn a_wiped_voter_keeps_its_seat_until_its_successor_is_ready() {
        let mut view = view(3, &[Ready; 3]);
        view.members.remove(&2.into());
        view.members.insert(3.into(), Lagging);
        assert_eq!(next_step(&view), Some(Step::AddLearners(ids([3]))));
        view.group.insert(3.into());
        assert_eq!(next_step(&view), None);
        view.members.insert(3.into(), Ready);
        assert_eq!(next_step(&view), Some(Step::SetVoters(ids([0, 1, 3]))));
        view.voters = ids([0, 1, 3]);
        assert_eq!(next_step(&view), Some(Step::RemoveLearners(ids([2]))));
    }

    #[test]
    fn removing_a_node_lowers_the_number_and_keeps_the_live_ones() {
        let mut view = view(5, &[Ready, JUST_DIED, Ready, Ready, Ready]);
        view.members.remove(&2.into());
        assert_eq!(next_step(&view), Some(Step::SetVoters(ids([0, 3, 4]))));
    }
}
