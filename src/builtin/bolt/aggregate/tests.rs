//! The accumulators and the combiner's table, each against a plain way to get the same answer.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::accumulator::{Accumulator, Kind};
use super::groups::Groups;
use super::sketch::Sketch;
use super::sum::Sum;
use crate::tuple::{BatchBuilder, Decimal, Field, Key, ToValue, Type, Value, ValueRef};

fn sum_of(values: impl IntoIterator<Item = ValueRef<'static>>) -> Sum {
    let mut sum = Sum::default();
    values.into_iter().for_each(|value| sum.add(value));
    sum
}

fn sketch_of(numbers: impl IntoIterator<Item = f64>) -> Sketch {
    let mut sketch = Sketch::default();
    numbers.into_iter().for_each(|number| sketch.add(number));
    sketch
}

#[test]
fn a_sum_may_pass_the_range_of_its_type_on_the_way() {
    assert_eq!(
        sum_of([i64::MAX, i64::MAX, -i64::MAX].map(ValueRef::Int)).total(false),
        Some(Value::Int(i64::MAX))
    );
    assert_eq!(sum_of([i64::MAX, 1].map(ValueRef::Int)).total(false), None);
    assert_eq!(sum_of([i64::MIN, -1].map(ValueRef::Int)).total(false), None);
    let large = |sign: i128| Decimal { units: sign * 9 * 10_i128.pow(37), scale: 2 };
    let decimals = |signs: &[i128]| sum_of(signs.iter().map(|&sign| ValueRef::Decimal(large(sign))));
    assert_eq!(decimals(&[1, 1, 1, -1, -1]).total(true), Some(Value::Decimal(large(1))));
    assert_eq!(decimals(&[1, 1]).total(true), None);
    assert_eq!(sum_of([f64::MAX, f64::MAX].map(ValueRef::Float)).total(false), None);
    assert_eq!(
        sum_of([1.0, f64::INFINITY].map(ValueRef::Float)).total(false),
        Some(Value::Float(f64::INFINITY))
    );
}

#[test]
fn an_average_of_decimals_is_rounded() {
    let sum = sum_of([ValueRef::Decimal(Decimal { units: -200, scale: 2 })]);
    assert_eq!(sum.average(3, true).unwrap().to_string(), "-0.666667");
}

#[test]
fn a_small_variance_survives_a_large_mean() {
    let (mut sum, mut squares) = (Sum::default(), Sum::default());
    for number in [1e12 + 1.0, 1e12 + 2.0, 1e12 + 3.0] {
        sum.add_float(number);
        squares.add_square(number);
    }
    assert_eq!(sum.spread(&squares, 3), Some(6.0));
}

#[test]
fn percentiles_are_exact_on_few_values_and_close_on_many() {
    let few = sketch_of((1..=100).map(f64::from));
    assert_eq!([0.0, 0.5, 1.0].map(|it| few.percentile(it, true).unwrap()), [1.0, 50.5, 100.0]);
    assert_eq!([0.0, 0.07, 0.5, 1.0].map(|it| few.percentile(it, false).unwrap()), [1.0, 7.0, 50.0, 100.0]);

    let number = |rank: u32| f64::from(rank).powi(3);
    let many = sketch_of((0..=20_000).map(number));
    for rank in [0, 200, 10_000, 19_800, 20_000] {
        let found = many.percentile(f64::from(rank) / 20_000.0, true).unwrap();
        assert!((found - number(rank)).abs() <= number(rank) * 0.005, "{found} at {rank}");
    }
    let mut merged = sketch_of((0..500).map(number));
    merged.merge(&sketch_of((500..=20_000).rev().map(number)));
    assert_eq!(merged, many);
}

fn number() -> impl Strategy<Value = Value> {
    prop_oneof![
        (-9_i64..9).prop_map(Value::Int),
        any::<i64>().prop_map(Value::Int),
        (-1e30..1e30).prop_map(Value::Float),
        (-1.0..1.0).prop_map(Value::Float)
    ]
}

fn key_value(kind: u8) -> BoxedStrategy<Value> {
    let text = "[a\\x00é]{0,2}|a{14,17}|[a-z]{4}".prop_map(Value::String);
    let int = prop_oneof![-3_i64..3, any::<i64>()].prop_map(Value::Int);
    match kind {
        0 => prop_oneof![9 => text, 1 => Just(Value::Null)].boxed(),
        1 => prop_oneof![9 => int, 1 => Just(Value::Null)].boxed(),
        _ => prop_oneof![text, int].boxed(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_sum_of_floats_is_the_true_sum_rounded_once(terms in prop::collection::vec((any::<i32>(), 0..88_u32), 1..50)) {
        let terms: Vec<_> = terms.into_iter().map(|(digits, shift)| i128::from(digits) << shift).collect();
        let sum = sum_of(terms.iter().map(|&term| ValueRef::Float(term as f64)));
        prop_assert_eq!(sum.total(false), Some(Value::Float(terms.iter().sum::<i128>() as f64)));
    }

    #[test]
    fn partial_results_merge_to_the_whole(values in prop::collection::vec(number(), 1..30), parts in 1..8_usize) {
        for kind in [Kind::Sum, Kind::Squares, Kind::Min, Kind::Max, Kind::Sketch] {
            let fold = |values: &[Value]| {
                let mut accumulator = Accumulator::Empty;
                values.iter().for_each(|value| value.visit(|value| accumulator.add(kind, value)));
                accumulator
            };
            let mut merged = Accumulator::Empty;
            for part in values.chunks(parts).rev() {
                fold(part).to_partial().visit(|partial| merged.merge_partial(kind, partial)).unwrap();
            }
            let result = |accumulator| match accumulator {
                Accumulator::Sum(sum) => format!("{:?}", sum.total(false)),
                other => format!("{other:?}"),
            };
            prop_assert_eq!(result(merged), result(fold(&values)));
        }
    }

    #[test]
    fn groups_stand_for_their_keys(
        (kind, batches) in (0..3_u8).prop_flat_map(|kind| {
            (Just(kind), prop::collection::vec(prop::collection::vec(key_value(kind), 0..400), 1..5))
        }),
    ) {
        let ty = [Type::String, Type::Int, Type::Any][usize::from(kind)];
        let mut builder = BatchBuilder::new(&[Field::new("key", ty)].into_iter().collect());
        let (mut groups, mut assigned, mut seen) = (Groups::default(), Vec::new(), std::collections::HashSet::new());
        for (at, values) in batches.iter().enumerate() {
            if at == 2 {
                groups.clear();
                seen.clear();
            }
            builder.push([Value::Null]).unwrap();
            values.iter().for_each(|value| builder.push([value]).unwrap());
            groups.assign(&builder.finish().slice(1, values.len()), &[0], &mut assigned);
            prop_assert_eq!(assigned.len(), values.len());
            for (value, &group) in values.iter().zip(&assigned) {
                prop_assert_eq!(Key::of(groups.key(group as usize)), Key::of([value]));
                seen.insert(Key::of([value]));
            }
            prop_assert!(ty == Type::Any || groups.len() == seen.len());
        }
    }
}
