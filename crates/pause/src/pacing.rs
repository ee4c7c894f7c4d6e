use std::fmt;
use std::time::Duration;

use stormbreak_core::BuildError;
use stormbreak_core::internal::nanos;

use crate::machine::Rate;
use crate::{SharedPause, SharedPauseBuilder};

/// Keeps attempts within a dependency's quota. It includes a [`SharedPause`]. Clones share it, so give
/// clones of one `Pacing` to everything that is under the same quota.
///
/// ```
/// # fn main() -> Result<(), stormbreak_core::BuildError> {
/// use std::time::Duration;
/// use stormbreak_pause::Pacing;
///
/// const MINUTE: Duration = Duration::from_secs(60);
/// let unknown = Pacing::default();
/// let known = Pacing::builder().requests(500, MINUTE).cost(90_000, MINUTE).build()?;
/// # Ok(()) }
/// ```
///
/// # Rules
///
/// An attempt is sent when all of these allow it.
///
/// | source | rule |
/// |---|---|
/// | [`requests`](PacingBuilder::requests), [`cost`](PacingBuilder::cost) | Attempts are spaced evenly, at 98% of the quota, with bursts of at most a sixtieth of it. Each goes once those before it are paid for, so no call is too large. |
/// | rate-limit headers | Attempts go at full speed until what the latest response said was left is used up, and then wait until it renews. |
/// | a throttled attempt with a hint | The [pause](crate#what-starts-a-pause). |
/// | any throttled attempt | The learned rate. It starts at what the dependency has just accepted, or at up to 30 a second if that is more. It is cut at most once in a round trip: by 10%, or after a hint by 1.5% to 20%. In between it rises, whether or not it is used, the more slowly the longer the dependency's pauses are. |
/// | throttling that goes on far below the rate that was being accepted | The rate is not its cause. The rate rises again, and that share of throttled attempts no longer cuts it. |
///
/// Calls wait in order of arrival. One that is not patient fails at once with `ErrorKind::Paused` if its
/// wait is expected to take over three quarters of its time.
#[derive(Clone)]
pub struct Pacing(pub(crate) SharedPause);

impl Pacing {
    /// Starts from the defaults, which state no quota.
    pub fn builder() -> PacingBuilder {
        let mut pause = SharedPause::builder();
        pause.settings.paces = true;
        PacingBuilder(pause)
    }

    /// Corrects the cost of a call that was sent with `Overrides::cost(estimated)`, once its response has
    /// shown the `actual` cost. Later calls pay the difference or get it back.
    pub fn correct(&self, estimated: u32, actual: u32) {
        self.0.control().correct(estimated, actual);
    }

    /// The separate pacing of one scope, such as a host or a tenant, which has the whole quota to itself.
    /// See [`SharedPause::scope`].
    #[must_use]
    pub fn scope(&self, name: &str) -> Self {
        Self(self.0.scope(name))
    }

    /// The pause that it includes.
    pub fn pause(&self) -> &SharedPause {
        &self.0
    }

    /// A builder with this pacing's settings, but without its seed.
    #[doc(hidden)]
    pub fn to_builder(&self) -> PacingBuilder {
        PacingBuilder(self.0.to_builder())
    }
}

impl Default for Pacing {
    /// Learns the quota from the dependency's answers.
    fn default() -> Self {
        Self(SharedPause::new(Self::builder().0.settings, Default::default()))
    }
}

impl fmt::Debug for Pacing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = self.0.to_builder().settings;
        let show = |rate: Rate| (rate.amount, Duration::from_nanos(rate.period));
        f.debug_struct("Pacing")
            .field("requests", &settings.requests.map(show))
            .field("cost", &settings.cost.map(show))
            .field("pause", &self.0)
            .finish()
    }
}

/// Builds a [`Pacing`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PacingBuilder(SharedPauseBuilder);

impl PacingBuilder {
    /// States a quota of `amount` attempts in each period of `per`.
    pub fn requests(mut self, amount: u64, per: Duration) -> Self {
        self.0.settings.requests = Some(Rate { amount, period: nanos(per) });
        self
    }

    /// States a quota of some cost, such as tokens or bytes. A call gives its cost with
    /// `Overrides::cost`, and each of its attempts is charged that. See also [`Pacing::correct`].
    pub fn cost(mut self, amount: u64, per: Duration) -> Self {
        self.0.settings.cost = Some(Rate { amount, period: nanos(per) });
        self
    }

    /// See [`SharedPauseBuilder::max_pause`].
    pub fn max_pause(self, longest: Duration) -> Self {
        Self(self.0.max_pause(longest))
    }

    /// See [`SharedPauseBuilder::max_waiting`].
    pub fn max_waiting(self, calls: usize) -> Self {
        Self(self.0.max_waiting(calls))
    }

    /// See [`SharedPauseBuilder::max_scopes`].
    pub fn max_scopes(self, scopes: usize) -> Self {
        Self(self.0.max_scopes(scopes))
    }

    /// Makes the random waits the same in every run, for tests.
    pub fn seed(self, seed: u64) -> Self {
        Self(self.0.seed(seed))
    }

    /// Makes the pacing.
    ///
    /// # Errors
    /// Names the setting that is out of range.
    pub fn build(self) -> Result<Pacing, BuildError> {
        self.0.build().map(Pacing)
    }
}
