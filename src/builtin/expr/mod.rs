//! SQL expressions over a stream's fields, evaluated a batch at a time by DataFusion's kernels.
//!
//! An expression is a formula over *operands*: fields, and the functions on lists and maps that SQL's types
//! cannot describe. An operand of type `any` gets its type from the values at hand, and the formula is planned
//! once for each combination of types that occurs.
//!
//! A row's value, or its failure, never depends on the other rows of its batch.

mod arrays;
mod calls;
mod formula;
mod functions;
mod kernels;
mod nested;
mod operands;
mod syntax;
mod typing;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use arrow_array::{Array, UInt32Array};
use arrow_buffer::BooleanBuffer;

pub use self::calls::{Aggregate, Call};
use self::formula::{Formula, Shape};
use self::operands::Operand;
pub use self::syntax::Syntax;
use crate::component::{Evaluated, Expression, Input, Output, Spec};
use crate::tuple::{Batch, Column, ColumnBuilder, Fields, Type, ValueRef};

/// What is wrong with an expression, and perhaps what to do about it.
#[derive(Clone, Debug)]
pub struct Mistake {
    cause: String,
    help: Option<String>,
}

impl Mistake {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), help: None }
    }

    pub fn help(self, help: impl fmt::Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }
}

/// Reports the mistakes of `result` as problems at the setting `key`.
pub fn report<T>(spec: &mut Spec<'_>, key: &str, result: Result<T, Vec<Mistake>>) -> Option<T> {
    let report = |Mistake { cause, help }| spec.problem(key, cause).help = help;
    result.map_err(|mistakes| mistakes.into_iter().for_each(report)).ok()
}

impl From<Mistake> for Vec<Mistake> {
    fn from(mistake: Mistake) -> Self {
        vec![mistake]
    }
}

/// Compiles `event_time`.
pub fn compile(text: &str, fields: &Fields) -> Result<Box<dyn Expression>, (String, Option<String>)> {
    match Expr::parse(text, fields) {
        Ok(expr) => Ok(Box::new(expr)),
        Err(mistakes) => Err((mistakes[0].cause.clone(), mistakes[0].help.clone())),
    }
}

/// An expression that has been checked against a stream's fields.
pub struct Expr {
    operands: Vec<Operand>,
    /// `None` if the expression is just its one operand.
    formula: Option<Formula>,
    ty: Type,
}

impl Expr {
    /// Parses and checks an expression. See [`report`] for the mistakes.
    pub fn parse(text: &str, fields: &Fields) -> Result<Self, Vec<Mistake>> {
        Self::new(&Syntax::parse(text, fields)?, fields)
    }

    /// Checks an expression that is already parsed.
    pub fn new(syntax: &Syntax, fields: &Fields) -> Result<Self, Vec<Mistake>> {
        syntax::with_deep_stack(|| Self::from_tree(syntax.tree().clone(), fields))
    }

    /// The field at `position`, as it is.
    pub fn field(fields: &Fields, position: usize) -> Self {
        Self { operands: vec![Operand::field(fields, position)], formula: None, ty: fields[position].ty }
    }

    fn from_tree(mut tree: syntax::Tree, fields: &Fields) -> Result<Self, Vec<Mistake>> {
        let operands = operands::extract(&mut tree, fields)?;
        if let (syntax::Tree::Identifier(_), [only]) = (&tree, &operands[..]) {
            return Ok(Self { ty: only.ty, operands, formula: None });
        }
        let formula = Formula::new(tree, &operands)?;
        Ok(Self { ty: formula.ty(), operands, formula: Some(formula) })
    }

    /// Evaluates rows whose operands differ in type, those of one shape at a time.
    fn evaluate_mixed(
        formula: &mut Formula,
        declared: &[Operand],
        operands: &[Evaluated],
        len: usize,
    ) -> Evaluated {
        let mut rows_by_shape = hashbrown::HashMap::<Shape, Vec<u32>>::new();
        let mut shape = Shape::new();
        for row in 0..len {
            shape.clear();
            shape.extend(operands.iter().zip(declared).map(|(operand, declared)| {
                failure(operand, row)
                    .is_none()
                    .then(|| arrays::type_of_value(declared.ty, operand.values.get(row)))
            }));
            match rows_by_shape.get_mut(&shape) {
                Some(rows) => rows.push(row as u32),
                None => _ = rows_by_shape.insert(shape.clone(), vec![row as u32]),
            }
        }
        let (mut parts, mut places, mut failures) = (Vec::new(), vec![(0, 0); len], Vec::new());
        for (shape, rows) in rows_by_shape {
            let rows = UInt32Array::from(rows);
            let arrays = operands
                .iter()
                .zip(declared)
                .map(|(it, declared)| arrays::uniform(declared.ty, &it.values.take(&rows)));
            let part = formula.evaluate(&shape, arrays.collect(), rows.len());
            for (at, &row) in rows.values().iter().enumerate() {
                places[row as usize] = (parts.len(), at);
            }
            failures.extend(part.failures.into_iter().map(|(at, cause)| {
                let row = rows.value(at) as usize;
                (row, operands.iter().find_map(|it| failure(it, row)).map_or(cause, str::to_owned))
            }));
            parts.push(part.values);
        }
        failures.sort();
        let values = places.into_iter().map(|(part, at)| parts[part].get(at));
        Evaluated { values: column_of(formula.ty(), values), failures }
    }
}

