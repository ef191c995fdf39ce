//! Components that outlive a rollback: bolts without managed state, and spouts that cannot rewind.
//!
//! As under Storm, they keep their private memory and child processes when another worker is lost.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

use parking_lot::Mutex;

use crate::component::{Instance, MessageId};
use crate::engine::env::guarded;
use crate::engine::flow::Signal;

/// The waker that a component is given. It follows the component from one attempt's executor to the next.
#[derive(Debug, Default)]
pub struct TaskWaker {
    is_woken: AtomicBool,
    executor: Mutex<Arc<Signal>>,
}

impl TaskWaker {
    pub fn move_to(&self, executor: &Arc<Signal>) {
        *self.executor.lock() = executor.clone();
    }

    pub fn is_woken(&self) -> bool {
        self.is_woken.load(Ordering::SeqCst)
    }

    /// Whether it was woken since this was last asked.
    pub fn take(&self) -> bool {
        self.is_woken.swap(false, Ordering::SeqCst)
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Ordering::SeqCst);
        self.executor.lock().raise();
    }
}

pub struct Survivor {
    pub instance: Instance,
    pub waker: Arc<TaskWaker>,
    /// A spout's emits that have had no verdict.
    pub unsettled: Vec<MessageId>,
}

/// What one attempt leaves to the next of the same plan. Dropping it closes the components.
#[derive(Default)]
pub struct Survivors(HashMap<(usize, usize), Survivor>);

impl Survivors {
    pub(crate) fn insert(&mut self, node: usize, index: usize, survivor: Survivor) {
        self.0.insert((node, index), survivor);
    }

    pub(crate) fn remove(&mut self, node: usize, index: usize) -> Option<Survivor> {
        self.0.remove(&(node, index))
    }

    pub(crate) fn absorb(&mut self, mut other: Self) {
        self.0.extend(other.0.drain());
    }

    /// Splits off the tasks of one executor.
    pub(crate) fn split_off(&mut self, nodes: &[usize], index: usize) -> Self {
        Self(nodes.iter().filter_map(|&node| self.0.remove_entry(&(node, index))).collect())
    }

    /// Gives a component its last call.
    pub(crate) fn close(mut instance: Instance) {
        let close = || {
            match &mut instance {
                Instance::Spout(spout) => spout.close(),
                Instance::Bolt(bolt) => bolt.cleanup(),
                Instance::Sink(sink) => sink.close(),
            }
            Ok(())
        };
        if let Err(error) = guarded(close) {
            tracing::warn!("closing a component {error}");
        }
    }
}

impl Drop for Survivors {
    fn drop(&mut self) {
        self.0.drain().for_each(|(_, survivor)| Self::close(survivor.instance));
    }
}
