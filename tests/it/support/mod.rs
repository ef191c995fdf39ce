//! What the tests share: a scratch folder, the binary run in it, and waiting for a condition.

mod audit;
pub mod cluster;
pub mod crashes;
mod folder;
mod process;
pub mod python;
pub mod topologies;
pub mod workloads;

use std::time::{Duration, Instant};

pub use audit::Audit;
pub use folder::Folder;
pub use process::{Invocation, Outcome, Process};

/// Long enough for a debug build on a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `probe` finds something, and returns it.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Waits until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// The lines of a text, sorted: tasks run in parallel, so the order of their output varies.
pub fn sorted_lines(text: &str) -> Vec<String> {
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

/// Parses JSON lines.
#[track_caller]
pub fn json_lines(text: &str) -> Vec<serde_json::Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|it| panic!("{it}: {line}"))).collect()
}
