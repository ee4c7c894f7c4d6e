//! The loads that are offered, and the servers that receive them.

use crate::backend::{Model, Work};
use crate::load::Load;

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub description: &'static str,
    pub load: Load,
    pub model: Model,
    /// The fixed concurrency limits to try. The best of them is the ceiling.
    pub hand_tuned: [usize; 2],
}

/// Five workers that each take 50 ms on average: 100 requests a second.
pub const WORKERS: Model = Model { workers: 5, contention: 0.0, work: |_, _| Work::Random(0.05) };

/// A light load for the first two seconds, and `rate` after that.
pub fn after_warm_up(time: f64, rate: f64) -> f64 {
    if time < 2.0 { 50.0 } else { rate }
}

pub fn all() -> Vec<Workload> {
    let unlimited = Model { workers: 100_000, ..WORKERS };
    let mixed = Workload {
        name: "mixed overload",
        description: "3x capacity; one request in ten takes 300 ms, and the others 20 ms",
        load: Load { slow_share: 0.1, ..Load::new(|time| after_warm_up(time, 312.0)) },
        model: Model { work: |_, slow| Work::Fixed(if slow { 0.3 } else { 0.02 }), ..WORKERS },
        hand_tuned: [10, 50],
    };
    vec![
        Workload {
            name: "slight overload",
            description: "120 a second, for workers that serve 100",
            load: Load::new(|time| after_warm_up(time, 120.0)),
            model: WORKERS,
            hand_tuned: [25, 100],
        },
        Workload {
            name: "heavy overload",
            description: "400 a second from a cold start, for workers that serve 100",
            load: Load::new(|_| 400.0),
            model: WORKERS,
            hand_tuned: [10, 50],
        },
        Workload {
            name: "contention",
            description: "300 a second; each request that waits slows the workers by 2%",
            load: Load::new(|time| after_warm_up(time, 300.0)),
            model: Model { contention: 0.02, ..WORKERS },
            hand_tuned: [7, 8],
        },
        Workload {
            name: "capacity falls",
            description: "200 a second; after 3 s the workers go from serving 250 to serving 62",
            load: Load::new(|_| 200.0),
            model: Model {
                work: |time, _| Work::Random(if time < 3.0 { 0.02 } else { 0.08 }),
                ..WORKERS
            },
            hand_tuned: [10, 40],
        },
        mixed,
        // A slow request displaces fifteen others, so over a short time chance decides this comparison.
        Workload {
            name: "lasting mix",
            description: "the mixed overload, counted for ten times as long",
            load: Load { measured: (10.0, 170.0), ..mixed.load },
            ..mixed
        },
        Workload {
            name: "mixed routes",
            description: "no overload; 200 a second; one in ten takes 1.5 s, and the others 2 ms",
            load: Load { slow_share: 0.1, measured: (2.0, 12.0), ..Load::new(|_| 200.0) },
            model: Model {
                work: |_, slow| Work::Fixed(if slow { 1.5 } else { 0.002 }),
                ..unlimited
            },
            hand_tuned: [100, 1000],
        },
        Workload {
            name: "latency step",
            description: "no overload; 200 a second; after 3 s latency goes from 20 ms to 1 s",
            load: Load { measured: (3.0, 15.0), ..Load::new(|_| 200.0) },
            model: Model {
                work: |time, _| Work::Fixed(if time < 3.0 { 0.02 } else { 1.0 }),
                ..unlimited
            },
            hand_tuned: [300, 1000],
        },
        Workload {
            name: "burst",
            description: "20 a second, and 600 for one second, for workers that serve 100; deadline 10 s",
            load: Load {
                deadline: 10.0,
                measured: (2.0, 12.0),
                ..Load::new(|time| if (3.0..4.0).contains(&time) { 600.0 } else { 20.0 })
            },
            model: WORKERS,
            hand_tuned: [700, 1000],
        },
    ]
}
