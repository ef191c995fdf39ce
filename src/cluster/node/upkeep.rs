//! Keeps this node's blobs in step with the state: repairs those that it names, and collects the rest.
//!
//! A blob is put before the log names it, so being unnamed does not make it garbage. It goes only when
//! a state that is known to be current does not name it, and nobody has put it for a while.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{MissedTickBehavior, sleep};

use super::Node;
use crate::cluster::ClusterError;
use crate::store::BlobId;

const REPAIR_PERIOD: Duration = Duration::from_secs(1);
const MIN_SCRUB_PERIOD: Duration = Duration::from_secs(30);
/// Reading every blob back takes at most one part in this many of the time.
const SCRUB_SHARE: u32 = 200;
const SWEEP_PERIOD: Duration = Duration::from_secs(2);
/// For a blob that was never named: its checkpoint or upload may still be under way.
const GRACE: Duration = Duration::from_secs(300);
/// For one that was named and no longer is. Covers a proposal that is about to name it again.
const SUPERSEDED_GRACE: Duration = Duration::from_secs(10);

/// On a voter: fetches the named blobs that are missing, and now and then reads all back for damage.
pub(super) async fn repair(node: Arc<Node>) {
    let mut next_scrub = Instant::now();
    let mut reported = BTreeSet::new();
    loop {
        let named = node.state().referenced_blobs();
        if !named.is_empty() && node.voters().contains(&node.id) {
            let started = Instant::now();
            let scrubs = started >= next_scrub;
            let bad = node.on_disk(move |store| {
                let is_good = |id| if scrubs { store.verify(id).is_ok() } else { store.contains(id) };
                Ok(named.into_iter().filter(|&id| !is_good(id)).collect::<BTreeSet<_>>())
            });
            let bad = bad.await.unwrap_or_default();
            if scrubs {
                next_scrub = Instant::now() + MIN_SCRUB_PERIOD.max(started.elapsed() * SCRUB_SHARE);
            }
            reported.retain(|id| bad.contains(id));
            for id in bad {
                if let Err(error) = node.hold([id].into()).await
                    && node.state().referenced_blobs().contains(&id)
                    && reported.insert(id)
                {
                    tracing::warn!("cannot repair a blob: {error}");
                }
            }
        }
        sleep(REPAIR_PERIOD).await;
    }
}

/// Removes the blobs that are no longer needed.
pub(super) async fn collect(node: Arc<Node>) {
    let mut states = node.watch_state();
    let mut sweeps = tokio::time::interval(SWEEP_PERIOD);
    sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // Named at some time, and named since the last sweep. Whoever reads the latter gets time to finish.
    let (mut ever, mut lately) = (BTreeSet::new(), BTreeSet::new());
    loop {
        tokio::select! {
            Ok(()) = states.changed() => lately.append(&mut states.borrow_and_update().referenced_blobs()),
            _ = sweeps.tick() => {
                let spared = std::mem::replace(&mut lately, node.state().referenced_blobs());
                ever.extend(&spared);
                if let Err(error) = sweep(&node, &mut ever, spared).await {
                    tracing::debug!("cannot collect blobs: {error}");
                }
            }
        }
    }
}

async fn sweep(
    node: &Node,
    ever: &mut BTreeSet<BlobId>,
    mut spared: BTreeSet<BlobId>,
) -> Result<(), ClusterError> {
    let stored = BTreeSet::from_iter(node.on_disk(|store| store.list()).await?);
    ever.retain(|id| stored.contains(id));
    let asked = Instant::now();
    if !stored.is_subset(&spared) {
        node.catch_up().await?;
    }
    spared.append(&mut node.state().referenced_blobs());
    let (superseded, unnamed): (BTreeSet<BlobId>, BTreeSet<BlobId>) =
        stored.difference(&spared).partition(|id| ever.contains(id));
    // Ages count from when the state was known to be current, however long this node has stalled since.
    let removed = node.on_disk(move |store| {
        store.retain(|id| !superseded.contains(&id), SUPERSEDED_GRACE + asked.elapsed())?;
        store.retain(|id| !unnamed.contains(&id), GRACE + asked.elapsed())
    });
    removed.await.map(drop)
}
