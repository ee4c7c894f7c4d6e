//! The settings in effect, and how they are replaced while calls are being made.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use stormbreak_core::internal::{Local, Striped};

use super::draft::{ControlSettings, Draft};
use crate::dependency::{Settings, Shared};
use crate::{BuildError, Hedging};

/// What every clone of a [`Dependency`](crate::Dependency) points to.
pub(crate) struct Live {
    /// The settings that it was built with. Every later `Shared` has the same budget, breaker, limit
    /// and telemetry as this one.
    pub(crate) first: Striped<Shared>,
    /// Empty until the first update, so that a dependency that is never updated does not pay for
    /// reading an `ArcSwap` on each call.
    latest: OnceLock<ArcSwap<Striped<Shared>>>,
    /// What the settings in effect were made from. Its `controls` are those that this dependency has
    /// changed. An update holds the lock throughout, and a call never takes it.
    draft: Mutex<Draft>,
    #[cfg(feature = "serde")]
    pub(crate) baseline: super::Baseline,
}

impl Live {
    /// `shared` must have been made from `draft`, which has been checked.
    pub(crate) fn new(
        shared: Shared,
        draft: Draft,
        #[cfg(feature = "serde")] baseline: super::Baseline,
    ) -> Result<Self, BuildError> {
        draft.controls.clone().apply_to(&shared)?;
        shared.limit.let_go_unless_adaptive();
        warn_if_attempt_timeout_is_unreachable(&shared, None);
        Ok(Self {
            first: Striped::new(shared),
            latest: OnceLock::new(),
            draft: Mutex::new(draft),
            #[cfg(feature = "serde")]
            baseline,
        })
    }

    /// The settings in effect, and the controls.
    #[inline]
    pub(crate) fn current(&self) -> Local<Shared> {
        match self.latest.get() {
            None => self.first.local(),
            Some(latest) => load(latest),
        }
    }

    /// Changes the settings that `edit` sets, and keeps the others.
    pub(crate) fn edit(&self, edit: impl FnOnce(&mut Draft)) -> Result<(), BuildError> {
        let in_effect = self.lock();
        let mut draft = in_effect.clone();
        let earlier = mem::take(&mut draft.controls);
        edit(&mut draft);
        let changes = draft.controls.clone();
        draft.controls = draft.controls.or(earlier);
        self.commit(in_effect, draft, changes)
    }

    /// Replaces every setting. A control that was changed earlier, and that `draft` does not set,
    /// goes back to the baseline.
    #[cfg(feature = "serde")]
    pub(crate) fn replace(&self, draft: Draft) -> Result<(), BuildError> {
        let in_effect = self.lock();
        let changes = draft.controls.clone().or(self.baseline.undo(&in_effect.controls));
        self.commit(in_effect, draft, changes)
    }

    fn commit(
        &self,
        mut in_effect: MutexGuard<'_, Draft>,
        mut draft: Draft,
        changes: ControlSettings,
    ) -> Result<(), BuildError> {
        let backoff = draft.check()?;
        let old = self.current();
        keep_learned_state(&mut draft.settings, &old.settings);
        let new = Striped::new(old.with_settings(draft.settings.clone(), backoff));
        changes.apply_to(&new)?;
        let published = Arc::new(new.clone());
        self.latest.get_or_init(|| ArcSwap::new(published.clone())).store(published);
        *in_effect = draft;
        drop(in_effect);

        // These can run the user's hooks and log subscriber, which may make an update of their own.
        new.limit.let_go_unless_adaptive();
        tracing::info!(dependency = &*new.telemetry.name, "settings updated");
        warn_if_attempt_timeout_is_unreachable(&new, Some(&old.settings));
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Draft> {
        self.draft.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[inline(never)]
fn load(latest: &ArcSwap<Striped<Shared>>) -> Local<Shared> {
    latest.load().local()
}

/// Keeps the old hedging, pacing and pause, with what they know, if their settings have not changed.
fn keep_learned_state(new: &mut Settings, old: &Settings) {
    let setting = |settings: &Settings| settings.hedging.as_ref().map(Hedging::fixed_delay);
    if setting(new) == setting(old) {
        new.hedging = old.hedging.clone();
    }
    if let (Some(new), Some(old)) = (&mut new.pacing, &old.pacing)
        && new.pause().has_settings_of(old.pause())
    {
        *new = old.clone();
    }
    if let (Some(new), Some(old)) = (&mut new.pause, &old.pause)
        && new.has_settings_of(old)
    {
        *new = old.clone();
    }
}

/// Warns once for each pair of values, however often they are reloaded.
fn warn_if_attempt_timeout_is_unreachable(shared: &Shared, old: Option<&Settings>) {
    let times = |settings: &Settings| (settings.attempt_timeout, settings.deadline);
    let (attempt_timeout, deadline) = times(&shared.settings);
    let is_new = old.map(times) != Some((attempt_timeout, deadline));
    if is_new && attempt_timeout != u64::MAX && attempt_timeout > deadline {
        tracing::warn!(
            dependency = &*shared.telemetry.name,
            attempt_timeout = ?Duration::from_nanos(attempt_timeout),
            deadline = ?Duration::from_nanos(deadline),
            "the attempt timeout is longer than the deadline, so the deadline ends a slow attempt \
             first and it is never retried; lower `attempt_timeout` or raise `deadline`"
        );
    }
}
