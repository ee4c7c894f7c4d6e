use std::fmt;

/// How important a request is. An overloaded server sheds less important requests first.
///
/// More important priorities compare as greater.
///
/// A call sends its context's priority in `x-request-priority`. If you set that header on a request
/// yourself, it is sent as it is while the context's priority is `Normal`, and replaced otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Work that can wait or be left out, such as prefetching or a batch job.
    Low,
    /// Ordinary work. This is the default.
    #[default]
    Normal,
    /// Work that must be served even under overload, such as a checkout or a health check.
    Critical,
}

impl Priority {
    /// The priority in lower case, as it appears in headers, logs and metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Normal => "normal",
            Self::Critical => "critical",
        }
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
