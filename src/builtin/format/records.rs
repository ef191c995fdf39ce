//! Cuts text into records, and emits them a block at a time.
//!
//! A record belongs to the range of offsets in which it starts, so readers of adjacent ranges neither lose nor
//! repeat one. Where newlines can be quoted, only the bytes before an offset tell whether a record starts
//! there, so those are skimmed rather than jumped over.

use std::io;
use std::sync::Arc;

use memchr::{memchr, memchr_iter, memrchr};

use super::delimited::{Dialect, Quoting};
use super::text::{NOT_TEXT, readable};
use super::{Decoder, Text, header};
use crate::component::SpoutOutput;
use crate::tuple::{Origin, Origins};

/// The most that is read, and emitted, at once: it stays in the processor's cache.
const BLOCK: usize = 256 << 10;
/// Read beyond the end of a range, in the hope that its last record ends within it.
const OVERHANG: usize = 4 << 10;
/// How much is searched for a header at first.
const HEAD: usize = 32 << 10;
/// How much of a record that is too long goes into its dead letter.
const KEPT_OF_TOO_LONG: usize = 1 << 10;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// What a later reader of the same file need not find out again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    record_start: u64,
    /// An offset, and the newlines before it.
    counted: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    More,
    /// The range, or the text, is at its end.
    Done,
    /// The stream has nothing for now.
    Pending,
}

enum Cut {
    Record(usize),
    TooLong,
    Incomplete,
}

pub struct Records {
    text: Text,
    name: Arc<str>,
    limit: usize,
    /// `buffer[start..end]` is the text from `offset` on.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    offset: u64,
    is_drained: bool,
    has_begun: bool,
    /// Whether the bytes up to the next newline belong to a record that is not to be read.
    is_mid_line: bool,
    bookmark: Bookmark,
}

impl Records {
    /// `limit` is the size of the longest record.
    pub fn new(text: Text, name: Arc<str>, limit: usize, bookmark: Bookmark) -> Self {
        let (is_drained, has_begun, is_mid_line) = (false, false, false);
        Self {
            text,
            name,
            limit,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            offset: 0,
            is_drained,
            has_begun,
            is_mid_line,
            bookmark,
        }
    }

