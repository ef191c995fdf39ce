//! The messages of the protocol, in both directions.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use tracing::Level;

use crate::component::DEFAULT_STREAM;
use crate::tuple::Value;

/// From a child.
#[derive(Debug)]
pub enum Message {
    Pid,
    Sync,
    /// A `sync` straight after an `error`, where pystorm adds one of its own.
    SyncAfterError,
    Emit(Emitted),
    /// With the tuple's id, if it is one of ours.
    Ack(Option<i64>),
    Fail(Option<i64>),
    Error(String),
    Metric(String),
    /// A level, a channel and a text for the log.
    Remark(Level, &'static str, String),
}

#[derive(Debug)]
pub struct Emitted {
    pub stream: String,
    /// A list, if the child is right.
    pub values: Value,
    /// The receiver of a direct emit.
    pub task: Option<Value>,
    pub anchors: Vec<i64>,
    /// A spout's name for it.
    pub id: Option<Value>,
    /// Whether the child waits to be told the receivers.
    pub wants_tasks: bool,
}

fn tuple_id(id: &Value) -> Option<i64> {
    match id {
        Value::String(text) => text.parse().ok(),
        Value::Int(number) => Some(*number),
        _ => None,
    }
}

impl From<Value> for Message {
    fn from(message: Value) -> Self {
        let mut entries = if let Value::Map(entries) = message { entries } else { Vec::new() };
        let mut take = |key: &str| {
            let at = entries.iter().position(|(name, value)| name == key && *value != Value::Null)?;
            Some(entries.swap_remove(at).1)
        };
        let text = |value: Option<Value>| match value {
            Some(Value::String(text)) => text,
            other => other.unwrap_or_default().to_string(),
        };
        match text(take("command")).as_str() {
            "" => Self::Pid,
            "sync" => Self::Sync,
            "ack" => Self::Ack(take("id").as_ref().and_then(tuple_id)),
            "fail" => Self::Fail(take("id").as_ref().and_then(tuple_id)),
            "emit" => {
                let task = take("task").filter(|task| *task != Value::Int(0));
                Self::Emit(Emitted {
                    stream: text(take("stream").or_else(|| Some(Value::String(DEFAULT_STREAM.to_owned())))),
                    values: take("tuple").unwrap_or_default(),
                    anchors: match take("anchors") {
                        Some(Value::List(ids)) => ids.iter().filter_map(tuple_id).collect(),
                        single => single.iter().filter_map(tuple_id).collect(),
                    },
                    id: take("id"),
                    wants_tasks: task.is_none() && take("need_task_ids") != Some(Value::Bool(false)),
                    task,
                })
            }
            "error" => Self::Error(text(take("msg"))),
            "log" => {
                let level = match take("level") {
                    Some(Value::Int(0)) => Level::TRACE,
                    Some(Value::Int(1)) => Level::DEBUG,
                    Some(Value::Int(3)) => Level::WARN,
                    Some(Value::Int(4)) => Level::ERROR,
                    _ => Level::INFO,
                };
                Self::Remark(level, "log", text(take("msg")))
            }
            "metrics" => Self::Metric(format!("{} = {}", text(take("name")), text(take("params")))),
            unknown => Self::Remark(Level::WARN, "unknown command", unknown.to_owned()),
        }
    }
}

/// Appends JSON in plain ASCII. storm.py reads in the locale's encoding, and storm.js decodes each chunk that
/// it reads on its own.
pub fn write_json(to: &mut Vec<u8>, value: &impl Serialize) {
    value.serialize(&mut Serializer::with_formatter(to, Ascii)).expect("values and their keys fit JSON");
}

struct Ascii;

impl Formatter for Ascii {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, to: &mut W, text: &str) -> io::Result<()> {
        if text.is_ascii() {
            return to.write_all(text.as_bytes());
        }
        text.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => to.write_all(&[byte]),
            _ => write!(to, "\\u{unit:04x}"),
        })
    }
}
