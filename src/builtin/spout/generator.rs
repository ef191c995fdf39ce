//! The `generator` spout.
//!
//! The numbers that are still to come form a few arithmetic series, and those are the position. A restart deals
//! them to its tasks, and halves some if there are too few, so there are never more than there once were tasks.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::builtin::format::{Notation, parse_fields};
use crate::component::{
    Context, DEFAULT_STREAM, Next, Parallelism, Position, Result, Spec, Spout, SpoutOutput,
};
use crate::tuple::{Batch, Column, ColumnBuilder, Field, Fields, ToValue, Type, Value};

/// After a pause, at most this much of the missed time is made up for.
const CATCH_UP: f64 = 1.0;
const BATCH_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
pub struct Config {
    count: Option<u64>,
    rate: Option<f64>,
    fields: Option<Vec<String>>,
    values: Option<Vec<Value>>,
}

/// `next`, `next + step` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Series {
    next: u64,
    step: u64,
}

/// Gives each of `tasks` at least one series; together they have the numbers of `all`.
fn deal(mut all: Vec<Series>, task: usize, tasks: usize) -> Vec<Series> {
    if all.is_empty() {
        return vec![Series { next: task as u64, step: tasks as u64 }];
    }
    while all.len() < tasks {
        let densest = all.iter_mut().min_by_key(|series| series.step).expect("there is a series");
        let odd = Series { next: densest.next + densest.step, step: 2 * densest.step };
        densest.step = odd.step;
        all.push(odd);
    }
    all.into_iter().skip(task).step_by(tasks).collect()
}

/// One task's part of the rate.
struct Pace {
    per_second: f64,
    /// Tuples that are due as of `as_of`.
    due: f64,
    as_of: Option<Instant>,
}

impl Pace {
    /// How many of `wanted` tuples may leave now, or how long until one may.
    fn admit(&mut self, wanted: usize, now: Instant) -> Result<usize, Duration> {
        let elapsed = self.as_of.replace(now).map_or(0.0, |then| (now - then).as_secs_f64());
        self.due = (self.due + elapsed * self.per_second).min(1.0 + CATCH_UP * self.per_second);
        let admitted = wanted.min(self.due as usize);
        self.due -= admitted as f64;
        if admitted > 0 {
            Ok(admitted)
        } else {
            Err(Duration::from_secs_f64((1.0 - self.due) / self.per_second))
        }
    }
}

pub struct Generator {
    count: u64,
    rate: Option<f64>,
    rows: Option<Batch>,
    series: Vec<Series>,
    pace: Option<Pace>,
    emitted: u64,
    total: Option<u64>,
}

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Generator> {
    spec.rewindable();
    if config.rate.is_none() && config.values.is_none() {
        spec.parallelism(Parallelism::Auto);
    }
    if config.rate.is_some_and(|rate| !(1e-9..=1e12).contains(&rate)) {
        spec.problem("rate", "the rate must be above 0")
            .help("give tuples a second, or remove the key for full speed");
    }
    let count = config.count.or(config.values.as_ref().map(|values| values.len() as u64));
    if count.is_some() {
        spec.bounded();
    }
    let untyped = if config.values.is_some() { Type::Any } else { Type::Int };
    let fields = match (&config.fields, config.values.as_deref()) {
        (Some(fields), _) => parse_fields(fields, untyped, spec)?,
        (None, Some([Value::Map(entries), ..])) => {
            entries.iter().map(|(name, _)| Field::new(name, untyped)).collect()
        }
        (None, values) => [Field::new(values.map_or("n", |_| "value"), untyped)].into_iter().collect(),
    };
    spec.typed_stream(DEFAULT_STREAM, fields.clone());
    if config.values.is_none() && !matches!(fields[..], [Field { ty: Type::Int, .. }]) {
        spec.problem("fields", "without `values` there is one field, an int")
            .help("add `values = [[...], ...]`");
    }
    if config.values.as_ref().is_some_and(Vec::is_empty) && count != Some(0) {
        spec.problem("values", "there are no rows to repeat").help("add a row, or remove `count`");
    }
    let rows = config.values.and_then(|values| rows(&values, &fields, spec));
    let (series, rate) = (Vec::new(), config.rate);
    Some(Generator {
        count: count.unwrap_or(i64::MAX as u64),
        rate,
        rows,
        series,
        pace: None,
        emitted: 0,
        total: count,
    })
}

fn rows(values: &[Value], fields: &Fields, spec: &mut Spec<'_>) -> Option<Batch> {
    let mut columns: Vec<_> = fields.iter().map(|field| ColumnBuilder::new(field.ty)).collect();
    for (at, row) in values.iter().enumerate() {
        if let Err(cause) = push_row(row, fields, &mut columns) {
            spec.problem(&format!("values.{at}"), cause)
                .help("write each row as a list with one value for each of `fields`, or as a table");
        }
    }
    let columns: Vec<_> = columns.iter_mut().map(ColumnBuilder::finish).collect();
    columns.iter().all(|column| column.len() == values.len()).then(|| Batch::new(columns, values.len()))
}

