//! JSON lines: one pass over a record checks all of it, and notes where the wanted values are.
//!
//! Records tend to repeat their keys, so each key is first compared with the one that the last record had in
//! its place. Escapes, and the wording of errors, are left to `serde_json`.

use std::borrow::Cow;

use foldhash::HashMap;
use serde::de::IgnoredAny;

use super::columns::Columns;
use super::scalar::{excerpt, plain_decimal, plain_int};
use super::scan;
use crate::tuple::{Decimal, Fields, ToValue, Type, Value, ValueRef};

/// The most lists and objects that may lie within each other.
const MAX_DEPTH: usize = 100;

/// Where a value is, and whether it is a string with escapes.
#[derive(Clone, Copy, Debug, Default)]
struct Span {
    start: usize,
    end: usize,
    has_escapes: bool,
}

#[derive(Debug)]
pub struct Json {
    slots: HashMap<String, usize>,
    /// The last record's keys as they were written, quotes included, and their slots.
    expected: Vec<(Vec<u8>, Option<usize>)>,
    found: Vec<Span>,
    /// Whether a key without a field is an error, because nobody chose to leave it out.
    wants_all: bool,
}

impl Json {
    pub fn new(fields: &Fields, wants_all: bool) -> Self {
        let slots = fields.names().map(str::to_owned).zip(0..).collect();
        Self { slots, expected: Vec::new(), found: vec![Span::default(); fields.len()], wants_all }
    }

    #[inline]
    pub fn decode(&mut self, record: &str, columns: &mut Columns) -> Result<(), String> {
        if let Some(key) = self.locate(record).ok_or_else(|| describe_fault(record))? {
            return Err(format!(
                "the key `{}` is not in the first records, which gave the fields; list the keys to read in `fields`",
                excerpt(&record[key.start + 1..key.end - 1])
            ));
        }
        for (slot, span) in self.found.iter().enumerate() {
            let text = &record[span.start..span.end];
            match text.as_bytes().first() {
                None | Some(b'n') => columns.push(slot, ValueRef::Null)?,
                Some(b'"') if !span.has_escapes => columns.push_text(slot, &text[1..text.len() - 1])?,
                Some(b'"') => columns
                    .push_text(slot, &unescape(record, *span).ok_or_else(|| describe_fault(record))?)?,
                _ if columns.fields[slot].ty != Type::Any => columns.push_number(slot, text)?,
                _ => {
                    let value = Scanner { text, at: 0 }.value().ok_or_else(|| describe_fault(record))?;
                    value.visit(|value| columns.push(slot, value))?;
                }
            }
        }
        Ok(())
    }

    /// Fills `found`, and gives a key that would be lost, if any. `None` if the record is no JSON object.
    #[inline(always)]
    fn locate(&mut self, record: &str) -> Option<Option<Span>> {
        self.found.fill(Span::default());
        let (mut scanner, mut place, mut lost) = (Scanner { text: record, at: 0 }, 0, None);
        let mut has_more = scanner.open(b'{', b'}')?;
        while has_more {
            scanner.peek()?;
            let start = scanner.at;
            let slot = match self.expected.get(place) {
                Some((key, slot)) if scan::starts_with(&record.as_bytes()[start..], key) => {
                    scanner.at += key.len();
                    *slot
                }
                _ => self.learn(place, record, scanner.string()?)?,
            };
            let key = Span { start, end: scanner.at, has_escapes: false };
            scanner.expect(b':')?;
            let value = scanner.skip(1)?;
            match slot {
                Some(slot) => self.found[slot] = value,
                None if self.wants_all => lost = Some(key),
                None => {}
            }
            place += 1;
            has_more = scanner.goes_on(b'}')?;
        }
        scanner.peek().is_none().then_some(lost)
    }

    fn learn(&mut self, place: usize, record: &str, key: Span) -> Option<Option<usize>> {
        let slot = self.slots.get(&*unescape(record, key)?).copied();
        if place == self.expected.len() {
            self.expected.push(Default::default());
        }
        record.as_bytes()[key.start..key.end].clone_into(&mut self.expected[place].0);
        self.expected[place].1 = slot;
        Some(slot)
    }
}

/// The value that is all of `text`, with every digit of its numbers.
pub fn parse_json(text: &str) -> Option<Value> {
    let mut scanner = Scanner { text, at: 0 };
    scanner.skip(0)?;
    scanner.peek().is_none().then(|| Scanner { text, at: 0 }.value())?
}

/// The keys of a record, in order; none if it is no JSON object.
pub fn keys(record: &str) -> Vec<String> {
    let object = serde_json::from_str::<serde_json::Map<_, _>>(record);
    object.unwrap_or_default().into_iter().map(|(key, _)| key).collect()
}

