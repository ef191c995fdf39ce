//! Clusters of real `streamd` processes, for tests.
//!
//! Each cluster has a loopback address to itself, so its ports stay free while a node is down. Its
//! processes are killed when it is dropped, and their logs printed if the test is failing.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use streamd::net::Token;
use tempfile::TempDir;

use super::wait_for;

/// Each question is a process, so asking without a pause would starve the nodes.
pub const POLL_PAUSE: Duration = Duration::from_millis(50);
/// Below the range from which the system hands out ports.
const FIRST_PORT: u16 = 17700;

struct Node {
    address: String,
    process: Option<Child>,
    /// Where in the log its latest run begins.
    run_start: usize,
}

/// Nodes by name. A name keeps its address and data directory until told otherwise.
pub struct Cluster {
    pub token: Token,
    /// The `PATH` of the nodes that are started from now on, if not the test's own.
    pub path: Option<OsString>,
    dir: TempDir,
    host: Ipv4Addr,
    next_port: u16,
    nodes: BTreeMap<String, Node>,
}

impl Cluster {
    /// A cluster with no nodes yet.
    pub fn empty() -> Self {
        static CLUSTERS: AtomicU32 = AtomicU32::new(1);
        let unique =
            (std::process::id() % 0xfe00 + 0x100) << 8 | CLUSTERS.fetch_add(1, Ordering::Relaxed) & 0xff;
        let (dir, host) = (tempfile::tempdir().unwrap(), Ipv4Addr::from(127 << 24 | unique));
        Self {
            token: Token::generate(),
            path: None,
            dir,
            host,
            next_port: FIRST_PORT,
            nodes: BTreeMap::new(),
        }
    }

    /// A settled cluster. The first node starts it, and leads.
    pub fn of(names: &[&str]) -> Self {
        let mut cluster = Self::empty();
        cluster.start(names[0]);
        names[1..].iter().for_each(|name| cluster.join(name, names[0]));
        cluster.settle();
        cluster
    }

    /// Runs `streamd start`, without waiting.
    pub fn start(&mut self, name: &str) {
        self.spawn(name, &["start"]);
    }

    /// Runs `streamd join`, without waiting.
    pub fn join(&mut self, name: &str, seed: &str) {
        let seed = self.address(seed);
        self.spawn(name, &["join", &seed]);
    }

    /// Runs `streamd ARGS` with the node's name, address and data directory, without waiting.
    pub fn spawn(&mut self, name: &str, args: &[&str]) {
        let mut command = self.streamd(args);
        command
            .args(["--name", name, "--listen", &self.address(name), "--data-dir"])
            .arg(self.data_dir(name))
            .envs(self.path.iter().map(|path| ("PATH", path)));
        self.adopt(name, command);
    }

    /// Runs any command as the process of the node `name`.
    pub fn adopt(&mut self, name: &str, mut command: Command) {
        self.node(name).run_start = self.log(name).len();
        let log = File::options().create(true).append(true).open(self.log_file(name)).unwrap();
        let process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        assert!(self.node(name).process.replace(process).is_none(), "{name} was running already");
    }

    /// A `streamd` command that has the token, and sees nothing of the user's own nodes.
    pub fn streamd(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_streamd"));
        command.args(args).stdin(Stdio::null()).env(Token::VARIABLE, self.token.reveal());
        command.env("XDG_STATE_HOME", self.dir.path().join("state")).env_remove("STREAMD_CLUSTER");
        command
    }

    /// A client command that is pointed at the nodes that are running.
    pub fn client(&self, args: &[&str]) -> Command {
        let addresses: Vec<_> = self.running().map(|(_, node)| node.address.as_str()).collect();
        let mut command = self.streamd(args);
        command.env("STREAMD_CLUSTER", addresses.join(","));
        command
    }

