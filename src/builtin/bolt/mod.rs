//! The built-in bolts.

#[cfg(feature = "sql")]
pub mod filter;
#[cfg(feature = "sql")]
pub mod route;
#[cfg(feature = "sql")]
pub mod select;
