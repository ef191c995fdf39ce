//! The thread that stores a worker's snapshots and commits manifests, so that no executor waits for a disk.

use std::mem;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::{CheckpointStore, Manifest, Part, StateDelta, Taken};
use crate::engine::hub::Hub;
use crate::engine::notes::Report;

#[derive(Debug)]
pub enum Job {
    /// The snapshots of one executor's tasks.
    Store {
        checkpoint: u64,
        tasks: Vec<Taken>,
    },
    Commit(Manifest),
    Exit,
}

pub fn write_checkpoints(hub: &Hub, store: &dyn CheckpointStore, jobs: &Receiver<Job>) -> Result<(), String> {
    let (mut snapshots, mut state, mut cost, mut executors) = (Vec::new(), Vec::new(), Duration::ZERO, 0);
    for job in jobs {
        let (checkpoint, tasks) = match job {
            Job::Store { checkpoint, tasks } => (checkpoint, tasks),
            Job::Commit(manifest) => {
                store.commit(&manifest)?;
                hub.report(Report::Committed(manifest.id));
                continue;
            }
            Job::Exit => break,
        };
        let started = Instant::now();
        for Taken { snapshot, state: delta } in tasks {
            if let Some(StateDelta { bytes, changed, layers, cost: serializing }) = delta {
                let blob = (!bytes.is_empty()).then(|| store.put(bytes.into())).transpose()?;
                let mut layers = layers.lock();
                layers.replace(&changed, blob);
                state.push((snapshot.component.clone(), layers.clone()));
                cost += serializing;
            }
            snapshots.push(snapshot);
        }
        cost += started.elapsed();
        executors = (executors + 1) % hub.mailboxes.len();
        if executors == 0 {
            let has_parcels = snapshots.iter().any(|snapshot| snapshot.parcel.is_some());
            let counts = snapshots.iter().map(|it| (it.component.clone(), it.counts)).collect();
            let bytes =
                rmp_serde::to_vec_named(&mem::take(&mut snapshots)).map_err(|error| error.to_string())?;
            let (tasks, state, cost) =
                (store.put(bytes.into())?, mem::take(&mut state), mem::take(&mut cost));
            hub.report(Report::Stored(Part { checkpoint, tasks, state, counts, has_parcels, cost }));
        }
    }
    Ok(())
}
