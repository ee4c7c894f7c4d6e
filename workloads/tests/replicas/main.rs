//! A default `Dependency` over a default set of replicas. Each figure is the worst of five seeds.

mod dialogue;
mod faults;
mod random;

use stormbreak_workloads::replicas::{Cluster, Run, Visit};
use stormbreak_workloads::{Reply, Rng};

trait Servers: FnMut(Visit, &mut Rng) -> Reply + Clone + Send + 'static {}

impl<F: FnMut(Visit, &mut Rng) -> Reply + Clone + Send + 'static> Servers for F {}

fn runs(cluster: &Cluster<impl Servers>) -> [Run; 5] {
    [0, 1, 2, 3, 4].map(|seed| cluster.protected(seed))
}

#[track_caller]
fn at_least(what: &str, figures: impl IntoIterator<Item = f64>, bound: f64) {
    let worst = figures.into_iter().fold(f64::INFINITY, f64::min);
    println!("{what}: {worst:.5}, and at least {bound} is wanted");
    assert!(worst >= bound, "{what}");
}

#[track_caller]
fn at_most(what: &str, figures: impl IntoIterator<Item = f64>, bound: f64) {
    let worst = figures.into_iter().fold(f64::NEG_INFINITY, f64::max);
    println!("{what}: {worst:.5}, and at most {bound} is wanted");
    assert!(worst <= bound, "{what}");
}
