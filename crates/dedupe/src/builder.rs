use std::fmt;
use std::time::Duration;

use http::HeaderName;
use http::request::Parts;
use stormbreak_core::BuildError;

use crate::settings::{CallerHook, FilterHook, FingerprintHook, Limits, Settings};
use crate::shared::Shared;
use crate::store::ErasedStore;
use crate::{DedupeLayer, MemoryStore, Store};

/// Longer durations are cut to this, which keeps every store's date arithmetic in range.
const LONGEST_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
/// Stores count whole milliseconds, and a lease is renewed after each third of it.
const SHORTEST_DURATION: Duration = Duration::from_millis(3);
/// Redis refuses a value over 512 MB, and Postgres one over 1 GB.
const LARGEST_RESPONSE: usize = 256 << 20;

/// Settings for a [`DedupeLayer`]. The [crate's page](crate#defaults) lists the defaults.
#[must_use]
pub struct DedupeBuilder {
    namespace: String,
    header: String,
    caller: Result<CallerHook, BuildError>,
    is_single_caller: bool,
    only_if: FilterHook,
    fingerprint: FingerprintHook,
    max_buffered_bytes: Option<usize>,
    abandoned_handler_timeout: Option<Duration>,
    require_key: bool,
    limits: Limits,
    store: Box<dyn ErasedStore>,
}

impl DedupeBuilder {
    pub(crate) fn new() -> Self {
        Self {
            namespace: "default".to_owned(),
            header: "idempotency-key".to_owned(),
            caller: Err(BuildError::new(
                "caller",
                "say how callers are told apart, with caller, caller_header or single_caller",
            )),
            is_single_caller: false,
            only_if: Box::new(|_| true),
            fingerprint: Box::new(|_, _| None),
            max_buffered_bytes: None,
            abandoned_handler_timeout: None,
            require_key: false,
            limits: Limits {
                retention: Duration::from_secs(24 * 60 * 60),
                lease: Duration::from_secs(30),
                retry_after: Duration::from_secs(1),
                handler_timeout: Duration::from_secs(5 * 60),
                abandoned_handler_timeout: Duration::from_secs(5),
                store_timeout: Duration::from_secs(3),
                request_body_timeout: Duration::from_secs(30),
                max_request_bytes: 4 << 20,
                max_response_bytes: 1 << 20,
                max_buffered_bytes: 256 << 20,
                max_in_flight: 10_000,
                limit_callers: true,
            },
            store: Box::new(MemoryStore::new()),
        }
    }

    /// Sets how a request's caller is identified, so that no caller gets another's response. A
    /// keyed request is rejected with 400 if `identify` returns `None`. Only a hash of the result
    /// is stored.
    ///
    /// Return an account id that your authentication layer left in the extensions, and include the
    /// tenant if ids are unique only within one. It must be the same on every attempt. A token or a
    /// signature is not, and a repeat that seems to come from another caller runs the handler again.
    pub fn caller<C: AsRef<[u8]>>(
        mut self,
        identify: impl Fn(&Parts) -> Option<C> + Send + Sync + 'static,
    ) -> Self {
        self.is_single_caller = false;
        self.caller =
            Ok(Box::new(move |request| identify(request).map(|caller| caller.as_ref().to_vec())));
        self
    }

    /// Identifies the caller by a header that is the same on every attempt, such as an account id
    /// that your gateway sets. `authorization` qualifies only if it holds a fixed API key.
    ///
    /// A keyed request is rejected with 400 if the header is missing, is empty or has two different values.
    pub fn caller_header(mut self, name: impl AsRef<str>) -> Self {
        match header_name("caller_header", name.as_ref()) {
            Ok(name) => self.caller(move |request| {
                let mut values = request.headers.get_all(&name).iter();
                let first = values.next().filter(|value| !value.is_empty())?;
                values.all(|value| value == first).then(|| first.clone())
            }),
            Err(error) => {
                self.caller = Err(error);
                self
            }
        }
    }

    /// Treats all requests as coming from one caller. Anyone who repeats a request with its key gets
    /// the stored response.
    pub fn single_caller(self) -> Self {
        Self { is_single_caller: true, ..self.caller(|_| Some([])) }
    }

    /// Where records are kept. Instances of one service must share a store.
    pub fn store(mut self, store: impl Store) -> Self {
        self.store = Box::new(store);
        self
    }

    /// Keeps this service's records and derived keys apart from those of other services on the same
    /// store, and labels its metrics. Changing it forgets every key.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// The request header that holds the key.
    pub fn header(mut self, name: impl AsRef<str>) -> Self {
        self.header = name.as_ref().to_owned();
        self
    }

    /// Rejects a POST, PATCH or gRPC call that has no key with 400. Idempotent methods need none.
    pub fn require_key(mut self) -> Self {
        self.require_key = true;
        self
    }

