//! `top`: the leading `n` tuples of each key, in each window or overall.
//!
//! Only the leaders are kept. Ties are broken by the tuples' fields, from the first, so the result does not
//! depend on the order of arrival.

use std::collections::{BTreeSet, BinaryHeap};

use serde::{Deserialize, Serialize};

use super::order::{Direction, read_term, split_terms};
use crate::component::{
    Added, Bolt, DEFAULT_STREAM, Expression, Input, Managed, Merge, Output, Parallelism, Result, Spec, State,
    Tuple, Window, Windowed, Windows,
};
use crate::tuple::{Column, Field, Fields, Key, Record, Timestamp, Type, Value, ValueRef, Values};

const RANK: &str = "rank";
const BOUNDS: [&str; 2] = ["window_start", "window_end"];

#[derive(Deserialize)]
pub struct Config {
    n: usize,
    order_by: Vec<String>,
    #[serde(default)]
    by: Vec<String>,
    window: Option<Window>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Entry {
    #[serde(with = "serde_bytes")]
    order: Box<[u8]>,
    record: Record,
}

/// The leaders, with the last of them on top of the heap.
#[derive(Clone, Serialize, Deserialize)]
struct Ranking {
    n: usize,
    leaders: BinaryHeap<Entry>,
}

impl Ranking {
    fn new(n: usize) -> Self {
        Self { n, leaders: BinaryHeap::new() }
    }

    /// False if whatever starts with `order` is behind all leaders.
    fn may_admit(&self, order: &[u8]) -> bool {
        self.leaders.len() < self.n || self.leaders.peek().is_some_and(|last| order < &*last.order)
    }

    fn push(&mut self, entry: Entry) {
        self.leaders.push(entry);
        if self.leaders.len() > self.n {
            self.leaders.pop();
        }
    }

    /// Offers a tuple whose `order_by` values are encoded in `order`. Returns whether it is now a leader.
    fn offer(&mut self, tuple: Tuple<'_>, order: &mut Vec<u8>) -> bool {
        if !self.may_admit(order) {
            return false;
        }
        tuple.each(&mut |value| Direction::default().encode(value, order));
        let is_admitted = self.may_admit(order);
        if is_admitted {
            self.push(Entry { order: order.as_slice().into(), record: Record::of(tuple, order) });
        }
        is_admitted
    }

    fn ranked(&self, bounds: Option<[i64; 2]>) -> impl Iterator<Item = Ranked<'_>> {
        let mut leaders: Vec<_> = self.leaders.iter().collect();
        leaders.sort_unstable();
        leaders.into_iter().zip(1..).map(move |(entry, rank)| Ranked { bounds, record: &entry.record, rank })
    }
}

impl Merge for Ranking {
    fn merge(&mut self, other: &Self) {
        for entry in &other.leaders {
            if self.may_admit(&entry.order) {
                self.push(entry.clone());
            }
        }
    }
}

struct Ranked<'a> {
    bounds: Option<[i64; 2]>,
    record: &'a Record,
    rank: i64,
}

impl Values for Ranked<'_> {
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        self.bounds
            .iter()
            .flatten()
            .for_each(|&time| take(ValueRef::Timestamp(Timestamp::from_millis(time))));
        self.record.each(take);
        take(ValueRef::Int(self.rank));
    }
}

enum Term {
    Field(usize),
    #[cfg_attr(not(feature = "sql"), expect(dead_code, reason = "only SQL makes expressions"))]
    Computed(Box<dyn Expression>),
}

impl Term {
    fn new(text: &str, path: &str, fields: &Fields, spec: &mut Spec<'_>) -> Option<Self> {
        #[cfg(feature = "sql")]
        if fields.position(text).is_none() {
            use crate::builtin::expr::{Expr, report};
            return Some(Self::Computed(Box::new(report(spec, path, Expr::parse(text, fields))?)));
        }
        spec.position(path, fields, text).map(Self::Field)
    }
}

enum Rankings {
    Windowed {
        windows: Windows<Ranking>,
        /// Not if the input has its own, as it has behind a windowed `aggregate`.
        adds_bounds: bool,
    },
    Overall {
        state: State<Ranking>,
        /// The keys to emit at the next flush. Bounded input has none: it is ranked at its end.
        changed: Option<BTreeSet<Key>>,
    },
}

pub struct Top {
    n: usize,
    terms: Vec<(Term, Direction)>,
    /// The input's.
    fields: Fields,
    rankings: Rankings,
}

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Top> {
    let fields = spec.input_fields()?;
    if config.n == 0 {
        spec.problem("n", "`n` must be at least 1");
    }
    if config.order_by.is_empty() {
        spec.problem("order_by", "`order_by` is empty")
            .help("write something like `order_by = \"hits DESC\"`");
    }
    if let Some(input) = spec.inputs().iter().find(|input| input.is_updates) {
        let from = &input.component;
        spec.problem(
            "input",
            format!("`{from}` emits running totals, so a key would be ranked once for each update"),
        )
        .help("give the `aggregate` and this bolt the same `window`");
    }
    if fields.position(RANK).is_some() {
        spec.problem("input", "the input already has a field called `rank`")
            .help("rename it with a `select`");
        return None;
    }
    let mut terms = Vec::new();
    for (at, text) in config.order_by.iter().enumerate() {
        for (value, direction) in split_terms(text).map(read_term) {
            terms.extend(Term::new(value, &format!("order_by.{at}"), fields, spec).map(|it| (it, direction)));
        }
    }
    let key = spec.positions("by", fields, &config.by).unwrap_or_default();
    spec.parallelism(if key.is_empty() { Parallelism::One } else { Parallelism::Auto }).key(key);

    let adds_bounds = config.window.is_some() && BOUNDS.iter().all(|name| fields.position(name).is_none());
    let bounds = BOUNDS.iter().filter(|_| adds_bounds).map(|name| Field::new(*name, Type::Timestamp));
    let emitted = bounds.chain(fields.iter().cloned()).chain([Field::new(RANK, Type::Int)]);
    spec.typed_stream(DEFAULT_STREAM, emitted.collect());
    let rankings = if let Some(window) = config.window {
        let windows = Windows::new(window);
        windows.declare(spec);
        Rankings::Windowed { windows, adds_bounds }
    } else {
        let is_live = spec.inputs().iter().any(|input| !input.is_bounded);
        if is_live {
            spec.emits_updates();
        }
        Rankings::Overall { state: State::default(), changed: is_live.then(BTreeSet::new) }
    };
    let Config { n, order_by, by, window } = config;
    let window = window.map_or_else(|| "overall".to_owned(), |window| window.to_string());
    spec.state_shape(format_args!("top {n} of {fields} in the order {order_by:?} by {by:?}, {window}"));
    Some(Top { n, terms, fields: fields.clone(), rankings })
}

