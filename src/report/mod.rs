//! Showing results. Each report is built once, as a [`document`]; JSON and CSV keep every figure.

mod advice;
mod assumptions;
pub mod calibration;
mod chrome_trace;
mod cluster;
mod csv;
pub mod document;
pub mod explain;
mod failover;
mod fields;
mod json;
mod metrics;
pub mod observation;
mod optional;
pub mod probe;
mod provenance;
mod recipe;
mod run;
mod servers;
mod study;
pub mod text;
pub mod wal;
mod warnings;

pub use self::csv::{csv, csv_record};
pub use chrome_trace::chrome_trace;
pub use document::SIGNATURE;
pub use json::json;
pub use metrics::with_unit;
pub use text::rounded_time;

use crate::answers::analysis::Study;

/// The report on any runs, or on one.
pub fn document(study: &Study) -> document::Document {
    match (study.runs, &study.cells[..]) {
        ([only], [cell]) => run::document(only, cell, study),
        _ => study::document(study),
    }
}
