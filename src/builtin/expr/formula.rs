//! The part of an expression that DataFusion plans and runs.
//!
//! A kernel fails for a whole batch, so a failure is narrowed down by halving until single rows remain.

use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray, RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use datafusion_common::{DFSchema, DataFusionError};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr as Logical, ExprSchemable};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion_sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::functions::Catalog;
use super::operands::Operand;
use super::syntax::{Tree, with_deep_stack};
use super::typing::{Mode, Typing};
use super::{Mistake, arrays, column_of};
use crate::component::Evaluated;
use crate::tuple::{Column, Type};

/// Bounds the memory that input of ever-changing types can take.
const MAX_PLANS: usize = 1024;

/// Each operand's type in the rows at hand, or `None` if it has failed there.
pub type Shape = SmallVec<[Option<DataType>; 4]>;

pub struct Formula {
    source: Source,
    ty: Type,
    plans: HashMap<Shape, Result<Plan, String>>,
}

struct Source {
    tree: Tree,
    operands: Vec<String>,
}

struct Plan {
    schema: SchemaRef,
    physical: Arc<dyn PhysicalExpr>,
}

impl Formula {
    /// Checks as much as the operands' declared types allow.
    pub fn new(tree: Tree, operands: &[Operand]) -> Result<Self, Mistake> {
        let source = Source { tree, operands: operands.iter().map(|it| it.name.clone()).collect() };
        let declared = |it: &Operand| (it.ty != Type::Any).then(|| arrays::arrow_type(it.ty));
        let shape: Shape = operands.iter().map(declared).collect();
        let (logical, schema) = source.typed(&shape, Mode::Check)?;
        let ty = arrays::field_type(&logical.get_type(&schema)?).ok_or_else(|| {
            Mistake::new("the result is a length of time, or another type that no field can hold")
                .help("`extract(epoch FROM …)` turns a length of time into seconds")
        })?;
        let mut plans = HashMap::new();
        if shape.iter().all(Option::is_some) {
            plans.insert(shape, Ok(Plan::new(logical, schema)?));
        }
        Ok(Self { source, ty, plans })
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    pub fn evaluate(&mut self, shape: &Shape, mut operands: Vec<ArrayRef>, len: usize) -> Evaluated {
        if !self.plans.contains_key(shape) {
            if self.plans.len() == MAX_PLANS {
                self.plans.clear();
            }
            let plan = with_deep_stack(|| {
                let (logical, schema) = self.source.typed(shape, Mode::Run)?;
                Plan::new(logical, schema)
            });
            self.plans.insert(shape.clone(), plan.map_err(|mistake| mistake.cause));
        }
        let plan = match &self.plans[shape] {
            Ok(plan) => plan,
            Err(cause) => {
                let failures = (0..len).map(|row| (row, cause.clone())).collect();
                return Evaluated { values: Column::Null(NullArray::new(len)), failures };
            }
        };
        for (operand, _) in operands.iter_mut().zip(shape).filter(|(_, ty)| ty.is_none()) {
            *operand = Arc::new(NullArray::new(len));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let batch = RecordBatch::try_new_with_options(plan.schema.clone(), operands, &options);
        plan.evaluate(&batch.expect("the operands have the plan's shape"), self.ty)
    }
}

impl Source {
    fn typed(&self, shape: &Shape, mode: Mode) -> Result<(Logical, DFSchema), Mistake> {
        let fields = self.operands.iter().zip(shape);
        let fields = fields.map(|(name, ty)| Field::new(name, ty.clone().unwrap_or(DataType::Null), true));
        let schema = DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?;
        let options = ParserOptions::new().with_map_string_types_to_utf8view(false);
        let planner = SqlToRel::new_with_options(&Catalog, options);
        let logical = planner.sql_to_expr(self.tree.clone(), &schema, &mut PlannerContext::new())?;
        Ok((Typing { schema: &schema, shape, mode }.apply(logical)?, schema))
    }
}

impl Plan {
    fn new(logical: Logical, schema: DFSchema) -> Result<Self, Mistake> {
        let schema = Arc::new(schema);
        let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
        let physical = create_physical_expr(
            &simplifier.simplify(logical)?,
            &schema,
            &ExecutionProps::new(),
            &PhysicalPlanningContext::default(),
        )?;
        Ok(Self { schema: schema.inner().clone(), physical })
    }

    fn evaluate(&self, batch: &RecordBatch, ty: Type) -> Evaluated {
        let (mut parts, mut failures) = (Vec::new(), Vec::new());
        let mut pending = vec![(0, batch.num_rows())];
        while let Some((start, len)) = pending.pop() {
            match self.run(&batch.slice(start, len), ty) {
                Ok(values) if len == batch.num_rows() => return Evaluated { values, failures },
                Ok(values) => parts.push(values),
                Err(_) if len == 0 => {}
                Err(cause) if len == 1 => {
                    failures.push((start, cause));
                    parts.push(Column::Null(NullArray::new(1)));
                }
                Err(_) => pending.extend([(start + len / 2, len - len / 2), (start, len / 2)]),
            }
        }
        Evaluated { values: column_of(ty, parts.iter().flat_map(Column::values)), failures }
    }

    fn run(&self, batch: &RecordBatch, ty: Type) -> Result<Column, String> {
        let array = self.physical.evaluate(batch).and_then(|values| values.into_array(batch.num_rows()));
        let column = array.and_then(|array| Ok(arrays::to_column(&array)?)).map_err(|it| cause_of(&it))?;
        if ty == Type::Any { Ok(column) } else { column.to_type(ty).map_err(|it| it.to_string()) }
    }
}

/// An error's own words, without the layers that it came through.
fn cause_of(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::ArrowError(error, _) => match &**error {
            ArrowError::DivideByZero => "division by zero".to_owned(),
            ArrowError::ArithmeticOverflow(cause) => cause.replace("Overflow happened on:", "overflow in"),
            ArrowError::CastError(cause)
            | ArrowError::ComputeError(cause)
            | ArrowError::InvalidArgumentError(cause)
            | ArrowError::ParseError(cause) => cause.clone(),
            other => other.to_string(),
        },
        // A bug report is no remedy for a wrong argument.
        DataFusionError::Internal(cause) => cause.clone(),
        other => other.message().into_owned(),
    }
}

impl From<DataFusionError> for Mistake {
    fn from(error: DataFusionError) -> Self {
        Self::new(cause_of(&error)).help("check the arguments; `CAST(… AS type)` converts a value")
    }
}
