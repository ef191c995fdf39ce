//! A bolt's inputs: a component's name, a table with a stream and a grouping, or a list of either.

use super::keys::Keys;
use crate::component::{Grouping, Registry, Settings};
use crate::topology::{ComponentDef, InputDef};
use crate::tuple::Value;

const FORMS: &str = "write \"NAME\", or { from = \"NAME\", stream = \"default\", grouping = \"shuffle\" }";

/// Adds the usable inputs to `bolt`, and marks it as broken if there are others. Only a type that `is_known`
/// can be missing one.
pub(super) fn read_all(keys: &mut Keys<'_>, bolt: &mut ComponentDef, is_known: bool, registry: &Registry) {
    let input_keys = registry.input_keys(&bolt.kind);
    for &key in input_keys {
        if is_known {
            keys.require(key, &format!("add `{key} = \"NAME\"`, with the name of a spout or bolt"));
        }
        let inputs = match keys.take_value(key) {
            None if is_known => vec![None],
            None => Vec::new(),
            Some(Value::List(items)) if key == "input" => (items.into_iter().enumerate())
                .map(|(at, item)| read(keys, &[key, &at.to_string()], item, registry))
                .collect(),
            Some(value) => vec![read(keys, &[key], value, registry)],
        };
        bolt.is_broken |= inputs.contains(&None);
        bolt.inputs.extend(inputs.into_iter().flatten());
    }
    if keys.take_value("input").is_some() {
        keys.problem(&["input"], format!("a `{}` bolt has no key `input`", bolt.kind))
            .help(format!("name its inputs in `{}`", input_keys.join("` and `")));
    }
}

fn read(bolt: &mut Keys<'_>, path: &[&str], value: Value, registry: &Registry) -> Option<InputDef> {
    let input = match value {
        Value::String(from) => InputDef::new(&from),
        Value::Map(entries) => read_table(&mut bolt.within(path, entries), registry)?,
        other => {
            bolt.expected(path, "the name of a spout or bolt", &other).help(FORMS);
            return None;
        }
    };
    Some(InputDef { key: path.join("."), ..input })
}

fn read_table(keys: &mut Keys<'_>, registry: &Registry) -> Option<InputDef> {
    keys.require("from", FORMS);
    let (from, stream) = (keys.take::<String>("from"), keys.take("stream"));
    let grouping = read_grouping(keys, registry);
    let unknown = keys.rest();
    unknown.iter().for_each(|(key, _)| _ = keys.unknown(key));
    // A misspelt key may have named the stream, and the default one has other fields.
    let input = InputDef::new(&from.filter(|_| unknown.is_empty() || stream.is_some())?);
    Some(InputDef { stream: stream.unwrap_or(input.stream), grouping, ..input })
}

fn read_grouping(keys: &mut Keys<'_>, registry: &Registry) -> Option<Grouping> {
    let stated = keys.take::<String>("grouping");
    if let Some(custom) = registry.grouping_names().find(|name| Some(*name) == stated.as_deref()) {
        return Some(Grouping::Custom(custom.to_owned(), Settings::Keys(keys.rest())));
    }
    let groupings = [
        Grouping::Shuffle,
        Grouping::Fields(Vec::new()),
        Grouping::All,
        Grouping::Global,
        Grouping::Direct,
        Grouping::None,
        Grouping::LocalOrShuffle,
        Grouping::PartialKey(Vec::new()),
    ];
    let Some(stated) = stated else { return keys.take("fields").map(Grouping::Fields) };
    let spelling = stated.trim().to_lowercase().replace(['_', ' '], "-");
    let Some(mut grouping) = groupings.iter().find(|it| it.name() == spelling).cloned() else {
        keys.problem(&["grouping"], format!("unknown grouping `{stated}`"))
            .suggest(&stated, groupings.iter().map(Grouping::name).chain(registry.grouping_names()));
        // Which other keys it takes is not known.
        keys.rest();
        return None;
    };
    if let Grouping::Fields(fields) | Grouping::PartialKey(fields) = &mut grouping {
        keys.require("fields", "add the fields to group by: `fields = [\"id\"]`");
        *fields = keys.take("fields")?;
    } else if keys.take_value("fields").is_some() {
        keys.problem(&["fields"], format!("the `{stated}` grouping takes no fields"))
            .help("remove them, or write `grouping = \"fields\"`");
    }
    Some(grouping)
}
