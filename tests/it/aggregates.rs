//! `aggregate`, from a topology file to the output.

use std::io::Write;

use crate::support::{Folder, wait_until};

const SALES: &str =
    "shop,n,price,weight\na,1,0.10,0.1\nb,5,2.00,\na,2,0.20,0.2\na,2,0.35,0.3\n,7,1.00,1e20\n";
const SALES_FIELDS: &str = "fields = ['shop', 'n:int', 'price:decimal(8,2)', 'weight:float']";

/// A spout with these keys, an aggregate with those, and tab-separated output.
fn topology(spout: &str, aggregate: &str) -> String {
    format!(
        "checkpoint_interval = '50ms'\n[spouts.in]\n{spout}\n\
         [bolts.totals]\ntype = 'aggregate'\ninput = 'in'\n{aggregate}\n\
         [bolts.out]\ntype = 'stdout'\ninput = 'totals'\nformat = 'tsv'\n"
    )
}

fn of_sales(aggregate: &str) -> String {
    topology(&format!("type = 'file'\npath = 'sales.csv'\n{SALES_FIELDS}"), aggregate)
}

/// The sorted output, with spaces between the values.
fn results(folder: &Folder, topology: &str, code: i32) -> Vec<String> {
    folder.run(topology).exits(code).sorted_lines().iter().map(|line| line.replace('\t', " ")).collect()
}

#[test]
fn every_function_gives_its_answer() {
    let folder = Folder::with(&[("sales.csv", SALES)]);
    for (compute, expected) in [
        ("'count(*)', 'count(weight)', 'count(DISTINCT n)'", "a 3 3 2"),
        ("'sum(n)', 'sum(price)', 'sum(weight)', 'avg(price)'", "a 5 0.65 0.6 0.216667"),
        ("'min(price)', 'max(weight)', 'max(shop)', 'bool_and(n > 1)'", "a 0.10 0.3 a false"),
        (
            "'median(n)', 'percentile_cont(0.25) WITHIN GROUP (ORDER BY n)', 'percentile_disc(n, 0.1)'",
            "a 2.0 1.5 1",
        ),
        ("'round(var_pop(n), 3)', 'round(stddev(weight), 3)'", "a 0.222 0.1"),
        ("'sum(4 / (n - 1)) FILTER (WHERE n > 1) / count(*) * 3', 'upper(shop)'", "a 8.0 A"),
    ] {
        let results = results(&folder, &of_sales(&format!("by = ['shop']\ncompute = [{compute}]")), 0);
        assert_eq!((results.len(), &*results[1]), (3, expected));
    }
}

#[test]
fn a_grand_total_of_nothing_is_one_row() {
    let folder = Folder::with(&[("sales.csv", "shop,n,price,weight\n")]);
    assert_eq!(results(&folder, &of_sales("compute = ['sum(n)', 'count(*)']\nparallelism = 3"), 0), [" 0"]);
}

#[test]
fn results_do_not_depend_on_parallelism() {
    let run = |tasks: usize| {
        let spout = format!("type = 'generator'\ncount = 20000\nparallelism = {tasks}");
        let compute =
            "'sum(1 / (n + 1))', 'stddev(n)', 'percentile(n * n, 0.9)', 'count(DISTINCT n % 777)', 'sum(n)'";
        results(&Folder::new(), &topology(&spout, &format!("compute = [{compute}]")), 0)
    };
    let alone = run(1);
    assert!(alone[0].ends_with(" 777 199990000"), "{alone:?}");
    assert_eq!(run(3), alone);
}

#[test]
fn more_keys_than_the_combiner_holds_are_all_counted() {
    let compute = (1..=16).map(|it| format!("'sum(n + {it})', ")).collect::<String>();
    let spout = "type = 'generator'\ncount = 20000\nparallelism = 1";
    let topology = topology(spout, &format!("by = ['n']\ncompute = [{compute}'count(*)']"));
    let results = results(&Folder::new(), &topology.replace("50ms", "1h"), 0);
    assert_eq!(results.len(), 20000);
    assert!(results.iter().all(|line| line.ends_with(" 1")));
}

