//! Expressions against small batches. A row's outcome is its value as text, or `!` and the cause.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::tuple::{BatchBuilder, Decimal, Field, Value};

fn fields(names: &str) -> Fields {
    names.split_whitespace().map(|name| Field::parse(name, Type::Any).unwrap()).collect()
}

fn outcomes(expr: &mut Expr, fields: &Fields, rows: &[Vec<Value>]) -> Vec<String> {
    let mut batch = BatchBuilder::new(fields);
    rows.iter().for_each(|row| batch.push(row).unwrap());
    let evaluated = expr.evaluate(&batch.finish());
    let outcome =
        |row| failure(&evaluated, row).map_or(evaluated.values.get(row).to_string(), |it| format!("!{it}"));
    (0..rows.len()).map(outcome).collect()
}

/// `rows` is a JSON list of lists.
fn run(text: &str, names: &str, rows: &str) -> Vec<String> {
    let (fields, rows) = (fields(names), serde_json::from_str::<Vec<Vec<Value>>>(rows).unwrap());
    outcomes(&mut Expr::parse(text, &fields).unwrap(), &fields, &rows)
}

fn constant(text: &str) -> String {
    run(text, "", "[[]]").remove(0)
}

fn mistakes(text: &str, names: &str) -> String {
    let mistakes = Expr::parse(text, &fields(names)).err().expect("it is refused");
    mistakes.into_iter().map(|it| format!("{}; {}\n", it.cause, it.help.unwrap())).collect()
}

#[test]
fn a_bad_row_fails_alone() {
    let outcomes = run("a / b", "a:int b:int", "[[1,2], [1,0], [null,0], [0,0], [9,3]]");
    assert_eq!(outcomes, ["0.5", "!division by zero", "", "!division by zero", "3.0"]);
    assert_eq!(run("CASE WHEN b = 0 THEN 0 ELSE a % b END", "a:int b:int", "[[1,0], [7,4]]"), ["0", "3"]);
}

#[test]
fn overflow_is_an_error() {
    for text in [
        "a + a",
        "a * 2",
        "-a",
        "a - 1",
        "abs(a)",
        "9223372036854775807 + 1",
        "a * 1e300",
        "a << 1",
        "power(a, 100)",
    ] {
        assert!(run(text, "a:int", "[[-9223372036854775808]]")[0].starts_with('!'), "{text}");
    }
    assert_eq!(constant("CAST('5000000000' AS int) + length('ab')"), "5000000002");
    assert_eq!(constant("div(7, 2)"), "3");
}

#[test]
fn decimals_stay_exact() {
    let fields = fields("price:decimal(10,2)");
    let rows = [vec![Value::Decimal(Decimal { units: 1010, scale: 2 })]];
    let run = |text| outcomes(&mut Expr::parse(text, &fields).unwrap(), &fields, &rows).remove(0);
    assert_eq!([run("price * 1.19"), run("price + 1"), run("price = 10.1")], ["12.0190", "11.10", "true"]);
    assert_eq!([run("price / 0"), run("price / sqrt(0)")], ["!division by zero"; 2]);
}

#[test]
fn field_names_keep_their_case_and_may_be_keywords() {
    let names = "count:int time:int user:int date:int interval:int Size:int size:int end:int a.b:int";
    let text = "count + time + user + date + interval + Size - size + end + a.b";
    assert_eq!(run(text, names, "[[1,2,3,4,5,100,10,1000,10000]]"), ["11105"]);
}

#[test]
fn mistakes_say_what_to_do() {
    let names = "status:string n:int doc";
    for (text, expected) in [
        ("status >= 400", "cannot compare the string field `status` with the int `400`"),
        ("status IN (1, 2)", "cannot compare"),
        ("doc > 1 AND status BETWEEN 1 AND 2", "cannot compare"),
        ("coalesce(status, 0)", "cannot mix"),
        ("status + 1", "`+` needs numbers"),
        ("n > 1 n", "unexpected `n` at column 7"),
        ("n >", "expected an expression"),
        ("Status = 'a'", "did you mean `status`?"),
        ("staus = m", "unknown field `m`"),
        ("status = \"open\"", "write 'open'"),
        ("lowr(status)", "did you mean `lower`?"),
        ("sqrt(status, n)", "`sqrt` does not take the arguments (string, int)"),
        ("lower(doc, 1)", "`lower` does not take"),
        ("status.code", "parse_json"),
        ("date_trunc('hourly', doc)", "'hourly'"),
        ("regexp_replace(status, '(', '')", "unclosed group"),
        ("CASE WHEN n THEN 1 END", "true or false"),
        ("now() - now()", "extract(epoch"),
        (&format!("{}n{}", "(".repeat(500), ")".repeat(500)), "nested more than"),
        (&("n + ".repeat(1500) + "n"), "nested more than"),
        (&("n + ".repeat(50_000) + "n"), "more than 4000 words"),
    ] {
        let found = mistakes(text, names);
        assert!(found.contains(expected), "{text:.40}: {found}");
    }
}

#[test]
fn the_deepest_expression_runs_on_an_ordinary_stack() {
    assert_eq!(run(&("n + ".repeat(126) + "n"), "n", "[[1]]"), ["127"]);
    assert_eq!(run(&format!("{}n{}", "abs(".repeat(60), ")".repeat(60)), "n:int", "[[-1]]"), ["1"]);
}

