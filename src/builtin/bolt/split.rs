//! The `split` bolt: one tuple for each piece of a text. Null has no pieces.
//!
//! White space is found 64 bytes at a time, as a bit mask whose edges are the starts and ends of the words.

use arrow_array::{Array, StringArray};
use arrow_buffer::OffsetBuffer;
use serde::Deserialize;

use super::pieces::{PieceKeys, Pieces};
use crate::builtin::format::scan;
use crate::component::{Bolt, Input, Output, Result, Spec};
use crate::tuple::{Column, Field, Type, ValueRef};

const WINDOW: usize = 64;
/// A word up to this long is copied with one instruction, along with whatever follows it.
const SHORT: usize = 16;

#[derive(Deserialize)]
pub struct Config {
    #[serde(rename = "..")]
    keys: PieceKeys,
    into: Option<String>,
    separator: Option<String>,
}

pub struct Split {
    pieces: Pieces,
    separator: Option<String>,
}

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Split> {
    if config.separator.as_deref() == Some("") {
        spec.problem("separator", "the separator is empty").help("remove the key to split at white space");
    }
    let made = |field: &Field| vec![Field::new(config.into.as_ref().unwrap_or(&field.name), Type::String)];
    Some(Split { pieces: config.keys.declare(&[Type::String], made, spec)?, separator: config.separator })
}

impl Bolt for Split {
    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        let texts = match self.pieces.column(input) {
            Column::String(texts) => texts.clone(),
            mixed => {
                let text = |(row, value)| match value {
                    ValueRef::String(text) => Some(text),
                    ValueRef::Null => None,
                    _ => {
                        out.reject(input.tuple(row), self.pieces.misfit(value, "text"));
                        None
                    }
                };
                mixed.values().enumerate().map(text).collect()
            }
        };
        let (pieces, anchors) = split(&texts, self.separator.as_deref());
        self.pieces.emit(input, &[Column::String(pieces)], anchors, out);
        Ok(())
    }
}

/// The pieces, and the row of each.
fn split(texts: &StringArray, separator: Option<&str>) -> (StringArray, Vec<u32>) {
    let offsets = texts.value_offsets();
    let size = (offsets[texts.len()] - offsets[0]) as usize;
    let mut words =
        Words { bytes: vec![0; size + WINDOW + SHORT], len: 0, ends: Vec::with_capacity(size / 5 + WINDOW) };
    words.ends.push(0);
    let mut anchors = Vec::with_capacity(words.ends.capacity());
    for (row, text) in texts.iter().enumerate() {
        match (text, separator) {
            (None, _) => {}
            (Some(text), None) => words.push_words(text, &texts.value_data()[offsets[row] as usize..]),
            (Some(text), Some(separator)) => text.split(separator).for_each(|piece| words.push(piece)),
        }
        anchors.resize(words.ends.len() - 1, row as u32);
    }
    words.bytes.truncate(words.len);
    (StringArray::new(OffsetBuffer::new(words.ends.into()), words.bytes.into(), None), anchors)
}

/// A string column in the making. `bytes` is long enough from the start.
struct Words {
    bytes: Vec<u8>,
    len: usize,
    ends: Vec<i32>,
}

impl Words {
    fn push(&mut self, word: &str) {
        self.bytes[self.len..][..word.len()].copy_from_slice(word.as_bytes());
        self.len += word.len();
        self.ends.push(self.len as i32);
    }

    /// `onward` starts with `text`, and may go on beyond it.
    #[inline]
    fn push_words(&mut self, text: &str, onward: &[u8]) {
        let mut at = 0;
        while at < text.len() {
            let padded;
            let source: &[u8; WINDOW + SHORT] = match onward[at..].first_chunk() {
                Some(source) => source,
                None => {
                    padded = scan::padded(&onward[at..]);
                    &padded
                }
            };
            let left = text.len() - at;
            let spaces = spaces(source.first_chunk().expect("it is longer"), &text[at..]);
            // The last bit stays clear, so that every word has an end in the mask.
            let mut letters = !spaces & ((1 << left.min(WINDOW - 1)) - 1);
            let mut advance = left;
            if left >= WINDOW {
                // A word that may go on is left to the next window.
                advance = WINDOW - 1 - (letters << 1).leading_ones() as usize;
                letters &= (1 << advance) - 1;
            }
            self.push_masked(source, letters);
            if advance == 0 {
                let word = text[at..].split(char::is_whitespace).next().unwrap_or_default();
                self.push(word);
                advance = word.len();
            }
            at = text.ceil_char_boundary(at + advance);
        }
    }

