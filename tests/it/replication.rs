//! The log and the blobs outlive the nodes that took them.

use std::fs;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use streamd::cluster::platform::Platform;
use streamd::cluster::protocol::{Call, LeaderRequest, Reply};
use streamd::cluster::{Change, Client, Member};
use streamd::net::{ClusterKey, Endpoint, MAX_FRAME_BYTES};

use crate::support::cluster::Cluster;

fn endpoint(cluster: &Cluster) -> Endpoint {
    Endpoint::client(&ClusterKey::derive(&cluster.token)).unwrap()
}

fn client(cluster: &mut Cluster, names: &[&str]) -> Client {
    Client::new(endpoint(cluster), names.iter().map(|name| cluster.address(name)).collect())
}

/// Registers a node that never runs. Its cores show which change came last.
fn ghost(cluster: &mut Cluster, cores: usize) -> LeaderRequest {
    let (name, address, version) = ("ghost".to_owned(), cluster.address("ghost"), String::new());
    let member = Member {
        name,
        address,
        version,
        platform: Platform::here(),
        cores,
        labels: [].into(),
        worker_ports: None,
    };
    LeaderRequest::Propose(Change::Register(1.into(), member))
}

async fn ghost_cores(client: &Client) -> usize {
    client.nodes().await.unwrap().iter().find(|node| node.member.name == "ghost").unwrap().member.cores
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_blob_outlives_its_node_and_a_damaged_copy_is_never_served() {
    let mut cluster = Cluster::of(&["a", "b", "c"]);
    let mut large = vec![0; MAX_FRAME_BYTES as usize + 1];
    StdRng::seed_from_u64(1).fill_bytes(&mut large);
    let (large, small) = (Bytes::from(large), Bytes::from("small"));
    let through_a = client(&mut cluster, &["a"]);
    let large_id = through_a.put_blob(large.clone()).await.unwrap();
    let small_id = through_a.put_blob(small.clone()).await.unwrap();

    let copy = cluster.data_dir("a").join("blobs").join(small_id.to_string());
    fs::write(&copy, "smell").unwrap();
    assert_eq!(through_a.get_blob(small_id).await.unwrap(), small);
    assert_eq!(fs::read(&copy).unwrap(), small);

    cluster.kill("a");
    cluster.wipe("a");
    cluster.join("a", "b");
    cluster.settle();
    assert!(through_a.get_blob(large_id).await.unwrap() == large);

    cluster.kill("b");
    cluster.kill("c");
    assert!(through_a.put_blob("alone".into()).await.is_err());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_repeated_request_changes_nothing_even_under_a_new_leader() {
    let mut cluster = Cluster::of(&["a", "b", "c"]);
    let client = client(&mut cluster, &["a", "b"]);
    let first = Call::new(ghost(&mut cluster, 1).into());
    let b = endpoint(&cluster).connect(&cluster.address("b")).await.unwrap();
    b.call::<Reply>(&first).await.unwrap().unwrap();
    cluster.kill("a");
    client.call(ghost(&mut cluster, 2)).await.unwrap();
    b.call::<Reply>(&first).await.unwrap().unwrap();
    assert_eq!(ghost_cores(&client).await, 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_compacted_log_serves_restarts_and_newcomers() {
    const MORE_THAN_THE_LOG_KEEPS: usize = 400;
    let mut cluster = Cluster::of(&["a"]);
    let client = client(&mut cluster, &["a", "b"]);
    for cores in 1..=MORE_THAN_THE_LOG_KEEPS {
        client.call(ghost(&mut cluster, cores)).await.unwrap();
    }
    cluster.kill("a");
    cluster.start("a");
    cluster.join("b", "a");
    cluster.join("c", "a");
    cluster.settle();
    cluster.kill("a");
    assert_eq!(ghost_cores(&client).await, MORE_THAN_THE_LOG_KEEPS);
}
