use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::ms;
use crate::context::*;
use crate::internal::{BudgetLink, Frame, InnerCalls, mark_hop, report};
use crate::{Priority, StopReason};

async fn seen() -> (Option<Duration>, u32) {
    (remaining(), retry_attempt())
}

#[tokio::test(start_paused = true)]
async fn deadline_can_only_be_shortened() {
    for (outer, inner) in [(ms(100), ms(300)), (ms(300), ms(100)), (ms(100), Duration::MAX)] {
        assert_eq!(with_deadline(outer, with_deadline(inner, seen())).await.0, Some(ms(100)));
    }
    let past = with_deadline(ms(1), async {
        sleep(ms(5)).await;
        remaining()
    });
    assert_eq!(past.await, Some(Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn spawned_task_has_only_the_context_that_is_carried_to_it() {
    let handler = async {
        [
            tokio::spawn(seen()).await.unwrap(),
            tokio::spawn(carry(seen())).await.unwrap(),
            tokio::spawn(without_deadline(seen())).await.unwrap(),
            detach(seen()).await,
            Hop::new(None, 0).scope(seen()).await,
            seen().await,
        ]
    };
    let (own, none) = ((Some(ms(100)), 2), (None, 0));
    assert_eq!(
        Hop::new(Some(ms(100)), 2).scope(handler).await,
        [none, own, (None, 2), none, none, own]
    );
}

#[tokio::test(start_paused = true)]
async fn futures_joined_in_one_task_keep_their_own_contexts() {
    let later = || async {
        sleep(ms(10)).await;
        remaining()
    };
    let seen =
        tokio::join!(with_deadline(ms(100), later()), later(), with_deadline(ms(50), later()));
    assert_eq!(seen, (Some(ms(90)), None, Some(ms(40))));
}

#[tokio::test]
async fn carry_leaves_behind_what_belongs_to_one_call() {
    let mut attempt = Frame::EMPTY;
    (attempt.stack.attempt, attempt.stack.budget) = (2, BudgetLink::Wanted);
    attempt.inherited.loop_above_retries = true;
    let Frame { inherited, stack, .. } = attempt.enter(|| carry(async { Frame::current() })).await;
    assert_eq!((stack.attempt, inherited.loop_above_retries), (0, true));
    assert!(matches!(stack.budget, BudgetLink::None));
}

#[test]
fn panic_does_not_leave_its_context_on_the_thread() {
    let mut attempt = Frame::EMPTY;
    attempt.stack.attempt = 2;
    assert!(catch_unwind(AssertUnwindSafe(|| attempt.enter(|| panic!("bug")))).is_err());
    assert_eq!(retry_attempt(), 0);
}

#[tokio::test]
async fn mark_reaches_the_hop_from_carried_work_but_not_from_detached() {
    for (scope, marked) in [(carry as fn(_) -> _, true), (without_deadline, true), (detach, false)]
    {
        let (hop, marking) = (
            Hop::new(None, 0),
            std::future::poll_fn(marks as fn(&mut std::task::Context<'_>) -> _),
        );
        hop.scope(async { tokio::spawn(scope(marking)).await.unwrap() }).await;
        assert_eq!(hop.is_marked(), marked);
    }
}

fn marks(_cx: &mut std::task::Context<'_>) -> std::task::Poll<()> {
    mark_hop();
    std::task::Poll::Ready(())
}

#[tokio::test(start_paused = true)]
async fn dropped_work_marks_its_own_hop_and_no_other() {
    struct MarksOnDrop;

    impl Drop for MarksOnDrop {
        fn drop(&mut self) {
            mark_hop();
        }
    }

    let abandoned = || async {
        let _call = MarksOnDrop;
        pending::<()>().await;
    };
    let (outer, inner) = (Hop::new(None, 0), Hop::new(None, 0));
    let handler = async {
        timeout(ms(1), detach(abandoned())).await.unwrap_err();
        timeout(ms(1), inner.scope(abandoned())).await.unwrap_err();
    };
    outer.scope(handler).await;
    assert_eq!((outer.is_marked(), inner.is_marked()), (false, true));
}

#[tokio::test(start_paused = true)]
async fn reported_gives_the_last_call_inside_it_and_none_from_before() {
    let call = |attempts| async move {
        InnerCalls::report(|known| known.last_report = Some(report(attempts, StopReason::Final)));
        sleep(ms(1)).await;
    };
    let both = async {
        call(3).await;
        detach(call(2)).await
    };
    assert_eq!(reported(both).await.1.unwrap().attempts(), 2);
    call(5).await;
    assert_eq!(reported(async {}).await.1, None);
}

#[tokio::test]
async fn priority_is_inherited_carried_and_replaced_but_not_detached() {
    let seen = || async { priority() };
    let handler = async {
        [
            seen().await,
            tokio::spawn(carry(seen())).await.unwrap(),
            with_priority(Priority::Low, seen()).await,
            detach(seen()).await,
        ]
    };
    let hop = Hop::new(None, 0).with_priority(Priority::Critical);
    let expected = [Priority::Critical, Priority::Critical, Priority::Low, Priority::Normal];
    assert_eq!(hop.scope(handler).await, expected);
}

#[test]
fn scopes_of_any_depth_give_back_the_context_around_them() {
    fn nest(depth: u32) {
        let mut frame = Frame::EMPTY;
        frame.stack.attempt = depth;
        frame.enter(|| {
            if depth < 100 {
                nest(depth + 1);
            }
            assert_eq!(retry_attempt(), depth);
        });
    }

    nest(1);
    assert_eq!(retry_attempt(), 0);
}
