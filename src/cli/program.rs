//! Gives a user's executable the commands of `streamd`, with its own components beside the built-ins.
//!
//! A worker is that same executable. It knows the types that were registered, and receives the topology from the
//! cluster, so it never runs the code that built it.

use std::any::type_name;
use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::process::ExitCode;
use std::str::FromStr;

use bytesize::ByteSize;
use serde::de::DeserializeOwned;

use super::Failure;
use super::progress::say;
use crate::builtin;
use crate::cluster::Client;
use crate::cluster::executable::Executable;
use crate::cluster::protocol::NodeStatus;
use crate::component::{self, Bolt, CustomGrouping, Error, Grouping, Registry, Sink, Spout, list_of};
use crate::store::BlobId;
use crate::topology::{Topology, TopologyBuilder};

type Build = dyn Fn(&Parameters) -> component::Result<TopologyBuilder>;

/// A Rust program with the commands of `streamd`: `run`, `check`, `submit`, `status`, `query` and the rest.
///
/// `submit` uploads the executable, and the nodes start it as the topology's workers. So whatever comes before
/// [`Program::main`] runs in every worker too: register types there, and read arguments and files in
/// [`Program::topology`].
///
/// ```no_run
/// use streamd::prelude::*;
///
/// #[derive(Serialize, Deserialize)]
/// struct Times {
///     factor: i64,
/// }
///
/// impl Bolt for Times {
///     fn declare(&self, spec: &mut Spec) {
///         spec.fields(["product"]);
///     }
///
///     fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
///         out.emit([tuple.get::<i64>(0)? * self.factor]);
///         Ok(())
///     }
/// }
///
/// fn topology(parameters: &Parameters) -> Result<TopologyBuilder> {
///     let mut topology = TopologyBuilder::new("multiples");
///     topology.builtin_spout("numbers", "generator").set("count", 10);
///     topology.bolt("times", Times { factor: parameters.get_or("FACTOR", 3)? }).input("numbers");
///     topology.builtin_bolt("print", "stdout").input("times");
///     Ok(topology)
/// }
///
/// fn main() -> std::process::ExitCode {
///     Program::new().bolt::<Times>("times").topology(topology).main()
/// }
/// ```
#[must_use = "nothing happens until `main` is called"]
pub struct Program {
    /// All that its workers know.
    pub(super) registry: Registry,
    build: Option<Box<Build>>,
    /// Keeps the `Local`s of the components alive.
    built: OnceCell<TopologyBuilder>,
    /// Whether it adds nothing to `streamd`, so that a node's own executable can be its worker.
    is_stock: bool,
}

impl Default for Program {
    fn default() -> Self {
        Self::new()
    }
}

impl Program {
    /// A program that knows the built-in types.
    pub fn new() -> Self {
        Self { registry: builtin::registry(), build: None, built: OnceCell::new(), is_stock: false }
    }

    pub(super) fn stock() -> Self {
        Self { is_stock: true, ..Self::new() }
    }

    /// Makes a spout type known to the workers, and to topology files as `type = "NAME"`. A file's keys for the
    /// component are the type's fields.
    pub fn spout<S: Spout + DeserializeOwned>(self, name: &str) -> Self {
        self.register::<S>(name, |registry, name| registry.spout(name, |spout: S, _| Some(spout)))
    }

    /// As [`Program::spout`], for a bolt.
    pub fn bolt<B: Bolt + DeserializeOwned>(self, name: &str) -> Self {
        self.register::<B>(name, |registry, name| registry.bolt(name, |bolt: B, _| Some(bolt)))
    }

    /// As [`Program::spout`], for a sink.
    pub fn sink<S: Sink + DeserializeOwned>(self, name: &str) -> Self {
        self.register::<S>(name, |registry, name| registry.sink(name, |sink: S, _| Some(sink)))
    }

    /// As [`Program::spout`], for a grouping.
    pub fn grouping<G: CustomGrouping + DeserializeOwned>(self, name: &str) -> Self {
        self.register::<G>(name, Registry::grouping::<G>)
    }

    /// Adds types that are built from a config, as the built-ins are.
    pub fn types(mut self, types: Registry) -> Self {
        self.registry.extend(types);
        self
    }

    /// Sets the topology of `run`, `check` and `submit` when they are given no file. Only those commands call `build`.
    pub fn topology(
        self,
        build: impl Fn(&Parameters) -> component::Result<TopologyBuilder> + 'static,
    ) -> Self {
        Self { build: Some(Box::new(build)), ..self }
    }

