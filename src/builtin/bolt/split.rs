//! The `split` bolt: one tuple for each piece of a text. Null has no pieces.
//!
//! White space is found in a whole batch at once, as a bit mask whose edges are the starts and ends of the words.
//! No loop depends on the length of a row or a word, so the processor seldom mispredicts a branch.

use arrow_array::builder::{ArrayBuilder, StringBuilder};
use arrow_array::{Array, StringArray};
use arrow_buffer::OffsetBuffer;
use serde::Deserialize;

use super::pieces::{PieceKeys, Pieces, named};
use crate::builtin::format::scan;
use crate::component::{Bolt, Input, Output, Result, Spec};
use crate::tuple::{Column, Field, Type, ValueRef};

const WINDOW: usize = 64;
/// A word up to this long is copied with one instruction, along with whatever follows it.
const SHORT: usize = 16;
/// About as many words as a window of prose has at most.
const GROUP: usize = 16;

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
    let into = named(config.into.as_ref(), Type::String, spec);
    if into.as_ref().is_some_and(|field| field.ty != Type::String) {
        spec.problem("into", "the pieces are text")
            .help("convert them in a `select` afterwards, with `CAST`");
    }
    let made = |field: &Field| vec![into.unwrap_or_else(|| Field::new(&field.name, Type::String))];
    Some(Split { pieces: config.keys.declare(&[Type::String], made, spec)?, separator: config.separator })
}

impl Bolt for Split {
    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        let texts = match self.pieces.column(input) {
            Column::String(texts) if texts.null_count() == 0 => texts.clone(),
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

/// The pieces, and the row of each. A null among `texts` must span no bytes.
fn split(texts: &StringArray, separator: Option<&str>) -> (StringArray, Vec<u32>) {
    let Some(separator) = separator else { return words(texts) };
    let (mut pieces, mut rows) = (StringBuilder::new(), Vec::new());
    for (text, row) in texts.iter().zip(0..) {
        text.iter().flat_map(|text| text.split(separator)).for_each(|piece| pieces.append_value(piece));
        rows.resize(pieces.len(), row);
    }
    (pieces.finish(), rows)
}

fn words(texts: &StringArray) -> (StringArray, Vec<u32>) {
    let offsets = texts.value_offsets();
    let text = &texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize];
    let row_starts = || offsets[..texts.len()].iter().map(|offset| (offset - offsets[0]) as usize);

    // A word starts and ends at the edges of a run of letters, and where rows meet within one.
    let letters = letters(text);
    let mut seams = vec![0_u64; letters.len()];
    row_starts().for_each(|at| seams[at / WINDOW] |= 1 << (at % WINDOW));
    let (mut starts, mut ends, mut carry) = (Edges::new(text.len()), Edges::new(text.len()), 0);
    let mut windows = Vec::with_capacity(letters.len());
    for (at, (&letters, &seams)) in letters.iter().zip(&seams).enumerate() {
        let after_letters = letters << 1 | carry;
        let firsts = letters & (!after_letters | seams);
        windows.push((starts.len, firsts));
        starts.push(at * WINDOW, firsts);
        ends.push(at * WINDOW, after_letters & (!letters | seams));
        carry = letters >> (WINDOW - 1);
    }

    // Each row marks the first word from its start on, and the words after that inherit the mark.
    let mut rows = vec![0; starts.len + 1];
    for (at, row) in row_starts().zip(0..) {
        let (earlier, firsts) = windows[at / WINDOW];
        rows[earlier + (firsts & ((1 << (at % WINDOW)) - 1)).count_ones() as usize] = row;
    }
    rows.pop();

    let (mut bytes, mut len, mut row) = (vec![0; text.len() + SHORT], 0, 0);
    let mut offsets = vec![0; rows.len() + 1];
    let spans = starts.positions.iter().zip(&ends.positions);
    for (((&start, &end), offset), mark) in spans.zip(&mut offsets[1..]).zip(&mut rows) {
        let (word, size) = (&text[start as usize..], (end - start) as usize);
        match word.first_chunk::<SHORT>() {
            Some(short) if size <= SHORT => bytes[len..][..SHORT].copy_from_slice(short),
            _ => copy_long(&word[..size], &mut bytes[len..]),
        }
        (len, row) = (len + size, row.max(*mark));
        (*offset, *mark) = (len as i32, row);
    }
    bytes.truncate(len);
    (StringArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), None), rows)
}

/// Kept apart, or the compiler merges the short copy into this call.
#[cold]
#[inline(never)]
fn copy_long(word: &[u8], to: &mut [u8]) {
    to[..word.len()].copy_from_slice(word);
}

/// A bit for each byte that is no white space, and at least one clear bit at the end.
fn letters(text: &[u8]) -> Vec<u64> {
    let mask = |window| !scan::mask(window, |it| scan::equal(it, b' ') | scan::within(it, b'\t', b'\r'));
    let (windows, rest) = text.as_chunks();
    let last = scan::padded(rest);
    let mut letters: Vec<_> = windows.iter().chain([&last]).map(mask).collect();
    letters[windows.len()] &= (1 << rest.len()) - 1;

    // All white space beyond ASCII starts with one of these bytes.
    let lead = |from| scan::find(text, from, |it| scan::equal(it, 0xc2) | scan::within(it, 0xe1, 0xe3));
    let mut at = lead(0);
    while at < text.len() {
        let end = at + if text[at] == 0xc2 { 2 } else { 3 };
        if str::from_utf8(&text[at..end]).is_ok_and(|it| it.starts_with(char::is_whitespace)) {
            (at..end).for_each(|at| letters[at / WINDOW] &= !(1 << (at % WINDOW)));
        }
        at = lead(end);
    }
    letters
}

/// The positions of the set bits in a series of masks. What lies beyond `len` is scrap.
struct Edges {
    positions: Vec<u32>,
    len: usize,
}

impl Edges {
    fn new(text_len: usize) -> Self {
        Self { positions: vec![0; text_len / 5 + WINDOW], len: 0 }
    }

    #[inline(always)]
    fn push(&mut self, base: usize, mut mask: u64) {
        if self.positions.len() < self.len + WINDOW {
            self.positions.resize(2 * self.positions.len(), 0);
        }
        let room = &mut self.positions[self.len..][..WINDOW];
        self.len += mask.count_ones() as usize;
        // Writing too many is cheaper than a branch that cannot be predicted.
        for group in room.as_chunks_mut::<GROUP>().0 {
            for position in group {
                *position = base as u32 + mask.trailing_zeros();
                mask &= mask.wrapping_sub(1);
            }
            if mask == 0 {
                break;
            }
        }
    }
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
