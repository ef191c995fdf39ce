//! The built-in bolts.

#[cfg(feature = "sql")]
pub mod aggregate;
pub mod dedup;
pub mod explode;
#[cfg(feature = "sql")]
pub mod filter;
pub mod join;
mod order;
pub mod parse;
mod pieces;
#[cfg(feature = "sql")]
pub mod route;
#[cfg(feature = "sql")]
pub mod select;
pub mod split;
mod timeline;
pub mod top;
