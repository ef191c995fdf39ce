//! Checks a spout's `event_time`.

use super::EventTime;
use crate::component::{Evaluated, Expression, Problem, Registry};
use crate::tuple::{Batch, Fields, Type};

/// A plain field, which needs no SQL.
struct FieldAt(usize, Type);

impl Expression for FieldAt {
    fn ty(&self) -> Type {
        self.1
    }

    fn evaluate(&mut self, batch: &Batch) -> Evaluated {
        Evaluated { values: batch.columns()[self.0].clone(), failures: Vec::new() }
    }
}

pub fn compile(
    registry: &Registry,
    declared: &EventTime,
    fields: &Fields,
) -> Result<Box<dyn Expression>, Problem> {
    let text = declared.expression.trim();
    let expression = match (fields.position(text), registry.expression_compiler()) {
        (Some(position), _) => Box::new(FieldAt(position, fields[position].ty)),
        (None, Some(compile)) => compile(text, fields)
            .map_err(|(cause, help)| Problem { help, ..Problem::new("event_time", cause) })?,
        (None, None) => {
            let mut problem = Problem::new(
                "event_time",
                format!("`{text}` is no field, and expressions need the `sql` feature"),
            );
            problem.suggest(text, fields.names());
            return Err(problem);
        }
    };
    if matches!(expression.ty(), Type::Timestamp | Type::Date | Type::Int | Type::Float | Type::Any) {
        return Ok(expression);
    }
    let mut problem = Problem::new("event_time", format!("this gives a {}, not a time", expression.ty()));
    problem.help("declare the field as `NAME:timestamp` or `NAME:int` (epoch milliseconds), or use `to_timestamp(NAME, FORMAT)`");
    Err(problem)
}
