//! Types a formula from the leaves up, more strictly than DataFusion would: text never passes for a number,
//! arithmetic never wraps or truncates, and casts give the types that fields have.

use arrow_schema::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion, TreeNodeRewriter};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::expr::{Between, BinaryExpr, Case, Cast, InList, ScalarFunction, TryCast};
use datafusion_expr::{Expr as Logical, ExprSchemable, Operator, binary_expr, cast, lit, try_cast};
use datafusion_optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::arrays::{self, PACKED, TIMESTAMP};
use super::formula::Shape;
use super::kernels::Kernel;
use super::{Mistake, functions};
use crate::tuple::Decimal;

/// Functions whose result is one of their arguments.
const CHOOSERS: [&str; 2] = ["coalesce", "nvl"];
/// Functions that compare their arguments, and give one of them.
const COMPARERS: [&str; 3] = ["greatest", "least", "nullif"];

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Operands without a type are `any`. What depends on them is left open, as a null.
    Check,
    /// Operands without a type have failed. A part that cannot work fails only the rows that reach it.
    Run,
}

pub struct Typing<'a> {
    pub schema: &'a DFSchema,
    pub shape: &'a Shape,
    pub mode: Mode,
}

/// Types that can be compared with each other.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    Number,
    Text,
    Bool,
    Time,
    Packed,
}

fn family(ty: &DataType) -> Option<Family> {
    match ty {
        DataType::Boolean => Some(Family::Bool),
        &PACKED => Some(Family::Packed),
        _ if ty.is_numeric() => Some(Family::Number),
        _ if ty.is_string() => Some(Family::Text),
        _ if ty.is_temporal() => Some(Family::Time),
        _ => None,
    }
}

