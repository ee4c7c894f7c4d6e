//! How often the other replicas fail.

/// Each result makes the earlier ones count this much less, so about 256 are remembered. That is just
/// enough to tell one failure in a hundred from none.
const KEPT: f64 = 1.0 - 1.0 / 256.0;

/// Recent results, of a group of replicas or of one member.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Share {
    failed: f64,
    total: f64,
    /// How many results the group had had when these were last brought up to date.
    as_of: u64,
}

impl Share {
    fn aged_to(self, as_of: u64) -> Self {
        let kept = KEPT.powf(as_of.saturating_sub(self.as_of) as f64);
        Self { failed: self.failed * kept, total: self.total * kept, as_of }
    }

    /// Adds one result to this group and to its `member`.
    pub(super) fn add(&mut self, member: &mut Self, has_failed: bool) {
        let as_of = self.as_of + 1;
        for share in [self, member] {
            *share = share.aged_to(as_of);
            share.failed += f64::from(u8::from(has_failed));
            share.total += 1.0;
        }
    }

    /// The share of the group's results that were failures. It is 0 if there are none.
    pub(super) fn failing(&self) -> f64 {
        self.failing_without(Self::default())
    }

    /// The same, leaving out the results of `member`.
    pub(super) fn failing_without(&self, member: Self) -> f64 {
        let own = member.aged_to(self.as_of);
        ((self.failed - own.failed) / ((self.total - own.total).max(0.0) + 1.0)).clamp(0.0, 1.0)
    }
}