#[cold]
pub fn describe_fault(record: &str) -> String {
    match serde_json::from_str::<Value>(record) {
        Ok(Value::Map(_)) => format!("the JSON is nested more than {MAX_DEPTH} deep"),
        Err(error) if !matches!(record.trim(), "[" | "{") => {
            format!("not valid JSON: {}", error.to_string().replace("line 1 column", "column"))
        }
        _ => "not a JSON object; the format `jsonl` takes one whole object on each line".to_owned(),
    }
}

fn unescape(text: &str, string: Span) -> Option<Cow<'_, str>> {
    if string.has_escapes {
        serde_json::from_str(&text[string.start..string.end]).map(Cow::Owned).ok()
    } else {
        Some(text[string.start + 1..string.end - 1].into())
    }
}

/// The narrowest value that keeps every digit.
fn number(text: &str) -> Option<Value> {
    if let Some(number) = plain_int(text) {
        return Some(Value::Int(number));
    }
    let float = text.parse().ok().filter(|it: &f64| it.is_finite())?;
    if text.len() <= f64::DIGITS as usize {
        return Some(Value::Float(float));
    }
    let has_fraction = text.contains(['.', 'e', 'E']);
    let rounded = plain_decimal(ryu::Buffer::new().format(float)).map(Decimal::normalized);
    Some(match plain_decimal(text).filter(|it| it.units_in(Decimal::MAX_DIGITS, it.scale).is_some()) {
        Some(exact) if !has_fraction || Some(exact.normalized()) != rounded => Value::Decimal(exact),
        None if !has_fraction => Value::String(text.to_owned()),
        _ => Value::Float(float),
    })
}

/// Every method gives `None` where the text is not JSON.
struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl Scanner<'_> {
    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Moves to the next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                byte if byte > b' ' || !matches!(byte, b' ' | b'\t' | b'\r' | b'\n') => return Some(byte),
                _ => self.at += 1,
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        let is_there = self.byte() == Some(byte);
        if is_there {
            self.at += 1;
        }
        is_there
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// Enters a list or an object, and tells whether it has members.
    #[inline(always)]
    fn open(&mut self, opening: u8, closing: u8) -> Option<bool> {
        self.expect(opening)?;
        Some(self.expect(closing).is_none())
    }

    /// After a member, tells whether another follows.
    #[inline(always)]
    fn goes_on(&mut self, closing: u8) -> Option<bool> {
        let byte = self.peek()?;
        self.at += 1;
        (byte == b',' || byte == closing).then_some(byte == b',')
    }

    #[inline(always)]
    fn string(&mut self) -> Option<Span> {
        self.expect(b'"')?;
        let start = self.at - 1;
        self.at = scan::find(self.text.as_bytes(), self.at, |it| {
            scan::equal(it, b'"') | scan::equal(it, b'\\') | scan::within(it, 0, 0x1f)
        });
        let has_escapes = !self.take(b'"');
        if has_escapes {
            self.at = escaped_string_end(self.text, start)?;
        }
        Some(Span { start, end: self.at, has_escapes })
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        self.at = scan::find(self.text.as_bytes(), start, |it| !scan::within(it, b'0', b'9'));
        (self.at > start).then_some(())
    }

    /// Checks a value, and moves past it.
    #[inline(always)]
    fn skip(&mut self, depth: usize) -> Option<Span> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'"' => return self.string(),
            b'-' | b'0'..=b'9' => {
                self.take(b'-');
                if !self.take(b'0') {
                    self.digits()?;
                }
                if self.take(b'.') {
                    self.digits()?;
                }
                if self.take(b'e') || self.take(b'E') {
                    _ = self.take(b'+') || self.take(b'-');
                    self.digits()?;
                }
            }
            b'{' | b'[' => self.at = nested_end(self.text, start, depth + 1)?,
            _ => {
                let rest = &self.text.as_bytes()[start..];
                self.at += ["true", "false", "null"].iter().find(|it| rest.starts_with(it.as_bytes()))?.len();
            }
        }
        Some(Span { start, end: self.at, has_escapes: false })
    }

    /// Builds a value that `skip` has checked.
    fn value(&mut self) -> Option<Value> {
        Some(match self.peek()? {
            b'{' => {
                let (mut entries, mut has_more) = (Vec::new(), self.open(b'{', b'}')?);
                while has_more {
                    let key = unescape(self.text, self.string()?)?.into_owned();
                    self.expect(b':')?;
                    entries.push((key, self.value()?));
                    has_more = self.goes_on(b'}')?;
                }
                Value::Map(entries)
            }
            b'[' => {
                let (mut items, mut has_more) = (Vec::new(), self.open(b'[', b']')?);
                while has_more {
                    items.push(self.value()?);
                    has_more = self.goes_on(b']')?;
                }
                Value::List(items)
            }
            first => {
                let span = self.skip(0)?;
                match first {
                    b'"' => Value::String(unescape(self.text, span)?.into_owned()),
                    b'n' => Value::Null,
                    b't' | b'f' => Value::Bool(first == b't'),
                    _ => number(&self.text[span.start..span.end])?,
                }
            }
        })
    }
}

