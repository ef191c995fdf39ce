//! The columns that a decoder fills. A row counts once it is complete, and is taken back otherwise.

use super::Notation;
use super::time::Recent;
use crate::tuple::{Batch, ColumnBuilder, Fields, Type, ValueRef};

#[derive(Debug)]
pub struct Columns {
    pub fields: Fields,
    pub notation: Notation,
    builders: Vec<ColumnBuilder>,
    times: Vec<Recent>,
    rows: usize,
}

impl Columns {
    pub fn new(fields: Fields, notation: Notation) -> Self {
        let builders = fields.iter().map(|field| ColumnBuilder::new(field.ty)).collect();
        let times = fields.iter().map(|_| Recent::default()).collect();
        Self { fields, notation, builders, times, rows: 0 }
    }

    /// Gives the field at `slot` the value that `text` spells.
    #[inline(always)]
    pub fn push_text(&mut self, slot: usize, text: &str) -> Result<(), String> {
        let ty = self.fields[slot].ty;
        if matches!(ty, Type::Date | Type::Timestamp)
            && let Some(time) = self.times[slot].parse(text.trim(), ty, self.notation.date_order)
        {
            return self.push(slot, time);
        }
        let pushed = self.notation.push(text, ty, &mut self.builders[slot]);
        pushed.map_err(|cause| self.blame(slot, &cause))
    }

    /// As `push_text`, for a number whose format fixes its notation.
    #[inline(always)]
    pub fn push_number(&mut self, slot: usize, text: &str) -> Result<(), String> {
        let pushed = Notation::PLAIN.push(text, self.fields[slot].ty, &mut self.builders[slot]);
        pushed.map_err(|cause| self.blame(slot, &cause))
    }

    #[inline(always)]
    pub fn push(&mut self, slot: usize, value: ValueRef<'_>) -> Result<(), String> {
        self.builders[slot].push(value).map_err(|mismatch| self.blame(slot, &mismatch.to_string()))
    }

    #[cold]
    fn blame(&self, slot: usize, cause: &str) -> String {
        format!("field `{}`: {cause}", self.fields[slot].name)
    }

    #[inline(always)]
    pub fn end_row(&mut self) {
        self.rows += 1;
    }

    pub fn take_back_row(&mut self) {
        self.builders.iter_mut().for_each(|builder| builder.truncate(self.rows));
    }

    pub fn finish(&mut self) -> Batch {
        Batch::new(
            self.builders.iter_mut().map(ColumnBuilder::finish).collect(),
            std::mem::take(&mut self.rows),
        )
    }
}
