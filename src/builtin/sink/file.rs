//! The `file` sink.
//!
//! A parcel says which bytes go where in which file. All choices, such as when to roll, are made while it is
//! prepared, so publishing it twice has the effect of publishing it once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Instant;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::append::{Appender, is_special};
use super::template::{Stem, Template};
use super::write_error;
use crate::builtin::format::{self, Format, WriteKeys, Writer};
use crate::component::{
    Context, Error, Guarantee, Interval, Parallelism, ParcelId, Result, Sink, Size, Spec, Staged, Takeover,
};

const PARCEL_VERSION: u32 = 1;
/// Past this many open files, all are closed.
const MAX_OPEN: usize = 64;
/// Past this many paths with a current part, all go on with a new one.
const MAX_ROLLING: usize = 4096;

#[derive(Deserialize)]
pub struct Config {
    path: String,
    #[serde(rename = "..")]
    write: WriteKeys,
    roll: Option<Roll>,
    create: Option<bool>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Roll {
    every: Option<Interval>,
    size: Option<Size>,
}

#[derive(Serialize, Deserialize)]
pub struct Parcel {
    version: u32,
    appends: Vec<Append>,
}

#[derive(Serialize, Deserialize)]
struct Append {
    /// As the topology writes it: a relative path starts at the topology file.
    path: String,
    offset: u64,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

/// The part that a path is at.
#[derive(Clone, Copy)]
struct Part {
    number: u64,
    since: Instant,
}

pub struct FileSink {
    base: PathBuf,
    template: Template,
    writer: Writer,
    roll: Roll,
    /// Whether the file is made at the start, and not with its first record.
    creates: bool,
    task: usize,
    is_durable: bool,
    takes_over: bool,
    open: HashMap<String, Appender>,
    parts: HashMap<Stem, Part>,
}

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<FileSink> {
    let path = spec.writes(&config.path);
    format::check_is_plain(&path, spec);
    if config.path.is_empty() || config.path.ends_with('/') || path.is_dir() {
        spec.problem("path", format!("{} is a folder", path.display()))
            .help("add a file name, such as `out.jsonl`");
    }
    if is_special(&path) {
        spec.gives_only(
            Guarantee::AtLeastOnce,
            "a pipe or a device cannot tell what it has already received",
        );
    }
    let roll = config.roll.unwrap_or_default();
    let is_zero = roll.size == Some(Size(0)) || roll.every.is_some_and(|every| every.0.is_zero());
    if is_zero || config.roll.is_some() && roll.every.is_none() && roll.size.is_none() {
        spec.problem("roll", "`roll` needs a period or a size above 0")
            .help(r#"write `roll = { every = "1h", size = "1GB" }`"#);
    }
    let writer = config.write.writer(|_| Format::of_path(&path).unwrap_or(Format::Lines), spec);
    let invalid = |cause| {
        spec.problem("path", cause)
            .help("use `{task}`, `{part}` or `{time:%Y-%m-%d}`; write a plain brace twice");
    };
    let mut template = Template::parse(&config.path).map_err(invalid).ok()?;
    if config.roll.is_some() && !template.has_part() {
        template.add_part();
    }
    spec.parallelism(if template.has_task() { Parallelism::Auto } else { Parallelism::OnlyOne });
    if template.has_time() {
        spec.uses_time();
    }
    Some(FileSink {
        base: spec.folders().base.clone(),
        creates: config.create != Some(false) && !template.has_time() && !template.has_part(),
        template,
        writer: writer?,
        roll,
        task: 0,
        is_durable: false,
        takes_over: false,
        open: HashMap::new(),
        parts: HashMap::new(),
    })
}

impl Sink for FileSink {
    type Parcel = Parcel;

    fn open(&mut self, context: &Context) -> Result {
        (self.task, self.is_durable) = (context.index(), context.is_checkpointed());
        self.takes_over = context.services().get::<Takeover>().0.load(Ordering::Relaxed);
        if !self.creates {
            return Ok(());
        }
        let header = self.writer.header().to_vec();
        // The end of a file that has one is left as it is: a restored parcel may be about to complete it.
        self.with_file(&self.template.fill(self.task, 0).before, |file| {
            if file.is_empty()? { file.append(0, &header) } else { Ok(()) }
        })
    }

    fn prepare(&mut self, staged: &Staged<'_>) -> Result<Parcel> {
        if self.parts.len() > MAX_ROLLING {
            self.parts.clear();
        }
        let mut draft = Draft {
            appends: Vec::new(),
            stems: Vec::new(),
            seconds: HashMap::default(),
            now: Instant::now(),
        };
        let (has_time, size) = (self.template.has_time(), self.roll.size.map_or(u64::MAX, |size| size.0));
        let mut last = None;
        for input in staged {
            for tuple in input.tuples() {
                let second = if has_time { tuple.time().div_euclid(1000) } else { 0 };
                let stem = match last {
                    Some((known, stem)) if known == second => stem,
                    _ => last.insert((second, self.stem_of(second, &mut draft)?)).1,
                };
                let append = &mut draft.appends[draft.stems[stem].1];
                let start = append.bytes.len();
                self.writer.write(tuple, &mut append.bytes);
                let has_records = append.offset + start as u64 > self.writer.header().len() as u64;
                if has_records && append.offset + append.bytes.len() as u64 > size {
                    let record = append.bytes.split_off(start);
                    let mut next = self.begin(&draft.stems[stem].0, true, draft.now)?;
                    next.bytes.extend(record);
                    draft.stems[stem].1 = draft.appends.len();
                    draft.appends.push(next);
                }
            }
        }
        Ok(Parcel { version: PARCEL_VERSION, appends: draft.appends })
    }

    fn publish(&mut self, _: &ParcelId, parcel: &Parcel) -> Result {
        if parcel.version != PARCEL_VERSION {
            return Err(Error::fatal("the output was saved by a later version of streamd; use that one"));
        }
        parcel
            .appends
            .iter()
            .try_for_each(|it| self.with_file(&it.path, |file| file.append(it.offset, &it.bytes)))
    }

    fn close(&mut self) {
        self.open.clear();
    }
}

/// A parcel in the making.
struct Draft {
    appends: Vec<Append>,
    /// The paths so far, each with its latest append.
    stems: Vec<(Stem, usize)>,
    seconds: foldhash::HashMap<i64, usize>,
    now: Instant,
}

impl FileSink {
    fn with_file<T>(&mut self, path: &str, act: impl FnOnce(&mut Appender) -> io::Result<T>) -> Result<T> {
        let resolved = self.base.join(path);
        let failed = |error| write_error(resolved.display(), &error);
        if !self.open.contains_key(path) {
            if self.open.len() >= MAX_OPEN {
                self.open.clear();
            }
            self.open.insert(
                path.to_owned(),
                Appender::open(&resolved, self.is_durable, self.takes_over).map_err(failed)?,
            );
        }
        act(self.open.get_mut(path).expect("it was just opened")).map_err(failed)
    }

    /// The place in `draft.stems` for a second of event time.
    fn stem_of(&mut self, second: i64, draft: &mut Draft) -> Result<usize> {
        if let Some(&at) = draft.seconds.get(&second) {
            return Ok(at);
        }
        let stem = self.template.fill(self.task, second);
        let at = draft.stems.iter().rposition(|known| known.0 == stem).unwrap_or(draft.stems.len());
        if at == draft.stems.len() {
            let age = self.parts.get(&stem).map(|part| draft.now - part.since);
            let is_due = age.zip(self.roll.every).is_some_and(|(age, every)| age >= every.0);
            draft.appends.push(self.begin(&stem, is_due, draft.now)?);
            draft.stems.push((stem, draft.appends.len() - 1));
        }
        draft.seconds.insert(second, at);
        Ok(at)
    }

    /// Starts an append to a path's current part, or to the next.
    fn begin(&mut self, stem: &Stem, rolls: bool, now: Instant) -> Result<Append> {
        let part = match self.parts.get(stem) {
            Some(part) if rolls => {
                self.open.remove(&stem.path(part.number));
                Part { number: part.number + 1, since: now }
            }
            Some(part) => *part,
            None => Part { number: first_free_part(&self.base, stem), since: now },
        };
        self.parts.insert(stem.clone(), part);
        let (path, header) = (stem.path(part.number), self.writer.header().to_vec());
        if !self.base.join(&path).exists() {
            // If it was open, it has been moved away or removed, and a new file takes its place.
            self.open.remove(&path);
            return Ok(Append { path, offset: 0, bytes: header });
        }
        let (offset, start) = self.with_file(&path, |file| file.end(&header))?;
        Ok(Append { path, offset, bytes: start.to_vec() })
    }
}

/// The number after the highest that a file of this path has.
fn first_free_part(base: &Path, stem: &Stem) -> u64 {
    let Some(after) = &stem.after else { return 0 };
    let (folder, before) = stem.before.split_at(stem.before.rfind('/').map_or(0, |slash| slash + 1));
    let entries = fs::read_dir(base.join(folder).join(".")).into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| {
        entry.file_name().to_str()?.strip_prefix(before)?.strip_suffix(after.as_str())?.parse::<u32>().ok()
    });
    numbers.max().map_or(0, |highest| u64::from(highest) + 1)
}
