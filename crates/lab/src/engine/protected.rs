//! The "stormbreak" policy: the real layers, which send and read signals as they do over HTTP.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
    time::Duration,
};

use rand::RngExt;
use stormbreak::replicas::{Replicas, Tier};
use stormbreak::{BreakerState, Classifier, Dependency, Error, ErrorKind, Outcome, context};
use tower::{Layer, Service, util::Either};

use super::{
    Random,
    chain::{HopCounters, Link, Links, count},
    message::{Cause, Failure, Reply, Request},
};
use crate::scenario::Hop;

/// Subtracted from the time left that is sent to the next hop, so that it gives up first and its
/// answer still arrives.
const DEADLINE_MARGIN: Duration = Duration::from_millis(5);
/// The charts of budgets and breakers read only this many instances of a hop. Instances take calls
/// in turn, so these are typical, and reading thousands would take longer than the run itself.
const SAMPLED_INSTANCES: usize = 50;

type ReplyClassifier = Classifier<fn(&Reply) -> Outcome, fn(&Request) -> bool>;
type Routed = stormbreak::Routed<ReplyClassifier, fn(&Request) -> usize>;
type Client = stormbreak::Protected<Either<Sender, Replicas<Sender>>, stormbreak::Generic<Routed>>;

pub struct Protected {
    settings: Hop,
    /// One for each replica.
    senders: Arc<[Sender]>,
    counters: Arc<HopCounters>,
    instances: Mutex<Instances>,
}

/// An instance is created when it gets its first call, so that idle ones take no memory.
struct Instances {
    created: Vec<(Dependency, Arc<Client>)>,
    next: usize,
    random: Random,
}

impl Protected {
    pub fn new(hop: &Hop, next: Links, counters: Arc<HopCounters>, random: Random) -> Self {
        let sender =
            |next| Sender { next, counters: counters.clone(), sends_signals: hop.sends_signals() };
        Self {
            settings: hop.clone(),
            senders: next.all.into_iter().map(sender).collect(),
            counters,
            instances: Mutex::new(Instances { created: Vec::new(), next: 0, random }),
        }
    }

    pub async fn handle(self: Arc<Self>, request: Request) -> Reply {
        let (client, call) = (self.next_client(), request.call.clone());
        let hop = context::Hop::new(request.timeout, request.retry_attempt);
        let result = hop.scope(async { client.send(request).await }).await;
        result.map_err(|error| {
            match error.kind() {
                ErrorKind::CircuitOpen => count(&self.counters.circuit_open, &call),
                ErrorKind::OverLimit => count(&self.counters.over_limit, &call),
                _ => {}
            }
            Failure { do_not_retry: hop.is_marked(), ..reply_for(&error) }
        })
    }

    fn next_client(&self) -> Arc<Client> {
        let instances = &mut *self.instances();
        let index = instances.next;
        instances.next = (index + 1) % self.settings.instances() as usize;
        if index == instances.created.len() {
            let dependency = (self.settings)
                .build(instances.random.random(), instances.random.random())
                .expect("the same settings were built when the file was checked");
            let is_safe: fn(&Request) -> bool =
                if self.settings.safe_to_repeat == Some(false) { |_| false } else { |_| true };
            let classifier = Classifier::new(classify as fn(&Reply) -> Outcome).safe_if(is_safe);
            let route: fn(&Request) -> usize = |request| request.call.route;
            let below = self.below_layers(&mut instances.random);
            let client = dependency.generic(classifier.route_by(route)).layer(below);
            instances.created.push((dependency, Arc::new(client)));
        }
        instances.created[index].1.clone()
    }

    fn below_layers(&self, random: &mut Random) -> Either<Sender, Replicas<Sender>> {
        if let [only] = &*self.senders {
            return Either::Left(only.clone());
        }
        let senders = self.senders.clone();
        let tier = Tier::fixed(0..senders.len(), move |&number| Ok(senders[number].clone()));
        let replicas = Replicas::builder("dependency", tier).seed(random.random()).build();
        Either::Right(replicas.expect("the number of replicas was checked with the file"))
    }

    fn instances(&self) -> MutexGuard<'_, Instances> {
        self.instances.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn sample(&self, time: Duration) -> Sample {
        let instances = self.instances();
        let dependencies =
            || instances.created.iter().take(SAMPLED_INSTANCES).map(|(dependency, _)| dependency);
        let in_use: f64 =
            dependencies().map(|dependency| dependency.budget().snapshot().in_use()).sum();
        let states = dependencies().map(|dependency| match dependency.breaker().state() {
            BreakerState::Closed => Breaker::Closed,
            BreakerState::Ramping => Breaker::Ramping,
            BreakerState::HalfOpen => Breaker::HalfOpen,
            _ => Breaker::Open,
        });
        Sample {
            time: time.as_secs_f64(),
            budget_used: in_use / dependencies().len().max(1) as f64,
            breaker: states.fold(Breaker::Closed, Breaker::max),
        }
    }
}

/// A hop's budgets and breakers at one moment.
pub struct Sample {
    pub time: f64,
    /// The share of the budget that is in use, as the mean over the instances.
    pub budget_used: f64,
    /// The state of the instance whose breaker is furthest from closed.
    pub breaker: Breaker,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breaker {
    Closed,
    Ramping,
    HalfOpen,
    Open,
}

fn classify(reply: &Reply) -> Outcome {
    let Err(failure) = reply else { return Outcome::success() };
    let outcome = match failure.cause {
        Cause::Unavailable => Outcome::transient(),
        Cause::Throttled => Outcome::throttled(),
        Cause::TimedOut => Outcome::timeout(),
        Cause::Reset => Outcome::reset(),
        Cause::Refused => Outcome::never_sent(),
    };
    let outcome = outcome.retry_after(failure.retry_after.unwrap_or_default());
    if failure.do_not_retry { outcome.do_not_retry() } else { outcome }
}

/// What the hop answers when its own call has failed.
fn reply_for(error: &Error) -> Failure {
    match (error.downcast_ref::<Failure>(), error.kind()) {
        (Some(failure), _) => Failure { cause: failure.cause.relayed(), ..*failure },
        (None, ErrorKind::CircuitOpen | ErrorKind::OverLimit) => {
            // `Retry-After` is sent in whole seconds.
            let retry_after =
                error.retry_after().map(|wait| Duration::from_secs_f64(wait.as_secs_f64().ceil()));
            Failure { retry_after, ..Cause::Unavailable.into() }
        }
        (None, _) => Cause::TimedOut.into(),
    }
}

/// The client beneath the layers, called once for each attempt.
#[derive(Clone)]
struct Sender {
    next: Link,
    counters: Arc<HopCounters>,
    sends_signals: bool,
}

impl Service<Request> for Sender {
    type Response = ();
    type Error = Failure;
    type Future = Pin<Box<dyn Future<Output = Reply> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Reply> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        count(&self.counters.attempts, &request.call);
        let mut request = Request::without_signals(request.call);
        if self.sends_signals {
            request.timeout = context::remaining().map(|left| left - DEADLINE_MARGIN.min(left / 2));
            request.retry_attempt = context::retry_attempt();
        }
        let next = self.next.clone();
        Box::pin(async move { next.send(request).await })
    }
}
