//! Tells credentials from data by their names. No value can show which it is: an API key may be a plain
//! word, and an object's key a UUID.

use http::{HeaderName, HeaderValue};

/// A header or a query parameter is a credential if a word of its name is one of these.
const SECRET_WORDS: [&str; 7] =
    ["assertion", "auth", "authentication", "authorization", "jwt", "pwd", "sig"];
/// So it is if its name holds one of these anywhere, as `clientSecret` and `x-authtoken` do.
const SECRET_PARTS: [&str; 25] = [
    "accesskey",
    "accesstoken",
    "apikey",
    "apitoken",
    "appkey",
    "authkey",
    "authtoken",
    "bearer",
    "clientkey",
    "consumerkey",
    "cookie",
    "credential",
    "idtoken",
    "licensekey",
    "passw",
    "privatekey",
    "privatetoken",
    "refreshtoken",
    "secret",
    "securitytoken",
    "sessid",
    "sessionid",
    "sessiontoken",
    "signature",
    "subscriptionkey",
];
/// A name that holds one of these is no credential. Taking it out would change the answer, or let a
/// write run twice.
const HARMLESS: [&str; 12] = [
    "cachekey",
    "continuationtoken",
    "dedup",
    "idempoten",
    "maxtokens",
    "nexttoken",
    "pagetoken",
    "partitionkey",
    "requestid",
    "sortkey",
    "synctoken",
    "websocketkey",
];

/// What a header or a query parameter is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Data,
    Credential,
    Unclear,
}

impl Kind {
    pub(super) fn of_header(name: &HeaderName, value: &HeaderValue) -> Self {
        let name = name.as_str();
        Self::of(name, value.is_sensitive() || is_token(name), is_key(name))
    }

    pub(super) fn of_parameter(name: &str) -> Self {
        Self::of(name, false, may_be_either(name))
    }

    fn of(name: &str, is_secret: bool, may_be_either: bool) -> Self {
        let holds_any = |parts: &[&str]| parts.iter().any(|part| holds(name, part));
        if holds_any(&HARMLESS) {
            Self::Data
        } else if is_secret || has_word(name, &SECRET_WORDS) || holds_any(&SECRET_PARTS) {
            Self::Credential
        } else if may_be_either {
            Self::Unclear
        } else {
            Self::Data
        }
    }
}

/// Every attempt asks this of each header, so most names are ruled out before the long lists.
pub(super) fn is_unclear_header(name: &HeaderName, value: &HeaderValue) -> bool {
    is_key(name.as_str()) && Kind::of_header(name, value) == Kind::Unclear
}

/// The same for a query parameter.
pub(super) fn is_unclear_parameter(name: &str) -> bool {
    may_be_either(name) && Kind::of_parameter(name) == Kind::Unclear
}

fn may_be_either(parameter: &str) -> bool {
    is_key(parameter) || is_token(parameter) || holds(parameter, "appid")
}

fn is_key(name: &str) -> bool {
    words(name)
        .any(|word| word.last_chunk::<3>().is_some_and(|end| end.eq_ignore_ascii_case(b"key")))
}

fn is_token(name: &str) -> bool {
    holds(name, "token") || has_word(name, &["session"])
}

fn words(name: &str) -> impl Iterator<Item = &[u8]> {
    name.as_bytes().split(|letter| !letter.is_ascii_alphanumeric())
}

fn has_word(name: &str, among: &[&str]) -> bool {
    words(name).any(|word| among.iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes())))
}

/// Whether `name` holds `part`, in any case and with any punctuation inside it.
fn holds(name: &str, part: &str) -> bool {
    let is_at = |start| {
        let mut letters = name.as_bytes()[start..].iter().filter(|it| it.is_ascii_alphanumeric());
        part.bytes().all(|wanted| letters.next().is_some_and(|it| it.eq_ignore_ascii_case(&wanted)))
    };
    name.bytes().enumerate().any(|(start, it)| it.is_ascii_alphanumeric() && is_at(start))
}
