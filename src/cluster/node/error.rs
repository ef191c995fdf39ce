//! Why a node cannot start, or cannot go on.

use std::io;
use std::path::{Path, PathBuf};

use crate::net::TokenError;
use crate::store::StoreError;

/// Why a node cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    /// The data directory cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A directory that is no node's yet holds a folder that a node would clear out.
    #[error("{} is not a node's, and a node would delete what is in it; choose an empty `--data-dir`", .0.display())]
    NotEmpty(PathBuf),
    /// The token is unusable.
    #[error(transparent)]
    Token(#[from] TokenError),
    /// Only a new cluster may make up its own token.
    #[error("this node needs its cluster's token: set STREAMD_TOKEN, or pass --token-file")]
    NoToken,
    /// The token is not the one that the node joined with.
    #[error(
        "the given token is not the one that this node joined with; give none, or to change the \
         cluster's token, replace {} on every node", .0.display()
    )]
    TokenChanged(PathBuf),
    /// A file that the node cannot do without is missing or unreadable.
    #[error(
        "cannot use {}: {cause}. If it is lost or damaged, empty the data directory and `streamd join` \
         again: the other nodes have the cluster's state", path.display()
    )]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The directory was written by a release that this one cannot follow.
    #[error("{} is in format {found}, but this version reads format {supported}; run the version that wrote it", path.display())]
    Format {
        /// The file that says so.
        path: PathBuf,
        /// The format that it is in.
        found: u32,
        /// The format that this release reads.
        supported: u32,
    },
    /// The socket cannot be bound.
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(String, io::Error),
    /// The cluster will not have this node.
    #[error("cannot join: {0}")]
    Refused(String),
    /// Raft has stopped, most likely because the disk failed or is full.
    #[error("this node has stopped, because it cannot keep its Raft log: {0}")]
    Raft(String),
}

impl NodeError {
    pub(super) fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }
}
