//! Reads a bolt's committed state without running the topology.

use super::restore::load_state;
use super::{CheckpointStore, Manifest};
use crate::component::{Bolt, Registry};
use crate::topology::Blueprint;
use crate::tuple::{KEY_GROUPS, Key, Value};

/// Each key that `wanted` accepts, with what the bolt [says](Bolt::describe) about it.
///
/// `store` need hold no more than [`Manifest::state_blobs`].
pub fn query<F: Fn(&Key) -> bool>(
    blueprint: &Blueprint,
    registry: &Registry,
    (manifest, store): (&Manifest, &dyn CheckpointStore),
    wanted: F,
) -> Result<impl Iterator<Item = (Key, Value)> + use<F>, String> {
    let (mut bolt, name) = (blueprint.build(registry)?, blueprint.name());
    let state = bolt.state().ok_or_else(|| format!("in this program, `{name}` has no state"))?;
    state.attach(0..KEY_GROUPS, true);
    load_state((manifest, store), name, &(0..KEY_GROUPS), state)?;
    let mut keys = state.keys();
    keys.retain(wanted);
    keys.sort_unstable();
    let names = blueprint.key_names.clone();
    Ok(keys.into_iter().map(move |key| {
        let description = describe(&mut *bolt, &names, &key);
        (key, description)
    }))
}

fn describe(bolt: &mut dyn Bolt, names: &[String], key: &Key) -> Value {
    bolt.describe(key).unwrap_or_else(|| {
        let stored = bolt.state().and_then(|state| state.to_value(key)).unwrap_or_default();
        let fields = names.iter().cloned().zip(key.values().map(|value| value.to_value()));
        Value::Map(fields.chain([("state".to_owned(), stored)]).collect())
    })
}
