use http::{HeaderMap, Response};

use crate::message::Ending::{Answered, Failed, Neutral};
use crate::message::{ending, grpc_content_type};

#[test]
fn statuses_are_sorted_by_what_they_say_about_load() {
    for (statuses, expected) in
        [(&[200, 304][..], Answered), (&[404], Neutral), (&[429, 500, 504], Failed)]
    {
        for &status in statuses {
            assert_eq!(ending(&Response::builder().status(status).body(()).unwrap()), expected);
        }
    }
    for (codes, expected) in
        [(&[0][..], Answered), (&[1, 3, 5, 16], Neutral), (&[2, 4, 8, 13, 14], Failed)]
    {
        for &code in codes {
            let response = Response::builder().header("grpc-status", code).body(()).unwrap();
            assert_eq!(ending(&response), expected, "{code}");
        }
    }
}

#[test]
fn a_content_type_that_only_resembles_grpc_is_plain_http() {
    for content_type in ["application/grpcx", "application/json", ""] {
        let headers =
            HeaderMap::from_iter([(http::header::CONTENT_TYPE, content_type.parse().unwrap())]);
        assert_eq!(grpc_content_type(&headers), None);
    }
}

#[test]
fn reasons_have_the_names_that_metrics_and_alerts_use() {
    use crate::ShedReason::{Deadline, Overloaded, QueueFull};
    assert_eq!(
        [Overloaded, Deadline, QueueFull].map(|it| it.to_string()),
        ["overloaded", "deadline", "queue_full"]
    );
}
