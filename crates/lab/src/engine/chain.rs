//! The links between hops.

use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use tokio::{runtime::Handle, task::JoinHandle};

use super::{
    message::{Cause, Reply, Request},
    naive::Naive,
    protected::Protected,
    record::Call,
    server::Server,
    shedding::Shedding,
};
use crate::limits;

/// Where a hop sends its attempts.
#[derive(Clone)]
pub enum Link {
    Hop(Arc<HopServer>),
    Dependency(Arc<Server>),
    /// The dependency, behind its shedding layer.
    Shedding(Arc<Shedding>),
}

impl Link {
    pub async fn send(&self, request: Request) -> Reply {
        match self {
            Self::Hop(hop) => {
                let task = hop.accept(request).ok_or(Cause::Refused)?;
                Connection { task, abort_on_drop: hop.stop_when_caller_leaves }.reply().await
            }
            Self::Dependency(server) => {
                request.call.reached_dependency();
                server.serve(request.call.route).await
            }
            Self::Shedding(shedding) => {
                request.call.reached_dependency();
                // As in hyper, the server drops a request whose caller has hung up.
                let task = tokio::spawn(shedding.clone().handle(request));
                Connection { task, abort_on_drop: true }.reply().await
            }
        }
    }
}

/// The next hop, or each of the dependency's replicas.
pub struct Links {
    pub all: Vec<Link>,
    turn: AtomicUsize,
}

impl Links {
    pub fn new(all: Vec<Link>) -> Self {
        Self { all, turn: AtomicUsize::new(0) }
    }

    /// Plain round robin.
    pub fn in_turn(&self) -> &Link {
        &self.all[self.turn.fetch_add(1, Relaxed) % self.all.len()]
    }
}

/// The caller's end of a request that another task serves.
struct Connection {
    task: JoinHandle<Reply>,
    abort_on_drop: bool,
}

impl Connection {
    async fn reply(mut self) -> Reply {
        (&mut self.task).await.unwrap_or_else(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Err(Cause::Reset.into()),
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.abort_on_drop {
            self.task.abort();
        }
    }
}

pub enum Handler {
    Naive(Arc<Naive>),
    Protected(Arc<Protected>),
}

/// The receiving side of a hop.
pub struct HopServer {
    pub handler: Handler,
    pub counters: Arc<HopCounters>,
    pub stop_when_caller_leaves: bool,
}

impl HopServer {
    /// Serves the request in a task of its own, which stands for another process: the work can
    /// outlive its caller, and it knows nothing about the caller but what the request carries.
    fn accept(&self, request: Request) -> Option<JoinHandle<Reply>> {
        let runtime = Handle::current();
        if runtime.metrics().num_alive_tasks() >= limits::IN_FLIGHT {
            request.call.recorder().set_overflowed();
            return None;
        }
        count(&self.counters.calls, &request.call);
        Some(match &self.handler {
            Handler::Naive(hop) => runtime.spawn(hop.clone().handle(request.call)),
            Handler::Protected(hop) => runtime.spawn(hop.clone().handle(request)),
        })
    }
}

/// What a hop received, sent and rejected for the measured calls.
#[derive(Default)]
pub struct HopCounters {
    pub calls: AtomicU64,
    pub attempts: AtomicU64,
    pub circuit_open: AtomicU64,
    pub over_limit: AtomicU64,
}

/// Adds one to a hop's counter, if the call is measured.
pub fn count(counter: &AtomicU64, call: &Call) {
    counter.fetch_add(call.is_measured().into(), Relaxed);
}
