//! The layers together, stacked by hand and as the preset, on the paused clock.

mod backpressure;
mod cancellation;
mod context;
mod controls;
mod differential;
mod functions;
mod hedging;
mod many_hosts;
mod metric_handles;
mod named;
mod neighbors;
mod nested;
mod noise;
mod pacing;
mod parity;
mod patience;
mod pause;
mod preset;
mod support;
mod telemetry;
mod thread_exit;
mod waiting;
mod with_tower;
mod yielding;
