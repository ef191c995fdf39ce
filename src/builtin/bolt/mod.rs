//! The built-in bolts.

#[cfg(feature = "sql")]
pub mod aggregate;
pub mod dedup;
#[cfg(feature = "sql")]
pub mod filter;
pub mod join;
mod order;
#[cfg(feature = "sql")]
pub mod route;
#[cfg(feature = "sql")]
pub mod select;
mod timeline;
pub mod top;
