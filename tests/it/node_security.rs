//! Nodes turn away callers that do not belong, say why, and carry on. Secrets stay secret.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use streamd::cluster::protocol::{Call, Reply, Request};
use streamd::net::{ClusterKey, Endpoint, Fault, Identity, PROTOCOL, Token};

use crate::support::cluster::{Cluster, assert_refused};

#[test]
fn a_wrong_or_short_token_is_refused() {
    let mut cluster = Cluster::of(&["a"]);
    let wrong = Token::generate();
    assert_refused(cluster.client(&["nodes"]).env(Token::VARIABLE, wrong.reveal()), 1, "different token");
    assert_refused(cluster.client(&["nodes"]).env(Token::VARIABLE, "hunter2"), 2, "needs 32 or more");

    let right = std::mem::replace(&mut cluster.token, wrong);
    cluster.join("b", "a");
    assert_eq!(cluster.wait_for_exit("b").code(), Some(1));
    assert!(cluster.log("b").contains("different token"));
    cluster.token = right;
    cluster.join("b", "a");
    cluster.settle();
}

#[test]
fn clusters_that_share_a_token_never_merge() {
    let mut cluster = Cluster::of(&["a"]);
    cluster.start("stranger");
    cluster.wait_for_log("stranger", "is ready");
    cluster.kill("stranger");
    cluster.join("stranger", "a");
    assert_eq!(cluster.wait_for_exit("stranger").code(), Some(1));
    assert!(cluster.log("stranger").contains("belongs to another cluster"));
    assert_eq!(cluster.settle().len(), 1);
}

#[tokio::test]
async fn both_ends_name_an_incompatible_version() {
    let mut cluster = Cluster::of(&["a"]);
    let future = Identity { protocol: PROTOCOL + 1, version: "9.9.9".to_owned(), ..Identity::default() };
    let key = ClusterKey::derive(&cluster.token);
    let endpoint = Endpoint::listen(cluster.free_address().parse().unwrap(), &key, future).unwrap();
    let error = endpoint.connect(&cluster.address("a")).await.unwrap_err();
    assert!(matches!(error.fault, Fault::Incompatible { protocol: PROTOCOL, .. }), "{error}");
    cluster.wait_for_log("a", "incompatible version: streamd 9.9.9");
}

#[tokio::test]
async fn a_malformed_or_oversized_frame_costs_only_its_connection() {
    let mut cluster = Cluster::of(&["a"]);
    let endpoint = Endpoint::client(&ClusterKey::derive(&cluster.token)).unwrap();
    let address = cluster.address("a");

    let connection = endpoint.connect(&address).await.unwrap();
    let error = connection.call::<Reply>(&"no call at all").await.unwrap_err();
    assert!(error.to_string().contains("malformed frame"), "{error}");

    // A frame follows `Raft`, and bulk follows `PutBlob`.
    for request in [Request::Raft, Request::PutBlob] {
        let connection = endpoint.connect(&address).await.unwrap();
        let (mut send, _receive) = connection.open(&Call::new(request)).await.unwrap().into_halves();
        send.write_all(&u64::MAX.to_le_bytes()).await.unwrap();
        let error = connection.accept().await.unwrap_err();
        assert!(error.to_string().contains("the limit is"), "{error}");
    }
    cluster.settle();
}

#[test]
fn files_are_private_and_the_token_is_in_no_log() {
    let mut cluster = Cluster::empty();
    let (address, dir) = (cluster.address("a"), cluster.data_dir("a"));
    fs::create_dir(&dir).unwrap();
    let mut start = cluster.streamd(&["start", "--name", "a", "--listen", &address, "--data-dir"]);
    start.arg(&dir).env_remove(Token::VARIABLE).env("STREAMD_LOG", "debug");
    cluster.adopt("a", start);
    cluster.wait_for_log("a", "streamd join");
    cluster.token = Token::read(&dir.join("token")).unwrap();
    cluster.join("b", "a");
    let printed = format!("{:?}{}{}", cluster.settle(), cluster.log("a"), cluster.log("b"));
    assert!(!printed.contains(cluster.token.reveal()));
    for path in fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).chain([dir]) {
        // A file that is being replaced may be gone by now.
        let mode = fs::metadata(&path).map_or(0, |metadata| metadata.permissions().mode());
        assert_eq!(mode & 0o077, 0, "{}", path.display());
    }
}
