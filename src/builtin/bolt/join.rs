//! `join`: pairs the tuples of two inputs that have equal keys and are at most `within` apart in event time.
//!
//! Each tuple is matched against what the other side has stored, and then stored itself until the watermark
//! shows that no partner can come. A tuple behind the watermark is late, since its partners may be gone.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::timeline::{Timeline, within_millis};
use crate::component::{
    Bolt, DEFAULT_STREAM, Interval, LATE_STREAM, Managed, Output, Parallelism, Result, Spec, State, Tuple,
};
use crate::tuple::{Field, Fields, Key, Record, Type, ValueRef, Values};

const LEFT: usize = 0;
const RIGHT: usize = 1;

#[derive(Deserialize)]
pub struct Config {
    on: Vec<String>,
    within: Option<Interval>,
    #[serde(default)]
    kind: Kind,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    Inner,
    Left,
    Right,
    Full,
}

impl Kind {
    fn keeps_unmatched(self, side: usize) -> bool {
        matches!((self, side), (Self::Full, _) | (Self::Left, LEFT) | (Self::Right, RIGHT))
    }
}

/// A field's position on each side.
type Pair = [usize; 2];

/// Reads `name` or `left_name = right_name`.
fn read_pair(text: &str, path: &str, sides: [&Fields; 2], spec: &mut Spec<'_>) -> Option<Pair> {
    let is_name = sides.iter().all(|fields| fields.position(text).is_some());
    let (left, right) = text.split_once('=').filter(|_| !is_name).unwrap_or((text, text));
    let [left, right] = [(left, LEFT), (right.trim_start_matches('='), RIGHT)].map(|(name, side)| {
        let (name, fields, side) = (name.trim(), sides[side], ["left", "right"][side]);
        let unqualified = name.strip_prefix(side).and_then(|name| name.strip_prefix('.'));
        let position = fields.position(name).or_else(|| fields.position(unqualified?));
        if position.is_none() {
            spec.problem(path, format!("unknown field `{name}`: the {side} input has {fields}"))
                .suggest(name, fields.names());
        }
        position
    });
    let pair = [left?, right?];
    let (left, right) = (&sides[LEFT][pair[LEFT]], &sides[RIGHT][pair[RIGHT]]);
    if !can_be_equal(left.ty, right.ty) {
        spec.problem(path, format!("`{left}` on the left can never equal `{right}` on the right"))
            .help("give them the same type, in the spout's `fields` or with a `select`");
    }
    Some(pair)
}

fn can_be_equal(left: Type, right: Type) -> bool {
    left == right
        || matches!((left, right), (Type::Any, _) | (_, Type::Any) | (Type::Decimal(..), Type::Decimal(..)))
}

/// Where each emitted field comes from: all of the left's, then the right's but for keys of the same name.
struct Layout {
    /// For each left field, the right key that stands in for it when there is no left tuple.
    stand_ins: Vec<Option<usize>>,
    right: Vec<usize>,
}

impl Layout {
    fn new([left, right]: [&Fields; 2], pairs: &[Pair]) -> (Self, Fields) {
        let shared = || pairs.iter().filter(|pair| left[pair[LEFT]].name == right[pair[RIGHT]].name);
        let stand_in = |at| shared().find(|pair| pair[LEFT] == at).map(|pair| pair[RIGHT]);
        let layout = Self {
            stand_ins: (0..left.len()).map(stand_in).collect(),
            right: (0..right.len()).filter(|&at| shared().all(|pair| pair[RIGHT] != at)).collect(),
        };
        let left_fields = left.iter().zip(&layout.stand_ins).map(|(field, stand_in)| match stand_in {
            Some(at) if field.ty != right[*at].ty => Field::new(&field.name, Type::Any),
            _ => field.clone(),
        });
        let right_fields = layout.right.iter().map(|&at| {
            let mut field = right[at].clone();
            let is_taken =
                |name: &str| left.position(name).is_some() || right.position(name).is_some_and(|it| it != at);
            while is_taken(&field.name) {
                field.name.insert_str(0, "right_");
            }
            field
        });
        let fields = left_fields.chain(right_fields).collect();
        (layout, fields)
    }

