//! No Rust block in `docs/` escapes being compiled as a doctest.

use std::{collections::BTreeSet, fs};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use stormbreak_tests::DOC_PAGES;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");

/// rustdoc skips a block that is marked `ignore`, and also one with a tag that it does not know,
/// such as `rs`. So only these tags are accepted. Add another language here when a page needs it.
const TAGS: [&str; 9] =
    ["rust", "rust,no_run", "http", "json", "sh", "sql", "text", "toml", "yaml"];

/// The lines on which code blocks start that have none of the accepted tags.
fn unchecked_blocks(page: &str) -> Vec<usize> {
    let blocks = Parser::new(page).into_offset_iter().filter(|(event, _)| match event {
        Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(tag))) => !TAGS.contains(&&**tag),
        Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => true,
        _ => false,
    });
    blocks.map(|(_, range)| page[..range.start].matches('\n').count() + 1).collect()
}

#[test]
fn every_page_is_included_in_the_doctests() {
    let files = fs::read_dir(DOCS).unwrap().map(|entry| entry.unwrap().file_name());
    let pages: BTreeSet<_> = files
        .map(|name| name.into_string().unwrap())
        .filter(|name| name.ends_with(".md"))
        .collect();
    let included = DOC_PAGES.iter().map(|&name| name.to_owned()).collect();
    assert_eq!(pages, included, "list every page in tests/src/docs.rs");
}

#[test]
fn no_page_has_an_ignored_or_untagged_block() {
    let mut found = Vec::new();
    for name in DOC_PAGES {
        let page = fs::read_to_string(format!("{DOCS}/{name}")).unwrap();
        found.extend(unchecked_blocks(&page).iter().map(|line| format!("docs/{name}:{line}")));
    }
    assert!(found.is_empty(), "tag these blocks with one of {TAGS:?}: {found:#?}");
}

/// A glob import of the crate brings in its `http` and `reqwest` modules, which collide with those crates.
#[test]
fn no_page_shows_an_import_that_collides_with_the_http_crate() {
    for name in DOC_PAGES.iter().chain(&["../README.md"]) {
        let page = fs::read_to_string(format!("{DOCS}/{name}")).unwrap();
        assert!(!page.contains("use stormbreak::*"), "{name}");
    }
}

#[test]
fn ignored_untagged_and_indented_blocks_are_found() {
    let page = "```rust\n```\n```rust,ignore\n```\n```\n```\n~~~rs\n~~~\n\n    indented\n";
    assert_eq!(unchecked_blocks(page), [3, 5, 7, 10]);
}
