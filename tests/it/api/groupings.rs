use std::collections::{BTreeMap, BTreeSet};
use std::sync::Barrier;

use streamd::component::Grouping;
use streamd::prelude::*;
use streamd::topology::Declarer;

use super::{Log, counting_to, each, numbers};

const COUNT: i64 = 3000;

/// For each `n`, the tasks that got it. Tuples also have `key` = `n` % 10.
fn deliveries(tasks: usize, subscribe: impl FnOnce(Declarer) -> Declarer) -> BTreeMap<i64, Vec<usize>> {
    let (log, verdicts) = (Log::default(), Log::default());
    let mut topology = TopologyBuilder::new("test");
    topology.spout("numbers", numbers(COUNT as u64, false, &verdicts));
    let keyed = each(&["n", "key"], |tuple, out, _| {
        out.emit((tuple.get::<i64>(0)?, tuple.get::<i64>(0)? % 10));
        Ok(())
    });
    topology.bolt("keyed", keyed).parallelism(2).shuffle("numbers");
    let seen = log.clone();
    let note = each(&[], move |tuple, _, context| {
        seen.push(format!("{} {}", tuple.get::<i64>("n")?, context.index()));
        Ok(())
    });
    subscribe(topology.bolt("note", note).parallelism(tasks));
    LocalCluster::new().run(&topology).unwrap();
    assert_eq!((verdicts.count("ack"), verdicts.count("fail")), (COUNT as usize, 0));
    let mut deliveries = BTreeMap::<_, Vec<_>>::new();
    for line in log.sorted() {
        let (n, task) = line.split_once(' ').unwrap();
        deliveries.entry(n.parse().unwrap()).or_default().push(task.parse().unwrap());
    }
    deliveries
}

fn tasks_by_key(deliveries: &BTreeMap<i64, Vec<usize>>) -> Vec<BTreeSet<usize>> {
    assert_eq!(deliveries.values().map(Vec::len).collect::<Vec<_>>(), [1; COUNT as usize]);
    (0..10)
        .map(|key| deliveries.iter().filter(|(n, _)| *n % 10 == key).map(|(_, tasks)| tasks[0]).collect())
        .collect()
}

#[test]
fn shuffles_deliver_once_and_use_every_task() {
    for grouping in [Grouping::Shuffle, Grouping::LocalOrShuffle, Grouping::None] {
        let used = tasks_by_key(&deliveries(3, |bolt| bolt.grouped("keyed", grouping)));
        assert_eq!(used.into_iter().flatten().collect::<BTreeSet<_>>(), [0, 1, 2].into());
    }
}

#[test]
fn fields_keeps_a_key_on_one_task_and_partial_key_on_two() {
    let by_fields = tasks_by_key(&deliveries(4, |bolt| bolt.fields("keyed", ["key"])));
    assert!(by_fields.iter().all(|tasks| tasks.len() == 1));
    assert!(by_fields.iter().any(|tasks| *tasks != by_fields[0]));
    let by_partial_key = tasks_by_key(&deliveries(4, |bolt| bolt.partial_key("keyed", ["key"])));
    assert_eq!(by_partial_key.iter().map(BTreeSet::len).max(), Some(2));
}

#[test]
fn all_reaches_every_task_and_global_the_first() {
    assert_eq!(deliveries(3, |bolt| bolt.all("keyed")), (0..COUNT).map(|n| (n, vec![0, 1, 2])).collect());
    assert_eq!(deliveries(3, |bolt| bolt.global("keyed")), (0..COUNT).map(|n| (n, vec![0])).collect());
}

#[test]
fn a_custom_grouping_chooses_none_one_or_several() {
    #[derive(Serialize, Deserialize)]
    struct Bits;

    impl CustomGrouping for Bits {
        fn choose(&mut self, tuple: Tuple, tasks: usize, chosen: &mut Vec<usize>) {
            chosen.extend((0..tasks).filter(|bit| tuple.get::<i64>("n").unwrap() >> bit & 1 == 1));
        }
    }

    let expected =
        (0..COUNT).filter(|n| n % 4 != 0).map(|n| (n, (0..2).filter(|bit| n >> bit & 1 == 1).collect()));
    assert_eq!(deliveries(2, |bolt| bolt.custom("keyed", Bits)), expected.collect());
}

#[test]
fn a_direct_emit_reaches_the_task_that_it_names() {
    let (log, mut topology) = (Log::default(), counting_to(6));
    let choose = each(&["n"], |tuple, out, context| {
        out.with().direct(context.tasks_of("note")?.start + tuple.get::<u32>("n")? % 3).emit(tuple);
        Ok(())
    });
    topology.bolt("choose", choose).input("numbers");
    let seen = log.clone();
    let note = each(&[], move |tuple, _, context| {
        seen.push(format!("{}@{}", tuple.get::<i64>("n")?, context.index()));
        Ok(())
    });
    topology.bolt("note", note).parallelism(3).direct("choose");
    LocalCluster::new().run(&topology).unwrap();
    assert_eq!(log.sorted(), ["0@0", "1@1", "2@2", "3@0", "4@1", "5@2"]);
}

#[test]
fn ten_slow_tuples_use_ten_tasks() {
    // The run ends only if all ten are being executed at once.
    let (together, mut topology) = (Barrier::new(10), counting_to(10));
    let wait = each(&[], move |_, _, _| {
        together.wait();
        Ok(())
    });
    topology.bolt("wait", wait).parallelism(10).shuffle("numbers");
    assert_eq!(LocalCluster::new().run(&topology).unwrap().counts("wait").acked, 10);
}
