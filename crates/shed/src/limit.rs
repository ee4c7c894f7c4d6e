//! Finds the number of requests that the server can work on at once.
//!
//! A [trial](crate::trial) first shows that there is such a number, unless requests are already failing.
//! Above that number, latency is proportional to the limit and throughput is constant. Below it,
//! latency is constant. So the limit is halved until latency stops falling, which gives the latency
//! with no queue. That latency times the best throughput is the server's capacity, by Little's law.
//! The latency with no queue is only ever measured this way, so it cannot drift upward under load.

use stormbreak_core::internal::Time;

use crate::SECOND;
use crate::detector::Congestion;
use crate::measurement::{Measurement, Reading, Sample};
use crate::trial::{Ended, Finding, Trial};

/// Halving the limit helped if latency fell below this share of what it was.
const HELPED: f64 = 0.8;
/// Latencies that are spread this widely are no longer evened out by a queue. Readings are then
/// noisy, so a search goes on only while throughput stays above [`KEPT_SHARE`] of the best.
const WIDE_SPREAD: f64 = 0.5;
const KEPT_SHARE: f64 = 0.8;
/// A search also ends when latency is within this factor of the routes' baselines. That spares it the
/// last halving, which would leave half the server idle.
const NEAR_BASELINE: f64 = 2.0;
/// A queue evens latencies out. So a search also ends when their spread, having been below the first of
/// these, is above the second.
const EVEN_SPREAD: f64 = 0.45;
const UNEVEN_SPREAD: f64 = 0.65;
/// The limit is this multiple of the capacity, plus an allowance for measurement error.
const HEADROOM: f64 = 1.2;
const MAX_HEADROOM: f64 = 2.0;
/// The relative standard error at which a measurement ends.
const PRECISE: f64 = 0.08;
/// The same while the limit is doubling, when speed matters more.
const ROUGH: f64 = 0.2;
/// The weight of a new reading in the average of throughput.
const SMOOTHING: f64 = 0.3;
/// If throughput falls below this share of its value at the last search, the search is repeated.
const THROUGHPUT_FELL: f64 = 0.65;
/// A search lowers throughput, so the next one waits this many times as long as its last step took.
const SEARCH_SPACING: u64 = 30;
/// The limit is cut when it has as many excess timeouts as places, within these bounds.
const FEW_TIMEOUTS: usize = 4;
const MANY_TIMEOUTS: usize = 32;
/// A cut after timeouts helped if requests now take less than this share of the time that those had.
const RELIEVED: f64 = 0.6;
/// A first halving that seems not to help is repeated once if it has taken less than this. Lifting
/// the limit by mistake costs far more than a short second try.
const SHORT_TRY: u64 = 2 * SECOND;
/// In an outage, probes are this far apart, or twice the usual latency if that is longer.
const PROBE_INTERVAL: u64 = SECOND / 10;

#[derive(Debug)]
pub(crate) struct Limit {
    value: usize,
    changed: Time,
    phase: Phase,
    measurement: Measurement,
    /// The limit divided by the slowness that it gives: throughput, adjusted for the mix of routes.
    work_rate: f64,
    /// Successes in a nanosecond.
    throughput: f64,
    /// When a lower limit was first seen to help.
    proven_at: Option<Time>,
    /// Whether a search has run to its end.
    has_settled: bool,
    knows_baseline: bool,
    /// The current search has seen latencies that a queue had evened out.
    was_even: bool,
    /// The queue had been growing for too long to be a burst.
    is_lasting: bool,
    /// A first halving that does not help is repeated before this time.
    second_try_until: Option<Time>,
    /// While every request times out as in an outage: when the next one may exceed the limit.
    next_probe: Option<Time>,
    probe_interval: u64,
    /// Whether the layer is shedding. Until it is, throughput matters more than an exact limit.
    pub(crate) shedding: bool,
}

#[derive(Debug)]
enum Phase {
    Trial(Trial),
    /// The trial has shown a queue. A search costs throughput, so it waits while this may be a burst.
    Absorbing,
    /// The trial's limit has been halved.
    AfterTrial,
    /// Measuring latency at the starting limit, to have something to compare with.
    Starting {
        /// If timeouts led here, how long those requests had run. Otherwise zero.
        timed_out_after: f64,
    },
    /// The limit has just been halved, and helped if slowness is well below `compare_with`.
    Searching {
        compare_with: f64,
    },
    Steady(Steady),
}

#[derive(Clone, Copy, Debug)]
struct Steady {
    /// The slowness with no queue.
    unloaded: f64,
    headroom: f64,
    /// `work_rate` at the end of the last search.
    searched_rate: f64,
    next_search: Time,
    /// The previous reading showed no queue behind the layer.
    had_room: bool,
}

/// Whether a limit is still of use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Keep,
    /// Lowering it did not stop requests from failing or lower latency, so load is not the cause.
    DoesNotHelp,
    /// There is no queue, or the outage or overload that it was set for has ended.
    NotNeeded,
}

