//! Reads a checkpoint back, and shares it out among however many tasks there are now.
//!
//! Anything saved that has no place in the topology is an error: dropping it would lose data quietly.

use std::ops::Range;
use std::sync::Arc;

use super::manifest::FORMAT_VERSION;
use super::{CheckpointStore, Layers, Manifest, TaskSnapshot};
use crate::component::{Managed, Position, Stage};
use crate::topology::{Node, NodeKind, Plan};

const REMEDY: &str = "go back to the topology that saved it, or start afresh";

/// A checkpoint that fits a plan.
pub struct Restored {
    pub(crate) manifest: Manifest,
    tasks: Vec<TaskSnapshot>,
    store: Arc<dyn CheckpointStore>,
}

impl Restored {
    /// Reads all but the keyed state, and checks that the plan has a place for everything.
    pub fn load(plan: &Plan, manifest: Manifest, store: Arc<dyn CheckpointStore>) -> Result<Self, String> {
        if manifest.version != FORMAT_VERSION {
            return Err(format!(
                "the checkpoint has format {}, and this streamd reads format {FORMAT_VERSION}",
                manifest.version
            ));
        }
        let mut tasks = Vec::new();
        for &blob in &manifest.tasks {
            let part = rmp_serde::from_slice::<Vec<TaskSnapshot>>(&store.get(blob)?);
            tasks.extend(part.map_err(|error| format!("the snapshot {blob} cannot be read: {error}"))?);
        }
        tasks.sort_by_key(|task| task.index);
        for task in &tasks {
            let node = plan.nodes.iter().find(|node| is_of(task, node));
            let has_state =
                manifest.state.get(&task.component).is_some_and(|layers| layers.iter().next().is_some());
            check(task, node, has_state)
                .map_err(|cause| format!("the checkpoint holds {cause}; {REMEDY}"))?;
        }
        Ok(Self { manifest, tasks, store })
    }

    /// The snapshots of all of a node's earlier tasks, by index.
    pub(crate) fn all<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a TaskSnapshot> {
        self.tasks.iter().filter(move |task| is_of(task, node))
    }

    /// Those that this task takes over.
    pub(crate) fn inherited<'a>(
        &'a self,
        node: &'a Node,
        index: usize,
    ) -> impl Iterator<Item = &'a TaskSnapshot> {
        self.all(node).filter(move |task| task.index % node.parallelism == index)
    }

    pub(crate) fn positions(&self, node: &Node) -> Arc<[Position]> {
        self.all(node).filter_map(|task| task.position.clone()).collect()
    }

    /// The latest of any task, so that no window opens again; but the earliest if a bolt's task was being held
    /// back by unfinished tuples, which must not become late.
    pub(crate) fn watermark(&self, node: &Node) -> i64 {
        let watermarks = self.all(node).filter_map(|task| task.watermark);
        let is_held_back = node.kind != NodeKind::Spout && self.all(node).any(|task| !task.rows.is_empty());
        if is_held_back { watermarks.min() } else { watermarks.max() }.unwrap_or(i64::MIN)
    }

    /// Whether all of the node's tasks had reached the end of input.
    pub(crate) fn has_ended(&self, node: &Node) -> bool {
        self.all(node).map(|task| task.has_ended).reduce(|a, b| a && b).unwrap_or(false)
    }

    /// Fills `state` with a range of a component's key groups, and tells where they are stored.
    pub(crate) fn load_state(
        &self,
        component: &str,
        groups: &Range<usize>,
        state: &mut dyn Managed,
    ) -> Result<Layers, String> {
        load_state((&self.manifest, &*self.store), component, groups, state)
    }
}

pub(super) fn load_state(
    (manifest, store): (&Manifest, &dyn CheckpointStore),
    component: &str,
    groups: &Range<usize>,
    state: &mut dyn Managed,
) -> Result<Layers, String> {
    let mut layers = manifest.state.get(component).cloned().unwrap_or_default();
    layers.retain(|group| groups.contains(&group));
    for layer in layers.iter() {
        let blob = store.get(layer.blob)?;
        for &(group, start, end) in &layer.groups {
            let bytes =
                blob.get(start..end).ok_or_else(|| format!("the snapshot {} is too short", layer.blob))?;
            state
                .load(group, bytes)
                .map_err(|cause| format!("its saved state does not fit ({cause}); {REMEDY}"))?;
        }
    }
    Ok(layers)
}

fn is_of(task: &TaskSnapshot, node: &Node) -> bool {
    task.component == node.name() && task.is_combiner == (node.stage == Stage::Combine)
}

fn check(task: &TaskSnapshot, node: Option<&Node>, has_state: bool) -> Result<(), String> {
    let name = &task.component;
    let kind = node.map(|node| node.kind);
    if task.position.is_some() && !node.is_some_and(|node| node.declared.is_rewindable) {
        return Err(format!("the position of a spout `{name}`, which this topology does not have"));
    }
    if task.parcel.is_some() && kind != Some(NodeKind::Sink) {
        return Err(format!("output of a sink `{name}`, which this topology does not have"));
    }
    if let Some(saved) = task.shape.as_ref().filter(|_| has_state) {
        match node.filter(|node| node.kind == NodeKind::KeyedBolt).map(Node::state_shape) {
            Some(shape) if shape == *saved => {}
            Some(shape) => return Err(format!("state of `{name}` for `{saved}`, but that is now `{shape}`")),
            None => return Err(format!("state of a bolt `{name}`, which this topology does not have")),
        }
    }
    for rows in &task.rows {
        let fields = node.and_then(|node| match node.kind {
            NodeKind::Spout => {
                node.streams().find(|stream| stream.name == rows.from.1).map(|stream| &stream.fields)
            }
            _ => node.sources.get(rows.input).map(|source| &source.fields),
        });
        if fields != Some(&rows.fields) {
            return Err(format!("unfinished tuples {} at `{name}`, which no longer takes them", rows.fields));
        }
    }
    Ok(())
}
