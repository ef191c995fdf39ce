//! The sinks that need no service: `stdout`, `file` and `discard`.

mod append;
mod discard;
mod file;
mod stdout;
mod template;

use std::{fmt, io};

use crate::component::{Error, ErrorKind, Registry};

pub(super) fn register(registry: &mut Registry) {
    registry.bolt("stdout", stdout::build).bolt("discard", discard::build).sink("file", file::build);
}

/// Never an error that is retried: part of the bytes may have been written.
fn write_error(target: impl fmt::Display, error: &io::Error) -> Error {
    let (kind, help) = match error.kind() {
        io::ErrorKind::BrokenPipe => (ErrorKind::Closed, ""),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            (ErrorKind::Fatal, "; the disk is full, so make room and run again")
        }
        _ => (ErrorKind::Fatal, ""),
    };
    Error::new(kind, format!("cannot write {target}: {error}{help}"))
}
