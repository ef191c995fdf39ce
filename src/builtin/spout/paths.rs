//! The files that a `path` setting means.

use std::fs::{self, Metadata};
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::component::Spec;

#[derive(Debug)]
pub struct Paths {
    /// The folder that a relative path starts from. Nothing in its name is a wildcard.
    root: PathBuf,
    path: PathBuf,
}

impl Paths {
    pub fn new(path: &Path, spec: &mut Spec<'_>) -> Option<Self> {
        let resolved = spec.reads(path);
        let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        let root = resolved.ancestors().nth(path.components().count()).unwrap_or(Path::new("")).to_owned();
        if !resolved.exists()
            && let Err(error) = Pattern::new(&path.to_string_lossy())
        {
            spec.problem("path", format!("no file has this name, and it is no valid pattern: {}", error.msg))
                .help("`*` stands for any part of a name, `**/` for any folders and `[[]` for a bracket");
            return None;
        }
        Some(Self { root, path })
    }

    /// What a file is called in a saved position: the same when the topology moves along with its files.
    pub fn name_of(&self, file: &Path) -> String {
        let name = if self.path.is_absolute() { file } else { file.strip_prefix(&self.root).unwrap_or(file) };
        name.to_string_lossy().into_owned()
    }

    /// The files in order of their names; at least one.
    pub fn list(&self) -> Result<Vec<(PathBuf, Metadata)>, String> {
        let whole = self.root.join(&self.path);
        let shown = whole.display();
        let files = match fs::metadata(&whole) {
            Ok(found) if found.is_dir() => {
                return Err(format!("{shown} is a folder; to read the files in it, end `path` with `/*`"));
            }
            Ok(found) => vec![(whole.clone(), found)],
            Err(error) if !self.path.to_string_lossy().contains(['*', '?', '[']) => {
                return Err(format!(
                    "cannot read {shown}: {error}; a relative `path` starts at the topology file"
                ));
            }
            Err(_) => self.matches()?,
        };
        match files.iter().find(|(path, found)| !found.is_file() && path != Path::new("/dev/null")) {
            Some((path, _)) => Err(format!(
                "{} is a pipe or a device, which cannot be read twice; use a spout of type `stdin` for it",
                path.display()
            )),
            None if files.is_empty() => {
                Err(format!("no file matches {shown}; a relative `path` starts at the topology file"))
            }
            None => Ok(files),
        }
    }

    fn matches(&self) -> Result<Vec<(PathBuf, Metadata)>, String> {
        let pattern = Path::new(&Pattern::escape(&self.root.to_string_lossy())).join(&self.path);
        // Hidden files are sorted out afterwards: with this option, the walk panics on a name that is not UTF-8.
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let visible = Pattern::new(&self.path.to_string_lossy()).map_err(|error| error.to_string())?;
        let mut files = Vec::new();
        for path in glob::glob(&pattern.to_string_lossy()).map_err(|error| error.to_string())? {
            let path =
                path.map_err(|error| format!("cannot list {}: {}", error.path().display(), error.error()))?;
            let name = self.name_of(&path);
            if !visible.matches_with(&name, options) || name.ends_with(".dead-letters.jsonl") {
                continue;
            }
            let found =
                fs::metadata(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            if !found.is_dir() {
                files.push((path, found));
            }
        }
        files.sort_by(|one, other| one.0.cmp(&other.0));
        files.dedup_by(|one, other| one.0 == other.0);
        Ok(files)
    }
}