impl Limit {
    /// A limit for `in_flight` requests that seem to be queueing, but have not begun to fail.
    pub(crate) fn on_trial(now: Time, in_flight: usize, congestion: Congestion) -> Self {
        let trial = Trial::new(now, in_flight, congestion);
        let limit = Self::after_failures(now, trial.limit(), congestion);
        let throughput = congestion.concurrency / congestion.latency;
        Self { phase: Phase::Trial(trial), throughput, ..limit }
    }

    /// A limit of `value` for a server on which many requests are already failing.
    pub(crate) fn after_failures(now: Time, value: usize, congestion: Congestion) -> Self {
        let timed_out_after = if congestion.many_timed_out { congestion.latency } else { 0.0 };
        Self {
            value,
            changed: now,
            phase: Phase::Starting { timed_out_after },
            measurement: Measurement::new(now, value, PRECISE, 0.0),
            work_rate: 0.0,
            throughput: value as f64 / congestion.latency,
            proven_at: None,
            has_settled: false,
            was_even: false,
            knows_baseline: congestion.knows_baseline,
            is_lasting: congestion.is_lasting,
            second_try_until: Some(now.plus(SHORT_TRY)),
            next_probe: congestion.stalled.then_some(now),
            probe_interval: PROBE_INTERVAL.max((2.0 * congestion.last_success_latency) as u64),
            shedding: false,
        }
    }

    pub(crate) fn value(&self) -> usize {
        self.value
    }

    /// The server's capacity, in successes a nanosecond.
    pub(crate) fn throughput(&self) -> f64 {
        self.throughput
    }

    pub(crate) fn is_proven(&self) -> bool {
        self.proven_at.is_some()
    }

    pub(crate) fn is_on_trial(&self) -> bool {
        matches!(self.phase, Phase::Trial(_))
    }

    /// Whether the limit had been seen to help, and so had shortened the queue, when a request `started`.
    pub(crate) fn was_proven_at(&self, started: Time) -> bool {
        self.proven_at.is_some_and(|proven| started >= proven)
    }

    pub(crate) fn has_settled(&self) -> bool {
        self.has_settled
    }

    /// When a running trial fails, unless more requests end before then.
    pub(crate) fn trial_fails_at(&self) -> Time {
        if let Phase::Trial(trial) = &self.phase { trial.fails_at() } else { Time::NEVER }
    }

    /// The mean latency under the limit.
    pub(crate) fn latency(&self) -> f64 {
        self.value as f64 / self.throughput
    }

    /// More routes have come under the limit. Their load may have spoiled the measurements so far.
    pub(crate) fn routes_added(&mut self, now: Time) {
        if let Some(until) = &mut self.second_try_until {
            *until = now.plus(SHORT_TRY);
        }
    }

    /// In an outage, hung requests hold every place. An occasional extra one notices the recovery.
    pub(crate) fn take_probe(&mut self, now: Time) -> bool {
        let due = self.next_probe.as_mut().filter(|next| now >= **next);
        due.map(|next| *next = now.plus(self.probe_interval)).is_some()
    }

    /// Tells a running trial of a request that ended. The same request goes to
    /// [`observe`](Self::observe) too, unless it ran out of time because it had waited.
    pub(crate) fn observe_trial(&mut self, now: Time, ended: Ended) -> Verdict {
        let Phase::Trial(trial) = &mut self.phase else { return Verdict::Keep };
        match trial.observe(now, ended) {
            Some(Finding::NoQueue) => return Verdict::NotNeeded,
            Some(Finding::Queue { throughput }) => {
                (self.phase, self.throughput) = (Phase::Absorbing, throughput);
                self.proven_at = Some(now);
                self.set(now, self.value, PRECISE, 0.0);
            }
            None => {}
        }
        Verdict::Keep
    }

    /// Adds one finished request. `slow` says whether it took much longer than its route's baseline.
    pub(crate) fn observe(&mut self, now: Time, sample: Sample, slow: bool) -> Verdict {
        if self.next_probe.is_some() && sample.usual.is_some() && !slow {
            return Verdict::NotNeeded;
        }
        if (self.shedding || self.is_lasting) && matches!(self.phase, Phase::Absorbing) {
            self.phase = Phase::AfterTrial;
            self.set(now, (self.value / 2).max(1), PRECISE, 0.0);
        }
        let Some(reading) = self.measurement.add(now, sample) else {
            if self.measurement.excess_timeouts() >= self.value.clamp(FEW_TIMEOUTS, MANY_TIMEOUTS) {
                // The server may still be working on requests that timed out. Sending it less is
                // the only way to let that backlog drain.
                self.phase = Phase::Starting { timed_out_after: sample.latency };
                self.set(now, (self.value / 4).max(1), PRECISE, 0.0);
            }
            return Verdict::Keep;
        };
        self.next_probe = None;
        match self.phase {
            Phase::Trial(_) => {}
            Phase::Absorbing => {
                if reading.backlog {
                    self.update_rates(reading, SMOOTHING);
                }
                self.set(now, self.value, PRECISE, reading.spread);
            }
            Phase::AfterTrial => {
                self.work_rate = self.throughput * reading.latency / reading.slowness;
                return self.search(now, reading, 2.0 * self.value as f64 / self.work_rate);
            }
            Phase::Starting { timed_out_after } => {
                self.prove_if(now, reading.latency < RELIEVED * timed_out_after);
                self.update_rates(reading, 1.0);
                self.halve(now, reading, reading.slowness);
            }
            Phase::Searching { compare_with } => return self.search(now, reading, compare_with),
            Phase::Steady(steady) => self.follow(now, reading, steady),
        }
        Verdict::Keep
    }

