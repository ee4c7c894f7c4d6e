use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use stormbreak_core::internal::{Frame, Phase};
use tower_layer::Layer;
use tower_service::Service;

use crate::IdempotencyKeyBuilder;
use crate::key::new_key;
use crate::settings::Settings;

/// A request that can carry an idempotency key. Implemented for `http::Request` and, with the
/// `reqwest` feature, for `reqwest::Request`.
///
/// ```
/// # use stormbreak_idempotency::CarriesKey;
/// struct Transfer { key: Option<String>, cents: u64 }
///
/// impl CarriesKey for Transfer {
///     fn ensure_key(&mut self, _name: &str, new_key: impl FnOnce() -> String) -> bool {
///         self.key.get_or_insert_with(new_key);
///         true
///     }
/// }
/// ```
pub trait CarriesKey {
    /// Gives the request `new_key()` under `name`, unless it has a key already or needs none.
    /// Returns whether it now has one.
    fn ensure_key(&mut self, name: &str, new_key: impl FnOnce() -> String) -> bool;
}

/// Gives each call a key. It goes above the retry loop, never rejects, and keeps the inner error type.
#[derive(Clone, Debug)]
pub struct IdempotencyKeyLayer {
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    settings: Settings,
    has_warned: AtomicBool,
}

impl IdempotencyKeyLayer {
    /// The layer with its defaults.
    pub fn new() -> Self {
        Self::with_settings(Settings::default())
    }

    /// Starts from the defaults.
    pub fn builder() -> IdempotencyKeyBuilder {
        IdempotencyKeyBuilder(Settings::default())
    }

    pub(crate) fn with_settings(settings: Settings) -> Self {
        Self { shared: Arc::new(Shared { settings, has_warned: AtomicBool::new(false) }) }
    }

    #[doc(hidden)]
    pub fn to_builder(&self) -> IdempotencyKeyBuilder {
        IdempotencyKeyBuilder(self.shared.settings.clone())
    }

    /// Gives `request` a key if it needs one, and returns whether it has one.
    #[doc(hidden)]
    pub fn apply(&self, request: &mut impl CarriesKey) -> bool {
        let settings = &self.shared.settings;
        request.ensure_key(&settings.header, || new_key(settings.quoted))
    }

    #[inline]
    fn warn_if_below_retry_loop(&self) {
        // In any other phase, the loop belongs to an enclosing call and this is a new call.
        let is_below =
            |above: &mut Frame| above.stack.under_loop && above.stack.phase == Phase::Calling;
        if Frame::with_current(is_below) == Some(true) {
            self.warn_once();
        }
    }

    #[cold]
    fn warn_once(&self) {
        if !self.shared.has_warned.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "the idempotency key layer is below the retry loop, so each attempt gets a different \
                 key and a retried write can take effect twice. Put `IdempotencyKeyLayer` above \
                 `JitterBackoffLayer`, or with a `Dependency` use its builder's `idempotency_keys()` \
                 in place of the layer"
            );
        }
    }
}

impl Default for IdempotencyKeyLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for IdempotencyKeyLayer {
    type Service = IdempotencyKeyService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        IdempotencyKeyService { inner, layer: self.clone() }
    }
}

/// The service of [`IdempotencyKeyLayer`].
#[derive(Clone, Debug)]
pub struct IdempotencyKeyService<S> {
    inner: S,
    layer: IdempotencyKeyLayer,
}

impl<S> IdempotencyKeyService<S> {
    stormbreak_core::inner_accessors!();
}

impl<S: Service<Req>, Req: CarriesKey> Service<Req> for IdempotencyKeyService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Req) -> S::Future {
        let settings = &self.layer.shared.settings;
        request.ensure_key(&settings.header, || {
            self.layer.warn_if_below_retry_loop();
            new_key(settings.quoted)
        });
        self.inner.call(request)
    }
}
