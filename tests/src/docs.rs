//! Compiles and runs the Rust blocks of every page in `docs/`, as doctests.

/// Declares a module for each page, with the page as its documentation.
macro_rules! pages {
    ($($module:ident: $file:literal,)*) => {
        /// The files in `docs/` whose Rust blocks are doctests.
        pub const DOC_PAGES: &[&str] = &[$($file),*];
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../docs/", $file))]
            mod $module {}
        )*
    };
}

pages! {
    apis: "apis.md",
    architecture: "architecture.md",
    comparison: "comparison.md",
    controls: "controls.md",
    downloads: "downloads.md",
    fallbacks: "fallbacks.md",
    fleet: "fleet.md",
    functions: "functions.md",
    goodput: "goodput.md",
    grpc: "grpc.md",
    guide: "guide.md",
    hedging: "hedging.md",
    hidden_retries: "hidden-retries.md",
    hops: "hops.md",
    http: "http.md",
    idempotency: "idempotency.md",
    jobs: "jobs.md",
    lab: "lab.md",
    lab_reference: "lab-reference.md",
    measurements: "measurements.md",
    metrics: "metrics.md",
    migrating: "migrating.md",
    overload: "overload.md",
    performance: "performance.md",
    queues: "queues.md",
    rate_limits: "rate-limits.md",
    replicas: "replicas.md",
    reqwest: "reqwest.md",
    settings: "settings.md",
    stacks: "stacks.md",
    testing: "testing.md",
    tuning: "tuning.md",
}
