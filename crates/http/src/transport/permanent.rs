//! Connection failures that another attempt cannot fix: a bad certificate, an unusable URL, or a proxy
//! that does not accept our credentials.
//!
//! They are recognized by their messages. Most of their types are private, and naming the others
//! would make this crate depend on every TLS library. A message that is not recognized is treated
//! as an ordinary failure to connect.

use stormbreak_core::{Blame, Outcome};

use super::{Cause, UNEXPLAINED, causes};

/// How the connectors of hyper-util, hyper-rustls and tonic refuse a URL.
const UNUSABLE_URL: [&str; 5] = [
    "invalid URL, ",
    "unsupported scheme",
    "missing scheme",
    "invalid dns name",
    "Connecting to HTTPS without TLS enabled",
];

/// How hyper-util reports a 407 in answer to CONNECT, and a SOCKS proxy's equivalent.
const PROXY_WANTS_CREDENTIALS: [&str; 2] =
    ["proxy authorization required", "credentials not accepted"];

/// The outcome of `error`, if it is permanent.
pub(super) fn outcome(error: Cause<'_>) -> Option<Outcome> {
    causes(error).map(ToString::to_string).find_map(|message| {
        let proxy_refuses = PROXY_WANTS_CREDENTIALS.iter().any(|end| message.ends_with(end));
        if proxy_refuses || is_about_a_certificate(&message) {
            return Some(Outcome::neutral().not_done(Blame::Dependency));
        }
        UNUSABLE_URL.iter().any(|start| message.starts_with(start)).then_some(UNEXPLAINED)
    })
}

fn is_about_a_certificate(message: &str) -> bool {
    // This is how rustls reports that the server has rejected our certificate.
    if let Some(alert) = message.strip_prefix("received fatal alert: ") {
        return alert.contains("Certificate") || alert == "UnknownCA";
    }
    // Only the whole word counts, so that a host name in a DNS error does not match.
    message.split([' ', ':']).any(|word| word == "certificate")
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::outcome;

    #[test]
    fn only_certificate_url_and_proxy_credential_failures_are_permanent() {
        for (message, permanent) in [
            ("invalid peer certificate: UnknownIssuer", true),
            ("error:0A000086:SSL routines::certificate verify failed", true),
            ("received fatal alert: CertificateRequired", true),
            ("unsupported scheme ftp", true),
            ("received fatal alert: InternalError", false),
            ("SOCKS error: credentials not accepted", true),
            ("tunnel error: unsuccessful", false),
            ("tls handshake eof", false),
            ("no record found for certificate.example.com", false),
        ] {
            let error = io::Error::other(io::Error::new(io::ErrorKind::InvalidData, message));
            assert_eq!(outcome(&error).is_some(), permanent, "{message}");
        }
    }
}
