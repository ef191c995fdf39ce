//! The `conf` and `context` that a child is started with, under Storm's names.

use std::time::Duration;

use serde_json::{Map, Value as Json, json};

use crate::component::{ComponentInfo, Context, ERRORS_STREAM, Grouping, Stream};
use crate::tuple::Value;

pub const TICK_KEY: &str = "topology.tick.tuple.freq.secs";

/// Storm counts in whole seconds, and clients expect an integer where there can be one.
pub fn seconds(duration: Duration) -> Json {
    if duration.subsec_nanos() == 0 { duration.as_secs().into() } else { duration.as_secs_f64().into() }
}

/// All of the first message but `pidDir`.
pub fn handshake(context: &Context, timeout: Duration) -> Json {
    json!({ "conf": conf(context, timeout), "context": place(context) })
}

fn conf(context: &Context, timeout: Duration) -> Json {
    let (topology, own) = (context.topology(), context.component());
    let mut conf = json!({
        "topology.name": topology.name,
        "storm.id": format!("{}-1-{}", topology.name, context.run_id() as u32),
        "topology.debug": topology.debug,
        "topology.workers": context.workers(),
        "topology.max.spout.pending": topology.max_spout_pending,
        "topology.message.timeout.secs": seconds(topology.message_timeout),
        "topology.subprocess.timeout.secs": seconds(timeout),
        TICK_KEY: own.tick.map(seconds),
    });
    add_keys(&mut conf, "", &own.config);
    conf
}

/// Whether the component's `config` asks for ticks in Storm's way.
pub fn config_asks_for_ticks(own: &ComponentInfo) -> bool {
    let mut conf = json!({});
    add_keys(&mut conf, "", &own.config);
    conf.get(TICK_KEY).is_some_and(|period| !period.is_null() && *period != 0)
}

/// In TOML, `pystorm.log.level = "debug"` makes tables, so a table is given both whole and as dotted keys.
fn add_keys(conf: &mut Json, prefix: &str, table: &Value) {
    let Value::Map(entries) = table else { return };
    for (key, value) in entries {
        if prefix.is_empty() || !matches!(value, Value::Map(_)) {
            conf[format!("{prefix}{key}")] = json!(value);
        }
        add_keys(conf, &format!("{prefix}{key}."), value);
    }
}

fn place(context: &Context) -> Json {
    let own = context.component();
    // Such names are the engine's own.
    let components = || context.topology().components.iter().filter(|other| !other.name.starts_with("__"));
    let tasks: Map<_, _> =
        components().flat_map(|it| it.tasks.clone().map(|task| (task.to_string(), json!(it.name)))).collect();
    let (mut targets, mut sources, mut source_fields) = (json!({}), json!({}), json!({}));
    for target in components() {
        for input in target.inputs.iter().filter(|input| input.from == own.name) {
            targets[&input.stream][&target.name] = grouping(&input.grouping);
        }
    }
    for input in &own.inputs {
        sources[&input.from][&input.stream] = grouping(&input.grouping);
        let source = components().filter(|source| source.name == input.from);
        let stream = source.flat_map(|source| &source.streams).find(|stream| stream.name == input.stream);
        source_fields[&input.from][&input.stream] = json!(stream.map(field_names));
    }
    json!({
        "taskid": context.task_id(),
        "componentid": own.name,
        "task->component": tasks,
        "streams": declared(own).map(|stream| &stream.name).collect::<Vec<_>>(),
        "stream->outputfields": declared(own).map(|it| (it.name.clone(), field_names(it))).collect::<Map<_, _>>(),
        "stream->target->grouping": targets,
        "source->stream->grouping": sources,
        "source->stream->fields": source_fields,
    })
}

fn declared(component: &ComponentInfo) -> impl Iterator<Item = &Stream> {
    component.streams.iter().filter(|stream| stream.name != ERRORS_STREAM)
}

fn field_names(stream: &Stream) -> Json {
    stream.fields.names().collect()
}

fn grouping(grouping: &Grouping) -> Json {
    match grouping {
        Grouping::Fields(fields) => json!({ "type": "FIELDS", "fields": fields }),
        Grouping::Global => json!({ "type": "FIELDS", "fields": [] }),
        Grouping::PartialKey(_) | Grouping::Custom(..) => json!({ "type": "CUSTOM_SERIALIZED" }),
        plain => json!({ "type": plain.name().to_uppercase().replace('-', "_") }),
    }
}
