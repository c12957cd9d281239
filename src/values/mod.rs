//! Sizes, rates, times, intervals and errors: the values that every other part uses.

pub mod failure;
pub mod fields;
pub mod glossary;
pub mod metric;
pub mod progress;
#[cfg(feature = "cli")]
pub mod stats;
pub mod tcp_info;
pub mod units;
pub mod words;
