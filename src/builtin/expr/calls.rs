//! Takes the calls of aggregate functions out of an expression, for the bolt that computes them.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{
    DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArguments, OrderBySort, VisitMut,
    VisitorMut,
};

use super::syntax::{Tree, arguments, quoted, with_deep_stack};
use super::{Mistake, Syntax};

/// What an aggregate function computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregate {
    Count,
    Distinct,
    Sum,
    Average,
    Min,
    Max,
    Median,
    Percentile { interpolates: bool },
    Variance { of_sample: bool },
    Deviation { of_sample: bool },
}

pub(super) const AGGREGATES: [(&str, Aggregate); 24] = [
    ("count", Aggregate::Count),
    ("approx_distinct", Aggregate::Distinct),
    ("sum", Aggregate::Sum),
    ("avg", Aggregate::Average),
    ("mean", Aggregate::Average),
    ("min", Aggregate::Min),
    ("bool_and", Aggregate::Min),
    ("max", Aggregate::Max),
    ("bool_or", Aggregate::Max),
    ("median", Aggregate::Median),
    ("approx_median", Aggregate::Median),
    ("percentile", Aggregate::Percentile { interpolates: true }),
    ("percentile_cont", Aggregate::Percentile { interpolates: true }),
    ("quantile_cont", Aggregate::Percentile { interpolates: true }),
    ("approx_percentile", Aggregate::Percentile { interpolates: true }),
    ("approx_percentile_cont", Aggregate::Percentile { interpolates: true }),
    ("percentile_disc", Aggregate::Percentile { interpolates: false }),
    ("quantile_disc", Aggregate::Percentile { interpolates: false }),
    ("variance", Aggregate::Variance { of_sample: true }),
    ("var_samp", Aggregate::Variance { of_sample: true }),
    ("var_pop", Aggregate::Variance { of_sample: false }),
    ("stddev", Aggregate::Deviation { of_sample: true }),
    ("stddev_samp", Aggregate::Deviation { of_sample: true }),
    ("stddev_pop", Aggregate::Deviation { of_sample: false }),
];

pub(super) fn find(name: &str) -> Option<Aggregate> {
    AGGREGATES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, function)| *function)
}

/// One call of an aggregate function.
pub struct Call {
    /// The whole call. The rest of the expression reads its result as the field of this name.
    pub text: String,
    pub function: Aggregate,
    /// `None` for `count(*)`.
    pub argument: Option<Syntax>,
    /// A percentile's place, from 0 to 1.
    pub fraction: f64,
    pub filter: Option<Syntax>,
}

/// An expression over aggregates, taken apart.
pub struct Split {
    pub calls: Vec<Call>,
    /// The expression, with a field in place of each call.
    pub rest: Syntax,
    /// Whether the expression is one call and no more.
    pub is_bare: bool,
    /// The names that it uses outside the calls.
    pub names: Vec<String>,
}

impl Syntax {
    /// Separates the aggregates from what is computed of them.
    pub fn split(&self) -> Result<Split, Mistake> {
        with_deep_stack(|| {
            let (mut tree, mut finder) = (self.tree().clone(), Finder::default());
            if let ControlFlow::Break(mistake) = VisitMut::visit(&mut tree, &mut finder) {
                return Err(mistake);
            }
            let is_bare = matches!(tree, Tree::Identifier(_)) && finder.calls.len() == 1;
            Ok(Split { calls: finder.calls, rest: Self::new(tree), is_bare, names: finder.names })
        })
    }
}

#[derive(Default)]
struct Finder {
    calls: Vec<Call>,
    names: Vec<String>,
}

impl VisitorMut for Finder {
    type Break = Mistake;

    fn pre_visit_expr(&mut self, tree: &mut Tree) -> ControlFlow<Mistake> {
        match tree {
            Tree::Identifier(name) => self.names.push(name.value.clone()),
            Tree::Function(call) if let Some(function) = find(&call.name.to_string()) => {
                match read_call(call, function) {
                    Ok(call) => *tree = quoted(&self.calls.push_mut(call).text),
                    Err(mistake) => return ControlFlow::Break(mistake),
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn read_call(call: &Function, function: Aggregate) -> Result<Call, Mistake> {
    let (text, name) = (call.to_string(), &call.name);
    let misused = || {
        Mistake::new(format!("`{text}` is not how `{name}` is called")).help(match function {
            Aggregate::Count => "write `count(*)`, `count(value)` or `count(DISTINCT value)`".to_owned(),
            Aggregate::Percentile { .. } => format!("write `{name}(value, 0.95)`, with a number from 0 to 1"),
            _ => format!("write `{name}(value)`"),
        })
    };
    if call.over.is_some() {
        return Err(Mistake::new("`OVER` is not supported").help("use the bolt's `by` and `window` keys"));
    }
    let FunctionArguments::List(list) = &call.args else { return Err(misused()) };
    let function = match (function, list.duplicate_treatment == Some(DuplicateTreatment::Distinct)) {
        _ if !list.clauses.is_empty() => return Err(misused()),
        (Aggregate::Count, true) => Aggregate::Distinct,
        (_, true) => return Err(misused()),
        (function, false) => function,
    };
    let is_star = matches!(list.args[..], [] | [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
    let fraction_in = |tree: &Tree| {
        tree.to_string().parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction)).ok_or_else(misused)
    };
    let (argument, fraction) =
        match (function, &arguments(call).unwrap_or_default()[..], &call.within_group[..]) {
            (Aggregate::Count, _, []) if is_star => (None, 0.0),
            (Aggregate::Percentile { .. }, [value, fraction], []) => {
                (Some(value.clone()), fraction_in(fraction)?)
            }
            (Aggregate::Percentile { .. }, [fraction], [order])
                if order.options.sort != Some(OrderBySort::Desc) =>
            {
                (Some(order.expr.clone()), fraction_in(fraction)?)
            }
            (Aggregate::Percentile { .. }, ..) => return Err(misused()),
            (_, [value], []) => (Some(value.clone()), 0.5),
            _ => return Err(misused()),
        };
    let filter = call.filter.as_deref().cloned().map(Syntax::new);
    Ok(Call { text, function, argument: argument.map(Syntax::new), fraction, filter })
}
