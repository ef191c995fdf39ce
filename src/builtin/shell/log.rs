//! What a child has to say, passed on to the worker's log at a bounded rate.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::time::Instant;

use parking_lot::Mutex;
use tracing::Level;

/// The log takes this much from one task at once, and then this much a second.
const BURST_BYTES: f64 = 8e6;
const BYTES_A_SECOND: f64 = 256e3;
/// About what the log adds to each line.
const LINE_OVERHEAD: usize = 64;
/// Longer lines of standard error are cut into pieces.
const LINE_BYTES: u64 = 8 << 10;
/// So much of the end of standard error is kept, to explain a crash.
const TAIL_BYTES: usize = 2 << 10;

/// One task's share of the log.
pub struct Log {
    /// The component and the task's index.
    pub task: String,
    allowance: Mutex<Allowance>,
    tail: Mutex<VecDeque<u8>>,
}

struct Allowance {
    bytes: f64,
    as_of: Instant,
    lines_left_out: u64,
}

impl Log {
    pub fn new(task: String) -> Self {
        let allowance = Allowance { bytes: BURST_BYTES, as_of: Instant::now(), lines_left_out: 0 };
        Self { task, allowance: Mutex::new(allowance), tail: Mutex::default() }
    }

    /// `channel` says how the text came, such as `stderr`.
    pub fn say(&self, level: Level, channel: &str, text: &str) {
        let (task, text) = (&self.task, text.trim_end());
        if text.is_empty()
            || level > tracing::level_filters::LevelFilter::current()
            || !self.admits(text.len())
        {
            return;
        }
        match level {
            Level::ERROR => tracing::error!("{task} {channel}: {text}"),
            Level::WARN => tracing::warn!("{task} {channel}: {text}"),
            Level::INFO => tracing::info!("{task} {channel}: {text}"),
            Level::DEBUG => tracing::debug!("{task} {channel}: {text}"),
            Level::TRACE => tracing::trace!("{task} {channel}: {text}"),
        }
    }

    fn admits(&self, len: usize) -> bool {
        let (mut allowance, now) = (self.allowance.lock(), Instant::now());
        let earned = (now - std::mem::replace(&mut allowance.as_of, now)).as_secs_f64() * BYTES_A_SECOND;
        allowance.bytes = BURST_BYTES.min(allowance.bytes + earned);
        // After a gap it takes a second's worth to start again, so that the gaps are few.
        if allowance.bytes < if allowance.lines_left_out > 0 { BYTES_A_SECOND } else { 0.0 } {
            allowance.lines_left_out += 1;
            return false;
        }
        self.report_gap(&mut allowance);
        allowance.bytes -= (len + LINE_OVERHEAD) as f64;
        true
    }

    fn report_gap(&self, allowance: &mut Allowance) {
        let lines = std::mem::take(&mut allowance.lines_left_out);
        if lines > 0 {
            tracing::warn!("{} writes more than the log takes: {lines} lines were left out", self.task);
        }
    }

    /// Logs text that came on standard output and is no message.
    pub fn stray(&self, text: &str) {
        text.lines().for_each(|line| self.say(Level::INFO, "stdout", line));
    }

    /// Logs a child's standard error until it ends.
    pub fn relay_stderr(&self, stderr: impl Read) {
        let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
        while stderr.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
            self.say(Level::INFO, "stderr", &String::from_utf8_lossy(&line));
            let mut tail = self.tail.lock();
            tail.extend(line.drain(..));
            let excess = tail.len().saturating_sub(TAIL_BYTES);
            tail.drain(..excess);
        }
    }

    /// The end of what has come on standard error since this was last asked.
    pub fn take_tail(&self) -> String {
        self.report_gap(&mut self.allowance.lock());
        let tail = Vec::from(std::mem::take(&mut *self.tail.lock()));
        let text = String::from_utf8_lossy(&tail);
        let whole_lines = text.split_once('\n').filter(|_| tail.len() == TAIL_BYTES).map(|(_, rest)| rest);
        whole_lines.unwrap_or(&text).trim().to_owned()
    }
}
