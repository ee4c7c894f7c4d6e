//! What a retry loop and a set of replicas below it tell each other.

use std::num::NonZeroU16;
use std::sync::Arc;

use crate::control::{AfterBody, AttemptEnd};
use crate::shared::listeners::Listener;

/// A first attempt and its five resends.
const REMEMBERED: usize = 6;
const NUMBER_BITS: u32 = 13;

/// Identifies a replica within its set, for as long as it is a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReplicaId(NonZeroU16);

impl ReplicaId {
    #[doc(hidden)]
    pub const MAX_TIERS: usize = 1 << (u16::BITS - NUMBER_BITS);
    #[doc(hidden)]
    pub const MAX_IN_TIER: usize = (1 << NUMBER_BITS) - 1;

    /// Both arguments must be below their limits.
    #[doc(hidden)]
    pub fn new(tier: usize, number: usize) -> Self {
        Self(NonZeroU16::MIN.saturating_add((tier << NUMBER_BITS | number) as u16))
    }

    /// 0 for a replica of the first tier, 1 for one of the first fallback, and so on.
    pub fn tier(self) -> usize {
        usize::from(self.0.get() >> NUMBER_BITS)
    }

    #[doc(hidden)]
    pub fn number(self) -> usize {
        (usize::from(self.0.get()) & Self::MAX_IN_TIER) - 1
    }
}

/// The last six replicas that a call has tried. It is empty unless the call goes to a set of replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tried([Option<ReplicaId>; REMEMBERED]);

impl Tried {
    pub(crate) const NONE: Self = Self([None; REMEMBERED]);

    /// The replicas, each once and the latest first.
    pub fn iter(self) -> impl Iterator<Item = ReplicaId> {
        self.0.into_iter().map_while(|replica| replica)
    }

    /// Whether `replica` is one of them.
    pub fn contains(&self, replica: ReplicaId) -> bool {
        self.0.contains(&Some(replica))
    }

    #[doc(hidden)]
    pub fn add(&mut self, replica: ReplicaId) {
        let leaving = self.0.iter().position(|it| *it == Some(replica)).unwrap_or(REMEMBERED - 1);
        self.0[..=leaving].rotate_right(1);
        self.0[0] = Some(replica);
    }
}

/// Where a call's request could be sent again, if the attempt that is being made fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// Nowhere, unless it was never sent.
    Never,
    /// To any replica.
    Anywhere,
    /// To any replica that knows its idempotency key.
    ByKey,
    /// As `ByKey`, and the replica that was tried last may have run it.
    ByKeyAlreadySent,
}

/// Where a set of replicas has sent an attempt.
#[derive(Clone, Copy, Debug)]
pub struct Went {
    /// The retry loop takes this when it notes it.
    pub replica: Option<ReplicaId>,
    /// The call could go to a replica that it has not tried.
    pub has_untried: bool,
    /// The call could go to a later tier even after this attempt has been sent.
    pub has_fallback: bool,
}

impl Went {
    pub(crate) const NOWHERE: Self =
        Self { replica: None, has_untried: false, has_fallback: false };
}

/// How a set hears what became of an attempt at one replica. The closest layer above that classifies
/// results tells it, so the set needs no classifier of its own.
#[derive(Clone)]
pub struct ReplicaListener(Arc<Box<Listener<AttemptEnd>>>);

impl ReplicaListener {
    /// `listener` is called when an attempt ends or its headers come, and again if its body then fails.
    pub fn new(listener: impl Fn(&AttemptEnd) + Send + Sync + 'static) -> Self {
        // The box makes the pointer in every frame a thin one.
        Self(Arc::new(Box::new(listener)))
    }

    /// See [`new`](Self::new).
    pub fn tell(&self, end: &AttemptEnd) {
        (self.0)(end);
    }

    /// Listens for the end of a response's body, along with the `controls`.
    pub(crate) fn after_body(self, controls: Option<AfterBody>) -> AfterBody {
        Box::new(move |end| {
            if end.is_failure() {
                self.tell(end);
            }
            if let Some(controls) = controls {
                controls(end);
            }
        })
    }
}

crate::opaque_debug!(ReplicaListener);
