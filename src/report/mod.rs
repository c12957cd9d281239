//! Showing results. Each report is built once, as a [`document`]; JSON and CSV keep every figure.

mod advice;
mod assumptions;
pub mod calibration;
mod chart;
mod cluster;
mod csv;
mod details;
pub mod document;
pub mod explain;
mod html;
mod json;
mod markdown;
mod metrics;
pub mod observation;
mod optional;
pub mod probe;
mod provenance;
mod recipe;
mod servers;
pub mod study;
pub mod text;
mod timeline;
pub mod wal;

pub use self::csv::{csv, csv_record};
pub use details::run_document;
pub use document::SIGNATURE;
pub use json::json;
pub use metrics::with_unit;
pub use text::rounded_time;
