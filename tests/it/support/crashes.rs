//! Kills a run again and again, and resumes it until it ends.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use super::{Folder, Invocation, Process, wait_until};

const KILLS: usize = 5;

/// Waits until the run with `--state-dir state` commits another checkpoint, or ends.
pub fn wait_for_checkpoint(folder: &Folder, process: &mut Process) {
    let manifest = || std::fs::read(folder.path("state/checkpoint")).ok();
    // The first manifest that a new directory gets is no checkpoint yet.
    let mut before = manifest();
    wait_until("a checkpoint", || {
        let now = manifest();
        before = before.take().or_else(|| now.clone());
        now != before || !process.is_running()
    });
}

/// Kills and restarts the command that `attempt` makes, and lets the last attempt finish. Returns how many
/// attempts resumed in the middle of the input, which can be none if the input is short.
pub fn crash_and_resume(folder: &Folder, seed: u64, attempt: impl Fn(usize) -> Invocation) -> usize {
    let mut random = StdRng::seed_from_u64(seed);
    let mut resumed = 0;
    for number in 0..=KILLS {
        let mut process = attempt(number).args(&["--state-dir", "state"]).spawn();
        if number < KILLS {
            // The others die while they start, restore or publish what was restored.
            if number == 0 || random.random_bool(0.7) {
                wait_for_checkpoint(folder, &mut process);
            }
            // Any moment must do; this one only varies it.
            std::thread::sleep(Duration::from_micros(random.random_range(0..40_000)));
            process.signal(Signal::KILL);
        }
        let outcome = process.wait();
        resumed += usize::from(outcome.stderr.contains("resuming") && !outcome.stderr.contains("had ended"));
        if outcome.code.is_some() || number == KILLS {
            outcome.exits(0);
            break;
        }
    }
    resumed
}