impl Expression for Expr {
    fn ty(&self) -> Type {
        self.ty
    }

    fn evaluate(&mut self, batch: &Batch) -> Evaluated {
        let Some(formula) = &mut self.formula else { return self.operands[0].evaluate(batch) };
        let operands: Vec<_> = self.operands.iter_mut().map(|operand| operand.evaluate(batch)).collect();
        let typed = || operands.iter().zip(self.operands.iter().map(|operand| operand.ty));
        if typed().any(|(it, ty)| arrays::is_mixed(ty, &it.values) || !it.failures.is_empty()) {
            return Self::evaluate_mixed(formula, &self.operands, &operands, batch.len());
        }
        let arrays: Vec<_> = typed().map(|(operand, ty)| arrays::uniform(ty, &operand.values)).collect();
        let shape = arrays.iter().map(|array| Some(array.data_type().clone())).collect();
        formula.evaluate(&shape, arrays, batch.len())
    }
}

fn failure(evaluated: &Evaluated, row: usize) -> Option<&str> {
    let at = evaluated.failures.binary_search_by_key(&row, |(row, _)| *row).ok()?;
    Some(&evaluated.failures[at].1)
}

fn column_of<'a>(ty: Type, values: impl Iterator<Item = ValueRef<'a>>) -> Column {
    let mut column = ColumnBuilder::new(ty);
    values.for_each(|value| column.push(value).expect("an expression's values are of its type"));
    column.finish()
}

/// The rows of a batch on which some expression has failed, each with the first cause.
#[derive(Debug, Default)]
pub struct Failures(BTreeMap<usize, String>);

impl Failures {
    /// Notes an expression's failures, and gives its values.
    pub fn note(&mut self, evaluated: Evaluated) -> Column {
        evaluated.failures.into_iter().for_each(|(row, cause)| self.add(row, cause));
        evaluated.values
    }

    pub fn add(&mut self, row: usize, cause: String) {
        self.0.entry(row).or_insert(cause);
    }

    pub fn cause(&self, row: usize) -> Option<&str> {
        self.0.get(&row).map(String::as_str)
    }

    #[inline]
    pub fn contains(&self, row: usize) -> bool {
        self.0.contains_key(&row)
    }

    /// The other rows of a batch of `len`; `None` if that is all of them.
    pub fn survivors(&self, len: usize) -> Option<Vec<u32>> {
        let rows = (0..len).filter(|&row| !self.contains(row)).map(|row| row as u32);
        (!self.0.is_empty()).then(|| rows.collect())
    }

    /// Puts the failed rows on the `errors` stream.
    pub fn reject(&self, input: &Input<'_>, out: &mut Output<'_>) {
        self.0.iter().for_each(|(&row, cause)| out.reject(input.tuple(row), cause));
    }
}

/// An expression that is true or false. Null counts as false.
pub struct Condition {
    expr: Expr,
    text: String,
}

impl Condition {
    /// Parses and checks a condition. See [`report`] for the mistakes.
    pub fn parse(text: &str, fields: &Fields) -> Result<Self, Vec<Mistake>> {
        Self::new(&Syntax::parse(text, fields)?, fields)
    }

    /// Checks a condition that is already parsed.
    pub fn new(syntax: &Syntax, fields: &Fields) -> Result<Self, Vec<Mistake>> {
        let (expr, text) = (Expr::new(syntax, fields)?, syntax.text().to_owned());
        match expr.ty {
            Type::Bool | Type::Any => Ok(Self { expr, text }),
            ty => {
                Err(Mistake::new(format!("`{text}` is of type {ty}, and a condition must be true or false"))
                    .help(format!("compare it with something, as in `{text} IS NOT NULL`"))
                    .into())
            }
        }
    }

    /// The rows for which it holds. It does not hold where it fails.
    pub fn test(&mut self, batch: &Batch, failed: &mut impl FnMut(usize, String)) -> BooleanBuffer {
        let Evaluated { values, failures } = self.expr.evaluate(batch);
        failures.into_iter().for_each(|(row, cause)| failed(row, cause));
        if let Column::Bool(flags) = &values {
            return flags.nulls().map_or_else(|| flags.values().clone(), |it| flags.values() & it.inner());
        }
        BooleanBuffer::collect_bool(batch.len(), |row| match values.get(row) {
            ValueRef::Bool(flag) => flag,
            ValueRef::Null => false,
            other => {
                failed(row, format!("`{}` is {}, not true or false", self.text, other.describe()));
                false
            }
        })
    }
}
