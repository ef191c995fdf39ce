//! `aggregate`: counts, sums and other totals for each key, over a whole stream or in windows.
//!
//! Tuples are never kept. `inputs` evaluates the aggregates' arguments, each key folds them into its
//! accumulators, and `results` reads those. A result depends neither on the order of the tuples nor on how they
//! were shared among tasks.

mod accumulator;
mod combiner;
mod groups;
mod inputs;
mod measure;
mod results;
mod running;
mod sketch;
mod sum;
#[cfg(test)]
mod tests;
mod windowed;

use serde::Deserialize;

use self::combiner::Combiner;
use self::inputs::Inputs;
use self::measure::Measure;
use self::results::Results;
use self::running::{Emit, Running};
use self::windowed::PerWindow;
use crate::builtin::expr::{Call, Expr, Mistake, Syntax, report};
use crate::component::{DEFAULT_STREAM, Expression, Instance, Parallelism, Spec, Stage, Window, Windows};
use crate::tuple::{Field, Fields, Type};

/// Rises when the stored form of an accumulator changes.
const STATE_VERSION: u32 = 1;

#[derive(Deserialize)]
pub struct Config {
    #[serde(default)]
    by: Vec<String>,
    compute: Vec<String>,
    window: Option<Window>,
    emit: Option<Emit>,
}

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Instance> {
    let input = spec.input_fields()?;
    if config.window.is_some() && config.emit.is_some_and(|emit| emit != Emit::Final) {
        spec.problem("emit", "a window is emitted once, when it closes")
            .help("remove `emit`, or else `window`");
    }
    if config.compute.is_empty() && config.by.is_empty() {
        spec.problem("compute", "there is nothing to compute").help("write `compute = [\"count(*) AS n\"]`");
    }
    let by = spec.positions("by", input, &config.by);
    let bounds = config.window.iter().flat_map(|_| ["window_start", "window_end"]);
    let key = config.by.iter().filter_map(|name| Some(input[input.position(name)?].clone()));
    let group: Vec<_> = bounds.map(|name| Field::new(name, Type::Timestamp)).chain(key).collect();
    let (inputs, results) = compute(&config.compute, input, &group, spec)?;
    let by = by?;

    let key_fields: Fields = by.iter().map(|&at| input[at].clone()).collect();
    let shape = format!("v{STATE_VERSION}: {} by {key_fields}", inputs.describe());
    spec.key(by.clone()).parallelism(if by.is_empty() { Parallelism::One } else { Parallelism::Auto });
    if spec.stage() == Stage::Combine {
        let combiner = Combiner::new(by, inputs);
        spec.typed_stream(DEFAULT_STREAM, combiner.fields(input));
        return Some(Instance::Bolt(Box::new(combiner)));
    }
    spec.typed_stream(DEFAULT_STREAM, results.fields.clone());
    if let Some(window) = config.window {
        let windows = Windows::new(window);
        windows.declare(spec);
        spec.state_shape(format!("{shape} in {window}"));
        return Some(Instance::Bolt(Box::new(PerWindow { inputs, results, windows })));
    }
    let is_bounded = spec.inputs().iter().all(|input| input.is_bounded);
    let emit = config.emit.unwrap_or(if is_bounded { Emit::Final } else { Emit::Updates });
    if emit != Emit::Final {
        spec.emits_updates();
    }
    if emit != Emit::Each {
        spec.allow_combiner();
    }
    let merges = spec.state_shape(shape).stage() == Stage::Merge;
    Some(Instance::Bolt(Box::new(Running::new(inputs, results, emit, by.len(), merges))))
}

/// Checks the items of `compute`. Outside their aggregates, they can use the fields of the `group`.
fn compute(
    items: &[String],
    input: &Fields,
    group: &[Field],
    spec: &mut Spec<'_>,
) -> Option<(Inputs, Results)> {
    let updates = spec.inputs().iter().find(|input| input.is_updates).map(|input| input.component.as_str());
    let mut planner =
        Planner { input, group, updates, inputs: Inputs::default(), measures: Vec::new(), are_bare: true };
    let checked =
        items.iter().enumerate().map(|(at, text)| report(spec, &format!("compute.{at}"), planner.item(text)));
    // Collected twice, so that every mistake is reported.
    let checked = checked.collect::<Vec<_>>().into_iter().collect::<Option<Vec<_>>>()?;
    let computed = checked.iter().map(|(name, formula)| Field::new(name, formula.ty()));
    let (fields, measured) = (group.iter().cloned().chain(computed).collect(), planner.measured());
    let formulas = (!planner.are_bare || planner.measures.len() != checked.len()).then(|| {
        let group = (0..group.len()).map(|at| Expr::field(&measured, at));
        group.chain(checked.into_iter().map(|(_, formula)| formula)).collect()
    });
    Some((planner.inputs, Results::new(planner.measures, measured, fields, formulas)))
}

struct Planner<'a> {
    input: &'a Fields,
    group: &'a [Field],
    /// An input that emits running totals.
    updates: Option<&'a str>,
    inputs: Inputs,
    measures: Vec<Measure>,
    /// Whether each item so far is one aggregate and no more.
    are_bare: bool,
}

impl Planner<'_> {
    /// The group's fields and the measures so far. Later ones are added at the end, so positions hold.
    fn measured(&self) -> Fields {
        let measures = self.measures.iter().map(|measure| Field::new(&measure.text, measure.ty));
        self.group.iter().cloned().chain(measures).collect()
    }

    /// An item's name, and its formula over the measures.
    fn item(&mut self, text: &str) -> Result<(String, Expr), Vec<Mistake>> {
        let (syntax, name) = Syntax::parse_named(text, self.input)?;
        let split = syntax.split()?;
        self.are_bare &= split.is_bare;
        let mut mistakes: Vec<_> =
            split.calls.iter().filter_map(|call| self.add(call).err()).flatten().collect();
        let is_loose = |name: &&String| {
            self.input.position(name).is_some() && self.group.iter().all(|field| field.name != **name)
        };
        if let Some(name) = split.names.iter().find(is_loose) {
            // The likelier mistake is a misspelt aggregate around it.
            let fields = self
                .measured()
                .iter()
                .chain(self.input.iter().filter(|it| is_loose(&&it.name)))
                .cloned()
                .collect();
            mistakes.extend(
                Expr::new(&split.rest, &fields).err().filter(|_| mistakes.is_empty()).unwrap_or_else(|| {
                    Mistake::new(format!("`{name}` is neither in `by` nor inside an aggregate"))
                        .help(format!("add it to `by`, or write something like `max({name})`"))
                        .into()
                }),
            );
        }
        if mistakes.is_empty() {
            Ok((name, Expr::new(&split.rest, &self.measured())?))
        } else {
            Err(mistakes)
        }
    }

    fn add(&mut self, call: &Call) -> Result<(), Vec<Mistake>> {
        if let Some(from) = self.updates.filter(|_| measure::kinds(call.function)[0].counts_repeats()) {
            let cause = format!(
                "`{}` would count a key again each time that `{from}` updates its running total",
                call.text
            );
            let help = "aggregate the original stream, or give the earlier aggregate a `window` or `emit = \"final\"`";
            return Err(Mistake::new(cause).help(help).into());
        }
        if self.measures.iter().all(|measure| measure.text != call.text) {
            self.measures.push(Measure::new(call, self.input, &mut self.inputs)?);
        }
        Ok(())
    }
}
