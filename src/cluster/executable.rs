//! A user's program, as the executable of a topology's workers.
//!
//! It travels without its debug information, which is often most of it. Its symbols stay, for backtraces.

use std::{env, fs};

use bytes::Bytes;
use object::elf::{FileHeader64, SHT_NOBITS};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{NativeEndian as NE, pod};
use serde::{Deserialize, Serialize};

use super::platform::Platform;
use crate::store::BlobId;

/// What the nodes start in place of their own executable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Executable {
    /// The file.
    pub blob: BlobId,
    /// What it needs of a node.
    pub needs: Platform,
}

impl Executable {
    /// What this process's executable needs, and the bytes to ship.
    pub fn read_own() -> Result<(Platform, Bytes), String> {
        // A rebuild may have replaced the file by now, but the kernel still has the one that runs.
        let file = fs::read("/proc/self/exe").or_else(|_| fs::read(env::current_exe()?));
        let file = file.map_err(|error| format!("cannot read this program's executable: {error}"))?;
        Ok((Platform::needed_by(&file), without_debug_info(&file).unwrap_or(file).into()))
    }
}

/// Keeps all that is loaded where it is, and packs the other sections behind it. `None` unless it is 64-bit ELF.
fn without_debug_info(file: &[u8]) -> Option<Vec<u8>> {
    let header = FileHeader64::<NE>::parse(file).ok()?;
    let segments = header.program_headers(NE, file).ok()?.iter().map(|segment| segment.file_range(NE));
    let loaded = segments.map(|(start, length)| start + length).max()?;
    let (sections, mut table) = (header.sections(NE, file).ok()?, Vec::new());
    let mut kept = file.get(..loaded as usize)?.to_vec();
    let mut append = |bytes: &[u8]| {
        kept.resize(kept.len().next_multiple_of(8), 0);
        kept.extend_from_slice(bytes);
        (kept.len() - bytes.len()) as u64
    };
    for section in sections.iter() {
        let entry = table.push_mut(*section);
        if section.file_range(NE).is_none_or(|(start, length)| start + length <= loaded) {
            continue;
        } else if sections.section_name(NE, section).ok()?.starts_with(b".debug") {
            // Sections are named by their index, so its entry stays.
            entry.sh_type.set(NE, SHT_NOBITS);
            entry.sh_size.set(NE, 0);
        } else {
            entry.sh_offset.set(NE, append(section.data(NE, file).ok()?));
        }
    }
    let table_start = if table.is_empty() { 0 } else { append(pod::bytes_of_slice(&table)) };
    pod::from_bytes_mut::<FileHeader64<NE>>(&mut kept).ok()?.0.e_shoff.set(NE, table_start);
    Some(kept)
}

#[cfg(all(test, target_os = "linux", target_pointer_width = "64"))]
mod tests {
    use std::io::ErrorKind;
    use std::os::unix::fs::PermissionsExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_program_runs_without_its_debug_information() {
        let (needs, bytes) = Executable::read_own().unwrap();
        assert_eq!(
            (Platform::here().misfit(&needs), needs.glibc.is_some()),
            (None, cfg!(target_env = "gnu"))
        );
        let sections = FileHeader64::<NE>::parse(&*bytes).unwrap().sections(NE, &*bytes).unwrap();
        let size =
            |name: &str| sections.section_by_name(NE, name.as_bytes()).map_or(0, |it| it.1.sh_size(NE));
        assert!(size(".debug_line") == 0 && size(".symtab") > 0);

        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join("copy");
        fs::write(&copy, &bytes).unwrap();
        fs::set_permissions(&copy, fs::Permissions::from_mode(0o700)).unwrap();
        // Another test's child holds the file open for writing, between its fork and its exec.
        let mut runs = std::iter::repeat_with(|| Command::new(&copy).arg("--list").output());
        let run = runs.find(|run| !run.as_ref().is_err_and(|it| it.kind() == ErrorKind::ExecutableFileBusy));
        let listed = String::from_utf8(run.unwrap().unwrap().stdout).unwrap();
        assert!(listed.contains("a_program_runs_without_its_debug_information"));
    }
}