    /// Applies the layer only to requests for which `applies` returns `true`. Others pass through
    /// unchanged, even if they have a key. Use this to leave out streaming routes, because the layer
    /// buffers a keyed request and its response in full.
    pub fn only_if(mut self, applies: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.only_if = Box::new(applies);
        self
    }

    /// Chooses what must be equal for two requests with the same key to count as the same request.
    /// A request that differs from the first one with its key is rejected with 422.
    ///
    /// By default the method, path, query and body are compared. When `content` returns `Some`, its
    /// bytes are compared in place of the query and the body. When it returns `None`, the default
    /// applies to that request. Only a hash is stored.
    ///
    /// ```
    /// use serde_json::Value;
    /// use stormbreak_dedupe::DedupeLayer;
    ///
    /// // The client writes a new `sent_at` into each attempt.
    /// let settings = DedupeLayer::builder().fingerprint(|request, body| {
    ///     let mut document: Value = serde_json::from_slice(body).ok()?;
    ///     document.as_object_mut()?.remove("sent_at");
    ///     serde_json::to_vec(&(request.uri.query(), document)).ok()
    /// });
    /// ```
    ///
    /// All instances that share a store need the same hook. After the hook is added or changed, a
    /// repeat of an earlier request gets 422 in place of the stored response.
    pub fn fingerprint<C: Into<Vec<u8>>>(
        mut self,
        content: impl Fn(&Parts, &[u8]) -> Option<C> + Send + Sync + 'static,
    ) -> Self {
        self.fingerprint = Box::new(move |request, body| content(request, body).map(Into::into));
        self
    }

