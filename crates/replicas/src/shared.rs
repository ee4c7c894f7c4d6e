//! The state that a set's clones share: the picker, and a client for each replica.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use stormbreak_core::control::{AttemptEnd, Health};
use stormbreak_core::internal::{Frame, Phase, ReplicaListener, Time, Verdict};
use stormbreak_core::{Blame, BoxError, Route};
use tokio::task::AbortHandle;

use crate::ChangeKind;
use crate::picker::{Ended, Fault, Key, Picker, Wanted};
use crate::telemetry::{Series, Telemetry};
use crate::tier::{Listing, Target};

pub(crate) struct Shared<S> {
    picker: Mutex<Picker<Arc<Member<S>>>>,
    pub(crate) telemetry: Telemetry,
    /// The tasks that read the tiers' streams.
    pub(crate) tasks: OnceLock<Vec<AbortHandle>>,
}

/// One replica. Its attempts keep it alive after it has been removed.
struct Member<S> {
    key: Key,
    target: Target<S>,
    client: Mutex<S>,
    listener: ReplicaListener,
    series: Series,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<S> Shared<S> {
    pub(crate) fn new(tiers: usize, share_keys: bool, seed: u64, telemetry: Telemetry) -> Self {
        let picker = Mutex::new(Picker::new(tiers, share_keys, seed));
        Self { picker, telemetry, tasks: OnceLock::new() }
    }

    fn announce(&self, member: &Member<S>, kind: ChangeKind) {
        self.telemetry.changed(&member.target.name, member.key.id.tier(), kind, &member.series);
    }

    fn record(&self, member: &Member<S>, ended: &Ended) {
        let now = Time::now();
        let change = lock(&self.picker).record(member.key, ended, now);
        member.series.count_attempt(ended.result.map(|result| result.is_err()));
        if let Some(kind) = change {
            self.announce(member, kind);
        }
    }

    /// Attempts in flight keep the old client, whose connections close when they have ended.
    #[cold]
    fn reconnect(&self, member: &Member<S>) {
        match (member.target.connect)() {
            Ok(client) => {
                let _old = std::mem::replace(&mut *lock(&member.client), client);
                self.announce(member, ChangeKind::Reconnected);
            }
            Err(error) => self.telemetry.kept_old("client of a replica", &error),
        }
    }
}

impl<S: Send + 'static> Shared<S> {
    /// Makes `listing` the members of `tier`. If it fails, the tier stays as it was.
    pub(crate) fn update(
        self: &Arc<Self>,
        tier: usize,
        listing: Listing<S>,
    ) -> Result<(), BoxError> {
        let name = |member: &Arc<Member<S>>| member.target.name.clone();
        let known: HashSet<_> = lock(&self.picker).items(tier).map(name).collect();
        let targets = listing?;
        let listed: HashSet<_> = targets.iter().map(|target| target.name.clone()).collect();
        let mut joining = Vec::new();
        for target in targets.into_iter().filter(|target| !known.contains(&target.name)) {
            let client = (target.connect)()
                .map_err(|error| format!("cannot make a client for {}: {error}", target.name))?;
            joining.push((Series::new(&self.telemetry, &target.name, tier), target, client));
        }

        let ramps_from = (!known.is_empty()).then(Time::now);
        let mut added = Vec::new();
        let mut picker = lock(&self.picker);
        for (series, target, client) in joining {
            picker.add(tier, ramps_from, |key| {
                let member = Arc::new_cyclic(|member| {
                    let listener = self.listener(member.clone());
                    Member { key, target, client: Mutex::new(client), listener, series }
                });
                added.extend(ramps_from.map(|_| member.clone()));
                member
            });
        }
        let removed = picker.remove(tier, |member| !listed.contains(&member.target.name));
        drop(picker);
        added.iter().for_each(|member| self.announce(member, ChangeKind::Added));
        removed.iter().for_each(|member| self.announce(member, ChangeKind::Removed));
        Ok(())
    }

    fn listener(self: &Arc<Self>, member: Weak<Member<S>>) -> ReplicaListener {
        let shared = Arc::downgrade(self);
        ReplicaListener::new(move |end| {
            if let Some((shared, member)) = shared.upgrade().zip(member.upgrade()) {
                let is_done =
                    end.outcome().blame().is_none() || Verdict::from(end.outcome()).awaits_status;
                let ended =
                    Ended { route: end.route(), sent: end.sent_at(), result: blame(end), is_done };
                shared.record(&member, &ended);
            }
        })
    }
}

