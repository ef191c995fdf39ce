//! `order_by`, and bytes that sort as values do.
//!
//! Comparing bytes is quick and needs no settings, so rankings can be merged and stored as they are. The
//! encoding is therefore part of the stored format.

use crate::tuple::ValueRef;

/// Which way one term sorts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Direction {
    is_descending: bool,
    has_nulls_first: bool,
}

/// Cuts `a DESC, f(b, c)` at the commas outside brackets and quotes.
pub fn split_terms(text: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut quote) = (0, None);
    text.split(move |letter| {
        match (quote, letter) {
            (Some(open), _) => quote = quote.filter(|_| letter != open),
            (None, '\'' | '"') => quote = Some(letter),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth -= 1,
            (None, _) => return letter == ',' && depth == 0,
        }
        false
    })
}

/// Reads `VALUE [ASC | DESC] [NULLS FIRST | NULLS LAST]`.
pub fn read_term(text: &str) -> (&str, Direction) {
    let mut value = text.trim();
    let mut strip = |words: &[&str]| {
        let rest = words.iter().rev().try_fold(value, |rest, word| {
            let (rest, last) = rest.rsplit_once(char::is_whitespace)?;
            last.eq_ignore_ascii_case(word).then(|| rest.trim_end())
        });
        value = rest.unwrap_or(value);
        rest.is_some()
    };
    let has_nulls_first = !strip(&["nulls", "last"]) && strip(&["nulls", "first"]);
    let is_descending = !strip(&["asc"]) && strip(&["desc"]);
    (value, Direction { is_descending, has_nulls_first })
}

impl Direction {
    /// Appends bytes that sort as the value does. No value's bytes are the start of another's.
    pub fn encode(self, value: ValueRef<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        match value {
            ValueRef::Null => return out.push(if self.has_nulls_first { 0 } else { u8::MAX }),
            ValueRef::Bool(flag) => out.extend([1, flag.into()]),
            ValueRef::Int(it) => number(2, it as f64, i128::from(it) - it as f64 as i128, out),
            ValueRef::Float(it) => number(2, it, 0, out),
            ValueRef::Decimal(it) => number(2, it.to_f64(), it.units, out),
            ValueRef::Date(day) => number(3, 0.0, day.0.into(), out),
            ValueRef::Timestamp(time) => number(4, 0.0, time.0.into(), out),
            ValueRef::String(it) => text(5, it.as_bytes(), out),
            ValueRef::Bytes(it) => text(6, it, out),
            ValueRef::Nested(it) => text(7, it, out),
        }
        if self.is_descending {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

/// Integers and floats sort among each other by `nearest`; `rest` parts those that round alike.
fn number(class: u8, nearest: f64, rest: i128, out: &mut Vec<u8>) {
    let bits = if nearest.is_nan() { f64::NAN } else { nearest + 0.0 }.to_bits();
    out.push(class);
    out.extend(if nearest < 0.0 { !bits } else { bits | 1 << 63 }.to_be_bytes());
    match rest {
        0 => out.push(1),
        _ => out.extend([if rest < 0 { 0 } else { 2 }].into_iter().chain(rest.to_be_bytes())),
    }
}

/// Two zeros end it, so a zero within it is followed by a one.
fn text(class: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(class);
    for piece in bytes.split(|byte| *byte == 0) {
        out.extend_from_slice(piece);
        out.extend([0, 1]);
    }
    out.pop();
    out.push(0);
}

#[cfg(test)]
mod tests {
    use ValueRef::{Float, Int, Null, String};

    use super::*;

    fn encoded(direction: &str, value: ValueRef<'_>) -> Vec<u8> {
        let mut bytes = Vec::new();
        read_term(&format!("x {direction}")).1.encode(value, &mut bytes);
        // Whatever follows must not matter.
        bytes.push(0x80);
        bytes
    }

    #[test]
    fn bytes_sort_as_values_do() {
        let numbers =
            [Float(f64::NEG_INFINITY), Int(i64::MIN), Int(i64::MIN + 1), Float(-1.5), Int(-1), Int(0)];
        let more = [Float(0.5), Int(2), Int(i64::MAX - 1), Int(i64::MAX), Float(1e19), Float(f64::NAN)];
        let texts = ["", "\0", "a", "a\0", "a\0b", "ab", "b", "é"].map(String);
        let values = [&numbers[..], &more, &texts].concat();
        for pair in values.windows(2) {
            assert!(encoded("", pair[0]) < encoded("ASC", pair[1]), "{pair:?}");
            assert!(encoded("desc", pair[0]) > encoded("DESC", pair[1]), "{pair:?}");
            assert!(encoded("DESC", Null) > encoded("DESC NULLS LAST", pair[0]));
            assert!(encoded("DESC NULLS FIRST", Null) < encoded("DESC", pair[0]));
        }
        assert_eq!(encoded("", Int(0)), encoded("", Float(-0.0)));
    }

    #[test]
    fn terms_are_cut_at_their_own_commas() {
        let terms: Vec<_> =
            split_terms("f(a, ')') desc, \"b,c\" ASC,desc").map(|it| read_term(it).0).collect();
        assert_eq!(terms, ["f(a, ')')", "\"b,c\"", "desc"]);
    }
}
