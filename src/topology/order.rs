//! Puts components after their inputs, and finds the cycles that prevent it.

use super::ComponentDef;
use crate::component::Problem;

/// The components' indexes, each after its inputs except where a cycle is reported.
pub fn inputs_first(components: &[ComponentDef], problems: &mut Vec<Problem>) -> Vec<usize> {
    let mut order = Vec::new();
    for start in 0..components.len() {
        visit(components, start, &mut Vec::new(), &mut order, problems);
    }
    order
}

fn visit(
    components: &[ComponentDef],
    at: usize,
    trail: &mut Vec<usize>,
    order: &mut Vec<usize>,
    problems: &mut Vec<Problem>,
) {
    if order.contains(&at) {
        return;
    }
    trail.push(at);
    let def = &components[at];
    for input in &def.inputs {
        let Some(from) = components.iter().position(|other| other.name == input.from) else { continue };
        let Some(start) = trail.iter().position(|&earlier| earlier == from) else {
            visit(components, from, trail, order, problems);
            continue;
        };
        let cycle: Vec<_> =
            [&from].into_iter().chain(trail[start..].iter().rev()).map(|&it| &*components[it].name).collect();
        let mut problem =
            Problem::new(&input.key, format!("this input makes a cycle: {}", cycle.join(" -> ")));
        problem.help("tuples must flow one way; a bolt that fails a tuple has it retried without a loop");
        problems.push(problem.under(&[def.role.table(), &def.name]));
    }
    trail.pop();
    order.push(at);
}
