//! Throttling that has nothing to do with our rate, such as a share of requests that is refused at random.
//!
//! Cutting the rate for it would never end. A real quota stops throttling once the rate is below what it
//! has been accepting. If the throttling goes on far below that, its share is ignored from then on.

use stormbreak_core::control::Time;

use super::SECOND;

/// A fall in the rate is judged once it has halved the rate this often.
const LEAST_HALVINGS: f64 = 1.5;
/// The share that may be ignored after one halving. It grows with the cube of the halvings, because
/// ignoring a large share by mistake does more harm.
const SHARE_PER_HALVING: f64 = 0.005;
/// A real quota is to blame if more than this share of attempts is throttled, and two more.
const LARGEST_SHARE: f64 = 0.33;
/// Ignored attempts may bunch up by this many, or by as many as are due in [`MEMORY`] attempts.
const LEAST_CREDIT: f64 = 5.0;
const MEMORY: f64 = 100.0;

#[derive(Debug, Default)]
pub(super) struct Background {
    /// The share of attempts that may be throttled without a cut.
    share: f64,
    credit: f64,
    fall: Option<Fall>,
}

/// The time since the rate was last as high as `from`.
#[derive(Debug)]
struct Fall {
    from: f64,
    began: Time,
    sent: f64,
    throttled: f64,
}

impl Background {
    fn most_credit(&self) -> f64 {
        if self.share > 0.0 { LEAST_CREDIT.max(self.share * MEMORY) } else { 0.0 }
    }

    /// Counts attempts that were sent, or with a negative number takes them back.
    pub(super) fn count(&mut self, sent: f64) {
        self.credit = (self.credit + sent * self.share).min(self.most_credit());
        self.fall.iter_mut().for_each(|fall| fall.sent += sent);
    }

    /// Counts a throttled attempt, and says whether to ignore it.
    pub(super) fn explains_throttle(&mut self) -> bool {
        self.fall.iter_mut().for_each(|fall| fall.throttled += 1.0);
        self.credit -= 1.0;
        if self.credit < 0.0 {
            (self.share, self.credit) = (0.0, 0.0);
        }
        self.share > 0.0
    }

    /// Hears of a cut to `rate`, and says whether cuts have just turned out to be of no use.
    pub(super) fn cut_is_futile(&mut self, rate: f64, now: Time) -> bool {
        self.fall.take_if(|it| rate > it.from || it.throttled > LARGEST_SHARE * it.sent + 2.0);
        let Fall { from, began, sent, throttled } =
            *self.fall.get_or_insert(Fall { from: rate, began: now, sent: 0.0, throttled: 0.0 });
        let (halvings, share) = ((from / rate).log2(), throttled / sent.max(1.0));
        let accepted = (sent - throttled) * SECOND / now.since(began).max(1) as f64;
        let is_futile = halvings >= LEAST_HALVINGS
            && share <= (SHARE_PER_HALVING * halvings.powi(3)).min(0.5)
            && rate < 0.75 * accepted;
        if is_futile {
            // The margin is for chance.
            self.share = 1.5 * share;
            (self.credit, self.fall) = (self.most_credit(), None);
        }
        is_futile
    }
}
