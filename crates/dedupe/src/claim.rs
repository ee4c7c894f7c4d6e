//! One request's claim on its key. The claim is taken from the store, renewed while the handler
//! runs, and then *settled*: replaced by the response, or released.

use std::collections::hash_map::Entry;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use tokio::time::{Instant, sleep, timeout};

use crate::body::Buffered;
use crate::digest::Digest;
use crate::problem::Problem;
use crate::queue::{Purpose, Turn};
use crate::record::{self, Record};
use crate::shared::Shared;
use crate::snapshot::Event;

const STORE_IS_DOWN: &str = "the store of keys is down or full";

pub(crate) struct Claim {
    shared: Arc<Shared>,
    id: Digest,
    fingerprint: Fingerprint,
    record: Bytes,
    state: State,
}

/// What tells a repeat from another request with the same key.
#[derive(Clone, Copy)]
pub(crate) struct Fingerprint {
    pub(crate) whole: Digest,
    /// With only the end of the path, which a nested router sees. Stored records may have this form.
    pub(crate) as_nested: Option<Digest>,
}

enum State {
    NotGranted,
    /// The claim was not sent, because of a recent outage. Its turn is used to probe the store.
    NotSent(Turn),
    /// The store gave no answer. It may have granted the claim, but the handler will not run.
    InDoubt,
    Held,
    /// The handler is running here, but the store has since given the key to another request.
    Lost,
}

/// What to do with a request.
pub(crate) enum Decision {
    Run,
    Replay(Replay),
    Reject(Problem),
}

pub(crate) struct Replay {
    pub(crate) response: Response<Buffered>,
    /// The length of the record, all of which stays in memory for as long as the body does.
    pub(crate) record_bytes: usize,
}

/// What becomes of a claim when its handler has ended.
pub(crate) enum Settlement {
    Store(Bytes),
    Release,
}

impl Decision {
    fn unavailable(cause: &'static str) -> Self {
        Self::Reject(Problem::Unavailable(cause))
    }
}

impl Claim {
    pub(crate) fn new(shared: Arc<Shared>, id: Digest, fingerprint: Fingerprint) -> Self {
        let record = record::new_claim(&fingerprint.whole);
        Self { shared, id, fingerprint, record, state: State::NotGranted }
    }

    /// Asks the store for the key.
    pub(crate) async fn take(&mut self, caller: &Digest) -> Decision {
        let shared = self.shared.clone();
        let running_here = shared.local_claims().get(&self.id).copied();
        if let Some(first) = running_here {
            return self.answer_repeat(first, None);
        }
        let Some(turn) = shared.queue.wait_for_turn(Purpose::Claim).await else {
            return Decision::unavailable("the store of keys is overloaded");
        };
        if shared.outages().refuses_claims(Instant::now()) {
            self.state = State::NotSent(turn);
            return Decision::unavailable(STORE_IS_DOWN);
        }

        let limits = &shared.settings.limits;
        let caller = limits.limit_callers.then_some(caller);
        let claim = shared.store.claim(caller, &self.id, &self.record, limits.lease);
        match shared.call_store(turn, claim).await {
            None => {
                self.state = State::InDoubt;
                Decision::unavailable(STORE_IS_DOWN)
            }
            Some(None) => Decision::unavailable("this caller has used its share of the store"),
            Some(Some(found)) if found == self.record => self.hold(),
            Some(Some(found)) => match record::decode(found.clone()) {
                Some(Record { fingerprint, response }) => {
                    let replay =
                        response.map(|response| Replay { response, record_bytes: found.len() });
                    self.answer_repeat(fingerprint, replay)
                }
                None => Decision::unavailable("the key's record is damaged or in a later format"),
            },
        }
    }

    /// Takes note that the store has granted the claim.
    fn hold(&mut self) -> Decision {
        let shared = &self.shared;
        if shared.outages().record_granted_claim(Instant::now()) {
            tracing::info!(namespace = &*shared.settings.namespace, "the dedupe store is back");
        }
        match shared.local_claims().entry(self.id) {
            Entry::Occupied(first) => self.answer_repeat(*first.get(), None),
            Entry::Vacant(place) => {
                place.insert(self.fingerprint.whole);
                self.state = State::Held;
                Decision::Run
            }
        }
    }

