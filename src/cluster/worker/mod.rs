//! A worker: the process that runs one topology's tasks on a node, for as long as its supervisor wants it.
//!
//! It decides nothing. Its supervisor says which attempt to run, and the log refuses its commits once that attempt
//! is over. One thread does all its networking; tasks have their own.

mod attempts;
pub mod control;
mod store;

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;

use self::attempts::Attempts;
use self::control::{Briefing, Duty, Notice, Order};
use self::store::Uplink;
use super::bundle::Bundle;
use super::status::Pulse;
use super::topologies::{AttemptNumber, Culprit, Definition};
use super::transport::Mesh;
use super::{Client, blocking};
use crate::component::{Registry, Services};
use crate::engine::Worker;
use crate::net::{Endpoint, Identity, decode};
use crate::topology::Plan;

/// The argument that makes the executable a worker.
pub const SUBCOMMAND: &str = "worker";
/// A node whose cores are saturated by its workers must not look dead.
const NICENESS: i32 = 5;

/// The attempt that started last.
type Latest = Arc<Mutex<Option<(AttemptNumber, Worker)>>>;

/// Makes this process a worker, with these types of component, until its supervisor dismisses it.
pub fn run(registry: Registry) -> Result<(), String> {
    // The supervisor's socket closes too, but a worker that is frozen would not notice.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    // Threads inherit this, so it comes before any is started.
    let _ = rustix::process::nice(NICENESS);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| error.to_string())?;
    let outcome = runtime.block_on(serve(registry));
    runtime.shutdown_background();
    outcome
}

async fn serve(registry: Registry) -> Result<(), String> {
    let unsupervised = || "a worker is started by its node; use `streamd submit`".to_owned();
    let socket = io::stdin().as_fd().try_clone_to_owned();
    let (notices, mut orders) =
        socket.and_then(|it| control::connect(it.into())).map_err(|_| unsupervised())?;
    let Some(Order::Brief(briefing)) = orders.recv().await else { return Err(unsupervised()) };
    let (latest, outage) = (Latest::default(), Arc::<Mutex<Option<String>>>::default());
    let (assign, duties) = watch::channel(None);
    let pulse = {
        let (latest, outage) = (latest.clone(), outage.clone());
        move || Pulse {
            attempt: latest.lock().as_ref().map(|(attempt, worker)| (*attempt, worker.status())),
            outage: outage.lock().clone(),
        }
    };
    let mut dismissed = tokio::spawn(obey(orders, notices.clone(), assign, pulse));
    let prepare = async {
        let endpoint = listen(&briefing).map_err(|cause| (Culprit::Process, cause))?;
        let uplink =
            Uplink { client: Client::new(endpoint.clone(), vec![briefing.node.to_string()]), outage };
        let plan = load(&briefing, &uplink, registry).await.map_err(|cause| (Culprit::Task, cause))?;
        Ok((endpoint, uplink, Arc::new(plan)))
    };
    let prepared = tokio::select! {
        prepared = prepare => prepared,
        _ = &mut dismissed => return Ok(()),
    };
    let (endpoint, uplink, plan) = match prepared {
        Ok(prepared) => prepared,
        Err((culprit, cause)) => {
            _ = notices.send(Notice::Broken(culprit, cause.clone()));
            _ = dismissed.await;
            return Err(cause);
        }
    };
    let (port, mesh) = (endpoint.local_address().port(), Mesh::new(endpoint));
    Attempts { plan, mesh, port, uplink, services: Services::default(), latest, duties, notices }.run().await
}

/// Takes orders until the worker is dismissed.
async fn obey(
    mut orders: UnboundedReceiver<Order>,
    notices: UnboundedSender<Notice>,
    assign: watch::Sender<Option<Duty>>,
    pulse: impl Fn() -> Pulse,
) {
    while let Some(order) = orders.recv().await {
        match order {
            Order::Run(duty) => _ = assign.send_replace(Some(duty)),
            Order::Ping => _ = notices.send(Notice::Pulse(pulse())),
            Order::Brief(_) => unreachable!("a worker is briefed once"),
        }
    }
}

fn listen(briefing: &Briefing) -> Result<Endpoint, String> {
    let ports = briefing.ports.clone().unwrap_or(0..=0);
    let identity = Identity { cluster: Some(briefing.cluster), ..Identity::default() };
    let mut failure = String::new();
    for port in ports.clone() {
        match Endpoint::listen(SocketAddr::new(briefing.bound.ip(), port), &briefing.key, identity.clone()) {
            Ok(endpoint) => return Ok(endpoint),
            Err(error) => failure = error.to_string(),
        }
    }
    Err(format!(
        "a worker cannot listen on any port of {}-{} (--worker-ports): {failure}",
        ports.start(),
        ports.end()
    ))
}

/// Fetches the topology and its resources, and plans it as the client did.
async fn load(briefing: &Briefing, uplink: &Uplink, registry: Registry) -> Result<Plan, String> {
    let submission = briefing.submission.clone();
    let definition: Definition = decode(&uplink.get(submission.definition).await?)
        .map_err(|error| format!("its definition is unreadable: {error}"))?;
    let bundle = OptionFuture::from(submission.bundle.map(|id| uplink.get(id))).await.transpose()?;
    let scratch = briefing.scratch.clone();
    blocking(move || {
        bundle.map_or(Ok(()), |packed| Bundle::unpack(&packed, &scratch))?;
        let plan = definition.plan(registry, Some(&scratch))?;
        match plan.executors().eq(submission.outline.executors()) {
            true => Ok(plan),
            false => Err("its tasks here are not those that it was submitted with".to_owned()),
        }
    })
    .await
}
