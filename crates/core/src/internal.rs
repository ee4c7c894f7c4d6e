//! The items that stormbreak's own crates share. This is not public API. It can change in any
//! release, which is why those crates pin each other's exact version.

pub use crate::classify::RequestSummary;
pub use crate::contain_panic::contain_panic;
pub use crate::context::current::{Frame, fields};
pub use crate::context::feedback::{Feedback, InnerCalls, Listening, send_feedback};
pub use crate::context::handles::{
    Observed, current_hop, lend_budget, lend_observer, lent_budget, offer_budget_to_loop,
    take_observer,
};
pub use crate::context::hop::mark_hop;
pub use crate::context::inherited::{Adjustment, Inherited};
pub use crate::context::last_report::{progress_of, report_progress, watch_reports};
pub use crate::context::stack::{BudgetLink, CallId, Membership, Phase, StackLocal};
pub use crate::control::late::{BodyTerms, LateOutcome, LateRecorder};
pub use crate::dependency_name::DependencyName;
pub use crate::engine::budget::{Allowance, Budget, Grant, Receipt};
pub use crate::engine::call::{Call, Plan, TIMER_TICK};
pub use crate::engine::{
    Attempt, Decision, Ending, Hedger, Next, NoControl, NotAdmitted, Observer, Policy, RetryRules,
    TimeRules,
};
pub use crate::error::require;
pub use crate::error_mode::TypedError;
pub use crate::estimate::{Pace, in_flight_for};
#[cfg(feature = "jitter")]
pub use crate::jitter::{Jitter, ceiling};
pub use crate::outcome::{Health, Verdict};
pub use crate::overrides::RequestOptions;
pub use crate::priority_headers::{
    COHORT_HEADER, MAX_COHORT, PRIORITY_HEADER, parse_cohort, parse_priority,
};
pub use crate::rare::Rare;
pub use crate::rejection::{
    OwnError, annotate_any, attempt_timed_out, circuit_open, classify_result, deadline_exceeded,
    find_rejection, over_limit, paused, rejection_verdict,
};
pub use crate::report::report;
pub use crate::shared::striped::{Local, Striped};
pub use crate::shared::sync;
pub use crate::shared::tally::Tally;
pub use crate::time::{Time, TimeLimit, Timer, Window, nanos};
