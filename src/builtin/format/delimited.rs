//! The syntax of `csv` and `tsv`: where a record ends, and what its cells hold.
//!
//! A quote counts only at the start of a cell, and only if it is closed at the end of one. A stray quote thus
//! spoils its own line and no other, and the same bytes give the same records whoever reads them.

use std::borrow::Cow;

use memchr::{memchr, memchr2};

use super::columns::Columns;
use super::scan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// `"a ""b"""`, as in `csv`.
    Quotes,
    /// `\t`, `\n` and `\r`, as in `tsv`. Only the backslashes just before those letters are doubled.
    Backslashes,
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub delimiter: u8,
    pub quoting: Quoting,
}

enum Closing {
    /// The closing quote, and the end of the cell.
    At(usize, usize),
    Stray,
    /// The bytes end within the quotes.
    Unseen,
}

impl Dialect {
    /// For the formats in which every line is a record.
    pub const LINES: Self = Self { delimiter: b'\n', quoting: Quoting::None };

    /// The length of the first record with its newline, or `None` if more bytes are needed to tell.
    #[inline(always)]
    pub fn record_len(self, bytes: &[u8], is_last: bool) -> Option<usize> {
        let from = if self.quoting == Quoting::Quotes { self.skip_quoted(bytes, is_last)? } else { 0 };
        memchr(b'\n', &bytes[from..]).map(|at| from + at + 1).or(is_last.then_some(bytes.len()))
    }

    /// A position in the first record from which on the next newline is its end.
    fn skip_quoted(self, bytes: &[u8], is_last: bool) -> Option<usize> {
        let mut at = 0;
        loop {
            at = scan::find(bytes, at, |it| scan::equal(it, b'"') | scan::equal(it, b'\n'));
            if bytes.get(at) != Some(&b'"') {
                return Some(at);
            }
            if bytes[..at].iter().rfind(|&&it| !self.is_padding(it)).is_some_and(|&it| it != self.delimiter) {
                at += 1;
                continue;
            }
            match self.closing(bytes, at) {
                Closing::At(_, end) => at = end,
                Closing::Unseen if !is_last => return None,
                Closing::Unseen | Closing::Stray => return Some(at),
            }
        }
    }

    fn is_padding(self, byte: u8) -> bool {
        byte == b' ' && byte != self.delimiter
    }

    fn closing(self, bytes: &[u8], opening: usize) -> Closing {
        let mut at = opening + 1;
        loop {
            at = scan::find(bytes, at, |it| scan::equal(it, b'"'));
            match bytes[at..] {
                [] => return Closing::Unseen,
                [_, b'"', ..] => at += 2,
                _ => break,
            }
        }
        let end =
            at + 1 + bytes[at + 1..].iter().take_while(|&&it| self.is_padding(it) || it == b'\r').count();
        match bytes.get(end) {
            Some(&next) if next != self.delimiter && next != b'\n' => Closing::Stray,
            _ => Closing::At(at, end),
        }
    }

    /// Gives each cell to `take`, as written and with whether it was quoted, and counts them.
    #[inline(always)]
    fn split<'a>(
        self,
        record: &'a str,
        mut take: impl FnMut(usize, &'a str, bool) -> Result<(), String>,
    ) -> Result<usize, String> {
        let (bytes, mut at, mut count) = (record.as_bytes(), 0, 0);
        while at <= bytes.len() {
            let first = at + bytes[at..].iter().take_while(|&&it| self.is_padding(it)).count();
            let (cell, is_quoted, end) = if self.quoting == Quoting::Quotes && bytes.get(first) == Some(&b'"')
            {
                let Closing::At(quote, end) = self.closing(bytes, first) else {
                    return Err(format!(
                        "cell {} opens a quote that does not close at its end; write a quote within quotes twice",
                        count + 1
                    ));
                };
                (&record[first + 1..quote], true, end)
            } else {
                let end = scan::find(bytes, at, |it| scan::equal(it, self.delimiter));
                (&record[at..end], false, end)
            };
            take(count, cell, is_quoted)?;
            (at, count) = (end + 1, count + 1);
        }
        Ok(count)
    }

    #[inline(always)]
    fn content(self, cell: &str, is_quoted: bool) -> Cow<'_, str> {
        if is_quoted && memchr2(b'"', b'\r', cell.as_bytes()).is_some() {
            cell.replace("\"\"", "\"").replace("\r\n", "\n").into()
        } else if self.quoting == Quoting::Backslashes && cell.contains('\\') {
            unescape(cell).into()
        } else {
            cell.into()
        }
    }

    pub fn cells(self, record: &str) -> Result<Vec<String>, String> {
        let mut cells = Vec::new();
        self.split(record, |_, cell, is_quoted| {
            cells.push(self.content(cell, is_quoted).into_owned());
            Ok(())
        })?;
        Ok(cells)
    }

    /// Whether a record has nothing but white space and delimiters.
    #[inline]
    pub fn is_blank(self, record: &str) -> bool {
        record.bytes().all(|it| it == self.delimiter || it.is_ascii_whitespace())
    }

    /// Appends `text` so that it is read back as one cell.
    #[inline]
    pub fn write(self, text: &str, out: &mut Vec<u8>) {
        let bytes = text.as_bytes();
        let is_special = |it| scan::equal(it, self.delimiter) | scan::within(it, b'\t', b'\r');
        let has = |other| scan::find(bytes, 0, |it| is_special(it) | scan::equal(it, other)) < bytes.len();
        match self.quoting {
            Quoting::Quotes if has(b'"') => {
                out.push(b'"');
                out.extend_from_slice(text.replace('"', "\"\"").as_bytes());
                out.push(b'"');
            }
            Quoting::Backslashes if has(b'\\') => escape(bytes, out),
            _ => out.extend_from_slice(bytes),
        }
    }
}