    #[inline(always)]
    fn push_masked(&mut self, source: &[u8; WINDOW + SHORT], letters: u64) {
        let (mut starts, mut ends) = (letters & !(letters << 1), !letters & (letters << 1));
        let (bytes, mut len) = (&mut self.bytes[..], self.len);
        self.ends.extend((0..starts.count_ones()).map(|_| {
            let start = starts.trailing_zeros() as usize % WINDOW;
            let size = ends.trailing_zeros() as usize - start;
            (starts, ends) = (starts & starts.wrapping_sub(1), ends & ends.wrapping_sub(1));
            bytes[len..len + SHORT].copy_from_slice(&source[start..start + SHORT]);
            if size > SHORT {
                bytes[len..len + size].copy_from_slice(&source[start..start + size]);
            }
            len += size;
            len as i32
        }));
        self.len = len;
    }
}

/// A bit for each byte of white space in `window`, which holds the start of `text`.
#[inline(always)]
fn spaces(window: &[u8; WINDOW], text: &str) -> u64 {
    let mut spaces = scan::mask(window, |it| scan::equal(it, b' ') | scan::within(it, b'\t', b'\r'));
    if scan::mask(window, |it| it) != 0 {
        // All white space beyond ASCII starts with one of these bytes.
        let mut leads = scan::mask(window, |it| scan::equal(it, 0xc2) | scan::within(it, 0xe1, 0xe3));
        while leads != 0 {
            let at = leads.trailing_zeros() as usize;
            if let Some(space) =
                text.get(at..).and_then(|it| it.chars().next()).filter(|it| it.is_whitespace())
            {
                spaces |= ((1 << space.len_utf8()) - 1) << at;
            }
            leads &= leads - 1;
        }
    }
    spaces
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::builtin::format::seeded;

    fn pieces(texts: &StringArray, separator: Option<&str>) -> Vec<(String, u32)> {
        let (pieces, rows) = split(texts, separator);
        pieces.iter().map(|piece| piece.unwrap().to_owned()).zip(rows).collect()
    }

    #[test]
    fn a_separator_keeps_empty_pieces() {
        let found = pieces(&StringArray::from(vec![None, Some("a, , b")]), Some(", "));
        assert_eq!(found, ["a", "", "b"].map(|piece| (piece.to_owned(), 1)));
    }

    #[test]
    fn all_of_unicodes_white_space_separates() {
        let spaces = (char::MIN..=char::MAX).filter(|it| it.is_whitespace());
        let texts = StringArray::from_iter_values(spaces.map(|space| format!("a{space}b")));
        assert_eq!(pieces(&texts, None).len(), 2 * texts.len());
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn it_agrees_with_split_whitespace(
            texts in prop::collection::vec(
                prop::option::of("([ab\0é’あ]{0,9}[ \t\n\u{a0}\u{2003}\u{3000}]{0,3}|a{15,18}|[aあ]{55,70}| {62,66}){0,12}"),
                1..5,
            ),
        ) {
            let texts = StringArray::from(texts);
            let texts = texts.slice(1, texts.len() - 1);
            let rows = texts.iter().zip(0..).filter_map(|(text, row)| Some((text?, row)));
            let expected = rows.flat_map(|(text, row)| text.split_whitespace().map(move |it| (it.to_owned(), row)));
            prop_assert_eq!(pieces(&texts, None), expected.collect::<Vec<_>>());
        }
    }
}
