//! The scenarios compiled into the binary.

macro_rules! scenarios {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../scenarios/", $name, ".toml")))),*]
    };
}

/// Each scenario's name and text.
pub const ALL: &[(&str, &str)] = scenarios![
    "incident-before",
    "incident-after",
    "incident-all-hops",
    "wave-before",
    "wave-after",
    "ramp-off",
    "ramp-on",
    "ramp-default",
    "blip-naive",
    "blip-protected",
    "checkout-naive",
    "checkout-protected",
    "partial-failure",
    "dead-route",
    "bad-replica",
    "batches",
    "job-loop",
    "overload-limit",
    "overload-shed",
    "crowding-limit",
    "crowding-shed",
    "mixed-routes",
];

pub fn find(name: &str) -> Option<&'static str> {
    ALL.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

/// A scenario's first line is a comment that says what it shows.
pub fn headline(text: &str) -> &str {
    text.lines().next().unwrap_or_default().trim_start_matches("# ")
}
