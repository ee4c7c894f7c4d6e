//! The two estimates behind the client's limit and the server's: how fast answers come, and how many
//! requests may be in flight for them to come in time. Spans of time are nanoseconds.

use crate::time::Time;

/// A window closes once it has both this many answers and this length. Smaller windows would follow
/// a change sooner, and make the best pace more a matter of luck.
const WINDOW_ANSWERS: u32 = 32;
const WINDOW_LENGTH: u64 = 100_000_000;
/// The best pace loses half of its value in this time, so that a lasting fall in capacity shows.
const HALF_LIFE: f64 = 10e9;

/// The requests that can be in flight for each to take `target`, if one took `latency` when
/// `in_flight` were. That holds behind a queue, where latency is proportional to their number.
pub fn in_flight_for(target: f64, in_flight: f64, latency: f64) -> f64 {
    in_flight * target / latency.max(1.0)
}

/// How fast answers come, in answers a nanosecond.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// When the open window began, which is at an answer, and the answers since then.
    open: Option<(Time, u32)>,
    /// The answers in the last closed window, and its length.
    closed: (u32, u64),
    best: f64,
}

impl Pace {
    /// Counts one answer.
    pub fn record(&mut self, now: Time) {
        self.record_many(1, now);
    }

    /// Counts the answers that have come since the last time.
    pub fn record_many(&mut self, count: u64, now: Time) {
        let Some((opened, answers)) = &mut self.open else {
            self.open = Some((now, 0));
            return;
        };
        *answers = answers.saturating_add(count.try_into().unwrap_or(u32::MAX));
        let length = now.since(*opened);
        if *answers >= WINDOW_ANSWERS && length >= WINDOW_LENGTH {
            let faded = self.best * (-(length as f64) / HALF_LIFE).exp2();
            self.best = faded.max(f64::from(*answers) / length as f64);
            self.closed = (*answers, length);
            self.open = Some((now, 0));
        }
    }

    /// The pace over the last one or two windows, up to `now`. It is zero before the second answer.
    pub fn recent(&self, now: Time) -> f64 {
        let Some((opened, answers)) = self.open else { return 0.0 };
        let length = self.closed.1.saturating_add(now.since(opened)).max(1);
        (f64::from(self.closed.0) + f64::from(answers)) / length as f64
    }

    /// The best recent pace. It fades only as answers come, so a silence does not lower it.
    pub fn best(&self, now: Time) -> f64 {
        self.best.max(self.recent(now))
    }

    /// How long `requests` take to answer at the [best](Self::best) pace. Infinite if none is known.
    pub fn time_to_answer(&self, now: Time, requests: f64) -> f64 {
        let best = self.best(now);
        if best > 0.0 { requests / best } else { f64::INFINITY }
    }
}
