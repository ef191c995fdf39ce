//! What it takes to build one bolt with state, away from its topology.
//!
//! A whole plan can be made only where the topology's files are. A client that reads state needs just this.

use serde::{Deserialize, Serialize};

use super::{ComponentDef, NodeKind, Plan};
use crate::component::{Bolt, Folders, InputSpec, Instance, Managed, Registry, Spec, Stage, State};
use crate::tuple::Value;

/// A keyed bolt, as its plan has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blueprint {
    def: ComponentDef,
    stage: Stage,
    inputs: Vec<InputSpec>,
    folders: Folders,
    /// The names of its key's fields.
    pub key_names: Vec<String>,
}

/// State is stored with its field names, so it can be read without its type.
#[derive(Default)]
struct Foreign(State<Value>);

impl Bolt for Foreign {
    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.0)
    }
}

impl Blueprint {
    /// Those of all bolts with state.
    pub fn all(plan: &Plan) -> Vec<Self> {
        let keyed =
            plan.nodes.iter().filter(|node| node.kind == NodeKind::KeyedBolt && node.stage != Stage::Combine);
        keyed
            .map(|node| Self {
                def: node.def.clone(),
                stage: node.stage,
                inputs: node.input_specs.clone(),
                folders: plan.topology.folders.clone(),
                key_names: node.key_names().into_iter().map(str::to_owned).collect(),
            })
            .collect()
    }

    /// The bolt's name.
    pub fn name(&self) -> &str {
        &self.def.name
    }

    /// Builds the bolt, without opening it. For a type of another program, this is a stand-in that has only its state.
    pub fn build(&self, registry: &Registry) -> Result<Box<dyn Bolt>, String> {
        let (Self { def, stage, inputs, folders, .. }, name) = (self, self.name());
        if !registry.knows(def.role, &def.kind) {
            return Ok(Box::new(Foreign::default()));
        }
        let mut spec = Spec::new(inputs, folders, *stage);
        match (registry.build(def.role, &def.kind, &def.settings, &mut spec), spec.problems.first()) {
            (Some(Instance::Bolt(bolt)), None) => Ok(bolt),
            (_, Some(problem)) => Err(format!("this program cannot build `{name}`: {problem}")),
            _ => Err(format!("in this program, `{name}` is not a bolt")),
        }
    }
}
