//! The component types that come with streamd, written on the public component API alone.

mod bolt;
#[cfg(feature = "sql")]
mod expr;

use crate::component::Registry;

/// A registry of all built-in types.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    #[cfg(feature = "sql")]
    registry
        .expressions(expr::compile)
        .bolt("filter", bolt::filter::build)
        .bolt("route", bolt::route::build)
        .bolt("select", bolt::select::build);
    registry
}