const ESCAPES: [(u8, u8); 3] = [(b'\t', b't'), (b'\n', b'n'), (b'\r', b'r')];

fn escape(text: &[u8], out: &mut Vec<u8>) {
    let mut backslashes = 0;
    for &byte in text {
        match ESCAPES.iter().find(|(control, letter)| byte == *control || byte == *letter) {
            Some(&(control, letter)) => {
                out.extend(std::iter::repeat_n(b'\\', backslashes + usize::from(byte == control)));
                out.push(letter);
            }
            None => out.push(byte),
        }
        backslashes = if byte == b'\\' { backslashes + 1 } else { 0 };
    }
}

fn unescape(cell: &str) -> String {
    let (mut text, mut backslashes) = (String::with_capacity(cell.len()), 0_usize);
    for next in cell.chars() {
        match ESCAPES.iter().find(|(_, letter)| next == char::from(*letter)) {
            Some(&(control, _)) => {
                text.truncate(text.len() - backslashes.div_ceil(2));
                text.push(if backslashes % 2 == 1 { control.into() } else { next });
            }
            None => text.push(next),
        }
        backslashes = if next == '\\' { backslashes + 1 } else { 0 };
    }
    text
}

/// Which cell holds which field, in one file.
#[derive(Debug)]
pub struct Layout {
    pub dialect: Dialect,
    /// The field of each cell that may hold something.
    pub slots: Vec<Option<usize>>,
    /// The cells that every row must have.
    pub width: usize,
    /// Whether the file puts a space after each delimiter.
    pub is_spaced: bool,
}

impl Layout {
    /// For rows that hold exactly the fields, in order.
    pub fn positional(dialect: Dialect, width: usize) -> Self {
        Self { dialect, slots: (0..width).map(Some).collect(), width, is_spaced: false }
    }

    #[inline]
    pub fn decode(&self, record: &str, columns: &mut Columns) -> Result<(), String> {
        let (mut has_more, mut misfit) = (false, Ok(()));
        let count = self.dialect.split(record, |at, cell, is_quoted| {
            match self.slots.get(at) {
                Some(&Some(slot)) if misfit.is_ok() => {
                    let cell = if self.is_spaced && !is_quoted { cell.trim_matches(' ') } else { cell };
                    misfit = columns.push_text(slot, &self.dialect.content(cell, is_quoted));
                }
                Some(_) => {}
                None => has_more |= !cell.trim().is_empty(),
            }
            Ok(())
        })?;
        if has_more || count < self.width {
            let delimiter = char::from(self.dialect.delimiter);
            return Err(format!(
                "expected {} cells separated by {delimiter:?}, but found {count}",
                self.width
            ));
        }
        misfit
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::seeded;
    use super::*;

    const CSV: Dialect = Dialect { delimiter: b',', quoting: Quoting::Quotes };
    const TSV: Dialect = Dialect { delimiter: b'\t', quoting: Quoting::Backslashes };

    fn written(dialect: Dialect, text: &str) -> String {
        let mut out = Vec::new();
        dialect.write(text, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn tsv_leaves_ordinary_text_alone() {
        for text in [r#""quoted""#, r"\\server\data", "=1+1", "é, ü"] {
            assert_eq!(written(TSV, text), text);
        }
        assert_eq!(written(TSV, "a\tb\n\\t"), r"a\tb\n\\t");
    }

    #[test]
    fn a_stray_quote_spoils_only_its_line() {
        assert_eq!(CSV.record_len(b"1,5\" disk\n2,3\" disk\n", true), Some(10));
        assert_eq!(CSV.record_len(b"1,\"open\n2,\"shut\"\n", false), Some(8));
        assert_eq!(CSV.record_len(b"1,\"open\n2,b\n", false), None);
        assert_eq!(CSV.record_len(b"1,\"open\n2,b\n", true), Some(8));
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn what_is_written_is_read_back(cells in prop::collection::vec("[tn, \"\\\\\t\né]{0,20}", 1..4)) {
            for dialect in [CSV, TSV] {
                let parts: Vec<_> = cells.iter().map(|cell| written(dialect, cell)).collect();
                let record = parts.join(&char::from(dialect.delimiter).to_string());
                prop_assert_eq!(dialect.record_len(format!("{record}\nnext\n").as_bytes(), false), Some(record.len() + 1));
                prop_assert_eq!(&dialect.cells(&record).unwrap(), &cells);
            }
        }

        #[test]
        fn a_record_does_not_depend_on_how_much_was_read(text in "[a, \"\r\n]{0,24}", cut in 0..24_usize) {
            let early = CSV.record_len(&text.as_bytes()[..cut.min(text.len())], false);
            prop_assert!(early.is_none() || early == CSV.record_len(text.as_bytes(), true));
        }
    }
}
