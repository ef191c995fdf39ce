//! The component types that come with streamd, written on the public component API alone.

mod bolt;
pub mod dead_letters;
#[cfg(feature = "sql")]
mod expr;
mod format;
mod shell;
mod sink;
mod spout;

pub use spout::feeder;

use crate::component::{Registry, Role};

/// A registry of all built-in types.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    spout::register(&mut registry);
    sink::register(&mut registry);
    shell::register(&mut registry);
    registry
        .bolt(dead_letters::TYPE, |dead_letters::Config {}, _| Some(dead_letters::DeadLetters::default()))
        .bolt("explode", bolt::explode::build)
        .bolt("parse", bolt::parse::build)
        .bolt("split", bolt::split::build)
        .add(Role::Bolt, "dedup", bolt::dedup::build)
        .bolt("join", bolt::join::build)
        .name_inputs("join", &["left", "right"])
        .bolt("top", bolt::top::build);
    #[cfg(feature = "sql")]
    registry
        .expressions(expr::compile)
        .add(Role::Bolt, "aggregate", bolt::aggregate::build)
        .bolt("filter", bolt::filter::build)
        .bolt("route", bolt::route::build)
        .bolt("select", bolt::select::build);
    #[cfg(not(feature = "sql"))]
    for name in ["aggregate", "filter", "route", "select"] {
        registry.add(Role::Bolt, name, move |_: serde::de::IgnoredAny, spec| {
            spec.problem("type", format!("this program was built without `{name}`"))
                .help("turn on the feature `sql` of the streamd crate");
            None
        });
    }
    registry
}
