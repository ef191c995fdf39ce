//! The real coordinator, aligner and outbox among simulated spouts, queues and disks, crashed at every step.
//!
//! Two spouts send ids to two sinks. A seed decides what moves next and which commit notices are lost. A crash loses
//! all that is not synced: it may tear a sink's write, and leave a manifest either way.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_bytes::ByteBuf;

use super::{Command, Coordinator, Manifest, Part, Roster};
use crate::component::{Error, Input, Instance, ParcelId, Result, Sink, Source, Staged};
use crate::engine::flow::{Aligner, Message};
use crate::engine::notes::{Order, Report, Urgency};
use crate::engine::task::{Outbox, Sender};
use crate::store::BlobId;
use crate::tuple::{BatchBuilder, Field, Fields, Type};

const IDS_EACH: i64 = 8;
const SPOUTS: usize = 2;
const EXECUTORS: usize = 4;

/// A known way to get it wrong, to prove that the checker notices.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sabotage {
    IgnoreAlignment,
    PublishBeforeCommit,
    SkipRepublishing,
    SkipSync,
}

#[derive(Default)]
struct File {
    ids: Vec<i64>,
    synced: usize,
    /// The power fails in the next write.
    is_doomed: bool,
    skips_sync: bool,
}

struct FileSink(Arc<Mutex<File>>);

impl Sink for FileSink {
    type Parcel = (usize, Vec<i64>);

    fn prepare(&mut self, staged: &Staged<'_>) -> Result<Self::Parcel> {
        let ids = staged.iter().flat_map(Input::tuples).map(|tuple| tuple.get(0));
        Ok((self.0.lock().ids.len(), ids.collect::<Result<_>>()?))
    }

    fn publish(&mut self, _: &ParcelId, (offset, ids): &Self::Parcel) -> Result {
        let mut file = self.0.lock();
        let present = file.ids.len().saturating_sub(*offset).min(ids.len());
        file.ids.extend(&ids[present..]);
        if file.is_doomed {
            return Err(Error::fatal("the power failed"));
        }
        file.synced = if file.skips_sync { file.synced } else { file.ids.len() };
        Ok(())
    }
}

/// A spout's next id or a sink's count, and a sink's parcel.
type Snapshot = (usize, i64, Option<(ParcelId, ByteBuf)>);

struct Disk {
    files: [Arc<Mutex<File>>; 2],
    blobs: HashMap<BlobId, Snapshot>,
    manifest: Manifest,
    unsynced_manifest: Option<Manifest>,
}

#[derive(Default)]
struct Executor {
    number: i64,
    has_ended: bool,
    has_exited: bool,
    last_barrier: u64,
    orders: VecDeque<Order>,
    reports: VecDeque<Report>,
    unstored: Option<(u64, Snapshot)>,
    sink: Option<(Aligner, Outbox, [VecDeque<Message>; SPOUTS])>,
}

struct Attempt<'a> {
    disk: &'a mut Disk,
    rng: &'a mut StdRng,
    sabotage: Option<Sabotage>,
    now: Instant,
    coordinator: Coordinator,
    committing: Option<Manifest>,
    executors: Vec<Executor>,
}

fn fields() -> Fields {
    [Field::new("id", Type::Int)].into_iter().collect()
}

impl<'a> Attempt<'a> {
    fn restore(disk: &'a mut Disk, rng: &'a mut StdRng, sabotage: Option<Sabotage>) -> Result<Self> {
        let mut executors: Vec<_> = (0..EXECUTORS)
            .map(|_| Executor { last_barrier: disk.manifest.id, ..Executor::default() })
            .collect();
        for (task, file) in disk.files.iter().enumerate() {
            let Instance::Sink(sink) = Instance::sink(FileSink(file.clone())) else { unreachable!() };
            let source =
                Source { index: 0, component: String::new(), stream: String::new(), fields: fields() };
            executors[SPOUTS + task].sink =
                Some((Aligner::new(SPOUTS), Outbox::new(sink, vec![source], 0, task), Default::default()));
        }
        for (at, number, parcel) in disk.manifest.blobs().map(|blob| &disk.blobs[&blob]) {
            executors[*at].number = *number;
            if let Some((id, parcel)) =
                parcel.as_ref().filter(|_| sabotage != Some(Sabotage::SkipRepublishing))
            {
                executors[*at].sink.as_mut().unwrap().1.republish(id, parcel)?;
            }
        }
        let (now, roster) = (
            Instant::now(),
            Roster { workers: EXECUTORS, executors: EXECUTORS, spouts: SPOUTS, can_resume: true },
        );
        let coordinator =
            Coordinator::new(now, roster, Duration::from_millis(20), Some(disk.manifest.clone()));
        Ok(Self { disk, rng, sabotage, now, coordinator, committing: None, executors })
    }

