//! Runs one attempt after another in the same process, handing on the components that survive a rollback.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;

use super::Latest;
use super::control::{Duty, Notice, Pace};
use super::store::{ClusterStore, Uplink};
use crate::cluster::blocking;
use crate::cluster::topologies::Culprit;
use crate::cluster::transport::{AttemptId, Mesh};
use crate::component::{Services, Takeover};
use crate::engine::{Attempt, Outcome, Survivors, Worker};
use crate::topology::Plan;

/// After an abort, how long tasks get to leave user code. Then a new process is quicker.
const CLOSING_PATIENCE: Duration = Duration::from_secs(2);

pub struct Attempts {
    pub plan: Arc<Plan>,
    pub mesh: Mesh,
    pub port: u16,
    pub uplink: Uplink,
    pub services: Services,
    pub latest: Latest,
    /// Closed once the worker is dismissed.
    pub duties: watch::Receiver<Option<Duty>>,
    pub notices: UnboundedSender<Notice>,
}

impl Attempts {
    /// Returns when the worker is dismissed, or cannot take part in another attempt.
    pub async fn run(mut self) -> Result<(), String> {
        let (mut survivors, mut last) = (Survivors::default(), 0);
        loop {
            self.tell(Notice::Idle(self.port));
            let next = self.duties.wait_for(|duty| duty.as_ref().is_some_and(|duty| duty.attempt > last));
            let Some(duty) = next.map(|duty| duty.ok()?.clone()).await else {
                blocking(move || drop(survivors)).await;
                return Ok(());
            };
            last = duty.attempt;
            if duty.pace != Pace::Aborted {
                let left = self.attempt(duty, survivors).await;
                survivors =
                    left.ok_or("a task is stuck in a call, so this worker makes way for a new one")?;
            }
        }
    }

    fn tell(&self, notice: Notice) {
        // Nobody listens once the worker has been dismissed.
        _ = self.notices.send(notice);
    }

    /// `None` if its threads do not end.
    async fn attempt(&mut self, duty: Duty, survivors: Survivors) -> Option<Survivors> {
        tracing::info!("attempt {} starts from checkpoint {}", duty.attempt, duty.manifest.id);
        let store = Arc::new(ClusterStore::new(self.uplink.clone(), duty.attempt));
        let id = AttemptId { run: duty.manifest.run, number: duty.attempt };
        let (mut link, send_note) = self.mesh.link(id, duty.worker, duty.addresses);
        self.services.get::<Takeover>().0.store(duty.is_takeover, Ordering::Relaxed);
        let attempt = Attempt {
            plan: self.plan.clone(),
            placement: duty.placement,
            worker: duty.worker,
            checkpoints: Some((store.clone(), (*duty.manifest).clone())),
            is_active: duty.pace == Pace::Active,
            send_note,
            services: self.services.clone(),
            survivors,
        };
        let mut starting = std::pin::pin!(blocking(|| attempt.start()));
        let mut duties = self.duties.clone();
        let is_aborted = |duty: &Option<Duty>| duty.as_ref().is_some_and(|duty| duty.pace == Pace::Aborted);
        let started = tokio::select! {
            started = &mut starting => started.map_err(Some),
            () = duties.wait_for(is_aborted).map(drop) => {
                store.close();
                tokio::time::timeout(CLOSING_PATIENCE, starting).await.ok()?.map_err(|_| None)
            }
        };
        let worker = match started {
            Ok(worker) => worker,
            Err(cause) => {
                cause.into_iter().for_each(|cause| self.fail(Culprit::Task, cause));
                return Some(Survivors::default());
            }
        };
        link.start(&worker);
        *self.latest.lock() = Some((duty.attempt, worker.clone()));
        let outcome = self.steer(&worker, duty.pace).await;
        store.close();
        let culprit = if worker.was_aborted() { Culprit::Cluster } else { Culprit::Task };
        match &outcome {
            Outcome::Failed(cause) => self.fail(culprit, cause.clone()),
            Outcome::Closed => self.fail(culprit, "nobody reads its output any more".to_owned()),
            other => tracing::info!("attempt {} has ended: {other:?}", duty.attempt),
        }
        link.close(&outcome).await;
        if matches!(outcome, Outcome::Finished | Outcome::Stopped) {
            self.tell(Notice::Ended(worker.status().into_iter().map(|it| (it.name, it.counts)).collect()));
        }
        blocking(move || worker.join(CLOSING_PATIENCE)).await
    }

    fn fail(&self, culprit: Culprit, cause: String) {
        tracing::error!("{cause}");
        self.tell(Notice::Broken(culprit, cause));
    }

    /// Keeps the attempt at the pace that the supervisor wants, until it ends.
    async fn steer(&mut self, worker: &Worker, at_start: Pace) -> Outcome {
        let (watched, notices) = (worker.clone(), self.notices.clone());
        let mut ended = std::pin::pin!(blocking(move || {
            if watched.wait_until_open() {
                _ = notices.send(Notice::Opened);
            }
            watched.wait(None).expect("an attempt that has ended has an outcome")
        }));
        let mut pace = if at_start == Pace::Active { Pace::Active } else { Pace::Inactive };
        loop {
            let change = self.duties.wait_for(|duty| duty.as_ref().is_some_and(|duty| duty.pace != pace));
            let change = change.map(|duty| duty.ok().and_then(|duty| Some(duty.as_ref()?.pace)));
            pace = tokio::select! {
                outcome = &mut ended => return outcome,
                wanted = change, if pace != Pace::Aborted => wanted.unwrap_or(Pace::Aborted),
            };
            // Every worker passes this on, so the last word is right even if they started at different paces.
            match pace {
                Pace::Active | Pace::Inactive => worker.activate(pace == Pace::Active),
                Pace::Draining => worker.stop(),
                Pace::Aborted => worker.abort(Outcome::Aborted),
            }
        }
    }
}
