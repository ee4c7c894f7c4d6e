use std::collections::VecDeque;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use stormbreak_core::internal::Time;
use stormbreak_core::{Priority, Route};

use super::{NORMAL, at};
use crate::control::Ticket;
use crate::machine::{Arrival, Decision, Machine};
use crate::message::Ending;
use crate::queue::Rank;
use crate::{MILLISECOND, SECOND, ShedEvent};

fn arrival(path: &str) -> Arrival<'_> {
    Arrival { route: Route::named(path), path, rank: NORMAL, deadline: Time::NEVER }
}

fn run(decision: Decision) -> Ticket {
    let Decision::Run(ticket) = decision else { panic!("{decision:?}") };
    ticket
}

fn wait(decision: Decision) -> u64 {
    let Decision::Wait { id, .. } = decision else { panic!("{decision:?}") };
    id
}

/// Offers one worker five times what it can do until there is a limit, and lets it work down to that.
fn full() -> (Machine, Time, VecDeque<Ticket>) {
    let (mut machine, mut now, mut running) = (Machine::new(100, u64::MAX), at(0), VecDeque::new());
    while machine.snapshot().limit.is_none_or(|limit| running.len() > limit) {
        if machine.snapshot().limit.is_none() {
            running.extend([(); 5].map(|()| run(machine.arrive(now, arrival("/work")))));
        }
        now = now.plus(10 * MILLISECOND);
        machine.finish(now, running.pop_front().unwrap(), Ending::Answered, Some(0));
        assert!(now < at(5000), "the queue was not noticed");
    }
    (machine, now, running)
}

#[test]
fn a_place_given_to_a_request_that_was_dropped_passes_to_the_next() {
    let (mut machine, now, mut running) = full();
    let ids = [(); 3].map(|()| wait(machine.arrive(now, arrival("/work"))));
    machine.leave(now, ids[0]);
    assert_eq!(machine.snapshot().queued, 2);
    machine.finish(now, running.pop_front().unwrap(), Ending::Answered, Some(0));
    machine.leave(now, ids[2]);
    run(machine.poll(now, ids[1], None));
    assert_eq!((machine.snapshot().in_flight, machine.snapshot().queued), (running.len() + 1, 0));
}

#[test]
fn another_route_runs_while_the_limit_is_full() {
    let (mut machine, now, _running) = full();
    wait(machine.arrive(now, arrival("/work")));
    run(machine.arrive(now, arrival("/health")));
}

#[test]
fn a_waiting_request_notices_by_itself_that_every_handler_has_hung() {
    let (mut machine, start, _hung) = full();
    let mut decision = machine.arrive(start, arrival("/work"));
    while let Decision::Wait { id, until } = decision {
        assert!(until.since(start) < 10 * SECOND);
        decision = machine.poll(until, id, None);
    }
    run(decision);
}

#[test]
fn the_limit_is_lifted_once_nothing_has_to_wait() {
    let (mut machine, now, running) = full();
    running.into_iter().for_each(|ticket| machine.finish(now, ticket, Ending::Answered, Some(0)));
    machine.advance(now.plus(3 * SECOND));
    assert!(matches!(
        machine.effects.events[..],
        [ShedEvent::Limited { .. }, ShedEvent::LimitLifted]
    ));
}

/// One worker, for which a crowd of requests always waits.
struct Crowded {
    machine: Machine,
    now: Time,
    running: VecDeque<Ticket>,
    waiting: Vec<Decision>,
}

impl Crowded {
    /// Ends a request every 10 ms for these `seconds`, and returns the highest limit in that time.
    fn work(&mut self, seconds: u64, ending: Ending, first_poll: Option<u64>) -> Option<usize> {
        let Self { machine, now, running, waiting } = self;
        let limits = (0..100 * seconds).map(|_| {
            waiting.resize_with(50, || machine.arrive(*now, arrival("/work")));
            for decision in std::mem::take(waiting) {
                match decision {
                    Decision::Run(ticket) => running.push_back(ticket),
                    _ => waiting.push(machine.poll(*now, wait(decision), None)),
                }
            }
            *now = now.plus(10 * MILLISECOND);
            if let Some(ticket) = running.pop_front() {
                machine.finish(*now, ticket, ending, first_poll);
            }
            machine.snapshot().limit.unwrap_or(usize::MAX)
        });
        limits.max()
    }
}

#[test]
fn requests_that_are_dropped_before_they_run_do_not_unsettle_the_limit() {
    let (machine, now, running) = full();
    let mut server = Crowded { machine, now, running, waiting: Vec::new() };
    let highest = server.work(10, Ending::Answered, Some(0));
    assert!(server.work(5, Ending::Neutral, None) <= highest);
    assert!(server.work(5, Ending::Answered, Some(0)) <= highest);
}

#[test]
fn requests_that_are_dropped_before_they_run_leave_their_route_cpu_bound() {
    let mut machine = Machine::new(100, u64::MAX);
    let mut call = |ending, first_poll| {
        let ticket = run(machine.arrive(at(0), arrival("/work")));
        machine.finish(at(0), ticket, ending, first_poll);
        ticket.cpu_bound
    };
    (0..3).for_each(|_| _ = call(Ending::Answered, Some(MILLISECOND)));
    assert!((0..100).all(|_| call(Ending::Lost, None)));
}

#[test]
fn no_order_of_events_or_jump_of_the_clock_loses_count_of_a_request() {
    let mut waited = 0;
    for seed in 0..100 {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let (mut machine, mut now, running) = full();
        let mut requests: Vec<_> = running.into_iter().map(Decision::Run).collect();
        for _ in 0..3000 {
            now = match random.random_range(0..2000) {
                0 => now.plus(u64::MAX >> random.random_range(0..40)),
                1..50 => now.minus(MILLISECOND),
                _ => now.plus(random.random_range(0..3) * (seed % 10) * MILLISECOND),
            };
            if requests.is_empty() || random.random_bool(0.5) {
                let priority = [Priority::Low, Priority::Normal, Priority::Critical]
                    [random.random_range(0..3)];
                let rank = Rank { priority, caller: random.random_range(0..3), ..NORMAL };
                let deadline = now.plus([0, SECOND, u64::MAX][random.random_range(0..3)]);
                let path = ["/work", "/work", "/other"][random.random_range(0..3)];
                requests.push(machine.arrive(now, Arrival { rank, deadline, ..arrival(path) }));
            } else {
                let ending = [Ending::Answered, Ending::Lost, Ending::Neutral]
                    [random.random_range(0..=seed as usize % 3)];
                match requests.swap_remove(random.random_range(0..requests.len())) {
                    Decision::Run(ticket) => machine.finish(now, ticket, ending, Some(0)),
                    Decision::Wait { id, .. } if ending == Ending::Lost => machine.leave(now, id),
                    Decision::Wait { id, .. } => requests.push(machine.poll(now, id, None)),
                    Decision::Shed(_) => {}
                }
            }
            assert!(machine.snapshot().queued <= 100, "seed {seed}");
            waited += machine.snapshot().queued;
        }
        for request in requests {
            match request {
                Decision::Run(ticket) => machine.finish(now, ticket, Ending::Answered, Some(0)),
                Decision::Wait { id, .. } => machine.leave(now, id),
                Decision::Shed(_) => {}
            }
        }
        assert_eq!(
            (machine.snapshot().in_flight, machine.snapshot().queued),
            (0, 0),
            "seed {seed}"
        );
    }
    assert!(waited > 0);
}
