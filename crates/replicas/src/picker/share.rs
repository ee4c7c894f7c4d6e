//! How often the other replicas fail.

/// Each result makes the earlier ones count this much less, so about 256 are remembered. That is just
/// enough to tell one failure in a hundred from none.
const KEPT: f64 = 1.0 - 1.0 / 256.0;
/// After this many more, a result counts for nothing.
const FORGOTTEN: u64 = 16_000;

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
        let kept = KEPT.powi(as_of.saturating_sub(self.as_of).min(FORGOTTEN) as i32);
        Self { failed: self.failed * kept, total: self.total * kept, as_of }
    }

    /// Adds one result to a group whose members are not told apart.
    pub(super) fn add_one(&mut self, has_failed: bool) {
        // A subnormal number, which a long run of successes would leave, is slow to multiply.
        let earlier = if self.failed < 1e-9 { 0.0 } else { self.failed };
        self.failed = earlier * KEPT + f64::from(u8::from(has_failed));
        self.total = self.total * KEPT + 1.0;
        self.as_of += 1;
    }

    /// Adds one result to this group and to its `member`.
    pub(super) fn add(&mut self, member: &mut Self, has_failed: bool) {
        *member = member.aged_to(self.as_of);
        self.add_one(has_failed);
        member.add_one(has_failed);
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
