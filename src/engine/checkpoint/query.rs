//! Reads a bolt's committed state without running the topology.

use super::Restored;
use crate::component::{Bolt, Instance, list_of};
use crate::topology::{NodeKind, Plan};
use crate::tuple::{KEY_GROUPS, Key, Value};

/// Gives `take` one map for each key of a keyed bolt that `wanted` accepts.
pub fn query(
    plan: &Plan,
    restored: &Restored,
    component: &str,
    wanted: impl Fn(&Key) -> bool,
    mut take: impl FnMut(&Key, Value) -> Result<(), String>,
) -> Result<(), String> {
    let keyed = || plan.nodes.iter().enumerate().filter(|(_, node)| node.kind == NodeKind::KeyedBolt);
    let Some((at, node)) = keyed().find(|(_, node)| node.name() == component) else {
        let names = list_of(keyed().filter(|(_, node)| !node.is_implicit()).map(|(_, node)| node.name()));
        let choices = if names.is_empty() {
            "this topology has none".to_owned()
        } else {
            format!("choose from {names}")
        };
        return Err(format!("`{component}` is not a bolt with state; {choices}"));
    };
    let Instance::Bolt(mut bolt) = plan.instantiate(at)? else { unreachable!("a keyed node is a bolt") };
    let state = bolt.state().expect("a keyed bolt has state");
    state.attach(0..KEY_GROUPS, true);
    restored.load_state(component, &(0..KEY_GROUPS), state)?;
    let mut keys = state.keys();
    keys.retain(wanted);
    keys.sort_unstable();
    let names = node.key_names();
    keys.iter().try_for_each(|key| take(key, describe(&mut *bolt, &names, key)))
}

fn describe(bolt: &mut dyn Bolt, names: &[&str], key: &Key) -> Value {
    bolt.describe(key).unwrap_or_else(|| {
        let stored = bolt.state().and_then(|state| state.to_value(key)).unwrap_or_default();
        let fields = names.iter().zip(key.values()).map(|(&name, value)| (name.to_owned(), value.to_value()));
        Value::Map(fields.chain([("state".to_owned(), stored)]).collect())
    })
}
