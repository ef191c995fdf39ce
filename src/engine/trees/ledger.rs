//! What an executor has to tell the trackers, folded by root.

use std::mem;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{EXECUTOR_SHIFT, executor_of};
use crate::tuple::Root;

/// News for one spout's tracker. Marks and failures apply before the edges.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Acks {
    /// Trees that have made a dead letter, so that their ack must wait for a checkpoint.
    pub(super) marked: Vec<Root>,
    /// With the cause; an outage has none, and uses up no retry.
    pub failed: Vec<(Root, Option<Arc<str>>)>,
    /// Roots and XORed edge ids as little-endian pairs: plain bytes, which cross the network in one copy.
    #[serde(with = "serde_bytes")]
    edges: Vec<u8>,
}

impl Acks {
    /// Each root and its XORed ids, little-endian.
    #[inline]
    pub fn edges(&self) -> &[[[u8; 8]; 2]] {
        self.edges.as_chunks().0.as_chunks().0
    }
}

/// SplitMix64's finalizer: consecutive numbers become ids that do not cancel each other.
#[inline(always)]
fn edge_id(number: u64) -> u64 {
    let mixed = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

#[derive(Debug, Default)]
pub struct Ledger {
    /// By the executor of the spout.
    pages: Vec<Acks>,
}

impl Ledger {
    #[inline(always)]
    fn page(&mut self, root: Root) -> &mut Acks {
        let executor = executor_of(root);
        if executor >= self.pages.len() {
            self.pages.resize_with(executor + 1, Acks::default);
        }
        &mut self.pages[executor]
    }

    /// Creates or finishes one edge for each of `roots`, whose ids derive from `seed` and the position.
    pub fn toggle_edges(&mut self, roots: &[Root], mut seed: u64) {
        self.toggle(roots, || {
            seed = seed.wrapping_add(1);
            edge_id(seed)
        });
    }

    /// XORs one id into each of `roots`, and folds neighbours that are the same.
    #[inline(always)]
    pub(super) fn toggle(&mut self, roots: &[Root], mut next_id: impl FnMut() -> u64) {
        for of_one_spout in roots.chunk_by(|a, b| (a ^ b) >> EXECUTOR_SHIFT == 0) {
            if of_one_spout[0] == 0 {
                of_one_spout.iter().for_each(|_| _ = next_id());
                continue;
            }
            let edges = &mut self.page(of_one_spout[0]).edges;
            let start = edges.len();
            edges.resize(start + 16 * of_one_spout.len(), 0);
            let pairs = edges[start..].as_chunks_mut::<8>().0.as_chunks_mut::<2>().0;
            let (mut used, mut last, mut ids) = (0, 0, 0);
            for &root in of_one_spout {
                ids = if root == last { ids } else { 0 } ^ next_id();
                (used, last) = (used + usize::from(root != last), root);
                pairs[used - 1] = [root.to_le_bytes(), u64::to_le_bytes(ids)];
            }
            edges.truncate(start + 16 * used);
        }
    }

    pub fn fail(&mut self, roots: &[Root], cause: Option<&Arc<str>>) {
        roots
            .iter()
            .filter(|&&root| root != 0)
            .for_each(|&root| self.page(root).failed.push((root, cause.cloned())));
    }

    pub fn mark(&mut self, roots: &[Root]) {
        roots.iter().filter(|&&root| root != 0).for_each(|&root| self.page(root).marked.push(root));
    }

    /// Gives up what there is for each spout's executor.
    pub fn take(&mut self) -> impl Iterator<Item = (usize, Acks)> {
        let written = self.pages.iter_mut().enumerate().filter(|(_, page)| **page != Acks::default());
        written.map(|(executor, page)| {
            let edges = Vec::with_capacity(page.edges.len());
            (executor, mem::replace(page, Acks { edges, ..Acks::default() }))
        })
    }
}
