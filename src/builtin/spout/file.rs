//! The `file` spout.
//!
//! Tasks never talk to each other: a file's name alone decides who has its first range. Each task has one file
//! open at a time, and after every range goes on with the file that lags most in event time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::paths::Paths;
use super::progress::{Progress, Spans};
use super::stamp::Stamp;
use crate::builtin::format::{
    self, Bookmark, Decoder, Format, ReadKeys, Records, Sample, Step, Text, TextKeys,
};
use crate::component::{
    Context, DEFAULT_STREAM, Error, Next, Parallelism, Partition, Position, Result, Spec, Spout, SpoutOutput,
};

const POSITION_VERSION: u32 = 1;
const REMEDY: &str = "put the file back as it was, or start afresh without the saved state";

#[derive(Deserialize)]
pub struct Config {
    path: PathBuf,
    #[serde(rename = "..")]
    read: ReadKeys,
    #[serde(rename = "..text")]
    text: TextKeys,
}

/// A task's position: the files that it has begun.
#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    files: Vec<(String, Stamp, Progress)>,
}

/// A file of which this task has a part. Its index is its partition.
struct Part {
    path: PathBuf,
    /// As at the start of the run. What is appended later is left to the next run.
    found: Metadata,
    stamp: Option<Stamp>,
    progress: Progress,
    bookmark: Bookmark,
    /// Bytes that the progress bar still expects.
    left: u64,
}

/// A part's latest event time and its index: the greatest lags most.
type Lag = Reverse<(Option<i64>, usize)>;

struct Reading {
    part: usize,
    records: Records,
    range: Range<u64>,
    /// Whether the file is converted as a stream, so that its length as text is unknown.
    is_stream: bool,
}

pub struct FileSpout {
    paths: Paths,
    text: TextKeys,
    decoder: Decoder,
    is_checkpointed: bool,
    parts: Vec<Part>,
    /// The unfinished parts; `None` until they are declared.
    waiting: Option<BinaryHeap<Lag>>,
    reading: Option<Reading>,
    done: u64,
    total: u64,
}

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<FileSpout> {
    spec.rewindable().bounded().parallelism(Parallelism::Auto);
    config.text.check(spec);
    format::check_is_plain(&config.path, spec)?;
    let paths = Paths::new(&config.path, spec)?;
    let files = std::cell::LazyCell::new(|| paths.list());
    let implied = Format::of_path(&config.path).or_else(|| {
        let is_open = config.read.format.is_none() && config.path.extension().is_none_or(|it| it == "*");
        Format::of_path(&is_open.then(|| files.as_ref().ok())??[0].0)
    });
    let sample = || {
        let files = files.as_ref().map_err(String::clone)?;
        let (path, found) = files.iter().find(|(_, found)| found.len() > 0).unwrap_or(&files[0]);
        let text = File::open(path).and_then(|file| config.text.of_file(file, found.len()));
        let head = text.and_then(|text| {
            Records::new(text, "".into(), config.text.record_limit(), Bookmark::default()).head()
        });
        let (head, is_whole) = head.map_err(|error| unreadable(path, &error).to_string())?;
        Ok(Sample { path, head, is_whole })
    };
    let decoder = config.read.decoder(implied, sample, spec)?;
    spec.typed_stream(DEFAULT_STREAM, decoder.fields().clone());
    if std::cell::LazyCell::get(&files).is_some() {
        spec.plans_from_files();
    }
    drop(files);
    let (parts, text) = (Vec::new(), config.text);
    Some(FileSpout {
        paths,
        text,
        decoder,
        is_checkpointed: false,
        parts,
        waiting: None,
        reading: None,
        done: 0,
        total: 0,
    })
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    Error::fatal(format!("cannot read {}: {error}", path.display()))
}