    fn step(&mut self) -> Result {
        self.now += Duration::from_millis(1);
        let at = self.rng.random_range(0..EXECUTORS);
        match self.rng.random_range(0..9) {
            0 => self.commit(),
            1 => self.store(at),
            2..5 => {
                let report = self.executors[at].reports.pop_front();
                self.coordinate(report);
            }
            _ if self.executors[at].has_exited => {}
            5..7 => self.obey(at)?,
            _ if at < SPOUTS => self.emit(at),
            _ => self.receive(at)?,
        }
        Ok(())
    }

    fn coordinate(&mut self, report: Option<Report>) {
        for command in self.coordinator.handle(self.now, report) {
            match command {
                Command::Tell(order) => self.executors.iter_mut().for_each(|it| it.orders.push_back(order)),
                Command::Commit(manifest) => self.committing = Some(manifest),
            }
        }
    }

    /// Writing, syncing and reporting are separate steps.
    fn commit(&mut self) {
        if let Some(manifest) = self.disk.unsynced_manifest.take() {
            self.executors[0].reports.push_back(Report::Committed(manifest.id));
            self.disk.blobs.retain(|blob, _| manifest.tasks.contains(blob));
            self.disk.manifest = manifest;
        }
        self.disk.unsynced_manifest = self.committing.take();
    }

    fn store(&mut self, at: usize) {
        let Some((checkpoint, snapshot)) = self.executors[at].unstored.take() else { return };
        let (tasks, has_parcels) = (BlobId::of(format!("{snapshot:?}").as_bytes()), snapshot.2.is_some());
        self.disk.blobs.insert(tasks, snapshot);
        let part = Part {
            checkpoint,
            tasks,
            state: Vec::new(),
            counts: Vec::new(),
            has_parcels,
            cost: Duration::ZERO,
        };
        self.executors[at].reports.push_back(Report::Stored(part));
    }

    fn broadcast(&mut self, spout: usize, message: &Message) {
        self.executors
            .iter_mut()
            .flat_map(|it| &mut it.sink)
            .for_each(|sink| sink.2[spout].push_back(message.clone()));
    }

    fn snapshot(&mut self, at: usize, checkpoint: u64, parcel: Option<(ParcelId, ByteBuf)>) {
        let executor = &mut self.executors[at];
        assert!(
            executor.unstored.is_none() && checkpoint == executor.last_barrier + 1,
            "checkpoints overlap"
        );
        (executor.last_barrier, executor.unstored) =
            (checkpoint, Some((checkpoint, (at, executor.number, parcel))));
    }

    fn obey(&mut self, at: usize) -> Result {
        let executor = &mut self.executors[at];
        match (executor.orders.pop_front(), &mut executor.sink) {
            (Some(Order::Barrier(checkpoint)), None) => {
                self.snapshot(at, checkpoint, None);
                self.broadcast(at, &Message::Barrier(checkpoint));
            }
            (Some(Order::Commit(checkpoint)), Some((_, outbox, _))) if self.rng.random_ratio(3, 4) => {
                _ = outbox.publish(checkpoint)?
            }
            (Some(Order::Shutdown { has_finished }), _) => executor.has_exited = has_finished,
            _ => {}
        }
        Ok(())
    }

    fn emit(&mut self, at: usize) {
        let spout = &mut self.executors[at];
        if spout.number < IDS_EACH {
            let mut builder = BatchBuilder::new(&fields());
            builder.push([at as i64 * IDS_EACH + spout.number]).unwrap();
            spout.number += 1;
            let urgency = if self.rng.random_ratio(1, 5) { Urgency::Overdue } else { Urgency::Routine };
            spout.reports.push_back(Report::Changed { after: spout.last_barrier, urgency });
            let sink = self.executors[self.rng.random_range(SPOUTS..EXECUTORS)].sink.as_mut().unwrap();
            sink.2[at].push_back(Message::Data { batch: builder.finish(), seed: 0 });
        } else if !std::mem::replace(&mut spout.has_ended, true) {
            spout.reports.push_back(Report::Ended { executor: at });
            self.broadcast(at, &Message::End { is_fresh: true });
        }
    }

