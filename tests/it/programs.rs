//! Users' own Rust programs, built by Cargo outside the checkout, and run here and on a cluster.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use streamd::cluster::platform::{Glibc, Platform};
use streamd::cluster::protocol::LeaderRequest;
use streamd::cluster::{Change, Client};
use streamd::net::{ClusterKey, Endpoint, Identity, PROTOCOL};

use crate::support::cluster::Cluster;
use crate::support::topologies::{count, worker_of, workers};
use crate::support::{Folder, Invocation, json_lines, wait_until};

const ACCOUNTS: i64 = 16;

/// The folder with `starter`, as `streamd new` writes it, and `ledger`. The libraries there serve the next run too.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let (folder, target) = (Folder::new(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("programs"));
    folder.streamd(&["new", "starter", "--rust"]).finish().exits(0);
    folder.write("starter/src/bin/ledger.rs", include_str!("programs/ledger.rs"));
    let cargo = |args: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(args).arg("--offline").current_dir(folder.path("starter"));
        let output =
            cargo.env("CARGO_TARGET_DIR", &target).env("CARGO_PROFILE_DEV_DEBUG", "0").output().unwrap();
        let said = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
        assert!(output.status.success() && !said.contains("warning"), "{said}");
        said
    };
    cargo(&["build"]);
    assert!(cargo(&["test", "--bin", "starter"]).contains("1 passed"));
    target.join("debug")
});

fn program(name: &str, folder: &Folder, args: &[&str]) -> Invocation {
    Invocation::of(BUILT.join(name), &folder.path(""), args)
}

fn client(cluster: &Cluster, name: &str, folder: &Folder, args: &[&str]) -> Invocation {
    cluster.aim(program(name, folder, args))
}

/// Waits for the build, so that no cluster has to run beside it.
fn ledger_folder() -> Folder {
    LazyLock::force(&BUILT);
    Folder::with(&[("accounts.txt", &ACCOUNTS.to_string())])
}

#[test]
fn the_starter_runs_as_it_is_and_is_uploaded_once() {
    let folder = Folder::new();
    let printed = program("starter", &folder, &["run"]).finish().exits(0).stdout;
    assert!(printed.lines().count() == 10 && printed.contains("the\t4\n"), "{printed}");
    let checked = program("starter", &folder, &["check", "--set", "PARALLELISM=5"]).finish().exits(0).stdout;
    assert!(checked.contains("5 tasks") && checked.contains("exactly-once"), "{checked}");
    program("starter", &folder, &["run", "--set", "P=5"]).finish().exits(2).says("it has `PARALLELISM`");
    program("starter", &folder, &["run", "--set", "PARALLELISM=0"])
        .finish()
        .exits(2)
        .says("bolts.count.parallelism");

    let cluster = Cluster::of(&["a"]);
    let submit = || client(&cluster, "starter", &folder, &["submit", "--wait"]).finish().exits(0);
    submit().says("uploading this program");
    assert!(!submit().stderr.contains("uploading"));
    let state = client(&cluster, "starter", &folder, &["query", "starter", "count", "the"]).finish().exits(0);
    assert_eq!(state.stdout, "{\"word\":\"the\",\"state\":4}\n");
}

#[test]
fn new_needs_the_source_of_the_crate_and_makes_a_name_that_cargo_takes() {
    let folder = Folder::new();
    folder.streamd(&["new", "x", "--rust", "--crate-path", "."]).finish().exits(2).says("--crate-path");
    assert!(!folder.path("x").exists());
    folder.streamd(&["new", "2 words", "--rust"]).finish().exits(0);
    assert!(folder.read("2 words/Cargo.toml").contains("name = \"topology-2-words\""));
}

#[test]
fn a_programs_own_state_stays_exact_through_the_loss_of_a_node() {
    let folder = ledger_folder();
    let mut cluster = Cluster::of(&["a", "b", "c"]);
    client(&cluster, "ledger", &folder, &["submit"]).finish().exits(0).says("in 3 workers");
    let journaled = || folder.read("journal.tsv").lines().count();
    wait_until("a commit", || journaled() > 0);

    let (victim, _) = worker_of(&cluster.status("ledger"), "ledger");
    cluster.kill(&victim);
    cluster.wait_for_status("ledger", "the others to take over", |status| {
        status["state"] == "running" && workers(status).iter().all(|(node, _)| *node != victim)
    });
    let before = journaled();
    wait_until("further commits", || journaled() > before + 500);
    cluster.invoke(&folder, &["kill", "ledger"]).finish().exits(0);

    // The nth entry of an account is its nth number, so a loss or a repeat shows in every later line.
    let numbers = 0..count(&cluster.status("ledger"), "numbers", "emitted") as i64;
    let mut expected: Vec<_> = numbers.clone().map(|n| format!("{n}\t{}", n / ACCOUNTS + 1)).collect();
    expected.sort();
    assert!(folder.sorted_lines("journal.tsv") == expected, "{} lines for {numbers:?}", journaled());
    let balances =
        json_lines(&cluster.invoke(&folder, &["query", "ledger", "ledger"]).finish().exits(0).stdout);
    assert_eq!(balances.len() as i64, ACCOUNTS);
    for balance in balances {
        let own = numbers.clone().filter(|n| balance["account"] == n % ACCOUNTS);
        assert_eq!(
            balance["state"],
            serde_json::json!({"entries": own.clone().count(), "sum": own.sum::<i64>()})
        );
    }
}

