//! What a node leaves in its data directory for clients on the same machine: its address and token.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The data directory of a node that is given none: `streamd` in the user's state directory.
pub fn default_data_dir() -> PathBuf {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    state.unwrap_or_else(|| "/var/lib".into()).join("streamd")
}

/// The file that holds the cluster's token.
pub fn token_file(data_dir: &Path) -> PathBuf {
    data_dir.join("token")
}

/// The file that says where the node last listened.
pub fn address_file(data_dir: &Path) -> PathBuf {
    data_dir.join("address")
}

/// Where the node of `data_dir` last listened, if there is one.
pub fn node_address(data_dir: &Path) -> Option<String> {
    Some(fs::read_to_string(address_file(data_dir)).ok()?.trim().to_owned())
}
