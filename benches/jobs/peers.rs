//! The peers, each set up for the batch at hand: they retry without limit, unless some jobs can never
//! succeed, and a semaphore keeps them to a limit on attempts in flight.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use http::{Extensions, Response};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use stormbreak_workloads::jobs::{Api, Batch, Job, Results, Trouble};
use tokio::sync::Semaphore;

/// The first wait and the longest.
pub type Backoff = (Duration, Duration);

pub const QUICK: Backoff = (Duration::from_millis(50), Duration::from_secs(1));
pub const SLOW: Backoff = (Duration::from_secs(1), Duration::from_secs(30));

fn retries(batch: &Batch) -> u32 {
    if matches!(batch.trouble, Trouble::Poison { .. }) { 2 } else { u32::MAX }
}

#[derive(Clone)]
struct Transport(Api, Arc<Semaphore>);

impl Transport {
    fn new(api: Api, batch: &Batch) -> Self {
        Self(api, Arc::new(Semaphore::new(batch.max_in_flight.unwrap_or(Semaphore::MAX_PERMITS))))
    }

    async fn send(&self, job: Job) -> Response<String> {
        let _place = self.1.acquire().await;
        self.0.answer(job).await
    }
}

#[async_trait::async_trait]
impl Middleware for Transport {
    async fn handle(
        &self,
        _request: reqwest::Request,
        extensions: &mut Extensions,
        _next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        Ok(self.send(*extensions.get().unwrap()).await.into())
    }
}

/// backon is given the server's `retry-after` as its least wait.
pub fn with_backon(batch: &Batch, (first, longest): Backoff, seed: u64) -> Results {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest)
        .with_max_times(retries(batch) as usize)
        .with_jitter();
    batch.run(seed, |api, seed| {
        let transport = Transport::new(api, batch);
        move |job: Job| {
            let transport = transport.clone();
            async move {
                let attempt = || async {
                    let response = transport.send(job).await;
                    let hint = response.headers().get("retry-after");
                    let hint = hint.and_then(|it| it.to_str().ok()?.parse().ok()).unwrap_or(0);
                    if response.status() == 200 { Ok(()) } else { Err(Duration::from_secs(hint)) }
                };
                let backoff = backoff.with_jitter_seed(seed << 32 | job.index as u64);
                attempt.retry(backoff).adjust(|hint, wait| Some(wait?.max(*hint))).await.is_ok()
            }
        }
    })
}

/// reqwest-retry has no way to follow `retry-after`, and its jitter cannot be seeded.
pub fn with_reqwest_retry(batch: &Batch, (first, longest): Backoff, seed: u64) -> Results {
    let backoff = ExponentialBackoff::builder()
        .retry_bounds(first, longest)
        .build_with_max_retries(retries(batch));
    batch.run(seed, |api, _| {
        let client = ClientBuilder::new(reqwest::Client::new())
            .with(RetryTransientMiddleware::new_with_policy(backoff))
            .with(Transport::new(api, batch))
            .build();
        move |job: Job| {
            // The transport answers, so nothing is sent to this address.
            let call = client.get("http://127.0.0.1/").with_extension(job).send();
            async { call.await.is_ok_and(|response| response.status() == 200) }
        }
    })
}
