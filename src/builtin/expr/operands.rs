//! Finds what an expression reads: fields, and functions on nested values. Every name is checked here.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{
    AccessExpr, DataType, Function, Ident, Subscript, Value, VisitMut, VisitorMut,
};

use super::nested::{self, NestedFunction};
use super::syntax::{Tree, arguments, quoted};
use super::{Expr, Failures, Mistake, calls, functions};
use crate::component::{Evaluated, Expression, closest, list_of};
use crate::tuple::{Batch, ColumnBuilder, Fields, ToValue, Type, ValueRef};

/// A column that a formula reads.
pub struct Operand {
    pub name: String,
    pub ty: Type,
    source: Source,
}

enum Source {
    Field(usize),
    Call(&'static NestedFunction, Vec<Expr>),
}

impl Operand {
    pub fn field(fields: &Fields, position: usize) -> Self {
        Self { name: fields[position].name.clone(), ty: fields[position].ty, source: Source::Field(position) }
    }

    pub fn evaluate(&mut self, batch: &Batch) -> Evaluated {
        let (function, arguments) = match &mut self.source {
            Source::Field(at) => {
                return Evaluated { values: batch.columns()[*at].clone(), failures: Vec::new() };
            }
            Source::Call(function, arguments) => (function, arguments),
        };
        let mut failures = Failures::default();
        let columns: Vec<_> = arguments.iter_mut().map(|it| failures.note(it.evaluate(batch))).collect();
        let (mut results, mut values) = (ColumnBuilder::new(self.ty), Vec::new());
        for row in 0..batch.len() {
            values.clear();
            values.extend(columns.iter().map(|column| column.get(row)));
            let result = (function.apply)(&values).map_err(|cause| failures.add(row, cause));
            let pushed = match result {
                Ok(value) if !failures.contains(row) => value.visit(|value| results.push(value)),
                _ => results.push(ValueRef::Null),
            };
            pushed.expect("a function's values are of its type");
        }
        Evaluated { values: results.finish(), failures: failures.0.into_iter().collect() }
    }
}

/// Replaces each operand in `tree` with its name.
pub fn extract(tree: &mut Tree, fields: &Fields) -> Result<Vec<Operand>, Vec<Mistake>> {
    let mut finder = Finder { fields, operands: Vec::new(), mistakes: Vec::new() };
    _ = tree.visit(&mut finder);
    if finder.mistakes.is_empty() { Ok(finder.operands) } else { Err(finder.mistakes) }
}

struct Finder<'a> {
    fields: &'a Fields,
    operands: Vec<Operand>,
    mistakes: Vec<Mistake>,
}

impl VisitorMut for Finder<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, tree: &mut Tree) -> ControlFlow<()> {
        match self.operand(tree) {
            Ok(None) => respell(tree),
            Ok(Some(operand)) => {
                *tree = quoted(&operand.name);
                if self.operands.iter().all(|known| known.name != operand.name) {
                    self.operands.push(operand);
                }
            }
            Err(mistakes) => {
                *tree = Tree::value(Value::Null);
                self.mistakes.extend(mistakes);
            }
        }
        ControlFlow::Continue(())
    }
}

