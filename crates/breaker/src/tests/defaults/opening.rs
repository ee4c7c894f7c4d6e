use super::*;

#[tokio::test(start_paused = true)]
async fn opens_when_ten_calls_in_a_row_have_failed_over_a_second() {
    for (before, gap, successes, state) in
        [(9, 1000, 0, Open), (8, 1000, 0, Closed), (500, 999, 0, Closed), (500, 1000, 1, Closed)]
    {
        let rig = Rig::new();
        rig.send(Failure, before);
        rig.send(Success, successes);
        advance(ms(gap)).await;
        rig.send(Failure, 1);
        assert_eq!(rig.state(), state, "{before} failures, then {gap} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn change_carries_the_run_that_opened_it() {
    let rig = Rig::new();
    rig.fail_until_open(20).await;
    assert_eq!(rig.last_reason(), Some(OpenReason::Streak { failures: 51, lasting: ms(1000) }));
    assert_eq!(rig.last_reason().unwrap().to_string(), "51 failures in a row over 1.0s");
    rig.breaker.reset();
    assert_eq!(rig.last_reason(), None);
}

#[tokio::test(start_paused = true)]
async fn dependency_that_often_fails_needs_a_run_that_chance_does_not_explain() {
    // The smallest n with p^n <= 1e-6, for p = 1/2, 4/5 and 19/20. It is never above 1,000.
    for (failures_per_success, needed) in [(1, 20), (4, 62), (19, 270), (500, 1000)] {
        let rig = Rig::new();
        for _ in 0..80 {
            rig.send(Failure, failures_per_success);
            rig.send(Success, 1);
        }
        assert_eq!(rig.fail_until_open(200).await, needed);
    }
}

#[tokio::test(start_paused = true)]
async fn one_long_run_raises_the_bar_a_little_and_successes_lower_it_again() {
    // The run counts as 40 failures, so the average is 5 for each success, and falls by an eighth.
    for (successes, needed) in [(1, 76), (2, 68), (22, 10)] {
        let rig = Rig::new();
        rig.send(Failure, 900);
        rig.send(Success, successes);
        assert_eq!(rig.fail_until_open(200).await, needed);
    }
}

#[tokio::test(start_paused = true)]
async fn timeouts_open_it_however_many_later_attempts_are_pending() {
    for (health, state) in [(TimedOut, Open), (Failure, Closed)] {
        let (rig, mut hung) = (Rig::new(), Vec::new());
        for _ in 0..10 {
            hung.extend(rig.start(First));
            advance(ms(120)).await;
        }
        rig.end([hung.remove(0)], health);
        rig.end(hung.drain(..2), health);
        let _later = rig.start_many(100);
        advance(ms(1000)).await;
        rig.end(hung, health);
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn timeouts_of_attempts_sent_before_a_success_are_no_evidence() {
    let (rig, mut hung) = (Rig::new(), Vec::new());
    for _ in 0..200 {
        hung.extend(rig.start(First));
        rig.send(Success, 1);
        advance(ms(10)).await;
    }
    advance(ms(8000)).await;
    rig.end(hung, TimedOut);
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn failed_batch_does_not_outweigh_the_pending_calls_of_the_next() {
    let rig = Rig::new();
    rig.send(Failure, 500);
    advance(ms(2000)).await;
    let _slow = rig.start_many(6);
    rig.send(Failure, 4);
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn failures_older_than_the_window_are_forgotten() {
    for (gap, state) in [(9999, Open), (10_000, Closed)] {
        let rig = Rig::new();
        rig.send(Failure, 9);
        advance(ms(gap)).await;
        rig.send(Failure, 1);
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_each_wait_a_whole_window_for_a_timeout_still_open_it() {
    for (callers, rounds) in [(1, 10), (20, 2)] {
        let rig = Rig::new();
        for _ in 0..rounds {
            assert_eq!(rig.state(), Closed);
            let hung = rig.start_many(callers);
            advance(ms(30_000)).await;
            rig.end(hung, TimedOut);
        }
        assert_eq!(rig.state(), Open);
    }
}

#[tokio::test(start_paused = true)]
async fn requests_that_failed_before_make_a_run_last_but_not_grow() {
    for kind in [Retry, Repeat] {
        for (first_failures, state) in [(0, Closed), (9, Closed), (10, Open)] {
            let rig = Rig::new();
            rig.send(Failure, first_failures);
            for _ in 0..4 {
                advance(ms(250)).await;
                rig.send_as(kind, Failure, 50);
            }
            assert_eq!(rig.state(), state, "{first_failures} and many of {kind:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn failed_repeat_opens_it_on_ten_failures_however_old_unless_a_call_has_succeeded() {
    for (failures, successes, kind, state) in [
        (10, 0, Repeat, Open),
        (9, 0, Repeat, Closed),
        (10, 1, Repeat, Closed),
        (10, 0, First, Closed),
    ] {
        let rig = Rig::new();
        for _ in 0..failures {
            rig.send(Failure, 1);
            advance(ms(60_000)).await;
        }
        rig.send(Success, successes);
        rig.send_as(kind, Failure, 1);
        assert_eq!(rig.state(), state, "{failures} failures, {successes} successes, {kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn rare_failures_among_bodies_that_callers_leave_early_do_not_open_it() {
    let rig = Rig::new();
    for call in 0..6000 {
        let attempt = rig.start(First).expect("the breaker opened");
        match call % 100 {
            0 => rig.end([attempt], Failure),
            _ => attempt.defer().report(Outcome::neutral()),
        }
        advance(ms(5)).await;
    }
    assert_eq!(rig.announced(), []);
}

#[tokio::test(start_paused = true)]
async fn body_that_is_left_early_ends_a_run_unless_it_was_marked() {
    let neutral = Outcome::neutral();
    for (outcome, state) in [(neutral, Closed), (neutral.do_not_retry(), Open), (BAD, Open)] {
        let rig = Rig::new();
        // Headers are believed until one body has ended badly.
        rig.start(First).unwrap().defer().report(outcome);
        rig.send(Failure, 100);
        rig.start(First).unwrap().defer().report(outcome);
        rig.send(Failure, 1);
        advance(ms(1000)).await;
        rig.send(Failure, 1);
        assert_eq!(rig.state(), state, "{outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn body_that_is_dropped_when_its_time_is_up_is_a_timeout() {
    let rig = Rig::with(CircuitBreaker::builder().streak(1, ms(0)));
    let body = rig.start(First).unwrap().defer();
    advance(ms(1)).await;
    drop(body);
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn run_opens_it_only_once_the_attempts_sent_during_it_have_ended() {
    for (health, state) in [(None, Closed), (Some(Success), Closed), (Some(Neutral), Open)] {
        let rig = Rig::new();
        rig.send(Failure, 100);
        let slow = rig.start(First).unwrap();
        advance(ms(1000)).await;
        rig.send(Failure, 100);
        assert_eq!(rig.state(), Closed);
        health.inspect(|&health| slow.end(health));
        rig.send(Failure, 1);
        assert_eq!(rig.state(), state, "{health:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn attempt_that_never_ends_delays_opening_by_about_a_second() {
    let rig = Rig::new();
    rig.send(Failure, 3);
    let _endless = rig.start(First);
    assert!((200..=210).contains(&rig.fail_until_open(10).await));
}

#[tokio::test(start_paused = true)]
async fn late_successes_from_before_the_outage_neither_keep_it_closed_nor_close_it() {
    let rig = Rig::new();
    let mut slow = rig.start_many(200);
    for _ in 0..200 {
        advance(ms(10)).await;
        rig.send(Failure, 1);
        rig.end(slow.pop(), Success);
    }
    assert_eq!(rig.announced(), [Open]);
}

#[tokio::test(start_paused = true)]
async fn success_that_was_sent_after_the_run_closes_it_at_once() {
    let (rig, mut hung) = (Rig::new(), Vec::new());
    for _ in 0..30 {
        hung.extend(rig.start(First));
        advance(ms(100)).await;
    }
    let in_time = hung.pop();
    for attempt in hung {
        attempt.end(TimedOut);
        advance(ms(100)).await;
    }
    rig.end(in_time, Success);
    assert_eq!(rig.announced(), [Open, Closed]);
}

#[tokio::test(start_paused = true)]
async fn queue_that_is_refused_all_at_once_is_no_outage_unless_failures_go_on() {
    for (later, state) in [(999, Closed), (1000, Open)] {
        let (rig, mut queued) = (Rig::new(), Vec::new());
        for _ in 0..30 {
            queued.extend(rig.start(First));
            advance(ms(50)).await;
        }
        rig.end(queued, Failure);
        advance(ms(later)).await;
        rig.send(Failure, 1);
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn good_headers_break_a_run_unless_the_bodies_behind_them_are_failing() {
    let rig = Rig::new();
    let (early, mut unread) = (rig.start_many(30), Vec::new());
    advance(ms(500)).await;
    unread.extend(rig.start(First).map(Pending::defer));
    advance(ms(600)).await;
    let late = rig.start(First);
    rig.end(early, TimedOut);
    advance(ms(1100)).await;
    rig.end(late, TimedOut);
    assert_eq!(rig.state(), Closed);

    for _ in 0..15 {
        rig.start(First).into_iter().for_each(|attempt| attempt.defer().report(BAD));
        advance(ms(100)).await;
    }
    assert_eq!(rig.announced().first(), Some(&Open));
}