fn ranked_in(window: &Windowed<Ranking>, adds_bounds: bool) -> impl Iterator<Item = Ranked<'_>> {
    window.value.ranked(adds_bounds.then_some([window.start, window.end]))
}

impl Top {
    /// The values of each term, and for each tuple the cause if one of them failed.
    fn evaluate(&mut self, input: &Input<'_>) -> (Vec<Column>, Vec<(usize, String)>) {
        let mut failures = Vec::new();
        let columns = self.terms.iter_mut().map(|(term, _)| match term {
            Term::Field(at) => input.batch().columns()[*at].clone(),
            Term::Computed(expression) => {
                let evaluated = expression.evaluate(input.batch());
                failures.extend(evaluated.failures);
                evaluated.values
            }
        });
        let columns = columns.collect();
        failures.sort_by_key(|(row, _)| *row);
        failures.dedup_by_key(|(row, _)| *row);
        (columns, failures)
    }

    fn add(&mut self, tuple: Tuple<'_>, order: &mut Vec<u8>, out: &mut Output<'_>) {
        let new = || Ranking::new(self.n);
        match &mut self.rankings {
            Rankings::Windowed { windows, adds_bounds } => {
                let offer = |ranking: &mut Ranking| _ = ranking.offer(tuple, order);
                match windows.add_unguarded(tuple.key(), tuple.time(), out.watermark(), new, offer) {
                    Added::Open => {}
                    Added::Late => out.late(tuple),
                    Added::Filled(window) => {
                        ranked_in(&window, *adds_bounds)
                            .for_each(|row| out.with().anchored_to(tuple).emit(row));
                    }
                }
            }
            Rankings::Overall { state, changed } => {
                if state.entry_unguarded(tuple, new).offer(tuple, order) {
                    changed.iter_mut().for_each(|changed| _ = changed.insert(tuple.key().into()));
                }
            }
        }
    }
}

impl Bolt for Top {
    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(match &mut self.rankings {
            Rankings::Windowed { windows, .. } => windows,
            Rankings::Overall { state, .. } => state,
        })
    }

    fn execute_batch(&mut self, input: &Input<'_>, out: &mut Output<'_>) -> Result {
        let (columns, failures) = self.evaluate(input);
        let (mut failures, mut order) = (failures.into_iter().peekable(), Vec::new());
        for tuple in input.tuples() {
            if let Some((_, cause)) = failures.next_if(|(row, _)| *row == tuple.index()) {
                out.reject(tuple, cause);
                continue;
            }
            order.clear();
            for (column, (_, direction)) in columns.iter().zip(&self.terms) {
                direction.encode(column.get(tuple.index()), &mut order);
            }
            self.add(tuple, &mut order, out);
        }
        Ok(())
    }

    fn on_timer(&mut self, key: &Key, time: i64, out: &mut Output<'_>) -> Result {
        if let Rankings::Windowed { windows, adds_bounds } = &mut self.rankings {
            windows
                .close(key, time, out, |it, out| ranked_in(&it, *adds_bounds).for_each(|row| out.emit(row)));
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut Output<'_>) -> Result {
        if let Rankings::Overall { state, changed: Some(changed) } = &mut self.rankings {
            let rankings = std::mem::take(changed).into_iter().filter_map(|key| state.get(&key));
            rankings.flat_map(|ranking| ranking.ranked(None)).for_each(|row| out.emit(row));
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output<'_>) -> Result {
        match &mut self.rankings {
            Rankings::Windowed { windows, adds_bounds } => {
                windows.finish(out, |_, it, out| ranked_in(&it, *adds_bounds).for_each(|row| out.emit(row)));
            }
            Rankings::Overall { state, changed: None } => {
                let rankings = state.sorted_keys().into_iter().filter_map(|key| state.get(&key));
                rankings.flat_map(|ranking| ranking.ranked(None)).for_each(|row| out.emit(row));
            }
            Rankings::Overall { .. } => {}
        }
        Ok(())
    }

    /// The `by` fields are in each of the leaders.
    fn describe(&mut self, key: &Key) -> Option<Value> {
        let ranking = match &self.rankings {
            Rankings::Windowed { windows, .. } => windows.open(key)?.value,
            Rankings::Overall { state, .. } => state.get(key)?.clone(),
        };
        let names = || self.fields.names().chain([RANK]).map(str::to_owned);
        let leaders = ranking.ranked(None).map(|row| Value::Map(names().zip(row.to_values()).collect()));
        Some(Value::Map(vec![("top".to_owned(), Value::List(leaders.collect()))]))
    }
}
