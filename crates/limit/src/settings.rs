use std::sync::Arc;

use stormbreak_core::BuildError;

use crate::shared::Shared;
use crate::{InFlightLimit, LimitChange};
use stormbreak_core::internal::Listener;

/// Builds an [`InFlightLimit`]. The [crate's page](crate) has the defaults.
#[derive(Clone)]
#[must_use]
pub struct InFlightLimitBuilder {
    is_adaptive: bool,
    max_in_flight: Option<usize>,
    max_scopes: usize,
    listeners: Vec<Arc<Listener<LimitChange>>>,
}

impl Default for InFlightLimitBuilder {
    fn default() -> Self {
        Self { is_adaptive: true, max_in_flight: None, max_scopes: 1024, listeners: Vec::new() }
    }
}

impl InFlightLimitBuilder {
    /// Switches the adaptive limit on or off.
    pub fn adaptive(self, is_adaptive: bool) -> Self {
        Self { is_adaptive, ..self }
    }

    /// Never admits more than `attempts` at once, over all scopes together. Under a `Dependency`, an HTTP
    /// or gRPC success keeps its place until its body ends or is dropped, unless that body is known to be
    /// short. An `InFlightLimitLayer` cannot see the body, and frees the place at the headers.
    pub fn max_in_flight(self, attempts: usize) -> Self {
        Self { max_in_flight: Some(attempts), ..self }
    }

    /// How many [scopes](InFlightLimit::scope) are kept.
    pub fn max_scopes(self, max_scopes: usize) -> Self {
        Self { max_scopes, ..self }
    }

    /// Calls `listener` each time that the adaptive limit engages or lets go. It runs on a caller's
    /// thread with no lock held, and should be quick.
    pub fn on_change(mut self, listener: impl Fn(&LimitChange) + Send + Sync + 'static) -> Self {
        self.listeners.push(Arc::new(listener));
        self
    }

    /// Builds the limit.
    ///
    /// # Errors
    /// Fails if `max_in_flight` is zero.
    pub fn build(self) -> Result<InFlightLimit, BuildError> {
        let max_in_flight = self.max_in_flight;
        let limit = self.build_without_max();
        limit.set_max_in_flight(max_in_flight)?;
        Ok(limit)
    }

    pub(crate) fn build_without_max(self) -> InFlightLimit {
        InFlightLimit::new(Shared::new(self.is_adaptive, self.listeners), self.max_scopes)
    }
}

stormbreak_core::opaque_debug!(InFlightLimitBuilder);