    /// The emit for a tuple of `side` and its partner, if it has one.
    fn joined<'a>(&'a self, side: usize, own: &'a Record, partner: Option<&'a Record>) -> Joined<'a> {
        let (left, right) = if side == LEFT { (Some(own), partner) } else { (partner, Some(own)) };
        Joined { layout: self, left, right }
    }
}

struct Joined<'a> {
    layout: &'a Layout,
    left: Option<&'a Record>,
    right: Option<&'a Record>,
}

impl Values for Joined<'_> {
    fn each(&self, take: &mut impl FnMut(ValueRef<'_>)) {
        let right: SmallVec<[_; 16]> = self.right.into_iter().flat_map(Record::values).collect();
        let from_right = |at: usize| right.get(at).copied().unwrap_or(ValueRef::Null);
        match self.left {
            Some(left) => left.each(take),
            None => self.layout.stand_ins.iter().for_each(|at| take(at.map_or(ValueRef::Null, from_right))),
        }
        self.layout.right.iter().for_each(|&at| take(from_right(at)));
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    record: Record,
    is_matched: bool,
}

type Sides = [Timeline<Stored>; 2];

fn no_sides() -> Sides {
    [Timeline::new(), Timeline::new()]
}

fn earliest(sides: &Sides) -> Option<i64> {
    sides.iter().filter_map(Timeline::earliest).min()
}

pub struct Join {
    kind: Kind,
    /// Without it, time plays no part and tuples are kept to the end of input.
    within: Option<i64>,
    layout: Layout,
    /// For each side, its untyped keys and the field on the other side whose type they must have.
    untyped_keys: [Vec<(usize, Field)>; 2],
    stored: State<Sides>,
    buffer: Vec<u8>,
}

pub fn build(config: Config, spec: &mut Spec<'_>) -> Option<Join> {
    let [left, right] = spec.inputs() else {
        spec.problem("", "a join takes two inputs").help("give it one `left` and one `right`");
        return None;
    };
    let sides = [&left.stream.fields, &right.stream.fields];
    if config.on.is_empty() {
        spec.problem("on", "`on` names no field").help("write `on = \"id\"` or `on = \"id = order_id\"`");
    }
    let within = within_millis(config.within, spec);
    if within.is_none() && !(left.is_bounded && right.is_bounded) {
        spec.problem(
            "",
            "the input never ends, so without `within` this join would keep every tuple for ever",
        )
        .help("add `within = \"10m\"`: how far apart in time two tuples may be");
    }
    let pairs = config.on.iter().enumerate().map(|(at, on)| read_pair(on, &format!("on.{at}"), sides, spec));
    let pairs: Vec<Pair> = pairs.collect::<Vec<_>>().into_iter().collect::<Option<_>>()?;
    let (layout, fields) = Layout::new(sides, &pairs);

    spec.keys([LEFT, RIGHT].map(|side| pairs.iter().map(|pair| pair[side]).collect()).into());
    spec.parallelism(Parallelism::Auto).typed_stream(DEFAULT_STREAM, fields.clone());
    let timed = within.map_or("", |_| ", for a time");
    spec.state_shape(format_args!("join of {} with {} on {pairs:?}{timed}", sides[LEFT], sides[RIGHT]));
    if within.is_some() {
        spec.typed_stream(LATE_STREAM, fields);
    }
    if left.is_updates || right.is_updates {
        spec.emits_updates();
    }
    let untyped_keys = [LEFT, RIGHT].map(|side| {
        let untyped = pairs.iter().filter(|pair| sides[side][pair[side]].ty == Type::Any);
        untyped.map(|pair| (pair[side], sides[1 - side][pair[1 - side]].clone())).collect()
    });
    Some(Join {
        kind: config.kind,
        within,
        layout,
        untyped_keys,
        stored: State::default(),
        buffer: Vec::new(),
    })
}

impl Join {
    /// Why the tuple's key can equal none on the other side, which `check` could not tell.
    fn type_clash(&self, side: usize, tuple: Tuple<'_>) -> Option<String> {
        self.untyped_keys[side].iter().find_map(|(at, other)| {
            let (name, value) = (&tuple.fields()[*at].name, tuple.row().get(*at));
            let clashes = !can_be_equal(value.ty(), other.ty)
                || matches!(value, ValueRef::Nested(_)) && other.ty != Type::Any;
            clashes.then(|| format!("`{name}` is {}, which can never equal `{other}`", value.describe()))
        })
    }

    /// The first watermark at which a tuple of this time can get no more partners.
    fn expiry(within: i64, time: i64) -> i64 {
        time.saturating_add(within).saturating_add(1)
    }

    /// Frees the key's tuples that have expired by `now`, and emits those that stayed unmatched.
    fn expire(&mut self, key: &Key, now: i64, out: &mut Output<'_>) {
        let within = self.within.unwrap_or(0);
        let sides = self.stored.entry_unguarded(key, no_sides);
        let mut last = i64::MIN;
        for (side, stored) in sides.iter_mut().enumerate() {
            while let Some((time, stored)) = stored.pop_if(|time| Self::expiry(within, time) <= now) {
                last = last.max(Self::expiry(within, time));
                if !stored.is_matched && self.kind.keeps_unmatched(side) {
                    if self.within.is_some() {
                        out.set_time(time.saturating_add(within));
                    }
                    out.emit(self.layout.joined(side, &stored.record, None));
                }
            }
        }
        match earliest(sides) {
            Some(time) => self.stored.set_timer(key, Self::expiry(within, time)),
            None => self.stored.remove(key),
        }
        if self.within.is_some() && now == i64::MAX {
            // It never fires, but a run that resumes on more input starts with its watermark there.
            self.stored.set_timer(key, last);
        }
    }
}

impl Bolt for Join {
    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.stored)
    }

    fn execute(&mut self, tuple: Tuple<'_>, out: &mut Output<'_>) -> Result {
        let side = tuple.source().index;
        if let Some(cause) = self.type_clash(side, tuple) {
            out.reject(tuple, cause);
            return Ok(());
        }
        let record = Record::of(tuple, &mut self.buffer);
        let time = self.within.map_or(0, |_| tuple.time());
        if self.within.is_some() && time < out.watermark() {
            match out.is_subscribed(LATE_STREAM) {
                true => out.to(LATE_STREAM).emit(self.layout.joined(side, &record, None)),
                false => out.late(tuple),
            }
            return Ok(());
        }
        if tuple.key().values().any(|value| value == ValueRef::Null) {
            if self.kind.keeps_unmatched(side) {
                out.emit(self.layout.joined(side, &record, None));
            }
            return Ok(());
        }
        let sides = self.stored.entry_unguarded(tuple, no_sides);
        let mut is_matched = false;
        for (partner_time, partner) in sides[1 - side].around(time, self.within.unwrap_or(0)) {
            (is_matched, partner.is_matched) = (true, true);
            let least = self.within.map_or(i64::MIN, |_| partner_time);
            out.with().not_before(least).emit(self.layout.joined(side, &record, Some(&partner.record)));
        }
        let is_earliest = earliest(sides).is_none_or(|earliest| time < earliest);
        sides[side].insert(time, Stored { record, is_matched });
        if let Some(within) = self.within.filter(|_| is_earliest) {
            self.stored.set_timer(tuple, Self::expiry(within, time));
        }
        Ok(())
    }

    fn on_timer(&mut self, key: &Key, time: i64, out: &mut Output<'_>) -> Result {
        self.expire(key, if out.watermark() == i64::MAX { i64::MAX } else { time }, out);
        Ok(())
    }

    fn finish(&mut self, out: &mut Output<'_>) -> Result {
        self.stored.sorted_keys().iter().for_each(|key| self.expire(key, i64::MAX, out));
        Ok(())
    }
}