impl Finder<'_> {
    fn operand(&self, tree: &Tree) -> Result<Option<Operand>, Vec<Mistake>> {
        let (function, arguments) = match tree {
            Tree::Identifier(name) => return Ok(Some(self.field(name)?)),
            Tree::CompoundIdentifier(path) => {
                // A CSV header may well hold a dot.
                if let Ok(field) = self.field(&Ident::new(tree.to_string())) {
                    return Ok(Some(field));
                }
                let root = Tree::Identifier(path[0].clone());
                (&nested::GET, [root].into_iter().chain(path[1..].iter().map(key)).collect())
            }
            Tree::CompoundFieldAccess { root, access_chain } => {
                let steps = access_chain.iter().map(step);
                (&nested::GET, [Ok((**root).clone())].into_iter().chain(steps).collect::<Result<_, _>>()?)
            }
            Tree::Array(list) => (&nested::LIST, list.elem.clone()),
            Tree::Dictionary(entries) => {
                (&nested::MAP, entries.iter().flat_map(|it| [key(&it.key), (*it.value).clone()]).collect())
            }
            Tree::Map(map) => {
                let entries = map.entries.iter().flat_map(|it| [(*it.key).clone(), (*it.value).clone()]);
                (&nested::MAP, entries.collect())
            }
            Tree::Function(call) => match nested_call(call)? {
                Some(found) => found,
                None => return Ok(None),
            },
            Tree::Subquery(_) | Tree::Exists { .. } | Tree::InSubquery { .. } => {
                return Err(Mistake::new("an expression cannot hold a query")
                    .help("use a `join` bolt")
                    .into());
            }
            _ => return Ok(None),
        };
        self.call(tree.to_string(), function, arguments).map(Some)
    }

    fn field(&self, name: &Ident) -> Result<Operand, Mistake> {
        let (is_quoted, name) = (name.quote_style.is_some(), &name.value);
        if let Some(at) = self.fields.position(name) {
            return Ok(Operand::field(self.fields, at));
        }
        let names = self.fields.names();
        let mistake =
            Mistake::new(format!("unknown field `{name}`: the input has {}", list_of(names.clone())));
        Err(mistake.help(match closest(name, names) {
            Some(field) if field.chars().all(|it| it.is_alphanumeric() || it == '_') => {
                format!("did you mean `{field}`?")
            }
            Some(field) => format!("did you mean `\"{field}\"`?"),
            None if is_quoted => format!("double quotes name a field; for text, write '{name}'"),
            None => format!("use one of those or, for text, write '{name}'"),
        }))
    }

    fn call(
        &self,
        name: String,
        function: &'static NestedFunction,
        arguments: Vec<Tree>,
    ) -> Result<Operand, Vec<Mistake>> {
        let (mut checked, mut mistakes) = (Vec::new(), Vec::new());
        for argument in arguments {
            match Expr::from_tree(argument, self.fields) {
                Ok(expr) => checked.push(expr),
                Err(more) => mistakes.extend(more),
            }
        }
        if !mistakes.is_empty() {
            return Err(mistakes);
        }
        if function.reads_nested && checked[0].ty != Type::Any {
            let cause = format!("`{name}` looks into a value of type {}, not a list or a map", checked[0].ty);
            return Err(Mistake::new(cause).help("if it is JSON text, pass it through `parse_json`").into());
        }
        Ok(Operand { name, ty: function.ty, source: Source::Call(function, checked) })
    }
}

/// `None` for an ordinary function.
fn nested_call(call: &Function) -> Result<Option<(&'static NestedFunction, Vec<Tree>)>, Mistake> {
    let name = call.name.to_string().to_lowercase();
    if calls::find(&name).is_some() {
        return Err(Mistake::new(format!("`{name}` is an aggregate, and this is computed from one tuple"))
            .help("aggregates go in the `compute` of an `aggregate` bolt, and not inside each other"));
    }
    let nested = nested::FUNCTIONS.iter().find(|function| function.names.contains(&name.as_str()));
    if nested.is_none() && functions::find(&name).is_none() {
        let nested_names = nested::FUNCTIONS.iter().flat_map(|function| function.names).copied();
        let help = match closest(
            &name,
            functions::names().chain(nested_names).chain(calls::AGGREGATES.map(|it| it.0)),
        ) {
            Some(known) => format!("did you mean `{known}`?"),
            None => "docs/expressions.md lists the functions".to_owned(),
        };
        return Err(Mistake::new(format!("unknown function `{name}`")).help(help));
    }
    if call.filter.is_some() || call.over.is_some() || !call.within_group.is_empty() {
        return Err(
            Mistake::new(format!("`{name}` is no aggregate")).help("remove what follows its arguments")
        );
    }
    let Some(&function) = nested else { return Ok(None) };
    match arguments(call).filter(|arguments| (function.takes)(arguments.len())) {
        Some(arguments) => Ok(Some((function, arguments))),
        None => Err(Mistake::new(format!("`{call}` has the wrong number of arguments"))
            .help(format!("write `{name}({})`", function.usage))),
    }
}

fn key(name: &Ident) -> Tree {
    Tree::value(Value::SingleQuotedString(name.value.clone()))
}

fn step(access: &AccessExpr) -> Result<Tree, Mistake> {
    match access {
        AccessExpr::Dot(Tree::Identifier(name)) => Ok(key(name)),
        AccessExpr::Subscript(Subscript::Index { index }) => Ok(index.clone()),
        _ => Err(Mistake::new(format!("`{access}` is no step into a list or a map"))
            .help("write `.name`, `['name']` or `[1]`")),
    }
}

/// Gives the planner its own name for the field type `bytes`.
fn respell(tree: &mut Tree) {
    if let Tree::Cast { data_type: ty @ DataType::Bytes(_), .. } = tree {
        *ty = DataType::Bytea;
    }
}
