//! Topologies on a test cluster: submitting them, and waiting on their status.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::cluster::{Cluster, POLL_PAUSE};
use super::{Folder, Invocation, Outcome, wait_for};

impl Cluster {
    /// A client command, ready to run in `folder`.
    pub fn invoke(&self, folder: &Folder, args: &[&str]) -> Invocation {
        self.aim(folder.streamd(args))
    }

    /// Gives a command the token, and the addresses of the nodes that are running.
    pub fn aim(&self, invocation: Invocation) -> Invocation {
        let client = self.client(&[]);
        let set = client.get_envs().filter_map(|(name, value)| Some((name.to_str()?, value?)));
        set.fold(invocation, |invocation, (name, value)| invocation.env(name, value))
    }

    /// Saves a topology as `NAME.toml`, which names it, and submits it with these further arguments.
    #[track_caller]
    pub fn submit(&self, folder: &Folder, name: &str, topology: &str, args: &[&str]) -> Outcome {
        let file = format!("{name}.toml");
        folder.write(&file, topology);
        self.invoke(folder, &["submit", &file]).args(args).finish()
    }

    /// What `status --json` prints.
    #[track_caller]
    pub fn status(&self, name: &str) -> Value {
        self.json(&["status", name]).unwrap_or_else(|| panic!("`status {name}` failed"))
    }

    /// Waits until `status --json` satisfies `check`, and returns it.
    #[track_caller]
    pub fn wait_for_status(&self, name: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            self.json(&["status", name]).filter(&check).or_else(|| {
                std::thread::sleep(POLL_PAUSE);
                None
            })
        })
    }
}

/// The node and the process of each worker in a status.
pub fn workers(status: &Value) -> Vec<(String, i32)> {
    let worker = |it: &Value| (it["node"].as_str().unwrap().to_owned(), it["pid"].as_i64().unwrap() as i32);
    status["workers"].as_array().unwrap().iter().map(worker).collect()
}

/// The node and the process of the first worker that has a task of this component.
#[track_caller]
pub fn worker_of(status: &Value, component: &str) -> (String, i32) {
    let has_it = |worker: &Value| worker["components"].as_array().unwrap().iter().any(|it| it == component);
    workers(status).remove(status["workers"].as_array().unwrap().iter().position(has_it).unwrap())
}

/// One of a component's counts in a status.
#[track_caller]
pub fn count(status: &Value, component: &str, counter: &str) -> u64 {
    let components = status["components"].as_array().unwrap();
    components.iter().find(|it| it["name"] == component).unwrap()[counter].as_u64().unwrap()
}

pub fn signal_worker(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// Whether a process exists, and has not merely to be reaped.
pub fn is_alive(pid: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
