//! One limit on the routes that share a queue, and the requests that wait for a place under it.

use stormbreak_core::internal::Time;
use stormbreak_core::{Priority, Route};

use crate::detector::{Cause, Detector, Sign};
use crate::limit::{Aim, End, Limit};
use crate::losses::Losses;
use crate::message::Ending;
use crate::places::Places;
use crate::queue::{Queue, Waiter};
use crate::routes::RouteState;
use crate::width::Width;
use crate::{ENOUGH, FEW, LONG, MILLISECOND, SECOND, SLOW, ShedReason, smooth};

/// While shedding, a request waits this long, or for a few answers if that is longer. A shorter
/// queue would refuse sooner, and would run empty by chance more often.
pub(crate) const SHORT_WAIT: u64 = 125 * MILLISECOND;
/// The limit is lifted once nothing has had to wait for this long.
const UNUSED: u64 = 2 * SECOND;
/// The share of the callers' time that is kept as a margin while few requests are lost.
const LEAST_MARGIN: f64 = 0.1;

/// Three quarters of a request's time.
pub(crate) fn most_of(time: u64) -> u64 {
    time / 4 * 3
}

/// Estimates of the time that it `needs` can be wrong, so a request always gets part of its own to find a place.
fn last_start(&Waiter { arrived, deadline, .. }: &Waiter, needs: f64) -> Time {
    deadline.minus((needs as u64).min(most_of(deadline.since(arrived))))
}

/// A route, or all of them, no longer needs the gate. If limiting it was a mistake, this has the cause.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Leave(pub(crate) Option<Cause>);

#[derive(Debug)]
pub(crate) struct Gate {
    pub(crate) limit: Limit,
    pub(crate) places: Places,
    pub(crate) width: Width,
    pub(crate) queue: Queue,
    pub(crate) losses: Losses,
    sign: Sign,
    /// How much longer than usual its requests take, and the route and the delay of the last answer.
    pub(crate) delay: f64,
    last_answer: (Route, f64),
    /// It covers many routes that each have little traffic.
    pub(crate) is_widespread: bool,
    /// A queue for the CPU delays every other route too, so it is shortened before anything is lost.
    pub(crate) cpu_bound: bool,
    /// When its requests were last being answered.
    last_answered: Time,
    last_wait: Time,
    /// The highest priority that has lately found no place, and when.
    last_loss: Option<(Priority, Time)>,
}

impl Gate {
    pub(crate) fn new(now: Time, in_flight: usize, sign: Sign, delay: f64, width: Width) -> Self {
        Self {
            limit: Limit::new(now, in_flight, sign),
            places: Places::new(now, in_flight),
            width,
            queue: Queue::default(),
            losses: Losses::default(),
            sign,
            delay,
            last_answer: Default::default(),
            is_widespread: false,
            cpu_bound: false,
            last_answered: sign.last_answered,
            last_wait: now,
            last_loss: None,
        }
    }

    /// A gate for a route that leaves this one with many requests waiting. It may only have costly requests,
    /// and would then bury the server if they all started. So its limit rises for as long as that gains answers.
    pub(crate) fn split(&self, now: Time, route: &Detector, latency: f64) -> Self {
        let wait = latency.max(route.recent);
        let long = self.limit.long().max(2.0 * wait);
        let (cause, usual, last_answered) = (Cause::Surge, None, now);
        let sign = Sign { cause, wait, long, usual, last_answered, ..self.sign };
        let limit = Limit::raised(now, route.in_flight, sign);
        Self {
            limit,
            cpu_bound: self.cpu_bound,
            ..Self::new(now, route.in_flight, sign, self.delay, route.width)
        }
    }

    /// Whether its requests have become slow, and as slow as those of `other`. Two limits on one queue each
    /// gain from a raise what the other loses, so they must become one.
    pub(crate) fn competes_with(&self, other: &Self) -> bool {
        let is_alike = (SLOW.recip()..SLOW).contains(&(self.limit.recent() / other.limit.recent()));
        let are_slow = self.limit.is_on_trial() && other.limit.recent() > other.limit.long();
        are_slow && is_alike && self.limit.unproven_cause().is_none()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.places.taken() < self.limit.value()
    }

    /// Whether more important requests are being lost. They need every place that comes free.
    pub(crate) fn is_outranked(&self, priority: Priority) -> bool {
        self.losses.is_overloaded() && self.last_loss.is_some_and(|(lost, _)| lost > priority)
    }

