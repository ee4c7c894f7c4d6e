use std::sync::Arc;
use std::task::{Context, Poll};

use tower_service::Service;

use crate::shared::{Shared, Visit};
use crate::{NoFallback, Readdress, ReplicasBuilder, ResponseFuture, Tier};

/// A set of replicas, as one service. `S` is a replica's client. Clones share one state.
///
/// It is always ready. Each request waits for a clone of the client that has been picked for it. The
/// [crate's documentation](crate) has the rules.
pub struct Replicas<S, R = NoFallback> {
    pub(crate) shared: Arc<Shared<S>>,
    /// One for each tier after the first.
    pub(crate) fallbacks: Arc<[R]>,
}

impl<S> Replicas<S> {
    /// Starts a set whose first tier is `tier`. `name` is the `dependency` in its logs and metrics.
    pub fn builder(name: impl Into<String>, tier: Tier<S>) -> ReplicasBuilder<S> {
        ReplicasBuilder::new(name.into(), tier)
    }
}

impl<S: Clone, R> Replicas<S, R> {
    /// Picks a replica and runs `attempt` with its client, which need not be a `Service`. Call this
    /// once in each attempt of `Dependency::run`.
    ///
    /// # Errors
    /// Returns the error of `attempt`.
    pub async fn run<F, T, E>(&self, attempt: impl FnOnce(S) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let (visit, client) = Visit::start(self.shared.clone(), 0);
        let result = attempt(client).await;
        visit.answered(result.is_err());
        result
    }
}

impl<S, R> Clone for Replicas<S, R> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), fallbacks: self.fallbacks.clone() }
    }
}

impl<S: Service<Req> + Clone, R: Readdress<Req>, Req> Service<Req> for Replicas<S, R> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S, R, Req, S::Future>;

    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(self.clone(), request)
    }
}

stormbreak_core::opaque_debug!(Replicas<S, R>);
