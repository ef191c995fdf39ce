//! Turns a definition into a [`Plan`]: builds each component once, inputs first, so that it sees their fields.

use std::collections::HashMap;
use std::sync::Arc;

use super::{
    Chain, ComponentDef, DEAD_LETTERS, Edge, Environment, InputDef, Node, NodeKind, Plan, Route, Topology,
    event_time, order, routing, rules,
};
use crate::component::{
    ComponentInfo, DEFAULT_STREAM, ERRORS_STREAM, Grouping, Guarantee, InputSpec, Instance, OutStream,
    Parallelism, Problem, Registry, Role, Source, Spec, Stage, Stream, Subscription, TaskId, TopologyInfo,
    error_fields,
};
use crate::tuple::Value;

pub fn plan(topology: Topology, registry: Registry, environment: &Environment) -> Result<Plan, Vec<Problem>> {
    let mut problems = Vec::new();
    if !rules::check_definition(&topology, &mut problems) {
        return Err(problems);
    }
    let order = order::inputs_first(&topology.components, &mut problems);
    let mut planner = Planner {
        topology: &topology,
        registry: &registry,
        cores: environment.cores,
        nodes: Vec::new(),
        edges: Vec::new(),
        built: HashMap::new(),
        problems,
    };
    order.iter().for_each(|&at| planner.add(&topology.components[at]));
    let guarantee = rules::guarantee(&topology, &planner.nodes, &mut planner.problems);
    if planner.problems.is_empty() && planner.built.len() == topology.components.len() {
        planner.add_dead_letters(environment);
    }
    rules::check_graph(&planner.nodes, &planner.edges, &mut planner.problems);
    let Planner { mut nodes, mut edges, problems, built, .. } = planner;
    if !problems.is_empty() || !built.contains_key(DEAD_LETTERS) {
        return Err(problems);
    }
    share_errors_with_combiners(&mut nodes, &mut edges);
    spread_time(&mut nodes, &edges);
    let chains = form_chains(&mut nodes, &edges);
    let info = Arc::new(describe(&topology, guarantee, &mut nodes, &edges));
    Ok(Plan { topology, nodes, edges, chains, info, registry })
}

/// A component whose streams are known.
#[derive(Clone, Copy)]
struct Built {
    node: usize,
    is_bounded: bool,
    is_updates: bool,
}

/// A resolved input: the emitting node, its stream, and how the bolt sees it.
type Link = (usize, usize, InputSpec);

struct Planner<'a> {
    topology: &'a Topology,
    registry: &'a Registry,
    cores: usize,
    nodes: Vec<Node>,
    edges: Vec<Edge>,
    built: HashMap<String, Built>,
    problems: Vec<Problem>,
}