    /// Among many rare routes, it is evidence enough that one takes about as long as the others.
    pub(crate) fn adopts(&self, route: &RouteState) -> bool {
        let least = self.sign.usual.unwrap_or(0.0) / f64::from(FEW);
        let recent = route.detector.recent;
        let is_alike = recent == 0.0 || (least..2.0 * self.limit.long()).contains(&recent);
        self.is_widespread && is_alike && !route.detector.order.is_split()
    }

    /// Whether a route that has no limit is in this gate's queue. It may have just shown a queue by itself,
    /// or together with the other such routes.
    pub(crate) fn claims(
        &self,
        now: Time,
        route: &Detector,
        has_own_sign: bool,
        has_common_sign: bool,
    ) -> bool {
        if self.limit.is_buried() || self.limit.unproven_cause() == Some(Cause::Outage) {
            return route.is_down(now, self.last_answered, self.sign.patience);
        }
        // A route that was filling the gate's queue would be slowing the gate's requests. One with little
        // traffic takes longer to give a sign of its own.
        let is_crowded = self.limit.is_crowded();
        let is_early = has_common_sign && is_crowded
            || self.limit.is_on_trial() && route.is_delayed_by(now, self.delay);
        let is_due = has_own_sign && is_crowded
            || is_early && (self.sign.is_time_shared || route.may_be_queueing());
        is_due && route.can_share(now, self.delay, self.limit.long())
    }

    /// Gives a request a place. Returns the sample that it is in.
    pub(crate) fn start(&mut self, now: Time, caller: u64) -> Option<u32> {
        let sample = self.limit.start(now, self.places.taken());
        self.places.take(now);
        self.queue.start(caller);
        sample
    }

    pub(crate) fn end(&mut self, now: Time, started: Time, end: End, sample: Option<u32>) {
        self.limit.end(now, self.places.taken(), end, sample);
        self.places.end(now, started, end.ending == Ending::Answered);
        if end.ending == Ending::Answered {
            self.last_answered = now;
            self.delay = smooth(self.delay, end.latency - end.usual).max(0.0);
        }
    }

    /// Whether a request that ran for `latency` shows that its route is not in the queue.
    pub(crate) fn compare(
        &mut self,
        id: Route,
        route: &mut RouteState,
        ending: Ending,
        latency: f64,
    ) -> Option<Leave> {
        // Requests that leave one queue together have waited for about as long.
        let (usual, long) = (route.detector.usual.latency, self.limit.long());
        let (own, chance) = (latency - usual, usual / 2.0 + long / f64::from(ENOUGH));
        let is_slower = |delay: f64| own > (SLOW * delay + chance).max(long / 3.0);
        let is_unlike = |delay: f64| is_slower(delay) || own.max(0.0) + chance < delay / 3.0;
        // One that ran out of time would have taken longer still.
        if ending != Ending::Answered && !(ending == Ending::Late && is_slower(self.delay)) {
            return None;
        }
        let (last_route, last_delay) = self.last_answer;
        // A change of the limit can make a request seem slower than the others, but not quicker.
        let is_settled = self.limit.is_steady() || own < self.delay && !self.limit.is_on_trial();
        if last_route != id && is_settled {
            if is_unlike(last_delay) && is_unlike(self.delay) {
                route.unlike += 1;
            } else if own > chance || last_delay > 3.0 * chance {
                // Requests that nothing has delayed are alike, whether or not they share a queue.
                route.unlike = route.unlike.saturating_sub(2);
            }
        }
        if ending == Ending::Answered {
            self.last_answer = (id, own);
        }
        if self.sign.is_time_shared || !self.limit.leaves_queue(usual) {
            route.detector.order.forget_passing();
        }
        let is_main = 2 * route.detector.in_flight > self.places.taken() && latency < long;
        let split = route.detector.order.is_split().then_some(Leave(Some(Cause::Growth)));
        split.or((route.unlike >= FEW && !is_main).then_some(Leave(None)))
    }

