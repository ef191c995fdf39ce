//! One value as self-delimiting bytes: a tag, then the payload, little-endian.
//!
//! Keys and mixed columns are made of cells, so this encoding is part of the stored format.

use super::{Date, Decimal, Timestamp, ValueRef};

const NULL: u8 = 0;
const BOOL: u8 = 1;
const INT: u8 = 2;
const FLOAT: u8 = 3;
const DECIMAL: u8 = 4;
const STRING: u8 = 5;
const BYTES: u8 = 6;
const DATE: u8 = 7;
const TIMESTAMP: u8 = 8;
const NESTED: u8 = 9;
/// In place of a one-byte length: four bytes of length follow.
const LONG: u8 = u8::MAX;

#[inline(always)]
pub fn encode(value: ValueRef<'_>, out: &mut Vec<u8>) {
    match value {
        ValueRef::Null => out.push(NULL),
        ValueRef::Bool(flag) => fixed(BOOL, [flag.into()], out),
        ValueRef::Int(number) => fixed(INT, number.to_le_bytes(), out),
        ValueRef::Float(number) => fixed(FLOAT, number.to_le_bytes(), out),
        ValueRef::Decimal(number) => {
            fixed(DECIMAL, number.units.to_le_bytes(), out);
            out.push(number.scale);
        }
        ValueRef::String(text) => sized(STRING, text.as_bytes(), out),
        ValueRef::Bytes(bytes) => sized(BYTES, bytes, out),
        ValueRef::Date(day) => fixed(DATE, day.0.to_le_bytes(), out),
        ValueRef::Timestamp(time) => fixed(TIMESTAMP, time.0.to_le_bytes(), out),
        ValueRef::Nested(packed) => sized(NESTED, packed, out),
    }
}

#[inline(always)]
fn fixed<const N: usize>(tag: u8, payload: [u8; N], out: &mut Vec<u8>) {
    out.push(tag);
    out.extend_from_slice(&payload);
}

#[inline(always)]
fn sized(tag: u8, payload: &[u8], out: &mut Vec<u8>) {
    if payload.len() < usize::from(LONG) {
        out.extend_from_slice(&[tag, payload.len() as u8]);
    } else {
        out.extend_from_slice(&[tag, LONG]);
        out.extend_from_slice(&u32::try_from(payload.len()).expect("a value is under 4 GiB").to_le_bytes());
    }
    out.extend_from_slice(payload);
}

/// The first cell and what follows it, or `None` if the bytes do not start with a cell.
pub fn decode(bytes: &[u8]) -> Option<(ValueRef<'_>, &[u8])> {
    let (&tag, mut rest) = bytes.split_first()?;
    let value = match tag {
        NULL => ValueRef::Null,
        BOOL => ValueRef::Bool(take(&mut rest)? != [0]),
        INT => ValueRef::Int(i64::from_le_bytes(take(&mut rest)?)),
        FLOAT => ValueRef::Float(f64::from_le_bytes(take(&mut rest)?)),
        DECIMAL => {
            let units = i128::from_le_bytes(take(&mut rest)?);
            ValueRef::Decimal(Decimal { units, scale: *rest.split_off_first()? })
        }
        STRING => ValueRef::String(str::from_utf8(take_sized(&mut rest)?).ok()?),
        BYTES => ValueRef::Bytes(take_sized(&mut rest)?),
        DATE => ValueRef::Date(Date(i32::from_le_bytes(take(&mut rest)?))),
        TIMESTAMP => ValueRef::Timestamp(Timestamp(i64::from_le_bytes(take(&mut rest)?))),
        NESTED => ValueRef::Nested(take_sized(&mut rest)?),
        _ => return None,
    };
    Some((value, rest))
}

/// The values of cells that lie end to end.
pub fn decode_all(bytes: &[u8]) -> impl Iterator<Item = ValueRef<'_>> {
    std::iter::successors(decode(bytes), |(_, rest)| decode(rest)).map(|(value, _)| value)
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn take_sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = match *rest.split_off_first()? {
        LONG => u32::from_le_bytes(take(rest)?) as usize,
        short => short.into(),
    };
    rest.split_off(..len)
}
