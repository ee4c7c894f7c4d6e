//! A call writes to the recorder that it started with, although each thread reuses its handles.

use std::any::Any;
use std::task::{Context, Waker};

use metrics::with_local_recorder;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tower::ServiceExt;

use crate::named::value;
use crate::support::*;

/// A call that is in flight until it is dropped.
fn start_call(client: &Client, recorder: &PrometheusRecorder) -> Box<dyn Any> {
    let mut call = Box::pin(client.clone().oneshot(()));
    let poll = || call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    assert!(with_local_recorder(recorder, poll).is_pending());
    Box::new(call)
}

fn started_and_in_flight(recorder: &PrometheusRecorder) -> [f64; 2] {
    ["calls_total", "calls_in_flight"].map(|name| value(recorder, name, ""))
}

#[tokio::test(start_paused = true)]
async fn calls_that_overlap_a_change_of_recorder_are_each_counted_by_their_own() {
    let client = Setup::new(1).client(Stack::Preset, Backend::hung());
    let [old, new] = [(); 2].map(|()| PrometheusBuilder::new().build_recorder());
    let start = |calls, recorder| Vec::from_iter((0..calls).map(|_| start_call(&client, recorder)));

    let mut old_calls = start(5, &old);
    old_calls.truncate(3);
    let mut new_calls = start(2, &new);
    old_calls.truncate(1);
    new_calls.extend(start(4, &new));
    assert_eq!([&old, &new].map(started_and_in_flight), [[5.0, 1.0], [6.0, 6.0]]);

    drop((old_calls, new_calls));
    assert_eq!([&old, &new].map(started_and_in_flight), [[5.0, 0.0], [6.0, 0.0]]);
}