/// What an attempt says about its replica. More counts here than for a breaker, which asks whether to
/// stop calling: if other replicas do not throttle or pass on failures, they are the better choice.
fn blame(end: &AttemptEnd) -> Option<Result<(), Fault>> {
    let verdict = Verdict::from(end.outcome());
    let has_bad_certificate =
        end.health() == Health::Neutral && verdict.blame == Some(Blame::Dependency);
    match verdict {
        _ if end.is_success() => Some(Ok(())),
        Verdict { unprocessed: true, .. } => None,
        Verdict { never_sent: true, .. } => Some(Err(Fault::Unreachable)),
        Verdict { rate_limit: true, .. } => Some(Err(Fault::Throttled)),
        _ if has_bad_certificate => Some(Err(Fault::Unreachable)),
        _ => (end.is_failure() || verdict.marked).then_some(Err(Fault::Failed)),
    }
}

impl<S> Drop for Shared<S> {
    fn drop(&mut self) {
        self.tasks.get().into_iter().flatten().for_each(AbortHandle::abort);
    }
}

/// One attempt's stay at a replica.
pub(crate) struct Visit<S> {
    shared: Arc<Shared<S>>,
    member: Arc<Member<S>>,
    route: Route,
    sent: Time,
    /// No layer above will say how the attempt ended.
    is_alone: bool,
    is_answered: bool,
}

impl<S: Clone> Visit<S> {
    /// Picks a replica for the attempt that is being polled, and tells the layers above.
    pub(crate) fn start(shared: Arc<Shared<S>>, barred_tiers: u8) -> (Self, S) {
        let read = |Frame { stack, .. }: &mut Frame| {
            let wanted = Wanted {
                route: stack.route,
                tried: stack.tried,
                repeat: stack.repeat,
                leaves_tier: stack.leaves_tier,
                allowed: stack.allowed().unwrap_or(u64::MAX),
                barred_tiers,
            };
            (wanted, stack.phase == Phase::Outside)
        };
        let (wanted, is_alone) =
            Frame::with_current(read).unwrap_or_else(|| read(&mut { Frame::EMPTY }));

        let (sent, mut picker) = (Time::now(), lock(&shared.picker));
        let picked = picker.pick(&wanted, sent).expect("no tier is ever left empty");
        let (member, went, reconnects) = (picked.item.clone(), picked.went, picked.reconnects);
        drop(picker);
        let visit =
            Self { shared, member, route: wanted.route, sent, is_alone, is_answered: false };

        let Self { shared, member, .. } = &visit;
        if !is_alone {
            Frame::with_current(|Frame { heard, .. }| {
                heard.went = went;
                heard.replica.replace(member.listener.clone())
            });
        }
        if tracing::level_enabled!(tracing::Level::DEBUG) {
            tracing::Span::current().record("stormbreak.replica", &*member.target.name);
        }
        if reconnects {
            shared.reconnect(member);
        }
        let client = lock(&member.client).clone();
        (visit, client)
    }
}

impl<S> Visit<S> {
    pub(crate) fn tier(&self) -> usize {
        self.member.key.id.tier()
    }

    /// Ends an attempt whose client has failed in `poll_ready`. Such a client is of no further use,
    /// whatever the layers above make of its error.
    pub(crate) fn client_failed(mut self) {
        Frame::with_current(|current| current.heard.replica.take());
        self.is_alone = true;
        self.answered(true);
    }

    pub(crate) fn answered(mut self, is_error: bool) {
        self.is_answered = true;
        if self.is_alone {
            let result = Some(if is_error { Err(Fault::Failed) } else { Ok(()) });
            let ended = Ended { route: self.route, sent: self.sent, result, is_done: !is_error };
            self.shared.record(&self.member, &ended);
        }
    }
}

impl<S> Drop for Visit<S> {
    fn drop(&mut self) {
        let dropped_at = (!self.is_answered).then(Time::now);
        lock(&self.shared.picker).release(self.member.key, self.sent, dropped_at);
    }
}
