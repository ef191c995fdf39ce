//! The keys that all spouts or all bolts take. The others are left for the component's type to read.

use super::inputs;
use super::keys::Keys;
use crate::component::{Registry, Role, Settings, list_of};
use crate::topology::{ComponentDef, EventTime};
use crate::tuple::Value;

/// Reads `[spouts.*]` or `[bolts.*]`.
pub(super) fn read_all(top: &mut Keys<'_>, role: Role, registry: &Registry) -> Vec<ComponentDef> {
    let table = role.table();
    let help = format!("give each one a table of its own, with a name: `[{table}.NAME]`");
    let tables = match top.take_value(table) {
        None => return Vec::new(),
        Some(Value::Map(tables))
            if !matches!(tables.iter().find(|(key, _)| key == "type"), Some((_, Value::String(_)))) =>
        {
            tables
        }
        Some(other) => {
            top.problem(&[table], format!("the {table} have no names")).help(help);
            let items = if let Value::List(items) = other { items } else { vec![other] };
            let name = |item: &Value| item.get("name").map_or(table.to_owned(), Value::to_string);
            return items.iter().map(|item| broken(&name(item), role)).collect();
        }
    };
    let components = tables.into_iter().map(|(name, value)| match value {
        Value::Map(entries) => read(&mut top.within(&[table, &name], entries), &name, role, registry),
        other => {
            top.expected(&[table, &name], "a table", &other).help(&help);
            broken(&name, role)
        }
    });
    components.collect()
}

/// A component of which only the name is known.
pub(super) fn broken(name: &str, role: Role) -> ComponentDef {
    ComponentDef { is_broken: true, ..ComponentDef::new(name, role, "", Settings::Keys(Vec::new())) }
}

fn read(keys: &mut Keys<'_>, name: &str, role: Role, registry: &Registry) -> ComponentDef {
    let mut component = broken(name, role);
    keys.require("type", &format!("add `type = \"...\"`, with one of {}", list_of(registry.names(role))));
    if let Some(kind) = keys.take("type") {
        (component.kind, component.is_broken) = (kind, false);
    }
    component.parallelism = keys.take("parallelism");
    component.config = keys.take_table("config");
    let input_keys = registry.input_keys(&component.kind);
    let is_known = registry.names(role).any(|kind| kind == component.kind);
    let may_own_on = !is_known || role == Role::Bolt && input_keys != ["input"];
    if !may_own_on || matches!(keys.get("on"), Some(Value::Map(_))) {
        component.on = keys.take_table("on").into_iter().map(|(label, it)| (label, it.to_string())).collect();
    }
    match role {
        Role::Spout => component.event_time = read_event_time(keys),
        Role::Bolt => {
            component.tick = keys.take_duration("tick");
            inputs::read_all(keys, &mut component, is_known, registry);
        }
    }
    component.settings = Settings::Keys(keys.rest());
    component
}

fn read_event_time(keys: &mut Keys<'_>) -> Option<EventTime> {
    if ["max_delay", "idle_timeout"].iter().any(|key| keys.get(key).is_some()) {
        keys.require(
            "event_time",
            "`max_delay` and `idle_timeout` are about event time: add it, or remove them",
        );
    }
    let expression = keys.take::<String>("event_time");
    let (max_delay, idle_timeout) = (keys.take_duration("max_delay"), keys.take_duration("idle_timeout"));
    let default = EventTime::new(&expression?);
    Some(EventTime {
        max_delay: max_delay.unwrap_or(default.max_delay),
        idle_timeout: idle_timeout.unwrap_or(default.idle_timeout),
        ..default
    })
}
