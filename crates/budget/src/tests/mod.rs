mod delays;
mod floor;
mod layer;
mod promise;
mod rules;

use std::time::Duration;

use stormbreak_core::internal::{self, After, Time, nanos};
use tower::retry::budget::Budget;

use crate::RetryBudget;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn calls(budget: &RetryBudget, count: u32) {
    (0..count).for_each(|_| budget.deposit());
}

/// Takes every retry that can be had right now, up to 1,000.
fn drain(budget: &RetryBudget) -> usize {
    (0..1000).take_while(|_| budget.withdraw()).count()
}

/// Takes every retry that can be had within `longest_delay`, up to 1,000, and gives their delays.
fn grant_all(budget: &RetryBudget, longest_delay: Duration) -> Vec<Duration> {
    let grant_one = |_| {
        let budget = internal::Budget::from(budget.clone());
        let mut grant = budget.grant(After::Other, Time::now(), nanos(longest_delay))?;
        grant.set_sent(true);
        Some(Duration::from_nanos(grant.delay()))
    };
    (0..1000).map_while(grant_one).collect()
}
