use stormbreak_core::Route;

use super::at;
use crate::routes::{RouteState, Routes};

#[test]
fn the_table_is_bounded_and_forgets_idle_routes() {
    // Requests for each route, the most that are tracked, and when they are forgotten.
    for (uses, tracked, idle) in [(1, 64, 10_000), (2, 1024, 600_000)] {
        let mut routes = Routes::default();
        let resolve = |routes: &mut Routes, now, name: usize| {
            routes.resolve(at(now), Route::named(("route", name)), &format!("/{name}"))
        };
        for name in (0..5000).flat_map(|name| vec![name; uses]) {
            resolve(&mut routes, 0, name);
        }
        assert_eq!(routes.iter().count(), tracked + 64);
        let [busy, new] = [0_usize, 6400].map(|name| Route::named(("route", name)));
        routes.get(busy).detector.in_flight = 1;
        assert_ne!(resolve(&mut routes, idle - 1000, 6400), new);
        assert_eq!(resolve(&mut routes, idle, 6400), new);
        assert_eq!(routes.get(busy).detector.in_flight, 1);
    }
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
