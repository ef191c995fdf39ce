//! Parks a thread until there may be something for it to do.

use std::sync::Arc;
use std::task::Wake;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

/// A wake-up is remembered until the next wait. Not `thread::park`, whose token user code may consume.
#[derive(Debug, Default)]
pub struct Signal {
    is_raised: Mutex<bool>,
    raised: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.is_raised.lock() = true;
        self.raised.notify_one();
    }

    pub fn wait(&self, deadline: Option<Instant>) {
        let mut is_raised = self.is_raised.lock();
        match deadline {
            Some(deadline) => _ = self.raised.wait_while_until(&mut is_raised, |it| !*it, deadline),
            None => self.raised.wait_while(&mut is_raised, |it| !*it),
        }
        *is_raised = false;
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.raise();
    }
}
