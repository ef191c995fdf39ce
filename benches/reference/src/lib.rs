//! What the Rust peers share: arguments, file reading, record parsing and the result line.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use regex::{CaptureLocations, Regex};
use serde::Deserialize;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub const WORKERS: usize = 2;
pub const LOG_WINDOW_MS: u64 = 60_000;
pub const AD_WINDOW_MS: u64 = 10_000;
pub const DISORDER_MS: u64 = 10_000;
pub const PAYLOAD: [u8; 100] = [b'x'; 100];
const LOG_PATTERN: &str =
    r#"^[^ ]+ [^ ]+ [^ ]+ \[([^\]]+)\] "[^ ]+ ([^ ]+) [^"]+" ([0-9]{3}) ([0-9]+|-) "[^"]*" "[^"]*"$"#;

pub enum Workload {
    Wordcount(PathBuf),
    Logstats(PathBuf),
    Ads(PathBuf),
    Relay(u64),
}

impl Workload {
    /// `input` is a file, or the number of tuples for `relay`.
    pub fn parse(name: &str, input: &str) -> Result<Self> {
        Ok(match name {
            "wordcount" => Self::Wordcount(input.into()),
            "logstats" => Self::Logstats(input.into()),
            "ads" => Self::Ads(input.into()),
            "relay" => Self::Relay(input.parse()?),
            _ => return Err(format!("unknown workload {name}").into()),
        })
    }
}

/// Prints the line that the driver reads its figures from.
pub fn report(net: Duration) -> Result<()> {
    let status = fs::read_to_string("/proc/self/status")?;
    let mut fields = status.split_whitespace().skip_while(|&field| field != "VmHWM:");
    let peak = fields.nth(1).ok_or("no VmHWM in the process status")?;
    println!("RESULT net_seconds={} peak_rss_kib={peak}", net.as_secs_f64());
    Ok(())
}

/// Reads a file as numbered blocks of whole lines, so that threads can share it without talking.
pub struct Blocks {
    file: File,
    len: usize,
    buffer: Vec<u8>,
}

impl Blocks {
    const SIZE: usize = 128 << 10;
    const MAX_LINE: usize = 4 << 10;

    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let len = file.metadata()?.len() as usize;
        Ok(Self { file, len, buffer: vec![0; Self::SIZE + Self::MAX_LINE] })
    }

    /// Returns `None` past the end of the file.
    pub fn read(&mut self, index: usize) -> Result<Option<&str>> {
        let offset = index * Self::SIZE;
        if offset >= self.len {
            return Ok(None);
        }
        let left = self.len - offset;
        let bytes = &mut self.buffer[..left.min(Self::SIZE + Self::MAX_LINE)];
        self.file.read_exact_at(bytes, offset as u64)?;
        let line_after = |at: usize| match memchr::memchr(b'\n', &bytes[at..]) {
            Some(distance) => Ok(at + distance + 1),
            None if bytes.len() == left => Ok(left),
            None => Err("line longer than 4 KiB"),
        };
        let start = if index == 0 { 0 } else { line_after(0)? };
        let end = line_after(left.min(Self::SIZE))?;
        Ok(Some(str::from_utf8(&bytes[start..end])?))
    }
}

/// `str::lines` with a vectorised search.
pub fn lines(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        (!text.is_empty()).then(|| {
            let (line, rest) = text.split_at(memchr::memchr(b'\n', text.as_bytes()).unwrap_or(text.len()));
            text = rest.get(1..).unwrap_or("");
            line
        })
    })
}

pub struct FailedRequest<'a> {
    pub time_ms: u64,
    pub path: &'a str,
    pub status: u16,
    pub bytes: u64,
}

pub struct LogParser {
    regex: Regex,
    groups: CaptureLocations,
}

impl LogParser {
    pub fn new() -> Result<Self> {
        let regex = Regex::new(LOG_PATTERN)?;
        Ok(Self { groups: regex.capture_locations(), regex })
    }

    /// Parses a line and keeps it if its status is 400 or above.
    pub fn failed_request<'a>(&mut self, line: &'a str) -> Result<Option<FailedRequest<'a>>> {
        self.regex.captures_read(&mut self.groups, line).ok_or("malformed log line")?;
        let group = |index| self.groups.get(index).map_or("", |(start, end)| &line[start..end]);
        let status = group(3).parse()?;
        if status < 400 {
            return Ok(None);
        }
        let time_ms = epoch_ms(group(1)).ok_or("malformed timestamp")?;
        let bytes = if group(4) == "-" { 0 } else { group(4).parse()? };
        Ok(Some(FailedRequest { time_ms, path: group(2), status, bytes }))
    }
}

/// Converts `31/Dec/2025:22:00:00 +0000` to epoch milliseconds.
fn epoch_ms(text: &str) -> Option<u64> {
    let number = |from: usize, to: usize| text.get(from..to)?.parse::<i64>().ok();
    // Years start in March here, which puts the leap day last.
    let month = "MarAprMayJunJulAugSepOctNovDecJanFeb".find(text.get(3..6)?)? as i64 / 3;
    let year = number(7, 11)? - month / 10;
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + number(0, 2)?;
    let zone = number(21, 26)?;
    let hours = (days - 719_469) * 24 + number(12, 14)? - zone / 100;
    let seconds = (hours * 60 + number(15, 17)? - zone % 100) * 60 + number(18, 20)?;
    (seconds * 1000).try_into().ok()
}

#[derive(Deserialize)]
pub struct AdEvent<'a> {
    #[serde(borrow)]
    pub ad_id: Cow<'a, str>,
    #[serde(borrow)]
    event_type: Cow<'a, str>,
    pub event_time: u64,
}

/// Parses a line as JSON and keeps it if it is a view.
pub fn ad_view(line: &str) -> Result<Option<AdEvent<'_>>> {
    let event: AdEvent = sonic_rs::from_str(line)?;
    Ok((event.event_type == "view").then_some(event))
}

/// Routes a `relay` tuple in the second exchange.
pub fn hash_id(id: i64) -> u64 {
    (id as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}