    /// What a client command prints with `--json`, if it succeeds.
    pub fn json(&self, args: &[&str]) -> Option<Value> {
        let output = self.client(args).arg("--json").output().unwrap();
        output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap())
    }

    /// Waits until `nodes --json` satisfies `check`, and returns it.
    #[track_caller]
    pub fn wait_for_nodes(&self, what: &str, check: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        wait_for(what, || {
            let nodes = self.json(&["nodes"]).and_then(|nodes| nodes.as_array().cloned());
            nodes.filter(|nodes| check(nodes)).or_else(|| {
                std::thread::sleep(POLL_PAUSE);
                None
            })
        })
    }

    /// Waits until just the running nodes are alive, at their addresses, and as many vote as can.
    #[track_caller]
    pub fn settle(&self) -> Vec<Value> {
        // For a moment after a restart, the cluster still takes the previous run to be alive.
        self.running().for_each(|(name, _)| self.wait_for_log(name, "is ready"));
        let running: Vec<_> =
            self.running().map(|(name, node)| (Some(&**name), Some(&*node.address))).collect();
        let seats = [5, 3, 1].into_iter().find(|&seats| seats <= running.len()).unwrap();
        self.wait_for_nodes("the cluster to settle", |nodes| {
            let alive = nodes.iter().filter(|node| node["alive"] == true);
            alive.clone().filter(|node| node["role"] != "learner").count() >= seats
                && alive
                    .map(|node| (node["name"].as_str(), node["address"].as_str()))
                    .eq(running.iter().copied())
        })
    }

    /// The name of the leader, once the cluster has settled.
    pub fn leader(&self) -> String {
        let leader = self.settle().into_iter().find(|node| node["role"] == "leader").unwrap();
        leader["name"].as_str().unwrap().to_owned()
    }

    pub fn signal(&mut self, name: &str, signal: Signal) {
        kill_process(Pid::from_child(self.node(name).process.as_ref().unwrap()), signal).unwrap();
    }

    /// `kill -9`.
    pub fn kill(&mut self, name: &str) {
        self.signal(name, Signal::KILL);
        self.wait_for_exit(name);
    }

    pub fn wait_for_exit(&mut self, name: &str) -> ExitStatus {
        let node = self.node(name);
        let status = wait_for("the node to exit", || node.process.as_mut().unwrap().try_wait().unwrap());
        node.process = None;
        status
    }

    /// Deletes the data directory of a node that is not running.
    pub fn wipe(&self, name: &str) {
        fs::remove_dir_all(self.data_dir(name)).unwrap();
    }

    /// Gives a node a new address for its next start.
    pub fn relocate(&mut self, name: &str) {
        self.node(name).address = self.free_address();
    }

    pub fn address(&mut self, name: &str) -> String {
        self.node(name).address.clone()
    }

    /// An address at which nothing listens.
    pub fn free_address(&mut self) -> String {
        self.next_port += 1;
        format!("{}:{}", self.host, self.next_port)
    }

    pub fn data_dir(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// All that the node has printed, in all its runs.
    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.log_file(name)).unwrap_or_default()
    }

    /// Waits until the node's latest run has printed `text`.
    #[track_caller]
    pub fn wait_for_log(&self, name: &str, text: &str) {
        wait_for(&format!("{name} to log `{text}`"), || {
            self.log(name)[self.nodes[name].run_start..].contains(text).then_some(())
        });
    }

    fn log_file(&self, name: &str) -> PathBuf {
        self.dir.path().join(format!("{name}.log"))
    }

    fn running(&self) -> impl Iterator<Item = (&String, &Node)> {
        self.nodes.iter().filter(|(_, node)| node.process.is_some())
    }

    fn node(&mut self, name: &str) -> &mut Node {
        let address = self.free_address();
        self.nodes.entry(name.to_owned()).or_insert(Node { address, process: None, run_start: 0 })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for process in self.nodes.values_mut().filter_map(|node| node.process.as_mut()) {
            let _ = process.kill();
            let _ = process.wait();
        }
        if std::thread::panicking() {
            self.nodes.keys().for_each(|name| eprintln!("--- log of {name}\n{}", self.log(name)));
        }
    }
}

/// Runs a command that must fail with `status`, and say `reason`.
#[track_caller]
pub fn assert_refused(command: &mut Command, status: i32, reason: &str) {
    let Output { status: actual, stderr, .. } = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&stderr);
    assert!(
        actual.code() == Some(status) && stderr.contains(reason),
        "{actual}, and not `{reason}`: {stderr}"
    );
}
