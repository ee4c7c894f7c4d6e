//! The part of the context that belongs to one stack of layers.

use std::sync::Arc;

use crate::budget::Budget;
use crate::decision::Observer;
use crate::replica::{Repeat, Tried};
use crate::shared::striped::Local;
use crate::time::Time;
use crate::{Cause, Route};

/// A share of the observer that a telemetry layer lends to its stack.
pub type Observed = Local<Arc<dyn Observer>>;

/// What a layer knows from the layers above it.
#[derive(Clone)]
pub struct Stack {
    /// What the closest layer above is doing.
    pub phase: Phase,
    /// The nanoseconds that the settings above allow an attempt, or 0 if they do not say.
    pub allowed: u64,
    /// When a layer above will end the whole call. The inherited deadline may be only an attempt's.
    pub call_ends: Time,
    /// When a deadline layer of the same call will drop it.
    pub timer_at: Time,
    /// There is a retry loop above.
    pub under_loop: bool,
    /// The retry number of the attempt that the loop is making.
    pub attempt: u32,
    /// What went wrong with the attempt before that one.
    pub last_cause: Option<Cause>,
    /// The route of the loop's call.
    pub route: Route,
    /// What the loop's call says that an attempt costs.
    pub cost: u32,
    /// The replicas that the call's earlier attempts went to.
    pub tried: Tried,
    /// See [`Repeat`].
    pub repeat: Repeat,
    /// The attempt should go to a later tier than the one before it, if there is one.
    pub leaves_tier: bool,
    /// The loop is a `Dependency`, so a call made inside its attempt is to another dependency.
    pub is_complete: bool,
    /// See [`BudgetLink`].
    pub budget: BudgetLink,
    /// What a telemetry layer above lends to the next loop.
    pub observer: Option<Observed>,
}

impl Stack {
    /// Outside any stack.
    pub const NONE: Self = Self {
        phase: Phase::Outside,
        allowed: 0,
        call_ends: Time::NEVER,
        timer_at: Time::NEVER,
        under_loop: false,
        attempt: 0,
        last_cause: None,
        route: Route::DEFAULT,
        cost: 0,
        tried: Tried::NONE,
        repeat: Repeat::Never,
        leaves_tier: false,
        is_complete: false,
        budget: BudgetLink::None,
        observer: None,
    };

    #[inline]
    pub(super) fn has_handles(&self) -> bool {
        self.observer.is_some()
            || matches!(self.budget, BudgetLink::Lent(_) | BudgetLink::AlreadyUsed(_))
    }

    /// The nanoseconds that the settings above allow an attempt, if they say.
    pub fn allowed(&self) -> Option<u64> {
        (self.allowed != 0).then_some(self.allowed)
    }
}

/// What a layer is doing with the service below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// There is no layer above.
    Outside,
    /// It is in `Service::call`.
    Calling,
    /// It is polling the future that it has just made.
    FirstPoll,
    /// It is polling that future again, or dropping it.
    Polling,
    /// It is polling an attempt that a control below has kept waiting, and has given its own permit
    /// back. The attempt must not be sent until the layer has a permit again.
    Holding,
    /// It is dropping an attempt that is no longer wanted, which is neutral for every control.
    Cancelling,
}

/// How a retry loop finds its stack's budget layer, which may be above it or below it.
#[derive(Clone, Debug)]
pub enum BudgetLink {
    /// No layer above lends a budget or needs one.
    None,
    /// A budget layer above lends its budget to the next loop.
    Lent(Local<Budget>),
    /// The loop above has no budget, so the next budget layer is its own.
    Wanted,
    /// A budget layer above already serves a loop above it. The next loop uses this budget only if it
    /// finds none below itself.
    AlreadyUsed(Local<Budget>),
}

crate::opaque_debug!(Stack);
