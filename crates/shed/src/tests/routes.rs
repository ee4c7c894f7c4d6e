use stormbreak_core::Route;

use super::at;
use crate::routes::{RouteState, Routes};

#[test]
fn the_table_is_bounded_and_forgets_idle_routes() {
    let mut routes = Routes::default();
    let resolve = |routes: &mut Routes, now, name: usize| {
        routes.resolve(at(now), Route::named(("route", name)), &format!("/{name}"))
    };
    (0..5000).for_each(|name| _ = resolve(&mut routes, 1000, name));
    assert_eq!(routes.iter().count(), 64, "a route gets its own entry at its second request");
    (0..5000).for_each(|name| _ = resolve(&mut routes, 1000, name));
    assert_eq!(routes.iter().count(), 1024);
    let [busy, new] = [0_usize, 4999].map(|name| Route::named(("route", name)));
    routes.get(busy).detector.in_flight = 1;
    assert_ne!(resolve(&mut routes, 15_000, 4999), new);
    assert_eq!(resolve(&mut routes, 16_000, 4999), new);
    assert_eq!(routes.get(busy).detector.in_flight, 1);
}

#[test]
fn a_handler_is_cpu_bound_while_its_first_poll_averages_200_microseconds() {
    let mut route = RouteState::default();
    let mut after = |micros: u64, times| {
        (0..times).for_each(|_| route.record_first_poll(micros * 1000));
        route.is_cpu_bound()
    };
    assert_eq!(
        [after(9000, 1), after(0, 1), after(195, 99), after(205, 99)],
        [true, false, false, true]
    );
}
