//! `streamd check`: plans a topology as `run` would, and describes the plan.

use clap::Args;

use super::diagnostics::FileArgs;
use super::output::{self, counted};
use super::{Failure, Program, run_files};
use crate::component::{DEFAULT_STREAM, ERRORS_STREAM, Grouping, Guarantee, Stage};
use crate::topology::{Edge, Node, NodeKind, Plan, Route};

const EXAMPLES: &str = "\
Examples:
  streamd check topologies/hello.toml
  streamd check topologies/wordcount.toml --set INPUT=book.txt --set OUTPUT=counts.tsv

Exit status: 0 if the topology is valid; 2, with all of its mistakes, if it is not.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct CheckArgs {
    #[command(flatten)]
    file: FileArgs,
}

pub(super) fn check(args: &CheckArgs, program: &Program) -> Result<(), Failure> {
    let loaded = args.file.load(program)?;
    let environment = run_files::environment(&loaded.draft.topology().name)?;
    let plan = loaded.plan(&environment)?;
    let mut sections = vec![format!("{} is a valid topology.", plan.topology.name)];
    let written = plan.nodes.iter().enumerate().filter(|(_, node)| !node.is_implicit());
    sections.extend(written.map(|(at, _)| component(&plan, at)));
    sections.extend([chains(&plan), guarantee(&plan)]);
    output::print(&sections.join("\n\n"))
}

fn component(plan: &Plan, at: usize) -> String {
    let node = &plan.nodes[at];
    let role = match node.kind {
        NodeKind::Spout => "spout",
        _ if node.declared.streams.is_empty() => "sink",
        _ => "bolt",
    };
    let tasks = counted(node.parallelism as u64, "task");
    let mut lines = vec![format!("{}: {} {role}, {tasks}", node.name(), node.def.kind)];
    let edges = plan.edges.iter().filter(|edge| edge.to == at);
    lines.extend(edges.map(|edge| format!("  from  {}", input(node, edge))));
    for (index, stream) in node.streams().enumerate() {
        let is_taken =
            |edge: &Edge| (edge.from, edge.stream) == (at, index) && !plan.nodes[edge.to].is_implicit();
        match stream.name.as_str() {
            DEFAULT_STREAM => lines.push(format!("  emits {}", stream.fields)),
            ERRORS_STREAM if !plan.edges.iter().any(is_taken) => {}
            name if plan.edges.iter().any(is_taken) => {
                lines.push(format!("  emits {} on `{name}`", stream.fields))
            }
            name => lines.push(format!("  emits {} on `{name}`, which no bolt takes", stream.fields)),
        }
    }
    lines.join("\n")
}

fn input(node: &Node, edge: &Edge) -> String {
    let written = &node.def.inputs[edge.input];
    let stream = if written.stream == DEFAULT_STREAM {
        String::new()
    } else {
        format!(", stream `{}`", written.stream)
    };
    let route = match &edge.route {
        Route::Chained => "chained".to_owned(),
        Route::Nearby => "shuffle grouping".to_owned(),
        Route::Grouped(grouping @ (Grouping::Fields(fields) | Grouping::PartialKey(fields)), _) => {
            format!("{} grouping by ({})", grouping.name(), fields.join(", "))
        }
        Route::Grouped(grouping, _) => format!("{} grouping", grouping.name()),
    };
    let combined = if node.stage == Stage::Merge { ", combined first" } else { "" };
    format!("{}{stream}, {route}{combined}", written.from)
}

fn chains(plan: &Plan) -> String {
    let mut lines = vec!["Chains, each of which shares a thread:".to_owned()];
    for chain in &plan.chains {
        let names = chain.nodes.iter().map(|&at| &plan.nodes[at]).filter_map(|node| match node.stage {
            Stage::Combine => Some(format!("{} (combiner)", node.name())),
            _ => (!node.is_implicit()).then(|| node.name().to_owned()),
        });
        let names: Vec<_> = names.collect();
        if !names.is_empty() {
            lines.push(format!("  {} x {}", chain.parallelism, names.join(", ")));
        }
    }
    lines.join("\n")
}

fn guarantee(plan: &Plan) -> String {
    let mut lines = vec![format!("Guarantee: {}", plan.guarantee())];
    if plan.topology.options.guarantee.is_none() && plan.guarantee() < Guarantee::ExactlyOnce {
        let is_obstacle = |node: &&Node| node.kind == NodeKind::Spout && !node.declared.is_rewindable;
        let obstacles = plan.nodes.iter().filter(is_obstacle);
        lines.extend(obstacles.map(|spout| format!("  no more, because `{}` cannot rewind", spout.name())));
    }
    lines.extend(plan.weaknesses().map(|(name, gives, why)| format!("  `{name}` gives only {gives}: {why}")));
    lines.join("\n")
}