impl Typing<'_> {
    pub fn apply(&self, node: Logical) -> Result<Logical, Mistake> {
        let (mut mistake, mut is_open) = (None, false);
        let node = node.map_children(|child| {
            let is_null = matches!(child, Logical::Literal(..));
            let child = self.apply(child).map_err(|it| _ = mistake.get_or_insert(it)).unwrap_or_default();
            is_open |= self.mode == Mode::Check && !is_null && self.type_of(&child) == DataType::Null;
            Ok(Transformed::yes(child))
        });
        let node = mistake.map_or(Ok(node?.data), Err)?;
        let ty = if is_predicate(&node) { DataType::Boolean } else { DataType::Null };
        let is_polymorphic = is_polymorphic(&node);
        let may_work_later = is_open && self.may_work(&node);
        let checked = match self.check(node) {
            Ok(node) => node,
            Err(mistake) if self.mode == Mode::Run => {
                return Ok(Kernel::Fail(mistake.cause, ty).call(Vec::new()));
            }
            Err(mistake) => return Err(mistake),
        };
        let rehearsal = match &checked {
            Logical::ScalarFunction(call) if self.mode == Mode::Check => functions::rehearse(call),
            _ => Ok(()),
        };
        match self.coerce(checked) {
            Ok(_) if let Err(error) = rehearsal => Err(error.into()),
            Ok(node) if is_open && (is_polymorphic || self.is_numeric_call(&node)) => Ok(open(ty)),
            Ok(node) => Ok(node),
            Err(mistake) if self.mode == Mode::Run => Ok(Kernel::Fail(mistake.cause, ty).call(Vec::new())),
            Err(_) if may_work_later => Ok(open(ty)),
            Err(mistake) => Err(mistake),
        }
    }

    fn type_of(&self, node: &Logical) -> DataType {
        node.get_type(self.schema).unwrap_or(DataType::Null)
    }

    /// False for a call that fails whichever type its open arguments get.
    fn may_work(&self, node: &Logical) -> bool {
        let Logical::ScalarFunction(call) = node else { return true };
        [DataType::Utf8, DataType::Int64, DataType::Float64, TIMESTAMP].into_iter().any(|ty| {
            let mut call = call.clone();
            for argument in call.args.iter_mut().filter(|it| self.type_of(it).is_null()) {
                *argument = open(ty.clone());
            }
            self.coerce_call(call).is_ok()
        })
    }

    fn is_numeric_call(&self, node: &Logical) -> bool {
        matches!(node, Logical::ScalarFunction(_)) && self.type_of(node).is_numeric()
    }

    /// Refuses the mixtures of types that DataFusion would quietly convert.
    fn check(&self, mut node: Logical) -> Result<Logical, Mistake> {
        match &mut node {
            Logical::Column(column) if self.mode == Mode::Run => {
                if self.shape[self.schema.index_of_column(column)?].is_none() {
                    return Err(Mistake::new(format!("`{}` has failed", column.name)));
                }
            }
            Logical::BinaryExpr(BinaryExpr { left, op, right }) if op.is_numerical_operators() => {
                let is_allowed =
                    |it| matches!(family(&self.type_of(it)), None | Some(Family::Number | Family::Time));
                if let Some(other) = [&**left, right].into_iter().find(|it| !is_allowed(it)) {
                    return Err(Mistake::new(format!("`{op}` needs numbers, not {}", self.describe(other)))
                        .help("give the field a type, as in `size:int`, or write `CAST(… AS int)`; `||` joins text"));
                }
            }
            Logical::Cast(Cast { expr, field }) | Logical::TryCast(TryCast { expr, field })
                if matches!(
                    (family(&self.type_of(expr)), family(field.data_type())),
                    (Some(Family::Number), Some(Family::Time)) | (Some(Family::Time), Some(Family::Number))
                ) =>
            {
                return Err(Mistake::new("a cast between a number and a time does not say its unit")
                    .help("use `to_timestamp` for seconds, `to_timestamp_millis`, or `to_unixtime`"));
            }
            Logical::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => {
                self.alike("compare", [&**left, right])?;
            }
            Logical::Between(Between { expr, low, high, .. }) => {
                self.alike("compare", [&**expr, low, high])?
            }
            Logical::InList(InList { expr, list, .. }) => {
                self.alike("compare", [&**expr].into_iter().chain(&*list))?;
            }
            Logical::Case(Case { expr, when_then_expr: arms, else_expr }) => {
                if let Some(subject) = expr {
                    self.alike(
                        "compare",
                        [subject].into_iter().map(|it| &**it).chain(arms.iter().map(|it| &*it.0)),
                    )?;
                } else if let Some((other, _)) =
                    arms.iter().find(|it| !matches!(self.type_of(&it.0), DataType::Boolean | DataType::Null))
                {
                    return Err(Mistake::new(format!(
                        "`WHEN` needs true or false, not {}",
                        self.describe(other)
                    ))
                    .help("compare it with something"));
                }
                self.unite(arms.iter_mut().map(|it| &mut *it.1).chain(else_expr.as_deref_mut()).collect())?;
            }
            Logical::ScalarFunction(call) if CHOOSERS.contains(&call.name()) => {
                self.unite(call.args.iter_mut().collect())?;
            }
            Logical::ScalarFunction(call) if COMPARERS.contains(&call.name()) => {
                self.alike("compare", &call.args)?
            }
            Logical::IsNull(_) | Logical::IsNotNull(_) => {}
            other => {
                let mut packed = None;
                other.apply_children(|child| {
                    packed = packed
                        .take()
                        .or_else(|| (self.type_of(child) == PACKED).then(|| self.describe(child)));
                    Ok(TreeNodeRecursion::Continue)
                })?;
                if let Some(packed) = packed {
                    return Err(Mistake::new(format!(
                        "{packed} is used as a plain value; `to_json` gives its text"
                    )));
                }
            }
        }
        Ok(node)
    }

    fn alike<'n>(&self, verb: &str, nodes: impl IntoIterator<Item = &'n Logical>) -> Result<(), Mistake> {
        let mut typed = nodes.into_iter().filter_map(|node| Some((node, family(&self.type_of(node))?)));
        let Some((first, kind)) = typed.next() else { return Ok(()) };
        // SQL has always written times as text.
        let is_time = |kinds| matches!(kinds, (Family::Time, Family::Text) | (Family::Text, Family::Time));
        let Some((other, _)) = typed.find(|(_, other)| *other != kind && !is_time((kind, *other))) else {
            return Ok(());
        };
        Err(Mistake::new(format!("cannot {verb} {} with {}", self.describe(first), self.describe(other)))
            .help("give the field a type where it is read, as in `status:int`, or write `CAST(… AS int)`"))
    }

    /// Lets alternatives differ in type only if that is due to the values in an `any` field.
    fn unite(&self, alternatives: Vec<&mut Logical>) -> Result<(), Mistake> {
        let result = self.alike("mix", alternatives.iter().map(|it| &**it));
        if result.is_ok() || self.mode == Mode::Check {
            return result;
        }
        for alternative in alternatives {
            *alternative = Kernel::Pack.call(vec![std::mem::take(alternative)]);
        }
        Ok(())
    }

    fn describe(&self, node: &Logical) -> String {
        let ty = name_of(&self.type_of(node));
        match node {
            Logical::Column(column) => format!("the {ty} field `{}`", column.name),
            Logical::Literal(value, _) => format!("the {ty} `{value}`"),
            _ => format!("a value of type {ty}"),
        }
    }

    fn coerce(&self, node: Logical) -> Result<Logical, Mistake> {
        let node = match self.in_utc(node)? {
            Logical::Cast(it) => cast(*it.expr, as_field(it.field.data_type())),
            Logical::TryCast(it) => try_cast(*it.expr, as_field(it.field.data_type())),
            Logical::Negative(number) if self.type_of(&number).is_integer() => {
                return self.coerce(binary_expr(lit(0_i64), Operator::Minus, *number));
            }
            Logical::BinaryExpr(BinaryExpr { left, op, right }) => {
                let types = [self.type_of(&left), self.type_of(&right)];
                let is_null = |ty: &DataType| ty.is_null();
                let gives_null = op.is_numerical_operators() || op == Operator::StringConcat;
                if gives_null && types.iter().any(is_null) && self.mode == Mode::Run {
                    // Still evaluated, as either side may be a failure.
                    return Ok(Kernel::Null.call(vec![*left, *right]));
                }
                let is_shift = op == Operator::BitwiseShiftLeft && types.iter().all(DataType::is_integer);
                if is_shift
                    || op.is_numerical_operators()
                        && types.iter().all(|it| it.is_integer() || it.is_floating())
                {
                    let is_exact = op != Operator::Divide && types.iter().all(DataType::is_integer);
                    let ty = if is_exact { DataType::Int64 } else { DataType::Float64 };
                    let sides = vec![left.cast_to(&ty, self.schema)?, right.cast_to(&ty, self.schema)?];
                    return Ok(Kernel::Arithmetic(op, ty).call(sides));
                }
                binary_expr(exact_beside(*left, &types[1]), op, exact_beside(*right, &types[0]))
            }
            Logical::ScalarFunction(call) => return self.coerce_call(call),
            other => other,
        };
        let is_decimal_mix = matches!(&node, Logical::BinaryExpr(it) if it.op.is_numerical_operators());
        match self.coerce_plainly(node)? {
            Logical::BinaryExpr(BinaryExpr { left, op, right })
                if is_decimal_mix && self.type_of(&left) == DataType::Float64 =>
            {
                Ok(Kernel::Arithmetic(op, DataType::Float64).call(vec![*left, *right]))
            }
            other => Ok(other),
        }
    }

    fn coerce_call(&self, call: ScalarFunction) -> Result<Logical, Mistake> {
        let types: Vec<_> = call.args.iter().map(|argument| self.type_of(argument)).collect();
        let name = call.name().to_owned();
        let coerced = self.coerce_plainly(functions::adapt(call, &types)).map_err(|mistake| {
            let types = types.iter().map(name_of).collect::<Vec<_>>().join(", ");
            Mistake { cause: format!("`{name}` does not take the arguments ({types})"), ..mistake }
        })?;
        let Logical::ScalarFunction(call) = coerced else { return Ok(coerced) };
        Ok(functions::guard(call, self.mode == Mode::Run && types.contains(&DataType::Null)))
    }

    /// Where a timestamp meets a time zone, says that it is in UTC. Arrow would take it for a local time.
    fn in_utc(&self, node: Logical) -> Result<Logical, Mistake> {
        let is_zoned = |ty: &DataType| matches!(ty, DataType::Timestamp(_, Some(_)));
        let mut has_zone = matches!(&node, Logical::ScalarFunction(call) if call.name() == "timezone");
        node.apply_children(|child| {
            has_zone |= is_zoned(&self.type_of(child));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let zoned = node.map_children(|child| match self.type_of(&child) {
            DataType::Timestamp(unit, None) if has_zone => {
                Ok(Transformed::yes(cast(child, DataType::Timestamp(unit, Some("+00:00".into())))))
            }
            _ => Ok(Transformed::no(child)),
        });
        Ok(zoned?.data)
    }

    fn coerce_plainly(&self, node: Logical) -> Result<Logical, Mistake> {
        let node = TypeCoercionRewriter::new(self.schema).f_up(node)?.data;
        node.get_type(self.schema)?;
        Ok(node)
    }
}

fn name_of(ty: &DataType) -> String {
    match ty {
        &PACKED => "list or map".to_owned(),
        other => arrays::field_type(other).map_or("interval".to_owned(), |ty| ty.to_string()),
    }
}

/// Stands for a value that is only known when tuples come.
fn open(ty: DataType) -> Logical {
    Kernel::Fail(String::new(), ty).call(Vec::new())
}

fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

fn is_predicate(node: &Logical) -> bool {
    match node {
        Logical::BinaryExpr(binary) => is_comparison(binary.op) || binary.op.is_logic_operator(),
        other => {
            matches!(other, Logical::Between(_) | Logical::InList(_) | Logical::Like(_) | Logical::Not(_))
        }
    }
}

/// Whether its type follows those of its parts.
fn is_polymorphic(node: &Logical) -> bool {
    match node {
        Logical::BinaryExpr(binary) => binary.op.is_numerical_operators(),
        Logical::ScalarFunction(call) => CHOOSERS.iter().chain(&COMPARERS).any(|name| *name == call.name()),
        other => matches!(other, Logical::Case(_) | Logical::Negative(_)),
    }
}

/// `int`, `float` and `timestamp` mean in a cast what they mean in a list of fields.
fn as_field(ty: &DataType) -> DataType {
    match ty {
        DataType::Int32 => DataType::Int64,
        DataType::Float32 => DataType::Float64,
        DataType::Timestamp(arrow_schema::TimeUnit::Nanosecond, None) => TIMESTAMP,
        other => other.clone(),
    }
}

/// Reads a literal such as `1.19` as a decimal when it meets one, so that `price * 1.19` stays exact.
fn exact_beside(node: Logical, other: &DataType) -> Logical {
    let (Logical::Literal(ScalarValue::Float64(Some(number)), _), DataType::Decimal128(..)) = (&node, other)
    else {
        return node;
    };
    let text = number.to_string();
    let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    match text.replace('.', "").parse() {
        Ok(units) if digits <= Decimal::MAX_DIGITS.into() => {
            lit(ScalarValue::Decimal128(Some(units), digits as u8, scale as i8))
        }
        _ => node,
    }
}
