//! Two workers of one attempt in this process, joined by real QUIC on loopback.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use streamd::builtin;
use streamd::cluster::transport::wire::{Admission, Item, Opening, Purpose};
use streamd::cluster::transport::{AttemptId, Link, Mesh};
use streamd::component::{Registry, Services, Settings};
use streamd::engine::{Attempt, CheckpointStore, Manifest, MemoryStore, Outcome, Survivors, Worker};
use streamd::net::{ClusterKey, Endpoint, Identity, Stream, Token};
use streamd::prelude::*;
use streamd::topology::{Environment, Plan, TopologyFile, Variables};
use tokio::runtime::Runtime;

use crate::support::{Audit, Folder, PATIENCE, wait_until};

static KEY: LazyLock<ClusterKey> = LazyLock::new(|| ClusterKey::derive(&Token::generate()));

/// Two worker processes' worth of network, and one store.
struct Pair {
    runtime: Runtime,
    endpoints: [Endpoint; 2],
    meshes: [Mesh; 2],
    store: Arc<MemoryStore>,
    manifest: Manifest,
    plan: Arc<Plan>,
    folder: Folder,
}

impl Pair {
    fn new(topology: &str, registry: Registry) -> Self {
        let (runtime, folder) = (Runtime::new().unwrap(), Folder::new());
        let _context = runtime.enter();
        let listen = |_| Endpoint::listen((Ipv4Addr::LOCALHOST, 0).into(), &KEY, Identity::default());
        let endpoints = [0, 1].map(listen).map(Result::unwrap);
        let file = TopologyFile::new(folder.path("test.toml"), topology);
        let environment =
            Environment { cores: 1, dead_letters: ("discard".to_owned(), Settings::Keys(Vec::new())) };
        let plan = file.parse(&Variables::new([]), &registry).unwrap().plan(registry, &environment).unwrap();
        let (meshes, manifest) = (endpoints.clone().map(Mesh::new), Manifest::fresh("test"));
        Self { runtime, endpoints, meshes, store: Arc::default(), manifest, plan: plan.into(), folder }
    }

    fn address(&self, worker: usize) -> String {
        self.endpoints[worker].local_address().to_string()
    }

    fn attempt(&self, number: u64) -> AttemptId {
        AttemptId { run: self.manifest.run, number }
    }

    /// Executors go to the two workers in turn.
    fn start(&self, worker: usize, number: u64) -> (Worker, Link) {
        let addresses = vec![self.address(0), self.address(1)];
        let (mut link, send_note) = self.meshes[worker].link(self.attempt(number), worker, addresses);
        let attempt = Attempt {
            plan: self.plan.clone(),
            placement: (0..self.plan.executors().count()).map(|executor| executor % 2).collect(),
            worker,
            checkpoints: Some((self.store.clone() as Arc<dyn CheckpointStore>, self.manifest.clone())),
            is_active: true,
            send_note,
            services: Services::default(),
            survivors: Survivors::default(),
        };
        let running = attempt.start().unwrap();
        link.start(&running);
        (running, link)
    }

    /// Each worker hangs up as soon as it is done, as a process would.
    fn finish(&self, parts: [(Worker, Link); 2]) -> [Outcome; 2] {
        thread::scope(|scope| {
            let mut endpoints = self.endpoints.iter();
            let ending = parts.map(|(worker, link)| {
                let endpoint = endpoints.next().unwrap();
                scope.spawn(move || {
                    let outcome = worker.wait(Some(PATIENCE)).expect("the attempt ends");
                    self.runtime.block_on(link.close(&outcome));
                    if outcome == Outcome::Finished {
                        self.runtime.block_on(endpoint.close());
                    }
                    outcome
                })
            });
            ending.map(|thread| thread.join().unwrap())
        })
    }

    /// Opens a stream to worker 1, as worker 0 would.
    async fn open(&self, attempt: AttemptId, purpose: Purpose) -> (Admission, Stream) {
        let connection = self.endpoints[0].connect(&self.address(1)).await.unwrap();
        let mut stream = connection.open(&Opening { attempt, purpose }).await.unwrap();
        (stream.receive().await.unwrap(), stream)
    }
}

#[track_caller]
fn cause_of_failure(worker: &Worker) -> String {
    match worker.wait(Some(PATIENCE)) {
        Some(Outcome::Failed(cause)) => cause,
        other => panic!("the attempt ended with {other:?}"),
    }
}

const ENDLESS: &str = r#"
    spouts.numbers = { type = "generator", rate = 100, parallelism = 1 }
    bolts.out = { type = "discard", parallelism = 1, input = { from = "numbers", grouping = "shuffle" } }
"#;

