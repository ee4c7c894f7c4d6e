use std::collections::VecDeque;

use stormbreak_core::Priority::{self, Critical, Low, Normal};
use stormbreak_core::internal::Time;

use super::at;
use crate::detector::Ending;
use crate::machine::{Arrival, Decision, Machine, Ticket};
use crate::queue::Rank;
use crate::route_key::RouteKey;
use crate::{SECOND, ShedEvent, ShedReason};

fn arrival(priority: Priority, is_retry: bool, cohort: u8) -> Arrival {
    let rank = Rank { priority, is_retry, cohort };
    Arrival { route: RouteKey::new("GET", "/"), rank, deadline: Time::NEVER }
}

fn normal() -> Arrival {
    arrival(Normal, false, 0)
}

/// A machine in front of one worker, which takes `work` milliseconds for each request.
struct Rig {
    machine: Machine,
    running: VecDeque<Ticket>,
    waiting: Vec<u64>,
    now: u64,
}

impl Rig {
    /// Overloads the worker until the limit has settled at 2. On return the limit is full, the queue
    /// is empty, and nothing has been shed.
    fn limited(work: u64) -> Self {
        let machine = Machine::new(1000, 60 * SECOND);
        let mut rig = Self { machine, running: VecDeque::new(), waiting: Vec::new(), now: 0 };
        for _ in 0..20 {
            rig.arrive(normal());
            rig.now += work;
            rig.finish(Ending::Success);
        }
        // Every other request fails, so the search starts at once, with nothing shed.
        let mut endings = [Ending::Success, Ending::Failure].into_iter().cycle();
        while rig.machine.snapshot().limit.is_none() {
            (0..2).for_each(|_| _ = rig.arrive(normal()));
            rig.now += work;
            rig.finish(endings.next().unwrap());
        }
        let mut searched = false;
        while !searched || rig.machine.snapshot().limit != Some(2) {
            assert!(rig.machine.snapshot().limit.is_some(), "the limit was lifted");
            searched |= rig.machine.snapshot().limit == Some(1);
            for _ in rig.waiting.len()..2 {
                rig.arrive(normal());
            }
            rig.now += work;
            rig.finish(Ending::Success);
        }
        while rig.running.len() < 2 {
            rig.arrive(normal());
        }
        for id in std::mem::take(&mut rig.waiting) {
            rig.machine.leave(at(rig.now), id);
        }
        assert_eq!((rig.machine.snapshot().shed, rig.is_shedding()), (0, false));
        rig
    }

    /// The same, once it has begun to shed because five callers gave up.
    fn shedding(work: u64) -> Self {
        let mut rig = Self::limited(work);
        rig.abandon(5, 151.max(8 * work + 1));
        let id = rig.wait(normal());
        rig.machine.leave(at(rig.now), id);
        rig.waiting.clear();
        assert!(rig.is_shedding());
        rig
    }

    fn is_shedding(&self) -> bool {
        self.machine.snapshot().shedding
    }

    fn arrive(&mut self, arrival: Arrival) -> Decision {
        let decision = self.machine.arrive(at(self.now), arrival);
        match decision {
            Decision::Run(ticket) => self.running.push_back(ticket),
            Decision::Wait { id, .. } => self.waiting.push(id),
            Decision::Shed(_) => {}
        }
        decision
    }

    fn wait(&mut self, arrival: Arrival) -> u64 {
        let Decision::Wait { id, .. } = self.arrive(arrival) else { panic!("it did not wait") };
        id
    }

    /// `count` callers wait for `millis` and then leave.
    fn abandon(&mut self, count: usize, millis: u64) {
        let ids: Vec<_> = (0..count).map(|_| self.wait(normal())).collect();
        self.now += millis;
        ids.into_iter().for_each(|id| self.machine.leave(at(self.now), id));
        self.waiting.clear();
    }

