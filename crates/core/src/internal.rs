//! The items that stormbreak's own crates share. This is not public API. It can change in any
//! release, which is why those crates pin each other's exact version.

pub use crate::attempt::{Attempt, Event};
pub use crate::budget::{After, Allowance, Budget, Grant, Receipt};
pub use crate::classify::RequestSummary;
pub use crate::contain_panic::contain_panic;
pub use crate::context::below::Below;
pub use crate::context::frame::{Above, Frame, Origin, OwnFrame};
pub use crate::context::heard::{Heard, InnerCalls, OwnCall, Unsent};
pub use crate::context::hop::mark_hop;
pub use crate::context::inherited::Inherited;
pub use crate::context::scoped::Adjustment;
pub use crate::context::stack::{BudgetLink, Observed, Phase, Stack};
pub use crate::control::combine::ask;
pub use crate::control::guard::Guard;
pub use crate::control::late::{BodyTerms, LateOutcome};
pub use crate::cooperate::{poll_cooperate, spend_budget};
pub use crate::decision::{Decision, Observer};
pub use crate::dependency_name::DependencyName;
pub use crate::engine::call::{Call, Ending, Next, Resumption, TIMER_TICK};
pub use crate::engine::patience::OtherCalls;
pub use crate::engine::policy::{Hedger, Policy, RateLimitWait, RetryRules, TimeRules};
pub use crate::error::require;
pub use crate::error_mode::TypedError;
pub use crate::estimate::{Pace, in_flight_for};
#[cfg(feature = "jitter")]
pub use crate::jitter::{Jitter, ceiling};
#[cfg(feature = "metrics")]
pub use crate::metrics::{Counter, CounterKey, Gauge, Histogram, Recorders};
pub use crate::outcome::{Health, Verdict};
pub use crate::overrides::RequestOptions;
pub use crate::priority_headers::{
    COHORT_HEADER, MAX_COHORT, PRIORITY_HEADER, parse_cohort, parse_priority,
};
pub use crate::rare::{Rare, fill};
pub use crate::rejection::{
    OwnError, annotate_any, attempt_timed_out, classify_result, deadline_exceeded, find_rejection,
    rejection_verdict, went_silent,
};
pub use crate::replica::{Repeat, ReplicaListener, Went};
pub use crate::report::report;
pub use crate::route::hash_host;
pub use crate::shared::line::{Line, Place};
pub use crate::shared::listeners::{Listener, Listeners};
#[cfg(feature = "scopes")]
pub use crate::shared::scopes::Scopes;
pub use crate::shared::striped::{Local, Striped};
pub use crate::shared::sync;
pub use crate::shared::tally::Tally;
pub use crate::time::{Time, TimeLimit, Timer, Window, nanos};
