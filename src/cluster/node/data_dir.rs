//! A node's data directory, which is its identity: a node with an empty one is a new node.
//!
//! `node.json` names a cluster only once the Raft log exists. So a log without that is left over
//! from an interrupted first start and can go, while a missing log is damage: the node has
//! forgotten its votes, and must never take part again under the same id.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::NodeError;
use super::peers::Contact;
use crate::cluster::local;
use crate::net::{ClusterId, NodeId, Token};
use crate::store::{DirLock, StoreError, write_durably};

/// The version of the directory's layout, and of every file in it.
const FORMAT: u32 = 1;
const RECORD: &str = "node.json";
const RAFT_LOG: &str = "raft.redb";
const OWN_FOLDERS: [&str; 3] = ["blobs", "logs", "workers"];

/// The contents of `node.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    format: u32,
    pub node: NodeId,
    pub cluster: Option<ClusterId>,
    /// Rises with each start.
    pub boot: u64,
    /// The members as last known, for finding them again.
    pub contacts: BTreeMap<NodeId, Contact>,
}

pub(super) struct DataDir {
    path: PathBuf,
    pub record: Record,
    _lock: DirLock,
}

impl DataDir {
    pub fn open(path: &Path) -> Result<Self, NodeError> {
        let path = std::path::absolute(path).map_err(StoreError::io("find", path))?;
        if fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_none()) {
            // A volume may belong to someone else. Each file is private all the same.
            let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
        }
        // A node clears out its own folders, so it must not mistake someone's for them.
        if let Some(folder) = OWN_FOLDERS
            .iter()
            .find(|it| path.join(it).exists() && !path.join(RECORD).exists() && !path.join(RAFT_LOG).exists())
        {
            return Err(NodeError::NotEmpty(path.join(folder)));
        }
        let lock = DirLock::acquire(&path)?;
        let mut record = read_record(&path)?;
        // The clock keeps this rising even in a directory that was restored from a backup.
        record.boot = (record.boot + 1).max(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        let dir = Self { path, record, _lock: lock };
        if dir.record.cluster.is_none() && dir.raft_log().exists() {
            fs::remove_file(dir.raft_log()).map_err(StoreError::io("remove", &dir.raft_log()))?;
        }
        dir.save()?;
        Ok(dir)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn raft_log(&self) -> PathBuf {
        self.path.join(RAFT_LOG)
    }

    pub fn blobs(&self) -> PathBuf {
        self.path.join("blobs")
    }

    pub fn save(&self) -> Result<(), StoreError> {
        let json = serde_json::to_vec_pretty(&self.record).expect("a record always serializes");
        write_durably(&self.path.join(RECORD), &json)
    }

    /// The token to run with: the one that was `given`, else the stored one, else the `fallback`.
    pub fn settle_token(
        &self,
        given: Option<Token>,
        fallback: impl FnOnce() -> Result<Token, NodeError>,
    ) -> Result<Token, NodeError> {
        let file = local::token_file(&self.path);
        let stored = file.exists().then(|| Token::read(&file));
        let token = match (given, stored) {
            (Some(given), Some(Ok(stored))) if given != stored && self.record.cluster.is_some() => {
                return Err(NodeError::TokenChanged(file));
            }
            (Some(given), _) => given,
            (None, Some(stored)) => return Ok(stored?),
            (None, None) if self.record.cluster.is_some() => return Err(NodeError::NoToken),
            (None, None) => fallback()?,
        };
        write_durably(&file, format!("{}\n", token.reveal()).as_bytes())?;
        Ok(token)
    }
}

fn read_record(dir: &Path) -> Result<Record, NodeError> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }

    let path = dir.join(RECORD);
    let json = match fs::read(&path) {
        Ok(json) => json,
        Err(cause) if cause.kind() == ErrorKind::NotFound && !dir.join(RAFT_LOG).exists() => {
            return Ok(Record {
                format: FORMAT,
                node: NodeId::random(),
                cluster: None,
                boot: 0,
                contacts: [].into(),
            });
        }
        Err(cause) => return Err(NodeError::damaged(&path, cause)),
    };
    let damaged = |cause| NodeError::damaged(&path, cause);
    match serde_json::from_slice(&json).map_err(damaged)? {
        Versioned { format: FORMAT } => serde_json::from_slice(&json).map_err(damaged),
        Versioned { format } => Err(NodeError::Format { path, found: format, supported: FORMAT }),
    }
}
