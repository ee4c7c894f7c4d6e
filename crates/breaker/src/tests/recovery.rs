use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use stormbreak_core::internal::Stack;

use super::*;

fn probes(breaker: &CircuitBreaker) -> Vec<Attempt> {
    (0..1000).filter_map(|_| start(breaker).ok()).collect()
}

async fn ramping(builder: CircuitBreakerBuilder) -> CircuitBreaker {
    let breaker = tripped(builder);
    half_open(&breaker).await;
    send(&breaker, GOOD, 1);
    breaker
}

fn is_jittered_from(period: Duration, longest: u64) -> bool {
    (ms(longest * 3 / 4)..=ms(longest)).contains(&period)
}

#[tokio::test(start_paused = true)]
async fn open_period_doubles_with_each_failed_recovery_up_to_its_limit() {
    for (builder, periods) in [
        (with_all_rules(), [1000, 2000, 4000, 5000, 5000]),
        (with_all_rules().open_for(ms(100)).max_open_for(ms(400)), [100, 200, 400, 400, 400]),
        (with_all_rules().open_for(ms(8000)), [8000; 5]),
    ] {
        let breaker = tripped(builder);
        for longest in periods {
            assert!(is_jittered_from(half_open(&breaker).await, longest));
            send(&breaker, BAD, 1);
        }
        breaker.reset();
        send(&breaker, BAD, 100);
        assert!(is_jittered_from(half_open(&breaker).await, periods[0]));
    }
}

#[tokio::test(start_paused = true)]
async fn open_period_is_jittered_and_a_seed_repeats_it() {
    let period = |seed| {
        let breaker = tripped(with_all_rules().seed(seed));
        start(&breaker).err().unwrap().retry_after().unwrap()
    };
    let periods: HashSet<_> = (0..20).chain(0..20).map(period).collect();
    assert_eq!(periods.len(), 20);
    assert!(periods.iter().any(|&period| period < ms(800)));
}

#[tokio::test(start_paused = true)]
async fn recovery_that_lasts_a_window_resets_the_open_period() {
    for (lasted, longest) in [(12_999, 2000), (13_000, 1000)] {
        let breaker = ramping(with_all_rules()).await;
        advance(ms(lasted)).await;
        assert_eq!(send(&breaker, BAD, 200), 100);
        assert!(is_jittered_from(half_open(&breaker).await, longest));
    }
}

#[tokio::test(start_paused = true)]
async fn ten_calls_a_second_do_not_notice_the_ramp() {
    let breaker = ramping(with_all_rules()).await;
    for _ in 0..30 {
        assert_eq!(send(&breaker, GOOD, 1), 1);
        advance(ms(100)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn retries_are_refused_until_it_is_closed() {
    let breaker = tripped(with_all_rules());
    let attempt = |under_loop, attempt| {
        let stack = Stack { under_loop, attempt, ..Stack::NONE };
        Frame { stack, ..Frame::EMPTY }.enter(|| send(&breaker, Outcome::neutral(), 1))
    };
    half_open(&breaker).await;
    assert_eq!([attempt(true, 1), attempt(true, 0), attempt(false, 1)], [0, 1, 1]);
    send(&breaker, GOOD, 1);
    assert_eq!([attempt(true, 1), attempt(true, 0)], [0, 1]);
    advance(ms(3000)).await;
    assert_eq!(attempt(true, 1), 1);
}

#[tokio::test(start_paused = true)]
async fn hung_probe_is_replaced_after_a_period_and_its_answer_still_counts() {
    let breaker = tripped(with_all_rules());
    half_open(&breaker).await;
    let mut hung = probes(&breaker);
    assert_eq!(hung.len(), 1);
    half_open(&breaker).await;
    send(&breaker, BAD, 1);
    hung.remove(0).end(GOOD);
    assert_eq!(breaker.state(), Ramping);
}

#[tokio::test(start_paused = true)]
async fn neutral_or_panicking_probe_is_replaced_at_once() {
    let breaker = tripped(with_all_rules());
    half_open(&breaker).await;
    start(&breaker).unwrap().end(Outcome::neutral());
    let panicking =
        service_fn(|()| -> std::future::Ready<Result<Outcome, BoxError>> { panic!("bug") });
    let mut service = layer(&breaker).layer(panicking);
    assert!(catch_unwind(AssertUnwindSafe(|| service.call(()))).is_err());
    assert_eq!(probes(&breaker).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn ramp_that_is_set_takes_the_same_steps_in_its_own_time() {
    let breaker = ramping(with_all_rules()).await;
    for expected in [250, 500, 1000] {
        assert_eq!(breaker.state(), Ramping);
        assert!(send(&breaker, GOOD, 2000).abs_diff(expected) < 60);
        advance(ms(1000)).await;
    }
    assert_eq!((send(&breaker, GOOD, 100), breaker.state()), (100, Closed));
    assert_eq!(ramping(with_all_rules().ramp(ms(0))).await.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn ramp_reopens_on_20_attempts_with_the_probe() {
    let breaker = ramping(with_all_rules()).await;
    assert_eq!((send(&breaker, BAD, 1000), breaker.state()), (19, Open));
}
