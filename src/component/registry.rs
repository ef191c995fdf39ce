//! The component types that a topology can name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{AnySink, Bolt, CustomGrouping, ExpressionCompiler, Problem, Settings, Sink, Spec, Spout};

/// The two tables of a topology file. Sinks are bolts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// A source of tuples.
    Spout,
    /// A consumer of tuples.
    Bolt,
}

impl Role {
    /// The name of its table: `spouts` or `bolts`.
    pub fn table(self) -> &'static str {
        match self {
            Self::Spout => "spouts",
            Self::Bolt => "bolts",
        }
    }

    /// The keys that every component of this role takes, besides those of its type.
    pub fn common_keys(self) -> &'static [&'static str] {
        match self {
            Self::Spout => {
                &["type", "parallelism", "on", "config", "event_time", "max_delay", "idle_timeout"]
            }
            Self::Bolt => &["type", "parallelism", "on", "config", "input", "tick"],
        }
    }
}

/// One task's component.
#[allow(missing_docs, reason = "the variants are named after their traits")]
pub enum Instance {
    Spout(Box<dyn Spout>),
    Bolt(Box<dyn Bolt>),
    Sink(Box<dyn AnySink>),
}

type Build = dyn Fn(&Settings, &mut Spec<'_>) -> Option<Instance> + Send + Sync;
type BuildGrouping = dyn Fn(&Settings) -> Result<Box<dyn CustomGrouping>, String> + Send + Sync;

#[derive(Clone)]
struct Kind {
    build: Arc<Build>,
    check: fn(Role, &Settings, &mut Vec<Problem>),
    input_keys: &'static [&'static str],
}

/// Component types by name.
///
/// A type is a config that serde can read, and a function that turns the config into a component. The
/// function runs once to check the topology and once for each task, and must have no effects. It
/// reports mistakes with [`Spec::problem`], and returns `None` if they leave its streams unknown. For
/// a component that is its own config, it is `|component: MyBolt, _| Some(component)`.
#[derive(Clone, Default)]
pub struct Registry {
    kinds: BTreeMap<(Role, String), Kind>,
    groupings: BTreeMap<String, Arc<BuildGrouping>>,
    expressions: Option<ExpressionCompiler>,
}

