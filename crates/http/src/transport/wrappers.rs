//! What the errors wrapped around a transport's error take away from its proof.
//!
//! "The connection was refused" proves that a request was not processed only if that connection was
//! the request's first. A client that follows redirects may have been answered once already, and an
//! `#[error(transparent)]` wrapper can hide that the error came from such a client.

use stormbreak_core::internal::Verdict;
use stormbreak_core::{Error, Outcome};

use super::error_type::KNOWN;
use super::{Cause, ErrorType};

/// Corrects `outcome` for any send that `wrappers`, outermost first, may have made or hidden.
pub(super) fn allow_for_hidden_sends<'a>(
    wrappers: impl Iterator<Item = Cause<'a>>,
    user_types: &[ErrorType],
    outcome: Outcome,
) -> Outcome {
    let verdict = Verdict::from(outcome);
    if !verdict.never_sent && !verdict.unprocessed {
        return outcome;
    }
    let (mut from_reqwest, mut from_unknown) = (false, false);
    let wrappers = wrappers.take_while(|&wrapper| !is_direct_error(wrapper));
    for wrapper in wrappers.filter(|wrapper| !wrapper.is::<Error>()) {
        // A transparent wrapper shows reqwest's message as its own.
        from_reqwest |= wrapper.to_string().starts_with("error sending request");
        from_unknown |= !KNOWN.iter().chain(user_types).any(|known| known.matches(wrapper));
    }
    if !from_reqwest && !from_unknown {
        outcome
    } else if !verdict.unprocessed || from_reqwest && verdict.never_sent {
        // reqwest may have resent a refused stream twice already, so one more needs the budget.
        Outcome::transient()
    } else {
        Verdict { never_sent: false, reset: true, ..verdict }.into()
    }
}

#[cfg(feature = "reqwest")]
fn is_direct_error(cause: Cause<'_>) -> bool {
    // This wrapper is transparent, so the error in it is not among the causes.
    #[cfg(feature = "reqwest-middleware")]
    if let Some(reqwest_middleware::Error::Middleware(inner)) = cause.downcast_ref() {
        return inner.is::<crate::DirectError>();
    }
    cause.is::<crate::DirectError>()
}

#[cfg(not(feature = "reqwest"))]
fn is_direct_error(_cause: Cause<'_>) -> bool {
    false
}
