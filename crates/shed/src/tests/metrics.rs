use super::at;
use crate::ShedSnapshot;
use crate::metrics::Published;

fn snapshot(in_flight: usize, limit: Option<usize>) -> ShedSnapshot {
    ShedSnapshot { admitted: 0, shed: 0, in_flight, queued: 4, limit, shedding: false }
}

#[test]
fn figures_are_due_ten_times_a_second_and_when_the_limit_comes_or_the_server_falls_idle() {
    let mut published = Published::default();
    let due = [
        (0, 1, None),
        (99, 1, None),
        (100, 1, None),
        (101, 0, None),
        (102, 1, Some(5)),
        (103, 1, Some(6)),
    ]
    .map(|(now, in_flight, limit)| published.update(at(now), snapshot(in_flight, limit)).is_some());
    assert_eq!(due, [true, false, true, true, true, false]);
}