    /// Ends the oldest handler, and returns the waiting requests that start as a result.
    fn finish(&mut self, ending: Ending) -> Vec<u64> {
        self.machine.finish(at(self.now), self.running.pop_front().unwrap(), ending, 0);
        let mut started = Vec::new();
        for id in std::mem::take(&mut self.waiting) {
            match self.machine.poll(at(self.now), id, None) {
                Decision::Run(ticket) => {
                    self.running.push_back(ticket);
                    started.push(id);
                }
                Decision::Wait { .. } => self.waiting.push(id),
                Decision::Shed(_) => {}
            }
        }
        started
    }

    /// The indexes of `arrivals`, in the order in which they are served.
    fn order_of_service(&mut self, arrivals: &[Arrival]) -> Vec<u64> {
        let ids: Vec<_> = arrivals.iter().map(|&arrival| self.wait(arrival)).collect();
        ids.iter().flat_map(|_| self.finish(Ending::Neutral)).map(|id| id - ids[0]).collect()
    }

    fn longest_wait(&mut self, arrival: Arrival) -> u64 {
        let Decision::Wait { until, .. } = self.arrive(arrival) else { panic!("it did not wait") };
        (until.since(at(self.now)) as f64 / 1e6).round() as u64
    }
}

#[test]
fn the_queue_is_served_by_priority_then_first_attempts_and_by_cohort_only_while_shedding() {
    let arrivals = [
        arrival(Low, false, 0),
        arrival(Normal, true, 0),
        arrival(Normal, false, 9),
        arrival(Normal, false, 3),
        arrival(Normal, false, 3),
        arrival(Critical, true, 127),
    ];
    assert_eq!(Rig::limited(10).order_of_service(&arrivals), [5, 2, 3, 4, 1, 0]);
    assert_eq!(Rig::shedding(10).order_of_service(&arrivals), [5, 4, 3, 2, 1, 0]);
}

#[test]
fn while_shedding_the_queue_holds_150_milliseconds_of_work_but_at_least_eight_requests() {
    for (work, room, wait) in [(7, 21, 150), (50, 8, 400)] {
        let mut rig = Rig::shedding(work);
        assert_eq!(rig.longest_wait(arrival(Critical, false, 0)), 10_000 - 151.max(8 * work + 1));
        for _ in 1..room {
            assert_eq!(rig.longest_wait(normal()), wait);
        }
        assert_eq!(rig.arrive(arrival(Normal, false, 1)), Decision::Shed(ShedReason::Overloaded));
        assert_eq!(rig.machine.snapshot().queued, room);
    }
}

#[test]
fn a_request_waits_only_while_it_has_the_time_that_its_route_needs() {
    let mut rig = Rig::limited(10);
    let due_in = |rig: &Rig, millis| Arrival { deadline: at(rig.now + millis), ..normal() };
    assert_eq!(rig.arrive(due_in(&rig, 10)), Decision::Shed(ShedReason::Deadline));
    // The route's recent requests took between 10 and 20 ms.
    assert!((80..=90).contains(&rig.longest_wait(due_in(&rig, 100))));
    rig.now += 90;
    assert_eq!(rig.finish(Ending::Neutral), [0; 0]);
    assert_eq!(rig.machine.snapshot().shed, 2);
}

#[test]
fn shedding_starts_when_the_queue_would_take_far_more_than_the_callers_time() {
    let mut rig = Rig::limited(10);
    let hurried = Arrival { deadline: at(rig.now + 1005), ..normal() };
    // The average of the callers' patience must first forget the earlier ones, who had no deadline.
    for _ in 0..400 {
        let id = rig.wait(hurried);
        rig.machine.leave(at(rig.now), id);
    }
    for _ in 0..149 {
        rig.wait(hurried);
    }
    assert!(!rig.is_shedding());
    rig.arrive(hurried);
    assert_eq!((rig.is_shedding(), rig.machine.snapshot().queued), (true, 15));
}

#[test]
fn shedding_starts_when_five_callers_leave_after_a_long_wait() {
    for (count, waited, sheds) in [(5, 151, true), (4, 151, false), (50, 150, false)] {
        let mut rig = Rig::limited(10);
        rig.abandon(count, waited);
        rig.wait(normal());
        assert_eq!(rig.is_shedding(), sheds, "{count} after {waited}");
    }
}

