//! Reading committed state, as a client.
//!
//! The client fetches a checkpoint's blobs and reads them with its own registry, so a query works whether or not
//! the topology runs, costs its workers nothing, and needs none of the user's code on a node.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::protocol::{MAX_BLOB_BYTES, Request, Response};
use super::{Client, ClusterError};
use crate::builtin::dead_letters;
use crate::component::{Registry, list_of};
use crate::engine::{self, CheckpointStore, Manifest, MemoryStore};
use crate::topology::{Blueprint, DEAD_LETTERS};
use crate::tuple::{Key, Value};

const BLOBS_AT_ONCE: usize = 8;
/// How many checkpoints may be replaced while they are being fetched.
const MAX_ROUNDS: usize = 50;

/// A bolt, and the latest checkpoint of its topology.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedState {
    blueprint: Blueprint,
    manifest: Arc<Manifest>,
}

impl SavedState {
    /// Picks `component` from a topology's bolts with state.
    pub(super) fn of(
        bolts: &[Blueprint],
        component: &str,
        manifest: Arc<Manifest>,
    ) -> Result<Self, ClusterError> {
        if let Some(blueprint) = bolts.iter().find(|bolt| bolt.name() == component) {
            return Ok(Self { blueprint: blueprint.clone(), manifest });
        }
        let names: Vec<_> = bolts.iter().map(Blueprint::name).filter(|name| *name != DEAD_LETTERS).collect();
        let choices = if names.is_empty() {
            "it has none".to_owned()
        } else {
            format!("choose from {}", list_of(names))
        };
        Err(ClusterError::Refused(format!(
            "the topology `{}` has no bolt with state called `{component}`; {choices}",
            manifest.topology
        )))
    }
}

impl Client {
    /// The keys of a bolt that `wanted` accepts, each with its description. It sees every commit before this call.
    pub async fn query<F: Fn(&Key) -> bool>(
        &self,
        (topology, component): (&str, &str),
        registry: &Registry,
        wanted: F,
    ) -> Result<impl Iterator<Item = (Key, Value)> + use<F>, ClusterError> {
        let (store, mut fetched) = (MemoryStore::default(), HashSet::new());
        let mut saved = self.saved_state(topology, component).await?;
        for round in 1.. {
            let missing: Vec<_> =
                saved.manifest.state_blobs(component).filter(|id| !fetched.contains(id)).collect();
            let blobs = stream::iter(missing).map(|id| self.get_blob(id)).buffer_unordered(BLOBS_AT_ONCE);
            let keep = |bytes| {
                std::future::ready(
                    store.put(bytes).map(|id| _ = fetched.insert(id)).map_err(ClusterError::Refused),
                )
            };
            let Err(error) = blobs.try_for_each(keep).await else { break };
            // A blob is collected once a newer checkpoint does without it.
            let newer = self.saved_state(topology, component).await?;
            if newer.manifest == saved.manifest || round == MAX_ROUNDS {
                return Err(error);
            }
            saved = newer;
        }
        engine::query(&saved.blueprint, registry, (&saved.manifest, &store), wanted)
            .map_err(ClusterError::Refused)
    }

    /// A topology's dead letters in order, as texts of whole JSON lines.
    pub async fn dead_letters(
        &self,
        topology: &str,
        registry: &Registry,
    ) -> Result<Vec<String>, ClusterError> {
        if let (Response::File, mut file) = self.open(Request::DeadLetterFile(topology.to_owned())).await? {
            return Ok(vec![String::from_utf8_lossy(&file.receive_bulk(MAX_BLOB_BYTES).await?).into_owned()]);
        }
        Ok(dead_letters::in_order(self.query((topology, DEAD_LETTERS), registry, |_| true).await?.collect())
            .collect())
    }

    async fn saved_state(&self, topology: &str, component: &str) -> Result<SavedState, ClusterError> {
        match self
            .call(Request::State { topology: topology.to_owned(), component: component.to_owned() })
            .await?
        {
            Response::State(saved) => Ok(*saved),
            other => Err(other.unexpected()),
        }
    }
}