fn push_row(row: &Value, fields: &Fields, columns: &mut [ColumnBuilder]) -> Result<(), String> {
    let values: Vec<_> = match row {
        Value::List(values) => values.iter().collect(),
        Value::Map(entries) => {
            if let Some((key, _)) = entries.iter().find(|(key, _)| fields.position(key).is_none()) {
                return Err(format!("`{key}` is not among the fields {fields}"));
            }
            fields.names().map(|name| row.get(name).unwrap_or(&Value::Null)).collect()
        }
        value => vec![value],
    };
    if values.len() != fields.len() {
        return Err(format!("the row has {} values for the fields {fields}", values.len()));
    }
    for ((value, field), column) in values.into_iter().zip(fields.iter()).zip(columns) {
        let pushed = value.visit(|value| column.push(value));
        let pushed = pushed.or_else(|_| Notation::default().push(&value.to_string(), field.ty, column));
        pushed.map_err(|cause| format!("field `{}`: {cause}", field.name))?;
    }
    Ok(())
}

impl Generator {
    fn left(&self) -> u64 {
        self.series.iter().map(|series| self.count.saturating_sub(series.next).div_ceil(series.step)).sum()
    }

    /// The `len` smallest numbers that are left.
    fn take(&mut self, len: usize) -> Vec<i64> {
        if let [Series { next, step }] = &mut self.series[..] {
            let first = std::mem::replace(next, *next + len as u64 * *step);
            return (0..len as u64).map(|at| (first + at * *step) as i64).collect();
        }
        let take_one = |_| {
            let series =
                self.series.iter_mut().min_by_key(|series| series.next).expect("a task has a series");
            series.next += series.step;
            (series.next - series.step) as i64
        };
        (0..len).map(take_one).collect()
    }
}

impl Spout for Generator {
    fn open(&mut self, context: &Context) -> Result {
        self.series =
            deal(context.positions::<Vec<Series>>()?.concat(), context.index(), context.parallelism());
        self.total = self.total.map(|_| self.left());
        let share: f64 = self.series.iter().map(|series| 1.0 / series.step as f64).sum();
        // The tasks take turns, rather than all emit at the same moments.
        let due = 1.0 - context.index() as f64 / context.parallelism() as f64;
        self.pace = self.rate.map(|rate| Pace { per_second: rate * share, due, as_of: None });
        Ok(())
    }

    fn next_tuple(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let fitting =
            self.rows.as_ref().map_or(usize::MAX, |rows| BATCH_BYTES * rows.len() / rows.size().max(1) + 1);
        let wanted = self.left().min(out.room().min(fitting) as u64) as usize;
        if wanted == 0 {
            return Ok(Next::Done);
        }
        let len = match self.pace.as_mut().map_or(Ok(wanted), |pace| pace.admit(wanted, Instant::now())) {
            Ok(len) => len,
            Err(wait) => return Ok(Next::After(wait)),
        };
        let numbers = self.take(len);
        let batch = match &self.rows {
            Some(rows) => {
                rows.take(&numbers.iter().map(|&n| (n as usize % rows.len()) as u32).collect::<Vec<_>>())
            }
            None => Batch::new(vec![Column::Int(numbers.into())], len),
        };
        out.with().batch(batch, None);
        self.emitted += len as u64;
        self.total.inspect(|&total| out.progress(self.emitted, total));
        Ok(Next::More)
    }

    fn position(&mut self) -> Result<Position> {
        Position::of(&self.series)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::builtin::format::seeded;

    #[test]
    fn a_rate_is_kept_and_a_long_pause_is_not_made_up_for() {
        let (mut pace, start) = (Pace { per_second: 4.0, due: 1.0, as_of: None }, Instant::now());
        assert_eq!(pace.admit(100, start), Ok(1));
        assert_eq!(pace.admit(100, start), Err(Duration::from_millis(250)));
        assert_eq!(pace.admit(100, start + Duration::from_millis(500)), Ok(2));
        assert_eq!(pace.admit(100, start + Duration::from_secs(60)), Ok(5));
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn each_number_comes_once_however_often_the_tasks_change(
            runs in prop::collection::vec(prop::collection::vec(0..30_u64, 1..7), 0..8),
        ) {
            let (mut saved, mut numbers) = (Vec::new(), Vec::new());
            for budgets in runs.into_iter().chain([vec![u64::MAX; 2]]) {
                let restored = std::mem::take(&mut saved);
                for (at, budget) in budgets.iter().enumerate() {
                    let series = deal(restored.clone(), at, budgets.len());
                    let mut task = Generator { count: 300, rate: None, rows: None, series, pace: None, emitted: 0, total: None };
                    numbers.extend(task.take(task.left().min(*budget) as usize));
                    saved.extend(task.series);
                }
                prop_assert!(saved.len() < 7);
            }
            numbers.sort_unstable();
            prop_assert_eq!(numbers, (0..300).collect::<Vec<_>>());
        }
    }
}
