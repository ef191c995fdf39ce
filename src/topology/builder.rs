//! Wires a topology in Rust.

use std::any::type_name;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{ComponentDef, Environment, EventTime, InputDef, Options, Plan, Topology};
use crate::component::{
    Bolt, CustomGrouping, Folders, Grouping, Guarantee, Problem, Registry, Role, Settings, Sink, Spout,
};
use crate::tuple::{ToValue, Value};

/// Wires spouts and bolts into a topology. See the [crate's example](crate).
///
/// As in Storm, each component is built once, here, and serialized to its tasks. Mark what a task makes
/// for itself `#[serde(skip)]`, and see [`Local`](crate::component::Local) for sharing with this program.
/// Mistakes are reported together, when the topology is started.
#[derive(Clone)]
pub struct TopologyBuilder {
    pub(crate) topology: Topology,
    pub(crate) registry: Registry,
    pub(crate) problems: Vec<Problem>,
    /// Keeps the `Local`s in them alive.
    pub(crate) originals: Vec<Arc<Mutex<dyn Send>>>,
}

impl TopologyBuilder {
    /// An empty topology, whose relative paths start at the current directory.
    pub fn new(name: &str) -> Self {
        let topology = Topology {
            name: name.to_owned(),
            options: Options::default(),
            config: Vec::new(),
            folders: Folders::default(),
            components: Vec::new(),
            secrets: Default::default(),
        };
        Self { topology, registry: Registry::default(), problems: Vec::new(), originals: Vec::new() }
    }

    /// The settings of the topology as a whole.
    pub fn options(&mut self) -> &mut Options {
        &mut self.topology.options
    }

    /// Asks for a guarantee in place of the strongest possible.
    pub fn guarantee(&mut self, guarantee: Guarantee) -> &mut Self {
        self.options().guarantee = Some(guarantee);
        self
    }

    /// Sets a key for [`Context::config`](crate::component::Context::config).
    pub fn config(&mut self, key: &str, value: impl ToValue) -> &mut Self {
        self.topology.config.push((key.to_owned(), value.to_owned_value()));
        self
    }

    /// Ships files and folders with the topology, by their paths from the current directory. A worker finds them
    /// at the same paths from its own.
    pub fn resources(&mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> &mut Self {
        for path in paths {
            let path: PathBuf =
                path.as_ref().components().filter(|part| *part != Component::CurDir).collect();
            if path.file_name().is_none()
                || !path.components().all(|part| matches!(part, Component::Normal(_)))
            {
                let message =
                    format!("the resource `{}` is not inside the current directory", path.display());
                self.problems.push(Problem::new("resources", message));
            }
            self.topology.folders.resources.push(path);
        }
        self
    }

    /// Adds a spout.
    pub fn spout<S: Spout + Serialize + DeserializeOwned>(&mut self, name: &str, spout: S) -> Declarer<'_> {
        self.registry.spout(type_name::<S>(), |spout: S, _| Some(spout));
        self.add(name, Role::Spout, spout)
    }

    /// Adds a bolt.
    pub fn bolt<B: Bolt + Serialize + DeserializeOwned>(&mut self, name: &str, bolt: B) -> Declarer<'_> {
        self.registry.bolt(type_name::<B>(), |bolt: B, _| Some(bolt));
        self.add(name, Role::Bolt, bolt)
    }

    /// Adds a sink.
    pub fn sink<S: Sink + Serialize + DeserializeOwned>(&mut self, name: &str, sink: S) -> Declarer<'_> {
        self.registry.sink(type_name::<S>(), |sink: S, _| Some(sink));
        self.add(name, Role::Bolt, sink)
    }

    /// Adds a built-in spout. Give it its keys with [`Declarer::set`].
    pub fn builtin_spout(&mut self, name: &str, kind: &str) -> Declarer<'_> {
        self.push(ComponentDef::new(name, Role::Spout, kind, Settings::Keys(Vec::new())))
    }

    /// Adds a built-in bolt or sink. Give it its keys with [`Declarer::set`].
    pub fn builtin_bolt(&mut self, name: &str, kind: &str) -> Declarer<'_> {
        self.push(ComponentDef::new(name, Role::Bolt, kind, Settings::Keys(Vec::new())))
    }

    /// Checks the topology, with just the types in `registry`.
    pub(crate) fn plan(&self, registry: Registry, environment: &Environment) -> Result<Plan, Vec<Problem>> {
        match Plan::new(self.topology.clone(), registry, environment) {
            Ok(plan) if self.problems.is_empty() => Ok(plan),
            plan => Err([self.problems.clone(), plan.err().unwrap_or_default()].concat()),
        }
    }

    fn add<C: Serialize + Send + 'static>(&mut self, name: &str, role: Role, component: C) -> Declarer<'_> {
        let mut declarer =
            self.push(ComponentDef::new(name, role, type_name::<C>(), Settings::Keys(Vec::new())));
        declarer.def().settings = declarer.pack(component);
        declarer
    }

    fn push(&mut self, def: ComponentDef) -> Declarer<'_> {
        self.topology.components.push(def);
        Declarer(self)
    }
}

/// Sets the parallelism, inputs and other keys of the component that was just added.
///
/// Where a method takes a [`StreamId`], give it a component's name, or `(name, stream)`.
pub struct Declarer<'a>(&'a mut TopologyBuilder);

/// A stream: `"component"` for its default stream, or `("component", "stream")`.
#[derive(Clone, Debug)]
pub struct StreamId(pub(crate) InputDef);

