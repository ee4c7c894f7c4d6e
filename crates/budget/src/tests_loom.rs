//! Every interleaving of a few threads on one budget. Run by `scripts/loom`.

use std::time::Duration;

use loom::thread::spawn;
use stormbreak_core::internal::{self, Time};
use tower::retry::budget::Budget;

use crate::RetryBudget;

/// Each call earns one retry, and nothing leaves the window during a model.
fn one_for_one() -> RetryBudget {
    RetryBudget::builder().ratio(1.0).strict().window(Duration::from_secs(86_400)).build().unwrap()
}

fn on_a_thread(
    budget: &RetryBudget,
    work: fn(&RetryBudget) -> bool,
) -> impl FnOnce() -> bool + use<> {
    let budget = budget.clone();
    let thread = spawn(move || work(&budget));
    || thread.join().unwrap()
}

fn drain(budget: &RetryBudget) -> usize {
    (0..10).take_while(|_| budget.withdraw()).count()
}

#[test]
fn one_thread_gets_the_last_token() {
    loom::model(|| {
        let budget = one_for_one();
        budget.deposit();
        let others = [(); 2].map(|()| on_a_thread(&budget, RetryBudget::withdraw));
        let granted = usize::from(budget.withdraw());
        assert_eq!(granted + others.map(|join| usize::from(join())).iter().sum::<usize>(), 1);
    });
}

#[test]
fn calls_that_race_a_grant_and_a_new_slot_are_counted_once() {
    loom::model(|| {
        // A clock that then seemed to go back by over a second would be taken for another runtime's.
        let window = Duration::from_secs(60);
        let budget = RetryBudget::builder().ratio(1.0).strict().window(window).build().unwrap();
        let count_in_a_new_slot = |budget: &RetryBudget| {
            budget.count_call(Time::now().plus(internal::nanos(Duration::from_millis(700))));
            true
        };
        let callers = [(); 2].map(|()| on_a_thread(&budget, count_in_a_new_slot));
        let granted = usize::from(budget.withdraw());
        assert!(callers.into_iter().all(|join| join()));
        assert_eq!((budget.snapshot().calls(), granted + drain(&budget)), (2, 2));
    });
}

#[test]
fn refund_that_races_a_grant_neither_loses_nor_mints_a_token() {
    loom::model(|| {
        let budget = one_for_one();
        budget.deposit();
        let unsent = internal::Budget::from(budget.clone())
            .grant(internal::After::Other, Time::now(), 0)
            .unwrap();
        let other = on_a_thread(&budget, RetryBudget::withdraw);
        drop(unsent);
        assert_eq!(usize::from(other()) + drain(&budget), 1);
    });
}