    fn receive(&mut self, at: usize) -> Result {
        let (executor, lane) = (&mut self.executors[at], self.rng.random_range(0..SPOUTS));
        let (aligner, outbox, lanes) = executor.sink.as_mut().unwrap();
        let is_open = !aligner.is_blocked(lane) || self.sabotage == Some(Sabotage::IgnoreAlignment);
        match lanes[lane].pop_front_if(|_| is_open) {
            Some(Message::Data { batch, .. }) => {
                outbox.stage(Sender { input: 0, task: 0 }, &batch);
                executor.number += 1;
            }
            Some(Message::Barrier(checkpoint)) if aligner.barrier(lane) => {
                outbox.seal(checkpoint)?;
                let parcel = outbox.unpublished()?;
                if self.sabotage == Some(Sabotage::PublishBeforeCommit) {
                    outbox.publish(checkpoint)?;
                }
                self.snapshot(at, checkpoint, parcel);
            }
            Some(Message::End { is_fresh }) if aligner.end(lane, is_fresh).is_some() => {
                executor.reports.push_back(Report::Ended { executor: at });
            }
            _ => {}
        }
        Ok(())
    }

    /// The sinks' counts if it finished, and else nothing. The power fails during the step `crash`.
    fn run(mut self, crash: usize) -> Option<i64> {
        for step in 0..100_000 {
            self.disk.files.iter().for_each(|file| file.lock().is_doomed = step == crash);
            if self.step().is_err() || step == crash {
                return None;
            }
            if self.executors.iter().all(|executor| executor.has_exited) {
                return Some(self.executors[SPOUTS..].iter().map(|sink| sink.number).sum());
            }
        }
        panic!("the attempt makes no progress");
    }
}

impl Disk {
    fn lose_power(&mut self, rng: &mut StdRng) {
        for file in &self.files {
            let mut file = file.lock();
            let kept = rng.random_range(file.synced..=file.ids.len());
            file.ids.truncate(kept);
            file.is_doomed = false;
        }
        if let Some(manifest) = self.unsynced_manifest.take().filter(|_| rng.random()) {
            self.manifest = manifest;
        }
    }
}

/// Crashes at the step `crash` and once more soon after. Tells whether the result is exact, or nothing if the run
/// was over before the crash.
fn is_exact(seed: u64, crash: usize, sabotage: Option<Sabotage>) -> Option<bool> {
    let file =
        || Arc::new(Mutex::new(File { skips_sync: sabotage == Some(Sabotage::SkipSync), ..File::default() }));
    let mut disk = Disk {
        files: [file(), file()],
        blobs: HashMap::new(),
        manifest: Manifest::fresh("test"),
        unsynced_manifest: None,
    };
    let (mut rng, mut counted) = (StdRng::seed_from_u64(seed), None);
    for (attempt, crash) in [crash, crash * 7 % 150, usize::MAX].into_iter().enumerate() {
        counted = Attempt::restore(&mut disk, &mut rng, sabotage).ok().and_then(|attempt| attempt.run(crash));
        if attempt == 0 && counted.is_some() {
            return None;
        }
        disk.lose_power(&mut rng);
    }
    let mut seen = BTreeMap::<i64, usize>::new();
    disk.files
        .iter()
        .flat_map(|file| file.lock().ids.clone())
        .for_each(|id| *seen.entry(id).or_default() += 1);
    let total = SPOUTS as i64 * IDS_EACH;
    Some(counted == Some(total) && seen.into_iter().eq((0..total).map(|id| (id, 1))))
}

fn crashes(seeds: u64, sabotage: Option<Sabotage>) -> impl Iterator<Item = (u64, usize, bool)> {
    (0..seeds).flat_map(move |seed| {
        (0..).map_while(move |crash| Some((seed, crash, is_exact(seed, crash, sabotage)?)))
    })
}

#[test]
fn a_crash_at_any_step_loses_and_repeats_nothing() {
    let results: Vec<_> = crashes(3, None).collect();
    assert!(results.len() > 1000, "only {} crashes were tried", results.len());
    assert_eq!(results.iter().find(|(.., is_exact)| !is_exact), None);
}

#[test]
fn the_checker_notices_each_sabotage() {
    for sabotage in [
        Sabotage::IgnoreAlignment,
        Sabotage::PublishBeforeCommit,
        Sabotage::SkipRepublishing,
        Sabotage::SkipSync,
    ] {
        assert!(crashes(3, Some(sabotage)).any(|(.., is_exact)| !is_exact), "{sabotage:?} went unnoticed");
    }
}
