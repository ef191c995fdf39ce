//! The component types that come with streamd, written on the public component API alone.

use crate::component::Registry;

/// A registry of all built-in types.
pub fn registry() -> Registry {
    Registry::default()
}
