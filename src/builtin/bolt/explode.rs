//! The `explode` bolt: one tuple for each element of a list. Null is taken as an empty list.

use serde::Deserialize;

use super::pieces::{PieceKeys, Pieces, named};
use crate::component::{Bolt, Input, Output, Result, Spec};
use crate::tuple::{ColumnBuilder, Field, ToValue, Type, Value};

#[derive(Deserialize)]
pub struct Config {
    #[serde(rename = "..")]
    keys: PieceKeys,
    into: Option<String>,
}

pub struct Explode(Pieces);

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Explode> {
    let into = named(config.into.as_ref(), Type::Any, spec);
    let made = |field: &Field| vec![into.unwrap_or_else(|| Field::new(&field.name, Type::Any))];
    config.keys.declare(&[], made, spec).map(Explode)
}

impl Bolt for Explode {
    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        let (mut elements, mut anchors) = (ColumnBuilder::new(Type::Any), Vec::new());
        for (row, value) in self.0.column(input).values().enumerate() {
            match value.to_value() {
                Value::Null => {}
                Value::List(items) => {
                    items.iter().try_for_each(|item| item.visit(|item| elements.push(item)))?;
                    anchors.resize(anchors.len() + items.len(), row as u32);
                }
                _ => out.reject(input.tuple(row), self.0.misfit(value, "a list")),
            }
        }
        self.0.emit(input, &[elements.finish()], anchors, out);
        Ok(())
    }
}
