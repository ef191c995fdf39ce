//! A scratch folder that is removed with the test.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use tempfile::TempDir;

use super::{Invocation, Outcome, json_lines, sorted_lines};

/// Holds a test's files, and is the current directory of the commands that it runs.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A folder with these files in it.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self::new();
        files.iter().for_each(|(name, content)| folder.write(name, content));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and the folders that lead to it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) {
        let mut file = fs::File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(content.as_ref()).unwrap();
    }

    /// A file's text. A file that is not there yet is empty.
    pub fn read(&self, name: &str) -> String {
        match fs::read(self.path(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            bytes => String::from_utf8_lossy(&bytes.unwrap()).into_owned(),
        }
    }

    pub fn sorted_lines(&self, name: &str) -> Vec<String> {
        sorted_lines(&self.read(name))
    }

    /// What `streamd run` set aside for the topology of this name.
    pub fn dead_letters(&self, topology: &str) -> Vec<serde_json::Value> {
        json_lines(&self.read(&format!("{topology}.dead-letters.jsonl")))
    }

    /// The binary with these arguments, ready to run in this folder.
    pub fn streamd(&self, args: &[&str]) -> Invocation {
        Invocation::new(self.0.path(), args)
    }

    /// Saves a topology as `test.toml`, which names it `test`, and runs it to its end.
    pub fn run(&self, topology: &str) -> Outcome {
        self.write("test.toml", topology);
        self.streamd(&["run", "test.toml"]).finish()
    }

    /// Saves a topology as `test.toml` and checks it.
    pub fn check(&self, topology: &str) -> Outcome {
        self.write("test.toml", topology);
        self.streamd(&["check", "test.toml"]).finish()
    }
}