#[test]
fn a_timeout_after_a_long_wait_counts_like_a_caller_that_left_and_a_success_offsets_it() {
    for (second_ending, sheds) in [(Ending::Neutral, true), (Ending::Success, false)] {
        let mut rig = Rig::limited(10);
        rig.abandon(4, 151);
        rig.wait(normal());
        rig.now += 151;
        for ending in [Ending::Neutral, second_ending, Ending::Timeout] {
            rig.finish(ending);
        }
        (0..3).for_each(|_| _ = rig.arrive(normal()));
        assert_eq!(rig.is_shedding(), sheds);
    }
}

#[test]
fn shedding_starts_when_the_queue_has_not_been_empty_for_three_times_the_longest_wait() {
    let mut rig = Rig::limited(10);
    rig.wait(normal());
    for _ in 0..36 {
        rig.now += 5000;
        rig.wait(normal());
        rig.finish(Ending::Neutral);
    }
    assert!(!rig.is_shedding());
    rig.now += 1;
    rig.arrive(normal());
    assert!(rig.is_shedding());
}

#[test]
fn shedding_stops_after_a_quiet_second_and_the_limit_goes_after_two() {
    let mut rig = Rig::shedding(10);
    rig.machine.effects.events.clear();
    let states = [999, 1000, 1999, 2000].map(|later| {
        rig.machine.advance(at(rig.now + later));
        (rig.is_shedding(), rig.machine.snapshot().limit)
    });
    assert_eq!(states, [(true, Some(2)), (false, Some(2)), (false, Some(2)), (false, None)]);
    assert_eq!(rig.machine.effects.events, [ShedEvent::SheddingStopped, ShedEvent::LimitLifted]);
}

#[test]
fn handlers_that_hang_for_good_hold_up_the_queue_for_only_ten_seconds() {
    let mut rig = Rig::limited(10);
    let id = rig.wait(normal());
    let runs = [9999, 10_000].map(|later| {
        rig.machine.advance(at(rig.now + later));
        matches!(rig.machine.poll(at(rig.now + later), id, None), Decision::Run(_))
    });
    assert_eq!(runs, [false, true]);
}

#[test]
fn a_place_given_to_a_request_that_was_dropped_passes_to_the_next() {
    let mut rig = Rig::limited(10);
    let [dropped, next] = [rig.wait(normal()), rig.wait(normal())];
    rig.machine.finish(at(rig.now), rig.running[0], Ending::Neutral, 0);
    rig.machine.leave(at(rig.now), dropped);
    assert!(matches!(rig.machine.poll(at(rig.now), next, None), Decision::Run(_)));
    assert_eq!(rig.machine.snapshot().in_flight, 2);
}

#[test]
fn another_route_runs_while_the_limit_is_full() {
    let health = Arrival { route: RouteKey::new("GET", "/health"), ..normal() };
    assert!(matches!(Rig::shedding(10).arrive(health), Decision::Run(_)));
}

#[test]
fn requests_that_have_waited_too_long_for_the_short_queue_go_as_soon_as_shedding_starts() {
    let mut rig = Rig::limited(10);
    let old = [(); 3].map(|()| rig.wait(normal()));
    rig.abandon(5, 151);
    rig.wait(normal());
    assert_eq!((rig.machine.snapshot().shed, rig.machine.snapshot().queued), (old.len() as u64, 1));
}

#[test]
fn slow_handlers_are_given_ten_times_their_latency_before_they_count_as_hung() {
    let mut rig = Rig::limited(600);
    rig.wait(normal());
    let limits = [11_999, 12_001].map(|later| {
        rig.machine.advance(at(rig.now + later));
        rig.machine.snapshot().limit
    });
    assert_eq!(limits, [Some(2), None]);
}

#[test]
fn a_waiting_request_notices_by_itself_that_every_handler_has_hung() {
    let mut rig = Rig::limited(10);
    let Decision::Wait { id, until } = rig.arrive(normal()) else { panic!("it did not wait") };
    assert_eq!(until, at(rig.now + 10_000));
    assert!(matches!(rig.machine.poll(until, id, None), Decision::Run(_)));
}
