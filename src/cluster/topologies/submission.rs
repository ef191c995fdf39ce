//! What a client hands to the cluster. Only workers build a plan: nimbus gets by with its outline.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cluster::executable::Executable;
use crate::component::{Guarantee, Registry};
use crate::store::BlobId;
use crate::topology::{Blueprint, Environment, Plan, Secrets, Topology};

/// A topology, as the log holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    /// An encoded [`Definition`].
    pub definition: BlobId,
    /// Its `resources`, if it has any.
    pub bundle: Option<BlobId>,
    /// The user's program, if its workers are not the nodes' own executable.
    pub executable: Option<Executable>,
    /// What is needed to place it and to report on it.
    pub outline: Outline,
    /// What no status or log may show.
    pub secrets: Secrets,
}

/// What each worker makes the same plan from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Definition {
    /// With the values of its variables put in.
    pub topology: Topology,
    /// As it was when the topology was submitted.
    pub environment: Environment,
    /// For clients that read state, and may be where no plan can be made.
    pub stateful: Vec<Blueprint>,
}

impl Definition {
    /// The plan, for a process that has unpacked the topology's resources into `shipped`.
    pub fn plan(mut self, registry: Registry, shipped: Option<&Path>) -> Result<Plan, String> {
        self.topology.folders.shipped = shipped.map(Path::to_owned);
        Plan::new(self.topology, registry, &self.environment)
            .map_err(|problems| problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
    }
}

/// The shape of a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    /// The number of workers, if the topology asks for one.
    pub workers: Option<usize>,
    /// The guarantee in effect.
    pub guarantee: Guarantee,
    /// The components that give less: name, what they give, and why.
    pub weaknesses: Vec<(String, Guarantee, String)>,
    /// How long a tuple tree may stay open, and so how long a drain may take.
    pub message_timeout: Duration,
    /// Each component's name and parallelism, upstream first.
    pub components: Vec<(String, usize)>,
    /// As in [`Plan::chains`].
    pub chains: Vec<ChainOutline>,
}

/// The shape of a chain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChainOutline {
    /// Its components. The dead letters' chain has none.
    pub components: Vec<String>,
    /// The number of its executors.
    pub parallelism: usize,
    /// The labels that their nodes must have.
    pub on: BTreeMap<String, String>,
    /// The chains that it receives from.
    pub inputs: BTreeSet<usize>,
    /// The paths and patterns that its nodes must see, apart from shipped files and devices.
    pub files: BTreeSet<PathBuf>,
}

impl Outline {
    /// The outline of a plan that was made where the topology file is.
    pub fn of(plan: &Plan) -> Self {
        let folders = &plan.topology.folders;
        let is_shipped = |path: &Path| {
            folders.resources.iter().any(|resource| path.starts_with(folders.base.join(resource)))
        };
        let mut chains: Vec<_> = (plan.chains.iter())
            .map(|chain| ChainOutline {
                parallelism: chain.parallelism,
                on: chain.on.clone(),
                ..ChainOutline::default()
            })
            .collect();
        let written = || plan.nodes.iter().filter(|node| !node.is_implicit());
        let is_local = |path: &&PathBuf| path.parent() != Some(Path::new("/dev"));
        for node in written() {
            let reads =
                || node.declared.reads.iter().filter(|path| !is_shipped(path)).filter(is_local).cloned();
            if node.declared.plans_from_files {
                chains.iter_mut().for_each(|chain| chain.files.extend(reads()));
            }
            let chain = &mut chains[node.chain];
            chain.components.push(node.name().to_owned());
            chain.files.extend(reads().chain(node.declared.writes.iter().filter(is_local).cloned()));
        }
        for edge in &plan.edges {
            let (from, to) = (plan.nodes[edge.from].chain, plan.nodes[edge.to].chain);
            chains[to].inputs.extend((from != to).then_some(from));
        }
        Self {
            workers: plan.topology.options.workers,
            guarantee: plan.guarantee(),
            weaknesses: plan
                .weaknesses()
                .map(|(name, gives, why)| (name.into(), gives, why.into()))
                .collect(),
            message_timeout: plan.topology.options.message_timeout,
            components: written().map(|node| (node.name().to_owned(), node.parallelism)).collect(),
            chains,
        }
    }

    /// Each of the `weaknesses`, in words.
    pub fn describe_weaknesses(&self) -> Vec<String> {
        self.weaknesses
            .iter()
            .map(|(name, gives, why)| format!("`{name}` gives only {gives}: {why}"))
            .collect()
    }

    /// Every executor, as in [`Plan::executors`].
    pub fn executors(&self) -> impl Iterator<Item = (usize, usize)> {
        self.chains
            .iter()
            .enumerate()
            .flat_map(|(at, chain)| (0..chain.parallelism).map(move |index| (at, index)))
    }

    /// The local files of all chains.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        self.chains.iter().flat_map(|chain| chain.files.iter().cloned()).collect()
    }
}
