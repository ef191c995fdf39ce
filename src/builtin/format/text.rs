//! Bytes as UTF-8 text whose lines end in LF or CRLF.
//!
//! A file that is such text already can be read at any offset. Anything else is converted as a stream, in which
//! bytes that the encoding does not allow become invalid UTF-8, so that just their record is rejected.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use encoding_rs::{DecoderResult, Encoding, UTF_8};
use serde::Deserialize;

use crate::component::{Size, Spec};

pub(super) const NOT_TEXT: &str = r#"not valid text in its encoding, which is UTF-8 unless a key such as `encoding = "windows-1252"` says otherwise"#;

/// How much of an input decides how it is read.
const SNIFFED: usize = 8 << 10;
const DEFAULT_RECORD_LIMIT: u64 = 16 << 20;
const RECORD_LIMITS: std::ops::RangeInclusive<u64> = 16..=1 << 30;

/// The keys of the spouts that read bytes.
#[derive(Debug, Default, Deserialize)]
pub struct TextKeys {
    encoding: Option<String>,
    max_record_size: Option<Size>,
}

impl TextKeys {
    pub fn check(&self, spec: &mut Spec<'_>) {
        if let Some(label) = self.encoding.as_ref().filter(|_| self.named_encoding().is_none()) {
            spec.problem("encoding", format!("unknown encoding `{label}`")).suggest(
                label,
                ["utf-8", "utf-16le", "utf-16be", "windows-1252", "latin1", "gbk", "shift_jis"],
            );
        }
        if self.max_record_size.is_some_and(|size| !RECORD_LIMITS.contains(&size.0)) {
            spec.problem("max_record_size", "this size is out of range")
                .help("choose one from 16 B to 1 GiB");
        }
    }

    fn named_encoding(&self) -> Option<&'static Encoding> {
        Encoding::for_label_no_replacement(self.encoding.as_ref()?.as_bytes())
    }

    pub fn record_limit(&self) -> usize {
        self.max_record_size.map_or(DEFAULT_RECORD_LIMIT, |size| size.0) as usize
    }

    /// The first `len` bytes of a file.
    pub fn of_file(&self, file: File, len: u64) -> io::Result<Text> {
        let mut head = vec![0; len.min(SNIFFED as u64) as usize];
        read_exactly(&file, &mut head, 0)?;
        Ok(match self.conversion(&head)? {
            Some(conversion) => Text::Stream(Box::new(conversion.of(BufReader::new(file.take(len))))),
            None => Text::File { file, len },
        })
    }

    /// Waits for the first bytes of a stream.
    pub fn of_stream<'a>(&self, mut stream: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self.conversion(stream.fill_buf()?)? {
            Some(conversion) => Box::new(conversion.of(stream)),
            None => Box::new(stream),
        })
    }

    fn conversion(&self, head: &[u8]) -> io::Result<Option<Conversion>> {
        const NOT_PLAIN: [(&[u8], &str); 4] = [
            (b"\x1f\x8b", "compressed with gzip"),
            (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
            (b"\xfd7zXZ\0", "compressed with xz"),
            (b"PK\x03\x04", "a ZIP archive or a workbook"),
        ];
        if let Some((_, kind)) = NOT_PLAIN.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Err(io::Error::other(format!("it is {kind}; unpack it, or save it as plain text")));
        }
        let encoding = Encoding::for_bom(head).map(|it| it.0).or(self.named_encoding()).unwrap_or(UTF_8);
        let ends_lines_with_cr =
            !head.contains(&b'\n') && head[..head.len().saturating_sub(2)].contains(&b'\r');
        Ok((encoding != UTF_8 || ends_lines_with_cr).then_some(Conversion { encoding, ends_lines_with_cr }))
    }
}

/// A record for its dead letter, with the bytes that are not UTF-8 escaped.
pub fn readable(record: &[u8]) -> String {
    let mut text = String::new();
    for chunk in record.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

pub enum Text {
    File {
        file: File,
        len: u64,
    },
    /// It may fail with `WouldBlock`.
    Stream(Box<dyn Read + Send>),
}

impl Text {
    /// Reads at `offset`, which for a stream is where the last read ended.
    pub(super) fn read(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        match self {
            Self::File { file, len } => {
                let wanted = len.saturating_sub(offset).min(buffer.len() as u64) as usize;
                read_exactly(file, &mut buffer[..wanted], offset).map(|()| wanted)
            }
            Self::Stream(stream) => stream.read(buffer),
        }
    }
}

fn read_exactly(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it was truncated while it was being read"),
        _ => error,
    })
}

struct Conversion {
    encoding: &'static Encoding,
    ends_lines_with_cr: bool,
}

impl Conversion {
    fn of<R>(self, bytes: R) -> Converted<R> {
        let decoder = Some(self.encoding.new_decoder());
        Converted { bytes, decoder, ends_lines_with_cr: self.ends_lines_with_cr }
    }
}

struct Converted<R> {
    bytes: R,
    /// `None` after the end.
    decoder: Option<encoding_rs::Decoder>,
    ends_lines_with_cr: bool,
}

impl<R: BufRead> Read for Converted<R> {
    /// `out` must have room for a few characters.
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let room = out.len() - 1;
        while let Some(decoder) = &mut self.decoder {
            let bytes = self.bytes.fill_buf()?;
            let is_last = bytes.is_empty();
            let (result, read, mut written) =
                decoder.decode_to_utf8_without_replacement(bytes, &mut out[..room], is_last);
            self.bytes.consume(read);
            match result {
                DecoderResult::Malformed(..) => {
                    out[written] = 0xff;
                    written += 1;
                }
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                _ => {}
            }
            if self.ends_lines_with_cr {
                out[..written].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
            }
            if written > 0 {
                return Ok(written);
            }
        }
        Ok(0)
    }
}
