use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};

use super::*;
use crate::{BreakerChange, BreakerState};
use stormbreak_core::internal::Listener;

#[test]
fn bad_settings_are_named() {
    for (bad, setting) in [
        (with_all_rules().failure_ratio(0.0), "failure_ratio"),
        (with_all_rules().failure_ratio(1.01), "failure_ratio"),
        (with_all_rules().failure_ratio(f64::NAN), "failure_ratio"),
        (with_all_rules().min_attempts(0), "min_attempts"),
        (with_all_rules().window(ms(0)), "window"),
        (with_all_rules().streak(0, ms(1)), "streak"),
        (with_all_rules().open_for(ms(0)), "open_for"),
        (with_all_rules().max_open_for(ms(999)), "max_open_for"),
        (with_all_rules().max_scopes(0), "max_scopes"),
    ] {
        assert_eq!(bad.build().unwrap_err().setting(), setting);
    }
}

#[tokio::test(start_paused = true)]
async fn extreme_settings_keep_working() {
    for choice in 0..16 {
        let span =
            |bit: u32| if choice >> bit & 1 == 0 { Duration::from_nanos(1) } else { Duration::MAX };
        let builder = with_all_rules().failure_ratio(1.0).min_attempts(1).streak(u32::MAX, span(0));
        let builder = builder.window(span(1)).open_for(span(2)).ramp(span(3));
        let breaker = tripped(builder.max_scopes(usize::MAX));
        for outcome in [BAD, GOOD, GOOD] {
            advance(Duration::from_secs(86_400)).await;
            assert_eq!(send(&breaker, outcome, 1), usize::from(span(2) != Duration::MAX));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn forced_open_holds_in_every_scope_until_reset() {
    let breaker = CircuitBreaker::default();
    let states = || [breaker.state(), breaker.scope("old").state(), breaker.scope("new").state()];
    send(&breaker.scope("old"), GOOD, 1);
    breaker.force_open();
    advance(ms(3_600_000)).await;
    assert_eq!(states(), [ForcedOpen; 3]);
    assert_eq!(start(&breaker).err().unwrap().retry_after(), None);
    breaker.reset();
    assert_eq!((states(), breaker.scope("newest").state()), ([Closed; 3], Closed));
}

/// A breaker whose listener is handed the breaker itself.
fn listening(
    listener: impl Fn(&CircuitBreaker, &BreakerChange) + Send + Sync + 'static,
) -> CircuitBreaker {
    let own = Arc::new(OnceLock::new());
    let slot = own.clone();
    let builder = with_all_rules().on_change(move |change| listener(own.get().unwrap(), change));
    slot.get_or_init(|| builder.build().unwrap()).clone()
}

#[tokio::test(start_paused = true)]
async fn listener_hears_each_change_and_may_read_the_state() {
    static HEARD: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let breaker = listening(|breaker, change| {
        let scope = change.scope().unwrap();
        assert_eq!(breaker.scope(scope).state(), change.to());
        HEARD.lock().unwrap().push(format!("{scope}: {} > {}", change.from(), change.to()));
    })
    .scope("a");
    send(&breaker, BAD, 100);
    half_open(&breaker).await;
    send(&breaker, GOOD, 1);
    breaker.force_open();
    let expected = ["a: closed > open", "a: open > ramping", "a: ramping > forced_open"];
    assert_eq!(*HEARD.lock().unwrap(), expected);
}

#[test]
fn listener_that_panics_disturbs_neither_the_caller_nor_other_listeners() {
    static HEARD: Mutex<Vec<BreakerState>> = Mutex::new(Vec::new());
    let builder = with_all_rules().on_change(|_| panic!("a bug in the listener"));
    tripped(builder.on_change(|change| HEARD.lock().unwrap().push(change.to())));
    assert_eq!(*HEARD.lock().unwrap(), [Open]);
}

#[tokio::test(start_paused = true)]
async fn reset_during_force_open_leaves_no_scope_open() {
    let breaker = listening(|breaker, change| {
        if change.scope().is_none() && change.to() == ForcedOpen {
            breaker.reset();
        }
    });
    let scope = breaker.scope("a");
    breaker.force_open();
    assert_eq!((breaker.state(), scope.state()), (Closed, Closed));
}

#[test]
fn subscribers_hear_only_while_they_live() {
    static HEARD: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    let breaker = CircuitBreaker::default();
    let [first, _second] = [1, 2].map(|id| {
        let listener: Arc<Listener<crate::BreakerChange>> =
            Arc::new(move |_| HEARD.lock().unwrap().push(id));
        breaker.subscribe(&format!("dependency {id}").into(), &listener);
        listener
    });
    breaker.force_open();
    drop(first);
    breaker.reset();
    assert_eq!(*HEARD.lock().unwrap(), [1, 2, 2]);
    assert_eq!(breaker.circuit().listeners.name(), Some("dependency 1"));
}

#[test]
fn dead_subscribers_do_not_pile_up() {
    let breaker = CircuitBreaker::default();
    for _ in 0..100 {
        breaker.subscribe(
            &"passing".into(),
            &(Arc::new(|_: &_| {}) as Arc<Listener<crate::BreakerChange>>),
        );
    }
}

#[tokio::test(start_paused = true)]
async fn breaker_with_no_ramp_announces_none() {
    static HEARD: Mutex<Vec<BreakerState>> = Mutex::new(Vec::new());
    let breaker = tripped(
        with_all_rules().ramp(ms(0)).on_change(|change| HEARD.lock().unwrap().push(change.to())),
    );
    half_open(&breaker).await;
    send(&breaker, GOOD, 1);
    assert_eq!(*HEARD.lock().unwrap(), [Open, Closed]);
}

#[tokio::test(start_paused = true)]
async fn only_the_host_that_is_down_is_cut_off() {
    let breaker = with_all_rules().min_attempts(1).build().unwrap();
    let service = layer(&breaker).scoped(|host: &&str| Some(host.to_string())).layer(service_fn(
        |host| async move { Ok::<_, BoxError>(if host == "down" { BAD } else { GOOD }) },
    ));
    assert_eq!(service.clone().oneshot("down").await.unwrap(), BAD);
    assert_eq!(service.clone().oneshot("down").await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    assert_eq!(breaker.state(), Closed);
    send(&breaker, BAD, 1);
    assert_eq!(service.oneshot("up").await.unwrap(), GOOD);
}

fn has_its_own(breaker: &CircuitBreaker, scope: &str) -> bool {
    Arc::ptr_eq(breaker.scope(scope).circuit().arc(), breaker.scope(scope).circuit().arc())
}

#[tokio::test(start_paused = true)]
async fn full_map_forgets_a_scope_only_when_it_holds_nothing_current() {
    let one_scope = || with_all_rules().max_scopes(1).min_attempts(2).build().unwrap();
    // The scope's failures, whether a good probe follows, and how long it must then be kept.
    for (failures, probe, kept_ms) in [(1, false, 10_400), (2, false, 10_700), (2, true, 2999)] {
        let breaker = one_scope();
        let sick = breaker.scope("sick");
        send(&sick, BAD, failures);
        if probe {
            half_open(&sick).await;
            send(&sick, GOOD, 1);
        }
        drop(sick);
        advance(ms(kept_ms)).await;
        assert!(!has_its_own(&breaker, "other"), "forgotten within {kept_ms} ms");
        advance(ms(if probe { 1 } else { 300 })).await;
        assert_eq!(has_its_own(&breaker, "other"), !probe, "sweeps are 100 ms apart");
        advance(ms(99)).await;
        assert!(has_its_own(&breaker, "other"));
    }
    let breaker = one_scope();
    assert!(["a", "b", "c"].iter().all(|healthy| has_its_own(&breaker, healthy)));
    breaker.scope("c").force_open();
    assert!(!has_its_own(&breaker, "d"));
}

#[tokio::test(start_paused = true)]
async fn map_with_room_keeps_healthy_scopes_and_refuses_long_names() {
    let breaker = with_all_rules().min_attempts(1).build().unwrap();
    send(&breaker.scope("a"), GOOD, 5);
    assert!(has_its_own(&breaker, &"x".repeat(512)) && !has_its_own(&breaker, &"x".repeat(513)));
    assert_eq!(send(&breaker.scope("a"), BAD, 9), 5);
}

struct NeverReady;

impl Service<()> for NeverReady {
    type Response = Outcome;
    type Error = BoxError;
    type Future = std::future::Pending<Result<Outcome, BoxError>>;

    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Pending
    }

    fn call(&mut self, (): ()) -> Self::Future {
        panic!("called without being ready")
    }
}

#[tokio::test(start_paused = true)]
async fn open_breaker_never_queues_and_never_calls_a_service_that_it_did_not_poll() {
    let breaker = tripped(with_all_rules());
    let mut service = layer(&breaker).keep_error().layer(NeverReady);
    assert!(poll_once(std::pin::pin!(service.ready())).is_some());
    half_open(&breaker).await;
    assert_eq!(service.call(()).await.unwrap_err().to_string(), "circuit open");
    assert!(poll_once(std::pin::pin!(service.ready())).is_none());
    breaker.force_open();
    assert!(poll_once(std::pin::pin!(service.ready())).is_some());
}

#[tokio::test(start_paused = true)]
async fn closed_breaker_answers_while_another_thread_holds_the_lock() {
    let (breaker, (answer, answered)) = (CircuitBreaker::default(), std::sync::mpsc::channel());
    let theirs = breaker.clone();
    let heard = breaker.circuit().update(|_locked, _| {
        std::thread::spawn(move || answer.send(send(&theirs, GOOD, 1)));
        answered.recv_timeout(Duration::from_secs(60))
    });
    assert_eq!(heard, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn scope_with_an_attempt_in_flight_is_not_forgotten() {
    let breaker = with_all_rules().min_attempts(1).max_scopes(2).build().unwrap();
    let slow = start(&breaker.scope("slow")).unwrap();
    for host in 0..10 {
        send(&breaker.scope(&host.to_string()), GOOD, 1);
    }
    slow.end(BAD);
    assert_eq!(breaker.scope("slow").state(), Open);
}
