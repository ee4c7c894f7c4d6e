use super::{at, ms};
use crate::backlog::Backlog;

/// Whether each request makes the layer shed. It joins at the first time, and finds a queue that takes
/// the second. All can wait for a second.
fn sheds<const N: usize>(joins: [(u64, f64); N]) -> [bool; N] {
    let mut backlog = Backlog::default();
    joins.map(|(now, queue)| backlog.join(at(now), ms(1000.0), ms(queue)))
}

#[test]
fn a_queue_that_stays_long_for_as_long_as_callers_wait_is_an_overload() {
    assert_eq!(sheds([(0, 801.0), (1000, 600.0), (1001, 600.0)]), [false, false, true]);
    assert_eq!(sheds([(0, 800.0), (5000, 800.0)]), [false, false]);
    assert_eq!(sheds([(0, 801.0), (500, 599.0), (1001, 801.0)]), [false; 3]);
}

#[test]
fn a_queue_half_as_long_again_as_callers_wait_is_an_overload_at_once() {
    assert_eq!(sheds([(0, 1500.0), (0, 1501.0)]), [false, true]);
}

#[test]
fn one_caller_in_a_hurry_barely_changes_how_long_the_queue_may_be() {
    for (queue, expected) in [(4649.0, false), (4651.0, true)] {
        let mut backlog = Backlog::default();
        backlog.join(at(0), ms(3200.0), 0.0);
        assert_eq!(backlog.join(at(0), 0.0, ms(queue)), expected);
    }
}
