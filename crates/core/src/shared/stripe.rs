//! Assigns a stripe to each thread.
//!
//! A stripe has at most one owner at a time, which may write to it without atomic read-modify-write
//! instructions. When every stripe has an owner, further threads share the stripes as guests. The
//! `thread_local` crate would give every thread an entry instead, but a sum would then have to visit
//! all the threads of tokio's blocking pool too, and loom could not model it.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

const MAX_STRIPES: usize = 32;
/// Added to a stripe's index for a thread that does not own the stripe.
const GUEST: usize = MAX_STRIPES;

/// The stripes with no owner. The lock also makes an owner's last writes visible to the next owner.
static UNOWNED: LazyLock<Mutex<Vec<usize>>> =
    LazyLock::new(|| Mutex::new((0..stripe_count()).collect()));

thread_local! {
    static ASSIGNED: Cell<ThreadStripe> = const { Cell::new(ThreadStripe::UNASSIGNED) };
    static RELEASE_ON_EXIT: ReleaseOnExit = const { ReleaseOnExit };
}

/// How many stripes a value has. There are more than cores, for threads that are not workers.
pub(super) fn stripe_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        cores.saturating_mul(2).clamp(4, MAX_STRIPES)
    });
    if cfg!(stormbreak_loom) { 2 } else { *COUNT }
}

/// The stripe that a thread uses, and whether the thread owns it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ThreadStripe(usize);

impl ThreadStripe {
    const UNASSIGNED: Self = Self(usize::MAX);

    #[inline]
    pub(super) fn current() -> Self {
        match ASSIGNED.get() {
            // loom runs all its threads on one real thread, so none of them may own a stripe.
            _ if cfg!(stormbreak_loom) => Self(GUEST),
            Self::UNASSIGNED => Self::assign(),
            assigned => assigned,
        }
    }

    /// The index of the stripe that this thread owns. For any other thread it is out of range, so one
    /// bounds check tells the two apart.
    #[inline]
    pub(super) fn owned_index() -> usize {
        ASSIGNED.get().0
    }

    #[cfg(all(test, stormbreak_loom))]
    pub(super) fn new(index: usize, is_owner: bool) -> Self {
        Self(if is_owner { index } else { GUEST + index })
    }

    #[cold]
    fn assign() -> Self {
        static GUESTS: AtomicUsize = AtomicUsize::new(0);
        let unowned = RELEASE_ON_EXIT
            .try_with(|_| UNOWNED.lock().unwrap_or_else(PoisonError::into_inner).pop());
        let as_guest = || GUEST + GUESTS.fetch_add(1, Ordering::Relaxed) % stripe_count();
        ASSIGNED.set(Self(unowned.ok().flatten().unwrap_or_else(as_guest)));
        ASSIGNED.get()
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 % GUEST
    }

    #[inline]
    pub(super) fn is_owner(self) -> bool {
        self.0 < GUEST
    }
}

/// Gives up the thread's stripe when the thread exits. Destructors that run later are guests.
struct ReleaseOnExit;

impl Drop for ReleaseOnExit {
    fn drop(&mut self) {
        let stripe = ASSIGNED.replace(ThreadStripe(GUEST));
        if stripe.is_owner() {
            UNOWNED.lock().unwrap_or_else(PoisonError::into_inner).push(stripe.index());
        }
    }
}
