//! What the docs say about settings and about migrating.

use crate::{built, peer, settings};

/// The contents of each block of `language` on a page.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)).collect()
}

#[test]
fn settings_page_lists_the_defaults_and_only_keys_that_exist() {
    let listing = blocks(include_str!("../../../docs/settings.md"), "toml")[0];
    assert_eq!(built(peer().settings(settings(listing))), built(peer()));
    let uncommented = built(peer().settings(settings(&listing.replace("\n# ", "\n"))));
    assert!(uncommented.contains("max_open_for"));
}

#[test]
fn no_after_is_longer_than_its_before_but_for_building_the_dependency() {
    let sections: Vec<_> = include_str!("../../../docs/migrating.md").split("\n## ").collect();
    assert_eq!(sections.len() - 1, 3);
    for section in &sections[1..] {
        let [before, after] = blocks(section, "rust")[..] else { panic!("{section}") };
        let (building, rest): (Vec<_>, Vec<_>) =
            after.lines().partition(|line| line.contains("Dependency::builder"));
        assert_eq!(building.len(), 1, "{after}");
        assert!(rest.len() <= before.lines().count(), "{after}");
        assert!(rest.join("\n").len() <= before.len(), "{after}");
        assert!(!after.contains("\n# "), "a hidden line would not be seen by readers: {after}");
    }
}
