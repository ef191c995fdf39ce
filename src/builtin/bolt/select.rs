//! `select`: computes new fields from each tuple.

use arrow_array::UInt32Array;
use serde::Deserialize;

use crate::builtin::expr::{Expr, Failures, Syntax, report};
use crate::component::{Bolt, DEFAULT_STREAM, Expression, Input, Output, Parallelism, Result, Spec};
use crate::tuple::{Field, Fields};

#[derive(Deserialize)]
pub struct Config {
    fields: Vec<String>,
}

pub struct Select(Vec<Expr>);

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Select> {
    let input = spec.input_fields()?;
    if config.fields.is_empty() {
        spec.problem("fields", "there is nothing to select").help("list expressions, or `*` for all fields");
    }
    let items = config.fields.iter().enumerate().map(|(at, text)| {
        let item = Syntax::parse_named(text, input).map_err(Vec::from);
        let item = item.and_then(|(syntax, name)| Ok((name, Expr::new(&syntax, input)?)));
        if text.trim() == "*" { Some(None) } else { report(spec, &format!("fields.{at}"), item).map(Some) }
    });
    // Collected twice, so that every mistake is reported.
    let items = items.collect::<Vec<_>>().into_iter().collect::<Option<Vec<_>>>()?;
    let (names, exprs): (Vec<_>, Vec<_>) = expand_star(items, input).into_iter().unzip();
    let fields = names.into_iter().zip(&exprs).map(|(name, expr)| Field::new(name, expr.ty()));
    spec.typed_stream(DEFAULT_STREAM, fields.collect()).parallelism(Parallelism::Auto);
    Some(Select(exprs))
}

/// Puts the input's fields in place of `*`, which is `None`. An item with the name of one of them replaces it.
fn expand_star(mut items: Vec<Option<(String, Expr)>>, input: &Fields) -> Vec<(String, Expr)> {
    let Some(star) = items.iter().position(Option::is_none) else {
        return items.into_iter().flatten().collect();
    };
    let expanded = input.iter().enumerate().map(|(at, field)| {
        let replacement = items.iter_mut().find_map(|item| item.take_if(|(name, _)| *name == field.name));
        replacement.or_else(|| Some((field.name.clone(), Expr::field(input, at))))
    });
    let expanded: Vec<_> = expanded.collect();
    items.splice(star..star, expanded);
    items.into_iter().flatten().collect()
}

impl Bolt for Select {
    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        let (batch, mut failures) = (input.batch(), Failures::default());
        let columns: Vec<_> = self.0.iter_mut().map(|expr| failures.note(expr.evaluate(batch))).collect();
        failures.reject(input, out);
        match failures.survivors(batch.len()) {
            None => out.with().map(batch, columns),
            Some(rows) => {
                let indices = UInt32Array::from(rows.clone());
                out.with().flat_map(columns.iter().map(|column| column.take(&indices)).collect(), rows);
            }
        }
        Ok(())
    }
}
