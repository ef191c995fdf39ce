//! A tuple's values, copied out of their batch so that a bolt can keep them in its state.

use serde::{Deserialize, Serialize};

use super::{ValueRef, Values, cell};

/// Values as cells, end to end, in one allocation. It can be emitted as it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Record(#[serde(with = "serde_bytes")] Box<[u8]>);

impl Record {
    /// Copies the values, by way of a buffer that the caller reuses.
    pub fn of(values: impl Values, buffer: &mut Vec<u8>) -> Self {
        buffer.clear();
        values.each(&mut |value| cell::encode(value, buffer));
        Self(buffer.as_slice().into())
    }

    /// The values, in order.
    pub fn values(&self) -> impl Iterator<Item = ValueRef<'_>> {
        cell::decode_all(&self.0)
    }
}

impl Values for Record {
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        self.values().for_each(take);
    }
}
