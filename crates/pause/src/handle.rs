use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use stormbreak_core::internal::{Jitter, Scopes, Striped};

use crate::SharedPauseBuilder;
use crate::builder::Settings;
use crate::control::PauseControl;

/// The pause that a dependency has asked for. Clones share it.
#[derive(Clone)]
pub struct SharedPause {
    control: Striped<PauseControl>,
    settings: Settings,
    /// `None` in the pause of a scope.
    scopes: Option<Arc<(Scopes<PauseControl>, Jitter)>>,
}

impl SharedPause {
    /// Starts from the defaults.
    pub fn builder() -> SharedPauseBuilder {
        SharedPauseBuilder::default()
    }

    pub(crate) fn new(settings: Settings, jitter: Jitter) -> Self {
        let control = Striped::new(new_control(settings, &jitter));
        Self {
            control,
            settings,
            scopes: Some(Arc::new((Scopes::new(settings.max_scopes), jitter))),
        }
    }

    /// The time until the pause ends, or `None` if there is no pause now. Each scope has its own.
    pub fn remaining(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.control.remaining())).filter(|left| !left.is_zero())
    }

    /// The separate pause of one scope, such as a host or a tenant. It has this one's settings.
    ///
    /// At [`max_scopes`](SharedPauseBuilder::max_scopes), scopes that are neither in use nor paused
    /// are forgotten. If none can be forgotten, or `name` is over 512 bytes, this returns a new
    /// pause that is not kept.
    #[must_use]
    pub fn scope(&self, name: &str) -> Self {
        let Some((scopes, jitter)) = self.scopes.as_deref() else { return self.clone() };
        let control =
            scopes.get(name, |_| new_control(self.settings, jitter), PauseControl::is_forgettable);
        Self { control, settings: self.settings, scopes: None }
    }

    /// A builder with this pause's settings, but without its seed.
    #[doc(hidden)]
    pub fn to_builder(&self) -> SharedPauseBuilder {
        let mut builder = Self::builder();
        builder.settings = self.settings;
        builder
    }

    #[doc(hidden)]
    pub fn has_settings_of(&self, other: &Self) -> bool {
        self.settings == other.settings
    }

    #[doc(hidden)]
    #[inline]
    pub fn control(&self) -> &Striped<PauseControl> {
        &self.control
    }
}

fn new_control(settings: Settings, jitter: &Jitter) -> PauseControl {
    PauseControl::new(settings, jitter.clone())
}

impl Default for SharedPause {
    fn default() -> Self {
        Self::new(Settings::default(), Jitter::default())
    }
}

impl fmt::Debug for SharedPause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedPause")
            .field("max_pause", &Duration::from_nanos(self.settings.max_pause))
            .field("max_waiting", &self.settings.max_waiting)
            .field("max_scopes", &self.settings.max_scopes)
            .finish_non_exhaustive()
    }
}