#[test]
fn failures_are_dead_letters_and_the_rest_is_counted() {
    let lines =
        [("a", "1"), ("a", "\"2\""), ("a", "0.5"), ("b", "9223372036854775807"), ("b", "1"), ("c", "0")];
    let lines = lines.map(|(key, n)| format!("{{\"key\":\"{key}\",\"n\":{n}}}\n")).concat();
    let folder = Folder::with(&[("in.jsonl", &lines)]);
    let spout = "type = 'file'\npath = 'in.jsonl'\nfields = ['key', 'n']";
    let topology = topology(spout, "by = ['key']\ncompute = ['count(*)', '3 / sum(n)']");
    assert_eq!(results(&folder, &topology, 3), ["a 2 2.0"]);
    let mut causes: Vec<_> = folder.dead_letters("test").iter().map(|it| it["cause"].to_string()).collect();
    causes.sort();
    assert_eq!(causes.len(), 3);
    for (cause, expected) in causes.iter().zip(["not a number", "division by zero", "overflow"]) {
        assert!(cause.contains(expected), "{cause}");
    }
}

#[test]
fn each_emits_after_every_tuple() {
    let folder = Folder::with(&[("sales.csv", SALES)]);
    for compute in ["sum(n)", "sum(n) + 0"] {
        let topology = of_sales(&format!("by = ['shop']\ncompute = ['{compute}']\nemit = 'each'"));
        assert_eq!(results(&folder, &topology, 0), [" 7", "a 1", "a 3", "a 5", "b 5"]);
    }
}

#[test]
fn updates_emits_the_keys_that_changed() {
    let topology = topology("type = 'stdin'", "by = ['line']\ncompute = ['count(*)']\nemit = 'updates'");
    let folder = Folder::with(&[("test.toml", &topology)]);
    let mut process = folder.streamd(&["run", "test.toml"]).spawn();
    for (line, update) in [("a\n", "a\t1\n"), ("b\n", "b\t1\n"), ("a\n", "a\t2\n")] {
        process.stdin().write_all(line.as_bytes()).unwrap();
        wait_until("an update", || process.stdout().ends_with(update));
    }
    assert_eq!(process.finish().exits(0).stdout, "a\t1\nb\t1\na\t2\n");
}

#[test]
fn windows_give_their_bounds_first() {
    let folder = Folder::with(&[("in.csv", "t,n\n1000,1\n9999,2\n10000,4\n")]);
    let spout = "type = 'file'\npath = 'in.csv'\nfields = ['t:int', 'n:int']\nevent_time = 't + 0'";
    let compute = "compute = ['sum(n) / extract(epoch FROM window_end - window_start)', 'max(n)']";
    assert_eq!(
        results(&folder, &topology(spout, &format!("{compute}\nwindow = {{ tumbling = '10s' }}")), 0),
        [
            "1970-01-01T00:00:00Z 1970-01-01T00:00:10Z 0.3 2",
            "1970-01-01T00:00:10Z 1970-01-01T00:00:20Z 0.4 4"
        ]
    );
}

#[test]
fn check_reports_every_mistake() {
    let folder = Folder::with(&[("sales.csv", SALES)]);
    let compute = "'sum(shop)', 'summ(n)', 'n + 1', 'percentile(n, 95)', 'max(prize)', 'max(count(*))'";
    (folder.check(&of_sales(&format!("by = ['shp']\ncompute = [{compute}]"))).exits(2))
        .says("did you mean `shop`?")
        .says("`sum(shop)` needs numbers")
        .says("did you mean `sum`?")
        .says("`n` is neither in `by`")
        .says("a number from 0 to 1")
        .says("did you mean `price`?")
        .says("`count` is an aggregate");
}

#[test]
fn running_totals_cannot_be_summed() {
    let check = |spout: &str, compute: &str| {
        let second = format!("[bolts.again]\ntype = 'aggregate'\ninput = 'totals'\ncompute = ['{compute}']");
        Folder::new().check(&(topology(spout, "by = ['n']\ncompute = ['count(*) AS c']") + &second))
    };
    check("type = 'generator'", "sum(c)").exits(2).says("running total");
    check("type = 'generator'", "max(c)").exits(0);
    check("type = 'generator'\ncount = 5", "sum(c)").exits(0);
}
