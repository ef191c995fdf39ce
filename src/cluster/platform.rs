//! What an executable needs of a machine, and what a machine offers.
//!
//! Both are read from ELF files: the program's, and the C library that is installed. How the node itself was
//! linked says nothing about the machine.

use std::env::consts::{ARCH, OS};
use std::path::Path;
use std::{fmt, fs};

use object::NativeEndian as NE;
use object::elf::VER_FLG_WEAK;
use object::read::elf::{FileHeader, ProgramHeader};
use serde::{Deserialize, Serialize};

use crate::net::PROTOCOL;

#[cfg(target_pointer_width = "64")]
type Header = object::elf::FileHeader64<NE>;
#[cfg(not(target_pointer_width = "64"))]
type Header = object::elf::FileHeader32<NE>;

/// A machine, or the least of one that an executable runs on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Platform {
    /// As in `x86_64 linux`.
    pub system: String,
    /// What nodes and workers speak.
    pub protocol: u32,
    /// Its version of glibc, if it has that.
    pub glibc: Option<Glibc>,
    /// Whether it has musl as a shared library.
    pub has_musl: bool,
}

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Glibc(pub u32, pub u32);

impl Glibc {
    /// Reads a symbol's version, such as `GLIBC_2.34`.
    fn parse(name: &[u8]) -> Option<Self> {
        let mut numbers = str::from_utf8(name).ok()?.strip_prefix("GLIBC_")?.split('.').map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

impl fmt::Display for Glibc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "glibc {}.{}", self.0, self.1)
    }
}

impl Platform {
    fn new(glibc: Option<Glibc>, has_musl: bool) -> Self {
        Self { system: format!("{ARCH} {OS}"), protocol: PROTOCOL, glibc, has_musl }
    }

    /// This machine.
    pub fn here() -> Self {
        let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let loaded = maps.split_whitespace().filter(|word| word.ends_with("/libc.so.6")).map(str::to_owned);
        let folders = [&format!("/lib/{ARCH}-linux-gnu"), "/lib64", "/usr/lib"];
        let mut files = loaded.chain(folders.map(|folder| format!("{folder}/libc.so.6")));
        let glibc = files.find_map(|file| defined_glibc(&fs::read(file).ok()?));
        Self::new(glibc, Path::new(&format!("/lib/ld-musl-{ARCH}.so.1")).exists())
    }

    /// What this process's executable needs, given its bytes. One that is linked statically needs no C library.
    pub fn needed_by(executable: &[u8]) -> Self {
        let has_musl = loader(executable).is_some_and(|loader| loader.contains("ld-musl"));
        Self::new(needed_glibc(executable), has_musl)
    }

    /// Why an executable with these needs cannot run here, and what to do about it.
    pub fn misfit(&self, needs: &Self) -> Option<String> {
        let (needed, found, remedy) = if needs.system != self.system {
            (format!("is built for {}", needs.system), format!("is {}", self.system), "build it for that")
        } else if needs.protocol != self.protocol {
            let speaks = |platform: &Self| format!("speaks protocol {}", platform.protocol);
            (speaks(needs), speaks(self), "build it with the release of streamd that the nodes run")
        } else if let Some(glibc) = needs.glibc.filter(|_| needs.glibc > self.glibc) {
            let found = self.glibc.map_or("has no glibc".to_owned(), |found| format!("has {found}"));
            (format!("needs {glibc}"), found, "build it on a system like the node's, or for a musl target")
        } else if needs.has_musl && !self.has_musl {
            ("needs musl".to_owned(), "has no musl".to_owned(), "link it statically")
        } else {
            return None;
        };
        Some(format!("it {needed}, and the node {found}; {remedy}"))
    }
}

fn loader(file: &[u8]) -> Option<&str> {
    let segments = Header::parse(file).ok()?.program_headers(NE, file).ok()?;
    str::from_utf8(segments.iter().find_map(|segment| segment.interpreter(NE, file).ok()?)?).ok()
}

fn needed_glibc(file: &[u8]) -> Option<Glibc> {
    let sections = Header::parse(file).ok()?.sections(NE, file).ok()?;
    let (libraries, names) = sections.gnu_verneed(NE, file).ok()??;
    let names = sections.strings(NE, file, names).ok()?;
    let versions = libraries.flatten().flat_map(|(_, versions)| versions.flatten());
    let required = versions.filter(|version| !version.vna_flags.get(NE).contains(VER_FLG_WEAK));
    required.filter_map(|version| Glibc::parse(version.name(NE, names).ok()?)).max()
}

fn defined_glibc(file: &[u8]) -> Option<Glibc> {
    let sections = Header::parse(file).ok()?.sections(NE, file).ok()?;
    let (versions, names) = sections.gnu_verdef(NE, file).ok()??;
    let names = sections.strings(NE, file, names).ok()?;
    let versions = versions.flatten().flat_map(|(_, versions)| versions.flatten());
    versions.filter_map(|version| Glibc::parse(version.name(NE, names).ok()?)).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_fits_a_machine_that_has_at_least_what_it_needs() {
        let (old, new) = (Platform::new(Some(Glibc(2, 9)), false), Platform::new(Some(Glibc(2, 34)), false));
        let (bare, musl) = (Platform::new(None, false), Platform::new(None, true));
        for (machine, needs) in [(&new, &old), (&new, &new), (&new, &bare), (&musl, &bare), (&musl, &musl)] {
            assert_eq!(machine.misfit(needs), None);
        }
        for (machine, needs, reason) in [
            (&old, &new, "needs glibc 2.34, and the node has glibc 2.9"),
            (&musl, &old, "has no glibc"),
            (&new, &musl, "has no musl"),
        ] {
            assert!(machine.misfit(needs).unwrap().contains(reason));
        }
    }
}