impl Planner<'_> {
    fn add(&mut self, def: &ComponentDef) {
        let mut spec = Spec::new(&[], &self.topology.folders, Stage::Whole);
        let links: Vec<_> = def.inputs.iter().map(|input| self.link(def, input, &mut spec)).collect();
        if def.inputs.is_empty()
            && !def.is_broken
            && def.role == Role::Bolt
            && self.registry.names(Role::Bolt).any(|kind| kind == def.kind)
        {
            let key = self.registry.input_keys(&def.kind)[0];
            spec.problem("", "this bolt has no input").help(format!("add `{key} = \"NAME\"`"));
        }
        let links: Vec<Link> = links.into_iter().collect::<Option<_>>().unwrap_or_default();
        let inputs: Vec<_> = links.iter().map(|(.., input)| input.clone()).collect();
        if !def.is_broken
            && let Some(node) = self.build(def, &inputs, Stage::Whole, &mut spec.problems)
        {
            self.connect(node, &links, &mut spec);
        }
        self.problems.extend(spec.problems.into_iter().map(|it| it.under(&[def.role.table(), &def.name])));
    }

    /// `None` without a new problem if the emitter's own mistakes hide its streams.
    fn link(&self, def: &ComponentDef, input: &InputDef, spec: &mut Spec<'_>) -> Option<Link> {
        let names = self.topology.components.iter().map(|other| other.name.as_str());
        if !names.clone().any(|name| name == input.from) {
            spec.problem(
                &input.key,
                format!("unknown input `{}`: no spout or bolt has that name", input.from),
            )
            .suggest(&input.from, names.filter(|name| *name != def.name));
        }
        let Built { node, is_bounded, is_updates } = *self.built.get(&input.from)?;
        let streams = || self.nodes[node].streams();
        let Some((at, stream)) = streams().enumerate().find(|(_, stream)| stream.name == input.stream) else {
            spec.problem(&input.key, format!("`{}` has no stream `{}`", input.from, input.stream))
                .suggest(&input.stream, streams().map(|stream| stream.name.as_str()));
            return None;
        };
        let is_updates = is_updates && stream.name != ERRORS_STREAM;
        Some((
            node,
            at,
            InputSpec { component: input.from.clone(), stream: stream.clone(), is_bounded, is_updates },
        ))
    }

    fn build(
        &self,
        def: &ComponentDef,
        inputs: &[InputSpec],
        stage: Stage,
        problems: &mut Vec<Problem>,
    ) -> Option<Node> {
        let mut spec = Spec::new(inputs, &self.topology.folders, stage);
        let instance = self.registry.build(def.role, &def.kind, &def.settings, &mut spec);
        problems.append(&mut spec.problems);
        let kind = match instance? {
            Instance::Spout(_) => NodeKind::Spout,
            Instance::Bolt(mut bolt) => bolt.state().map_or(NodeKind::Bolt, |_| NodeKind::KeyedBolt),
            Instance::Sink(_) => NodeKind::Sink,
        };
        for stream in &spec.declared.streams {
            problems.extend(
                def.event_time
                    .as_ref()
                    .and_then(|it| event_time::compile(self.registry, it, &stream.fields).err()),
            );
        }
        let errors = Stream { name: ERRORS_STREAM.to_owned(), fields: error_fields() };
        let streams = spec.declared.streams.iter().cloned().chain([errors]);
        Some(Node {
            def: def.clone(),
            stage,
            kind,
            parallelism: 1,
            first_task: 0,
            chain: 0,
            component: 0,
            carries_time: spec.declared.uses_time,
            keys: Vec::new(),
            sources: inputs
                .iter()
                .enumerate()
                .map(|(at, input)| source(at, &input.component, &input.stream))
                .collect(),
            outputs: streams
                .map(|stream| OutStream { stream, is_subscribed: false, is_direct: false })
                .collect(),
            input_specs: inputs.to_vec(),
            declared: spec.declared,
        })
    }

    fn connect(&mut self, mut node: Node, links: &[Link], spec: &mut Spec<'_>) {
        let upstream = match (links, &node.def.inputs[..]) {
            ([(from, ..)], [InputDef { grouping: None | Some(Grouping::None), .. }]) => {
                Some(&self.nodes[*from])
            }
            _ => None,
        };
        node.parallelism = routing::parallelism(&node, upstream, self.cores, spec);
        let routes: Vec<_>;
        (routes, node.keys) =
            (0..links.len()).map(|at| routing::route(&node, at, upstream, self.registry, spec)).unzip();
        let mut edges: Vec<_> = (links.iter().zip(routes).enumerate())
            .map(|(input, (&(from, stream, _), route))| Edge { from, stream, to: 0, input, route })
            .collect();
        for Edge { from, stream, route, .. } in edges.iter().filter(|_| node.name() != DEAD_LETTERS) {
            let output = &mut self.nodes[*from].outputs[*stream];
            output.is_subscribed = true;
            output.is_direct |= matches!(route, Route::Grouped(Grouping::Direct, _));
        }
        // A built-in without state passes on what it gets, running totals too.
        let passes_on = node.kind == NodeKind::Bolt && node.declared.parallelism == Parallelism::Auto;
        let is_updates =
            node.declared.emits_updates || passes_on && links.iter().any(|link| link.2.is_updates);
        let is_bounded =
            node.declared.is_bounded || !links.is_empty() && links.iter().all(|link| link.2.is_bounded);
        if let [edge] = &mut edges[..]
            && node.declared.allows_combiner
            && spec.problems.is_empty()
        {
            self.insert_combiner(&mut node, edge, spec);
        }
        let to = self.nodes.len();
        self.edges.extend(edges.into_iter().map(|edge| Edge { to, ..edge }));
        self.built.insert(node.name().to_owned(), Built { node: to, is_bounded, is_updates });
        self.nodes.push(node);
    }

    /// Chains the bolt's first stage to its input, and makes `node` and `edge` those of the second.
    fn insert_combiner(&mut self, node: &mut Node, edge: &mut Edge, spec: &mut Spec<'_>) -> Option<()> {
        let mut stage = |stage| self.build(&node.def, &node.input_specs, stage, &mut spec.problems);
        let (mut combiner, merger) = (stage(Stage::Combine)?, stage(Stage::Merge)?);
        let partials = combiner.streams().position(|stream| stream.name == DEFAULT_STREAM)?;
        let stream = combiner.outputs[partials].stream.clone();
        combiner.outputs[partials].is_subscribed = true;
        combiner.parallelism = self.nodes[edge.from].parallelism;
        combiner.def.tick = None;
        let key: Vec<_> = (0..node.keys[0].len()).collect();
        let route =
            if edge.route == Route::Chained { Route::Chained } else { routing::by_key(&stream.fields, &key) };
        *node = Node {
            parallelism: node.parallelism,
            keys: vec![key],
            sources: vec![source(0, node.name(), &stream)],
            ..merger
        };
        self.edges.push(Edge { to: self.nodes.len(), route: Route::Chained, ..*edge });
        *edge = Edge { from: self.nodes.len(), stream: partials, route, ..*edge };
        self.nodes.push(combiner);
        Some(())
    }

    fn add_dead_letters(&mut self, environment: &Environment) {
        let (kind, settings) = &environment.dead_letters;
        let mut def = ComponentDef::new(DEAD_LETTERS, Role::Bolt, kind, settings.clone());
        let is_unheard =
            |node: &&Node| !node.is_implicit() && !node.outputs[node.outputs.len() - 1].is_subscribed;
        def.inputs.extend(self.nodes.iter().filter(is_unheard).map(|node| InputDef {
            stream: ERRORS_STREAM.to_owned(),
            grouping: Some(Grouping::Global),
            ..InputDef::new(node.name())
        }));
        self.add(&def);
    }
}

