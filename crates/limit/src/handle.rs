use std::sync::Arc;

use stormbreak_core::BuildError;
use stormbreak_core::internal::{Listener, Scopes, Striped, require};

use crate::gate::{Gate, to_usize};
use crate::shared::{Shared, UNLIMITED};
use crate::{InFlightLimitBuilder, LimitChange};

/// A limit on the attempts in flight to one dependency. Clones share it.
#[derive(Clone)]
pub struct InFlightLimit {
    gate: Striped<Gate>,
    family: Arc<Family>,
}

/// A limit and all of its scopes.
struct Family {
    main: Striped<Gate>,
    scopes: Scopes<Gate>,
}

impl InFlightLimit {
    /// Starts from the defaults.
    pub fn builder() -> InFlightLimitBuilder {
        InFlightLimitBuilder::default()
    }

    pub(crate) fn new(shared: Shared, max_scopes: usize) -> Self {
        let gate = Striped::new(Gate::new(Arc::new(shared), None));
        let scopes = Scopes::new(max_scopes);
        Self { gate: gate.clone(), family: Arc::new(Family { main: gate, scopes }) }
    }

    /// The limit's state now. On a handle that is not a scope, it covers the scopes too.
    pub fn snapshot(&self) -> LimitSnapshot {
        let is_main = Arc::ptr_eq(self.gate.arc(), self.family.main.arc());
        let scopes = if is_main { self.family.scopes.all() } else { Vec::new() };
        let gates = || scopes.iter().chain([&self.gate]);
        gates().for_each(|gate| gate.refresh());
        LimitSnapshot {
            in_flight: to_usize(gates().map(|gate| gate.traffic.totals().in_flight).sum()),
            limit: gates().filter_map(|gate| gate.lowest_limit()).min(),
            is_engaged: gates().any(|gate| gate.is_engaged()),
            rejections: self.gate.shared.rejections.sum(),
        }
    }

    /// Sets or removes the fixed limit, for all scopes together. Attempts that were admitted while
    /// there was no fixed limit do not count against a new one.
    ///
    /// # Errors
    /// Fails, and changes nothing, if `attempts` is zero.
    pub fn set_max_in_flight(&self, attempts: Option<usize>) -> Result<(), BuildError> {
        Self::check_max_in_flight(attempts)?;
        self.gate.shared.set_max_in_flight(attempts.map_or(UNLIMITED, |attempts| attempts as u64));
        Ok(())
    }

    #[doc(hidden)]
    pub fn check_max_in_flight(attempts: Option<usize>) -> Result<(), BuildError> {
        require(attempts != Some(0), "max_in_flight", "must be at least 1")
    }

    /// The fixed limit, if there is one.
    pub fn max_in_flight(&self) -> Option<usize> {
        Some(self.gate.shared.max_in_flight())
            .filter(|&max| max != UNLIMITED)
            .map(|max| max as usize)
    }

    /// Whether the adaptive limit is switched on.
    pub fn is_adaptive(&self) -> bool {
        self.gate.shared.is_adaptive()
    }

    /// Switches the adaptive limit on or off, in every scope. If it is engaged, switching it off lets
    /// go at once.
    pub fn set_adaptive(&self, is_adaptive: bool) {
        self.store_adaptive(is_adaptive);
        self.let_go_unless_adaptive();
    }

    /// The first half of [`set_adaptive`](Self::set_adaptive), which calls no listener.
    #[doc(hidden)]
    pub fn store_adaptive(&self, is_adaptive: bool) {
        self.gate.shared.set_adaptive(is_adaptive);
    }

    /// The second half of [`set_adaptive`](Self::set_adaptive), which may call listeners.
    #[doc(hidden)]
    pub fn let_go_unless_adaptive(&self) {
        if !self.is_adaptive() {
            self.family.main.switch_off();
            self.family.scopes.all().iter().for_each(|gate| gate.switch_off());
        }
    }

    /// The limit for one scope, such as a host. Each scope adapts by itself, so one overloaded host
    /// does not limit the others. All of them share the fixed limit and the listeners.
    ///
    /// At [`max_scopes`](InFlightLimitBuilder::max_scopes), scopes that are neither in use nor engaged
    /// are forgotten. If none can be, or `name` is over 512 bytes, the answer is a new scope that is not kept.
    #[must_use]
    pub fn scope(&self, name: &str) -> Self {
        Self { gate: self.gate_of(name), family: self.family.clone() }
    }

    #[doc(hidden)]
    pub fn gate_of(&self, scope: &str) -> Striped<Gate> {
        let create = |name| Gate::new(self.gate.shared.clone(), Some(name));
        self.family.scopes.get(scope, create, Gate::is_idle)
    }

    #[doc(hidden)]
    #[inline]
    pub fn gate(&self) -> &Striped<Gate> {
        &self.gate
    }

    /// Names the limit in logs, unless it has a name, and calls `listener` while that lives.
    #[doc(hidden)]
    pub fn subscribe(&self, name: &Arc<str>, listener: &Arc<Listener<LimitChange>>) {
        self.gate.shared.listeners.subscribe(name, listener);
    }
}

impl Default for InFlightLimit {
    fn default() -> Self {
        Self::builder().build_without_max()
    }
}

stormbreak_core::opaque_debug!(InFlightLimit);

/// The state of an [`InFlightLimit`] at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LimitSnapshot {
    in_flight: usize,
    limit: Option<usize>,
    is_engaged: bool,
    rejections: u64,
}

impl LimitSnapshot {
    /// The attempts in flight.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// The lowest limit that applies, adaptive or fixed. `None` means that there is none.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// Whether the adaptive limit is engaged.
    pub fn is_engaged(&self) -> bool {
        self.is_engaged
    }

    /// The attempts that either limit has rejected so far, in all scopes.
    pub fn rejections(&self) -> u64 {
        self.rejections
    }
}
