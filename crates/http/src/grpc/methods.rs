//! A list of methods that the user has given, and a warning for a misspelled one.
//!
//! A channel does not know which methods exist. A misspelling therefore shows only when a method is
//! called whose name is almost that of a listed one, which itself has never been called.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// After this many calls to unlisted methods, the search for a misspelling stops, so that a listed
/// method that is never called does not slow down the others for good.
const CALLS_TO_CHECK: u32 = 10_000;

#[derive(Clone, Default)]
pub(super) struct Methods(Arc<Vec<Arc<Listed>>>);

struct Listed {
    /// The setting that lists it.
    setting: &'static str,
    path: String,
    /// It has been called, or it has been warned about.
    settled: AtomicBool,
    checks: AtomicU32,
}

impl Methods {
    pub(super) fn add(&mut self, setting: &'static str, method: &str) {
        let path = format!("/{}", method.trim().trim_start_matches('/'));
        let listed =
            Listed { setting, path, settled: AtomicBool::new(false), checks: AtomicU32::new(0) };
        Arc::make_mut(&mut self.0).push(Arc::new(listed));
    }

    pub(super) fn contains(&self, path: &str) -> bool {
        // If the channel's URL has a path, that comes before the method.
        let Some(listed) = self.0.iter().find(|listed| path.ends_with(&listed.path)) else {
            self.0.iter().for_each(|listed| listed.warn_if_misspelling_of(path));
            return false;
        };
        if !listed.settled.load(Relaxed) {
            listed.settled.store(true, Relaxed);
        }
        true
    }
}

impl Listed {
    fn warn_if_misspelling_of(&self, called: &str) {
        if self.settled.load(Relaxed) || self.checks.load(Relaxed) >= CALLS_TO_CHECK {
            return;
        }
        self.checks.fetch_add(1, Relaxed);
        if is_misspelling(&self.path, called) && !self.settled.swap(true, Relaxed) {
            tracing::warn!(
                listed = self.path,
                called,
                "a method given to `{}` has matched no call, and a method with a similar name is \
                 being called; if that is the one you meant, pass its exact path",
                self.setting
            );
        }
    }
}

fn is_misspelling(listed: &str, called: &str) -> bool {
    let normalize = |path: &str| path.replace('_', "").replace('.', "/").to_ascii_lowercase();
    let (listed, called) = (normalize(listed), normalize(called));
    // The same but for case, underscores, a dot in place of a slash, or a missing package.
    if called.ends_with(&listed) {
        return true;
    }
    let [listed_name, called_name] =
        [&listed, &called].map(|path| path.rsplit('/').next().unwrap_or_default());
    // `GetStock` and `SetStock` are close, but are hardly ever a typing mistake.
    let allowed_edits = (called_name.len() / 3).min(2);
    listed_name.bytes().next() == called_name.bytes().next()
        && listed.len().abs_diff(called.len()) <= allowed_edits
        && strsim::osa_distance(&listed, &called) <= allowed_edits
}

#[cfg(test)]
mod tests {
    use super::is_misspelling;

    #[test]
    fn slips_are_misspellings_but_other_methods_are_not() {
        for (listed, misspelled) in [
            ("/shop.Inventory/get_stock", true),
            ("/shop.Inventory.GetStock", true),
            ("/Inventory/GetStock", true),
            ("/shop.Inventroy/GetStock", true),
            ("/shop.Inventory/GetStok", true),
            ("/shop.Inventory/SetStock", false),
            ("/shop.Inventory/GetPrice", false),
            ("/shop.Warehouse/GetStock", false),
        ] {
            assert_eq!(is_misspelling(listed, "/shop.Inventory/GetStock"), misspelled, "{listed}");
        }
    }
}
