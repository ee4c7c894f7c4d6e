use super::{success, timeout};
use crate::LimitReason;
use crate::machine::window::{Sample, Totals};
use crate::machine::{Machine, Transition};

fn totals(in_flight: u64) -> Totals {
    Totals { in_flight, ..Totals::default() }
}

fn limit(machine: &Machine) -> Option<f64> {
    machine.allowance().map(|allowance| allowance.limit)
}

/// Feeds `count` timeouts, sent 50 ms apart from `first_sent`. Returns the transition and how many
/// it took, if there was one.
fn time_out(machine: &mut Machine, first_sent: f64, count: u32) -> Option<(u32, Transition)> {
    (1..=count).find_map(|n| {
        Some((n, machine.observe(&timeout(first_sent + f64::from(n) * 0.05), totals(1000))?))
    })
}

/// Feeds four windows of a queue that serves 500 a second and whose latency doubles up to `latency`.
fn grow_queue(machine: &mut Machine, latency: f64, in_flight: u64) -> Option<Transition> {
    let mut transition = None;
    for n in 0..16 {
        let latency = latency / f64::from(8 >> (n / 4));
        let sample = success(f64::from(n) / 16.0 - latency, 500.0 * latency, latency);
        assert_eq!(transition, None);
        transition = machine.observe(&sample, totals(in_flight));
    }
    transition
}

/// A machine that has seen something slow, so that quick successes are not passed over.
fn alert() -> Machine {
    let mut machine = Machine::default();
    machine.observe(&timeout(-3.0), totals(0));
    machine
}

#[test]
fn growing_queue_engages_the_limit_when_a_new_attempt_would_barely_be_in_time() {
    assert_eq!(grow_queue(&mut alert(), 0.5, 930), None);
    let mut machine = alert();
    let reason = LimitReason::GrowingQueue;
    let evidence = Transition { reason, latency: 0.5, throughput: 500.0, time_limit: 2.0 };
    assert_eq!(grow_queue(&mut machine, 0.5, 931), Some(evidence));
    assert_eq!(limit(&machine), Some(900.0));
}

#[test]
fn growth_among_quick_successes_is_not_evidence() {
    assert!(grow_queue(&mut alert(), 0.0625, 5000).is_some());
    assert!(grow_queue(&mut alert(), 0.062, 5000).is_none());
}

#[test]
fn ten_timeouts_engage_the_limit_or_twenty_if_the_last_success_was_prompt() {
    for (last_success, needed) in [(None, 10), (Some(1.0), 10), (Some(0.9), 20)] {
        let mut machine = Machine::default();
        last_success
            .inspect(|&latency| _ = machine.observe(&success(0.0, 1.0, latency), totals(0)));
        let (count, transition) = time_out(&mut machine, 0.0, 100).unwrap();
        assert_eq!((count, transition.reason), (needed, LimitReason::Timeouts));
        assert_eq!(limit(&machine), Some(0.0));
    }
}

#[test]
fn attempt_that_waited_under_half_of_the_longest_time_limit_is_ignored() {
    for (waited, engages) in [(0.99, false), (1.0, true)] {
        let mut machine = Machine::default();
        machine.observe(&success(0.0, 1.0, 1.5), totals(0));
        for sent in (1..=10).map(|n| 1.0 + f64::from(n) / 8.0) {
            let hurried = Sample { ended: sent + waited, time_limit: waited, ..timeout(sent) };
            machine.observe(&hurried, totals(100));
        }
        assert_eq!(limit(&machine).is_some(), engages);
    }
}

#[test]
fn after_a_hang_the_first_success_lets_go_but_after_a_queue_it_does_not() {
    for (last_success, after) in [(0.01, None), (1.5, Some(2.0))] {
        let mut machine = Machine::default();
        machine.observe(&success(0.0, 1.0, last_success), totals(0));
        time_out(&mut machine, 0.0, 30);
        machine.observe(&success(4.0, 1.0, 0.01), totals(0));
        assert_eq!(limit(&machine), after);
    }
}

