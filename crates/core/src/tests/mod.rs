mod context;
mod engine;
mod errors;
mod estimate;
#[cfg(feature = "jitter")]
mod jitter;
mod route;
mod time;
mod timer;

use std::time::Duration;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