    /// Makes the changes that follow from the requests that have ended, and from the passing of time.
    pub(crate) fn review(&mut self, now: Time) -> Option<Leave> {
        self.losses.review(now, self.limit.unproven_cause().is_none());
        self.last_loss = self.last_loss.filter(|&(_, at)| now.since(at) < SECOND);
        self.queue.set_shedding(self.losses.is_shedding());
        let is_overloaded = self.losses.is_overloaded();
        let patience = self.losses.patience(now).filter(|_| is_overloaded);
        self.sign.patience = patience.map_or(self.sign.patience, |it| it as f64);
        self.limit.fit(self.sign.patience);
        let worth_noting = if is_overloaded { 0.0 } else { self.limit.latency().min(LONG) / 2.0 };
        if self.longest_wait(now) as f64 > worth_noting {
            self.last_wait = now;
        }
        self.places.review(now, 2.0 * self.limit.long().max(LONG));
        // With a key, all room to spare would go to the caller that floods, and delay the others.
        let Sign { is_time_shared, is_keyed, cause, .. } = self.sign;
        if !is_time_shared && !is_keyed && !self.cpu_bound && cause != Cause::Outage {
            self.limit.keep_above(self.width.least(), is_overloaded);
        }
        if !self.limit.review(now, self.places.taken(), self.last_answered, self.aim()) {
            return Some(Leave(self.limit.unproven_cause().or(Some(Cause::Growth))));
        }
        // With no line to go by, a limit that only gained from being raised has shown no queue.
        let was_needless = self.sign.is_time_shared && self.limit.has_only_gained();
        (now.since(self.last_wait) > UNUSED).then_some(Leave(was_needless.then_some(Cause::Growth)))
    }

    /// While requests wait here for as long as they can, a shorter queue in the server gains them nothing.
    fn aim(&self) -> Aim {
        let Sign { is_time_shared, is_keyed, patience, .. } = self.sign;
        let must_be_quick =
            self.losses.is_shedding() || is_keyed || is_time_shared || self.cpu_bound;
        Aim {
            is_tight: must_be_quick && self.losses.is_overloaded() || self.cpu_bound,
            harmless: if must_be_quick { 0.0 } else { patience / 2.0 },
        }
    }

    /// The request that gets the next place. Callers need not send their deadline, so one that has
    /// waited almost as long as those that gave up is served last.
    pub(crate) fn next(&self, now: Time) -> Option<u64> {
        let patience = self.losses.patience(now).unwrap_or(self.sign.patience as u64);
        self.queue.next(|has_many_waiting| {
            if !has_many_waiting {
                return now.minus(patience).plus(self.limit.latency() as u64);
            }
            // A wider margin wastes less work, and passes over more requests that were in time. That costs
            // little once many are lost anyway. With time sharing, a long request is slowed the most.
            let share = if self.sign.is_time_shared { 1.0 } else { self.losses.share() };
            let most = patience as f64 * (SLOW * share * share).max(LEAST_MARGIN);
            let needs = self.limit.needs(most);
            let wait = patience.saturating_sub(needs as u64);
            now.minus(if self.losses.is_shedding() { wait.min(SHORT_WAIT) } else { wait })
        })
    }

    /// When a waiting request is refused, and why.
    pub(crate) fn refusal(&self, id: u64, max_wait: u64) -> Option<(Time, ShedReason)> {
        let waiter @ &Waiter { rank, arrived, .. } = self.queue.get(id)?;
        let is_cut_short = self.queue.came_while_shedding(id)
            && rank.priority < Priority::Critical
            && self.queue.is_over_share(rank.caller);
        let few_answers = self.limit.latency() * f64::from(FEW) / self.limit.value() as f64;
        let wait = if is_cut_short { SHORT_WAIT.max(few_answers as u64) } else { u64::MAX };
        let until =
            arrived.plus(if self.is_outranked(rank.priority) { 0 } else { wait.min(max_wait) });
        let last_start = last_start(waiter, self.limit.latency());
        let reason =
            if last_start <= until { ShedReason::Deadline } else { ShedReason::Overloaded };
        Some((last_start.min(until), reason))
    }

    /// Removes the waiting requests that are too late for a server which is as slow as it has turned out to be.
    /// If it is nearly full, starting them would make the next ones late too.
    pub(crate) fn take_late(&mut self, now: Time) -> Vec<(u64, Waiter)> {
        self.queue.take(|waiter| now >= last_start(waiter, self.limit.recent()))
    }

    /// Counts a request that was lost at this `age`, unless others are far more patient. It
    /// `waited` with this priority if it never got a place.
    pub(crate) fn lose(&mut self, now: Time, waited: Option<Priority>, age: u64) {
        if self.losses.is_shedding() || age >= most_of(self.longest_wait(now)) {
            self.losses.lose(now, age);
            self.last_loss = self.last_loss.max(waited.map(|priority| (priority, now)));
        }
    }

    pub(crate) fn longest_wait(&self, now: Time) -> u64 {
        self.queue.oldest().map_or(0, |oldest| now.since(oldest))
    }
}