#[test]
fn untyped_fields_take_the_type_of_each_value() {
    let rows = r#"[[404], [200], [400.5], ["500"], [null], [[1]]]"#;
    let outcomes = run("status >= 400", "status", rows);
    assert_eq!(outcomes[..3], ["true", "false", "true"]);
    assert_eq!(outcomes[3..5], ["!cannot compare the string field `status` with the int `400`", ""]);
    assert!(outcomes[5].starts_with('!'));
    assert_eq!(run("status * 2", "status", "[[2], [1.5], [null]]"), ["4", "3.0", ""]);
    assert_eq!(run("CAST(x AS int)", "x", r#"[["7"], [8], [null]]"#), ["7", "8", ""]);
    assert_eq!(run("coalesce(x, 'none')", "x", r#"[[7], [null], [[1]], ["a"]]"#), ["7", "none", "[1]", "a"]);
    assert_eq!(
        run("kind = 'http' AND x >= 400", "kind x", r#"[["job","ok"], ["http",500]]"#),
        ["false", "true"]
    );
}

#[test]
fn types_are_known_where_they_do_not_depend_on_values() {
    let ty = |text| Expr::parse(text, &fields("x n:int")).unwrap().ty();
    assert_eq!(
        [ty("x > 1"), ty("lower(x)"), ty("CAST(x AS int) + n")],
        [Type::Bool, Type::String, Type::Int]
    );
    assert_eq!([ty("x + 1"), ty("abs(x)"), ty("coalesce(x, 'a')"), ty("x.y")], [Type::Any; 4]);
    assert_eq!([ty("to_timestamp(x)"), ty("x / 2")], [Type::Timestamp, Type::Any]);
}

#[test]
fn nested_values_are_read_and_built() {
    let rows = r#"[[{"name":"ann","tags":["a","b"],"age":3}], [{"tags":[]}], [7]]"#;
    assert_eq!(run("upper(user.name)", "user", rows), ["ANN", "", ""]);
    assert_eq!(run("user.tags[1] || user['tags'][-1]", "user", rows), ["ab", "", ""]);
    assert_eq!(run("{n: user.age + 1, l: [1, 'x']}", "user", rows)[0], r#"{"n":4,"l":[1,"x"]}"#);
    assert_eq!(run("cardinality(user.tags)", "user", rows), ["2", "0", ""]);
    assert_eq!(constant("regexp_match('a=1', '(.)=(.)')[2]"), "1");
    assert_eq!(constant("parse_json('{\"a\":[5]}').a[1] + 1"), "6");
    assert_eq!(run("CASE WHEN n > 0 THEN [1 / n] END", "n:int", "[[0], [2]]"), ["", "[0.5]"]);
    assert_eq!(run("[1 / n] IS NULL", "n:int", "[[0], [2]]"), ["!division by zero", "false"]);
}

#[test]
fn times_are_utc_microseconds() {
    let rows = r#"[["02/Jan/2026:03:04:05 +0100"], ["junk"], [null], ["02/Jan/2026:03:04:05 +0100"]]"#;
    let outcomes = run("to_timestamp(t, '%d/%b/%Y:%H:%M:%S %z')", "t:string", rows);
    assert_eq!(
        [&outcomes[0], &outcomes[2], &outcomes[3]],
        ["2026-01-02T02:04:05Z", "", "2026-01-02T02:04:05Z"]
    );
    assert!(outcomes[1].contains("junk"));
    let local = "to_timestamp('2026-01-01T23:30:00Z') AT TIME ZONE 'Europe/Berlin'";
    assert_eq!(constant(&format!("to_char({local}, '%d %H:%M')")), "02 00:30");
    assert_eq!(constant(&format!("date_trunc('day', {local})")), "2026-01-02T00:00:00Z");
    let instant = "'2026-01-02 00:30:00' AT TIME ZONE 'Europe/Berlin'";
    assert_eq!(constant(&format!("{instant} = to_timestamp('2026-01-01T23:30:00Z')")), "true");
    assert_eq!(constant(&format!("CAST({local} AS date)")), "2026-01-02");
    assert_eq!(run("date_trunc('day', t)", "t", "[[null]]"), [""]);
    assert_eq!(constant("to_timestamp(1.5)"), "1970-01-01T00:00:01.500Z");
    assert_eq!(constant("TIMESTAMP '9999-01-01 00:00:00' + INTERVAL '1 day'"), "9999-01-02T00:00:00Z");
    assert_eq!(constant("extract(epoch FROM to_timestamp(90) - to_timestamp(30))"), "60.0");
}

#[test]
fn now_is_read_for_each_batch() {
    let mut now = Expr::parse("now()", &Fields::default()).unwrap();
    let before = crate::tuple::Timestamp::now();
    let evaluated = now.evaluate(&Batch::new(Vec::new(), 1));
    assert!(matches!(evaluated.values.get(0), ValueRef::Timestamp(time) if time >= before));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_row_gives_the_same_alone_as_in_a_batch(
        text in prop::sample::select(vec![
            "a / b", "a > 0 AND 6 % a = b", "b = 0 OR a / b > 1", "coalesce(a, b)", "to_timestamp(a, '%Y-%m-%d')",
        ]),
        picks in prop::collection::vec([0..7_usize, 0..7], 1..40),
        // Few kinds of value make columns that have one type, and nulls.
        kinds in prop::collection::vec(0..7_usize, 1..5),
    ) {
        let values: Vec<Value> = serde_json::from_str(r#"[null, 0, 3, 0.5, "2026-01-02", "x", [1]]"#).unwrap();
        let rows: Vec<_> = picks.iter().map(|row| row.map(|at| values[kinds.get(at).copied().unwrap_or(0)].clone()).to_vec()).collect();
        let fields = fields("a b");
        let mut expr = Expr::parse(text, &fields).unwrap();
        let alone: Vec<_> = rows.chunks(1).flat_map(|row| outcomes(&mut expr, &fields, row)).collect();
        prop_assert_eq!(outcomes(&mut expr, &fields, &rows), alone);
    }
}