fn source(index: usize, component: &str, stream: &Stream) -> Source {
    Source {
        index,
        component: component.to_owned(),
        stream: stream.name.clone(),
        fields: stream.fields.clone(),
    }
}

/// Sends a combiner's errors where those of its bolt go. A combiner is the node just before its bolt.
fn share_errors_with_combiners(nodes: &mut [Node], edges: &mut Vec<Edge>) {
    let errors = |node: &Node| node.outputs.len() - 1;
    for at in 0..edges.len() {
        let Edge { from, stream, .. } = edges[at];
        if nodes[from].stage == Stage::Merge && stream == errors(&nodes[from]) {
            if edges[at].route == Route::Chained {
                edges[at].route = Route::Nearby;
            }
            let own_errors = errors(&nodes[from - 1]);
            nodes[from - 1].outputs[own_errors] = nodes[from].outputs[stream].clone();
            edges.push(Edge { from: from - 1, stream: own_errors, ..edges[at].clone() });
        }
    }
}

fn spread_time(nodes: &mut [Node], edges: &[Edge]) {
    for at in (0..nodes.len()).rev() {
        nodes[at].carries_time |= edges.iter().any(|edge| edge.from == at && nodes[edge.to].carries_time);
    }
}

fn form_chains(nodes: &mut [Node], edges: &[Edge]) -> Vec<Chain> {
    let mut chains = Vec::new();
    for at in 0..nodes.len() {
        let upstream = edges.iter().find(|edge| edge.to == at && edge.route == Route::Chained);
        nodes[at].chain = upstream.map_or(chains.len(), |edge| nodes[edge.from].chain);
        if upstream.is_none() {
            chains.push(Chain {
                nodes: Vec::new(),
                parallelism: nodes[at].parallelism,
                on: nodes[at].def.on.clone(),
            });
        }
        chains[nodes[at].chain].nodes.push(at);
    }
    chains
}

/// Numbers the tasks, and describes the components as their authors see them: without combiners.
fn describe(topology: &Topology, guarantee: Guarantee, nodes: &mut [Node], edges: &[Edge]) -> TopologyInfo {
    let (mut components, mut next_task) = (Vec::new(), 1);
    for (at, node) in nodes.iter_mut().enumerate() {
        (node.first_task, node.component) = (next_task, components.len());
        if node.stage == Stage::Combine {
            continue;
        }
        next_task += node.parallelism as TaskId;
        let subscription = |(index, input): (usize, &InputDef)| {
            let edge = edges
                .iter()
                .find(|edge| (edge.to, edge.input) == (at, index))
                .expect("every input has an edge");
            Subscription {
                from: input.from.clone(),
                stream: input.stream.clone(),
                grouping: edge.route.grouping(),
            }
        };
        let inherited =
            topology.config.iter().filter(|(key, _)| node.def.config.iter().all(|(own, _)| own != key));
        components.push(ComponentInfo {
            name: node.name().to_owned(),
            tasks: node.first_task..next_task,
            streams: node.streams().cloned().collect(),
            inputs: node.def.inputs.iter().enumerate().map(subscription).collect(),
            config: Value::Map(inherited.chain(&node.def.config).cloned().collect()),
            tick: node.def.tick,
        });
    }
    let (name, options) = (topology.name.clone(), &topology.options);
    TopologyInfo {
        name,
        guarantee,
        message_timeout: options.message_timeout,
        max_spout_pending: options.max_spout_pending,
        debug: options.debug,
        components,
    }
}
