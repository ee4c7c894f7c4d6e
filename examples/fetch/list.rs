//! The file of URLs.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use reqwest::Url;

/// A line that is not empty.
pub struct Line {
    /// From 1. Empty lines count, so this is the number that an editor shows.
    pub number: usize,
    pub text: String,
}

impl Line {
    pub fn url(&self) -> Result<Url> {
        // The parser would drop or escape these, and so fetch another URL than was meant.
        ensure!(!self.text.contains('\u{FFFD}'), "not UTF-8; save the file as UTF-8");
        ensure!(!self.text.contains('\t'), "has a tab in it; give one URL to a line");
        self.text.parse().context("not a URL")
    }
}

pub fn read(path: &Path) -> Result<Vec<Line>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    // This follows a byte-order mark, so a file that Windows saved as UTF-16 is read too.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let lines = text.lines().flat_map(|line| line.trim_end().split('\r')).map(str::trim).zip(1..);
    let filled = lines.filter(|(text, _)| !text.is_empty());
    Ok(filled.map(|(text, number)| Line { number, text: text.into() }).collect())
}
