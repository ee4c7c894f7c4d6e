use std::sync::Arc;

use tower_layer::Layer;

use crate::shared::Shared;
use crate::{DedupeBuilder, DedupeService, DedupeSnapshot};

/// Runs the first request with a key, and answers repeats with its stored response.
///
/// Clones, and every service made from them, share one store and one set of counters. Put the
/// layer inside authentication and rate limits, because whatever the inner service answers is
/// stored.
///
/// The [crate's page](crate) has an example and the defaults.
#[derive(Clone, Debug)]
pub struct DedupeLayer {
    shared: Arc<Shared>,
}

impl DedupeLayer {
    /// Starts from the defaults. You must set how a [caller](DedupeBuilder::caller) is identified.
    pub fn builder() -> DedupeBuilder {
        DedupeBuilder::new()
    }

    pub(crate) fn new(shared: Shared) -> Self {
        let shared = Arc::new(shared);
        Self { shared }
    }

    /// Counts what the layer has done since it was built.
    pub fn snapshot(&self) -> DedupeSnapshot {
        self.shared.snapshot()
    }

    /// Waits until no keyed request is in flight.
    ///
    /// A server's graceful shutdown does not wait for a handler whose caller has left, or for a
    /// response that is still to be stored. Await this once the server has stopped, under a timeout
    /// of your own.
    pub async fn idle(&self) {
        self.shared.capacity.idle().await;
    }
}

impl<S> Layer<S> for DedupeLayer {
    type Service = DedupeService<S>;

    fn layer(&self, inner: S) -> DedupeService<S> {
        DedupeService::new(inner, self.shared.clone())
    }
}
