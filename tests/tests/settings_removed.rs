//! Alone in its process, since it installs the global subscriber.

use stormbreak::Dependency;
use stormbreak_tests::Log;

#[test]
fn file_with_keys_that_were_removed_opens_with_a_warning_for_each() {
    let log = Log::capture(tracing::Level::WARN);
    let settings = toml::from_str("[breaker]\nprobes = 2\nprobe_lease = '4s'").unwrap();
    let dependency = Dependency::builder("peer").settings(settings).build().unwrap();
    let defaults = Dependency::builder("peer").build().unwrap();
    assert_eq!(format!("{dependency:?}"), format!("{defaults:?}"));
    let text = log.text();
    assert_eq!(text.lines().count(), 2, "{text}");
    assert!(text.contains("`breaker.probes`") && text.contains("`breaker.probe_lease`"), "{text}");
}
