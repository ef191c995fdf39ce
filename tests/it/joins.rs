//! `join` and `dedup`.

use std::fmt::Write as _;
use std::io::Write;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{Folder, sorted_lines, wait_until};

const OUT: &str = "[bolts.out]\ntype = 'stdout'\nformat = 'csv'\ninput = 'it'\n";

/// A spout on `NAME.csv`, whose event time is `t`.
fn csv(name: &str, fields: &str) -> String {
    format!(
        "[spouts.{name}]\ntype = 'file'\npath = '{name}.csv'\nfields = {fields}\nevent_time = 't'\nmax_delay = '100ms'\n"
    )
}

fn join(keys: &str) -> String {
    let spouts = csv("l", "['id:int', 't:int']") + &csv("r", "['id:int', 't:int', 'note']");
    format!("{spouts}[bolts.it]\ntype = 'join'\nleft = 'l'\nright = 'r'\nparallelism = 3\n{keys}\n{OUT}")
}

/// Routes standard input to both sides of a join.
fn live_join(keys: &str) -> String {
    format!(
        r#"
        bolts.sides = {{ type = "route", input = "in", streams = {{ l = "side = 'l'", r = "side = 'r'" }} }}
        [spouts.in]
        type = "stdin"
        format = "tsv"
        fields = ["side", "id:int", "t:int"]
        event_time = "t"
        idle_timeout = "1h"
        [bolts.it]
        type = "join"
        left = {{ from = "sides", stream = "l" }}
        right = {{ from = "sides", stream = "r" }}
        on = "id"
        {keys}
        {OUT}"#
    )
}

#[test]
fn every_kind_of_join_agrees_with_nested_loops() {
    let mut random = StdRng::seed_from_u64(1);
    // Id 0 is hot, and id 1 stands for null.
    let mut side = || -> Vec<(i64, i64)> {
        let mut row =
            |n: i64| (random.random_range(-10..40).max(0), n * 5 - 500 + random.random_range(0..100));
        (0..600).map(&mut row).collect()
    };
    let (left, right) = (side(), side());
    let id = |id: i64| if id == 1 { String::new() } else { id.to_string() };
    let folder = Folder::new();
    folder.write(
        "l.csv",
        left.iter().fold("id,t\n".to_owned(), |all, it| all + &format!("{},{}\n", id(it.0), it.1)),
    );
    folder.write(
        "r.csv",
        right.iter().fold("id,t,note\n".to_owned(), |all, it| all + &format!("{},{},x\n", id(it.0), it.1)),
    );

    for (kind, within) in
        [("inner", Some(40)), ("left", Some(0)), ("right", Some(25)), ("full", Some(40)), ("full", None)]
    {
        let matches = |a: &(i64, i64), b: &(i64, i64)| {
            a.0 == b.0 && a.0 != 1 && within.is_none_or(|within| a.1.abs_diff(b.1) <= within)
        };
        let mut expected = "id,t,right_t,note\n".to_owned();
        for l in &left {
            right
                .iter()
                .filter(|r| matches(l, r))
                .for_each(|r| writeln!(expected, "{},{},{},x", l.0, l.1, r.1).unwrap());
            if matches!(kind, "left" | "full") && !right.iter().any(|r| matches(l, r)) {
                writeln!(expected, "{},{},,", id(l.0), l.1).unwrap();
            }
        }
        for r in
            right.iter().filter(|r| matches!(kind, "right" | "full") && !left.iter().any(|l| matches(l, r)))
        {
            writeln!(expected, "{},,{},x", id(r.0), r.1).unwrap();
        }
        let within = within.map(|millis| format!("within = '{millis}ms'")).unwrap_or_default();
        let found =
            folder.run(&join(&format!("on = 'id'\nkind = '{kind}'\n{within}"))).exits(0).sorted_lines();
        assert!(found == sorted_lines(&expected), "{kind} {within}");
    }
}

#[test]
fn a_live_join_emits_pairs_at_once_and_the_unmatched_when_the_watermark_passes() {
    let late = "[bolts.late]\ntype = 'file'\npath = 'late.tsv'\ninput = { from = 'it', stream = 'late' }";
    let folder = Folder::with(&[("test.toml", &(live_join("within = '1s'\nkind = 'left'") + late))]);
    let mut process = folder.streamd(&["run", "test.toml"]).spawn();
    for (input, expected) in
        [("l\t1\t100\nl\t2\t100\nr\t1\t900\n", "l,1,100,r,900"), ("r\t3\t1101\n", "l,2,100,,")]
    {
        process.stdin().write_all(input.as_bytes()).unwrap();
        wait_until(expected, || process.stdout().lines().last() == Some(expected));
    }
    process.stdin().write_all(b"r\t2\t500\n").unwrap();
    assert_eq!(process.finish().exits(0).stdout.lines().count(), 3);
    assert_eq!(folder.read("late.tsv"), "\t2\t\tr\t500\n");
}

