use stormbreak_core::internal::Time;
use stormbreak_core::{Priority, Route};

use super::{NORMAL, at};
use crate::queue::{Queue, Rank, Waiter};

/// Adds one request a millisecond. Their ids count from 1.
fn fill(queue: &mut Queue, ranks: &[Rank]) {
    for (id, &rank) in (1..).zip(ranks) {
        queue.insert(
            id,
            Waiter {
                route: Route::default(),
                rank,
                arrived: at(id),
                deadline: Time::NEVER,
                waker: None,
            },
        );
    }
}

/// The order in which the requests get a place, if none of them ends.
fn serve(queue: &mut Queue, since: Time) -> Vec<u64> {
    let next = || {
        let id = queue.next(|_| since)?;
        let caller = queue.remove(id)?.rank.caller;
        queue.start(caller);
        Some(id)
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn priority_comes_first_then_first_attempts_and_cohorts_count_only_while_shedding() {
    for (is_shedding, expected) in [(false, [5, 3, 4, 2, 1]), (true, [5, 4, 3, 2, 1])] {
        let mut queue = Queue::default();
        queue.set_shedding(is_shedding);
        let ranks = [
            Rank { priority: Priority::Low, ..NORMAL },
            Rank { is_retry: true, ..NORMAL },
            Rank { cohort: 9, ..NORMAL },
            Rank { cohort: 8, ..NORMAL },
            Rank { priority: Priority::Critical, is_retry: true, cohort: 127, ..NORMAL },
        ];
        fill(&mut queue, &ranks);
        assert_eq!(queue.least_important(), Some(1));
        assert_eq!(serve(&mut queue, at(0)), expected);
    }
}

#[test]
fn stale_requests_go_last_and_the_newest_of_them_first() {
    let mut queue = Queue::default();
    fill(&mut queue, &[NORMAL; 4]);
    assert_eq!(serve(&mut queue, at(3)), [3, 4, 2, 1]);
}

#[test]
fn callers_take_turns_and_are_forgotten_when_their_requests_have_ended() {
    let (mut queue, callers) = (Queue::default(), [7, 7, 7, 8, 9]);
    fill(&mut queue, &callers.map(|caller| Rank { caller, ..NORMAL }));
    assert_eq!(queue.least_important(), Some(3));
    assert_eq!(serve(&mut queue, at(0)), [1, 4, 5, 2, 3]);
    assert_eq!(queue.callers(), 3);
    callers.into_iter().for_each(|caller| queue.finish(caller));
    assert_eq!(queue.callers(), 0);
}
