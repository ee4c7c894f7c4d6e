//! A call that is kept in a thread-local is dropped when the thread exits, after other thread-locals
//! are gone. A failure here aborts the test process.

use std::any::Any;
use std::cell::OnceCell;

use metrics_exporter_prometheus::PrometheusBuilder;
use stormbreak::{Dependency, JitterBackoff, Overrides, TelemetryLayer};
use tokio::runtime::Builder;
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt};

use crate::named::value;
use crate::support::*;

/// Polls `call` for a second, leaves it in a thread-local as the thread exits, and returns the attempts
/// that were counted.
fn attempts_of_abandoned(call: impl Future + Send + 'static) -> f64 {
    thread_local!(static KEPT: OnceCell<Box<dyn Any>> = const { OnceCell::new() });
    let recorder = PrometheusBuilder::new().build_recorder();
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();

    // Thread-locals are dropped in the reverse order of their first use.
    let run = || {
        // The recorder stays installed until the thread has gone, as a global one would.
        std::mem::forget(metrics::set_default_local_recorder(&recorder));
        // tokio's thread-local must outlive the call, or its paused clock cannot be read.
        let _inside = runtime.enter();
        KEPT.with(|kept| {
            let mut call = Box::pin(call);
            assert!(runtime.block_on(timeout(ms(1000), &mut call)).is_err());
            assert!(kept.set(Box::new(call)).is_ok());
        });
        // Rendering sets up the thread-local that the exporter needs for a duration.
        assert_eq!(value(&recorder, "calls_in_flight", ""), 1.0);
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap());

    assert_eq!(value(&recorder, "calls_in_flight", ""), 0.0);
    value(&recorder, "attempts_total", "")
}

fn fails_and_then_hangs() -> Backend {
    Backend::new(|index| if index == 0 { (0, BUSY) } else { (HUNG, GOOD) })
}

#[test]
fn call_of_the_preset_is_counted_as_ended() {
    let client = Setup::new(1).client(Stack::Preset, fails_and_then_hangs());
    assert_eq!(attempts_of_abandoned(client.oneshot(())), 2.0);
}

#[test]
fn call_that_a_telemetry_layer_counts_at_its_end_is_counted_as_ended() {
    let backoff = JitterBackoff::builder().seed(1).build().unwrap();
    let inner = Dependency::builder("inner").backoff(backoff).without_metrics().build().unwrap();
    let named = TelemetryLayer::builder("backend").build().unwrap();
    let client = named.layer(inner.generic(SAFE).layer(fails_and_then_hangs()));
    assert_eq!(attempts_of_abandoned(client.oneshot(())), 2.0);
}

#[test]
fn call_that_is_driven_by_hand_is_counted_as_ended() {
    let dependency = Setup::new(1).dependency();
    let call = async move {
        let mut call = dependency.start_call(Overrides::new());
        let _attempt = call.next_attempt().await.unwrap();
        sleep(ms(HUNG)).await;
    };
    assert_eq!(attempts_of_abandoned(call), 1.0);
}