    fn search(&mut self, now: Time, reading: Reading, compare_with: f64) -> Verdict {
        if !reading.backlog {
            // Demand did not fill the limit, so this reading says nothing about it.
            self.set(now, self.value, PRECISE, reading.spread);
            let is_over = reading.slowness <= NEAR_BASELINE;
            return if is_over { Verdict::NotNeeded } else { Verdict::Keep };
        }
        let helped = reading.slowness < HELPED * compare_with;
        self.prove_if(now, helped);
        if !self.is_proven() {
            if self.second_try_until.take().is_none_or(|until| now >= until) {
                return Verdict::DoesNotHelp;
            }
            self.phase = Phase::Starting { timed_out_after: 0.0 };
            self.set(now, self.value, PRECISE, reading.spread);
            return Verdict::Keep;
        }
        let work_rate = self.value as f64 / reading.slowness;
        if work_rate > self.work_rate {
            self.update_rates(reading, 1.0);
        }
        let kept = reading.spread < WIDE_SPREAD || work_rate >= KEPT_SHARE * self.work_rate;
        let has_queue = helped && kept && self.value > 1;
        self.was_even |= reading.spread < EVEN_SPREAD;
        let is_short = self.knows_baseline && reading.slowness <= NEAR_BASELINE
            || self.was_even && reading.spread > UNEVEN_SPREAD;
        if has_queue && !is_short {
            self.halve(now, reading, reading.slowness);
            return Verdict::Keep;
        }
        let headroom = (HEADROOM + 3.0 * reading.error).min(MAX_HEADROOM);
        // A search that stops early has not seen the slowness with no queue, and keeps its limit.
        let estimate = (reading.slowness / headroom).max(reading.slowness.min(1.0));
        let spacing = now.since(self.changed).saturating_mul(SEARCH_SPACING);
        let steady = Steady {
            unloaded: if has_queue { estimate } else { reading.slowness },
            headroom,
            searched_rate: self.work_rate,
            next_search: now.plus(spacing.min(60 * SECOND)),
            had_room: false,
        };
        self.hold(now, reading, steady);
        Verdict::Keep
    }

    /// Follows changes of capacity between searches.
    fn follow(&mut self, now: Time, reading: Reading, steady: Steady) {
        if !reading.backlog {
            // Throughput was set by demand, so it says nothing about capacity.
            return self.set(now, self.value, PRECISE, reading.spread);
        }
        let has_room = reading.slowness < steady.unloaded * (1.0 + (steady.headroom - 1.0) / 3.0);
        self.update_rates(reading, if has_room { 1.0 } else { SMOOTHING });
        if has_room && steady.had_room {
            self.set(now, self.value.saturating_mul(2), ROUGH, reading.spread);
        } else if self.work_rate < THROUGHPUT_FELL * steady.searched_rate {
            self.update_rates(reading, 1.0);
            self.halve(now, reading, reading.slowness);
        } else if now >= steady.next_search && !has_room && self.shedding {
            self.halve(now, reading, steady.unloaded);
        } else {
            self.hold(now, reading, Steady { had_room: has_room, ..steady });
        }
    }

    fn prove_if(&mut self, now: Time, helped: bool) {
        self.proven_at = self.proven_at.or(helped.then_some(now));
    }

    fn update_rates(&mut self, reading: Reading, weight: f64) {
        let limit = self.value as f64;
        self.work_rate += weight * (limit / reading.slowness - self.work_rate);
        self.throughput += weight * (limit / reading.latency - self.throughput);
    }

    fn halve(&mut self, now: Time, reading: Reading, compare_with: f64) {
        self.phase = Phase::Searching { compare_with };
        self.set(now, (self.value / 2).max(1), PRECISE, reading.spread);
    }

    fn hold(&mut self, now: Time, reading: Reading, steady: Steady) {
        (self.phase, self.has_settled, self.was_even) = (Phase::Steady(steady), true, false);
        let capacity = self.work_rate * steady.unloaded;
        // The extra place keeps a server with a single worker busy between requests.
        let value = (steady.headroom * capacity + 1.0).round() as usize;
        self.set(now, value, PRECISE, reading.spread);
    }

    fn set(&mut self, now: Time, value: usize, precision: f64, spread: f64) {
        (self.value, self.changed) = (value, now);
        self.measurement = Measurement::new(now, value, precision, spread);
    }
}
