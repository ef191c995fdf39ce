//! Seeded properties of the batch format.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn scalar(ty: Type) -> BoxedStrategy<Value> {
    match ty {
        Type::String => prop_oneof!["\\PC{0,6}", "x{250,260}"].prop_map(Value::String).boxed(),
        Type::Int => any::<i64>().prop_map(Value::Int).boxed(),
        Type::Float => (-1e300..1e300).prop_map(Value::Float).boxed(),
        Type::Decimal(_, scale) => {
            any::<i64>().prop_map(move |it| Value::Decimal(Decimal { units: it.into(), scale })).boxed()
        }
        Type::Bool => any::<bool>().prop_map(Value::Bool).boxed(),
        Type::Bytes => prop::collection::vec(any::<u8>(), 0..5).prop_map(Value::Bytes).boxed(),
        Type::Date => any::<i32>().prop_map(|it| Value::Date(Date(it))).boxed(),
        Type::Timestamp => any::<i64>().prop_map(|it| Value::Timestamp(Timestamp(it))).boxed(),
        Type::Any => {
            let leaf = prop::sample::select(&TYPES[..8]).prop_flat_map(scalar);
            let nest = |inner: BoxedStrategy<Value>| {
                let map = prop::collection::vec(("[a-c]", inner.clone()), 0..3).prop_map(Value::Map);
                prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::List), map]
            };
            leaf.prop_recursive(2, 6, 3, nest).boxed()
        }
    }
}

const TYPES: [Type; 9] = [
    Type::String,
    Type::Int,
    Type::Float,
    Type::Decimal(30, 4),
    Type::Bool,
    Type::Bytes,
    Type::Date,
    Type::Timestamp,
    Type::Any,
];

type Table = (Fields, Vec<(Vec<Value>, Ancestry)>);

/// Each field holds values of one type and nulls, and is declared with that type or as `any`.
fn table() -> impl Strategy<Value = Table> {
    prop::collection::vec((prop::sample::select(&TYPES), any::<bool>()), 0..4).prop_flat_map(|columns| {
        let declare =
            |(at, &(ty, is_typed))| Field::new(format!("f{at}"), if is_typed { ty } else { Type::Any });
        let fields: Fields = columns.iter().enumerate().map(declare).collect();
        let row: Vec<_> =
            columns.iter().map(|&(ty, _)| prop_oneof![1 => Just(Value::Null), 3 => scalar(ty)]).collect();
        let lineage = (any::<i64>(), prop::option::of(0..99_u64), prop::collection::vec(1..9_u64, 0..3));
        let ancestry = lineage.prop_map(|(time, position, roots)| Ancestry {
            time: Some(time),
            origin: position.map(|position| Origin { source: "file".into(), position }),
            roots: roots.into(),
        });
        (Just(fields), prop::collection::vec((row, ancestry), 1..20))
    })
}

fn build((fields, rows): &Table) -> Batch {
    let mut builder = BatchBuilder::new(fields);
    for (at, (values, _)) in rows.iter().enumerate() {
        // A row that is taken back must leave no trace.
        builder.push(&rows[rows.len() - 1 - at].0).unwrap();
        builder.truncate(at);
        builder.push(values).unwrap();
    }
    let mut batch = builder.finish();
    batch.lineage =
        Lineage::from_ancestries(&rows.iter().map(|(_, ancestry)| ancestry.clone()).collect::<Vec<_>>());
    batch
}

fn contents(batch: &Batch) -> Vec<(Vec<Value>, Ancestry)> {
    (0..batch.len()).map(|row| (batch.row(row).to_values(), batch.lineage.ancestry(row))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_slice_survives_the_wire(table in table(), a: prop::sample::Index, b: prop::sample::Index) {
        let (batch, start) = (build(&table), a.index(table.1.len()));
        let len = b.index(batch.len() - start + 1);
        let received = Batch::from_wire(batch.slice(start, len).to_wire()).unwrap();
        prop_assert_eq!(contents(&received), &table.1[start..start + len]);
    }

    #[test]
    fn taking_and_joining_keep_rows_whole(table in table(), picks in prop::collection::vec(any::<prop::sample::Index>(), 1..9)) {
        let rows: Vec<_> = picks.iter().map(|pick| pick.index(table.1.len()) as u32).collect();
        let batch = build(&table);
        let (taken, expected) = (batch.take(&rows), rows.iter().map(|&row| table.1[row as usize].clone()).collect::<Vec<_>>());
        prop_assert_eq!(contents(&taken), &expected[..]);
        if taken.is_like(&batch) {
            prop_assert_eq!(contents(&Batch::concat(&[taken, batch])), [expected, table.1].concat());
        }
    }

    #[test]
    fn a_damaged_archive_is_refused_or_readable(table in table(), at: prop::sample::Index, byte: u8, cut: bool) {
        let mut archive = build(&table).to_wire();
        let at = at.index(archive.len());
        if cut { archive.resize(at, 0) } else { archive[at] = byte }
        if let Ok(batch) = Batch::from_wire(archive) {
            prop_assert_eq!(contents(&batch).len(), batch.len());
        }
    }

    #[test]
    fn a_key_depends_on_the_values_and_not_on_the_batch(table in table()) {
        let (batch, mut keys) = (build(&table), Keys::default());
        keys.fill(&batch, &(0..table.0.len()).collect::<Vec<_>>());
        for (key, (values, _)) in keys.iter().zip(&table.1) {
            let alone = Key::of(values);
            prop_assert_eq!(key, alone.as_ref());
            prop_assert_eq!(Key::of(key), alone);
        }
    }
}

#[test]
fn every_key_group_has_one_owner() {
    for tasks in 1..=KEY_GROUPS {
        let owners = (0..tasks).flat_map(|task| groups_of_task(task, tasks).map(move |group| (group, task)));
        assert!(owners.eq((0..KEY_GROUPS).map(|group| (group, task_of_group(group, tasks)))));
    }
}

#[test]
fn the_key_encoding_is_that_of_the_stored_format() {
    let key = Key::of(("ab", 1.0, 0.5, None::<bool>));
    assert_eq!(
        key.bytes(),
        [&[5, 2, b'a', b'b', 2, 1][..], &[0; 7], &[3], &0.5_f64.to_le_bytes(), &[0]].concat()
    );
    assert_eq!(Key::of(["streamd"]).as_ref().group(), 204);
}
