//! What a bolt receives: a batch, seen whole or tuple by tuple.

use std::any::type_name;
use std::fmt;

use super::{Error, Result, TaskId, list_of};
use crate::tuple::{Batch, Fields, FromValue, KeyRef, Keys, Row, Value, ValueRef, Values};

/// Where tuples come from.
#[derive(Clone, Debug)]
pub struct Source {
    /// Which of the bolt's inputs this is, in the order in which they were declared.
    pub index: usize,
    /// The component that emitted them.
    pub component: String,
    /// The stream's name.
    pub stream: String,
    /// The stream's fields.
    pub fields: Fields,
}

/// Tuples from one task and stream.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub(crate) batch: &'a Batch,
    pub(crate) source: &'a Source,
    pub(crate) task: TaskId,
    pub(crate) keys: Option<&'a Keys>,
}

impl<'a> Input<'a> {
    /// The columns.
    #[inline]
    pub fn batch(&self) -> &'a Batch {
        self.batch
    }

    /// The component and stream.
    #[inline]
    pub fn source(&self) -> &'a Source {
        self.source
    }

    /// One tuple.
    #[inline]
    pub fn tuple(&self, index: usize) -> Tuple<'_> {
        Tuple { input: self, index }
    }

    /// All tuples, in order.
    #[inline]
    pub fn tuples(&self) -> impl ExactSizeIterator<Item = Tuple<'_>> {
        (0..self.batch.len()).map(|index| self.tuple(index))
    }

    /// Each tuple's key. Panics in a bolt without managed state.
    #[inline]
    pub fn keys(&self) -> &'a Keys {
        self.keys.expect("tuples have keys only in a bolt whose `state` method returns its state")
    }

    /// Each tuple's event time in epoch milliseconds. Panics without [`Spec::uses_time`](super::Spec::uses_time).
    #[inline]
    pub fn times(&self) -> &'a [i64] {
        self.batch.lineage.times.as_ref().expect("tuples have times only after `spec.uses_time()`")
    }
}

/// A field's name or position.
pub trait FieldRef: Copy + fmt::Display {
    /// Its position, if there is such a field.
    fn position_in(self, fields: &Fields) -> Option<usize>;
}

impl FieldRef for usize {
    #[inline(always)]
    fn position_in(self, fields: &Fields) -> Option<usize> {
        (self < fields.len()).then_some(self)
    }
}

impl FieldRef for &str {
    #[inline(always)]
    fn position_in(self, fields: &Fields) -> Option<usize> {
        fields.position(self)
    }
}

/// A view of one tuple.
#[derive(Clone, Copy)]
pub struct Tuple<'a> {
    input: &'a Input<'a>,
    index: usize,
}

impl<'a> Tuple<'a> {
    /// A field as `&str`, `i64`, `Option<f64>`, [`Value`] and so on. If it is missing or of another type, the
    /// error rejects the tuple.
    #[inline(always)]
    pub fn get<T: FromValue<'a>>(self, field: impl FieldRef) -> Result<T> {
        let position = field.position_in(self.fields());
        position
            .and_then(|position| T::from_value(self.row().get(position)))
            .ok_or_else(|| self.unreadable(&field, position, type_name::<T>()))
    }

    #[cold]
    fn unreadable(self, field: &dyn fmt::Display, position: Option<usize>, wanted: &str) -> Error {
        Error::reject(match position {
            Some(at) => {
                format!("field `{field}` is {}, which is no `{wanted}`", self.row().get(at).describe())
            }
            None => format!("there is no field `{field}`, only {}", list_of(self.fields().names())),
        })
    }

    /// The values.
    #[inline(always)]
    pub fn row(self) -> Row<'a> {
        self.input.batch.row(self.index)
    }

    /// The tuple's place in its [`Input`].
    #[inline]
    pub fn index(self) -> usize {
        self.index
    }

    /// The names and types of the values.
    #[inline]
    pub fn fields(self) -> &'a Fields {
        &self.input.source.fields
    }

    /// The component and stream that it came from.
    pub fn source(self) -> &'a Source {
        self.input.source
    }

    /// The task that emitted it.
    pub fn source_task(self) -> TaskId {
        self.input.task
    }

    /// The fields that it was grouped by. See [`Input::keys`].
    #[inline]
    pub fn key(self) -> KeyRef<'a> {
        self.input.keys().get(self.index)
    }

    /// Its event time. See [`Input::times`].
    #[inline]
    pub fn time(self) -> i64 {
        self.input.times()[self.index]
    }

    /// A map from field names to values.
    pub fn to_map(self) -> Value {
        self.row().to_map(self.fields())
    }

    pub(super) fn batch(self) -> &'a Batch {
        self.input.batch
    }
}

impl<'a> From<Tuple<'a>> for KeyRef<'a> {
    #[inline]
    fn from(tuple: Tuple<'a>) -> Self {
        tuple.key()
    }
}

impl Values for Tuple<'_> {
    #[inline(always)]
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        self.row().each(take);
    }
}

impl fmt::Debug for Tuple<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.to_map(), f)
    }
}
