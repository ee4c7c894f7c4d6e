use super::{at, ms};
use crate::detector::{Congestion, Ending};
use crate::route_key::RouteKey;
use crate::routes::{Route, Routes};

fn key(path: &str) -> RouteKey {
    RouteKey::new("GET", path)
}

#[test]
fn paths_that_differ_only_in_ids_are_one_route() {
    let token = format!("/users/{}/orders", "x".repeat(41));
    for same in
        ["/users/1b4e28ba-2fa1-11d2/orders", "/users/a123/orders/", "//users/42/orders", &token]
    {
        assert_eq!(key(same), key("/users/7/orders"), "{same}");
    }
    assert_eq!(key("/a/b/c/d/e/f/g"), key("/a/b/c/d/e/f/h"));
}

#[test]
fn methods_names_and_versions_are_different_routes() {
    let long = |letter: &str| format!("/{}", letter.repeat(40));
    let service = |letter: &str| format!("/shop.v1.{}/Get", letter.repeat(40));
    for (one, other) in [
        ("/v11/users", "/v12/users"),
        ("/a/b/c/d/e/f", "/a/b/c/d/e/g"),
        ("/ab/c", "/a/bc"),
        (&long("a"), &long("b")),
        (&service("A"), &service("B")),
    ] {
        assert_ne!(key(one).exact, key(other).exact, "{one}");
    }
    assert_ne!(RouteKey::new("PUT", "/").exact, key("/").exact);
    assert_eq!(key("/users/ann").prefix, key("/users/bob").prefix);
    assert_ne!(key("/users/ann").prefix, key("/teams/ann").prefix);
}

#[test]
fn the_table_is_bounded_and_forgets_idle_routes() {
    // Requests for each route, the most that are tracked, and when they are forgotten.
    for (uses, tracked, idle) in [(1, 64, 10_000), (2, 1024, 600_000)] {
        let mut routes = Routes::default();
        let numbered = |n| RouteKey { exact: 1000 + n, prefix: n };
        for n in (0..5000).flat_map(|n| vec![n; uses]) {
            routes.resolve(at(0), numbered(n));
        }
        assert_eq!(routes.len(), tracked + 64);
        routes.get(1000).in_flight = 1;
        assert_eq!(routes.resolve(at(idle - 1000), numbered(6400)), 0);
        assert_eq!(routes.resolve(at(idle), numbered(6400)), 7400);
        assert_eq!(routes.get(1000).in_flight, 1);
    }
}

#[test]
fn a_handler_is_cpu_bound_while_its_first_poll_averages_200_microseconds() {
    let mut route = Route::default();
    let mut after = |micros: u64, times| {
        (0..times).for_each(|_| route.record(at(0), 0.0, Ending::Neutral, micros * 1000));
        route.is_cpu_bound()
    };
    assert_eq!(
        [after(9000, 1), after(0, 1), after(195, 99), after(205, 99)],
        [true, false, false, true]
    );
}

#[test]
fn the_time_that_a_route_needs_follows_its_successes() {
    let mut route = Route::default();
    for (latency, ending) in
        [(20.0, Ending::Success), (900.0, Ending::Timeout), (100.0, Ending::Success)]
    {
        route.record(at(0), ms(latency), ending, 0);
    }
    assert_eq!(route.needs() as f64, ms(30.0));
    let alike = [7.4, 7.5, 60.0, 60.1].map(|latency| route.is_new_and_as_slow_as(ms(latency)));
    assert_eq!(alike, [false, true, true, false]);
}

#[test]
fn a_limit_covers_the_routes_that_seem_to_share_the_queue() {
    // A route's last latency and its age; then whether it is limited when the congestion is seen
    // on another route, in the whole server, and in the whole server as an outage.
    for (last, expected) in [
        (Some((50.0, 0)), [true, true, false]),
        (Some((49.0, 50)), [false, false, false]),
        (Some((49.0, 51)), [false, true, true]),
        (Some((1.0, 51)), [false, false, false]),
        (Some((400.0, 0)), [true, true, false]),
        (Some((401.0, 51)), [false, false, false]),
        (None, [false, false, true]),
    ] {
        let limited = [(Some(9), false), (None, false), (None, true)].map(|(source, stalled)| {
            let mut routes = Routes::default();
            routes.get(1).in_flight = 3;
            if let Some((latency, age)) = last {
                routes.get(1).record(at(1000 - age), ms(latency), Ending::Success, 0);
            }
            let congestion = Congestion {
                latency: ms(100.0),
                last_success_latency: 0.0,
                concurrency: 9.0,
                many_timed_out: stalled,
                stalled,
                ..super::congestion()
            };
            routes.limit(at(1000), congestion, source) == 3
        });
        assert_eq!(limited, expected, "{last:?}");
    }
}

#[test]
fn a_route_that_was_limited_on_a_guess_is_freed_if_it_stays_slow_once_the_queue_is_short() {
    // The congested latency when it was limited, then its next latency and the queue's.
    for (congested, next, queue, freed) in [
        (2000.0, 901.0, 225.0, true),
        (2001.0, 901.0, 225.0, false),
        (2000.0, 900.0, 200.0, false),
        (2000.0, 920.0, 230.0, false),
    ] {
        let mut route = Route::default();
        route.in_flight = 3;
        route.record(at(0), ms(1000.0), Ending::Success, 0);
        route.limit(ms(congested));
        route.record(at(0), ms(next), Ending::Success, 0);
        assert_eq!(route.free_if_always_slow(ms(queue)), freed.then_some(3), "{next}");
        assert_eq!(route.limited.is_none(), freed);
    }
}

#[test]
fn a_route_with_a_baseline_shares_the_queue_if_it_has_slowed_down_however_much() {
    for (baseline, last, expected) in [(20.0, 900.0, 3), (200.0, 200.0, 0), (401.0, 900.0, 0)] {
        let mut routes = Routes::default();
        let route = routes.get(1);
        route.in_flight = 3;
        (0..10).for_each(|n| _ = route.detector.observe(at(10 * n), ms(baseline), Ending::Success));
        route.record(at(1000), ms(last), Ending::Success, 0);
        assert_eq!(routes.limit(at(1000), super::congestion(), Some(9)), expected, "{baseline}");
    }
}

#[test]
fn lifting_the_limit_frees_its_routes_and_can_make_them_learn_again() {
    for relearn in [false, true] {
        let mut routes = Routes::default();
        (0..10).for_each(|n| {
            _ = routes.get(1).detector.observe(at(10 * n), ms(20.0), Ending::Success)
        });
        routes.limit(at(1000), super::congestion(), Some(1));
        routes.lift_limit(relearn);
        let route = routes.get(1);
        assert_eq!((route.limited, route.detector.baseline().is_none()), (None, relearn));
    }
}
