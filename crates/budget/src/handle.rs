use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use stormbreak_core::BuildError;
use stormbreak_core::internal::sync::{AtomicU64, Mutex, Ordering};
use stormbreak_core::internal::{After, Allowance, Budget, Receipt, Tally, Time};

use crate::RetryBudgetBuilder;
use crate::floor::Floor;
use crate::hosts::DownHosts;
use crate::ledger::Ledger;
use crate::settings::{Settings, share};

/// A retry budget. Clones share it, so one budget can serve every route and several dependencies.
///
/// With the `tower` feature it implements tower's `Budget` trait, so a
/// policy for tower's own `Retry` can use it. Count each call once: either call `deposit`, or put a
/// [`RetryBudgetLayer`](crate::RetryBudgetLayer) above the `Retry`. `withdraw` cannot ask its caller
/// to wait, so it grants only retries that may be sent at once.
#[derive(Clone)]
pub struct RetryBudget(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) calls: Tally,
    /// When the window's current slot ends. It is copied from the ledger, so that a call can tell
    /// without the lock whether the window has to move on.
    slot_ends: AtomicU64,
    floor: Floor,
    pub(crate) down_hosts: DownHosts,
    ledger: Mutex<Ledger>,
    /// Code that needs both locks takes the ledger's first.
    #[cfg(feature = "fleet")]
    pub(crate) share: std::sync::OnceLock<Mutex<crate::fleet::Share>>,
}

/// What is known about a retry that is asked for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Claim {
    pub(crate) after: After,
    /// Its host is [down](crate::hosts).
    pub(crate) is_down: bool,
    /// It may use only the first half of the budget.
    pub(crate) leaves_half: bool,
}

impl RetryBudget {
    /// Starts from the defaults.
    pub fn builder() -> RetryBudgetBuilder {
        RetryBudgetBuilder::default()
    }

    pub(crate) fn new(settings: Settings) -> Self {
        let ledger = Ledger::new(settings, Time::now());
        Self(Arc::new(Shared {
            calls: Tally::default(),
            slot_ends: AtomicU64::new(ledger.slot_ends().0),
            floor: Floor::new(),
            down_hosts: DownHosts::default(),
            ledger: Mutex::new(ledger),
            #[cfg(feature = "fleet")]
            share: std::sync::OnceLock::new(),
        }))
    }

    /// The calls and retries in the window that ends now.
    pub fn snapshot(&self) -> BudgetSnapshot {
        let mut ledger = self.0.ledger.lock();
        self.0.catch_up(&mut ledger, Time::now());
        BudgetSnapshot {
            calls: ledger.calls(),
            retries: ledger.retries(),
            allowed: ledger.allowed(),
        }
    }

    /// A builder with this budget's numeric settings.
    #[doc(hidden)]
    pub fn to_builder(&self) -> RetryBudgetBuilder {
        self.0.settings().into_builder()
    }

    /// Replaces the numeric settings with those of `builder`, and keeps the counts of calls and
    /// retries. The budget neither joins nor leaves a fleet.
    ///
    /// # Errors
    /// Names the setting that is out of range. Nothing is changed then.
    #[doc(hidden)]
    pub fn reconfigure(&self, builder: RetryBudgetBuilder) -> Result<(), BuildError> {
        let (settings, now) = (builder.checked_settings()?, Time::now());
        let mut ledger = self.0.ledger.lock();
        self.0.catch_up(&mut ledger, now);
        ledger.reconfigure(settings, now);
        self.0.catch_up(&mut ledger, now);
        Ok(())
    }

    /// Counts one call. It never waits for the lock, because a thread that holds the lock brings
    /// the window up to date anyway.
    #[doc(hidden)]
    #[inline]
    pub fn count_call(&self, now: Time) {
        self.0.count_call(now);
    }

    /// Hears that a call has succeeded, which brings the floor back.
    #[doc(hidden)]
    #[inline]
    pub fn call_succeeded(&self) {
        self.0.call_ended(true);
    }
}

