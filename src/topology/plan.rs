//! A checked topology: nodes, the edges between them, and the chains that share a thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ComponentDef, Topology, event_time, planner};
use crate::component::{
    CustomGrouping, Declaration, Expression, Grouping, Guarantee, InputSpec, Instance, OutStream, Problem,
    Registry, Settings, Source, Spec, Stage, Stream, TaskId, TopologyInfo,
};

/// The name of the implicit sink that takes every `errors` stream that nobody else does.
pub const DEAD_LETTERS: &str = "__dead_letters";

/// What planning needs to know about where the topology will run.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Environment {
    /// The cores at hand, which set the default parallelism of built-ins.
    pub cores: usize,
    /// The type and settings of the bolt or sink that receives the dead letters.
    pub dead_letters: (String, Settings),
}

impl Environment {
    /// One core, and no place for dead letters: enough to find a topology's mistakes.
    pub fn for_checking() -> Self {
        Self { cores: 1, dead_letters: ("discard".to_owned(), Settings::Keys(Vec::new())) }
    }
}

/// Which trait a node's component implements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are named after their traits")]
pub enum NodeKind {
    Spout,
    Bolt,
    /// A bolt with managed state.
    KeyedBolt,
    Sink,
}

/// A component, or one [`Stage`] of one.
#[derive(Clone, Debug)]
pub struct Node {
    /// The component as it was written.
    pub def: ComponentDef,
    /// A combiner shares its definition with the node that merges its results.
    pub stage: Stage,
    /// Its trait.
    pub kind: NodeKind,
    /// What it said about itself.
    pub declared: Declaration,
    /// The number of its tasks.
    pub parallelism: usize,
    /// The id of its first task.
    pub first_task: TaskId,
    /// The index of its chain.
    pub chain: usize,
    /// Whether it, or anything downstream, uses event time.
    pub carries_time: bool,
    /// For each input of a keyed bolt, the positions of the key's fields.
    pub keys: Vec<Vec<usize>>,
    /// For each input, what arrives on it.
    pub sources: Vec<Source>,
    pub(crate) outputs: Vec<OutStream>,
    pub(super) input_specs: Vec<InputSpec>,
    /// Its component's index in [`TopologyInfo::components`].
    pub(crate) component: usize,
}

impl Node {
    /// The component's name.
    pub fn name(&self) -> &str {
        &self.def.name
    }

    /// The streams that it emits; `errors` is last.
    pub fn streams(&self) -> impl ExactSizeIterator<Item = &Stream> {
        self.outputs.iter().map(|output| &output.stream)
    }

    /// Whether the plan added it: a combiner, or the dead letters' sink.
    pub fn is_implicit(&self) -> bool {
        self.stage == Stage::Combine || self.name() == DEAD_LETTERS
    }

    /// The names of a keyed bolt's key fields.
    pub fn key_names(&self) -> Vec<&str> {
        let key = self.keys.iter().zip(&self.sources).take(1);
        key.flat_map(|(key, source)| key.iter().map(|&at| source.fields[at].name.as_str())).collect()
    }

    /// What its stored state means. State that was saved under another shape does not fit.
    pub fn state_shape(&self) -> String {
        format!("by ({}) {}", self.key_names().join(", "), self.declared.state_shape).trim_end().to_owned()
    }
}

/// How an edge picks the receiving task.
#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    /// The task of the same index, on the same thread.
    Chained,
    /// Any task, by load; one in the same worker, if that leaves no task without work.
    Nearby,
    /// The stated grouping, with the positions of its fields.
    Grouped(Grouping, Vec<usize>),
}

impl Route {
    /// The grouping that it amounts to.
    pub fn grouping(&self) -> Grouping {
        match self {
            Self::Chained | Self::Nearby => Grouping::Shuffle,
            Self::Grouped(grouping, _) => grouping.clone(),
        }
    }
}

/// One node's subscription to a stream of another.
#[derive(Clone, Debug)]
pub struct Edge {
    /// The emitting node.
    pub from: usize,
    /// The index among its streams.
    pub stream: usize,
    /// The receiving node.
    pub to: usize,
    /// The index among its sources.
    pub input: usize,
    /// How tuples find their task.
    pub route: Route,
}

