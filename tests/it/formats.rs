//! Reading each format, from clean files and from files as people save them; and `split`, `parse` and `explode`.

use serde_json::{Value, json};

use crate::support::{Folder, Outcome, json_lines};

/// Reads a file with these keys, and prints its tuples as JSON.
fn read(name: &str, content: impl AsRef<[u8]>, keys: &str) -> (Outcome, Vec<Value>) {
    let folder = Folder::new();
    folder.write(name, content);
    let outcome = folder.run(&format!(
        "[spouts.in]\ntype = 'file'\npath = '{name}'\n{keys}\n[bolts.out]\ntype = 'stdout'\ninput = 'in'\nformat = 'jsonl'"
    ));
    (outcome, folder.dead_letters("test"))
}

#[track_caller]
fn rows(name: &str, content: impl AsRef<[u8]>, keys: &str) -> Value {
    json_lines(&read(name, content, keys).0.exits(0).stdout).into()
}

#[track_caller]
fn assert_causes(letters: &[Value], causes: &[&str]) {
    assert_eq!(letters.len(), causes.len(), "{letters:?}");
    for (letter, cause) in letters.iter().zip(causes) {
        assert!(letter["cause"].as_str().unwrap().contains(cause), "`{cause}` is not in {letter}");
    }
}

#[test]
fn a_csv_file_reads_the_same_however_it_was_saved() {
    let clean = "id,name\n007,\"Zoë, \"\"Z\"\"\nJr\"\n8,Al\n";
    let expected = json!([{"id": "007", "name": "Zoë, \"Z\"\nJr"}, {"id": "8", "name": "Al"}]);
    let semicolons = "id;name\n007;\"Zoë, \"\"Z\"\"\nJr\"\n8;Al\n";
    let saved: [Vec<u8>; 9] = [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").into(),
        clean.trim_end().into(),
        format!("\n{clean},\n \n").into(),
        format!("Staff list\n\n{clean}").into(),
        semicolons.into(),
        format!("sep=;\n{semicolons}").into(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for content in saved {
        for keys in ["", "fields = ['id', 'name']"] {
            assert_eq!(rows("a.csv", &content, keys), expected, "{}", content.escape_ascii());
        }
    }
}

#[test]
fn fields_pick_columns_by_name_whatever_their_case_and_order() {
    let content = " Unit Price ,note,ID\n\"1,234.50\",x,9007199254740993\n,y,2\n";
    let (outcome, _) = read("a.csv", content, "fields = ['id:int', 'unit_price:decimal(9,2)']");
    let expected = "{\"id\":9007199254740993,\"unit_price\":1234.50}\n{\"id\":2,\"unit_price\":null}\n";
    assert_eq!(outcome.exits(0).stdout, expected);
}

#[test]
fn a_missing_column_stops_the_run_and_a_missing_header_can_be_declared() {
    read("a.csv", "id,nmae\n1,a\n", "fields = ['id', 'name']").0.exits(1).says("did you mean `nmae`");
    read("a.csv", "1,a\n", "fields = ['id', 'name']").0.exits(1).says("header = false");
    let expected = json!([{"id": 1, "name": "a\tb"}]);
    assert_eq!(rows("a.csv", "1,a\tb\n", "fields = ['id:int', 'name']\nheader = false"), expected);
    assert_eq!(rows("a.tsv", "1\ta\\tb\n", "fields = ['id:int', 'name']"), expected);
    assert_eq!(rows("a.tsv", "id;name\n1;a\tb\n", "fields = ['id:int', 'name']"), expected);
    assert_eq!(rows("a.tsv", "name\tid\na\\tb\t1\n", "fields = ['id:int', 'name']"), expected);
}

#[test]
fn each_bad_record_is_one_dead_letter_with_its_place() {
    let content = b"n,s\n1,a\nx,b\n3,\"open\n4\n5,\xff\n6,a,b\n7,\"z\"\n";
    let (outcome, letters) = read("a.csv", content, "fields = ['n:int', 's']");
    assert_eq!(json_lines(&outcome.exits(3).stdout), [json!({"n": 1, "s": "a"}), json!({"n": 7, "s": "z"})]);
    assert_causes(
        &letters,
        &["line 3: field `n`", "line 4: cell 2", "line 5: expected 2", "encoding", "found 3"],
    );
    assert_eq!((&letters[0]["record"], &letters[0]["position"]), (&json!("x,b"), &json!(8)));
    assert!(letters[0]["source"].as_str().unwrap().ends_with("a.csv"));
}

#[test]
fn json_lines_take_their_fields_from_the_first_records_and_lose_no_later_key() {
    let early = "{\"a\":1}\n\n{\"b\":{\"c\":[true]},\"a\":\"x\"}\r\n";
    assert_eq!(rows("a.jsonl", early, ""), json!([{"a": 1, "b": null}, {"a": "x", "b": {"c": [true]}}]));
    let late = format!("{}{{\"a\":1,\"z\":2}}\n{{\"a\":1,}}\n[1]\n", "{\"a\":1}\n".repeat(1000));
    let (outcome, letters) = read("a.jsonl", late, "");
    assert_eq!(outcome.exits(3).stdout.lines().count(), 1000);
    assert_causes(&letters, &["line 1001: the key `z`", "not valid JSON", "not a JSON object"]);
    read("a.jsonl", "", "").0.exits(2).says("it is empty");
}

#[test]
fn a_patterns_named_groups_are_the_fields() {
    let keys = "pattern = '(?<level>[A-Z]+)(?: (?<code>\\d+))?$'\nfields = ['code:int', 'level']";
    let (outcome, letters) = read("a.log", "WARN 7\nlater INFO\n???\n", keys);
    let expected = [json!({"code": 7, "level": "WARN"}), json!({"code": null, "level": "INFO"})];
    assert_eq!(json_lines(&outcome.exits(3).stdout), expected);
    assert_causes(&letters, &["line 3: the pattern does not match"]);
}

#[test]
fn an_encoding_is_named_and_never_guessed() {
    let gbk = b"\xc4\xe3\xba\xc3\n\x81\n\nok";
    let (outcome, letters) = read("a.txt", gbk, "encoding = 'GBK'");
    assert_eq!(json_lines(&outcome.exits(3).stdout), ["你好", "", "ok"].map(|line| json!({"line": line})));
    assert_causes(&letters, &["line 2: not valid text"]);
    assert_causes(&read("a.txt", gbk, "").1, &["encoding", "encoding"]);
}

#[test]
fn a_record_past_the_limit_is_reported_once() {
    let content = format!("{}\n{}\nshort\n{}", "a".repeat(100), "b".repeat(3 << 20), "c".repeat(101));
    let (outcome, letters) = read("a.txt", content, "max_record_size = 100\nparallelism = 2");
    assert_eq!(outcome.exits(3).stdout.lines().count(), 2);
    assert_causes(&letters, &["max_record_size"; 2]);
}

#[test]
fn every_mistake_in_the_keys_is_reported() {
    let keys = "pattern = '(?<level>.*)'\nfields = ['levle']\nencoding = 'utf-9'\ndelimiter = ';'";
    read("a.log", "", keys)
        .0
        .exits(2)
        .says("did you mean `level`")
        .says("unknown encoding")
        .says("only to the formats");
}

/// Passes the rows through one bolt.
fn through(fields: &str, values: &str, bolt: &str) -> (Vec<Value>, Vec<Value>) {
    let folder = Folder::new();
    let outcome = folder.run(&format!(
        "[spouts.in]\ntype = 'generator'\nfields = {fields}\nvalues = {values}\n\
         [bolts.it]\ninput = 'in'\n{bolt}\n[bolts.out]\ntype = 'stdout'\ninput = 'it'\nformat = 'jsonl'"
    ));
    let letters = folder.dead_letters("test");
    (json_lines(&outcome.exits(if letters.is_empty() { 0 } else { 3 }).stdout), letters)
}

#[test]
fn split_carries_the_kept_fields_and_rejects_what_is_no_text() {
    let bolt = "type = 'split'\nfield = 'text'\ninto = 'word'\nkeep = ['id']";
    let (words, letters) = through("['id', 'text']", "[[1, ' a  b'], [2, ''], [3, 4], [5, 'c']]", bolt);
    assert_eq!(words, [(1, "a"), (1, "b"), (5, "c")].map(|(id, word)| json!({"id": id, "word": word})));
    assert_causes(&letters, &["not text"]);
}

#[test]
fn parse_reads_a_field_as_a_record() {
    let bolt = "type = 'parse'\nfield = 'text'\nformat = 'csv'\nfields = ['n:int', 's']\nkeep = 'id'";
    let (rows, letters) = through("['id', 'text']", r#"[[1, 'x,y'], [2, '7,"a,b"']]"#, bolt);
    assert_eq!(rows, [json!({"id": 2, "n": 7, "s": "a,b"})]);
    assert_causes(&letters, &["field `n`"]);
}

#[test]
fn explode_emits_each_element() {
    let bolt = "type = 'explode'\nfield = 'tags'\ninto = 'tag'\nkeep = ['id']";
    let (rows, letters) = through("['id', 'tags']", "[[1, ['a', [2]]], [2, []], [3, 'b']]", bolt);
    assert_eq!(rows, [json!({"id": 1, "tag": "a"}), json!({"id": 1, "tag": [2]})]);
    assert_causes(&letters, &["not a list"]);
}
