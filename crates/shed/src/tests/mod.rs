mod drain;
mod machine;
mod message;
#[cfg(feature = "metrics")]
mod metrics;
mod queue;
mod routes;

use stormbreak_core::Priority;
use stormbreak_core::internal::Time;

use crate::MILLISECOND;
use crate::queue::Rank;

const NORMAL: Rank = Rank { priority: Priority::Normal, caller: 0, is_retry: false, cohort: 0 };

fn at(milliseconds: u64) -> Time {
    Time(milliseconds * MILLISECOND)
}
