//! The seam between the engine, which evaluates `event_time`, and the SQL built-ins, which are optional.

use crate::tuple::{Batch, Column, Fields, Type};

/// An expression's value for each tuple of a batch.
#[derive(Debug)]
pub struct Evaluated {
    /// Null where the expression failed.
    pub values: Column,
    /// The rows for which it failed, ascending, each with the cause.
    pub failures: Vec<(usize, String)>,
}

/// An expression that has been checked against a stream's fields.
pub trait Expression: Send {
    /// The type of its values.
    fn ty(&self) -> Type;

    /// Evaluates it for every tuple. One that fails does not affect the others.
    fn evaluate(&mut self, batch: &Batch) -> Evaluated;
}

/// Checks an expression's text. A mistake is given as its cause and, if there is one, a suggestion.
pub type ExpressionCompiler = fn(&str, &Fields) -> Result<Box<dyn Expression>, (String, Option<String>)>;
