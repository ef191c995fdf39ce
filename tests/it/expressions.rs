//! `filter`, `select` and `route`, from a topology file to the output.

use crate::support::Folder;

const REQUESTS: &str = r#"{"id":1,"status":200,"bytes":10,"user":{"name":"ann","tags":["a","b"]}}
{"id":2,"status":404,"bytes":0,"user":{"name":"bo"}}
{"id":3,"status":"500","bytes":4}
{"id":4,"status":503.0,"bytes":8,"user":null}
"#;

const SPOUT: &str = r#"
[spouts.requests]
type = "file"
path = "requests.jsonl"
fields = ["id:int", "status", "bytes:int", "user"]
"#;

fn folder() -> Folder {
    Folder::with(&[("requests.jsonl", REQUESTS)])
}

/// The requests, through one bolt, to standard output.
fn through(bolt: &str, format: &str) -> String {
    format!(
        "{SPOUT}[bolts.it]\ninput = 'requests'\n{bolt}\n[bolts.out]\ntype = 'stdout'\ninput = 'it'\nformat = '{format}'\n"
    )
}

#[test]
fn a_value_of_the_wrong_type_becomes_one_dead_letter() {
    let folder = folder();
    let topology = through("type = 'filter'\nwhere = 'status >= 400'", "tsv") + "fields = ['id']";
    assert_eq!(folder.run(&topology).exits(3).sorted_lines(), ["2", "4"]);
    let [letter] = &folder.dead_letters("test")[..] else { panic!("not one dead letter") };
    assert_eq!(letter["record"]["id"], 3);
    assert!(letter["cause"].as_str().unwrap().contains("cannot compare the string field `status`"));
    assert!(letter["source"].as_str().unwrap().ends_with("requests.jsonl"));
}

#[test]
fn select_computes_reads_and_builds_values() {
    let folder = folder();
    let bolt = "type = 'select'\nfields = ['user.name', 'id / bytes AS ratio', '[id, user.tags[2]] AS pair']";
    assert_eq!(
        folder.run(&through(bolt, "jsonl")).exits(3).sorted_lines(),
        [
            r#"{"name":"ann","ratio":0.1,"pair":[1,"b"]}"#,
            r#"{"name":null,"ratio":0.5,"pair":[4,null]}"#,
            r#"{"name":null,"ratio":0.75,"pair":[3,null]}"#,
        ]
    );
    assert_eq!(folder.dead_letters("test")[0]["cause"], "division by zero");
}

#[test]
fn an_item_beside_the_star_replaces_the_field_of_its_name() {
    let bolt = "type = 'select'\nfields = ['*', 'user.name AS user', 'bytes * 8 AS bits']";
    let lines = folder().run(&through(bolt, "jsonl")).exits(0).sorted_lines();
    assert_eq!(lines[0], r#"{"id":1,"status":200,"bytes":10,"user":"ann","bits":80}"#);
}

#[test]
fn route_takes_the_first_match_in_the_order_of_the_file() {
    let sink = |stream: &str| {
        format!(
            "[bolts.{stream}]\ntype = 'file'\npath = '{stream}.tsv'\nfields = ['id']\n\
             input = {{ from = 'it', stream = '{stream}' }}\n"
        )
    };
    let route = "[bolts.it]\ntype = 'route'\ninput = 'requests'\n\
                 streams = { zero = 'bytes = 0', small = '40 / bytes > 4' }\n";
    let topology = format!("{SPOUT}{route}{}{}", sink("zero"), sink("small"));

    let with_default = folder();
    with_default.run(&(topology.clone() + &sink("default"))).exits(0);
    let ids = ["zero.tsv", "small.tsv", "default.tsv"].map(|file| with_default.sorted_lines(file).join(" "));
    assert_eq!(ids, ["2", "3 4", "1"]);

    let without = folder();
    without.run(&topology).exits(3);
    assert_eq!(without.dead_letters("test")[0]["record"]["id"], 1);
}

#[test]
fn check_reports_every_mistake() {
    let bolt = r#"type = 'select'
        fields = ["byts + idd", "lowr(status)", "bytes > 'many'", "id id", "sum(bytes)"]"#;
    (folder().check(&through(bolt, "tsv")).exits(2))
        .says("did you mean `bytes`?")
        .says("did you mean `id`?")
        .says("did you mean `lower`?")
        .says("cannot compare the int field `bytes`")
        .says("unexpected `id`")
        .says("`sum` is an aggregate");
    folder().check(&through("type = 'filter'\nwhere = 'bytes'", "tsv")).exits(2).says("true or false");
}
