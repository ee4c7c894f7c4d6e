//! What a layer learns from the layers below it, beyond what their result says.

use crate::budget::Budget;
use crate::replica::{ReplicaListener, Went};
use crate::shared::striped::Local;
use crate::{ErrorKind, Report, StopReason};

/// What the layers below have said.
#[derive(Debug)]
pub struct Heard {
    /// What the layers of the same call said when they were last polled.
    pub own_call: OwnCall,
    /// What is known of every call made inside, to any dependency.
    pub inner_calls: InnerCalls,
    /// What a budget layer offers to a loop that wants one.
    pub budget: Option<Local<Budget>>,
    /// Where a set of replicas has sent the attempt.
    pub went: Went,
    /// What to tell how the attempt ended at that replica.
    pub replica: Option<ReplicaListener>,
}

/// What a layer tells the layers above it that work on the same call.
#[derive(Clone, Copy, Debug)]
pub struct OwnCall {
    /// The nanoseconds that a per-attempt timeout allows, or 0 if there is none.
    pub attempt_timeout: u64,
    /// How far the call has come, or how it ended.
    pub report: Option<Report>,
    /// The attempt has not been sent.
    pub unsent: Option<Unsent>,
    /// A layer has refused the attempt, or ended it because its time ran out. The layers above believe
    /// that only if they find it in the error that they get.
    pub rejected: Option<ErrorKind>,
    /// The rejection went into an error type of the user's own, where it cannot be found.
    pub rejection_is_hidden: bool,
    /// A control allows no retry.
    pub blocks_retries: bool,
    /// A control allows no hedge.
    pub blocks_hedges: bool,
    /// A retry loop reports its decisions to the telemetry layer itself.
    pub is_observed: bool,
}

/// Why a layer below has not sent an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsent {
    /// Its control has not let the attempt go.
    Held,
    /// It is waiting only for the layers above to let the attempt go.
    Ready,
}

/// What any enclosing code may learn of the calls made inside it.
#[derive(Clone, Copy, Debug)]
pub struct InnerCalls {
    /// The report of the one that was polled last.
    pub last_report: Option<Report>,
    /// A control refused to send one, for this reason.
    pub refused: Option<StopReason>,
    /// One failed after it had been retried, here or by a hop below. Retrying it again would
    /// multiply the attempts.
    pub already_retried: bool,
    /// One failed while its breaker was not closed.
    pub met_open_circuit: bool,
    /// A control made one wait, so time has been spent in this process.
    pub waited: bool,
}

impl Heard {
    /// Nothing has been said.
    pub const NOTHING: Self = Self {
        own_call: OwnCall::NOTHING,
        inner_calls: InnerCalls::NOTHING,
        budget: None,
        went: Went::NOWHERE,
        replica: None,
    };

    #[inline]
    pub(super) fn has_handles(&self) -> bool {
        self.budget.is_some() || self.replica.is_some()
    }
}

impl OwnCall {
    /// Nothing has been said.
    pub const NOTHING: Self = Self {
        attempt_timeout: 0,
        report: None,
        unsent: None,
        rejected: None,
        rejection_is_hidden: false,
        blocks_retries: false,
        blocks_hedges: false,
        is_observed: false,
    };

    /// The attempts that the call has sent so far.
    pub fn attempts(&self) -> u32 {
        self.report.map_or(self.unsent.is_none().into(), |report| report.attempts())
    }
}

impl InnerCalls {
    /// Nothing is known.
    pub const NOTHING: Self = Self {
        last_report: None,
        refused: None,
        already_retried: false,
        met_open_circuit: false,
        waited: false,
    };

    /// Adds `later` to what is known.
    pub fn merge(&mut self, later: Self) {
        self.last_report = later.last_report.or(self.last_report);
        self.refused = later.refused.or(self.refused);
        self.already_retried |= later.already_retried;
        self.met_open_circuit |= later.met_open_circuit;
        self.waited |= later.waited;
    }
}
