//! What an executor has to tell the trackers, folded by root.

use std::mem;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::executor_of;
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
    pub fn edges(&self) -> impl Iterator<Item = (Root, u64)> {
        self.edges
            .as_chunks()
            .0
            .iter()
            .map(|pair| u128::from_le_bytes(*pair))
            .map(|pair| (pair as u64, (pair >> 64) as u64))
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
        for run in roots.chunk_by(|a, b| a == b) {
            let ids = (0..run.len() as u64).fold(0, |ids, offset| ids ^ edge_id(seed.wrapping_add(offset)));
            seed = seed.wrapping_add(run.len() as u64);
            self.toggle(run[0], ids);
        }
    }

    #[inline(always)]
    pub(super) fn toggle(&mut self, root: Root, ids: u64) {
        if root != 0 {
            self.page(root)
                .edges
                .extend_from_slice(&(u128::from(ids) << 64 | u128::from(root)).to_le_bytes());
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
