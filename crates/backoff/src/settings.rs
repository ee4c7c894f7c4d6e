use std::fmt;
use std::time::Duration;

use stormbreak_core::BuildError;
use stormbreak_core::internal::{Jitter, RetryRules, ceiling, nanos, require};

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
            },
            base: nanos(Duration::from_millis(250)),
            cap: nanos(Duration::from_secs(20)),
            jitter: Jitter::default(),
        }
    }
}

impl fmt::Debug for JitterBackoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JitterBackoff")
            .field("attempts", &self.rules.attempts)
            .field("base", &Duration::from_nanos(self.base))
            .field("cap", &Duration::from_nanos(self.cap))
            .field("max_hint", &Duration::from_nanos(self.rules.max_hint))
            .field("only_on_reset", &self.rules.resets_only)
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

    /// Makes the waits repeatable, for tests. Instances that share a seed retry in step.
    pub fn seed(self, seed: u64) -> Self {
        Self(JitterBackoff { jitter: Jitter::new(Some(seed)), ..self.0 })
    }

    /// Makes the settings.
    ///
    /// # Errors
    /// Names the setting that is out of range.
    pub fn build(self) -> Result<JitterBackoff, BuildError> {
        require(
            self.0.rules.attempts > 0,
            "attempts",
            "must be at least 1, since it counts the first",
        )?;
        Ok(self.0)
    }
}
