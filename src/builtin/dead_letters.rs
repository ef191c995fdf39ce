//! Where a cluster keeps a topology's dead letters: in managed state, so that they are replicated and count once.
//!
//! Letters fill numbered pages, and each page is a key. A checkpoint therefore rewrites only the key group of
//! the page that is being filled, however many came before.

use serde::{Deserialize, Serialize};

use crate::component::{Bolt, Context, Error, Input, Managed, Output, Result, Settings, State};
use crate::tuple::{Key, Value, ValueRef};

/// Its type in the registry.
pub(super) const TYPE: &str = "__stored_dead_letters";
const PAGE_BYTES: usize = 256 << 10;
/// They are all in one worker's memory.
const MAX_BYTES: usize = 1 << 30;

/// The [`Environment::dead_letters`](crate::topology::Environment::dead_letters) of a cluster.
pub fn stored() -> (String, Settings) {
    (TYPE.to_owned(), Settings::Keys(Vec::new()))
}

/// The letters in order, as JSON lines, given what a query of the component has found.
pub fn in_order(mut pages: Vec<(Key, Value)>) -> impl Iterator<Item = String> {
    pages.sort_by_key(|(key, _)| number_of(key));
    pages.into_iter().map(|(_, page)| page.to_string())
}

fn number_of(page: &Key) -> i64 {
    match page.values().next() {
        Some(ValueRef::Int(number)) => number,
        _ => unreachable!("pages are numbered"),
    }
}

#[derive(Deserialize)]
pub(super) struct Config {}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct DeadLetters {
    pages: State<String>,
    last_page: i64,
    bytes: usize,
}

impl Bolt for DeadLetters {
    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.pages)
    }

    fn prepare(&mut self, _: &Context, _: &mut Output<'_>) -> Result {
        self.last_page = self.pages.iter().map(|(key, _)| number_of(key)).max().unwrap_or(0);
        self.bytes = self.pages.iter().map(|(_, page)| page.len()).sum();
        Ok(())
    }

    fn execute_batch(&mut self, input: &Input<'_>, _: &mut Output<'_>) -> Result {
        for letter in input.tuples() {
            let line = format!("{}\n", letter.to_map());
            self.bytes += line.len();
            if self.bytes > MAX_BYTES {
                return Err(Error::fatal(format!(
                    "the dead letters have reached their limit of {} MiB; `streamd dead-letters` shows why; give \
                     the `errors` stream of the component that makes them to a sink, and submit again",
                    MAX_BYTES >> 20
                )));
            }
            let page = self.pages.entry_unguarded(&Key::of([self.last_page]), String::new);
            page.push_str(&line);
            self.last_page += i64::from(page.len() >= PAGE_BYTES);
        }
        Ok(())
    }

    fn describe(&mut self, page: &Key) -> Option<Value> {
        self.pages.get(page).cloned().map(Value::String)
    }
}
