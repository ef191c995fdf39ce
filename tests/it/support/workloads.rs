//! Inputs of any length for the example topologies. The same name and length always give the same records.

use chrono::{DateTime, SecondsFormat, Utc};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::Folder;

const START_MILLIS: i64 = 1_772_442_000_000;

/// One event of the `ads` or `logstats` topology, for an oracle to count.
pub struct Event {
    /// Up to 4 s out of order.
    pub millis: i64,
    pub key: u32,
    pub status: u32,
    pub bytes: Option<u64>,
}

pub fn events(count: usize) -> Vec<Event> {
    let mut random = StdRng::seed_from_u64(1);
    let event = |at| Event {
        millis: START_MILLIS + at * 50 - random.random_range(0..4000),
        key: random.random_range(0..20),
        status: [200, 200, 304, 404, 500][random.random_range(0..5)],
        bytes: random.random_bool(0.9).then(|| random.random_range(0..5_000_000_000)),
    };
    (0..count as i64).map(event).collect()
}

fn time(millis: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(millis).unwrap()
}

pub fn rfc3339(millis: i64) -> String {
    time(millis).to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// The record that the input called `name` has for the event at `index`.
fn record(name: &str, index: usize, Event { millis, key, status, bytes }: &Event) -> String {
    let in_order = |index: usize, later: i64| rfc3339(START_MILLIS + index as i64 * 7000 + later);
    let noise = bytes.unwrap_or(0);
    match name {
        "story.txt" | "wordcount" => format!("w{key} the w{}  s{status} w{}", noise % 3000, index % 7),
        "ads" => {
            let kind = if *status == 200 { "view" } else { "click" };
            json!({ "ad_id": format!("ad-{key}"), "event_type": kind, "event_time": millis }).to_string()
        }
        "logstats" => {
            let time = time(millis + 3_600_000).format("%d/%b/%Y:%H:%M:%S +0100");
            let bytes = bytes.map_or("-".to_owned(), |bytes| bytes.to_string());
            format!(r#"192.0.2.1 - - [{time}] "GET /p{key} HTTP/1.1" {status} {bytes} "-" "a browser""#)
        }
        "orders.csv" => {
            format!("{index},{},\"Doe, {key}\",0{status},{key},{}.{key:02}", in_order(index, 0), noise % 500)
        }
        "payments.jsonl" => {
            // Some payments come twice, and the order that would have been next stays unpaid.
            let order = index - usize::from(*status == 500 && index > 0);
            let (id, paid_at) = (format!("p-{order}"), in_order(order, 60_000));
            json!({ "payment_id": id, "order_id": order, "paid_at": paid_at, "method": "card" }).to_string()
        }
        "readings.jsonl" if index.is_multiple_of(97) => format!("unreadable {index}"),
        "readings.jsonl" => {
            json!({ "sensor": format!("s{index}"), "celsius": f64::from(*key) * 5.5 }).to_string()
        }
        "clicks.jsonl" => {
            let (visitor, page) = (format!("v{}", noise % 500), format!("/{key}"));
            let tags = [format!("t{}", key % 7), status.to_string()];
            json!({ "at": rfc3339(*millis), "visitor": visitor, "page": page, "tags": tags }).to_string()
        }
        _ => panic!("there is no generator for the input `{name}`: add one here"),
    }
}

/// Deals the records of the input called `name` to `files` files, which therefore overlap in time.
/// Returns a pattern that matches them.
pub fn write_input(folder: &Folder, name: &str, events: &[Event], files: usize) -> String {
    let header =
        if name == "orders.csv" { "order_id,placed_at,customer,postcode,quantity,unit_price\n" } else { "" };
    for file in 0..files {
        let records = events.iter().enumerate().skip(file).step_by(files);
        let records: String = records.map(|(index, event)| record(name, index, event) + "\n").collect();
        folder.write(&format!("in/{file}-{name}"), format!("{header}{records}"));
    }
    format!("in/*-{name}")
}