#[test]
fn every_tuple_crosses_once_with_barriers_or_acks_among_them() {
    const COUNT: u64 = 50_000;
    for guarantee in ["exactly-once", "at-least-once"] {
        let topology = format!(
            r#"
            guarantee = "{guarantee}"
            checkpoint_interval = "5ms"
            spouts.numbers = {{ type = "generator", count = {COUNT}, parallelism = 3 }}
            [bolts.relay]
            type = "select"
            fields = ["n"]
            parallelism = 16
            input = {{ from = "numbers", grouping = "fields", fields = ["n"] }}
            [bolts.out]
            type = "file"
            path = "out.tsv"
            input = {{ from = "relay", grouping = "shuffle" }}
            "#
        );
        let pair = Pair::new(&topology, builtin::registry());
        let parts = [pair.start(0, 1), pair.start(1, 1)];
        let workers = parts.each_ref().map(|(worker, _)| worker.clone());
        assert_eq!(pair.finish(parts), [Outcome::Finished, Outcome::Finished]);
        assert_eq!(Audit::of(&pair.folder.read("out.tsv"), 0..COUNT), Audit::EXACT);
        let counts = workers.map(|worker| worker.status()[0].counts);
        assert_eq!((counts[0].acked + counts[1].acked, counts[0].failed + counts[1].failed), (COUNT, 0));
    }
}

/// Takes longer than a turn for each tuple, and notes how far the spout is ahead.
#[derive(Clone, Default)]
struct Slow {
    spout: Arc<Mutex<Option<Worker>>>,
    done: Arc<AtomicU64>,
    greatest_lead: Arc<AtomicU64>,
}

impl Bolt for Slow {
    fn execute(&mut self, _: Tuple<'_>, _: &mut Output<'_>) -> Result {
        thread::sleep(Duration::from_millis(5));
        let in_flight = self.spout.lock().as_ref().map_or(0, |it| it.outbound()[0].channel.gauge().load());
        self.greatest_lead.fetch_max(in_flight as u64, SeqCst);
        self.done.fetch_add(1, SeqCst);
        Ok(())
    }
}

#[test]
fn little_queues_up_behind_a_slow_bolt_in_another_worker() {
    let (slow, mut registry) = (Slow::default(), builtin::registry());
    let shared = slow.clone();
    #[derive(Deserialize)]
    struct NoKeys {}
    registry.bolt("slow", move |NoKeys {}, _| Some(shared.clone()));
    let pair = Pair::new(&ENDLESS.replace("rate = 100", "count = 100").replace("discard", "slow"), registry);
    let spout = pair.start(0, 1);
    *slow.spout.lock() = Some(spout.0.clone());
    assert_eq!(pair.finish([spout, pair.start(1, 1)]), [Outcome::Finished, Outcome::Finished]);
    assert_eq!(slow.done.load(SeqCst), 100);
    assert!((2..=20).contains(&slow.greatest_lead.load(SeqCst)), "{:?}", slow.greatest_lead);
}

#[test]
fn a_stale_attempt_is_refused_and_an_early_one_waits() {
    let pair = Pair::new(ENDLESS, builtin::registry());
    let (current, _link) = pair.start(1, 2);
    let (zombie, _zombie_link) = pair.start(0, 1);
    assert!(cause_of_failure(&zombie).contains("attempt 1 is over"));
    let stranger = AttemptId { run: pair.manifest.run ^ 1, number: 2 };
    let (admission, _) = pair.runtime.block_on(pair.open(stranger, Purpose::Notes(0)));
    assert_eq!(admission, Err("it belongs to another run".to_owned()));
    assert_eq!(current.wait(Some(Duration::ZERO)), None);
    current.abort(Outcome::Aborted);

    let early = pair.start(0, 3);
    wait_until("the spout has sent something", || early.0.outbound()[0].channel.gauge().load() > 0);
    let late = pair.start(1, 3);
    wait_until("tuples arrive", || late.0.status()[1].counts.acked > 0);
    late.0.stop();
    assert_eq!(pair.finish([early, late]), [Outcome::Finished, Outcome::Finished]);
}

#[test]
fn a_failure_ends_the_other_worker_with_its_cause() {
    let pair = Pair::new(ENDLESS, builtin::registry());
    let (parts, failure) = ([pair.start(0, 1), pair.start(1, 1)], Outcome::Failed("out of tea".to_owned()));
    parts[1].0.abort(failure.clone());
    assert_eq!(pair.finish(parts), [failure.clone(), failure]);
}

#[test]
fn a_worker_that_goes_without_a_farewell_fails_the_attempt() {
    let pair = Pair::new(ENDLESS, builtin::registry());
    let ((spout, spout_link), (bolt, _link)) = (pair.start(0, 1), pair.start(1, 1));
    wait_until("tuples arrive", || bolt.status()[1].counts.acked > 0);
    drop(spout_link);
    assert!(cause_of_failure(&bolt).contains("broke off"));
    spout.abort(Outcome::Aborted);
}

#[test]
fn a_gap_or_a_malformed_batch_fails_the_attempt() {
    let pair = Pair::new(ENDLESS, builtin::registry());
    let garbage = Bytes::from(vec![0xff; 256]);
    let frames = [(1, "frame 1 came in place of frame 0"), (0, "malformed batch")];
    for (number, (sequence, expected)) in (1..).zip(frames) {
        let (worker, _link) = pair.start(1, number);
        let purpose = Purpose::Channel(worker.inbound()[0].id);
        let _stream = pair.runtime.block_on(async {
            let (admission, mut stream) = pair.open(pair.attempt(number), purpose).await;
            assert_eq!(admission, Ok(()));
            stream.writer.send_with_bulk(&(sequence, Item::Data(0)), garbage.clone()).await.unwrap();
            stream
        });
        let cause = cause_of_failure(&worker);
        assert!(cause.contains(expected), "{cause}");
    }
}
