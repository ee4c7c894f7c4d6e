use std::hash::Hash;
use std::time::Duration;

use crate::Route;

/// Settings for one request that differ from its dependency's.
///
/// Put it in an `http` or tonic request's extensions, or pass it to the preset's `send_with`.
///
/// ```
/// # use stormbreak_core::Overrides;
/// # use std::time::Duration;
/// let search = Overrides::new().safe().deadline(Duration::from_millis(300));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Overrides(pub(crate) RequestOptions);

/// The parts of [`Overrides`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestOptions {
    /// The request's own time limit, in nanoseconds; `u64::MAX` for none.
    pub deadline: u64,
    /// The nanoseconds that replace the dependency's deadline if they are longer; 0 for none.
    pub extended_deadline: u64,
    /// The nanoseconds of an inherited deadline that the call leaves unused.
    pub reserved: u64,
    /// The nanoseconds that replace the dependency's idle timeout; 0 for none.
    pub idle_timeout: u64,
    /// The route that the user has named.
    pub route: Option<Route>,
    /// What each attempt takes from a quota of cost.
    pub cost: u32,
    /// Wait where other calls are refused.
    pub patient: bool,
    /// Make one attempt only.
    pub no_retry: bool,
    /// Never send two attempts at once.
    pub no_hedge: bool,
    /// The user says that the request is safe to repeat.
    pub safe: bool,
    /// The request is a write with an idempotency key. It may be repeated, but not hedged.
    pub keyed: bool,
    /// The deadline ends at the response's headers.
    pub long_stream: bool,
    /// The response's body is resumed if it breaks off.
    pub is_download: bool,
    /// The request asks for the rest of a download, whose call has been counted already.
    pub is_resumed: bool,
}

impl Overrides {
    /// Overrides nothing.
    #[inline]
    pub const fn new() -> Self {
        Self(RequestOptions {
            deadline: u64::MAX,
            extended_deadline: 0,
            reserved: 0,
            idle_timeout: 0,
            route: None,
            cost: 0,
            patient: false,
            no_retry: false,
            no_hedge: false,
            safe: false,
            keyed: false,
            long_stream: false,
            is_download: false,
            is_resumed: false,
        })
    }

    /// Limits this call's time. The earliest of this, the configured and the inherited deadline wins.
    pub fn deadline(self, limit: Duration) -> Self {
        Self(RequestOptions { deadline: crate::time::nanos(limit), ..self.0 })
    }

    /// Gives this call `limit` in place of the dependency's deadline, if `limit` is longer. Use it for
    /// a long poll. An inherited deadline and an attempt timeout still apply.
    pub fn extend_deadline(self, limit: Duration) -> Self {
        Self(RequestOptions { extended_deadline: crate::time::nanos(limit), ..self.0 })
    }

    /// Ends this call `time` before an inherited deadline, which leaves that time for a fallback. It
    /// has no effect on a call that inherits no deadline.
    pub fn reserve(self, time: Duration) -> Self {
        Self(RequestOptions { reserved: crate::time::nanos(time), ..self.0 })
    }

    /// Names the call's [`Route`], so that the breaker and the limit judge it apart from calls with
    /// other names. For HTTP and gRPC it replaces the route that the request's path would give.
    pub fn route(self, name: impl Hash) -> Self {
        Self(RequestOptions { route: Some(Route::named(name)), ..self.0 })
    }

    /// Makes this call patient, as `DependencyBuilder::patient` does for all of a dependency's calls.
    /// It has an effect only under a `Dependency`, and does not turn pacing on.
    pub const fn patient(self) -> Self {
        Self(RequestOptions { patient: true, ..self.0 })
    }

    /// Says what each attempt of this call takes from the quota that `PacingBuilder::cost` states, such
    /// as an estimate of its tokens. The default is 0.
    pub const fn cost(self, cost: u32) -> Self {
        Self(RequestOptions { cost, ..self.0 })
    }

    /// Makes one attempt only.
    pub const fn no_retry(self) -> Self {
        Self(RequestOptions { no_retry: true, ..self.0 })
    }

    /// Says that this request is safe to send again, whatever its method.
    pub const fn safe(self) -> Self {
        Self(RequestOptions { safe: true, ..self.0 })
    }

    #[doc(hidden)]
    #[inline]
    pub fn and(self, other: Self) -> Self {
        Self(self.0.and(other.0))
    }

    /// Says that the call is a write that your own idempotency key makes safe to repeat. Unlike a
    /// [`safe`](Self::safe) call, it is not hedged, and it stays in the tier of replicas that may have
    /// run it. An HTTP request whose key stormbreak adds or knows of needs no such mark.
    pub const fn keyed(self) -> Self {
        Self(RequestOptions { keyed: true, safe: true, ..self.0 })
    }

    #[doc(hidden)]
    pub const fn download(self) -> Self {
        Self(RequestOptions { is_download: true, long_stream: true, no_hedge: true, ..self.0 })
    }

    /// Ends the deadline at the response's headers, so that its body may stream for as long as it
    /// does not go [silent](Self::idle_timeout). No deadline is sent to the server, which would otherwise
    /// cut the stream.
    pub const fn long_stream(self) -> Self {
        Self(RequestOptions { long_stream: true, ..self.0 })
    }

    /// Sets how long the response's body may send nothing, in place of the dependency's idle timeout.
    /// With `Duration::MAX`, a long stream may be silent for ever. Only a `Dependency` applies it.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        Self(RequestOptions { idle_timeout: crate::time::nanos(timeout).max(1), ..self.0 })
    }
}

impl Default for Overrides {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl RequestOptions {
    /// Adds `overrides`, which most requests leave as they are.
    #[inline]
    pub fn add(&mut self, overrides: Overrides) {
        if overrides != Overrides::new() {
            *self = self.and(overrides.0);
        }
    }

    /// Combines two sets of options. Where both limit the time, the shorter limit wins.
    #[inline]
    pub fn and(self, other: Self) -> Self {
        Self {
            deadline: self.deadline.min(other.deadline),
            extended_deadline: self.extended_deadline.max(other.extended_deadline),
            reserved: self.reserved.max(other.reserved),
            idle_timeout: self.idle_timeout.max(other.idle_timeout),
            route: self.route.or(other.route),
            cost: self.cost.max(other.cost),
            patient: self.patient | other.patient,
            keyed: self.keyed | other.keyed,
            no_retry: self.no_retry | other.no_retry,
            no_hedge: self.no_hedge | other.no_hedge,
            safe: self.safe | other.safe,
            long_stream: self.long_stream | other.long_stream,
            is_download: self.is_download | other.is_download,
            is_resumed: self.is_resumed | other.is_resumed,
        }
    }
}

#[doc(hidden)]
impl From<Overrides> for RequestOptions {
    #[inline]
    fn from(overrides: Overrides) -> Self {
        overrides.0
    }
}