#[test]
fn run_of_timeouts_while_engaged_drains_the_queue() {
    let mut machine = alert();
    grow_queue(&mut machine, 0.5, 1000);
    time_out(&mut machine, 0.0, 9);
    assert_eq!(limit(&machine), Some(900.0));
    time_out(&mut machine, 0.45, 1);
    assert_eq!(limit(&machine), Some(0.0));
}

#[test]
fn timeouts_beside_prompt_successes_do_not_lower_the_limit() {
    for (latency, is_lowered) in [(0.9, false), (1.1, true)] {
        let mut machine = alert();
        grow_queue(&mut machine, 0.5, 1000);
        for sent in (0..40).map(|n| 10.0 + f64::from(n) / 100.0) {
            machine.observe(&success(sent + 2.0 - latency, 100.0, latency), totals(900));
            machine.observe(&timeout(sent), totals(900));
        }
        assert_eq!(limit(&machine) < Some(900.0), is_lowered, "{latency}");
    }
}

#[test]
fn probes_are_one_in_fifty_of_the_load_within_bounds() {
    let cases = [(2.0, 1000, 0.1), (2.0, 9000, 0.05), (2.0, 1, 2.0), (0.5, 1, 1.0), (3.0, 1, 2.5)];
    for (time_limit, in_flight, gap) in cases {
        let mut machine = Machine::default();
        for sent in (0..10).map(|n| f64::from(n) / 4.0) {
            let sample = Sample { ended: sent + time_limit, time_limit, ..timeout(sent) };
            machine.observe(&sample, totals(in_flight));
        }
        assert_eq!(machine.allowance().unwrap().probe_gap, gap);
    }
}

#[test]
fn evidence_is_forgotten_after_five_idle_seconds_or_later_with_attempts_in_flight() {
    for (in_flight, forgotten_at) in [(0, 7.5), (1, 11.5)] {
        let mut machine = Machine::default();
        time_out(&mut machine, 0.0, 10);
        assert_eq!(machine.forget_if_idle(forgotten_at - 0.01, in_flight), None);
        let transition = machine.forget_if_idle(forgotten_at, in_flight);
        assert_eq!((transition.unwrap().reason, limit(&machine)), (LimitReason::Idle, None));
    }
}

#[test]
fn machine_is_calm_after_ten_seconds_of_quick_successes() {
    let mut machine = Machine::default();
    let steps =
        [(0.0, 0.062, true), (1.0, 0.0625, false), (11.0, 0.06, false), (11.01, 0.06, true)];
    for (sent, latency, is_calm) in steps {
        machine.observe(&success(sent, 1.0, latency), totals(0));
        assert_eq!(machine.is_calm(), is_calm, "at {sent}");
    }
}

#[test]
fn growth_is_forgotten_after_a_gap_in_the_samples() {
    for (gap, engages) in [(0.0, true), (10.0, false)] {
        let mut machine = alert();
        let transition = (0..16).find_map(|n| {
            let latency = 0.5 / f64::from(8 >> (n / 4));
            let ended = f64::from(n) / 16.0 + if n >= 8 { gap } else { 0.0 };
            machine.observe(&success(ended - latency, 500.0 * latency, latency), totals(5000))
        });
        assert_eq!(transition.is_some(), engages);
    }
}

#[test]
fn attempts_in_flight_are_given_twice_the_time_limit_before_evidence_is_forgotten() {
    let mut machine = Machine::default();
    for sent in (0..10).map(f64::from) {
        machine.observe(&Sample { ended: sent + 5.0, time_limit: 5.0, ..timeout(sent) }, totals(9));
    }
    assert_eq!([28.9, 29.0].map(|now| machine.forget_if_idle(now, 1).is_some()), [false, true]);
}
