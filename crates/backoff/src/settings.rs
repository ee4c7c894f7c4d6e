use std::fmt;
use std::time::Duration;

use stormbreak_core::BuildError;
use stormbreak_core::internal::{Jitter, RateLimitWait, RetryRules, ceiling, nanos, require};

/// How many attempts a call gets, and how long it waits between them.
///
/// With the `tower` feature it implements tower's `MakeBackoff`, so that a policy for tower's own
/// `Retry` can use it.
#[derive(Clone)]
pub struct JitterBackoff {
    rules: RetryRules,
    base: u64,
    cap: u64,
    jitter: Jitter,
}

const DEFAULT_BASE: u64 = 250_000_000;
const DEFAULT_CAP: u64 = 20_000_000_000;

/// With the default base this is a second, which is the shortest window that quotas commonly have.
fn guessed_wait(base: u64, cap: u64) -> RateLimitWait {
    RateLimitWait::Guessed { first: base.saturating_mul(4), cap }
}

impl JitterBackoff {
    /// Starts from the defaults.
    pub fn builder() -> JitterBackoffBuilder {
        Self::default().into_builder()
    }

    /// Starts from these settings.
    pub fn into_builder(self) -> JitterBackoffBuilder {
        JitterBackoffBuilder(self)
    }

    /// Draws the wait before retry number `retry`, counted from 0.
    pub fn wait(&self, retry: u32) -> Duration {
        Duration::from_nanos(self.draw(retry, u64::MAX))
    }

    #[doc(hidden)]
    pub fn draw(&self, retry: u32, longest: u64) -> u64 {
        if self.rules.resets_only {
            0
        } else {
            self.jitter.up_to(ceiling(self.base, retry, self.cap.min(longest)))
        }
    }

    #[doc(hidden)]
    #[inline]
    pub fn rules(&self) -> &RetryRules {
        &self.rules
    }
}

impl Default for JitterBackoff {
    fn default() -> Self {
        Self {
            rules: RetryRules {
                attempts: 3,
                resets_only: false,
                max_hint: nanos(Duration::from_secs(60)),
                rate_limit_wait: guessed_wait(DEFAULT_BASE, DEFAULT_CAP),
                retries_refused_writes: false,
            },
            base: DEFAULT_BASE,
            cap: DEFAULT_CAP,
            jitter: Jitter::default(),
        }
    }
}

impl fmt::Debug for JitterBackoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (RateLimitWait::Known(wait) | RateLimitWait::Guessed { first: wait, .. }) =
            self.rules.rate_limit_wait;
        f.debug_struct("JitterBackoff")
            .field("attempts", &self.rules.attempts)
            .field("base", &Duration::from_nanos(self.base))
            .field("cap", &Duration::from_nanos(self.cap))
            .field("max_hint", &Duration::from_nanos(self.rules.max_hint))
            .field("only_on_reset", &self.rules.resets_only)
            .field("rate_limit_wait", &Duration::from_nanos(wait))
            .field("retry_refused_writes", &self.rules.retries_refused_writes)
            .finish_non_exhaustive()
    }
}

/// Builds a [`JitterBackoff`]. The [crate's page](crate) has the defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct JitterBackoffBuilder(JitterBackoff);

impl JitterBackoffBuilder {
    /// The most attempts for one call, the first included.
    ///
    /// Of this, [`never_retry`](Self::never_retry) and
    /// [`retry_once_on_reset`](Self::retry_once_on_reset), the last one called counts.
    pub fn attempts(self, attempts: u32) -> Self {
        Self(JitterBackoff {
            rules: RetryRules { attempts, resets_only: false, ..self.0.rules },
            ..self.0
        })
    }

    /// Makes only one attempt. Use this for an inner hop whose callers do the retrying.
    pub fn never_retry(self) -> Self {
        self.attempts(1)
    }

    /// Makes one retry, at once, and only when the connection was reset and the request is safe to
    /// repeat. Use this for an inner hop that should hide a stale pooled connection and nothing else.
    pub fn retry_once_on_reset(self) -> Self {
        Self(JitterBackoff {
            rules: RetryRules { attempts: 2, resets_only: true, ..self.0.rules },
            ..self.0
        })
    }

    /// The longest wait before the first retry. It doubles for each retry after that.
    pub fn base(self, base: Duration) -> Self {
        Self(JitterBackoff { base: nanos(base), ..self.0 })
    }

    /// The longest wait before any retry, however often `base` has doubled.
    pub fn cap(self, cap: Duration) -> Self {
        Self(JitterBackoff { cap: nanos(cap), ..self.0 })
    }

    /// The longest server hint (`Retry-After`) that is waited for. A hint is never shortened: past
    /// this, the response comes back at once.
    pub fn max_hint(self, longest: Duration) -> Self {
        Self(JitterBackoff {
            rules: RetryRules { max_hint: nanos(longest), ..self.0.rules },
            ..self.0
        })
    }

    /// How long to wait after a rate limit that gives no hint, such as a bare 429. Use it when the API's
    /// documentation says how long; GitHub's asks for a minute.
    ///
    /// It then counts as the server's hint: it is never shortened, it must not be over
    /// [`max_hint`](Self::max_hint), and it starts a `Dependency`'s shared pause.
    ///
    /// By default the wait is four times the [`base`](Self::base). It doubles with each retry up to the
    /// [`cap`](Self::cap), and takes at most half of the time left. The usual jitter is added to either.
    pub fn rate_limit_wait(mut self, wait: Duration) -> Self {
        self.0.rules.rate_limit_wait = RateLimitWait::Known(nanos(wait));
        self
    }

    /// Whether to retry a request that is not safe to repeat, such as a POST, after the server has refused
    /// it. Turn this on for a server that does none of the work before it refuses.
    ///
    /// | protocol | a refusal is |
    /// |---|---|
    /// | HTTP | a 429, a 529, a 403 that says how long to wait, or Envoy's rate limit |
    /// | gRPC | RESOURCE_EXHAUSTED with a pushback or a `RetryInfo`, or Envoy's rate limit |
    /// | your own classifier's | [`Outcome::throttled`](stormbreak_core::Outcome::throttled) |
    ///
    /// After a 502, a 503, a timeout or a lost connection, the request may have had its effect, and is
    /// still not retried. Nor is it if reqwest has followed a redirect to another path, and that refused.
    pub fn retry_refused_writes(mut self, is_on: bool) -> Self {
        self.0.rules.retries_refused_writes = is_on;
        self
    }

    /// Makes the waits repeatable, for tests. Instances that share a seed retry in step.
    pub fn seed(self, seed: u64) -> Self {
        Self(JitterBackoff { jitter: Jitter::new(Some(seed)), ..self.0 })
    }

    /// Makes the settings.
    ///
    /// # Errors
    /// Names the setting that is out of range.
    pub fn build(mut self) -> Result<JitterBackoff, BuildError> {
        require(
            self.0.rules.attempts > 0,
            "attempts",
            "must be at least 1, since it counts the first",
        )?;
        match self.0.rules.rate_limit_wait {
            RateLimitWait::Known(wait) => require(
                wait <= self.0.rules.max_hint,
                "rate_limit_wait",
                "must not be longer than `max_hint`",
            )?,
            RateLimitWait::Guessed { .. } => {
                self.0.rules.rate_limit_wait = guessed_wait(self.0.base, self.0.cap);
            }
        }
        Ok(self.0)
    }
}
