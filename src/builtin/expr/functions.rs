//! The scalar functions that formulas can call. The table is built on first use, once.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::DataType;
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::TreeNodeRewriter;
use datafusion_common::{DFSchema, Result, ScalarValue, TableReference, plan_err};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::planner::{ContextProvider, ExprPlanner};
use datafusion_expr::{
    AggregateUDF, Expr as Logical, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF, cast, lit,
};
use datafusion_functions::core::planner::CoreFunctionPlanner;
use datafusion_functions::datetime::planner::DatetimeFunctionPlanner;
use datafusion_functions::unicode::planner::UnicodeFunctionPlanner;
use datafusion_optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion_physical_expr::create_physical_expr;

use super::arrays::TIMESTAMP;
use super::kernels::Kernel;

/// These are about Arrow's types, or about DataFusion's files and sessions.
const LEFT_OUT: [&str; 11] = [
    "arrow_",
    "cast_to_type",
    "file_row_index",
    "get_field",
    "input_file_name",
    "named_struct",
    "struct",
    "try_cast_to_type",
    "union_",
    "version",
    "with_metadata",
];

static FUNCTIONS: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let mut functions = datafusion_functions::all_default_functions();
    functions.retain(|function| !LEFT_OUT.iter().any(|start| function.name().starts_with(start)));
    functions.push(Arc::new(Kernel::Quotient.into()));
    let mut table = HashMap::new();
    for function in functions {
        let names = function.aliases().iter().map(String::as_str).chain([function.name()]);
        table.extend(names.map(|name| (name.to_owned(), function.clone())));
    }
    table
});

pub fn find(name: &str) -> Option<&'static Arc<ScalarUDF>> {
    FUNCTIONS.get(name)
}

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    FUNCTIONS.keys().map(String::as_str)
}

/// Replaces the calls that DataFusion would answer once for all time, or slowly.
pub fn adapt(call: ScalarFunction, types: &[DataType]) -> Logical {
    let now = || Kernel::Now.call(Vec::new());
    let is_text =
        |argument: &Logical| matches!(argument, Logical::Literal(text, _) if text.try_as_str().is_some());
    match (call.name(), types) {
        ("now", []) => now(),
        ("current_date", []) => cast(now(), DataType::Date32),
        ("current_time", []) => cast(now(), DataType::Time64(arrow_schema::TimeUnit::Microsecond)),
        // A cast reads the same text, and is not limited to the years that nanoseconds can count.
        ("to_timestamp", [DataType::Utf8]) => cast(call.args[0].clone(), TIMESTAMP),
        ("to_timestamp", [DataType::Utf8, ..]) if call.args[1..].iter().all(is_text) => {
            Kernel::ParseTime.call(call.args)
        }
        _ => Logical::ScalarFunction(call),
    }
}

/// Tries a call's constant pattern, unit or format on a sample, so that a wrong one is found by `check`.
pub fn rehearse(call: &ScalarFunction) -> Result<()> {
    let time = ScalarValue::TimestampMicrosecond(Some(0), None);
    let (subject, sample) = match call.name() {
        "regexp_like" | "regexp_match" | "regexp_replace" => (0, ScalarValue::from("")),
        "to_char" => (0, time),
        "date_part" | "date_trunc" => (1, time),
        _ => return Ok(()),
    };
    let mut call = call.clone();
    call.args.iter_mut().skip(subject).take(1).for_each(|it| *it = lit(sample.clone()));
    if call.args.iter().all(|argument| matches!(argument, Logical::Literal(..))) {
        let schema = DFSchema::empty();
        let call = TypeCoercionRewriter::new(&schema).f_up(Logical::ScalarFunction(call))?.data;
        let row = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(schema.inner().clone(), Vec::new(), &row)?;
        create_physical_expr(&call, &schema, &Default::default(), &Default::default())?.evaluate(&row)?;
    }
    Ok(())
}

/// Closes the gaps of a call whose arguments have been coerced.
pub fn guard(call: ScalarFunction, has_null: bool) -> Logical {
    match call.name() {
        // These take a value that has no type, and then fail on it.
        name if has_null
            && (name.starts_with("date_") || name.starts_with("to_") || name == "from_unixtime") =>
        {
            Kernel::Null.call(call.args)
        }
        "exp" | "power" | "sinh" | "cosh" => Kernel::Finite.call(vec![Logical::ScalarFunction(call)]),
        _ => Logical::ScalarFunction(call),
    }
}

/// What the planner can look up: functions, and nothing else.
pub struct Catalog;

impl ContextProvider for Catalog {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        plan_err!("an expression cannot read the table `{name}`")
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        static PLANNERS: LazyLock<[Arc<dyn ExprPlanner>; 3]> = LazyLock::new(|| {
            [
                Arc::new(CoreFunctionPlanner {}),
                Arc::new(DatetimeFunctionPlanner),
                Arc::new(UnicodeFunctionPlanner),
            ]
        });
        &*PLANNERS
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        find(name).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, _: &str) -> Option<Arc<AggregateUDF>> {
        None
    }

    fn get_window_meta(&self, _: &str) -> Option<Arc<WindowUDF>> {
        None
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        static OPTIONS: LazyLock<ConfigOptions> = LazyLock::new(ConfigOptions::default);
        &OPTIONS
    }

    fn udf_names(&self) -> Vec<String> {
        names().map(str::to_owned).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}
