//! One budget for many hosts, which those that are down must not use up.
//!
//! A host counts as down when a call to it has asked for a retry and failed anyway, until a call to it
//! succeeds. It has no floor then. Its retries, and any call's second retry, get only the first half of
//! the budget.

use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, OnceLock};

use stormbreak_core::internal::{After, Allowance, Budget, Receipt, Time};

use crate::RetryBudget;
use crate::handle::{Claim, Shared};

/// Hosts that share a slot displace each other, and a displaced host counts as healthy for one call.
const SLOTS: usize = 1 << 16;
const EMPTY: u16 = 0;

/// The hosts that are down, by their hashes. The table takes 128 KiB once one is.
#[derive(Default)]
pub(crate) struct DownHosts(OnceLock<Box<[AtomicU16]>>);

impl DownHosts {
    fn insert(&self, host: u32) {
        let slots = self.0.get_or_init(|| (0..SLOTS).map(|_| AtomicU16::new(EMPTY)).collect());
        slots[host as usize % SLOTS].store(tag(host), Ordering::Relaxed);
    }

    #[inline]
    fn find(&self, host: u32) -> Option<&AtomicU16> {
        let slot = &self.0.get()?[host as usize % SLOTS];
        (slot.load(Ordering::Relaxed) == tag(host)).then_some(slot)
    }
}

fn tag(host: u32) -> u16 {
    ((host >> 16) as u16).max(EMPTY + 1)
}

impl RetryBudget {
    /// The budget as a call to `host` sees it.
    #[doc(hidden)]
    pub fn for_host(&self, host: u32, has_retried: bool) -> Budget {
        Budget(Arc::new(HostBudget { shared: self.0.clone(), host, has_retried }))
    }

    /// Hears that a call to `host` has succeeded.
    #[doc(hidden)]
    #[inline]
    pub fn host_succeeded(&self, host: u32) {
        self.0.down_hosts.find(host).inspect(|slot| slot.store(EMPTY, Ordering::Relaxed));
    }
}

#[derive(Debug)]
struct HostBudget {
    shared: Arc<Shared>,
    host: u32,
    has_retried: bool,
}

impl Allowance for HostBudget {
    fn count_call(&self, now: Time) {
        self.shared.count_call(now);
    }

    fn grant(&self, after: After, now: Time, longest_delay: u64) -> Option<Receipt> {
        let is_down = self.shared.down_hosts.find(self.host).is_some();
        let leaves_half = is_down || self.has_retried;
        self.shared.decide(now, longest_delay, Claim { after, is_down, leaves_half })
    }

    fn call_ended(&self, succeeded: bool) {
        if !succeeded {
            self.shared.down_hosts.insert(self.host);
        }
    }

    fn refund(&self, receipt: Receipt) {
        self.shared.refund(receipt);
    }
}

stormbreak_core::opaque_debug!(DownHosts);
