use std::collections::VecDeque;

use stormbreak_core::control::Time;

use super::SECOND;

const MARK_GAP: u64 = 10_000_000;
/// Past this many marks, every second one of the older half is dropped.
const MAX_MARKS: usize = 256;

/// Measures the recent rate of something, over any span.
#[derive(Debug, Default)]
pub(super) struct Meter {
    total: f64,
    /// Times at which something was counted, and the total until then.
    marks: VecDeque<(Time, f64)>,
}

impl Meter {
    pub(super) fn add(&mut self, amount: f64, now: Time) {
        let is_due = self.marks.back().is_none_or(|(at, _)| now.since(*at) >= MARK_GAP);
        if is_due && amount > 0.0 {
            if self.marks.len() >= MAX_MARKS {
                let mut keeps = (0..).map(|index| index % 2 == 1 || index >= MAX_MARKS / 2);
                self.marks.retain(|_| keeps.next() == Some(true));
            }
            self.marks.push_back((now, self.total));
        }
        self.total += amount;
    }

    /// The rate over the last `span`, or over as much longer as it takes to find `enough` counts.
    pub(super) fn rate(&self, span: u64, enough: f64, now: Time) -> f64 {
        let in_span = self.marks.partition_point(|(at, _)| now.since(*at) >= span);
        let with_enough = self.marks.partition_point(|(_, before)| self.total - before >= enough);
        let first = in_span.min(with_enough.saturating_sub(1));
        let Some((at, before)) = self.marks.get(first) else { return 0.0 };
        (self.total - before).max(0.0) * SECOND / span.max(now.since(*at)) as f64
    }
}
