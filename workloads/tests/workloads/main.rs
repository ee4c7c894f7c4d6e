//! A default `Dependency` against no library at all. Run with `--nocapture` for the figures.

mod callers;
mod harness;
mod hedging;
mod mixtures;
mod not_overload;
mod ordinary_programs;
mod outages;
mod overload;
mod partial_failure;
mod patience;
mod random;