// These two take a position and not the scanner, which can then stay in registers.

fn escaped_string_end(text: &str, start: usize) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    Some(start + values.byte_offset())
}

fn nested_end(text: &str, at: usize, depth: usize) -> Option<usize> {
    let mut scanner = Scanner { text, at };
    let opening = scanner.byte().filter(|_| depth <= MAX_DEPTH)?;
    let closing = if opening == b'{' { b'}' } else { b']' };
    let mut has_more = scanner.open(opening, closing)?;
    while has_more {
        if opening == b'{' {
            scanner.string()?;
            scanner.expect(b':')?;
        }
        scanner.skip(depth)?;
        has_more = scanner.goes_on(closing)?;
    }
    Some(scanner.at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::super::{Notation, seeded};
    use super::*;
    use crate::tuple::Field;

    /// Decodes the records in turn, and gives the last one's values as JSON.
    fn decode(fields: &[&str], records: &[&str]) -> Result<String, String> {
        let fields: Fields = fields.iter().map(|it| Field::parse(it, Type::Any).unwrap()).collect();
        let (mut json, mut last) = (Json::new(&fields, false), Err(String::new()));
        for record in records {
            let mut columns = Columns::new(fields.clone(), Notation::default());
            last = json.decode(record, &mut columns).map(|()| {
                columns.end_row();
                serde_json::to_string(&columns.finish().row(0).values().collect::<Vec<_>>()).unwrap()
            });
        }
        last
    }

    #[test]
    fn numbers_keep_their_digits() {
        let values = "9223372036854775807,18446744073709551616,0.1,[12345678901234567890.123]";
        let record =
            r#"{"a":9223372036854775807,"b":18446744073709551616,"c":0.1,"d":[12345678901234567890.123]}"#;
        assert_eq!(decode(&["a", "b", "c", "d"], &[record]).unwrap(), format!("[{values}]"));
    }

    #[test]
    fn typed_fields_convert_or_name_the_field() {
        let record = r#"{"n": "12", "s": 1.50, "o": {"x": 1}}"#;
        let fields = ["n:int", "s:string", "o:string", "missing:int"];
        assert_eq!(decode(&fields, &[record]).unwrap(), r#"[12,"1.50","{\"x\": 1}",null]"#);
        assert!(
            decode(&["s:int"], &[record]).unwrap_err().starts_with("field `s`: `1.50` is not of type int")
        );
    }

    #[test]
    fn deep_nesting_is_refused() {
        let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        assert!(decode(&["a"], &[&nested(MAX_DEPTH - 1)]).is_ok());
        assert!(decode(&["a"], &[&nested(MAX_DEPTH)]).unwrap_err().contains("deep"));
        assert!(decode(&["b"], &[&nested(100_000)]).is_err());
    }

    fn object() -> impl Strategy<Value = String> {
        let leaf = prop_oneof![
            Just(json!(null)),
            any::<bool>().prop_map(|it| json!(it)),
            any::<i32>().prop_map(|it| json!(it)),
            any::<i16>().prop_map(|it| json!(f64::from(it) / 8.0)),
            "[a-c \"\\\\\n\u{1}é😀]{0,20}".prop_map(|it| json!(it)),
        ];
        let entries = |inner| {
            prop::collection::vec(("[abc\"]{1,2}", inner), 0..5).prop_map(serde_json::Value::from_iter)
        };
        let value = leaf.prop_recursive(2, 8, 3, move |inner| {
            prop_oneof![prop::collection::vec(inner.clone(), 0..3).prop_map(|it| json!(it)), entries(inner)]
        });
        (entries(value.boxed()), any::<bool>())
            .prop_map(|(it, spaced)| if spaced { format!("{it:#}") } else { it.to_string() })
    }

    proptest! {
        #![proptest_config(seeded(1500))]

        #[test]
        fn it_agrees_with_serde_json_on_whole_and_damaged_records(
            whole in object(),
            place in any::<prop::sample::Index>(),
            removed in 0..2_usize,
            inserted in "[\"\\\\,:{}\\[\\]0. \t-]?",
        ) {
            let mut damaged: Vec<_> = whole.chars().collect();
            let at = place.index(damaged.len());
            damaged.splice(at..at + removed, inserted.chars());
            let damaged = String::from_iter(damaged);
            for record in [&whole, &damaged] {
                let expected = serde_json::from_str::<serde_json::Map<_, _>>(record).ok();
                let found = decode(&["a", "b"], &[&whole, record]).ok();
                let found = found.map(|it| serde_json::from_str::<serde_json::Value>(&it).unwrap());
                prop_assert_eq!(found, expected.map(|it| json!([it.get("a"), it.get("b")])), "{}", record);
            }
        }
    }
}