    /// `first` is the fingerprint of the first request with this key.
    fn answer_repeat(&self, first: Digest, replay: Option<Replay>) -> Decision {
        if first != self.fingerprint.whole && Some(first) != self.fingerprint.as_nested {
            return Decision::Reject(Problem::Mismatch);
        }
        let wait = self.shared.settings.limits.retry_after;
        replay.map_or(Decision::Reject(Problem::InProgress(wait)), Decision::Replay)
    }

    /// Cleans up after a request was rejected.
    pub(crate) async fn withdraw(mut self) {
        match std::mem::replace(&mut self.state, State::NotGranted) {
            // If the store did grant the claim, the caller's retries would get 409 for a whole lease.
            State::InDoubt => _ = self.try_settle(&Settlement::Release).await,
            // Releasing a claim that does not exist changes nothing, and shows if the store is back.
            State::NotSent(turn) => {
                let release = self.shared.store.release(&self.id, &self.record);
                self.shared.call_store(turn, release).await;
            }
            State::NotGranted | State::Held | State::Lost => {}
        }
    }

    /// Renews the lease until `work` completes.
    ///
    /// `work` is not polled during a renewal, so it must run in a task of its own. That way no
    /// renewal is still in flight when the claim is released, where it could bring the claim back.
    pub(crate) async fn renew_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        let interval = self.shared.settings.limits.lease / 3;
        let mut wait = interval;
        loop {
            if let Ok(output) = timeout(wait, &mut work).await {
                return output;
            }
            let renewed = self.renew().await;
            self.report_if_lost(renewed);
            wait = if renewed.is_some() { interval } else { self.pause() };
        }
    }

    /// Returns whether the store answered.
    pub(crate) async fn try_settle(&mut self, settlement: &Settlement) -> bool {
        let shared = &self.shared;
        match settlement {
            Settlement::Store(response) => {
                let stored = self.replace(response, shared.settings.limits.retention).await;
                self.report_if_lost(stored);
                stored.is_some()
            }
            Settlement::Release => {
                let release = shared.store.release(&self.id, &self.record);
                shared.call_store_first(release).await.is_some()
            }
        }
    }

    /// Keeps trying to settle, until the response or the claim would have expired anyway.
    pub(crate) async fn settle_eventually(mut self, settlement: &Settlement) {
        let limits = &self.shared.settings.limits;
        let give_up_after = match settlement {
            Settlement::Store(_) => limits.retention,
            Settlement::Release => limits.lease,
        };
        let started = Instant::now();
        while started.elapsed() < give_up_after {
            sleep(self.pause()).await;
            if self.try_settle(settlement).await {
                return;
            }
            // A store that has no room for the response may still take the few bytes of a renewal.
            // A refused renewal does not mean a lost lease here: the response may have been stored.
            if matches!(settlement, Settlement::Store(_)) {
                self.renew().await;
            }
        }
    }

    fn pause(&self) -> Duration {
        self.shared.settings.limits.pause_after_failure()
    }

    async fn renew(&self) -> Option<bool> {
        self.replace(&self.record, self.shared.settings.limits.lease).await
    }

    async fn replace(&self, record: &Bytes, lifetime: Duration) -> Option<bool> {
        let replace = self.shared.store.replace(&self.id, &self.record, record, lifetime);
        self.shared.call_store_first(replace).await
    }

    /// The handler is left to run, because stopping it would not undo what it has done.
    fn report_if_lost(&mut self, replaced: Option<bool>) {
        if replaced == Some(false) && matches!(self.state, State::Held) {
            self.state = State::Lost;
            self.shared.count(Event::LeaseLost);
            tracing::error!(
                namespace = &*self.shared.settings.namespace,
                "a lease ran out and another request took its key; the handler may have run twice"
            );
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if matches!(self.state, State::Held | State::Lost) {
            self.shared.local_claims().remove(&self.id);
        }
    }
}