impl Spout for FileSpout {
    fn open(&mut self, context: &Context) -> Result {
        self.is_checkpointed = context.is_checkpointed();
        let mut saved = HashMap::<_, Vec<_>>::new();
        for position in context.positions::<Saved>()? {
            if position.version != POSITION_VERSION {
                return Err(Error::fatal(
                    "the position was saved by a later version of streamd; use that one",
                ));
            }
            for (name, stamp, progress) in position.files {
                saved.entry(name).or_default().push((stamp, progress));
            }
        }
        let files = self.paths.list().map_err(Error::fatal)?;
        let tasks = context.parallelism() as u64;
        for (path, found) in files {
            let name = self.paths.name_of(&path);
            let saved = saved.remove(&name).unwrap_or_default();
            let turn = (context.index() as u64 + xxh3_64(name.as_bytes()) % tasks) % tasks;
            let progress = Progress::new(Spans::union(saved.iter().flat_map(|it| it.1.read())), turn, tasks);
            let left = progress.left(found.len());
            if left == 0 && !progress.is_first() {
                continue;
            }
            let mut stamp = None;
            for (old, _) in saved {
                let changed =
                    |error| Error::fatal(format!("cannot resume {}: {error}; {REMEDY}", path.display()));
                stamp = Some(old.renew(&path, &found).map_err(changed)?);
            }
            self.total += left;
            self.parts.push(Part { path, found, stamp, progress, bookmark: Bookmark::default(), left });
        }
        match saved.keys().min() {
            Some(name) => Err(Error::fatal(format!(
                "cannot resume {name}: it was removed, or no longer matches `path`; {REMEDY}"
            ))),
            None => Ok(()),
        }
    }

    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if self.reading.as_ref().is_none_or(|reading| reading.range.is_empty()) && !self.choose(out)? {
            return Ok(Next::Done);
        }
        let reading = self.reading.as_mut().expect("a range has been chosen");
        let part = &mut self.parts[reading.part];
        let step = reading.records.emit(reading.range.clone(), &mut self.decoder, out);
        let is_done = step.map_err(|error| unreadable(&part.path, &error))? == Step::Done;
        let reached = reading.records.offset().clamp(reading.range.start, reading.range.end);
        part.progress.reach(reached);
        let advance = part.left.min(reached - reading.range.start);
        (part.left, self.done) = (part.left - advance, self.done + advance);
        reading.range.start = if is_done { reading.range.end } else { reached };
        out.progress(self.done, self.total);
        Ok(Next::More)
    }

    fn position(&mut self) -> Result<Position> {
        let begun = self.parts.iter().filter(|part| part.progress.has_begun());
        let files =
            begun.filter_map(|it| Some((self.paths.name_of(&it.path), it.stamp?, it.progress.saved())));
        Position::of(&Saved { version: POSITION_VERSION, files: files.collect() })
    }
}

impl FileSpout {
    /// Finds the next range to read, if any is left.
    fn choose(&mut self, out: &mut SpoutOutput) -> Result<bool> {
        let waiting = self.waiting.get_or_insert_with(|| {
            (0..self.parts.len()).for_each(|at| out.open_partition(at as Partition));
            (0..self.parts.len()).map(|at| Reverse((None, at))).collect()
        });
        if let Some(Reading { part: at, records, is_stream, .. }) = &self.reading {
            let part = &mut self.parts[*at];
            part.bookmark = records.bookmark();
            if *is_stream || part.progress.next(part.found.len()).is_none() {
                self.done += std::mem::take(&mut part.left);
                out.close_partition(*at as Partition);
            } else {
                waiting.push(Reverse((out.latest_time(*at as Partition), *at)));
            }
        }
        while let Some(Reverse((_, at))) = waiting.pop() {
            let part = &mut self.parts[at];
            self.reading = match self.reading.take().filter(|reading| reading.part == at) {
                Some(open) => part.progress.next(part.found.len()).map(|range| Reading { range, ..open }),
                None => part
                    .open(at, &self.text, self.is_checkpointed)
                    .map_err(|error| unreadable(&part.path, &error))?,
            };
            if self.reading.is_some() {
                out.enter_partition(at as Partition);
                return Ok(true);
            }
            self.done += std::mem::take(&mut part.left);
            out.close_partition(at as Partition);
        }
        self.reading = None;
        out.progress(self.done, self.total);
        Ok(false)
    }
}

impl Part {
    /// `None` if there is nothing in it for this task.
    fn open(&mut self, at: usize, keys: &TextKeys, is_checkpointed: bool) -> io::Result<Option<Reading>> {
        let file = File::open(&self.path)?;
        if file.metadata()?.ino() != self.found.ino() {
            return Err(io::Error::other("it was replaced during the run"));
        }
        if is_checkpointed && self.stamp.is_none() {
            self.stamp = Some(Stamp::new(&file, &self.found)?);
        }
        let text = keys.of_file(file, self.found.len())?;
        let is_stream = matches!(text, Text::Stream(_));
        let range = if !is_stream {
            self.progress.next(self.found.len())
        } else if self.progress.is_first() {
            self.progress.take_all();
            self.progress.next(u64::MAX).map(|range| range.start..u64::MAX)
        } else {
            None
        };
        let records =
            Records::new(text, self.path.to_string_lossy().into(), keys.record_limit(), self.bookmark);
        Ok(range.map(|range| Reading { part: at, records, range, is_stream }))
    }
}
