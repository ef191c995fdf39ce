//! A topology that was read from a file, on its way to a plan or to a report.

use super::document::{Entries, Spans};
use super::variables::Expansion;
use super::{Mistake, Secrets, top_level};
use crate::component::{Problem, Registry, Role, Settings};
use crate::topology::{Environment, Plan, Topology, TopologyBuilder};

/// A topology as far as it could be read, and the mistakes so far.
pub struct Draft {
    pub(super) topology: Topology,
    pub(super) problems: Vec<Problem>,
    pub(super) expansion: Expansion,
    pub(super) spans: Spans,
}

impl From<&TopologyBuilder> for Draft {
    fn from(TopologyBuilder { topology, problems, .. }: &TopologyBuilder) -> Self {
        let (topology, problems) = (topology.clone(), problems.clone());
        Self { topology, problems, expansion: Expansion::default(), spans: Spans::default() }
    }
}

impl Draft {
    /// The topology, with the values of its variables put in. It may still have mistakes.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// What messages about the running topology must not show.
    pub fn secrets(&self) -> Secrets {
        self.expansion.secrets()
    }

    /// Gives the component at `index` another type; a bolt also gets that type's own parallelism. `edit` turns the old
    /// type's keys into the new one's. The variables of the keys that it removes or changes need no values.
    pub fn replace_type(&mut self, index: usize, kind: &str, edit: impl FnOnce(&mut Entries)) {
        let component = &mut self.topology.components[index];
        kind.clone_into(&mut component.kind);
        component.parallelism = component.parallelism.filter(|_| component.role == Role::Spout);
        if matches!(component.settings, Settings::Packed(_)) {
            component.settings = Settings::Keys(Vec::new());
        }
        let Settings::Keys(entries) = &mut component.settings else { return };
        let before = entries.clone();
        edit(entries);
        for (key, _) in before.iter().filter(|entry| !entries.contains(entry)) {
            self.expansion.forget(&[component.role.table().to_owned(), component.name.clone(), key.clone()]);
        }
    }

    /// Checks the topology. The mistakes are all that the file has, in its order.
    pub fn plan(self, registry: Registry, environment: &Environment) -> Result<Plan, Vec<Mistake>> {
        let Self { topology, mut problems, expansion, spans } = self;
        let topology = Topology { secrets: expansion.secrets(), ..topology };
        let plan = Plan::new(topology, registry, environment).map_err(|found| problems.extend(found));
        let variable_problems = expansion.problems();
        if let (Ok(plan), [], []) = (plan, &problems[..], &variable_problems[..]) {
            return Ok(plan);
        }
        let problems = problems.into_iter().filter(|it| !expansion.explains(it)).map(|mut problem| {
            notice_misplaced_option(&mut problem);
            let hide = |text| expansion.hide_values(&problem.path, text);
            Problem { message: hide(problem.message), help: problem.help.map(hide), path: problem.path }
        });
        let locate = |Problem { path, message, help }| match spans.of(&path) {
            // A topology from code has no lines to point at.
            None if path.len() > 1 => {
                Mistake { span: None, message: format!("{}: {message}", path.join(".")), help }
            }
            span => Mistake { span, message, help },
        };
        let mut mistakes: Vec<_> = variable_problems.into_iter().chain(problems).map(locate).collect();
        mistakes.sort_by_key(|mistake| mistake.span.as_ref().map(|span| span.start));
        mistakes.dedup();
        Err(mistakes)
    }
}

/// In TOML, a key at the end of the file belongs to the last table.
fn notice_misplaced_option(problem: &mut Problem) {
    if let [_, _, key] = &problem.path[..]
        && top_level::is_option(key)
    {
        problem.help("it is a key of the whole topology: move it above the first table");
    }
}
