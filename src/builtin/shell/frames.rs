//! Cuts a child's output into messages and stray text. It has no I/O.
//!
//! A frame is whatever comes before a line that holds only `end`. Its message is the last JSON object in it
//! that has a `command` or a `pid`. The rest is what the child printed, which may share a line with the message.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::IgnoredAny;

use crate::builtin::format::parse_json;
use crate::tuple::Value;

/// So many bytes are parsed at most, in search of a message, for each byte of a frame.
const SEARCH_EFFORT: usize = 16;

pub struct Frames {
    buffer: Vec<u8>,
    /// Where the present frame starts, where its last line starts, and how far that has been looked through.
    start: usize,
    line: usize,
    seen: usize,
    limit: usize,
}

impl Frames {
    pub fn new(limit: usize) -> Self {
        Self { buffer: Vec::new(), start: 0, line: 0, seen: 0, limit }
    }

    /// Where more output is to be appended.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.buffer.drain(..self.start);
        (self.line, self.seen, self.start) = (self.line - self.start, self.seen - self.start, 0);
        &mut self.buffer
    }

    /// The next whole message. After an error, nothing that follows can be trusted.
    pub fn next(&mut self, stray: &mut impl FnMut(&str)) -> Result<Option<Value>, String> {
        while let Some(len) = memchr::memchr(b'\n', &self.buffer[self.seen..]) {
            let (start, line, end) = (self.start, self.line, self.seen + len + 1);
            (self.line, self.seen) = (end, end);
            if matches!(&self.buffer[line..end], b"end\n" | b"end\r\n") {
                self.check_size(line)?;
                self.start = end;
                if let Some(message) =
                    find_message(&String::from_utf8_lossy(&self.buffer[start..line]), stray)?
                {
                    return Ok(Some(message));
                }
            } else if start == line && !self.buffer[line..end].contains(&b'{') {
                self.pass_over(end, stray);
            }
        }
        self.seen = self.buffer.len();
        if self.seen - self.start > self.limit && self.buffer[self.start] != b'{' {
            // Printed text without line ends may be of any length.
            let brace = memchr::memchr(b'{', &self.buffer[self.start..]);
            self.pass_over(brace.map_or(self.seen, |at| self.start + at), stray);
        }
        self.check_size(self.seen.saturating_sub("end\r".len()).max(self.start)).map(|()| None)
    }

    /// Gives up what is left when the output has ended.
    pub fn finish(&mut self, stray: &mut impl FnMut(&str)) {
        self.seen = self.buffer.len();
        self.pass_over(self.seen, stray);
    }

    fn pass_over(&mut self, end: usize, stray: &mut impl FnMut(&str)) {
        stray(&String::from_utf8_lossy(&self.buffer[self.start..end]));
        (self.start, self.line) = (end, self.line.max(end));
    }

    fn check_size(&self, end: usize) -> Result<(), String> {
        if end - self.start <= self.limit {
            return Ok(());
        }
        let limit = bytesize::ByteSize(self.limit as u64);
        Err(format!("sent a message of over {limit}; raise `max_message_size` if that is meant"))
    }
}

fn as_message(text: &str) -> Option<Value> {
    parse_json(text).filter(|value| value.get("command").or(value.get("pid")).is_some())
}

