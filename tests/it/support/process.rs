//! Running the binary. Its output goes to files, so it never blocks on a pipe that nobody reads.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{sorted_lines, wait_for};

/// A command that has not started yet.
pub struct Invocation {
    /// For what the methods do not cover.
    pub command: Command,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Invocation {
    /// The binary, with these arguments and this current directory.
    pub fn new(folder: &Path, args: &[&str]) -> Self {
        Self::of(env!("CARGO_BIN_EXE_streamd"), folder, args)
    }

    /// Any program. Its standard input is a pipe, which stays open until [`Process::finish`].
    pub fn of(program: impl AsRef<OsStr>, folder: &Path, args: &[&str]) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let mut command = Command::new(program);
        command.args(args).current_dir(folder).stdin(Stdio::piped());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        for inherited in ["STREAMD_CLUSTER", "STREAMD_TOKEN", "STREAMD_LOG", "FORCE_COLOR", "CLICOLOR_FORCE"]
        {
            command.env_remove(inherited);
        }
        Self { command, stdout, stderr }
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Gives all of its standard input.
    pub fn stdin(mut self, content: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(content.as_ref()).unwrap();
        file.rewind().unwrap();
        self.command.stdin(file);
        self
    }

    pub fn spawn(mut self) -> Process {
        Process { child: self.command.spawn().unwrap(), stdout: self.stdout, stderr: self.stderr }
    }

    /// Runs it to its end.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.spawn().finish()
    }
}

/// A running command, which is killed when this is dropped.
pub struct Process {
    pub child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// The pipe to its standard input.
    pub fn stdin(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().unwrap()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been reaped, its id may belong to another process.
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Sends a signal, and waits for it to end with its standard input still open.
    #[track_caller]
    pub fn end_with(mut self, signal: Signal) -> Outcome {
        self.signal(signal);
        self.wait()
    }

    /// Closes its standard input, and waits for it to end.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        self.child.stdin = None;
        self.wait()
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        Outcome { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("standard error of process {}:\n{}", self.child.id(), self.stderr());
        }
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "standard error:\n{}", self.stderr);
        self
    }

    /// Asserts that standard error holds this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "`{text}` is not in standard error:\n{}", self.stderr);
        self
    }

    /// Standard output, sorted.
    pub fn sorted_lines(&self) -> Vec<String> {
        sorted_lines(&self.stdout)
    }
}