    /// How long a response is replayed. After that, its key counts as new.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.limits.retention = retention;
        self
    }

    /// How long a claim on a key lasts unless it is renewed. It is renewed after each third of this
    /// time. A longer lease survives a longer store outage, and a shorter one frees the keys of a
    /// crashed process sooner.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.limits.lease = lease;
        self
    }

    /// How long a repeat is told to wait while the first request runs; HTTP rounds it up to whole
    /// seconds. Callers have few attempts, so set it near the time that a slow request takes.
    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.limits.retry_after = wait;
        self
    }

    /// How long a handler and its response body may take. This replaces the caller's deadline.
    /// When the time is up, the handler is dropped and a 504 is stored.
    ///
    /// A handler gets all of this time even if its caller leaves, unless you also set
    /// [`abandoned_handler_timeout`](Self::abandoned_handler_timeout).
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.limits.abandoned_handler_timeout = timeout;
        self.limits.handler_timeout = timeout;
        self
    }

    /// How long a handler is sure to go on running after its caller has left.
    ///
    /// Such a handler normally runs to its end. But handlers that hang would soon take all the room,
    /// and every keyed request would get 503. So after this time a handler is dropped, and a 504
    /// stored, if all of these hold:
    ///
    /// - A new request finds no room, and it is not a repeat of a key that this instance is running.
    /// - If that request was refused only for its [caller's share](Self::limit_callers), the handler is
    ///   that caller's own.
    /// - At least half of the requests in flight have lost their callers.
    ///
    /// The new request's caller loses its own handlers first, starting with the oldest. If healthy
    /// handlers can outlast their callers by more than this time, raise it. `Duration::MAX` turns this
    /// off.
    ///
    /// The default is 5 s, or [`handler_timeout`](Self::handler_timeout) if you set that.
    pub fn abandoned_handler_timeout(mut self, timeout: Duration) -> Self {
        self.abandoned_handler_timeout = Some(timeout);
        self
    }

    /// How long one store operation may take, and how long it may wait to be sent to a busy store.
    /// A third of the lease applies if that is shorter.
    ///
    /// The layer sends a store at most its [`max_concurrency`](Store::max_concurrency) of operations at
    /// once. It also sends no more than the store has lately answered within a target time, though it
    /// always allows 8. The target is half of this timeout. For a distant store, whose lowest latency
    /// is over a third of the timeout, it is 1.5 times that latency, or halfway from there to the
    /// timeout if that is less. Other operations wait, and storing a response or renewing a claim goes
    /// ahead of a new key.
    ///
    /// A burst of new keys may wait for all of this time. If more keep arriving after the oldest has
    /// waited a third of it, the store counts as overloaded. A new key then waits for at most a
    /// thirtieth of it, and gets 503 if its turn has not come.
    pub fn store_timeout(mut self, timeout: Duration) -> Self {
        self.limits.store_timeout = timeout;
        self
    }

    /// How long a keyed request's body may take to arrive. A slower one is rejected with 408.
    pub fn request_body_timeout(mut self, timeout: Duration) -> Self {
        self.limits.request_body_timeout = timeout;
        self
    }

    /// The largest body of a keyed request. A larger one is rejected with 413.
    pub fn max_request_bytes(mut self, bytes: usize) -> Self {
        self.limits.max_request_bytes = bytes;
        self
    }

    /// The largest response body that is stored, 256 MiB at most; headers and trailers get 64 KiB
    /// more. The first caller gets a larger response whole, and a repeat gets 410.
    pub fn max_response_bytes(mut self, bytes: usize) -> Self {
        self.limits.max_response_bytes = bytes;
        self
    }

    /// How many bytes of request and response bodies the layer may hold in memory, for all requests
    /// together. The default is 256 MiB, or `max_request_bytes` if that is larger.
    ///
    /// A request that does not fit is rejected with 503, or with 413 if it could never fit. Requests
    /// leave an eighth of this limit for responses. A response that still does not fit is sent to
    /// the first caller without being stored, and a repeat gets 410.
    ///
    /// A replayed response counts until it has been sent, and the repeat gets 503 if it does not
    /// fit. Replays from a [`MemoryStore`] are not counted, because they share the store's copy.
    ///
    /// A request's body counts until its handler returns, and a response's until it is stored. A record
    /// on its way to or from the store is not counted.
    pub fn max_buffered_bytes(mut self, bytes: usize) -> Self {
        self.max_buffered_bytes = Some(bytes);
        self
    }

    /// How many keyed requests may be arriving, running or waiting to be stored. More are rejected
    /// with 503.
    pub fn max_in_flight(mut self, requests: usize) -> Self {
        self.limits.max_in_flight = requests;
        self
    }

    /// Whether each caller is limited to three quarters of the room that other callers leave free.
    ///
    /// This applies to `max_in_flight`, `max_buffered_bytes` and the limits of a [`MemoryStore`], so
    /// that one caller cannot use them up for the rest. A caller over its share gets 503. It is on
    /// by default, and has no effect with [`single_caller`](Self::single_caller).
    ///
    /// For example, of 10,000 requests in flight one caller can have 7,500, and a second one 1,875.
    /// Postgres and Redis do not count records by caller, so put a rate limit outside the layer if
    /// callers could fill them.
    pub fn limit_callers(mut self, limit: bool) -> Self {
        self.limits.limit_callers = limit;
        self
    }

    /// Builds the layer, or returns an error that names the setting that is wrong.
    pub fn build(self) -> Result<DedupeLayer, BuildError> {
        let mut limits = self.limits;
        if let Some(timeout) = self.abandoned_handler_timeout {
            limits.abandoned_handler_timeout = timeout;
        }
        for (setting, duration) in [
            ("retention", &mut limits.retention),
            ("lease", &mut limits.lease),
            ("retry_after", &mut limits.retry_after),
            ("handler_timeout", &mut limits.handler_timeout),
            ("abandoned_handler_timeout", &mut limits.abandoned_handler_timeout),
            ("store_timeout", &mut limits.store_timeout),
            ("request_body_timeout", &mut limits.request_body_timeout),
        ] {
            if *duration < SHORTEST_DURATION {
                return Err(BuildError::new(setting, "must be at least 3 ms"));
            }
            *duration = LONGEST_DURATION.min(*duration);
        }
        if limits.max_in_flight == 0 {
            return Err(BuildError::new("max_in_flight", "must be at least 1"));
        }
        if limits.max_response_bytes > LARGEST_RESPONSE {
            return Err(BuildError::new("max_response_bytes", "must be at most 256 MiB"));
        }
        if self.max_buffered_bytes == Some(0) {
            return Err(BuildError::new("max_buffered_bytes", "must be at least 1"));
        }
        let default_buffered_bytes = limits.max_buffered_bytes.max(limits.max_request_bytes);
        limits.max_buffered_bytes = self.max_buffered_bytes.unwrap_or(default_buffered_bytes);
        limits.max_request_bytes = limits.max_request_bytes.min(limits.max_buffered_bytes);
        limits.limit_callers &= !self.is_single_caller;
        // A slow claim or renewal must leave time for the next one.
        limits.store_timeout = limits.store_timeout.min(limits.lease / 3);
        let settings = Settings {
            namespace: self.namespace.into(),
            header: header_name("header", &self.header)?,
            caller: self.caller?,
            only_if: self.only_if,
            fingerprint: self.fingerprint,
            require_key: self.require_key,
            limits,
        };
        Ok(DedupeLayer::new(Shared::new(settings, self.store)))
    }
}

fn header_name(setting: &'static str, name: &str) -> Result<HeaderName, BuildError> {
    name.parse().map_err(|_| BuildError::new(setting, format!("{name:?} is not a header name")))
}

impl fmt::Debug for DedupeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DedupeBuilder")
            .field("namespace", &self.namespace)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
