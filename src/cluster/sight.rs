//! Tells whether two machines mean the same file by a path, without writing anything beside it.
//!
//! A folder is known by its inode: on this boot of this kernel, or on a network file system. So the nodes of one
//! machine agree, and so do containers that share a volume, while machines that were cloned from one image do not.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::topologies::Home;
use crate::net::{NodeId, encode};

/// What `statfs` calls NFS, CIFS, SMB2, Ceph and Lustre.
const NETWORK_FILE_SYSTEMS: [u32; 5] = [0x6969, 0xff53_4d42, 0xfe53_4d42, 0x00c3_6400, 0x0bd0_0bd0];

/// A path or pattern, as one machine sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sight {
    /// Whether anything is there.
    pub exists: bool,
    /// The folders that lead to it, as far as they exist; the innermost first.
    pub folders: Vec<u64>,
}

impl Sight {
    /// Looks at an absolute path.
    pub fn of(path: &Path) -> Self {
        let boot = fs::read("/proc/sys/kernel/random/boot_id")
            .unwrap_or_else(|_| rustix::system::uname().nodename().to_bytes().to_vec());
        let mark = |folder: &Path| {
            let found = fs::metadata(folder).ok()?;
            let kind = rustix::fs::statfs(folder).ok()?.f_type as u32;
            let device = (!NETWORK_FILE_SYSTEMS.contains(&kind)).then_some((&boot, found.dev()));
            Some(xxh3_64(&encode(&(folder.as_os_str().as_encoded_bytes(), kind, device, found.ino()))))
        };
        let matches = || glob::glob(&path.to_string_lossy()).is_ok_and(|mut found| found.next().is_some());
        Self {
            exists: path.exists() || matches(),
            folders: path.ancestors().skip(1).filter_map(mark).collect(),
        }
    }

    /// The home of a file that is used from here.
    pub fn home(&self, node: Option<NodeId>) -> Home {
        Home { node, folder: self.folders.first().copied() }
    }

    /// Whether this is a sight of that file. Its folder may have been made since.
    pub fn shows(&self, home: &Home) -> bool {
        home.folder.is_some_and(|folder| self.folders.contains(&folder))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_known_by_its_folder() {
        let root = tempfile::tempdir().unwrap();
        let (folder, path) = (root.path().join("out"), root.path().join("out/*.csv"));
        let before = Sight::of(&path);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("1.csv"), "").unwrap();
        let after = Sight::of(&path);
        assert!(!before.exists && after.exists && after.shows(&before.home(None)));

        fs::rename(&folder, root.path().join("elsewhere")).unwrap();
        fs::create_dir(&folder).unwrap();
        assert!(!Sight::of(&path).shows(&after.home(None)));
    }
}