impl Registry {
    /// Adds a spout type.
    pub fn spout<C: DeserializeOwned, S: Spout>(
        &mut self,
        name: &str,
        build: impl Fn(C, &mut Spec<'_>) -> Option<S> + Send + Sync + 'static,
    ) -> &mut Self {
        self.add(Role::Spout, name, move |config, spec| Some(Instance::Spout(Box::new(build(config, spec)?))))
    }

    /// Adds a bolt type.
    pub fn bolt<C: DeserializeOwned, B: Bolt>(
        &mut self,
        name: &str,
        build: impl Fn(C, &mut Spec<'_>) -> Option<B> + Send + Sync + 'static,
    ) -> &mut Self {
        self.add(Role::Bolt, name, move |config, spec| Some(Instance::Bolt(Box::new(build(config, spec)?))))
    }

    /// Adds a sink type.
    pub fn sink<C: DeserializeOwned, S: Sink>(
        &mut self,
        name: &str,
        build: impl Fn(C, &mut Spec<'_>) -> Option<S> + Send + Sync + 'static,
    ) -> &mut Self {
        self.add(Role::Bolt, name, move |config, spec| Some(Instance::sink(build(config, spec)?)))
    }

    /// Adds a type whose config decides which Rust type implements it.
    pub fn add<C: DeserializeOwned>(
        &mut self,
        role: Role,
        name: &str,
        build: impl Fn(C, &mut Spec<'_>) -> Option<Instance> + Send + Sync + 'static,
    ) -> &mut Self {
        let build = move |settings: &Settings, spec: &mut Spec<'_>| {
            let instance = build(settings.read(role.common_keys(), &mut spec.problems)?, spec)?;
            match &instance {
                Instance::Spout(spout) => spout.declare(spec),
                Instance::Bolt(bolt) => bolt.declare(spec),
                Instance::Sink(sink) => sink.declare(spec),
            }
            Some(instance)
        };
        let check = |role: Role, settings: &Settings, problems: &mut Vec<Problem>| {
            settings.read::<C>(role.common_keys(), problems);
        };
        self.kinds
            .insert((role, name.to_owned()), Kind { build: Arc::new(build), check, input_keys: &["input"] });
        self
    }

    /// Makes a bolt type take its inputs from these keys, one each and in this order, in place of `input`.
    /// Its `on` key is then its own, and not a choice of nodes, unless it is a table.
    pub fn name_inputs(&mut self, name: &str, keys: &'static [&'static str]) -> &mut Self {
        self.kinds.get_mut(&(Role::Bolt, name.to_owned())).expect("the type is registered").input_keys = keys;
        self
    }

    /// Adds a custom grouping.
    pub fn grouping<G: CustomGrouping + DeserializeOwned>(&mut self, name: &str) -> &mut Self {
        let build = |settings: &Settings| {
            let mut problems = Vec::new();
            let grouping = settings.read::<G>(&[], &mut problems).filter(|_| problems.is_empty());
            grouping.map(|it| Box::new(it) as _).ok_or_else(|| problems[0].to_string())
        };
        self.groupings.insert(name.to_owned(), Arc::new(build));
        self
    }

    /// Sets what compiles `event_time`. Without it, that can only name a field.
    pub fn expressions(&mut self, compiler: ExpressionCompiler) -> &mut Self {
        self.expressions = Some(compiler);
        self
    }

    /// Adds everything in `other`, which wins where names clash.
    pub fn extend(&mut self, other: Self) -> &mut Self {
        self.kinds.extend(other.kinds);
        self.groupings.extend(other.groupings);
        self.expressions = other.expressions.or(self.expressions);
        self
    }

    /// The names of a role's types, but for those that only a plan uses.
    pub fn names(&self, role: Role) -> impl Iterator<Item = &str> {
        let names = self.kinds.keys().filter(move |(of, _)| *of == role).map(|(_, name)| name.as_str());
        names.filter(|name| !name.starts_with("__"))
    }

    /// Whether it has a type of this name.
    pub fn knows(&self, role: Role, name: &str) -> bool {
        self.kinds.contains_key(&(role, name.to_owned()))
    }

    /// The names of the custom groupings.
    pub fn grouping_names(&self) -> impl Iterator<Item = &str> {
        self.groupings.keys().map(String::as_str)
    }

    /// The keys from which a bolt type takes its inputs.
    pub fn input_keys(&self, name: &str) -> &'static [&'static str] {
        self.kinds.get(&(Role::Bolt, name.to_owned())).map_or(&["input"], |kind| kind.input_keys)
    }

    pub(crate) fn build(
        &self,
        role: Role,
        name: &str,
        settings: &Settings,
        spec: &mut Spec<'_>,
    ) -> Option<Instance> {
        let Some(kind) = self.kinds.get(&(role, name.to_owned())) else {
            let role_name = role.table().trim_end_matches('s');
            spec.problem("type", format!("unknown {role_name} type `{name}`"))
                .suggest(name, self.names(role).filter(|name| !name.contains("::")));
            return None;
        };
        if role == Role::Bolt && spec.inputs.is_empty() {
            // Its inputs are broken, but its own keys can still be checked.
            (kind.check)(role, settings, &mut spec.problems);
            return None;
        }
        (kind.build)(settings, spec)
    }

    pub(crate) fn build_grouping(
        &self,
        name: &str,
        settings: &Settings,
    ) -> Result<Box<dyn CustomGrouping>, String> {
        self.groupings.get(name).ok_or_else(|| format!("unknown grouping `{name}`"))?(settings)
    }

    pub(crate) fn expression_compiler(&self) -> Option<ExpressionCompiler> {
        self.expressions
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.kinds.keys()).finish()
    }
}
