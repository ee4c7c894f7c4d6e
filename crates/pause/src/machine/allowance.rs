//! What the dependency's headers say is left of its quota.

use stormbreak_core::control::Time;

/// Attempts go at full speed until it is used up. Spreading it until it renews would make a small job
/// take an hour under an hourly quota.
#[derive(Debug, Default)]
pub(super) struct Allowance(Option<Known>);

#[derive(Debug)]
struct Known {
    /// The attempt whose response said so.
    number: u64,
    remaining: i64,
    renews: Time,
    /// The most that has been left, and the longest until a renewal, which is the best guess at the
    /// whole quota. It stands in once, from a renewal until the next response.
    whole: (i64, u64),
    is_guess: bool,
}

impl Allowance {
    /// Takes in the response to attempt `number`, when `sent` have been sent.
    pub(super) fn hear(&mut self, number: u64, sent: u64, left: u32, renews_in: u64, now: Time) {
        if self.0.as_ref().is_some_and(|known| known.number > number) {
            return;
        }
        let (most, longest) = self.0.as_ref().map_or((0, 0), |known| known.whole);
        let sent_since = i64::try_from(sent.saturating_sub(number)).unwrap_or(i64::MAX);
        self.0 = Some(Known {
            number,
            remaining: i64::from(left) - sent_since,
            renews: now.plus(renews_in),
            whole: (most.max(i64::from(left) + 1), longest.max(renews_in)),
            is_guess: false,
        });
    }

    pub(super) fn is_known(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn used_up_until(&self) -> Time {
        self.0.as_ref().filter(|known| known.remaining <= 0).map_or(Time(0), |known| known.renews)
    }

    pub(super) fn take(&mut self, now: Time) {
        self.0.take_if(|known| known.is_guess && now >= known.renews);
        let Some(known) = &mut self.0 else { return };
        if now >= known.renews {
            (known.remaining, known.renews) = (known.whole.0, now.plus(known.whole.1));
            known.is_guess = true;
        }
        known.remaining -= 1;
    }

    pub(super) fn undo(&mut self) {
        self.0.iter_mut().for_each(|known| known.remaining += 1);
    }
}