impl From<&str> for StreamId {
    fn from(component: &str) -> Self {
        Self(InputDef::new(component))
    }
}

impl From<(&str, &str)> for StreamId {
    fn from((component, stream): (&str, &str)) -> Self {
        Self(InputDef { stream: stream.to_owned(), ..InputDef::new(component) })
    }
}

fn names(fields: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    fields.into_iter().map(Into::into).collect()
}

impl Declarer<'_> {
    fn def(&mut self) -> &mut ComponentDef {
        self.0.topology.components.last_mut().expect("a declarer follows its component")
    }

    fn problem(&mut self, key: &str, message: String) {
        let def = self.def();
        def.is_broken = true;
        let problem = Problem::new(key, message).under(&[def.role.table(), &def.name]);
        self.0.problems.push(problem);
    }

    fn pack(&mut self, value: impl Serialize + Send + 'static) -> Settings {
        let packed = Settings::pack(&value)
            .map_err(|cause| self.problem("", format!("cannot be serialized: {cause}")));
        self.0.originals.push(Arc::new(Mutex::new(value)));
        packed.unwrap_or(Settings::Keys(Vec::new()))
    }

    /// The number of tasks.
    pub fn parallelism(mut self, tasks: usize) -> Self {
        self.def().parallelism = Some(tasks);
        self
    }

    /// Sets one of a built-in's keys, as in a topology file: `.set("by", ["word"])`.
    pub fn set(mut self, key: &str, value: impl Serialize) -> Self {
        match (
            serde_json::to_value(value).and_then(serde_json::from_value::<Value>),
            &mut self.def().settings,
        ) {
            (Ok(value), Settings::Keys(keys)) => keys.push((key.to_owned(), value)),
            (Ok(_), Settings::Packed(_)) => self.problem(key, "only a built-in has keys to set".to_owned()),
            (Err(error), _) => self.problem(key, error.to_string()),
        }
        self
    }

    /// Lays a key over the topology's `config`, for this component.
    pub fn config(mut self, key: &str, value: impl ToValue) -> Self {
        self.def().config.push((key.to_owned(), value.to_owned_value()));
        self
    }

    /// Runs it only on nodes with this label.
    pub fn on(mut self, label: &str, value: &str) -> Self {
        self.def().on.insert(label.to_owned(), value.to_owned());
        self
    }

    /// Calls the bolt's `tick` with this period.
    pub fn tick(mut self, period: Duration) -> Self {
        self.def().tick = Some(period);
        self
    }

    /// Takes the spout's event time from a field or an expression. See [`EventTime`].
    pub fn event_time(mut self, expression: &str, max_delay: Duration) -> Self {
        self.def().event_time = Some(EventTime { max_delay, ..EventTime::new(expression) });
        self
    }

    /// Sets [`EventTime::idle_timeout`], after [`Declarer::event_time`].
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        match &mut self.def().event_time {
            Some(event_time) => event_time.idle_timeout = timeout,
            None => self.problem("idle_timeout", "set `event_time` first".to_owned()),
        }
        self
    }

    /// Subscribes with the default grouping: by key for a keyed built-in, and else chained if possible.
    pub fn input(mut self, stream: impl Into<StreamId>) -> Self {
        self.def().inputs.push(stream.into().0);
        self
    }

    /// Subscribes with any [`Grouping`].
    pub fn grouped(self, stream: impl Into<StreamId>, grouping: Grouping) -> Self {
        self.input(StreamId(InputDef { grouping: Some(grouping), ..stream.into().0 }))
    }

    /// Subscribes with [`Grouping::Shuffle`].
    pub fn shuffle(self, stream: impl Into<StreamId>) -> Self {
        self.grouped(stream, Grouping::Shuffle)
    }

    /// Subscribes with [`Grouping::Fields`].
    pub fn fields(self, stream: impl Into<StreamId>, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        self.grouped(stream, Grouping::Fields(names(fields)))
    }

    /// Subscribes with [`Grouping::All`].
    pub fn all(self, stream: impl Into<StreamId>) -> Self {
        self.grouped(stream, Grouping::All)
    }

    /// Subscribes with [`Grouping::Global`].
    pub fn global(self, stream: impl Into<StreamId>) -> Self {
        self.grouped(stream, Grouping::Global)
    }

    /// Subscribes with [`Grouping::Direct`].
    pub fn direct(self, stream: impl Into<StreamId>) -> Self {
        self.grouped(stream, Grouping::Direct)
    }

    /// Subscribes with [`Grouping::LocalOrShuffle`].
    pub fn local_or_shuffle(self, stream: impl Into<StreamId>) -> Self {
        self.grouped(stream, Grouping::LocalOrShuffle)
    }

    /// Subscribes with [`Grouping::PartialKey`].
    pub fn partial_key(
        self,
        stream: impl Into<StreamId>,
        fields: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        self.grouped(stream, Grouping::PartialKey(names(fields)))
    }

    /// Subscribes with a [`CustomGrouping`].
    pub fn custom<G>(mut self, stream: impl Into<StreamId>, grouping: G) -> Self
    where
        G: CustomGrouping + Serialize + DeserializeOwned,
    {
        self.0.registry.grouping::<G>(type_name::<G>());
        let settings = self.pack(grouping);
        self.grouped(stream, Grouping::Custom(type_name::<G>().to_owned(), settings))
    }
}
