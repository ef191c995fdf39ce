//! Sharing a value between a program and the components that it runs in its own process.

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

static SHARED: Mutex<BTreeMap<u64, Weak<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());

thread_local! {
    static IS_ELSEWHERE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` as another process would: no [`Local`] can be deserialized.
pub(crate) fn as_if_elsewhere<T>(work: impl FnOnce() -> T) -> T {
    IS_ELSEWHERE.set(true);
    let result = work();
    IS_ELSEWHERE.set(false);
    result
}

/// An `Arc` that survives serialization within one process.
///
/// Components are serialized to their tasks, so they cannot hold a channel or a mutex of the program that
/// built them. They can hold a `Local`, as long as they run in a `LocalCluster`.
#[derive(Debug)]
pub struct Local<T> {
    id: u64,
    value: Arc<T>,
}

impl<T: Send + Sync + 'static> Local<T> {
    /// Shares `value`.
    pub fn new(value: T) -> Self {
        let (id, value) = (rand::random(), Arc::new(value));
        let mut shared = SHARED.lock();
        shared.retain(|_, value| value.strong_count() > 0);
        shared.insert(id, Arc::downgrade(&value) as _);
        Self { id, value }
    }
}

impl<T: Default + Send + Sync + 'static> Default for Local<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Clone for Local<T> {
    fn clone(&self) -> Self {
        Self { id: self.id, value: self.value.clone() }
    }
}

impl<T> Deref for Local<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Serialize for Local<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.id)
    }
}

impl<'de, T: Send + Sync + 'static> Deserialize<'de> for Local<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = u64::deserialize(deserializer)?;
        let value = SHARED.lock().get(&id).and_then(|value| value.upgrade()?.downcast().ok());
        let value = value.filter(|_| !IS_ELSEWHERE.get()).ok_or_else(|| {
            de::Error::custom(
                "it holds a `Local` or a `Feeder`, which works only in the process that made it",
            )
        })?;
        Ok(Self { id, value })
    }
}