#[test]
fn the_stock_binary_feeds_and_reads_a_file_with_a_programs_types() {
    let (folder, cluster) = (ledger_folder(), Cluster::of(&["a"]));
    folder.write(
        "fed.toml",
        r#"
        spouts.in = { type = "feeder", fields = ["n:int"] }
        bolts.assign = { type = "assign", accounts = 2, input = "in" }
        bolts.ledger = { type = "ledger", input = { from = "assign", grouping = "fields", fields = ["account"] } }
        "#,
    );
    let stock = |args: &[&str]| cluster.invoke(&folder, args);
    stock(&["submit", "fed.toml"]).finish().exits(2).says("unknown bolt type `assign`");
    client(&cluster, "ledger", &folder, &["submit", "fed.toml"]).finish().exits(0);
    stock(&["feed", "fed", "in"]).stdin("{\"n\":1}\n{\"n\":-1}\n{\"n\":2}\n{\"n\":5}\n").finish().exits(0);
    let state = stock(&["query", "fed", "ledger", "1"]).finish().exits(0).stdout;
    assert_eq!(state, "{\"account\":1,\"state\":{\"entries\":2,\"sum\":6}}\n");
    let letters = json_lines(&stock(&["dead-letters", "fed"]).finish().exits(0).stdout);
    assert_eq!(letters.iter().map(|it| &it["cause"]).collect::<Vec<_>>(), ["a negative amount"]);
    assert_eq!(count(&cluster.status("fed"), "ledger", "acked"), 3);
}

#[test]
fn what_a_worker_could_not_build_is_refused_before_any_cluster_is_asked() {
    let folder = ledger_folder();
    for (mistake, reason) in [
        ("MISTAKE=unregistered", "ledger::Unregistered, of the bolt `extra`"),
        ("MISTAKE=local", "bolts.extra: it holds a `Local`"),
        ("MISTAKE=sql", "turn on the feature `sql`"),
    ] {
        program("ledger", &folder, &["submit", "--set", mistake]).finish().exits(2).says(reason);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_program_that_does_not_fit_a_node_is_refused() {
    let (folder, mut cluster) = (ledger_folder(), Cluster::of(&["a"]));
    let key = ClusterKey::derive(&cluster.token);
    let admin = Client::new(Endpoint::client(&key).unwrap(), vec![cluster.address("a")]);
    let mut odd = admin.nodes().await.unwrap().remove(0).member;
    (odd.name, odd.address) = ("odd".to_owned(), cluster.free_address());
    let here = odd.platform.clone();
    for (platform, reason) in [
        (Platform { system: "s390x linux".to_owned(), ..here.clone() }, "the node is s390x linux"),
        (Platform { glibc: Some(Glibc(2, 12)), ..here.clone() }, "the node has glibc 2.12"),
        (Platform { glibc: None, has_musl: true, ..here.clone() }, "the node has no glibc"),
        (Platform { protocol: 0, ..here.clone() }, "the node speaks protocol 0"),
    ] {
        odd.platform = platform;
        admin.call(LeaderRequest::Propose(Change::Register(1.into(), odd.clone()))).await.unwrap();
        let refusal = client(&cluster, "ledger", &folder, &["submit"]).finish().exits(1);
        assert!(!refusal.says("cannot run on node odd").says(reason).stderr.contains("uploading"));
    }
    assert!(admin.topologies().await.unwrap().is_empty());

    let address = cluster.free_address();
    let newer = Identity { protocol: PROTOCOL + 1, ..Identity::default() };
    let newer = Endpoint::listen(address.parse::<SocketAddr>().unwrap(), &key, newer).unwrap();
    tokio::spawn(async move {
        while let Some(incoming) = newer.accept().await {
            _ = incoming.establish().await;
        }
    });
    let refusal = client(&cluster, "ledger", &folder, &["submit", "--cluster", &address]).finish().exits(1);
    refusal.says(&address).says("runs an incompatible version");
}
