use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work`, which passes news to the user's hook or metrics recorder, and ignores a panic in it.
/// The process's panic hook still reports that panic.
///
/// A call can be dropped during another panic, or while its thread exits, and a panic that escaped there
/// would abort the process. The Prometheus exporter does panic if it is given a duration at thread exit.
pub fn contain_panic(work: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(work));
}
