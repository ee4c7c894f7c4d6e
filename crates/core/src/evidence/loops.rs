use std::sync::Arc;
use std::time::Duration;

use super::{MILLISECOND, Peak, SECOND, Totals};
use crate::Rejection;
use crate::control::{AttemptStart, Turn};
use crate::time::Time;

/// Refusals that come this many times faster than calls ever did are causing those calls.
const TIMES_FASTER: f64 = 4.0;
/// So are refusals that come this many times faster than the calls could fail if they were sent. That
/// finds a loop which does other work between its calls, when the dependency hangs.
const TIMES_FASTER_THAN_FAILURES: f64 = 2.0;
/// Refusals that chance can explain, beyond the calls that were in flight.
const MARGIN: f64 = 16.0;
/// The rate of calls is measured over this long.
const STRETCH: u64 = 250 * MILLISECOND;
/// How long a peak in the traffic takes to count half as much.
const HALF_LIFE: u64 = 120 * SECOND;
/// This long without a refusal ends an episode, and the loop must then be found again. It is also the
/// longest that a call with no deadline waits.
const EPISODE_GAP: u64 = 30 * SECOND;
/// A call that waits asks again this often.
const ASK_EVERY: u64 = 20 * MILLISECOND;

/// Decides which of the calls that a control cannot admit may wait: those of a loop.
///
/// A worker in a loop takes its next job as soon as the last one ends, so instant refusals would
/// drain its whole input. Callers that arrive independently do not speed up when they are refused,
/// and are better off with their refusal at once.
#[derive(Debug, Default)]
pub struct WaitingRoom {
    /// Calls in a nanosecond. A `Pace` would fade while only probes are sent.
    rate: Peak,
    /// When the stretch began over which the rate is being measured, and the count of calls then.
    stretch: Option<(Time, u64)>,
    in_flight: Peak,
    /// How long a call that is refused would have taken to fail, or zero if that is not known.
    failure_takes: u64,
    /// When a call on a route that is not held back last succeeded.
    other_route_succeeded: u64,
    /// The recent refusals that the rate of calls does not explain.
    unexplained: f64,
    last_refusal: u64,
    /// How many calls may wait. It is zero until a loop is found.
    places: usize,
    /// Each [`Waiter`] holds a clone, so that one which is dropped frees its place.
    occupied: Arc<()>,
}

/// A call's place in a [`WaitingRoom`]. It is boxed, because every permit has room for one.
#[derive(Debug)]
pub struct Waiter(Box<Wait>);

#[derive(Debug)]
struct Wait {
    since: Time,
    asks_at: Time,
    gives_up_at: Time,
    _place: Arc<()>,
}

impl Waiter {
    /// The rest of its present wait, if there is any. A call that is polled often gets no more chances
    /// than the others.
    pub fn rest(&self, now: Time) -> Option<Turn> {
        (now < self.0.asks_at).then(|| Turn::After(Duration::from_nanos(self.0.asks_at.since(now))))
    }
}

impl WaitingRoom {
    /// Takes in the control's traffic so far.
    pub fn note_traffic(&mut self, totals: Totals, now: Time) {
        let (began, before) = *self.stretch.get_or_insert((now, 0));
        let (calls, length) = (totals.admitted.saturating_sub(before), now.since(began));
        // The calls that are refused are missing from the traffic, so it must not fade meanwhile.
        let is_refusing = now.since(Time(self.last_refusal)) < EPISODE_GAP;
        let half_life = if is_refusing { u64::MAX } else { HALF_LIFE };
        self.rate.note(calls as f64 / length.max(STRETCH) as f64, half_life, now);
        if length >= STRETCH {
            self.stretch = Some((now, totals.admitted));
        }
        self.in_flight.note(totals.in_flight as f64, half_life, now);
    }

    /// Notes how many nanoseconds the calls that are now refused were taking to fail.
    pub fn note_failures_take(&mut self, time: u64) {
        self.failure_takes = time;
    }

    /// Notes a success on a route that is not held back. A loop may have more such jobs to get on with,
    /// so the calls that are waiting do so for no longer than they would have taken to fail.
    pub fn note_success_on_other_route(&mut self, now: Time) {
        self.other_route_succeeded = now.0;
    }

    /// The turn of an attempt that cannot be admitted now. `waiter` is its place, if it has one.
    pub fn turn(
        &mut self,
        waiter: &mut Option<Waiter>,
        attempt: &AttemptStart,
        rejection: Rejection,
    ) -> Turn {
        // A patient call has a place in its own line, and its refusals cause no further calls.
        if waiter.is_none() && !attempt.is_patient() && self.may_wait(attempt) {
            let deadline = attempt.may_wait_until().max(attempt.ends_at());
            // It gives up a little early, so that its caller learns why it was not sent.
            let most = deadline.since(attempt.now()) / 10 * 9;
            let patience = if deadline == Time::NEVER { EPISODE_GAP } else { most };
            let gives_up_at = attempt.now().plus(patience);
            let (since, _place) = (attempt.now(), self.occupied.clone());
            *waiter =
                Some(Waiter(Box::new(Wait { since, asks_at: gives_up_at, gives_up_at, _place })));
        }
        let Some(waiter) = waiter else { return Turn::Never(rejection) };
        self.last_refusal = attempt.now().0;
        let Wait { since, asks_at, gives_up_at, .. } = &mut *waiter.0;
        if self.other_route_succeeded > since.0 {
            *gives_up_at = since.plus(self.failure_takes).min(*gives_up_at);
        }
        *asks_at = attempt.now().plus(ASK_EVERY).min(*gives_up_at);
        waiter.rest(attempt.now()).unwrap_or(Turn::Never(rejection))
    }

    fn may_wait(&mut self, attempt: &AttemptStart) -> bool {
        let now = attempt.now();
        let pause = now.since(Time(std::mem::replace(&mut self.last_refusal, now.0)));
        if pause >= EPISODE_GAP {
            self.places = 0;
        }
        let could_fail = self.in_flight.get() / self.failure_takes.max(1) as f64;
        let usual = (TIMES_FASTER * self.rate.get()).min(TIMES_FASTER_THAN_FAILURES * could_fail);
        let explained = usual * pause as f64;
        self.unexplained = (self.unexplained - explained).max(0.0);
        // A loop has about as many workers as it had calls in flight, and independent calls come in
        // bursts of at most that many. The margins are for chance, and for workers between two calls.
        let callers = self.in_flight.get() + MARGIN;
        let waiting = Arc::strong_count(&self.occupied) - 1;
        // A call that another control has made wait goes on waiting. It may be a loop's, which need
        // not lose as many jobs again.
        if attempt.has_waited() && (waiting as f64) < callers {
            return true;
        }
        self.unexplained += 1.0;
        if self.unexplained > if waiting > 0 { MARGIN } else { callers } {
            self.places = self.places.max((callers * 1.25) as usize);
        }
        // Independent callers can take the last places. One worker that is left out would drain the input.
        if waiting >= self.places
            && self.unexplained > callers
            && (self.places as f64) < 2.0 * callers
        {
            (self.places, self.unexplained) = (self.places + 1, 0.0);
        }
        waiting < self.places
    }
}
