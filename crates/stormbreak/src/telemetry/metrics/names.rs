//! The metrics' names and descriptions.

use stormbreak_core::internal::{Counter, Gauge, Histogram};

pub(super) const CALLS: &str = "stormbreak_calls_total";
pub(super) const ATTEMPTS: &str = "stormbreak_attempts_total";
pub(super) const ATTEMPTS_BY_NUMBER: &str = "stormbreak_attempts_by_number_total";
pub(super) const IN_FLIGHT: &str = "stormbreak_calls_in_flight";
pub(super) const DURATION: &str = "stormbreak_call_duration_seconds";
pub(super) const REFUSED: &str = "stormbreak_retries_refused_total";
pub(super) const DEADLINES_MISSED: &str = "stormbreak_deadlines_missed_total";
pub(super) const ATTEMPT_TIMEOUTS: &str = "stormbreak_attempt_timeouts_total";
pub(super) const BUDGET_IN_USE: &str = "stormbreak_budget_in_use_ratio";
pub(super) const BREAKER_STATE: &str = "stormbreak_breaker_state";
pub(super) const BREAKER_TRANSITIONS: &str = "stormbreak_breaker_transitions_total";
pub(super) const BREAKER_REJECTIONS: &str = "stormbreak_breaker_rejections_total";
pub(super) const LIMIT: &str = "stormbreak_limit";
pub(super) const LIMIT_ENGAGED: &str = "stormbreak_limit_engaged";
pub(super) const LIMIT_REJECTIONS: &str = "stormbreak_limit_rejections_total";
pub(super) const PAUSE_REJECTIONS: &str = "stormbreak_pause_rejections_total";
pub(super) const CONTROL_REJECTIONS: &str = "stormbreak_control_rejections_total";
pub(super) const HEDGES: &str = "stormbreak_hedges_total";

pub(super) fn describe() {
    for (name, help) in [
        (CALLS, "Calls started, rejected ones included."),
        (ATTEMPTS, "Attempts handed to the client."),
        (ATTEMPTS_BY_NUMBER, "Attempts, by their number within their call."),
        (REFUSED, "Outcomes that were worth retrying and were not retried."),
        (DEADLINES_MISSED, "Calls that ran out of time."),
        (ATTEMPT_TIMEOUTS, "Attempts that ran out of their own time."),
        (BREAKER_TRANSITIONS, "Changes of the breaker's state."),
        (BREAKER_REJECTIONS, "Attempts that the breaker refused."),
        (LIMIT_REJECTIONS, "Attempts that were refused because too many were in flight."),
        (PAUSE_REJECTIONS, "Calls that failed because they could not wait for a shared pause."),
        (CONTROL_REJECTIONS, "Attempts that a control of your own refused."),
        (HEDGES, "Second attempts that were started because the first was slow."),
    ] {
        Counter::describe(name, help);
    }
    for (name, help) in [
        (IN_FLIGHT, "Calls that are waiting for a response."),
        (BUDGET_IN_USE, "The share of the retry budget's allowance in use."),
        (BREAKER_STATE, "1 for the breaker's present state, 0 for the others."),
        (LIMIT, "The most attempts that may be in flight, or -1 if there is no limit."),
        (LIMIT_ENGAGED, "1 while the adaptive limit is engaged, otherwise 0."),
    ] {
        Gauge::describe(name, help);
    }
    Histogram::describe(DURATION, "Time from a call's start to its result.");
}
