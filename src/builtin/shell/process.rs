//! A child process that cannot outlive its worker, and neither can what it starts.
//!
//! Each child shares a process group with a guard: a shell that waits for the end of a pipe, the lifeline, and
//! then kills the group. The kernel closes the lifeline however the worker ends. A group of their own also keeps
//! Ctrl-C from the children, which have to live through the drain.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{env, thread};

use parking_lot::Mutex;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tempfile::TempDir;

use super::Launch;
use super::log::Log;

/// The child's own group is killed too, since wrappers such as `timeout` move to one.
const GUARD: &str = r#"trap '' HUP INT TERM
read child; read never
[ -z "$child" ] || kill -s KILL -- "-$child" "$child"
rm -rf -- "$1"
kill -s KILL 0"#;
/// What a worker is told in its environment and its children are not.
const SECRET_PREFIXES: [&str; 2] = ["STREAMD_TOKEN", "STREAMD_WORKER"];
/// A process that left the group may keep standard error open, so its end is not waited for longer.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// Dropping it kills the child.
pub struct Process {
    child: Child,
    guard: Guard,
    /// These two disconnect when the child has exited, and when all of its standard error is logged.
    exited: mpsc::Receiver<()>,
    logged: mpsc::Receiver<()>,
}

struct Guard {
    shell: Child,
    lifeline: Arc<Mutex<Option<ChildStdin>>>,
    pid_dir: TempDir,
}

impl Guard {
    fn start() -> io::Result<Self> {
        let pid_dir = TempDir::with_prefix("streamd-pids-")?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", GUARD, "streamd-guard"]).arg(pid_dir.path()).env_clear().process_group(0);
        let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { lifeline: Arc::new(Mutex::new(shell.stdin.take())), shell, pid_dir })
    }

    fn kill_all(&mut self) {
        self.lifeline.lock().take();
        _ = self.shell.wait();
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.kill_all();
    }
}

impl Process {
    /// Also returns its standard input and output, which never block.
    pub fn start(launch: &Launch, log: &Arc<Log>) -> Result<(Self, File, File), String> {
        if !launch.dir.is_dir() {
            return Err(format!(
                "the folder {} does not exist{}",
                launch.dir.display(),
                shipping_hint(launch)
            ));
        }
        let guard =
            Guard::start().map_err(|error| format!("cannot start /bin/sh to guard the child: {error}"))?;
        let mut command = command(launch);
        let child = command.process_group(guard.shell.id() as i32).spawn();
        let child = child.map_err(|error| explain(launch, &error))?;
        Self::attend(child, guard, log.clone()).map_err(|error| format!("cannot attend the child: {error}"))
    }

    fn attend(mut child: Child, guard: Guard, log: Arc<Log>) -> io::Result<(Self, File, File)> {
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else { unreachable!("all three are pipes") };
        let (pid, lifeline) = (Pid::from_child(&child), guard.lifeline.clone());
        let ((has_exited, exited), (has_logged, logged)) = (mpsc::channel(), mpsc::channel());
        let process = Self { child, guard, exited, logged };
        lifeline.lock().iter_mut().try_for_each(|line| writeln!(line, "{}", process.child.id()))?;
        thread::Builder::new().name("shell-exit".to_owned()).spawn(move || {
            // It is not reaped yet, so its id stays its own until the guard is done.
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), options));
            // What it has started would keep its standard output open.
            lifeline.lock().take();
            drop(has_exited);
        })?;
        thread::Builder::new().name("shell-stderr".to_owned()).spawn(move || {
            log.relay_stderr(stderr);
            drop(has_logged);
        })?;
        Ok((process, non_blocking(stdin.into())?, non_blocking(stdout.into())?))
    }

    /// Where the child is to leave a file that is named after its process id.
    pub fn pid_dir(&self) -> &Path {
        self.guard.pid_dir.path()
    }

    /// Gives it this long to exit by itself, and returns its status if it does. It is dead afterwards.
    pub fn end(&mut self, patience: Duration) -> Option<ExitStatus> {
        let has_exited = self.exited.recv_timeout(patience) == Err(mpsc::RecvTimeoutError::Disconnected);
        self.guard.kill_all();
        _ = self.child.kill();
        let status = self.child.wait();
        _ = self.logged.recv_timeout(LAST_WORDS);
        status.ok().filter(|_| has_exited)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end(Duration::ZERO);
    }
}

fn non_blocking(pipe: OwnedFd) -> io::Result<File> {
    rustix::io::ioctl_fionbio(&pipe, true)?;
    Ok(pipe.into())
}

fn command(launch: &Launch) -> Command {
    let program = &launch.command[0];
    let in_dir = || std::path::absolute(launch.dir.join(program)).ok();
    let mut command =
        Command::new(program.contains('/').then(in_dir).flatten().unwrap_or_else(|| PathBuf::from(program)));
    command.args(&launch.command[1..]).current_dir(&launch.dir);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    for (name, _) in env::vars_os() {
        if SECRET_PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(name);
        }
    }
    command.envs(&launch.env);
    if let Some((own, mut path)) = launch.env.get("PATH").zip(env::var_os("PATH")) {
        // As under Storm, the component's folders come after the worker's.
        path.extend([":", own].map(std::ffi::OsStr::new));
        command.env("PATH", path);
    }
    command
}

fn explain(launch: &Launch, error: &io::Error) -> String {
    let program = &launch.command[0];
    let reason = match error.kind() {
        ErrorKind::NotFound if program.contains(' ') && launch.command.len() == 1 => {
            "there is no such program; in `command`, give the program and each argument as an item of its own"
                .to_owned()
        }
        ErrorKind::NotFound if !program.contains('/') => {
            "no such program is on the PATH; install it, or give its path in `command`".to_owned()
        }
        ErrorKind::NotFound if launch.dir.join(program).exists() => {
            "the interpreter that its first line names does not exist".to_owned()
        }
        ErrorKind::NotFound => {
            format!("there is no such file, as seen from {}{}", launch.dir.display(), shipping_hint(launch))
        }
        ErrorKind::PermissionDenied => {
            "it is not executable; put its interpreter first in `command`".to_owned()
        }
        _ => error.to_string(),
    };
    format!("cannot start `{program}`: {reason}")
}

/// What to add when a file may be missing because it was not sent to the cluster.
pub fn shipping_hint(launch: &Launch) -> &'static str {
    if launch.is_shipped { "; only what `resources` lists is sent to the nodes" } else { "" }
}
