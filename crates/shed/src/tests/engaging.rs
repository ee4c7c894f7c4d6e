//! When the machine sets a limit, which routes that covers, and what follows a needless one.

use std::collections::VecDeque;

use stormbreak_core::Priority;

use super::at;
use crate::SECOND;
use crate::detector::Ending;
use crate::machine::{Arrival, Decision, Machine, Ticket};
use crate::queue::Rank;
use crate::route_key::RouteKey;

/// A machine whose requests have a second each, and end in the order in which they started.
struct Rig {
    machine: Machine,
    running: VecDeque<Ticket>,
    now: u64,
    first_poll: u64,
}

impl Rig {
    /// Has learned that each of `paths` takes 10 ms.
    fn calm(paths: &[&str]) -> Self {
        let machine = Machine::new(1000, 10 * SECOND);
        let mut rig = Self { machine, running: VecDeque::new(), now: 0, first_poll: 0 };
        rig.stay_calm(paths);
        rig
    }

    fn stay_calm(&mut self, paths: &[&str]) {
        for path in paths.iter().cycle().take(100 * paths.len()) {
            self.arrive(path);
            self.finish(10, Ending::Success);
        }
    }

    fn arrive(&mut self, path: &str) -> Decision {
        let rank = Rank { priority: Priority::Normal, is_retry: false, cohort: 0 };
        let (route, deadline) = (RouteKey::new("GET", path), at(self.now + 1000));
        let decision = self.machine.arrive(at(self.now), Arrival { route, rank, deadline });
        if let Decision::Run(ticket) = decision {
            self.running.push_back(ticket);
        }
        decision
    }

    fn finish(&mut self, after: u64, ending: Ending) {
        self.now += after;
        let ticket = self.running.pop_front().unwrap();
        self.machine.finish(at(self.now), ticket, ending, self.first_poll);
    }

    fn limit(&self) -> Option<usize> {
        self.machine.snapshot().limit
    }

    /// Offers twice what one worker serves, until there is a limit. Returns the requests in flight.
    fn overload(&mut self) -> usize {
        for _ in 0..500 {
            (0..2).for_each(|_| _ = self.arrive("/"));
            if self.limit().is_some() {
                return self.running.len();
            }
            self.finish(10, Ending::Success);
        }
        panic!("no limit was set")
    }

    /// Ends the trial's requests as a server with no queue would, and returns when the limit has gone.
    fn fail_trial(&mut self) {
        while self.running.len() > self.limit().unwrap() {
            self.finish(10, Ending::Success);
        }
        self.now += 3000;
        self.machine.advance(at(self.now));
        assert_eq!(self.limit(), None);
        while !self.running.is_empty() {
            self.finish(0, Ending::Neutral);
        }
    }

    /// A request that arrives with no time left is shed if there is a limit.
    fn shed_one(&mut self) {
        let rank = Rank { priority: Priority::Normal, is_retry: false, cohort: 0 };
        self.now += 1;
        let late = Arrival { route: RouteKey::new("GET", "/"), rank, deadline: at(self.now) };
        assert!(matches!(self.machine.arrive(at(self.now), late), Decision::Shed(_)));
    }

    /// Makes the waiting requests leave.
    fn empty_queue(&mut self) {
        (0..100).for_each(|id| self.machine.leave(at(self.now), id));
    }
}

#[test]
fn a_queue_gets_a_trial_when_it_takes_four_fifths_of_the_requests_time() {
    let mut rig = Rig::calm(&["/"]);
    let in_flight = rig.overload();
    // A window's 16 successes span 15 gaps, so about 86 seem to be served in 800 ms. 96 - √96 is more.
    assert_eq!(in_flight, 96);
    assert_eq!(rig.limit(), Some(in_flight.div_ceil(3)));
}

#[test]
fn a_queue_for_the_cpu_gets_a_trial_as_soon_as_it_is_seen() {
    let mut rig = Rig { first_poll: SECOND, ..Rig::calm(&["/"]) };
    rig.stay_calm(&["/"]);
    assert!(rig.overload() < 40);
}

#[test]
fn after_a_trial_that_shed_requests_in_vain_the_next_needs_a_longer_queue_for_a_minute() {
    for (sheds, pause, longer) in [(true, 58_000, true), (true, 60_000, false), (false, 0, false)] {
        let mut rig = Rig::calm(&["/"]);
        let first = rig.overload() as f64;
        rig.empty_queue();
        if sheds {
            rig.shed_one();
        }
        rig.fail_trial();
        rig.now += pause.min(50_000);
        (0..if pause > 0 { 6 } else { 2 }).for_each(|_| rig.stay_calm(&["/"]));
        rig.now += pause.saturating_sub(56_000);
        let ratio = rig.overload() as f64 / first;
        assert!((ratio - if longer { 1.5 } else { 1.0 }).abs() < 0.1, "{ratio} after {pause}");
    }
}

#[test]
fn failures_set_a_limit_at_once_and_timeouts_set_an_eighth_of_it() {
    let limits = [Ending::Failure, Ending::Timeout].map(|ending| {
        let mut rig = Rig::calm(&["/"]);
        (0..40).for_each(|_| _ = rig.arrive("/"));
        // With 40 in flight all along, latency rises to 400 ms and stays there.
        for ending in [Ending::Success, ending].into_iter().cycle().take(500) {
            rig.finish(10, ending);
            if let Some(limit) = rig.limit() {
                return limit;
            }
            rig.arrive("/");
        }
        panic!("no limit was set")
    });
    // The successes are half of the 40. The timeouts are noticed at a latency of about 300 ms.
    assert_eq!(limits, [21, 4]);
}

#[test]
fn a_route_that_joins_the_limit_later_brings_its_requests_in_flight_with_it() {
    let mut rig = Rig::calm(&["/", "/other"]);
    rig.overload();
    rig.empty_queue();
    while !rig.running.is_empty() {
        rig.finish(10, Ending::Neutral);
    }
    let limit = rig.limit().unwrap();
    // The other route's own queue grows until it comes under the limit too.
    while (0..2).all(|_| matches!(rig.arrive("/other"), Decision::Run(_))) {
        rig.finish(1, Ending::Success);
        assert_eq!(rig.limit(), Some(limit));
    }
    assert!(rig.running.len() >= limit);
    assert!(matches!(rig.arrive("/"), Decision::Wait { .. }));
}
