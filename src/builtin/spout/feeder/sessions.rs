//! How far each client has come. It has no I/O, and is told the time.
//!
//! Only a session's latest attachment is listened to, so lines that linger on an abandoned route are never
//! taken for new ones, even after the session is forgotten. That happens when its client is done, or has been
//! away for [`SESSION_LIFETIME`].

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Attached;

/// A client must not resend lines that it first sent longer ago than this.
pub const SESSION_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// Names one client's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionId(u64);

impl SessionId {
    /// One that was never used before.
    pub fn random() -> Self {
        Self(rand::random())
    }

    /// The index of the task that takes its lines.
    pub fn task(self, tasks: usize) -> usize {
        (self.0 % tasks as u64) as usize
    }
}

/// A session, as it is checkpointed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mark {
    session: SessionId,
    lines: u64,
    seen: SystemTime,
}

#[derive(Debug)]
struct Session {
    emitted: u64,
    /// As of the last barrier.
    saved: Mark,
    committed: u64,
    client: Option<(u64, watch::Sender<u64>)>,
}

impl Session {
    fn at(mark: Mark) -> Self {
        Self { emitted: mark.lines, saved: mark, committed: mark.lines, client: None }
    }
}

#[derive(Debug, Default)]
pub struct Sessions(BTreeMap<SessionId, Session>);

impl Sessions {
    /// One task's share of what all tasks saved, however many they were.
    pub fn restore(saved: Vec<Vec<Mark>>, task: usize, tasks: usize) -> Self {
        let own = saved.into_iter().flatten().filter(|mark| mark.session.task(tasks) == task);
        Self(own.map(|mark| (mark.session, Session::at(mark))).collect())
    }

    /// A session that is not known starts after the lines that its client has had `confirmed`.
    pub fn attach(
        &mut self,
        (session, attachment): Attached,
        confirmed: u64,
        confirmations: watch::Sender<u64>,
        now: SystemTime,
    ) {
        let new = || Session::at(Mark { session, lines: confirmed, seen: now });
        let session = self.0.entry(session).or_insert_with(new);
        confirmations.send_replace(session.committed);
        (session.client, session.saved.seen) = (Some((attachment, confirmations)), now);
    }

    /// The number of the session's lines that have been emitted; `None` unless this is its latest attachment.
    pub fn mark(&mut self, (session, attachment): Attached) -> Option<&mut u64> {
        let session = self.0.get_mut(&session)?;
        (session.client.as_ref()?.0 == attachment).then_some(&mut session.emitted)
    }

    pub fn forget(&mut self, session: SessionId) {
        self.0.remove(&session);
    }

    pub fn save(&mut self, now: SystemTime) -> Vec<Mark> {
        self.0.retain(|_, session| {
            let is_attached = session.client.as_ref().is_some_and(|(_, client)| !client.is_closed());
            if is_attached || session.emitted > session.saved.lines {
                (session.saved.lines, session.saved.seen) = (session.emitted, now);
            }
            // Twice the lifetime, since the clocks of clients and workers may differ.
            now < session.saved.seen + 2 * SESSION_LIFETIME
        });
        self.0.values().map(|session| session.saved).collect()
    }

    /// What was last saved has been committed.
    pub fn confirm(&mut self) {
        for session in self.0.values_mut().filter(|session| session.saved.lines > session.committed) {
            session.committed = session.saved.lines;
            session.client.iter().for_each(|(_, client)| _ = client.send_replace(session.committed));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: SystemTime = SystemTime::UNIX_EPOCH;

    fn attach(sessions: &mut Sessions, attached: Attached, confirmed: u64) -> watch::Receiver<u64> {
        let (confirmations, client) = watch::channel(confirmed);
        sessions.attach(attached, confirmed, confirmations, START);
        client
    }

    #[test]
    fn only_what_was_saved_is_confirmed_and_it_follows_its_session_to_another_task() {
        let (mut sessions, attached) = (Sessions::default(), (SessionId(7), 1));
        let client = attach(&mut sessions, attached, 0);
        *sessions.mark(attached).unwrap() = 10;
        let saved = sessions.save(START);
        *sessions.mark(attached).unwrap() = 15;
        assert_eq!(*client.borrow(), 0);
        sessions.confirm();
        assert_eq!(*client.borrow(), 10);

        let mut tasks: Vec<_> = (0..3).map(|task| Sessions::restore(vec![saved.clone()], task, 3)).collect();
        assert_eq!(tasks.iter().map(|task| task.0.len()).collect::<Vec<_>>(), [0, 1, 0]);
        assert_eq!(*attach(&mut tasks[1], attached, 0).borrow(), 10);
    }

    #[test]
    fn an_earlier_attachment_is_not_heard_even_once_its_session_is_forgotten() {
        let (mut sessions, old, new) = (Sessions::default(), (SessionId(7), 1), (SessionId(7), 2));
        let _clients = [old, new].map(|attached| attach(&mut sessions, attached, 0));
        assert_eq!((sessions.mark(old).copied(), sessions.mark(new).copied()), (None, Some(0)));
        sessions.forget(new.0);
        assert!(sessions.mark(old).is_none() && sessions.save(START).is_empty());
    }

    #[test]
    fn an_abandoned_session_expires_and_an_attached_one_does_not() {
        let mut sessions = Sessions::default();
        let _client = attach(&mut sessions, (SessionId(1), 1), 0);
        drop(attach(&mut sessions, (SessionId(2), 1), 0));
        assert_eq!(sessions.save(START + SESSION_LIFETIME).len(), 2);
        assert_eq!(sessions.save(START + 2 * SESSION_LIFETIME).len(), 1);
    }
}