fn find_message(frame: &str, stray: &mut impl FnMut(&str)) -> Result<Option<Value>, String> {
    if let Some(message) = as_message(frame) {
        return Ok(Some(message));
    }
    // The message nearly always ends the frame, and starts with its `command`.
    let likely = frame.rfind(r#"{"command""#).and_then(|at| Some((at, as_message(&frame[at..])?)));
    if let Some((at, message)) = likely {
        stray(&frame[..at]);
        return Ok(Some(message));
    }
    if search(frame).is_none() && frame.contains(r#""command""#) {
        let mended = mend(frame);
        return match search(&mended) {
            Some(_) => find_message(&mended, stray),
            None => Err(format!("sent a message that is not valid JSON: {:.300}", frame.trim())),
        };
    }
    let (span, message) = search(frame).unzip();
    let span = span.unwrap_or(0..0);
    stray(&frame[..span.start]);
    stray(&frame[span.end..]);
    Ok(message)
}

/// The last message among other text, and where it is.
fn search(frame: &str) -> Option<(std::ops::Range<usize>, Value)> {
    let (mut found, mut from, mut effort) = (None, 0, frame.len() * SEARCH_EFFORT);
    while let Some(start) = frame[from..].find('{').map(|at| from + at).filter(|_| effort > 0) {
        let mut rest = &frame.as_bytes()[start..];
        let is_json = serde_json::Deserializer::from_reader(&mut rest).into_iter::<IgnoredAny>().next();
        let end = frame.len() - rest.len();
        effort = effort.saturating_sub(end - start);
        from = start + 1;
        if let Some(Ok(_)) = is_json {
            found = as_message(&frame[start..end]).map(|message| (start..end, message)).or(found);
            from = end;
        }
    }
    found
}

/// Python writes `NaN` and `Infinity` bare, which JSON does not allow. They become strings.
fn mend(frame: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\\n]|\\.)*"|(NaN|-?Infinity)"#).expect("the pattern is valid")
    });
    TOKEN.replace_all(frame, |token: &Captures<'_>| match token.get(1) {
        Some(bare) => format!("\"{}\"", bare.as_str()),
        None => token[0].to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The messages and the stray text, which must not depend on how the bytes arrive.
    fn read(output: &str) -> Result<(Vec<String>, String), String> {
        let in_chunks = |size| {
            let (mut frames, mut messages, mut text) = (Frames::new(200), Vec::new(), String::new());
            for chunk in output.as_bytes().chunks(size) {
                frames.buffer().extend_from_slice(chunk);
                while let Some(message) = frames.next(&mut |stray| text += stray)? {
                    messages.push(message.to_string());
                }
            }
            frames.finish(&mut |stray| text += stray);
            Ok((messages, text.replace('\n', "")))
        };
        assert_eq!(in_chunks(1), in_chunks(7));
        in_chunks(7)
    }

    #[test]
    fn printed_text_is_told_from_the_message() {
        let sync = r#"{"command":"sync"}"#;
        let long = "x".repeat(500);
        for (before, after) in [
            ("", ""),
            ("a line\n", ""),
            ("glued", ""),
            ("{'a': 1}{\"b\": {", ""),
            ("{\"command\": \"ls\"}\nsay \"", ""),
            ("", "\nafterwards {}"),
            ("end\n", ""),
            (&long, ""),
        ] {
            let printed = [before.trim_start_matches("end"), after].concat().replace('\n', "");
            assert_eq!(read(&format!("{before}{sync}{after}\nend\n")), Ok((vec![sync.to_owned()], printed)));
        }
    }

    #[test]
    fn a_message_may_span_lines_and_hold_the_word_end() {
        let (messages, _) =
            read("hi{\n \"tuple\": [{\"command\": \"\\nend\\n\"}],\n \"command\": \"emit\"\n}\r\nend\r\n")
                .unwrap();
        assert_eq!(messages, [r#"{"tuple":[{"command":"\nend\n"}],"command":"emit"}"#]);
    }

    #[test]
    fn pythons_nan_is_read() {
        let (messages, _) =
            read("{\"command\": \"emit\", \"tuple\": [NaN, \"NaN\", -Infinity]}\nend\n").unwrap();
        assert_eq!(messages, [r#"{"command":"emit","tuple":["NaN","NaN","-Infinity"]}"#]);
    }

    #[test]
    fn broken_and_oversized_messages_are_errors() {
        assert!(read("{\"command\": \"emit\", \"tuple\": [\nend\n").unwrap_err().contains("not valid JSON"));
        let endless = format!("{{\"command\": \"log\", \"msg\": \"{}", "x".repeat(300));
        assert!(read(&endless).unwrap_err().contains("max_message_size"));
    }
}
