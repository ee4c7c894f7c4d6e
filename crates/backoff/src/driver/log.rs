use stormbreak_core::internal::Decision;

/// Writes the `tracing` event for a decision about a call to `dependency`, if it has one.
#[inline]
pub fn log_decision<'a>(dependency: impl FnOnce() -> Option<&'a str>, decision: Decision) {
    if !matches!(decision, Decision::AttemptSent { .. } | Decision::Rejected { .. }) {
        log(dependency(), decision);
    }
}

#[cold]
fn log(dependency: Option<&str>, decision: Decision) {
    match decision {
        Decision::Retrying { retry, wait, cause } => {
            tracing::debug!(dependency, retry, ?wait, %cause, "retrying");
        }
        Decision::Hedging { after } => tracing::debug!(dependency, ?after, "hedging"),
        Decision::RetryRefused { attempts, reason, cause } => {
            let reason = reason.as_str();
            tracing::debug!(dependency, attempts, reason, %cause, "retry refused");
        }
        Decision::AttemptSent { .. } | Decision::Rejected { .. } => {}
    }
}
