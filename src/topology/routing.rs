//! Decides a bolt's parallelism, its keys, and the route of each input.

use super::{InputDef, Node, NodeKind, Route};
use crate::component::{Grouping, Parallelism, Registry, Spec};
use crate::tuple::{Fields, KEY_GROUPS};

const MAX_PARALLELISM: usize = 1024;

/// The number of tasks. `upstream` is the node that it could be chained to.
pub fn parallelism(node: &Node, upstream: Option<&Node>, cores: usize, spec: &mut Spec<'_>) -> usize {
    let keys = node.declared.keys.as_ref();
    let is_keyed = keys.is_some() || node.kind == NodeKind::KeyedBolt;
    let most = match node.declared.parallelism {
        Parallelism::OnlyOne => 1,
        _ if is_keyed => KEY_GROUPS,
        _ => MAX_PARALLELISM,
    };
    if let Some(stated) = node.def.parallelism {
        if !(1..=most).contains(&stated) {
            let allowed = if most == 1 { "only one task".to_owned() } else { format!("1 to {most} tasks") };
            spec.problem("parallelism", format!("this `{}` can have {allowed}, not {stated}", node.def.kind))
                .help("remove `parallelism` to get the default");
        }
        return stated.clamp(1, most);
    }
    let is_global = |input: &InputDef| input.grouping == Some(Grouping::Global);
    if node.declared.parallelism != Parallelism::Auto
        || keys.is_some_and(|keys| keys.iter().all(Vec::is_empty))
        || node.def.inputs.iter().any(is_global)
    {
        return 1;
    }
    upstream.filter(|_| !is_keyed).map_or(cores, |upstream| upstream.parallelism).clamp(1, most)
}

/// The route of one input, and the key that its tuples have.
pub fn route(
    node: &Node,
    index: usize,
    upstream: Option<&Node>,
    registry: &Registry,
    spec: &mut Spec<'_>,
) -> (Route, Vec<usize>) {
    let (input, fields) = (&node.def.inputs[index], &node.sources[index].fields);
    let stated = input.grouping.clone().unwrap_or(Grouping::None);
    let positions = positions(input, &stated, fields, registry, spec);
    let own_key = node.declared.keys.as_ref().map(|keys| keys[index].clone());
    let is_chainable = upstream.is_some_and(|upstream| {
        upstream.parallelism == node.parallelism && (node.def.on.is_empty() || node.def.on == upstream.def.on)
    });
    let as_stated = match stated {
        Grouping::None if is_chainable => Route::Chained,
        Grouping::None => Route::Nearby,
        _ => Route::Grouped(stated.clone(), positions.clone()),
    };
    let keeps_keys_whole = match (&stated, &own_key) {
        (Grouping::Global, _) | (Grouping::None, Some(_)) | (Grouping::Fields(_), None) => true,
        (Grouping::Fields(_), Some(key)) => positions.iter().all(|position| key.contains(position)),
        _ => own_key.is_none() && node.kind != NodeKind::KeyedBolt,
    };
    // Without a stated parallelism, the number of cores must not decide whether the file is valid.
    let is_single = node.parallelism == 1
        && (node.def.parallelism.is_some() || node.declared.parallelism != Parallelism::Auto);
    if !keeps_keys_whole && !is_single {
        let name = input.grouping.as_ref().map_or("shuffle", Grouping::name);
        let help = match own_key {
            Some(_) => "remove the grouping: this bolt groups by its key",
            None => "group by the fields that the state is kept for",
        };
        spec.problem(&input.key, format!("this `{name}` grouping would split a key's tuples among tasks"))
            .help(help);
    }
    match own_key {
        Some(key) if node.parallelism > 1 => (by_key(fields, &key), key),
        Some(key) => (as_stated, key),
        None => (as_stated, if matches!(stated, Grouping::Fields(_)) { positions } else { Vec::new() }),
    }
}

pub fn by_key(fields: &Fields, key: &[usize]) -> Route {
    Route::Grouped(Grouping::Fields(key.iter().map(|&at| fields[at].name.clone()).collect()), key.to_vec())
}

/// Checks a grouping, and finds its fields.
fn positions(
    input: &InputDef,
    grouping: &Grouping,
    fields: &Fields,
    registry: &Registry,
    spec: &mut Spec<'_>,
) -> Vec<usize> {
    match grouping {
        Grouping::Fields(names) | Grouping::PartialKey(names) => {
            if names.is_empty() {
                spec.problem(&input.key, format!("a `{}` grouping needs fields", grouping.name()))
                    .help("add `fields = [...]`, or use the `global` grouping");
            }
            spec.positions(&format!("{}.fields", input.key), fields, names).unwrap_or_default()
        }
        Grouping::Custom(name, settings) => {
            if let Err(cause) = registry.build_grouping(name, settings) {
                spec.problem(&input.key, cause);
            }
            Vec::new()
        }
        _ => Vec::new(),
    }
}
