//! A topology's `resources`, as one blob.
//!
//! A bundle holds folders and plain files, and no links. So a path in it that has no `..` and no root cannot
//! lead out of the folder that it is unpacked into.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::component::Folders;
use crate::net::{decode, encode};

const FORMAT: u32 = 1;
/// The client, the nodes and each worker hold all of it in memory for a moment.
const MAX_BYTES: ByteSize = ByteSize::gib(1);

/// Files and folders, by their paths from the topology file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bundle {
    format: u32,
    entries: BTreeMap<String, Entry>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Entry {
    Folder,
    File { is_executable: bool, contents: Bytes },
}

impl Bundle {
    /// Reads and encodes the resources. A link is followed if it stays within the topology file's folder.
    pub fn pack(folders: &Folders) -> Result<Bytes, String> {
        let base =
            folders.base.canonicalize().map_err(|error| format!("{}: {error}", folders.base.display()))?;
        let mut packer = Packer { base, entries: BTreeMap::new(), bytes: 0, open_folders: Vec::new() };
        folders.resources.iter().try_for_each(|resource| packer.add(resource))?;
        Ok(encode(&Self { format: FORMAT, entries: packer.entries }).into())
    }

    /// Writes what was packed into `folder`, which must be empty.
    pub fn unpack(packed: &[u8], folder: &Path) -> Result<(), String> {
        let Self { format, entries } =
            decode(packed).map_err(|error| format!("its bundle is unreadable: {error}"))?;
        if format != FORMAT {
            return Err(format!("its bundle has format {format}, and this streamd reads format {FORMAT}"));
        }
        let leaves =
            |path: &&String| !Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        if let Some(path) = entries.keys().find(leaves) {
            return Err(format!("its bundle holds the path `{path}`, which leaves the bundle's folder"));
        }
        entries.iter().try_for_each(|(path, entry)| {
            entry
                .write(&folder.join(path))
                .map_err(|error| format!("cannot unpack the resource `{path}`: {error}"))
        })
    }
}

impl Entry {
    fn write(&self, path: &Path) -> io::Result<()> {
        let Self::File { is_executable, contents } = self else { return fs::create_dir_all(path) };
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mode = if *is_executable { 0o700 } else { 0o600 };
        File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(contents)
    }
}

struct Packer {
    base: PathBuf,
    entries: BTreeMap<String, Entry>,
    bytes: u64,
    /// Where the folders that are being read really are.
    open_folders: Vec<PathBuf>,
}

impl Packer {
    fn add(&mut self, path: &Path) -> Result<(), String> {
        let refuse =
            |cause: &dyn std::fmt::Display| format!("cannot ship the resource `{}`: {cause}", path.display());
        let name = path.to_str().ok_or_else(|| refuse(&"its name is not UTF-8"))?.to_owned();
        let real = self.base.join(path).canonicalize().map_err(|error| refuse(&error))?;
        if !real.starts_with(&self.base) {
            let target = real.display();
            return Err(refuse(&format_args!(
                "it leads out of the topology file's folder, to {target}; copy it in"
            )));
        }
        let found = fs::metadata(&real).map_err(|error| refuse(&error))?;
        if found.is_dir() {
            if self.open_folders.contains(&real) {
                return Err(refuse(&"it is a link to a folder that holds it"));
            }
            let children = fs::read_dir(&real).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            let children = children.map_err(|error| refuse(&error))?;
            self.entries.insert(name, Entry::Folder);
            self.open_folders.push(real);
            children.iter().try_for_each(|child| self.add(&path.join(child.file_name())))?;
            self.open_folders.pop();
            return Ok(());
        }
        self.bytes += found.len();
        if !found.is_file() {
            return Err(refuse(&"it is a pipe, a socket or a device"));
        } else if self.bytes > MAX_BYTES.0 {
            return Err(refuse(&format_args!(
                "with it the resources pass {MAX_BYTES}; put large data on the nodes"
            )));
        }
        let contents = fs::read(&real).map_err(|error| refuse(&error))?.into();
        self.entries
            .insert(name, Entry::File { is_executable: found.permissions().mode() & 0o100 != 0, contents });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn pack(base: &Path, resource: &str) -> Result<Bytes, String> {
        Bundle::pack(&Folders { base: base.to_owned(), resources: vec![resource.into()], shipped: None })
    }

    #[test]
    fn files_keep_their_paths_and_their_right_to_run() {
        let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::create_dir_all(from.path().join("bin/empty")).unwrap();
        fs::write(from.path().join("tool"), "#!/bin/sh").unwrap();
        fs::set_permissions(from.path().join("tool"), fs::Permissions::from_mode(0o755)).unwrap();
        symlink("../tool", from.path().join("bin/tool")).unwrap();
        Bundle::unpack(&pack(from.path(), "bin").unwrap(), to.path()).unwrap();
        let tool = fs::symlink_metadata(to.path().join("bin/tool")).unwrap();
        assert!(tool.is_file() && tool.len() == 9 && tool.permissions().mode() & 0o777 == 0o700);
        assert!(to.path().join("bin/empty").is_dir() && !to.path().join("tool").exists());

        symlink(".", from.path().join("bin/again")).unwrap();
        assert!(pack(from.path(), "bin").unwrap_err().contains("a folder that holds it"));
    }

    #[test]
    fn a_path_that_leaves_the_folder_is_refused_before_anything_is_written() {
        let root = tempfile::tempdir().unwrap();
        let absolute = root.path().join("escaped").display().to_string();
        for path in ["../escaped", "a/../../escaped", &absolute] {
            let file = || Entry::File { is_executable: false, contents: "text".into() };
            let bundle =
                Bundle { format: FORMAT, entries: [("+".into(), file()), (path.into(), file())].into() };
            let error = Bundle::unpack(&encode(&bundle), &root.path().join("inner")).unwrap_err();
            assert!(error.contains("leaves the bundle's folder"), "{error}");
            assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
        }
    }
}
