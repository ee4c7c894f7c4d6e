use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::Instant;

use super::ms;
use crate::internal::{Time, Timer, nanos};

fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Sets a timer and recycles it before it fires.
fn leave_a_spare(wait: Duration, waker: &Waker) {
    let (mut timer, at) = (Timer::default(), Time::now().plus(nanos(wait)));
    assert!(timer.poll_until(at, &mut Context::from_waker(waker)).is_pending());
    timer.recycle();
}

async fn time_taken_by(wait: Duration) -> Duration {
    let (mut timer, start, at) = (Timer::default(), Instant::now(), Time::now().plus(nanos(wait)));
    let fired = poll_fn(|cx| timer.poll_until(at, cx));
    tokio::time::timeout(ms(60_000), fired).await.expect("the timer never fired");
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn reused_sleep_fires_at_its_new_time_whether_earlier_later_or_already_past() {
    for (old, idle, new) in [(500, 0, 100), (100, 0, 500), (100, 200, 50)] {
        leave_a_spare(ms(old), Waker::noop());
        tokio::time::sleep(ms(idle)).await;
        assert_eq!(time_taken_by(ms(new)).await, ms(new));
    }
}

#[tokio::test(start_paused = true)]
async fn timer_that_is_pointed_at_a_new_time_fires_then_and_not_at_the_old_one() {
    for (old, new) in [(100, 300), (300, 100)] {
        let (mut timer, start, now) = (Timer::default(), Instant::now(), Time::now());
        let mut cx = Context::from_waker(Waker::noop());
        assert!(timer.poll_until(now.plus(nanos(ms(old))), &mut cx).is_pending());
        poll_fn(|cx| timer.poll_until(now.plus(nanos(ms(new))), cx)).await;
        assert_eq!(start.elapsed(), ms(new));
    }
}

#[test]
fn sleep_of_another_runtime_is_not_reused() {
    let (idle, stopped) = (paused_runtime(), paused_runtime());
    for runtime in [&idle, &stopped] {
        runtime.block_on(async { leave_a_spare(ms(5), Waker::noop()) });
    }
    drop(stopped);
    for _ in 0..2 {
        assert_eq!(paused_runtime().block_on(time_taken_by(ms(100))), ms(100));
    }
    idle.block_on(async { leave_a_spare(ms(5), Waker::noop()) });
    assert_eq!(paused_runtime().block_on(time_taken_by(ms(100))), ms(100));
}

#[tokio::test(start_paused = true)]
async fn spare_sleep_does_not_keep_its_task_alive() {
    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            panic!("woken for a timer that was recycled");
        }
    }

    let task = Arc::new(Task);
    leave_a_spare(ms(100), &task.clone().into());
    assert_eq!(Arc::strong_count(&task), 1);
}
