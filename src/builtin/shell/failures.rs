//! Remembers which tuples failed together, so that their next attempts can be kept apart.
//!
//! A retry or a replay comes as a new tuple, so it is known by its content. A mistake in that costs only time.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

/// Past this many, tuples that never came back are forgotten with the rest.
const MOST_SUSPECTS: usize = 1 << 17;

#[derive(Default)]
pub struct Failures {
    /// How many tuples with each fingerprint are expected back.
    suspects: HashMap<u64, usize>,
    run: Option<Run>,
}

/// Fails with nothing between them.
struct Run {
    error: Option<String>,
    /// The first one's fingerprint, until it is a suspect.
    first: Option<u64>,
}

impl Failures {
    /// The child has failed a tuple, after reporting this new error. Returns the error that explains it.
    pub fn note_fail(&mut self, body: &[u8], was_isolated: bool, error: Option<String>) -> Option<&str> {
        match self.run.as_mut().filter(|_| error.is_none()) {
            Some(run) => {
                run.first.take().into_iter().for_each(|first| self.expect(first));
                self.suspect(body);
            }
            None => {
                self.run = Some(Run { error, first: (!was_isolated).then(|| fingerprint(body)) });
                if was_isolated {
                    self.suspect(body);
                }
            }
        }
        self.run.as_ref()?.error.as_deref()
    }

    /// The child has gone on to something else.
    pub fn end_run(&mut self) {
        self.run = None;
    }

    pub fn suspect(&mut self, body: &[u8]) {
        self.expect(fingerprint(body));
    }

    fn expect(&mut self, fingerprint: u64) {
        if self.suspects.len() >= MOST_SUSPECTS {
            self.suspects.clear();
        }
        *self.suspects.entry(fingerprint).or_default() += 1;
    }

    /// Whether a tuple that has just come is a suspect, which is then no longer expected.
    pub fn recognise(&mut self, body: &[u8]) -> bool {
        if self.suspects.is_empty() {
            return false;
        }
        let fingerprint = fingerprint(body);
        let Some(count) = self.suspects.remove(&fingerprint) else { return false };
        self.suspects.extend((count > 1).then_some((fingerprint, count - 1)));
        true
    }
}

fn fingerprint(body: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(body);
    hasher.finish()
}