#[test]
fn a_pair_has_the_later_time_whichever_tuple_came_last() {
    let folder =
        Folder::with(&[("l.csv", "id,t\n1,999\n2,1001\n"), ("r.csv", "id,t,note\n2,999,x\n1,1001,x\n")]);
    let count = "[bolts.n]\ntype = 'aggregate'\ninput = 'it'\ncompute = 'count(*) AS n'\nwindow = { tumbling = '1s' }";
    let topology = join("on = 'id'\nwithin = '1s'").replace("input = 'it'", "input = 'n'") + count;
    assert_eq!(
        folder.run(&topology).exits(0).stdout,
        "window_start,window_end,n\n1970-01-01T00:00:01Z,1970-01-01T00:00:02Z,2\n"
    );
}

#[test]
fn keys_may_have_different_names() {
    let folder = Folder::with(&[("l.csv", "id,t\n5,1\n6,2\n"), ("r.csv", "id,t,note\n9,5,x\n")]);
    assert_eq!(
        folder.run(&join("on = 'id = right.t'")).exits(0).stdout,
        "id,t,right_id,right_t,note\n5,1,9,5,x\n"
    );
}

#[test]
fn an_untyped_key_that_can_never_match_is_a_dead_letter() {
    let lines = "{\"id\": 5, \"t\": 1}\n{\"id\": \"5\", \"t\": 2}\n";
    let folder = Folder::with(&[("l.jsonl", lines), ("r.csv", "id,t,note\n5,3,x\n")]);
    let topology =
        join("on = 'id'").replace("l.csv", "l.jsonl").replace("['id:int', 't:int']", "['id', 't:int']");
    assert_eq!(folder.run(&topology).exits(3).stdout, "id,t,right_t,note\n5,1,3,x\n");
    assert!(folder.dead_letters("test")[0]["cause"].to_string().contains("can never equal `id:int`"));
}

#[test]
fn check_refuses_joins_that_cannot_work() {
    let folder = Folder::with(&[("l.csv", "id,t\n"), ("r.csv", "id,t,note\n")]);
    folder
        .check(&join("on = ['id = note', 'note']"))
        .exits(2)
        .says("can never equal")
        .says("the left input has");
    let endless =
        "spouts.in.type = 'generator'\nbolts.it = { type = 'join', left = 'in', right = 'in', on = 'n' }\n";
    folder.check(&format!("{endless}{OUT}")).exits(2).says("without `within`");
}

#[test]
fn dedup_passes_first_occurrences() {
    let folder =
        Folder::with(&[("l.csv", "id,t\n1,50\n1,50\n2,55\n1,60\n1,61\n1,39\n1,45\n,70\n,70\n1,9000\n")]);
    let dedup = |keys: &str| {
        let topology = format!(
            "{}[bolts.it]\ntype = 'dedup'\ninput = 'l'\n{keys}\n{OUT}",
            csv("l", "['id:int', 't:int']")
        );
        folder.run(&topology).exits(0).sorted_lines().join(" ")
    };
    assert_eq!(dedup("by = 'id'"), ",70 1,50 2,55 id,t");
    assert_eq!(dedup("by = 'id'\nwithin = '10ms'"), ",70 1,39 1,50 1,61 1,9000 2,55 id,t");
    assert_eq!(dedup(""), ",70 1,39 1,45 1,50 1,60 1,61 1,9000 2,55 id,t");
}

#[test]
fn dedup_lets_no_repeat_through_as_the_watermark_moves() {
    let topology = format!(
        "[spouts.in]\ntype = 'stdin'\nformat = 'tsv'\nfields = ['id', 't:int']\nevent_time = 't'\nidle_timeout = '1h'\n\
         [bolts.it]\ntype = 'dedup'\ninput = 'in'\nby = 'id'\nwithin = '10ms'\nparallelism = 1\n{OUT}"
    );
    let folder = Folder::with(&[("test.toml", &topology)]);
    let mut process = folder.streamd(&["run", "test.toml"]).spawn();
    for (input, expected) in [("a\t0\nb\t20\n", "b,20"), ("a\t10\nc\t100\n", "c,100"), ("d\t100\n", "d,100")]
    {
        process.stdin().write_all(input.as_bytes()).unwrap();
        wait_until(expected, || process.stdout().contains(expected));
    }
    process.stdin().write_all(b"a\t5\na\t100\n").unwrap();
    assert_eq!(process.finish().exits(3).stdout, "id,t\na,0\nb,20\nc,100\nd,100\na,100\n");
    assert_eq!(folder.dead_letters("test").len(), 1);
}

#[test]
fn a_stream_joins_with_itself() {
    let folder = Folder::with(&[("l.csv", "id,t\n1,2\n2,3\n"), ("r.csv", "id,t,note\n")]);
    let topology = join("on = 't = id'").replace("right = 'r'", "right = 'l'");
    assert_eq!(folder.run(&topology).exits(0).stdout, "id,t,right_id,right_t\n1,2,2,3\n");
}
