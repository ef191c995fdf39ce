//! Values, schemas and batches.
//!
//! Users see tuples and the engine moves batches: one stream's tuples as typed columns in Arrow's
//! buffer layout. A field declared `any` takes whichever column type fits a batch's values, so
//! dynamic typing costs nothing until one batch really mixes types.

mod batch;
mod builder;
mod cell;
mod column;
mod convert;
mod field;
mod key;
mod lineage;
mod record;
mod scalar;
#[cfg(test)]
mod tests;
mod value;
mod value_serde;
mod wire;

pub use batch::{Batch, Row};
pub use builder::{BatchBuilder, ColumnBuilder, EmitError, Mismatch};
pub use column::Column;
pub use convert::{FromValue, Serde, ToValue, Values};
pub use field::{Field, Fields, Type};
pub use key::{KEY_GROUPS, Key, KeyRef, Keys, groups_of_task, task_of_group};
pub use lineage::{Ancestry, Lineage, NO_ROW, Origin, Origins, Root, Roots};
pub use record::Record;
pub use scalar::{Date, Decimal, Timestamp};
pub use value::{Value, ValueRef};
pub use wire::{WireBuffer, WireError};
