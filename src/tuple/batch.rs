//! Tuples of one stream, as columns.

use arrow_array::{Array, UInt32Array};

use super::{Column, Fields, Lineage, Value, ValueRef, Values};

/// Tuples of one stream. Cheap to clone and to slice.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    columns: Vec<Column>,
    len: usize,
    /// What the engine knows about each tuple besides its values.
    pub lineage: Lineage,
}

impl Batch {
    /// Panics unless every column has `len` rows.
    pub fn new(columns: Vec<Column>, len: usize) -> Self {
        assert!(columns.iter().all(|column| column.len() == len), "a batch's columns differ in length");
        Self { columns, len, lineage: Lineage::default() }
    }

    /// The number of tuples.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no tuples.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// One column for each field.
    #[inline]
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// A view of one tuple.
    #[inline]
    pub fn row(&self, index: usize) -> Row<'_> {
        Row { columns: &self.columns, index }
    }

    /// Views of all tuples.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.len).map(|index| self.row(index))
    }

    /// The bytes that these tuples take.
    pub fn size(&self) -> usize {
        self.columns.iter().map(Column::size).sum::<usize>() + self.lineage.size_per_row() * self.len
    }

    /// A range of tuples, without copying.
    pub fn slice(&self, start: usize, len: usize) -> Self {
        if len == self.len {
            return self.clone();
        }
        let columns = self.columns.iter().map(|column| column.slice(start, len)).collect();
        Self { columns, len, lineage: self.lineage.slice(start, len) }
    }

    /// The given tuples, copied.
    pub fn take(&self, rows: &[u32]) -> Self {
        let indices = UInt32Array::from(rows.to_vec());
        let columns = self.columns.iter().map(|column| column.take(&indices)).collect();
        Self { columns, len: rows.len(), lineage: self.lineage.take(rows, 0) }
    }

    /// Whether [`Batch::concat`] can join the two.
    pub fn is_like(&self, other: &Self) -> bool {
        self.columns.iter().map(Column::ty).eq(other.columns.iter().map(Column::ty))
            && self.lineage.is_like(&other.lineage)
    }

    /// Joins batches end to end. Panics unless they are all alike.
    pub fn concat(batches: &[Self]) -> Self {
        let [first, rest @ ..] = batches else { return Self::default() };
        if rest.is_empty() {
            return first.clone();
        }
        let join = |(at, column)| Column::concat(column, rest.iter().map(|batch| &batch.columns[at]));
        Self {
            columns: first.columns.iter().enumerate().map(join).collect(),
            len: batches.iter().map(Self::len).sum(),
            lineage: Lineage::concat(batches.iter().map(|batch| &batch.lineage)),
        }
    }
}

/// One tuple's values, read in place.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    columns: &'a [Column],
    index: usize,
}

impl<'a> Row<'a> {
    /// The value of the field at `position`. Panics if there is none.
    #[inline(always)]
    pub fn get(self, position: usize) -> ValueRef<'a> {
        self.columns[position].get(self.index)
    }

    /// All values, in order.
    pub fn values(self) -> impl ExactSizeIterator<Item = ValueRef<'a>> {
        self.columns.iter().map(move |column| column.get(self.index))
    }

    /// A map from the names of `fields` to the values.
    pub fn to_map(self, fields: &Fields) -> Value {
        Value::Map(fields.names().map(str::to_owned).zip(self.values().map(ValueRef::to_value)).collect())
    }
}

impl Values for Row<'_> {
    #[inline(always)]
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        for column in self.columns {
            // Each usual type has a call of its own, so that the value stays in registers.
            match column {
                Column::String(array) if array.is_valid(self.index) => {
                    take(ValueRef::String(array.value(self.index)))
                }
                Column::Int(array) if array.is_valid(self.index) => {
                    take(ValueRef::Int(array.value(self.index)))
                }
                _ => take(column.get(self.index)),
            }
        }
    }
}