impl Shared {
    pub(crate) fn settings(&self) -> Settings {
        self.ledger.lock().settings()
    }

    fn catch_up(&self, ledger: &mut Ledger, now: Time) {
        ledger.catch_up(self.calls.sum(), now);
        self.slot_ends.store(ledger.slot_ends().0, Ordering::Relaxed);
    }

    pub(crate) fn decide(&self, now: Time, longest_delay: u64, claim: Claim) -> Option<Receipt> {
        let mut ledger = self.ledger.lock();
        self.catch_up(&mut ledger, now);
        let needs_luck = match claim.after {
            After::Timeout => true,
            After::RateLimit => !ledger.reserve.is_full(),
            After::Other => false,
        };
        let has_floor = ledger.settings().has_raised_floor()
            || !claim.is_down
                && self.floor.applies(&ledger.reserve, needs_luck, || ledger.is_lucky(now));
        if claim.leaves_half && !ledger.would_leave_half(has_floor) {
            return None;
        }
        #[cfg(feature = "fleet")]
        if let Some(share) = self.share.get() {
            return share.lock().grant(ledger.allows_now(has_floor), now).then(|| ledger.record());
        }
        ledger.grant(now, longest_delay, has_floor)
    }

    #[cold]
    fn try_catch_up(&self, now: Time) {
        if let Some(mut ledger) = self.ledger.try_lock() {
            self.catch_up(&mut ledger, now);
        }
    }
}

impl Allowance for Shared {
    #[inline]
    fn count_call(&self, now: Time) {
        if now.0 >= self.slot_ends.load(Ordering::Relaxed) {
            self.try_catch_up(now);
        }
        self.calls.add();
    }

    fn grant(&self, after: After, now: Time, longest_delay: u64) -> Option<Receipt> {
        self.decide(now, longest_delay, Claim { after, ..Claim::default() })
    }

    #[inline]
    fn call_ended(&self, succeeded: bool) {
        if self.floor.call_ended(succeeded) {
            self.ledger.lock().reserve.cut();
        }
    }

    fn refund(&self, receipt: Receipt) {
        self.ledger.lock().refund(receipt);
        #[cfg(feature = "fleet")]
        if let Some(share) = self.share.get() {
            share.lock().refund(Time::now());
        }
    }
}

impl Default for RetryBudget {
    fn default() -> Self {
        Self::new(Self::builder().settings())
    }
}

#[doc(hidden)]
impl From<RetryBudget> for Budget {
    fn from(budget: RetryBudget) -> Self {
        Self(budget.0)
    }
}

#[cfg(feature = "tower")]
impl tower::retry::budget::Budget for RetryBudget {
    fn deposit(&self) {
        self.count_call(Time::now());
    }

    fn withdraw(&self) -> bool {
        self.0.grant(After::Other, Time::now(), 0).is_some()
    }
}

impl fmt::Debug for RetryBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { ratio, window, floor, burst, max_delay, .. } = self.0.settings();
        f.debug_struct("RetryBudget")
            .field("ratio", &share(ratio))
            .field("window", &Duration::from_nanos(window))
            .field("floor", &floor)
            .field("burst", &share(burst))
            .field("max_delay", &Duration::from_nanos(max_delay))
            .finish_non_exhaustive()
    }
}

/// The counts in a budget's window at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BudgetSnapshot {
    calls: u64,
    retries: u64,
    allowed: u64,
}

impl BudgetSnapshot {
    /// The calls that were made.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// The retries that were granted, less those that were returned unused.
    pub fn retries(&self) -> u64 {
        self.retries
    }

    /// The window's allowance: how many retries the ratio or the floor allows. The burst limits
    /// how many of them can be sent at once.
    pub fn allowed(&self) -> u64 {
        self.allowed
    }

    /// The share of the allowance in use, from 0 to 1.
    pub fn in_use(&self) -> f64 {
        (self.retries as f64 / self.allowed.max(1) as f64).min(1.0)
    }
}
