use crate::shared::tally::Tally;

const ADMITTED: usize = 0;
const SUCCEEDED: usize = 1;
const ENDED_OTHERWISE: usize = 2;

/// Counts a control's attempts without a lock.
#[derive(Debug, Default)]
pub struct Traffic(Tally<3>);

/// How many attempts have got how far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// All that were ever admitted.
    pub admitted: u64,
    /// Those that have succeeded.
    pub succeeded: u64,
    /// Those that have not ended.
    pub in_flight: u64,
}

impl Traffic {
    /// Counts an attempt that has been admitted.
    #[inline]
    pub fn admitted(&self) {
        self.0.add_to(ADMITTED);
    }

    /// Counts the end of an admitted attempt.
    #[inline]
    pub fn ended(&self, succeeded: bool) {
        self.0.add_to(if succeeded { SUCCEEDED } else { ENDED_OTHERWISE });
    }

    /// The counts so far.
    pub fn totals(&self) -> Totals {
        let succeeded = self.0.sum_of(SUCCEEDED);
        let ended = succeeded + self.0.sum_of(ENDED_OTHERWISE);
        let admitted = self.0.sum_of(ADMITTED);
        // An attempt's end can become visible here before its start.
        Totals { admitted, succeeded, in_flight: admitted.saturating_sub(ended) }
    }
}
