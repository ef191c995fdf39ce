//! The component types that come with streamd, written on the public component API alone.

mod bolt;
#[cfg(feature = "sql")]
mod expr;

use crate::component::{Registry, Role};

/// A registry of all built-in types.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    registry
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
    registry
}
