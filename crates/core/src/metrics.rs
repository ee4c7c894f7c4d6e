//! Reports to versions 0.24 and 0.25 of the `metrics` facade at once.
//!
//! Each version has its own global recorder, and Cargo cannot tell which one a program has installed.
//! What goes to a version with no recorder is dropped at the cost of a branch.

/// A series' labels, as names and values.
pub type Labels<'a> = &'a [(&'static str, &'a str)];

/// Evaluates `$body` for each version, with `$facade` as the version's crate, and gives both results.
macro_rules! for_both {
    ($facade:ident => $body:expr) => {
        (
            {
                use metrics_024 as $facade;
                $body
            },
            {
                use metrics as $facade;
                $body
            },
        )
    };
}

/// A series' key in the version `$facade`.
macro_rules! key {
    ($facade:ident, $name:expr, $labels:expr) => {{
        let label =
            |&(key, value): &(&'static str, &str)| $facade::Label::new(key, value.to_owned());
        $facade::Key::from_parts($name, $labels.iter().map(label).collect::<Vec<_>>())
    }};
}

/// Looks `$key` up in the recorder that is installed now for the version `$facade`.
macro_rules! look_up {
    ($facade:ident, $register:ident, $key:expr) => {{
        let metadata = $facade::Metadata::new("stormbreak", $facade::Level::INFO, None);
        $facade::with_recorder(|recorder| recorder.$register($key, &metadata))
    }};
}

/// Defines a kind of series, with the methods of the same names in the facade.
macro_rules! series {
    ($kind:ident, $register:ident, $describe:ident, $unit:ident, $($method:ident($value:ty)),+) => {
        #[doc = concat!("A handle to a `", stringify!($kind), "` in both versions.")]
        #[derive(Debug)]
        pub struct $kind((metrics_024::$kind, metrics::$kind));

        impl $kind {
            /// Looks the series up in the recorders that are installed now.
            pub fn new(name: &'static str, labels: Labels<'_>) -> Self {
                Self(for_both!(facade => look_up!(facade, $register, &key!(facade, name, labels))))
            }

            /// Gives the series of this name their help text. A histogram's unit is the second.
            pub fn describe(name: &'static str, help: &'static str) {
                for_both!(facade => {
                    let unit = $unit.then_some(facade::Unit::Seconds);
                    facade::with_recorder(|recorder| recorder.$describe(name.into(), unit, help.into()))
                });
            }

            $(
                #[doc = concat!("Calls `", stringify!($method), "` in both versions.")]
                #[inline]
                pub fn $method(&self, value: $value) {
                    self.0.0.$method(value);
                    self.0.1.$method(value);
                }
            )+
        }
    };
}

const IN_SECONDS: bool = true;
const NO_UNIT: bool = false;

series!(Counter, register_counter, describe_counter, NO_UNIT, increment(u64));
series!(Gauge, register_gauge, describe_gauge, NO_UNIT, increment(f64), decrement(f64), set(f64));
series!(Histogram, register_histogram, describe_histogram, IN_SECONDS, record(f64));

/// A counter that is looked up at each use, which allocates nothing. It suits one of many series,
/// whose handles would have to be renewed about as often as they were used.
#[derive(Debug)]
pub struct CounterKey((metrics_024::Key, metrics::Key));

impl CounterKey {
    /// Names the series, and tells no recorder of it yet.
    pub fn new(name: &'static str, labels: Labels<'_>) -> Self {
        Self(for_both!(facade => key!(facade, name, labels)))
    }

    /// Adds one in both versions.
    pub fn increment(&self) {
        look_up!(metrics_024, register_counter, &self.0.0).increment(1);
        look_up!(metrics, register_counter, &self.0.1).increment(1);
    }
}

/// Identifies the recorders that are installed now. Handles from other recorders are stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recorders((usize, usize));

impl Recorders {
    /// The recorders that this thread reports to.
    #[inline]
    pub fn current() -> Self {
        Self(for_both!(facade => facade::with_recorder(|it| std::ptr::from_ref(it).addr())))
    }
}