/// Nodes whose tasks of the same index share an executor thread.
#[derive(Clone, Debug)]
pub struct Chain {
    /// Ascending. Only the first has inputs from outside the chain.
    pub nodes: Vec<usize>,
    /// The number of its executors.
    pub parallelism: usize,
    /// The labels that their machines must have.
    pub on: BTreeMap<String, String>,
}

/// A topology that is ready to run. The same topology, registry and environment always give the same plan.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What it was made from.
    pub topology: Topology,
    /// Each comes after those that it receives from; the dead letters' sink is last.
    pub nodes: Vec<Node>,
    /// All subscriptions.
    pub edges: Vec<Edge>,
    /// Every node is in exactly one.
    pub chains: Vec<Chain>,
    /// What tasks are told, including the guarantee in effect.
    pub info: Arc<TopologyInfo>,
    pub(super) registry: Registry,
}

impl Plan {
    /// Checks a topology, and reports all of its mistakes. The list is empty only if a component was
    /// marked as broken and nothing else is wrong.
    pub fn new(
        topology: Topology,
        registry: Registry,
        environment: &Environment,
    ) -> Result<Self, Vec<Problem>> {
        planner::plan(topology, registry, environment)
    }

    /// The guarantee in effect.
    pub fn guarantee(&self) -> Guarantee {
        self.info.guarantee
    }

    /// The components that give less than [`Plan::guarantee`]: name, what they give, and why.
    pub fn weaknesses(&self) -> impl Iterator<Item = (&str, Guarantee, &str)> {
        self.nodes.iter().filter(|node| !node.is_implicit()).filter_map(|node| {
            let (gives, reason) =
                node.declared.weakness.as_ref().filter(|(gives, _)| *gives < self.guarantee())?;
            Some((node.name(), *gives, reason.as_str()))
        })
    }

    /// Whether a tuple's effects are safe only once a checkpoint is committed.
    pub fn has_managed_effects(&self) -> bool {
        self.nodes
            .iter()
            .any(|node| !node.is_implicit() && matches!(node.kind, NodeKind::KeyedBolt | NodeKind::Sink))
    }

    /// Every executor, as a chain and an index, in the order that placements use.
    pub fn executors(&self) -> impl Iterator<Item = (usize, usize)> {
        self.chains
            .iter()
            .enumerate()
            .flat_map(|(at, chain)| (0..chain.parallelism).map(move |index| (at, index)))
    }

    /// Where the executor of a node's task is in [`Plan::executors`].
    pub fn executor_of(&self, node: usize, index: usize) -> usize {
        self.chains[..self.nodes[node].chain].iter().map(|chain| chain.parallelism).sum::<usize>() + index
    }

    /// Builds a node's component for one task.
    pub fn instantiate(&self, node: usize) -> Result<Instance, String> {
        let Node { def, stage, input_specs, declared, .. } = &self.nodes[node];
        let mut spec = Spec::new(input_specs, &self.topology.folders, *stage);
        let instance = self.registry.build(def.role, &def.kind, &def.settings, &mut spec);
        match (instance, spec.problems.first()) {
            (_, Some(problem)) => Err(problem.to_string()),
            (Some(instance), None) if spec.declared.streams == declared.streams => Ok(instance),
            _ => Err("its fields are no longer those that the topology was checked with".to_owned()),
        }
    }

    pub(crate) fn custom_grouping(
        &self,
        name: &str,
        settings: &Settings,
    ) -> Result<Box<dyn CustomGrouping>, String> {
        self.registry.build_grouping(name, settings)
    }

    /// A spout's `event_time` for one of its streams, if it has one.
    pub(crate) fn event_time(&self, node: usize, stream: &Stream) -> Option<Box<dyn Expression>> {
        let declared = self.nodes[node].def.event_time.as_ref()?;
        Some(event_time::compile(&self.registry, declared, &stream.fields).expect("planning compiled it"))
    }
}
