use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use stormbreak_core::BuildError;
use stormbreak_core::internal::sync::Mutex;
use stormbreak_core::internal::{Jitter, Listener, Listeners, Scopes, Striped, Time};

use crate::circuit::Circuit;
use crate::machine::Machine;
use crate::settings::Settings;
use crate::{BreakerChange, BreakerState, CircuitBreakerBuilder};

/// A circuit breaker. Clones share it.
#[derive(Clone)]
pub struct CircuitBreaker {
    circuit: Striped<Circuit>,
    /// `None` in the breaker of a scope.
    family: Option<Arc<Family>>,
}

/// A breaker's scopes, and what a new one starts from.
struct Family {
    scopes: Scopes<Circuit>,
    jitter: Jitter,
    settings: Mutex<Settings>,
    is_forced_open: AtomicBool,
    /// Keeps two updates from leaving the scopes different.
    updating: Mutex<()>,
}

impl CircuitBreaker {
    /// Starts from the defaults.
    pub fn builder() -> CircuitBreakerBuilder {
        CircuitBreakerBuilder::default()
    }

    pub(crate) fn new(
        settings: Settings,
        jitter: Jitter,
        listeners: Listeners<BreakerChange>,
    ) -> Self {
        let machine = Machine::new(settings, jitter.clone(), Time::now());
        let circuit = Striped::new(Circuit::new(machine, Arc::new(listeners), None));
        let family = Family {
            scopes: Scopes::new(settings.max_scopes),
            jitter,
            settings: Mutex::new(settings),
            is_forced_open: AtomicBool::new(false),
            updating: Mutex::new(()),
        };
        Self { circuit, family: Some(Arc::new(family)) }
    }

    /// The state in which a call would find the breaker now. It is up to date even if no call has
    /// been made for a long time.
    ///
    /// During an outage it is [`Open`](BreakerState::Open) between probes, and
    /// [`HalfOpen`](BreakerState::HalfOpen) whenever the next call would be a probe.
    pub fn state(&self) -> BreakerState {
        self.circuit.update(|machine, now| machine.state(now))
    }

    /// A builder with this breaker's settings, but without its listeners and its seed.
    #[doc(hidden)]
    pub fn to_builder(&self) -> CircuitBreakerBuilder {
        let mut builder = Self::builder();
        builder.settings = self.circuit.settings();
        builder
    }

    /// Replaces the settings of this breaker and its scopes with those of `builder`. The breaker
    /// keeps its state, its evidence, its listeners and its seed.
    ///
    /// # Errors
    /// Names the setting that is out of range. Nothing is changed then.
    #[doc(hidden)]
    pub fn reconfigure(&self, builder: CircuitBreakerBuilder) -> Result<(), BuildError> {
        let settings = builder.checked_settings()?;
        let _updating = self.family.as_ref().map(|family| family.updating.lock());
        if let Some(family) = &self.family {
            *family.settings.lock() = settings;
            family.scopes.set_max(settings.max_scopes);
        }
        self.circuits().for_each(|circuit| circuit.reconfigure(settings));
        Ok(())
    }

    /// Rejects everything, in every scope, until [`reset`](Self::reset).
    pub fn force_open(&self) {
        self.command(true);
    }

    /// Closes the breaker and every scope at once, and forgets past failures.
    pub fn reset(&self) {
        self.command(false);
    }

    fn command(&self, forced_open: bool) {
        let flag = self.family.as_ref().map(|family| &family.is_forced_open);
        flag.inspect(|flag| flag.store(forced_open, Ordering::SeqCst));
        let command = |machine: &mut Machine, now| machine.start_over(forced_open, now);
        self.circuits().for_each(|circuit| circuit.update(command));
        // A listener or another thread may have given the opposite command meanwhile, and the loop
        // above may have overwritten some of its work.
        if flag.is_some_and(|flag| flag.load(Ordering::SeqCst) != forced_open) {
            self.command(!forced_open);
        }
    }

    fn circuits(&self) -> impl Iterator<Item = Striped<Circuit>> {
        let scopes = self.family.as_ref().map(|family| family.scopes.all());
        [self.circuit.clone()].into_iter().chain(scopes.unwrap_or_default())
    }

    /// The separate breaker for one scope, such as a host. It has this one's settings and listeners.
    ///
    /// At [`max_scopes`](CircuitBreakerBuilder::max_scopes), scopes that are not in use and have no
    /// recent failure are forgotten. If none can be forgotten, or `name` is over 512 bytes, this
    /// returns a new breaker that is not kept.
    #[must_use]
    pub fn scope(&self, name: &str) -> Self {
        Self { circuit: self.circuit_of(name), family: None }
    }

    #[doc(hidden)]
    pub fn circuit_of(&self, scope: &str) -> Striped<Circuit> {
        let Some(family) = &self.family else { return self.circuit.clone() };
        let create = |name| {
            let mut machine =
                Machine::new(*family.settings.lock(), family.jitter.clone(), Time::now());
            if family.is_forced_open.load(Ordering::SeqCst) {
                machine.start_over(true, Time::now());
            }
            Circuit::new(machine, self.circuit.listeners.clone(), Some(name))
        };
        family.scopes.get(scope, create, |circuit| circuit.is_forgettable())
    }

    #[doc(hidden)]
    #[inline]
    pub fn circuit(&self) -> &Striped<Circuit> {
        &self.circuit
    }

    /// Gives the breaker a name for the log, unless it has one. Calls `listener` on each change for
    /// as long as the caller keeps the listener alive.
    #[doc(hidden)]
    pub fn subscribe(&self, name: &Arc<str>, listener: &Arc<Listener<BreakerChange>>) {
        self.circuit.listeners.subscribe(name, listener);
    }
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self::new(Settings::default(), Jitter::default(), Listeners::default())
    }
}

impl fmt::Debug for CircuitBreaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("CircuitBreaker");
        self.circuit.settings().describe(&mut fields);
        fields.finish_non_exhaustive()
    }
}