    /// Every record that starts before this has been emitted or passed over.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn bookmark(&self) -> Bookmark {
        self.bookmark
    }

    /// The start of the text, with at least one line if there is any, and whether that is all of it.
    pub fn head(mut self) -> io::Result<(Vec<u8>, bool)> {
        while !self.is_drained
            && self.end < self.limit
            && (self.end < BLOCK || !self.unread().trim_ascii().contains(&b'\n'))
        {
            self.fill(BLOCK)?;
        }
        Ok((self.unread().strip_prefix(BOM).unwrap_or(self.unread()).to_vec(), self.is_drained))
    }

    /// Emits up to a block of the records that start in `range`, which may not lie before an earlier one.
    pub fn emit(
        &mut self,
        range: std::ops::Range<u64>,
        decoder: &mut Decoder,
        out: &mut SpoutOutput,
    ) -> io::Result<Step> {
        let mut advance = || {
            self.begin(decoder)?;
            self.seek(range.start, decoder.dialect())?;
            self.emit_block(range.end, decoder, out)
        };
        match advance() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Step::Pending),
            step => step,
        }
    }

    #[inline]
    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    fn consume(&mut self, len: usize) {
        self.start += len;
        self.offset += len as u64;
    }

    /// Reads up to `wanted` more bytes; or as many as are unread, so that a long record is searched only a few times.
    fn fill(&mut self, wanted: usize) -> io::Result<()> {
        if let Text::Stream(_) = self.text {
            // A stream cannot be read again when a line number is wanted.
            self.line_at(self.offset)?;
        }
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let from = self.offset + self.end as u64;
        let left = if let Text::File { len, .. } = self.text { len.saturating_sub(from) } else { u64::MAX };
        let end = self.end + left.min(wanted.max(self.end) as u64) as usize;
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        let read = self.text.read(&mut self.buffer[self.end..end], from)?;
        self.end += read;
        self.is_drained = read == 0 || read as u64 == left;
        Ok(())
    }

    /// Passes over the byte-order mark and the header.
    fn begin(&mut self, decoder: &mut Decoder) -> io::Result<()> {
        while !self.has_begun {
            self.fill(if decoder.may_have_header() { HEAD } else { OVERHANG })?;
            let head = self.unread();
            if BOM.starts_with(head) && !self.is_drained {
                continue;
            }
            let mark = if head.starts_with(BOM) { BOM.len() } else { 0 };
            let is_enough = self.is_drained || head.len() >= self.limit.max(HEAD);
            let start = match decoder.begin(&head[mark..], self.is_drained) {
                Ok(Some(start)) => start,
                Ok(None) if self.is_drained => head.len() - mark,
                Ok(None) if is_enough => {
                    return Err(io::Error::other("no header is within `max_record_size`"));
                }
                Err(cause) if is_enough || memchr_iter(b'\n', head).count() > header::ROWS => {
                    return Err(io::Error::other(cause));
                }
                Ok(None) | Err(_) => continue,
            };
            self.consume(mark + start);
            self.has_begun = true;
            self.jump(self.bookmark.record_start);
        }
        Ok(())
    }

    /// Moves ahead in a file.
    fn jump(&mut self, to: u64) {
        let distance = to.saturating_sub(self.offset);
        if distance <= self.unread().len() as u64 {
            self.consume(distance as usize);
        } else {
            (self.start, self.end, self.offset) = (0, 0, to);
        }
    }

    /// Passes over the records that start before `to`.
    fn seek(&mut self, to: u64, dialect: Dialect) -> io::Result<()> {
        if self.offset < to && dialect.quoting != Quoting::Quotes && matches!(self.text, Text::File { .. }) {
            self.jump(to - 1);
            self.is_mid_line = true;
            return Ok(());
        }
        while self.reach_record(to)? {
            let before = &self.unread()[..self.unread().len().min((to - self.offset) as usize)];
            let unquoted = &before[..memchr(b'"', before).unwrap_or(before.len())];
            let cut =
                memrchr(b'\n', unquoted).map_or_else(|| self.cut(0, dialect), |last| Cut::Record(last + 1));
            match cut {
                Cut::Record(len) => self.consume(len),
                Cut::TooLong => self.is_mid_line = true,
                Cut::Incomplete => self.fill(BLOCK)?,
            }
        }
        Ok(())
    }

    /// Moves to the start of a record and has some of it read, unless none starts before `until`.
    fn reach_record(&mut self, until: u64) -> io::Result<bool> {
        while self.offset < until {
            if self.unread().is_empty() {
                if self.is_drained {
                    break;
                }
                self.fill(self.wanted(until))?;
            } else if self.is_mid_line {
                let newline = memchr(b'\n', self.unread());
                self.consume(newline.map_or(self.unread().len(), |at| at + 1));
                self.is_mid_line = newline.is_none();
            } else {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// How much more to read for a block that ends by `until`.
    fn wanted(&self, until: u64) -> usize {
        let block = (until - self.offset).min(BLOCK as u64) as usize;
        block.saturating_sub(self.unread().len()) + OVERHANG
    }

    /// The record at `at` among the unread bytes.
    #[inline(always)]
    fn cut(&self, at: usize, dialect: Dialect) -> Cut {
        let bytes = &self.unread()[at..];
        // The newline does not count towards the limit.
        let seen = &bytes[..bytes.len().min(self.limit + 1)];
        match dialect.record_len(seen, self.is_drained || seen.len() > self.limit) {
            Some(len) if len > self.limit && seen[len - 1] != b'\n' => Cut::TooLong,
            Some(len @ 1..) => Cut::Record(len),
            _ => Cut::Incomplete,
        }
    }

    fn emit_block(&mut self, until: u64, decoder: &mut Decoder, out: &mut SpoutOutput) -> io::Result<Step> {
        let (dialect, room) = (decoder.dialect(), out.room());
        let mut ends = Vec::with_capacity(room.min(BLOCK / 32));
        while self.reach_record(until)? {
            let block = (until - self.offset).min(BLOCK as u64) as usize;
            if matches!(self.text, Text::File { .. }) && !self.is_drained && self.unread().len() < block / 4 {
                self.fill(self.wanted(until))?;
            }
            let mut len = 0;
            while len < block
                && ends.len() < room
                && let Cut::Record(next) = self.cut(len, dialect)
            {
                len += next;
                ends.push(len);
            }
            if len > 0 {
                self.decode(&ends, decoder, out)?;
                self.consume(len);
                if matches!(self.text, Text::File { .. }) {
                    self.bookmark.record_start = self.offset;
                }
                return Ok(Step::More);
            }
            if let Cut::TooLong = self.cut(0, dialect) {
                let cause = format!(
                    "the record is longer than `max_record_size`, {} bytes; only its start is kept",
                    self.limit
                );
                self.reject(0..self.limit.min(KEPT_OF_TOO_LONG), &cause, out)?;
                self.consume(self.unread().len().min(1));
                self.is_mid_line = true;
                return Ok(Step::More);
            }
            self.fill(self.wanted(until))?;
        }
        Ok(Step::Done)
    }

    fn decode(&mut self, ends: &[usize], decoder: &mut Decoder, out: &mut SpoutOutput) -> io::Result<()> {
        let block = &self.unread()[..ends[ends.len() - 1]];
        let text = simdutf8::basic::from_utf8(block).ok();
        let (mut positions, mut rejected, mut start) = (Vec::with_capacity(ends.len()), Vec::new(), 0);
        for &end in ends {
            let line = block[start..end].strip_suffix(b"\n").unwrap_or(&block[start..end]);
            let span = start..start + line.strip_suffix(b"\r").unwrap_or(line).len();
            let record =
                text.map(|text| &text[span.clone()]).or_else(|| str::from_utf8(&block[span.clone()]).ok());
            match record.map_or_else(|| Err(NOT_TEXT.to_owned()), |record| decoder.push(record)) {
                Ok(true) => positions.push(self.offset + start as u64),
                Ok(false) => {}
                Err(cause) => rejected.push((span, cause)),
            }
            start = end;
        }
        let batch = decoder.finish();
        rejected.into_iter().try_for_each(|(span, cause)| self.reject(span, &cause, out))?;
        out.with().batch(batch, Some(Origins { source: self.name.clone(), positions: positions.into() }));
        Ok(())
    }

    fn reject(&mut self, span: std::ops::Range<usize>, cause: &str, out: &mut SpoutOutput) -> io::Result<()> {
        let origin = Origin { source: self.name.clone(), position: self.offset + span.start as u64 };
        let line = self.line_at(origin.position)?;
        let record = readable(&self.unread()[span]);
        out.reject(record, Some(&origin), format_args!("line {line}: {cause}"));
        Ok(())
    }

    /// The number of the line at `position`, which is in the buffer and not before the last one asked for.
    fn line_at(&mut self, position: u64) -> io::Result<u64> {
        let (mut counted, mut newlines) = self.bookmark.counted;
        let buffered = self.offset - self.start as u64;
        let mut earlier = vec![0; buffered.saturating_sub(counted).min(BLOCK as u64) as usize];
        while counted < position {
            let part = if counted < buffered {
                let len = (buffered - counted).min(BLOCK as u64) as usize;
                self.text.read(&mut earlier[..len], counted)?;
                &earlier[..len]
            } else {
                &self.buffer[(counted - buffered) as usize..(position - buffered) as usize]
            };
            newlines += memchr_iter(b'\n', part).count() as u64;
            counted += part.len() as u64;
        }
        self.bookmark.counted = (counted, newlines);
        Ok(newlines + 1)
    }
}