    /// Runs the command in this process's arguments, or works for the node that has started it.
    pub fn main(self) -> ExitCode {
        super::dispatch(&self)
    }

    /// A [`TopologyBuilder`] names a type as Rust does.
    fn register<T>(
        mut self,
        name: &str,
        add: impl for<'r> Fn(&'r mut Registry, &str) -> &'r mut Registry,
    ) -> Self {
        add(add(&mut self.registry, name), type_name::<T>());
        self
    }

    pub(super) fn has_topology(&self) -> bool {
        self.build.is_some()
    }

    /// Builds its own topology, with these values of `--set`.
    pub(super) fn build(&self, set: &[(String, String)]) -> Result<&TopologyBuilder, Failure> {
        let build = self.build.as_ref().expect("otherwise a file is required");
        let parameters = Parameters { set: set.iter().cloned().collect(), asked: RefCell::default() };
        let mut builder = build(&parameters).map_err(|error| Failure::Usage(error.to_string()))?;
        let asked = parameters.asked.into_inner();
        if let Some(unused) = parameters.set.keys().find(|name| !asked.contains(*name)) {
            let known =
                if asked.is_empty() { "none".to_owned() } else { list_of(asked.iter().map(String::as_str)) };
            return Err(Failure::Usage(format!(
                "--set: the topology has no parameter `{unused}`; it has {known}"
            )));
        }
        builder.topology.folders.base = std::env::current_dir()?;
        Ok(self.built.get_or_init(|| builder))
    }

    /// Refuses a topology from code that has types which its workers would not know.
    pub(super) fn require_types(&self, topology: &Topology) -> Result<(), Failure> {
        let mut unknown = BTreeSet::new();
        for def in &topology.components {
            let role = def.role.table().trim_end_matches('s');
            if !self.registry.knows(def.role, &def.kind) {
                unknown.insert(format!("\n  {}, of the {role} `{}`", def.kind, def.name));
            }
            for input in &def.inputs {
                if let Some(Grouping::Custom(kind, _)) = &input.grouping
                    && !self.registry.grouping_names().any(|name| name == kind)
                {
                    unknown.insert(format!("\n  {kind}, a grouping of `{}`", def.name));
                }
            }
        }
        if unknown.is_empty() {
            return Ok(());
        }
        Err(Failure::Usage(format!(
            "a worker would not know these types:{}\nregister each on the `Program`, as in \
             `.bolt::<MyBolt>(\"my-bolt\")`, or with `.spout`, `.sink` or `.grouping`",
            String::from_iter(unknown)
        )))
    }

    /// Puts this executable on the cluster, unless the nodes' own will do.
    pub(super) async fn upload(
        &self,
        client: &Client,
        nodes: &[NodeStatus],
    ) -> Result<Option<Executable>, Failure> {
        if self.is_stock {
            return Ok(None);
        }
        let (needs, bytes) = Executable::read_own().map_err(Failure::Failed)?;
        for member in nodes.iter().map(|node| &node.member) {
            if let Some(misfit) = member.platform.misfit(&needs) {
                return Err(Failure::Failed(format!(
                    "this program cannot run on node {}: {misfit}",
                    member.name
                )));
            }
        }
        let blob = BlobId::of(&bytes);
        if !client.has_blob(blob).await? {
            say(&format!("uploading this program ({})", ByteSize(bytes.len() as u64)));
            client.put_blob(bytes).await?;
        }
        Ok(Some(Executable { blob, needs }))
    }
}

/// What a topology in code takes from its user, as a file does with `${NAME}`: the values of `--set NAME=VALUE`,
/// and then the environment's.
pub struct Parameters {
    set: BTreeMap<String, String>,
    asked: RefCell<BTreeSet<String>>,
}

impl Parameters {
    /// A parameter that must be given.
    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> component::Result<T> {
        let missing =
            || Error::fatal(format!("the parameter `{name}` has no value; pass --set {name}=VALUE"));
        self.find(name)?.ok_or_else(missing)
    }

    /// A parameter that has a default.
    pub fn get_or<T: FromStr<Err: Display>>(&self, name: &str, default: T) -> component::Result<T> {
        Ok(self.find(name)?.unwrap_or(default))
    }

    fn find<T: FromStr<Err: Display>>(&self, name: &str) -> component::Result<Option<T>> {
        self.asked.borrow_mut().insert(name.to_owned());
        let text = self.set.get(name).cloned().or_else(|| std::env::var(name).ok());
        let unfit = |cause| Error::fatal(format!("the parameter `{name}` has an unfit value: {cause}"));
        text.map(|text| text.parse().map_err(unfit)).transpose()
    }
}
