//! A thread that waits on a child's pipes in place of its task, and wakes the task.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Clients flush each message. Waking a reader for each would cost them more than writing it does.
const NAP: Duration = Duration::from_millis(1);

/// A child's output, and its input while there is something to write.
#[derive(Clone)]
pub struct Pipes {
    pub readable: Arc<File>,
    pub writable: Option<Arc<File>>,
}

impl Pipes {
    fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let writable = self.writable.iter().map(|pipe| PollFd::new(pipe, PollFlags::OUT));
        writable.chain([PollFd::new(&self.readable, PollFlags::IN)])
    }

    /// Blocks until either pipe is ready, and tells whether that was before the deadline.
    pub fn wait(&self, deadline: Instant) -> bool {
        wait_for_any(&mut self.interests().collect::<Vec<_>>(), Some(deadline))
    }
}

fn wait_for_any(interests: &mut [PollFd<'_>], deadline: Option<Instant>) -> bool {
    let left = deadline.and_then(|it| Timespec::try_from(it.saturating_duration_since(Instant::now())).ok());
    poll(interests, left.as_ref()).is_ok_and(|ready| ready > 0)
}

/// When the task wants to be woken, once.
#[derive(Clone)]
pub struct Watch {
    pub pipes: Option<Pipes>,
    pub deadline: Instant,
    /// The child has plenty to do, so its output can pile up for a moment.
    pub is_leisurely: bool,
}

pub struct Watcher {
    watch: Arc<Mutex<Option<Watch>>>,
    bell: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    pub fn start(task: Waker) -> io::Result<Self> {
        let (watch, (bell, ear)) = (Arc::default(), UnixStream::pair()?);
        bell.set_nonblocking(true)?;
        let shared = Arc::clone(&watch);
        let thread = thread::Builder::new().name("shell-watch".to_owned());
        Ok(Self { watch, bell, thread: Some(thread.spawn(move || run(&shared, &ear, &task))?) })
    }

    /// Takes the place of the watch before it.
    pub fn set(&self, watch: Watch) {
        *self.watch.lock() = Some(watch);
        // If the socket is full, the thread has been rung enough.
        _ = (&self.bell).write(&[0]);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        _ = self.bell.shutdown(std::net::Shutdown::Both);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run(shared: &Mutex<Option<Watch>>, mut ear: &UnixStream, task: &Waker) {
    let mut watch: Option<Watch> = None;
    loop {
        let pipes = watch.iter().flat_map(|watch| &watch.pipes).flat_map(Pipes::interests);
        let mut interests: Vec<_> = [PollFd::new(&ear, PollFlags::IN)].into_iter().chain(pipes).collect();
        wait_for_any(&mut interests, watch.as_ref().map(|watch| watch.deadline));
        if !interests[0].revents().is_empty() {
            if matches!(ear.read(&mut [0; 256]), Ok(0)) {
                return;
            }
            watch = shared.lock().take().or(watch);
        } else if let Some(Watch { is_leisurely, .. }) = watch.take() {
            task.wake_by_ref();
            if is_leisurely {
                thread::sleep(NAP);
            }
        }
    }
}
